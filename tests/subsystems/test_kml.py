from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import lakeml as api
from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml.data.text import Text
from lakeml.errors import LakemlError
from lakeml.experiments import kml as experiment
from lakeml.subsystems.readahead import backends, cross_validation, kml, patterns
from lakeml.subsystems.readahead.accesses import bundled_accesses
from lakeml.subsystems.readahead.curriculum import Curriculum
from lakeml.subsystems.readahead.params import (
    LIVE_ONLY,
    POLICIES,
    WORKLOADS,
    KmlConfig,
    PagecacheConfig,
)
from lakeml.subsystems.readahead.rules import Adaptive, RuleSearch, Threshold
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.simulator import Scenario, Simulation, simulate
from support import SHARED, above, lakeml, public, refusal

WINDOWS = "00054246.000000 00000520.860107 00000520.869751 00000002.815617 00000000.007812\n" * 2
CLASSES = "00000000.000000\n00000003.000000\n"


def imported(folder, windows, classes):
    (folder / "input.csv").write_text(windows)
    (folder / "output.csv").write_text(classes)
    return pd.concat(table.to_pandas() for table in kml.read_windows(Text(folder)).tables)


def test_windows_are_read_as_saved_or_with_a_header_in_any_order(tmp_path):
    plain = imported(tmp_path, WINDOWS, CLASSES)
    assert plain.values.tolist()[1] == [54246, 520.860107, 520.869751, 2.815617, 0.007812, 3]
    saved = plain[kml.FEATURES[::-1]].to_csv(index=False, sep=";", lineterminator="\r\n")
    assert imported(tmp_path, saved, "Class\n0\n\n3").equals(plain)


@pytest.mark.parametrize(
    ("windows", "classes", "message"),
    [
        (WINDOWS, "0\n", "has 2 windows, and output.csv has 1 classes"),
        (WINDOWS, "0\n4\n", r"output.csv, line 2: '4' in column 1 is not a class.*mend it$"),
        (WINDOWS + "1 2 3 nan 5\n", "0\n1\n2\n", "input.csv, line 3: 'nan' in column 4"),
        (WINDOWS + "1 2 3\n", "0\n1\n2\n", "input.csv, line 3"),
    ],
)
def test_windows_that_do_not_fit_their_classes_are_refused(tmp_path, windows, classes, message):
    with pytest.raises(LakemlError, match=message):
        imported(tmp_path, windows, classes)


def test_an_import_does_not_replace_a_file_of_its_folder(tmp_path):
    imported(tmp_path, WINDOWS, CLASSES)
    out = tmp_path / "output.csv"
    assert "would replace an input" in refusal("import", tmp_path, "--format=kml", "-o", out)
    assert "kml-weights" in lakeml("import", "--help").stdout


def test_folds_are_contiguous_within_each_class():
    rows = pd.DataFrame({"label": np.tile(np.repeat(range(4), 3), 10)})
    folds = list(cross_validation.folds_of(rows, "", 5, 0))
    assert [list(scored.index) for _, scored in folds] == np.arange(120).reshape(5, 24).tolist()
    assert all(
        len({*known.index, *scored.index}) == len(known) + 24 == 120 for known, scored in folds
    )


def run(folder, *overrides):
    run_experiment("kml", folder, "seeds=1", *overrides)
    results = pd.read_csv(folder / "results.csv")
    return results.set_index(["source", "workload", "metric", "policy"]).value.sort_index()


@public
def test_the_published_windows_are_cross_validated(tmp_path):
    trace = tmp_path / "kml.parquet"
    assert "1,442 rows" in lakeml("import", SHARED / "kml", "--format", "kml", "-o", trace).stdout
    assert api.dataset(trace, "kml").classes == 4
    results = run(tmp_path, f"trace={trace}", "kml.policies=[kml-tree,threshold]")
    right = results["unknown", "kml", "right"]
    assert right["kml-tree-seen"] > right["kml-tree"] > 1150 > right["threshold"]
    assert results["unknown", "kml", "pattern_accuracy", "threshold"] > 0.97
    assert results["published", "kml", "right", "kml-shipped"] == 1347


def test_labelled_windows_are_cross_validated_and_not_replayed(tmp_path):
    trace, folder = tmp_path / "windows.parquet", tmp_path / "run"
    windows = kml.synthesize(200, np.random.default_rng(0)).sort_values(["label", "readahead"])
    api.write_trace(windows, trace)
    folder.mkdir()
    assert_refused("kml", folder, f"trace={trace}", "kml.sizes_kib=[8,16]")
    results = run(folder, f"trace={trace}", "kml.policies=[threshold,lakeml]", "kml.folds=2")
    assert "best-rule (three thresholds)" in (folder / "report.html").read_text()
    assert results["unknown", "windows", "pattern_accuracy", "threshold"] > 0.9
    assert api.load_model(folder / "models/threshold.safetensors").features == ["mean_step"]


