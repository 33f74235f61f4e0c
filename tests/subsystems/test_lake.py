from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from experiment_checks import assert_refused, figure_faults, run_experiment
from lakeml import LakemlError, bundled_trace, lab
from lakeml.config import loading
from lakeml.subsystems.lake import crossover, detection
from lakeml.subsystems.lake.contention import Stream
from lakeml.subsystems.lake.encryption import Transfers
from lakeml.subsystems.lake.report import report_encryption

EXPERIMENTS = ("channels", "contention", "crossover", "encryption", "malware")


def read_run(folder):
    results = pd.read_csv(folder / "results.csv").set_index(["workload", "policy", "metric"])
    return results.value.sort_index(), (folder / "report.html").read_text()


def run(folder, name, *overrides):
    on_cpu = [] if name == "channels" else ["worker.device=cpu"]
    run_experiment(name, folder, "target=none", "seeds=1", *on_cpu, *overrides)
    return read_run(folder)


def test_crossover_times_each_policy_and_says_that_it_had_no_gpu(tmp_path):
    small = ["max_batch=2", "references=64", "queries=2", "samples=1", "features=[1,8]"]
    small.append("applications=[wide16,knn,aes-gcm]")
    value, page = run(tmp_path, "crossover", *(f"crossover.{key}" for key in small))
    for name in ("wide16", "knn", "aes-gcm", "knn-features8"):
        assert all(value[name, policy, "ns_batch2"] > 0 for policy in crossover.POLICIES)
    assert value["knn", "worker", "agreement"] == value["aes-gcm", "worker", "agreement"] == 1
    assert value["knn", "paper", "crossover"] == 128 and "No GPU was measured" in page
    assert set(pd.read_csv(tmp_path / "results.csv")["sweep.features"].dropna()) == {1, 8}
    assert (tmp_path / "figures/features.pdf").exists()


def test_the_crossover_is_the_batch_from_which_the_worker_always_wins():
    ns = pd.DataFrame({"engine": [5, 5, 9, 20], "worker": [4, 8, 8, 8], "never": 30}, [1, 2, 4, 8])
    assert [crossover.crossover_batch(ns, policy) for policy in ("worker", "never")] == [4, None]


def test_channels_times_each_channel_and_message_size(tmp_path):
    value = run(tmp_path, "channels", "channels.calls=20", "channels.samples=1")[0]["native"]
    trips = value.xs("round_trip_ns", level="metric")
    assert set(trips.index) == {"ring", "pipe", "signal", "socket"}
    assert value["ring", "speedup"] == pytest.approx(trips.socket / trips.ring, rel=1e-3)
    assert value["socket", "ns_bytes32768"] > 0


def test_contention_runs_each_policy_beside_a_competitor(tmp_path):
    small = ["phase_seconds=1.5", "cycles=1", "references=256"]
    value, page = run(tmp_path, "contention", *(f"contention.{key}" for key in small))
    assert [value["knn", side, "worker_share_busy"] for side in ("engine", "worker")] == [0, 1]
    assert value["knn", "auto", "competitor_share"] > 0 and "No GPU was measured" in page


def test_leaving_and_returning_are_timed_from_the_competitors_own_clock():
    starts = np.arange(0, 3000, 10)
    on_worker = (starts < 1030) | (starts >= 2070)
    laps = pd.DataFrame({"start_ns": starts * 10**6, "ns": 1, "calls": 1, "on_worker": on_worker})
    tasks = pd.DataFrame({"phase": 1, "began": [1000, 1500], "ended": [1500, 2000]})
    tasks[["began", "ended"]] *= 10**6
    value = {name: value for name, value, _ in Stream(laps, tasks, 10**9, solo_rate=4).metrics()}
    assert (value["leave_ms"], value["return_ms"], value["competitor_share"]) == (30, 70, 0.5)


@pytest.mark.parametrize("block_kib", [[256], [4, 16, 64, 256, 1024, 2048]])
def test_encryption_reports_peak_speeds_and_cpus_in_use(tmp_path, block_kib):
    speeds = pd.DataFrame({"write": np.log2(block_kib), "read": 20.0}, block_kib)
    usage = pd.DataFrame({"seconds": [5, 6, 7], "kernel": [1, 2, 4], "worker": [0, 1, 1], "gpu": 0})
    caller = SimpleNamespace(has_gpu=False, device="CPU 1")
    volume = SimpleNamespace(
        source="emulated", caller=caller, run=lambda *_: Transfers(speeds, usage, 0.5)
    )
    experiment = lab.Run(loading.compose(["experiment=encryption", "seeds=1"]), tmp_path)
    outcomes = lab.compare(experiment, volume, {"volume": []}, {"kernel": "", "worker": ""})
    with mock.patch.object(lab.Page, "save", autospec=True, side_effect=lab.Page.save) as save:
        report_encryption(experiment, volume, outcomes)
    assert not any(map(figure_faults, save.call_args.args[0].sections[0].figures.values()))
    value, page = read_run(tmp_path)
    metrics = ["write_mbps", "read_mbps_256k", "kernel_cpus", "worker_cpus"]
    assert value["volume", "worker"][metrics].tolist() == [speeds.write.max(), 20, 1.5, 0.5]
    assert "No GPU was measured" in page and "emulated" in page


def test_malware_beats_the_majority_and_says_what_its_classes_are(tmp_path):
    value, page = run(tmp_path, "malware")
    assert value["seen", "lakeml", "balanced_accuracy"] > 0.9
    assert value["seen", "majority", "balanced_accuracy"] == 0.5
    assert "There is no malware here" in page and "identically, the worker" in page


def test_no_process_and_no_unseen_program_is_on_both_sides():
    rows = detection.read_windows(bundled_trace("syscalls-6.12"))
    splits = list(detection.splits(rows, folds=4, seed=0))
    for protocol, test in splits:
        key = rows.comm if protocol == "unseen" else rows.pid
        assert not set(key[test]) & set(key[~test])
    assert (sum(test for protocol, test in splits if protocol == "unseen") == 1).all()


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.parametrize("override", ["model.hidden=[7]", "quantize=int32", "init=m.safetensors"])
def test_model_keys_are_refused(tmp_path, name, override):
    assert_refused(name, tmp_path, override)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("channels", ["worker.channel=signal"]),
        ("contention", ["contention.application=mllb", "contention.references=64"]),
        ("crossover", ["trace=t.parquet"]),
        ("crossover", ["crossover.applications=[mllb]", "crossover.queries=4"]),
        ("malware", ["programs.rounds=2"]),
        ("malware", ["target=guest", f"trace={__file__}", "syscalls.window=64"]),
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, name, overrides):
    assert_refused(name, tmp_path, *overrides)


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("crossover", "crossover.applications=[linos]", "did you mean linnos"),
        ("crossover", "crossover.applications=[wide9999]", "width of wide9999"),
        ("channels", "channels.names=[rnig]", "did you mean ring"),
        ("contention", "contention.busy_percent=0", "busy_percent"),
        ("encryption", "encryption.mib=1", "needs a kernel"),
        ("malware", f"trace={bundled_trace('sched-6.12')}", "not a trace of probe=syscalls"),
        ("linnos", "offload.policy=worker", "add target=guest|target=none has no kernel"),
    ],
)
def test_a_wrong_key_is_explained(tmp_path, name, override, message):
    with pytest.raises(LakemlError, match=message):
        run_experiment(name, tmp_path, "target=none", override)
