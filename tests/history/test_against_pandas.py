"""lakeml.features computes what a plain pandas groupby does, and never from the future."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lakeml

few = settings(max_examples=10)
POINTS = {
    "ask": {"function": "ask", "fields": {"key": "a", "x": "b"}},
    "tell": {"function": "tell", "fields": {"key": "a", "y": "b"}},
    "close": {"function": "close", "fields": {"key": "a"}, "ends": ["key"]},
}
HISTORY = {
    "count": "key.count()",
    "tells": "key.count(tell)",
    "positives": "key.count(x > 0)",
    "since": "key.since()",
    "since_tell": "key.since(tell)",
    "last": "key.last(x)",
    "third": "key.last(x, 3)",
    "told": "key.recent(y, 2)",
    "sum": "key.sum(x)",
    "low": "key.min(x)",
    "high": "key.max(y)",
    "high_loss": "key.max(x, when=x < 0)",
    "mean": "key.mean(x)",
    "average": "key.average(y, 0.3)",
    "rate": "key.rate(half_life=5us)",
    "flow": "key.rate(x, 1s)",
    "last_gap": "key.last(since)",
    "everyone": "all.count(tell)",
    "change": "x - key.last(x)",
}
US = 1000
values = st.none() | st.integers(-50, 50)
keys = st.sampled_from([0, 0, 0, 1, 1, -(2**62), None])
gaps = st.sampled_from([0, 0, US, 2 * US, 7 * US])
point_names = st.sampled_from(["ask"] * 4 + ["tell"] * 3 + ["close"])
events = st.lists(st.tuples(gaps, point_names, keys, values), min_size=12, max_size=40)


def trace_of(rows):
    gap, point, key, value = zip(*rows, strict=True)
    trace = pd.DataFrame({"ts_ns": np.cumsum(gap), "point": point, "key": pd.array(key, "Int64")})
    value = pd.Series(value, dtype="Int64")
    return trace.assign(x=value.where(trace.point == "ask"), y=value.where(trace.point == "tell"))


def with_lives(trace):
    """Number each life of a key. An event without a key gets no number."""
    closes = (trace.point == "close").astype(int)
    earlier = closes.groupby(trace.key).cumsum() - closes
    life = trace.groupby([trace.key, earlier]).ngroup()
    return trace.astype({"x": float, "y": float}).assign(life=life)


def assert_equal(actual, expected, name="", tolerance=0.0):
    actual, expected = (
        pd.Series(column).to_numpy(float, na_value=np.nan) for column in (actual, expected)
    )
    np.testing.assert_allclose(actual, expected, 1e-6 * bool(tolerance), tolerance, err_msg=name)


def expected_history(trace):
    trace = with_lives(trace)
    life, x, y, time = trace.life, trace.x, trace.y, trace.ts_ns
    asks, tells = trace.point == "ask", trace.point == "tell"

    def before(values, summary=lambda seen: seen, empty=np.nan):
        """Summarize the values that each event's key has had before it."""

        def of_key(group):
            return summary(group.dropna()).reindex(group.index).ffill().shift().fillna(empty)

        return values.astype(float).groupby(life).transform(of_key)

    def rate(values, half_life):
        decayed = before(values * 2.0 ** (time / half_life), pd.Series.cumsum, 0)
        # Growing weights cancel inexactly, which the tolerance covers.
        return decayed / 2.0 ** (time / half_life) * math.log(2) / half_life * 1e9

    since = time - before(time.where(asks))
    return pd.DataFrame(
        {
            "count": before(asks, pd.Series.cumsum, 0),
            "tells": before(tells, pd.Series.cumsum, 0),
            "positives": before(x > 0, pd.Series.cumsum, 0),
            "since": since,
            "since_tell": time - before(time.where(tells)),
            "last": before(x),
            "third": before(x, lambda seen: seen.shift(2)),
            "told_1": before(y),
            "told_2": before(y, pd.Series.shift),
            "sum": before(x, pd.Series.cumsum, 0),
            "low": before(x, pd.Series.cummin),
            "high": before(y, pd.Series.cummax),
            "high_loss": before(x.where(x < 0), pd.Series.cummax),
            "mean": before(x, lambda seen: seen.expanding().mean()),
            "average": before(y, lambda seen: seen.ewm(alpha=0.3, adjust=False).mean()),
            "rate": rate(asks.astype(float), 5 * US),
            "flow": rate(x, 1e9),
            "last_gap": before(since.where(asks)),
            "everyone": tells.cumsum() - tells,
            "change": x - before(x),
        }
    )[asks].fillna(-1)


@few
@given(events.filter(lambda rows: any(row[2] is not None for row in rows)))
def test_every_function_equals_a_groupby(rows):
    trace = trace_of(rows)
    actual, expected = (
        lakeml.features(trace, points=POINTS, history=HISTORY),
        expected_history(trace),
    )
    assert actual.attrs["history"]["fields"] == list(expected)
    # A rate's sum counts in 2^-20ths, which at this half-life are 0.13 a second.
    tolerances = {"mean": 0.001, "average": 0.002, "rate": 0.5, "flow": 0.002}
    for name in expected:
        assert_equal(actual[name], expected[name], name, tolerances.get(name, 0))


def upcoming(trace, values, is_outcome):
    """Return the value at the next outcome of each event's key, which may itself be missing."""
    row = trace.index.to_series().where(is_outcome).groupby(trace.life).shift(-1)
    row = row.groupby(trace.life).bfill()
    return pd.Series(values.reindex(row).to_numpy(float), trace.index)


