"""Bad history and bad labels are refused without a kernel, with the YAML key and the choices."""

import pytest

from lakeml.config.schema import ProbeConfig
from lakeml.history import points
from lakeml.history.program import Program
from lakeml.history.syntax import ProbeError

POINTS = {
    "ask": {"function": "ask", "fields": {"pid": "a", "size": "b", "comm": "current.comm"}},
    "tell": {"function": "tell", "fields": {"pid": "a", "delay": "b"}},
    "other": {"function": "other", "fields": {"inode": "a"}},
}


def refusal(**keys):
    probe = ProbeConfig("test", **({"points": POINTS} | keys))
    with pytest.raises(ProbeError) as caught:
        Program(probe, points.event_types(probe), points.columns_of(probe))
    assert "\n" not in str(caught.value)
    return caught.value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pid.last(label)", "must not read the label"),
        ("label_ns", "must not read the label"),
        ("pid.next(size)", "reads the future, so only the label may use it: history has count, "),
        ("pid.sum(pid.time_until())", "reads the future"),
        ("pid.last(bad)", "cycle: bad -> bad"),
        ("pdi.count()", "no key 'pdi', as no field has that name: did you mean pid?"),
        ("zzz.count()", "choose from all, comm, delay, inode, pid, size"),
        ("pid.cuont()", "did you mean count?"),
        ("pid.last(sise)", "did you mean size?"),
        ("count()", "write KEY.count(...)"),
        ("sqrt(size)", "there are min(A, B)"),
        ("pid.sum()", "needs a value"),
        ("pid.sum(size, 2)", "write KEY.sum(value, when=...)"),
        ("pid.last(size, 65)", "must be 1 to 64"),
        ("pid.average(size, 2)", "between 0 and 1"),
        ("pid.rate(half_life=1ns)", "a time such as 100ms"),
        ("pid.recent(size) + 1", "a history field by itself"),
        ("pid.sum(comm)", "needs a number"),
        ("pid.last(comm)", "compare it"),
        ("file.size", "record that as a field"),
        ("size * 0.0001", "more than 3 decimals"),
        ("size +", "cannot parse"),
        ("delay", "the point ask lacks, whose fields are pid, size, comm"),
        ("comm.last(delay)", "no point has both the key comm and this value"),
    ],
)
def test_a_bad_history_field_is_refused(text, message):
    error = refusal(history={"bad": text})
    assert error.key == ("history", "bad") and message in error.reason


@pytest.mark.parametrize(
    ("label", "history"),
    [
        ("size", {"bad": "size + 1"}),
        ("size", {"_hidden": "size", "bad": "_hidden"}),
        ("size > 5", {"_hidden": "size * 2", "bad": "_hidden - pid.last(size)"}),
        ("gap", {"gap": "pid.since()", "_hidden": "gap", "bad": "log2(_hidden)"}),
        ("_big", {"_big": "size > 5", "bad": "not _big"}),
    ],
)
def test_a_feature_may_not_read_the_label_through_another_field(label, history):
    error = refusal(history=history, label=label)
    assert error.key == ("history", "bad") and "must not read the label" in error.reason


def test_a_cycle_is_spelled_out():
    assert "a -> b -> c -> a" in refusal(history={"a": "b", "b": "pid.last(c)", "c": "a"}).reason


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("delay", "for a later event's, write KEY.next(FIELD)"),
        ("pid.next(size) > delay", "for a later event's, write KEY.next(FIELD)"),
        ("inode.within(1ms, other)", "add the key inode to it"),
        ("pid.within(1ms, other)", "no point has both the key pid and the outcome"),
        ("pid.next(size, when=tell)", "the outcome with its value"),
        ("pid.within()", "needs a deadline"),
        ("pid.within(size)", "a time such as 100ms"),
        ("pid.next(size) + pid.next(delay)", "only one event of one key"),
        ("pid.next(pid.next(size))", "reads the future"),
        ("pid.nxet(size)", "did you mean next?"),
    ],
)
def test_a_bad_label_is_refused(label, message):
    error = refusal(label=label, history={"seen": "pid.count()"})
    assert error.key == ("label",) and message in error.reason


WIDE = {"one": {"function": "f", "fields": {f"k{n}": "a" for n in range(9)}}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"history": {"size": "1"}}, "named size too"),
        ({"history": {"label": "1"}}, "uses the name label itself"),
        ({"predict_at": "tel"}, "did you mean tell?"),
        ({"history": {f"h{n}": str(n) for n in range(200)}}, "history fields, and the limit is"),
        ({"history": {f"h{n}": f"pid.last(size + {n}, 64)" for n in range(5)}}, "limit is 256"),
        ({"points": WIDE, "history": {f"h{n}": f"k{n}.count()" for n in range(9)}}, "9 keys"),
        ({"history": {"h": "pid.last(size, 64)"}, "table_size": 2**22}, "lower table_size"),
    ],
)
def test_bad_names_and_excesses_are_refused(keys, message):
    assert message in refusal(**keys).reason
