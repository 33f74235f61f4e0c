"""lakeml.features on each kind of trace, and with keys that are reused, evicted or lost."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import lakeml
from lakeml import LakemlError
from lakeml.config.schema import ProbeConfig
from lakeml.data.features import history_caveats

COUNT = {"seen": "key.count()"}


def table(**columns):
    rows = len(next(iter(columns.values())))
    return pd.DataFrame({"ts_ns": 10 * np.arange(rows)} | columns)


def recorded(frame, **keys):
    frame.attrs["config"] = {"probe": asdict(ProbeConfig("test", **keys))}
    return frame


def listed(column):
    return [None if pd.isna(value) else value for value in column]


def test_an_open_outcome_is_null_and_not_negative():
    rows = lakeml.features(table(key=[1, 2, 1, 3, 4, 5]), label="key.within(25ns)")
    assert listed(rows.label) == [1, 0, 0, None, None, None]
    assert listed(rows.label_ns) == [20, 35, 45, None, None, None]


@pytest.mark.parametrize(
    ("keys", "deadline", "labels"),
    [
        ({"label": "key.time_until() if key.time_until() > 15ns else 0"}, 0, [30, 0]),
        ({"label": "key.within(15ns) or key.next(x, when=1) > 2"}, 0, [1, 1]),
        ({"label": "key.next(x, when=1) if key.within(15ns) else 7"}, 15, [7, 2]),
        ({"label": "key.next(x, when=1)", "scored": "key.within(15ns)"}, 15, [None, 2]),
    ],
)
def test_a_deadline_ends_the_wait_only_if_it_settles_the_label(keys, deadline, labels):
    rows = lakeml.features(table(key=[1, 2, 2, 1], x=[0, 1, 2, 3]), **keys)
    assert (rows.attrs["history"]["deadline_ns"], listed(rows.label[:2])) == (deadline, labels)


def test_a_reused_pid_inherits_nothing():
    trace = table(point=["event"] * 4, pid=[7] * 4, pid_id=[100, 100, 200, 200], x=[1, 2, 3, 4])
    trace = recorded(trace, tracepoint="a:b", fields={"pid": "current.pid", "x": "arg"})
    rows = lakeml.features(trace, history={"before": "pid.last(x)"}, label="pid.next(x)")
    assert listed(rows.before) == [-1, 1, -1, 3]
    assert listed(rows.label) == [2, None, 4, None]
    assert listed(rows.previous_label) == [None, 2, None, 4]


def test_an_ended_key_inherits_nothing():
    points = {
        "use": {"function": "f", "fields": {"key": "a"}},
        "free": {"function": "g", "fields": {"key": "a"}, "ends": ["key"]},
    }
    trace = table(point=["use", "use", "free", "use"], key=[1] * 4)
    rows = lakeml.features(trace, points=points, history=COUNT, label="key.time_until()")
    assert (listed(rows.seen), listed(rows.label)) == ([0, 1, 0], [10, None, None])
    assert rows.attrs["history"]["unlabelled"] == 1


def test_a_flood_of_keys_is_bounded_and_counted(capsys):
    keys = np.arange(1, 100_001)
    keys[::2] = 0
    rows = lakeml.features(table(key=keys), history=COUNT, label="key.within(1s)", table_size=70)
    history = rows.attrs["history"]
    assert history["evicted"] == history["unlabelled"] == 50_001 - 70
    assert rows.label[1::2].isna().all()
    assert listed(rows.seen[::2]) == list(range(50_000))
    assert "evicted 49,931 times" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("label", "labels"),
    [
        ("key.within(25ns)", [1, 1, None, None, None, 1, 1, None]),
        ("key.time_until()", [10, 10, 10, 10, None, 10, 10, None]),
    ],
)
def test_labels_across_lost_events_go(label, labels):
    trace = table(key=[1] * 8, lost_events=[0] * 5 + [3] * 3)
    trace.attrs["lost"] = 3
    rows = lakeml.features(trace, label=label)
    assert listed(rows.label) == labels
    assert rows.attrs["history"]["unlabelled"] == labels.count(None) - 1
    assert "unreliable: the recording lost 3 events" in history_caveats(rows.attrs)[0]
    assert not history_caveats(rows.attrs | {"lost": 0})


def test_a_plain_table_is_sorted_and_may_have_text_and_fractions():
    paths = [f"/usr/share/dictionaries/{name}" for name in "abab"]
    trace = table(path=paths, event=["read", "read", "write", "read"], x=[4000.5, 2.0, np.nan, 1.0])
    history = {
        "reads": "path.count(event == 'read')",
        "square": "path.last(x * x)",
        "is_a": f"path == '{paths[0]}'",
    }
    rows = lakeml.features(trace[::-1], history=history)
    assert rows[list(history)].T.to_numpy().tolist() == [
        [0, 0, 1, 1],
        [-1, -1, 4000.5**2, 4],
        [1, 0, 1, 0],
    ]


def test_a_table_may_have_its_own_label_and_stays_as_it_was():
    trace = table(key=[1, 1], label=[5, 6], point=[8, 9])
    rows = lakeml.features(trace, history=COUNT, label="label")
    assert [listed(rows[name]) for name in ("label", "previous_label", "point")] == [
        [5, 6],
        [None, 5],
        [8, 9],
    ]
    rows.loc[0, ["ts_ns", "key"]] = 99
    assert trace.equals(table(key=[1, 1], label=[5, 6], point=[8, 9]))


def test_an_empty_trace_gives_no_rows():
    rows = lakeml.features(table(key=[1])[:0], history=COUNT, label="key.within(1s)")
    assert rows.empty and "seen" in rows


def test_sums_saturate():
    rows = lakeml.features(table(x=[2**62] * 4), history={"sum": "all.sum(x)"})
    assert listed(rows["sum"]) == [0, 2**62, 2**63 - 1, 2**63 - 1]


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (pd.DataFrame({"key": [1]}), "add a column ts_ns"),
        (pd.DataFrame({"ts_ns": [np.nan], "key": [1]}), "in every row"),
        (table(kye=[1]), "no column 'key': did you mean kye"),
        (table(key=[1e13 + 0.5]), "does not fit 64 bits"),
        (table(key=[1], seen=[1]), "has a column seen already"),
    ],
)
def test_a_bad_table_is_refused(trace, message):
    with pytest.raises(LakemlError, match=message):
        lakeml.features(trace, history=COUNT)


def calls():
    fields = {"ts_ns": "now()", "key": "a"}
    trace = table(key=[1, 1, 1], result=[3, 9, 4])
    return recorded(trace, function="f", fields=fields, returned={"result": "ret"}, label="result")


def test_a_trace_of_calls_keeps_its_label_or_gets_another():
    rows = lakeml.features(calls(), history=COUNT)
    assert (listed(rows.seen), listed(rows.label)) == ([0, 1, 2], [3, 9, 4])
    assert rows.attrs["config"]["probe"]["history"] == COUNT
    assert listed(lakeml.features(calls(), label="key.time_until()").label) == [10, 10, None]
    assert "label" not in lakeml.features(calls(), history=COUNT, label="")


def test_the_label_of_a_call_that_may_still_run_is_no_baseline():
    rows = lakeml.features(calls(), history=COUNT, label="result > 3")
    assert listed(rows.label) == [0, 1, 1] and "previous_label" not in rows


@pytest.mark.parametrize(
    "keys",
    [
        {"history": {"leak": "key.last(result)"}},
        {"history": {"_hidden": "result", "leak": "key.last(_hidden)"}},
        {"history": {"leak": "key.count(result > 3)"}},
        {"history": {"leak": "key.count(event_return)"}},
        {"label": "key.next(result)"},
        {"label": "result > key.last(result)"},
    ],
)
@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_trace_of_calls_cannot_leak_a_result(keys, has_metadata):
    trace = calls()
    probe = trace.attrs["config"]["probe"]
    trace.attrs = trace.attrs if has_metadata else {}
    with pytest.raises(LakemlError, match="does not say when each call returned"):
        lakeml.features(trace, probe, **keys)


def test_returns_that_only_the_recorded_label_needed_are_not_taken_for_calls():
    trace = table(point=["event", "event_return"] * 2, key=[1] * 4, call=[1, 1, 2, 2])
    trace["ret"] = pd.array([None, 5, None, 6])
    trace = recorded(trace, function="f", fields={"key": "a"}, history=COUNT, label="ret")
    assert listed(lakeml.features(trace).label) == [5, 6]
    rows = lakeml.features(trace, label="key.time_until()")
    assert (listed(rows.seen), listed(rows.label)) == ([0, 1], [20, None])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"function": "g"}, "the trace has 'f'"),
        ({"filter": "a > 1"}, "filter: the trace has ''"),
        ({"fields": {"ts_ns": "now()", "key": "b"}}, "field key: the trace has 'a'"),
        ({"returned": {"result": "ret", "more": "ret"}}, "lacks this field"),
    ],
)
def test_a_probe_that_reads_something_else_is_refused(keys, message):
    with pytest.raises(LakemlError, match=message):
        lakeml.features(calls(), history=COUNT, **keys)