LATER = {
    "key.next(x)": lambda t: (t.x.notna(), t.x),
    "key.next(y)": lambda t: (t.y.notna(), t.y),
    "key.next(y, when=tell)": lambda t: (t.point == "tell", t.y),
    "key.next(x, when=x > 10)": lambda t: (t.x > 10, t.x),
    "key.next(y) > x": lambda t: (t.y.notna(), t.y),
    "key.time_until()": lambda t: (t.point == "ask", t.ts_ns),
    "key.time_until(y < 0)": lambda t: (t.y < 0, t.ts_ns),
    "key.time_until(close)": lambda t: (t.point == "close", t.ts_ns),
}


@pytest.mark.parametrize("label", LATER)
@few
@given(events)
def test_a_label_without_a_deadline_equals_a_groupby(label, rows):
    actual = lakeml.features(trace_of(rows), points=POINTS, label=label)
    trace = with_lives(trace_of(rows))
    is_outcome, values = LATER[label](trace)
    expected, asks = upcoming(trace, values, is_outcome), trace.point == "ask"
    if "time_until" in label:
        expected -= trace.ts_ns
    if label.endswith("> x"):
        expected = np.sign(expected - trace.x).clip(0)
    known_ns = upcoming(trace, trace.ts_ns, is_outcome).where(expected.notna())
    assert_equal(actual.label, expected[asks])
    assert_equal(actual.label_ns, known_ns[asks])


DEADLINES = {
    "key.within(3us, {})": lambda wait: wait <= 3 * US,
    "key.time_until({}) < 3us": lambda wait: wait < 3 * US,
    "key.time_until({}) <= 3us": lambda wait: wait <= 3 * US,
    "key.time_until({}) > 3us": lambda wait: wait > 3 * US,
    "key.time_until({}) >= 3us": lambda wait: wait >= 3 * US,
    "min(key.time_until({}), 3us)": lambda wait: wait.clip(upper=3 * US),
}


@pytest.mark.parametrize("label", DEADLINES)
@few
@given(events, st.sampled_from(["ask", "tell"]))
def test_a_label_with_a_deadline_equals_a_groupby(label, rows, outcome):
    actual = lakeml.features(trace_of(rows), points=POINTS, label=label.format(outcome))
    trace = with_lives(trace_of(rows))
    came = upcoming(trace, trace.ts_ns, trace.point == outcome)
    closed = upcoming(trace, trace.ts_ns, trace.point == "close")
    due = trace.ts_ns + 3 * US
    passed = due.where((due < trace.ts_ns.max()) & trace.life.notna())
    known_ns = pd.concat([came, closed, passed], axis=1).min(axis=1)
    expected = DEADLINES[label]((came - trace.ts_ns).fillna(np.inf)).astype(float)
    asks = trace.point == "ask"
    assert_equal(actual.label, expected.where(known_ns.notna())[asks])
    assert_equal(actual.label_ns, known_ns[asks])
    assert actual.attrs["history"]["deadline_ns"] == 3 * US


@few
@given(events)
def test_the_previous_label_is_the_last_that_was_known(rows):
    trace = with_lives(trace_of(rows))
    asks = trace.point == "ask"
    later = lakeml.features(trace_of(rows), points=POINTS, label="key.next(y)")
    waits = asks.astype(int).groupby(trace.life).cumsum()[trace.y.notna()]
    has_waiting = waits.groupby(trace.life).diff().fillna(waits) > 0
    labels = trace.y.where(has_waiting.reindex(trace.index, fill_value=False))
    assert_equal(later.previous_label, labels.groupby(trace.life).ffill()[asks])
    now = lakeml.features(trace_of(rows), points=POINTS, history={"n": "key.count()"}, label="x")
    earlier = trace.x.groupby(trace.life).ffill().groupby(trace.life).shift()
    assert_equal(now.previous_label, earlier[asks])


calls = st.lists(st.tuples(gaps, gaps, st.integers(0, 2), st.integers(0, 9)), min_size=1)


@few
@given(calls)
def test_a_result_joins_the_history_when_its_call_returns(rows):
    made = pd.DataFrame(rows, columns=["gap", "lasts", "key", "result"]).rename_axis("call")
    entries = made.assign(ts_ns=made.gap.cumsum(), point="event", result=np.nan)
    returns = made.assign(ts_ns=entries.ts_ns + 3 * made.lasts, point="event_return")
    trace = pd.concat([entries, returns]).reset_index().drop(columns=["gap", "lasts"])
    trace = trace.sort_values("ts_ns", kind="stable", ignore_index=True)
    probe = {"function": "f", "fields": {"key": "a"}, "returned": {"result": "ret"}}
    history = {"last": "key.last(result)", "open": "key.count() - key.count(event_return)"}
    actual = lakeml.features(trace, probe, history=history, label="result > 4")
    is_entry = trace.point == "event"
    step = is_entry * 2 - 1
    assert_equal(actual["last"], trace.groupby("key").result.ffill().fillna(-1)[is_entry])
    assert_equal(actual.open, (step.groupby(trace.key).cumsum() - step)[is_entry])
    assert_equal(actual.label, made.result > 4)
    assert_equal(actual.label_ns, returns.ts_ns)
    assert "result" not in actual


@pytest.mark.parametrize("label", ["key.within(3us)", "key.next(y)"])
@few
@given(events, events, events)
def test_another_future_changes_no_earlier_feature(label, past, future, other_future):
    first, second = (
        lakeml.features(trace_of(past + rest), points=POINTS, history=HISTORY, label=label)
        for rest in (future, other_future)
    )
    earlier = sum(row[1] == "ask" for row in past)
    for name in first.columns.drop(["label", "label_ns"]):
        assert_equal(first[name][:earlier], second[name][:earlier], name)
