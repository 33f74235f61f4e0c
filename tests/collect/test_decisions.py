"""Joining a slot's log, on rows such as the kernel writes."""

from types import SimpleNamespace

import numpy as np
import pytest

import lakeml
from lakeml.collect.decisions import DecisionLog
from lakeml.config import loading
from lakeml.config.schema import ProbeConfig
from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.abi import Ioctl, LogKind
from lakeml.kernel.bpf_slot import Declaration
from lakeml.kernel.status import SlotStatus

MS = 10**6


def log_of(*buffers, features=("size",), probe=None):
    declaration = None if probe else Declaration("s", "size", "", 0, 0, 1, "reward", 0)
    fields = b"".join(abi.FIELD.pack(name.encode(), 0, 0) for name in features)
    width = 8 + len(features)
    replies = [np.array([[*row, *[0] * width][:width] for row in rows]) for rows in buffers]

    def ioctl(command, slot, out_size=0, **_):
        data = (
            fields if command == Ioctl.FEATURES else replies.pop(0).tobytes() if out_size else b""
        )
        return len(data), data

    slots = SimpleNamespace(
        ioctl=ioctl,
        status=lambda slot: SlotStatus(slot, 0, declaration=declaration),
        saved_probe=lambda *_: probe,
        saved_conditions=lambda *_: {},
    )
    machine = SimpleNamespace(release="6.12", cpu="x", cpus=1, source="emulated")
    settings = SimpleNamespace(read=lambda paths: {})
    log = DecisionLog(SimpleNamespace(slots=slots, machine=machine, settings=settings), "s")
    for _ in buffers:
        log.poll()
    return log


def decision(ts_ns, key, action=0, features=(7,)):
    return [ts_ns, LogKind.DECISION, key, 0, abi.MISSING, 0, action, 2 << 32 | 200_000, *features]


def test_each_outcome_goes_to_the_latest_decision_of_its_key():
    first = [decision(1, 1), decision(2, 2, 1), decision(3, 1), [4, LogKind.END]]
    second = [[5, LogKind.OUTCOME, 1, -9], [6, LogKind.OUTCOME, 2, 2**60 + 1], [7, LogKind.END]]
    trace = log_of(first, second).decisions()
    assert trace.outcome.fillna(0).tolist() == [0, 2**60 + 1, -9]
    assert trace.label_ns.fillna(0).tolist() == [0, 6, 5]
    assert trace.probability.tolist() == pytest.approx([0.9, 0.1, 0.9])
    assert trace.prediction.isna().all() and trace["size"].tolist() == [7] * 3


def test_no_outcome_is_joined_across_lost_rows():
    full = [decision(1, 1), [9, LogKind.END, 0, 2]]
    trace = log_of(full, [[8, LogKind.OUTCOME, 1, 5], [10, LogKind.END]]).decisions()
    assert trace.outcome.isna().all() and trace.attrs["lost"] == 2


def test_old_buffers_are_freed_and_an_empty_log_is_a_trace():
    assert log_of().decisions().empty and log_of([[1, LogKind.END]]).decisions().empty
    log = log_of(*([decision(2 * n, n), [2 * n + 1, LogKind.END]] for n in range(5)))
    log.keep_last(2)
    assert log.decisions().ts_ns.tolist() == [6, 8]


def test_a_probes_hook_is_rewarded_by_its_health_and_keeps_its_probe():
    probe = loading.load("probe", "sched", ProbeConfig)
    names = "ts_ns", "pid", "delta_ns", "migration", "outcome"
    rows = [decision(ms * MS + 1, 0, ms // 10 % 2, [1] * 5) for ms in range(0, 5000, 10)]
    rows += [[ms * MS, LogKind.HEALTH, ms, 30 * ms] for ms in range(50, 5000, 50)]
    trace = log_of([*rows, [5000 * MS, LogKind.END]], features=names, probe=probe).decisions()
    assert trace.ts_ns.min() > 50 * MS and {*trace.outcome.dropna()} == {-30}
    data = lakeml.dataset(trace, "bandit")
    assert data.features == ["delta_ns"] and data.hook.probe.fields == probe.fields
    assert not any("never got" in caveat for caveat in data.caveats)
    with pytest.raises(LakemlError, match="not known when the slot decides"):
        lakeml.dataset(trace, "bandit", features=["migration"])
