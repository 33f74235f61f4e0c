"""The generated workloads, the drive model and the closed loop around it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import lakeml
from lakeml.errors import LakemlError
from lakeml.subsystems.blockio import generate, hedging, tracker
from lakeml.subsystems.blockio.drives import Policy
from lakeml.subsystems.blockio.hedge_model import fit_hedge_network
from lakeml.subsystems.blockio.params import HEURISTICS, WAKE_NS, HedgeRule, LoopConfig
from lakeml.subsystems.blockio.simulator import Simulator

KIB, MIB, MS = 1 << 10, 1 << 20, 10**6
BASELINE = Policy()


def requests_of(*rows):
    return pd.DataFrame(
        rows, columns=["submit_ns", "home", "offset_bytes", "size_bytes", "is_read"]
    )


def replay(requests, policy=BASELINE, seed=0, charge=0, writes="home"):
    """By default a write goes to one drive, so that the trace has a row for each request."""
    return Simulator(LoopConfig(inference_ns=charge, writes=writes)).replay(requests, policy, seed)


@pytest.fixture(scope="module")
def mixed():
    """Requests that are too small to be split."""
    requests = generate.workload("mixed", 0.5, 0)
    return requests.assign(size_bytes=requests.size_bytes.clip(upper=MIB))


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
    policy = Policy(models=[linear(rows, [1.0, 0.0], 0.0, "regression")] * 3)
    whole = replay(mixed, policy).latency_ns
    assert np.array_equal(replay(mixed[:5000], policy).latency_ns, whole[:5000])
    assert not np.array_equal(replay(mixed, policy, seed=1).latency_ns, whole)


@pytest.mark.parametrize("name", ["random", "least-pending", "clairvoyant"])
def test_a_moved_read_loads_the_drive_that_receives_it(mixed, name):
    routed = replay(mixed, Policy(name))
    drive = routed.trace.device.astype(int)
    assert routed.rerouted == (drive != mixed.home)[mixed.is_read].mean() > 0.2
    assert (drive == mixed.home)[~mixed.is_read].all()
    assert np.array_equal(replay(mixed.assign(home=drive)).latency_ns, routed.latency_ns)


def test_by_default_a_write_loads_every_drive_and_ends_with_the_last(mixed):
    mirrored = Simulator().replay(mixed, BASELINE, 0)
    copies = mirrored.trace[~mirrored.trace.is_read]
    assert list(copies.device) == ["0", "1", "2"] * (~mixed.is_read).sum()
    slowest = copies.latency_ns.to_numpy().reshape(-1, 3).max(axis=1)
    assert np.array_equal(mirrored.latency_ns[~mixed.is_read], slowest)


def test_each_piece_of_a_large_read_is_routed_after_the_one_before_it(rows):
    warm_up = [(i * MS, i % 3, 0, 4 * KIB, True) for i in range(12)]
    requests = requests_of(*warm_up, (20 * MS, 0, 512, 5 * MIB // 2, True))
    policy = Policy(models=[linear(rows, [0.0, 1.0], 0.0, "regression")] * 3)
    split = replay(requests, policy, charge=100)
    pieces = split.trace[12:]
    assert list(pieces.size_bytes) == [MIB, MIB, MIB // 2] and set(pieces.device) == set("012")
    assert list(pieces.offset_bytes) == [512, 512 + MIB, 512 + 2 * MIB]
    assert split.latency_ns[-1] == (pieces.submit_ns + pieces.latency_ns).max() - 20 * MS


@pytest.mark.parametrize(
    ("name", "feature"),
    [
        ("least-pending", "pending_pages"),
        ("least-reading", "read_pages_in_flight"),
        ("least-stalled", "oldest_read_age_ns"),
        ("lowest-latency", "read_latency_fast_ns"),
    ],
)
def test_a_heuristic_sends_a_read_to_the_best_drive_and_its_hedge_to_the_next(mixed, name, feature):
    trace = replay(mixed[:3000], Policy(name, hedge=HedgeRule(0))).trace
    first, second = hedging.hedged_pairs(trace)
    for place, hedge in sorted(zip(first, second, strict=True))[-25:]:
        until, ratings = trace[: place + 1].copy(), {}
        for drive in "012":
            until.loc[place, "device"] = drive
            ratings[drive] = tracker.features(until, [feature])[feature].get(place, np.inf)
        chosen = [ratings[drive] for drive in trace.device[[place, hedge]]]
        assert chosen == sorted(ratings.values())[:2]


def test_the_clairvoyant_picks_the_drive_that_would_answer_first(mixed):
    clairvoyant = replay(mixed[:3000], Policy("clairvoyant"))
    routed = mixed[:3000].assign(home=clairvoyant.trace.device.astype(int))
    for place in routed.index[routed.is_read][-30:]:
        others = []
        for drive in range(3):
            until = routed[: place + 1].copy()
            until.loc[place, "home"] = drive
            others.append(replay(until).latency_ns[-1])
        assert clairvoyant.latency_ns[place] == min(others)


def test_no_policy_serves_any_read_faster_than_the_oracle():
    requests = generate.workload("mixed", 0.3, 0)
    reads = requests[requests.is_read]
    bound = replay(reads, Policy("oracle")).latency_ns
    free_copies = Simulator(LoopConfig(copy_mbps=10**9))
    for routing in (*HEURISTICS, "clairvoyant"):
        for hedge in (None, HedgeRule(0)):
            slack = free_copies.replay(reads, Policy(routing, hedge=hedge), 0).latency_ns - bound
            assert 0 <= slack.min() < 1000


@pytest.mark.parametrize("rule", [HedgeRule(200), HedgeRule(100, 1024), HedgeRule(256, -1024)])
def test_a_hedge_takes_the_first_answer_and_pays_for_the_copy(mixed, rule):
    requests = mixed.assign(offset_bytes=mixed.index * 4096 * 17)
    hedged = replay(requests, Policy(hedge=rule, hedge_percent=100))
    sent = hedged.trace.set_axis(hedged.trace.offset_bytes // (4096 * 17))
    first, copies = sent[~sent.index.duplicated()], sent[sent.index.duplicated()].sort_index()
    delay = 1000 * (rule.after_us + rule.us_per_mib * mixed.size_bytes // MIB).clip(lower=0)
    delay += WAKE_NS * (delay > 0)
    late = mixed[mixed.is_read & (first.latency_ns.to_numpy() > delay)]
    assert list(copies.index) == list(late.index) and hedged.rerouted == 0
    assert hedged.extra_reads == len(late) / mixed.is_read.sum() > 0.02
    assert list(copies.device.astype(int)) == list((late.home + 1) % 3)
    assert list(copies.submit_ns) == list(late.submit_ns + delay[late.index])
    done = (sent.submit_ns + sent.latency_ns).groupby(level=0).min().to_numpy()
    copy_ns = mixed.is_read * (mixed.size_bytes // 10 + WAKE_NS * (mixed.size_bytes > 64 * KIB))
    assert np.array_equal(hedged.latency_ns, done - mixed.submit_ns + copy_ns)
    assert (hedged.latency_ns < first.latency_ns).sum() > 20
    assert set(hedging.hedged_pairs(hedged.trace)[1]) == set(
        np.flatnonzero(sent.index.duplicated())
    )


@pytest.mark.parametrize("delay_us", [0, 1])
def test_hedges_are_limited_to_a_fifth_of_the_reads_and_a_burst(delay_us):
    reads = requests_of(*[(i * MS, i % 3, 0, 4 * KIB, True) for i in range(5000)])
    policy = Policy(hedge=HedgeRule(delay_us))
    assert replay(reads[:1000], policy).extra_reads == 1
    assert 5000 * replay(reads, policy).extra_reads == pytest.approx(1000 + 5000 / 5, abs=1.5)
    assert replay(reads, replace(policy, hedge_percent=100)).extra_reads == 1


@pytest.mark.parametrize(
    ("action", "rule"), [(0, None), (1, HedgeRule(0)), (15, HedgeRule(160)), (42, None)]
)
def test_a_hedging_model_chooses_a_delay_or_none(mixed, rows, action, rule):
    layer = torch.nn.Linear(2, 43)
    layer.weight.data, layer.bias.data = torch.zeros(43, 2), torch.eye(43)[action]
    policy = Policy(hedge=rule, hedge_model=lakeml.quantize(layer, rows, precision="int16"))
    by_rule = replay(mixed, Policy(hedge=rule))
    assert np.array_equal(replay(mixed, policy).latency_ns, by_rule.latency_ns)
    overruled = replay(mixed, replace(policy, hedge=HedgeRule(60)))
    # There is no action 42, so the rule stands, as it does in the module.
    expected = replay(mixed, Policy(hedge=HedgeRule(60))) if action == 42 else by_rule
    assert overruled.extra_reads == pytest.approx(expected.extra_reads, abs=0.01)


def test_the_hedging_rule_stands_when_the_model_abstains(mixed):
    class OnlyForMinusOne(torch.nn.Embedding):
        def forward(self, x):
            return super().forward(x[:, 0].long() + 1)

    model = lakeml.quantize(OnlyForMinusOne(1, 3), [[-1], [-1]], ["pending_pages"])
    policy = Policy(hedge=HedgeRule(60))
    alone, abstaining = replay(mixed, policy), replay(mixed, replace(policy, hedge_model=model))
    assert abstaining.extra_reads == alone.extra_reads > 0


def test_the_hedging_network_spends_its_budget_on_the_reads_that_gain():
    """Both kinds of read are late as often, but the second drive helps only one kind."""
    rng = np.random.default_rng(0)
    is_shared, is_late = rng.random(8000) < 0.5, rng.random(8000) < 0.2
    features = pd.DataFrame({"size_bytes": 4096, "writes_in_flight": is_shared * 1})
    first, second = np.where(is_late, 3e6, 9e4), np.where(is_late & is_shared, 3e6, 9e4)
    network = fit_hedge_network(hedging.Races(features, first, second, 10_000), [8], 15, 0.11, 0)
    model = network.within(0.11, features, first).quantized("int16")
    delay = hedging.DELAYS[model.predict(features)]
    assert (delay[is_shared] > 3e6).all() and (delay[~is_shared] < 4e5).all()
    assert (first > delay + WAKE_NS).mean() <= 0.11


def test_the_loop_decides_as_the_model_does_on_the_replayed_features(mixed, rows):
    model = linear(rows, [0.01, 1.0], -1.205, "binary")
    trace = replay(mixed, Policy(models=[model, None, None])).trace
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
    policy = Policy(models=[linear(rows, [1.0, 0.0], 9.0, "binary")] * 3)
    requests = mixed.assign(offset_bytes=mixed.index * 4096)
    charged = replay(requests, policy, charge=7000)
    sent = charged.trace.sort_values("offset_bytes", ignore_index=True)
    late = mixed.is_read & (mixed.submit_ns > 100 * MS)
    assert (sent.device.astype(int) == (mixed.home + 2) % 3)[late].all()
    waited = sent.submit_ns - mixed.submit_ns
    assert set(waited[late]) == {14_000} and set(waited[~mixed.is_read]) == {0}
    assert np.array_equal(charged.latency_ns, waited + sent.latency_ns)


def test_a_regression_rates_every_drive(mixed, rows):
    policy = Policy(models=[linear(rows, [1.0, 0.0], 0.0, "regression")] * 3)
    ours, rule = (replay(mixed, routing) for routing in (policy, Policy("least-pending")))
    assert (ours.trace.device == rule.trace.device)[mixed.is_read].mean() > 0.9
    _, charged = Simulator().replay(mixed, policy, 0).extra_metrics
    assert charged.name == "inference_time" and charged.value > 0


@pytest.mark.parametrize("row", [(-1, 0, 0, KIB, True), (0, 3, 0, KIB, True)])
def test_impossible_requests_are_refused(row):
    with pytest.raises(LakemlError, match="in order of time"):
        replay(requests_of(row))
