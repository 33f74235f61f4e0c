"""Tasks on probes with history and later labels, on synthetic traces."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import yaml

import lakeml
from lakeml import lab
from lakeml.cli import research, workbench
from lakeml.config.schema import ProbeConfig
from lakeml.data import task_columns
from lakeml.data.trace import write_trace
from lakeml.errors import LakemlError
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.models.scoring import score_split

FIELDS = {
    "inode": "id(file.f_inode)",
    "pid": "current.tgid",
    "comm": "current.comm",
    "clock": "now()",
    "cycles": 'counter("cycles")',
    "name": "hash(file.f_path.dentry) % 1024",
    "size": "count",
}
HISTORY = {
    "gap_ns": "inode.since()",
    "sizes": "inode.recent(size, 2)",
    "last_cycles": "inode.last(cycles)",
    "used_cycles": "cycles - inode.last(cycles)",
}
QUICK = ["model.max_epochs=8", "quantize=int16"]


def probe(label, **keys):
    return ProbeConfig("reads", "vfs_read", FIELDS, label=label, **{"history": HISTORY} | keys)


def events(label="inode.within(10ms)", rows=4000, seed=0, **keys):
    """Return reads of 4 hot files and many cold ones, each file with its own usual size."""
    rng = np.random.default_rng(seed)
    inode = np.where(rng.random(rows) < 0.7, rng.integers(4, size=rows), rng.integers(4, 90, rows))
    times = 10**9 + np.cumsum(rng.integers(1, 10**6, rows))
    trace = pd.DataFrame({"ts_ns": times, "inode": inode + 1, "pid": 7, "pid_id": 70})
    trace = trace.assign(comm="cat", clock=times, cycles=times * 3, name=inode * 11)
    trace["size"] = 100 * (inode % 9 + 1) + rng.integers(20, size=rows)
    trace.attrs["config"] = {"probe": asdict(probe(label, **keys))}
    return trace


def saved(tmp_path, name, trace):
    write_trace(trace, path := tmp_path / f"{name}.parquet")
    return path


def test_default_features_hold_no_identifier_clock_or_counter():
    data = lakeml.dataset(events(), "probe")
    assert data.features == ["size", "gap_ns", "sizes_1", "sizes_2", "used_cycles"]
    assert data.history_features == data.features[1:] and data.classes == 2
    assert data.hook.probe.history == HISTORY and not data.hook.label and not data.hook.scored


def test_a_file_its_features_and_named_columns_give_the_same_rows(tmp_path):
    trace = events(scored="size > 200")
    rows, first = lakeml.features(trace), lakeml.dataset(trace, "probe")
    assert first.train.x["size"].min() > 200
    others = [
        lakeml.dataset(source, *task, **keys)
        for source in (rows, saved(tmp_path, "t", trace), saved(tmp_path, "f", rows))
        for task, keys in ((["probe"], {}), ([], {"features": first.features, "label": "label"}))
    ]
    for other in others:
        assert other.train.x.equals(first.train.x) and np.array_equal(other.test.y, first.test.y)
        assert other.hook == first.hook


@pytest.mark.parametrize(
    ("label", "deadline"), [("inode.within(10ms)", 10**7), ("inode.time_until()", 0)]
)
def test_no_label_looks_into_the_next_split_or_past_the_end(label, deadline):
    rows = lakeml.features(events(label))
    data = lakeml.dataset(rows, "probe")
    train, validation, test = (
        rows.loc[s.x.index] for s in (data.train, data.validation, data.test)
    )
    for earlier, later in ((train, validation), (validation, test)):
        assert max(earlier.label_ns.max(), earlier.ts_ns.max() + deadline) < later.ts_ns.min()
    assert test.label.notna().all() and test.ts_ns.max() + deadline <= rows.ts_ns.max()
    assert 0.9 * len(rows) < len(train) + len(validation) + len(test) < rows.label.notna().sum()


def test_a_number_is_a_regression_unless_a_split_is_asked_for():
    trace = events("inode.next(size)")
    assert lakeml.dataset(trace, "probe").is_regression
    assert lakeml.dataset(trace, "probe", regression=False).classes == 2
    assert lakeml.dataset(trace, "probe", percentile=80).train.y.mean() == pytest.approx(0.2, 0.1)
    assert lakeml.dataset(events(), "regression").is_regression


@pytest.mark.parametrize(
    "label", ["inode.time_until()", "inode.next(size)", "inode.next(size) / 7.0"]
)
def test_a_split_label_equals_what_its_expression_gives(label):
    data = lakeml.dataset(events(label), "probe", percentile=70)
    assert data.hook.probe.label == label and data.hook.label.startswith(f"({label}) > ")
    direct = lakeml.dataset(events(data.hook.label), "probe")
    for ours, theirs in ((data.train, direct.train), (data.test, direct.test)):
        assert ours.x.equals(theirs.x) and np.array_equal(ours.y, theirs.y)
        assert np.array_equal(ours.previous, theirs.previous, equal_nan=True)


def test_bad_tasks_are_explained():
    with pytest.raises(LakemlError, match="probe reads has no label to learn"):
        lakeml.dataset(events(""), "probe")
    with pytest.raises(LakemlError, match=r"label_ns .* lies in the future"):
        lakeml.dataset(events(), "probe", features=["size", "label_ns"])
    with pytest.raises(LakemlError, match="looks into the next split"):
        lakeml.dataset(events("inode.within(400ms) and size > 300"), "probe")
    with pytest.raises(LakemlError, match="give the recorded trace"):
        lakeml.dataset(lakeml.features(events("inode.time_until()")), "probe", percentile=50)


def test_the_memory_check_counts_the_history(tmp_path, monkeypatch):
    narrow = saved(tmp_path, "narrow", events())
    wide = saved(tmp_path, "wide", events(history={"sizes": "inode.recent(size, 40)"}))
    monkeypatch.setattr(task_columns, "spare_memory", lambda: (700 << 20) + 4000 * 1000)
    assert lakeml.dataset(narrow, "probe").classes == 2
    with pytest.raises(LakemlError, match=r"does not fit in memory.*fewer history fields"):
        lakeml.dataset(wide, "probe")


def test_last_repeats_the_label_of_the_key_and_else_the_mean():
    rows = lakeml.features(events("inode.next(size)"))
    data = lakeml.dataset(rows, "probe")
    last = lab.baselines(data.with_features(["gap_ns"]), 0)["last"]
    previous = rows.previous_label[data.train.x.index].astype(float)
    assert previous.isna().any()
    assert np.allclose(last.predict(data.train.x), previous.fillna(data.train.y.mean()))
    assert score_split(data, last)["r2"] > 0.99


def test_fewer_features_keep_the_rows():
    data = lakeml.dataset(events(), "probe")
    fewer = data.with_features(["gap_ns", "size"])
    assert fewer.history_features == ["gap_ns"] and fewer.hook == data.hook
    assert fewer.test.x.equals(data.test.x[["gap_ns", "size"]])
    with pytest.raises(LakemlError, match="no feature 'gap'"):
        data.with_features(["gap"])


def test_importance_finds_the_feature_that_a_rule_reads():
    data = lakeml.dataset(events(), "probe")
    drops = lab.importance(lambda rows: (rows.gap_ns < 10**7).to_numpy(int), data, 0)
    assert drops.index[0] == "gap_ns" and drops.iloc[0] > 0.2 and not drops.iloc[1:].any()


@pytest.mark.parametrize(
    ("label", "keys", "metric"),
    [
        ("inode.next(size)", [], "r2"),
        ("inode.next(size)", ["task.percentile=60"], "balanced_accuracy"),
    ],
)
def test_a_new_probe_is_trained_and_evaluated_on_traces_without_a_label(
    tmp_path, label, keys, metric
):
    first, second = (saved(tmp_path, f"t{n}", events("", seed=n, history={})) for n in (0, 1))
    (new := tmp_path / "new.yaml").write_text(yaml.safe_dump(asdict(probe(label))))
    out = tmp_path / "m.safetensors"
    research.train(["task=probe", f"trace={first}", f"probe={new}", f"out={out}", *QUICK, *keys])
    model = lakeml.load_model(out)
    assert HookDefinition.from_provenance(model.provenance).probe == probe(label)
    assert model.provenance["validation"][metric] > 0.85
    assert ("mae" in model.provenance["validation"]) == (metric == "r2")
    workbench.evaluate(out, [str(second)], out=tmp_path / "scores")
    results = pd.read_csv(tmp_path / "scores/results.csv")
    scores = results[results.metric == metric].set_index("policy").value
    assert len(scores) == 3 and min(scores["lakeml"], scores["last"]) > 0.85


def test_tune_searches_for_a_regression_of_a_later_label(tmp_path):
    trace = saved(tmp_path, "t", events("inode.next(size)"))
    keys = ["tune.budget_ns=1e6", "tune.trials=2", "tune.kinds=[trees]"]
    workbench.tune(["task=regression", f"trace={trace}", f"out={tmp_path / 'tuned'}", *keys])
    model = lakeml.load_model(tmp_path / "tuned/model.safetensors")
    assert model.head == "regression" and model.provenance["validation"]["r2"] > 0.7
    assert {"mae", "r2"} <= {*pd.read_csv(tmp_path / "tuned/results.csv").metric}


def test_a_probe_of_calls_is_split_by_default_and_a_regression_on_request():
    trace = pd.DataFrame({"ts_ns": np.arange(500), "size": np.arange(500) % 50})
    trace["label"] = trace["size"] * 100
    calls = ProbeConfig("calls", "vfs_read", {"size": "count"}, label="duration_ns")
    trace.attrs["config"] = {"probe": asdict(calls)}
    assert lakeml.dataset(trace, "probe").classes == 2
    data = lakeml.dataset(trace, "regression")
    assert data.is_regression and data.test.y.max() == 4900 and not data.hook.label
    rows = lakeml.features(trace, history={"before": "all.last(size)"})
    data = lakeml.dataset(rows, "probe", percentile=50)
    assert data.features == ["size", "before"] and data.hook.label == "(duration_ns) > 2400"
