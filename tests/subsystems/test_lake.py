import numpy as np
import pandas as pd
import pytest

from lakeml import LakemlError, bundled_trace
from lakeml.config import loading
from lakeml.experiments import channels, contention, linnos, malware
from lakeml.experiments import crossover as crossover_experiment
from lakeml.lab.run import Run
from lakeml.subsystems.lake import crossover, detection
from lakeml.subsystems.lake.contention import Stream

MODULES = {"channels": channels, "contention": contention, "linnos": linnos, "malware": malware}
MODULES["crossover"] = crossover_experiment


def run(folder, name, *overrides):
    settings = [f"experiment={name}", "target=none", "seeds=1", "worker.device=cpu", *overrides]
    MODULES[name].run(Run(loading.compose(settings), folder))
    results = pd.read_csv(folder / "results.csv").set_index(["workload", "policy", "metric"])
    return results.value.sort_index(), (folder / "report.html").read_text()


def test_crossover_times_each_policy_and_says_that_it_had_no_gpu(tmp_path):
    small = ["max_batch=2", "references=64", "queries=2", "samples=1", "features=[1,8]"]
    small.append("applications=[wide16,knn,aes-gcm]")
    value, page = run(tmp_path, "crossover", *(f"crossover.{each}" for each in small))
    for name in ("wide16", "knn", "aes-gcm", "knn-features8"):
        assert all(value[name, policy, "ns_batch2"] > 0 for policy in crossover.POLICIES)
    assert value["knn", "worker", "agreement"] == value["aes-gcm", "worker", "agreement"] == 1
    assert value["knn", "paper", "crossover"] == 128 and "No GPU was measured" in page


def test_the_crossover_is_where_the_worker_wins_for_good():
    ns = pd.DataFrame({"engine": [5, 5, 9, 20], "worker": [4, 8, 8, 8], "never": 30}, [1, 2, 4, 8])
    assert [crossover.crossover(ns, policy) for policy in ("worker", "never")] == [4, None]


def test_channels_times_each_doorbell_and_message_size(tmp_path):
    value = run(tmp_path, "channels", "channels.calls=20", "channels.samples=1")[0]["native"]
    trips = value.xs("round_trip_ns", level="metric")
    assert set(trips.index) == {"ring", "pipe", "signal", "socket"}
    assert value["ring", "speedup"] == pytest.approx(trips.socket / trips.ring, rel=1e-3)
    assert value["socket", "ns_bytes32768"] > 0


def test_contention_runs_each_policy_beside_a_competitor(tmp_path):
    small = ["phase_seconds=1.5", "cycles=1", "references=256"]
    value, page = run(tmp_path, "contention", *(f"contention.{each}" for each in small))
    assert [value["knn", side, "worker_share_busy"] for side in ("engine", "worker")] == [0, 1]
    assert value["knn", "auto", "competitor_share"] > 0 and "No GPU was measured" in page


def test_leaving_and_returning_are_timed_from_the_competitors_own_clock():
    starts = np.arange(0, 3000, 10)
    on_worker = (starts < 1030) | (starts >= 2070)
    laps = pd.DataFrame({"start_ns": starts * 10**6, "ns": 1, "calls": 1, "on_worker": on_worker})
    pieces = pd.DataFrame({"phase": 1, "began": [1000, 1500], "ended": [1500, 2000]})
    pieces[["began", "ended"]] *= 10**6
    found = {}
    for figures, _ in Stream(laps, pieces, 10**9, alone=4).figures():
        found |= figures
    assert (found["leave_ms"], found["return_ms"], found["competitor_share"]) == (30, 70, 0.5)


def test_malware_beats_the_majority_and_says_what_its_classes_are(tmp_path):
    value, page = run(tmp_path, "malware")
    assert value["seen", "lakeml", "balanced_accuracy"] > 0.9
    assert value["seen", "majority", "balanced_accuracy"] == 0.5
    assert "There is no malware here" in page and "identically, the worker" in page


def test_no_process_and_no_unseen_program_is_on_both_sides():
    rows = detection.windows(bundled_trace("syscalls-6.12"))
    splits = list(detection.splits(rows, folds=4, seed=0))
    for protocol, test in splits:
        key = rows.comm if protocol == "unseen" else rows.pid
        assert not set(key[test]) & set(key[~test])
    assert (sum(test for protocol, test in splits if protocol == "unseen") == 1).all()


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("crossover", "crossover.applications=[linos]", "did you mean linnos"),
        ("crossover", "crossover.applications=[wide9999]", "width of wide9999"),
        ("crossover", "trace=t.parquet", "makes its own data"),
        ("channels", "channels.names=[rnig]", "did you mean ring"),
        ("contention", "contention.busy_percent=0", "busy_percent"),
        ("malware", f"trace={bundled_trace('sched-6.12')}", "no trace of probe=syscalls"),
        ("linnos", "offload.policy=worker", "add target=guest"),
    ],
)
def test_a_wrong_key_is_explained(tmp_path, name, override, message):
    with pytest.raises(LakemlError, match=message):
        run(tmp_path, name, override)
