"""The generated workloads, the drive model and the closed loop around it."""

import numpy as np
import pandas as pd
import pytest
import torch

import lakeml
from lakeml.errors import LakemlError
from lakeml.subsystems.blockio import generate, tracker
from lakeml.subsystems.blockio.drives import Policy
from lakeml.subsystems.blockio.simulator import Simulator

KIB, MIB, MS = 1 << 10, 1 << 20, 10**6
BASELINE = Policy("baseline")


def requests_of(*rows):
    return pd.DataFrame(
        rows, columns=["submit_ns", "home", "offset_bytes", "size_bytes", "is_read"]
    )


def replay(requests, policy=BASELINE, seed=0, charge=0):
    return Simulator(charge).replay(requests, policy, seed)


@pytest.fixture(scope="module")
def mixed():
    return generate.workload("mixed", 0.5, 0)


@pytest.fixture(scope="module")
def rows(mixed):
    return tracker.features(replay(mixed).trace, ["pending_pages", "reads_in_flight"])


def linear(rows, weights, bias, head):
    layer = torch.nn.Linear(2, 1)
    layer.weight.data, layer.bias.data = torch.tensor([weights]), torch.tensor([bias])
    return lakeml.quantize(layer, rows, precision="int16", head=head)


@pytest.mark.parametrize(
    ("name", "iops", "read_share", "read_kib", "write_kib"),
    [
        ("azure", 26_316, 0.25, (25, 64), (17, 64)),
        ("bing", 4_808, 0.23, (55, 512), (30, 1024)),
        ("cosmos", 2_500, 0.23, (430, 7000), (107, 32000)),
    ],
)
def test_a_generated_trace_is_as_lake_describes(name, iops, read_share, read_kib, write_kib):
    trace = generate.generate(name, 20, 0)
    assert len(trace) == pytest.approx(20 * iops, rel=0.02)
    assert trace.is_read.mean() == pytest.approx(read_share, abs=0.01)
    gaps = np.diff(trace.submit_ns)
    assert gaps.std() == pytest.approx(gaps.mean(), rel=0.03)
    for is_read, (median, most) in ((True, read_kib), (False, write_kib)):
        kib = trace.size_bytes[trace.is_read == is_read] / KIB
        assert kib.median() == pytest.approx(median, rel=0.03, abs=2) and kib.max() == most
    assert len(generate.generate(name, 5, 0, rerate=4)) == pytest.approx(len(trace), rel=0.02)


def test_channels_work_side_by_side_and_a_die_does_not():
    def last_done(stride):
        reads = [(0, 0, i * stride, 4 * KIB, True) for i in range(8)]
        return replay(requests_of(*reads)).latency_ns.max()

    assert last_done(64 * KIB) < 100_000 and last_done(2 * MIB) > 300_000


def test_the_buffer_absorbs_writes_until_it_is_full():
    # As fast as the link takes them, which is faster than the flash does.
    writes = [(i * 150_000, 0, 0, MIB, False) for i in range(1000)]
    latency = replay(requests_of(*writes)).latency_ns
    assert latency[:60].max() < 200_000 and latency[-100:].min() > 10 * MS


def test_only_writes_bring_the_stalls_of_garbage_collection():
    requests = generate.workload("azure", 1, 0)
    assert replay(requests).latency_ns[requests.is_read].max() > 3.5 * MS
    assert replay(requests[requests.is_read]).latency_ns.max() < MS


def test_a_seed_repeats_and_the_future_changes_no_earlier_latency(mixed, rows):
    policy = Policy("lakeml", [linear(rows, [1.0, 0.0], 0.0, "regression")] * 3)
    whole = replay(mixed, policy).latency_ns
    assert np.array_equal(replay(mixed[:5000], policy).latency_ns, whole[:5000])
    assert not np.array_equal(replay(mixed, policy, seed=1).latency_ns, whole)


@pytest.mark.parametrize("name", ["random", "least-pending", "oracle"])
def test_a_moved_read_loads_the_drive_that_receives_it(mixed, name):
    routed = replay(mixed, Policy(name))
    drive = routed.trace.device.astype(int)
    assert routed.rerouted == (drive != mixed.home).sum() > 1000
    assert (drive == mixed.home)[~mixed.is_read].all()
    assert np.array_equal(replay(mixed.assign(home=drive)).latency_ns, routed.latency_ns)