def test_the_experiment_replays_the_bundled_recordings(tmp_path):
    workloads = ["readrandom", "readseq", "mixgraph", "sqlite-oltp", "mix", "changing"]
    few = ["model.max_epochs=20", "kml.patterns=40", "kml.sizes_kib=[8,64,512]"]
    results = run(tmp_path, *few, f"kml.workloads=[{','.join(workloads)}]")["simulated"]
    cost, size = (results.xs(f"device_{name}", level="metric") for name in ("cost", "bytes"))
    assert set(cost["readrandom"].index) >= set(POLICIES)
    assert results["unseen runs", "readahead_accuracy", "kml-tree"] >= 0.95
    assert results["changing", "lag", "kml-tree"] <= 3
    assert size["readrandom", "lakeml"] <= size["readrandom", "default"] / 2
    assert cost["mix", "hindsight"] < cost["mix", "jumps"] < cost["mix", "best-fixed"]
    # The hook never overrides a program's advice, which is ruinous for a scan.
    assert cost["readseq", "advised"] == cost["readseq", "lakeml-advised"]
    assert cost["readseq", "advised"] > 5 * cost["readseq", "default"]
    assert "advised" not in cost["mix"]

    report = (tmp_path / "report.html").read_text()
    assert "On 2 workloads, the device_cost of lakeml" in report
    assert "advice is switched off" in report
    assert len(list(tmp_path.glob("figures/*.png"))) == 3
    assert api.load_model(tmp_path / "models/kml.safetensors").features == kml.FEATURES
    provenance = api.load_model(tmp_path / "models/lakeml.safetensors").provenance
    assert provenance["readahead"] == {"kib": [8, 64, 512], "window_ms": 20}


@pytest.mark.slow
def test_all_recordings_are_replayed_and_the_model_beats_the_rules_on_validation(tmp_path):
    cost = run(tmp_path, "kml.policies=[lakeml]")["simulated"].xs("device_cost", level="metric")
    # The runs at fixed sizes that the experiment needs along the way are reported too.
    assert {row for row in cost.index if not row[1].startswith("fixed-")} == {
        (workload, policy)
        for workload in {*WORKLOADS} - {*LIVE_ONLY}
        for policy in ("default", "lakeml", "best-rule")
    }
    model = api.load_model(tmp_path / "models/lakeml.safetensors")
    rules = RuleSearch(Curriculum(KmlConfig(), 0))
    assert model.provenance["validation"]["device_cost_ms"] < rules.costs[rules.best_name]


def test_the_rules_become_models_that_decide_as_described():
    def chosen(rule, **rows):
        policy = rule.policy((4, 16, 64, 256))
        return np.take(policy.class_kib, policy.model.predict(pd.DataFrame(rows))).tolist()

    assert chosen(Threshold("jumps", 0.5, 4, 256), jumps=[0, 0.5, 0.501, 1]) == [256, 256, 4, 4]
    assert chosen(Threshold("jumps", 0.5, 16, 16), jumps=[0, 1]) == [16, 16]
    adaptive = Adaptive(
        "adjacent", 0.6, 0.2, grow_step=2, shrink_step=1, least_kib=16, most_kib=256
    )
    assert chosen(
        adaptive,
        readahead_log2=[2, 4, 4, 4, 2],
        adjacent=[0.7, 0.7, 0.6, 0.6, 0],
        used=[0, 1, 0.2, 0.199, 0],
    ) == [256, 256, 64, 16, 16]


def test_scenarios_that_advance_together_do_not_affect_each_other():
    rng, options = np.random.default_rng(0), KmlConfig()
    scenarios = [patterns.generate(rng) for _ in range(5)]
    policy = Policy(None, above("used", 0.5), "file", (8, 256))
    together = Simulation(scenarios, policy, options)
    for index, scenario in enumerate(scenarios):
        alone = simulate(scenario, policy, options)
        rows = together.windows().query(f"is_file and scenario == {index}")
        assert together.replays[index].cost_seconds == alone.cost_seconds
        assert (
            rows[alone.windows["file"].columns].values.tolist()
            == alone.windows["file"].values.tolist()
        )


