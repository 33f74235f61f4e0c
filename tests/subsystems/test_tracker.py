"""The features that the block tracker computes from a trace."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from lakeml import LakemlError
from lakeml.subsystems.blockio import linnos, tracker
from stalling_drive import stalling_drive
from support import SHARED


@pytest.mark.skipif(not SHARED.exists(), reason="the public data is not beside the checkout")
def test_linnos_features_equal_upstreams():
    folder = SHARED / "io-latency/lake-replayer"
    names = ["end", "latency_ns", "is_read", "size_bytes", "offset_bytes", "submit_ns", "device"]
    trace = pd.read_csv(folder / "TrainTraceOutput_baseline.data", names=names)
    trace[["submit_ns", "latency_ns"]] *= 1000
    actual = tracker.features(trace, linnos.FEATURES).join(trace)
    for device, count in enumerate((1038, 1671)):
        rows = actual[actual.device == device].sort_values("submit_ns", kind="stable")
        ours = np.column_stack([rows[linnos.FEATURES], rows.latency_ns // 1000])
        upstream = np.loadtxt(folder / f"mldrive{device}.csv", np.int64, delimiter=",")
        assert upstream.shape == (count, 32)
        assert np.array_equal(ours, upstream)


@pytest.mark.parametrize("cut", [40, 700, 1500])
def test_the_future_changes_no_earlier_feature(cut):
    trace = stalling_drive(devices=2)
    now = trace.submit_ns[cut]
    changed = pd.concat([trace[: cut + 1], stalling_drive(devices=3, seed=1)], ignore_index=True)
    changed.loc[cut + 1 :, "submit_ns"] += now
    # What is in flight, the last read included, ends at another time, or never.
    in_flight = np.flatnonzero((trace.submit_ns + trace.latency_ns > now)[: cut + 1])
    changed.loc[in_flight, "latency_ns"] = now + 1 - trace.submit_ns[in_flight]
    changed.loc[in_flight[0], "latency_ns"] = -1
    assert len(in_flight) > 1

    before, after = tracker.features(trace), tracker.features(changed)
    assert len(before.loc[:cut]) > cut / 4
    assert_frame_equal(before.loc[:cut], after.loc[:cut])


def test_a_latency_shows_only_once_its_request_has_finished():
    trace = stalling_drive()
    row = trace[trace.is_read].index[500]
    end = trace.submit_ns[row] + trace.latency_ns[row]
    changed = trace.copy()
    changed.loc[row, "latency_ns"] += 1_000_000
    differs = (tracker.features(trace) != tracker.features(changed)).any(axis=1)
    assert differs.idxmax() == trace[trace.is_read & (trace.submit_ns >= end)].index[0]


def test_features_equal_their_definitions_in_any_order_of_rows():
    trace = stalling_drive(300, devices=2).sample(frac=1, random_state=0).reset_index(drop=True)
    trace["end"] = trace.submit_ns + trace.latency_ns
    actual = tracker.features(trace)
    assert len(actual) > 200
    for row, got in actual.to_dict("index").items():
        read = trace.loc[row]
        own, now = trace[trace.device == read.device], read.submit_ns
        issued, ended = (
            (at < now) | ((at == now) & (own.index < row)) for at in (own.submit_ns, own.end)
        )
        in_flight, done = own[issued & ~ended], own[ended].sort_values("end", kind="stable")
        expected = {
            "size_bytes": read.size_bytes,
            "queue_length": len(in_flight) + 1,
            "pending_pages": (in_flight.size_bytes.sum() + read.size_bytes) // 4096,
            "finished1_latency_ns": done.latency_ns.iloc[-1],
            "finished3_bytes_per_ms": done.size_bytes.iloc[-3] * 10**6 // done.latency_ns.iloc[-3],
            "read4_latency_ns": done.latency_ns[done.is_read].iloc[-4],
            "since_read_completion_ns": now - done.end[done.is_read].max(),
            "same_256k_in_flight": len(in_flight),
            "same_16k_in_flight": sum(
                in_flight.offset_bytes // 16384 == read.offset_bytes // 16384
            ),
        }
        for lane, is_read in (("read", True), ("write", False)):
            ages = now - in_flight.submit_ns[in_flight.is_read == is_read].to_numpy()
            expected[f"{lane}s_in_flight"] = len(ages)
            expected[f"oldest_{lane}_age_ns"] = ages.max(initial=0)
            expected[f"mean_{lane}_age_ns"] = ages.sum() // max(len(ages), 1)
        assert {name: got[name] for name in expected} == expected


@pytest.mark.parametrize("start", [-(2**62), 0, 1_700_000_000 * 10**9])
def test_features_depend_on_neither_the_clock_nor_other_devices(start):
    trace = stalling_drive(devices=3)
    alone = trace[trace.device == "1"]
    actual = tracker.features(alone.assign(submit_ns=alone.submit_ns + start))
    assert_frame_equal(actual, tracker.features(trace).loc[actual.index])


def test_a_choice_of_rows_and_features_changes_no_value():
    trace, names = stalling_drive(devices=3), tracker.FEATURES[::-7]
    whole = tracker.features(trace)
    part = tracker.features(trace, names, trace.index.to_numpy() % 3 == 0)
    assert_frame_equal(part, whole.loc[whole.index % 3 == 0, names])


def test_an_unfinished_request_is_in_flight_for_a_second():
    trace = stalling_drive(9).assign(is_read=True, submit_ns=np.arange(9) * 300_000_000)
    trace["latency_ns"] = pd.array([1, 1, 1, 7, None, 1, 1, 1, 1], "Int64")
    actual = tracker.features(trace)
    assert actual.reads_in_flight.tolist() == [0, 1, 1, 1, 0]
    assert actual.last_read_latency_ns.tolist() == [7, 7, 1, 1, 1]


def test_too_many_devices_are_refused():
    trace = stalling_drive(tracker.MAX_DEVICES + 1)
    with pytest.raises(LakemlError, match="100,001 devices"):
        tracker.features(trace.assign(device=trace.index))