def test_least_pending_picks_the_drive_with_the_fewest_pages_in_flight(mixed):
    trace = replay(mixed[:1000], Policy("least-pending")).trace
    for read in trace[trace.is_read].itertuples():
        before = trace[: read.Index]
        flying = before[before.submit_ns + before.latency_ns > read.submit_ns]
        pending = flying.groupby("device", observed=False).size_bytes.sum()
        assert pending[read.device] == pending.min()


def test_the_oracle_picks_the_drive_that_would_answer_first(mixed):
    oracle = replay(mixed[:3000], Policy("oracle"))
    routed = mixed[:3000].assign(home=oracle.trace.device.astype(int))
    for place in routed.index[routed.is_read][-30:]:
        others = []
        for drive in range(3):
            until = routed[: place + 1].copy()
            until.loc[place, "home"] = drive
            others.append(replay(until).latency_ns[-1])
        assert oracle.latency_ns[place] == min(others)


def test_a_hedge_copies_the_late_reads_and_takes_the_first_answer(mixed):
    delays = np.array([200_000, 300_000, 900_000])
    requests = mixed.assign(offset_bytes=mixed.index * 4096 * 17)
    hedged = replay(requests, Policy("hedge", hedge_after_ns=delays.tolist()))
    sent = hedged.trace.set_axis(hedged.trace.offset_bytes // (4096 * 17))
    first, copies = sent[~sent.index.duplicated()], sent[sent.index.duplicated()].sort_index()
    late = mixed[mixed.is_read & (first.latency_ns.to_numpy() > delays[mixed.home])]
    assert list(copies.index) == list(late.index) and hedged.rerouted == len(late) > 100
    assert list(copies.device.astype(int)) == list((late.home + 1) % 3)
    assert list(copies.submit_ns) == list(late.submit_ns + delays[late.home])
    done = (sent.submit_ns + sent.latency_ns).groupby(level=0).min().to_numpy()
    assert np.array_equal(hedged.latency_ns, done - mixed.submit_ns)
    assert (hedged.latency_ns < first.latency_ns).sum() > 20


def test_the_loop_decides_as_the_model_does_on_the_replayed_features(mixed, rows):
    model = linear(rows, [0.01, 1.0], -1.205, "binary")
    trace = replay(mixed, Policy("linnos", [model, None, None])).trace
    own = trace[mixed.home == 0]
    moved = own.device != "0"
    features = tracker.features(own.assign(device="0")[~moved])
    assert len(features) > 1000 and not model.predict(features).any()
    assert moved.sum() > 100 and set(own.device[moved]) == {"1"}
    # A read that left has no row on drive 0: put it back there to get its features.
    for place in own.index[moved][:20]:
        before = own[~moved | (own.index == place)].loc[:place].assign(device="0")
        assert model.predict(tracker.features(before).loc[[place]]) == 1


def test_the_last_replica_never_refuses_and_every_inference_is_charged(mixed, rows):
    policy = Policy("linnos", [linear(rows, [1.0, 0.0], 9.0, "binary")] * 3)
    requests = mixed.assign(offset_bytes=mixed.index * 4096)
    charged = replay(requests, policy, charge=7000)
    sent = charged.trace.sort_values("offset_bytes", ignore_index=True)
    late = mixed.is_read & (mixed.submit_ns > 100 * MS)
    assert (sent.device.astype(int) == (mixed.home + 2) % 3)[late].all()
    waited = sent.submit_ns - mixed.submit_ns
    assert set(waited[late]) == {14_000} and set(waited[~mixed.is_read]) == {0}
    assert np.array_equal(charged.latency_ns, waited + sent.latency_ns)


def test_a_regression_rates_every_drive(mixed, rows):
    policy = Policy("lakeml", [linear(rows, [1.0, 0.0], 0.0, "regression")] * 3)
    ours, rule = (replay(mixed, routing) for routing in (policy, Policy("least-pending")))
    assert (ours.trace.device == rule.trace.device)[mixed.is_read].mean() > 0.9
    (charged,) = Simulator().replay(mixed, policy, 0).extra_metrics
    assert charged.name == "inference_time" and charged.value > 0


@pytest.mark.parametrize("row", [(-1, 0, 0, KIB, True), (0, 3, 0, KIB, True)])
def test_impossible_requests_are_refused(row):
    with pytest.raises(LakemlError, match="in order of time"):
        replay(requests_of(row))