def test_inference_takes_simulated_time():
    scenario = Scenario(bundled_accesses("readseq"), 8)
    policy = Policy(None, above("asks", 0), "file", (128, 128))
    free, paid = (simulate(scenario, policy, KmlConfig(inference_us=us)) for us in (0, 1000))
    assert paid.cost_seconds == free.cost_seconds and paid.seconds > free.seconds + 0.005


def test_model_keys_configure_kmls_network(tmp_path):
    few = ["kml.policies=[kml]", "kml.sizes_kib=[8,512]", "model.max_epochs=2"]
    assert_model_keys_apply("kml", tmp_path, *few, model_name="kml")


@pytest.mark.parametrize(
    "override",
    [
        *("model.hidden=[7]", "quantize=int32", "model=general", "init=m.safetensors"),
        *("kml.folds=3", "kml.patterns=9", "pagecache.filesystem=xfs", "pagecache.events=[read]"),
    ],
)
def test_keys_without_an_effect_are_refused(tmp_path, override):
    assert_refused("kml", tmp_path, "kml.policies=[kml-tree]", override)


def test_a_live_run_enforces_one_hook_and_lets_the_other_watch(monkeypatch):
    sessions = {}

    def hook_session(kernel, slot, model, guard, parameters):
        sessions[slot] = session = mock.Mock(slot=slot, model=model, guard=guard)
        return nullcontext(session)

    monkeypatch.setattr(backends.lab, "hook_session", hook_session)
    monkeypatch.setattr(backends, "drain_from", mock.Mock())
    files, model = mock.MagicMock(), above("jumps", 0)
    files.read_last_job.return_value = 10, 0, []
    backend = backends.LiveBackend(files, KmlConfig(), "emulated", 128)
    outcome = backend.run("readrandom", Policy(None, model, "file", (8, 512)), 0)
    assert outcome.cost_seconds == 0.001
    device, file = sessions["readahead"], sessions["readahead.file"]
    assert (device.model, file.model, file.guard) == (None, model, False)
    device.set_mode.assert_called_once_with("shadow")
    file.set_mode.assert_called_once_with("enforce")


def test_a_kernels_counts_are_held_against_the_simulators(tmp_path, monkeypatch):
    @contextmanager
    def with_more_cache(run, simulator):
        files = PagecacheConfig(cache_mib=32)
        yield backends.SimulatedBackend(files, simulator.options, "virtualized")

    monkeypatch.setattr(experiment, "open_backend", with_more_cache)
    results = run(tmp_path, "workload=readrandom", "kml.policies=[hindsight]")
    real, simulated = (
        results[s, "readrandom", "device_bytes"] for s in ("virtualized", "simulated")
    )
    error = simulated["fixed-128kib"] / real["fixed-128kib"] - 1
    assert error > 0.2 and f"{error:+.0%}" in (tmp_path / "report.html").read_text()


def test_a_kernels_results_are_reported_for_a_workload_without_a_recording(tmp_path, monkeypatch):
    @contextmanager
    def kernel_stand_in(run, simulator):
        traces = {"fwdrange": bundled_accesses("mixgraph")}
        yield backends.SimulatedBackend(simulator.files, simulator.options, "emulated", traces)

    monkeypatch.setattr(experiment, "open_backend", kernel_stand_in)
    monkeypatch.setattr(experiment, "choose_workloads", lambda *_: {w: w for w in workloads})
    workloads, few = ["fwdrange", "mix"], ["kml.patterns=20", "kml.sizes_kib=[8,128]"]
    results = run(tmp_path, "kml.policies=[jumps,lakeml]", *few)
    assert results["emulated", "fwdrange", "device_cost", "lakeml"] > 0
    assert set(results["simulated"].index.get_level_values("workload")) == {"mix"}


def test_a_trace_of_ones_own_is_replayed(tmp_path):
    trace = api.bundled_trace("pagecache-6.12")
    results = run(
        tmp_path, f"trace={trace}", "kml.policies=[threshold,hindsight]", "pagecache.cache_mib=256"
    )["simulated"]
    assert set(results.index.get_level_values(0)) == {"pagecache-6.12", "unseen runs"}
    with pytest.raises(LakemlError, match=r"sched-6\.1\.parquet: has no column event"):
        run(tmp_path, f"trace={api.bundled_trace('sched-6.1')}")
    with pytest.raises(LakemlError, match="add target=guest"):
        run(tmp_path, "pagecache.operations=5")
    with pytest.raises(LakemlError, match="no recording of fwdrange is bundled"):
        run(tmp_path, "workload=fwdrange")
