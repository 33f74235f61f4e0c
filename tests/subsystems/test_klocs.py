from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from experiment_checks import (
    assert_model_keys_apply,
    assert_refused,
    first_saved_model,
    run_experiment,
)
from lakeml import LakemlError, bundled_trace, lab, load_model, read_results, write_trace
from lakeml.config import loading
from lakeml.subsystems.klocs import analysis
from lakeml.subsystems.klocs._native import lib
from lakeml.subsystems.klocs.events import EVENTS, KINDS, NOTICES, SCHEMA, Decoder
from lakeml.subsystems.klocs.params import POLICIES, WORKLOADS, KlocsConfig
from lakeml.subsystems.klocs.recordings import Recording, Tiers, split_recordings
from lakeml.subsystems.klocs.replay import replay
from lakeml.subsystems.klocs.simulator import Policy, Simulator
from support import lakeml, tree_by_pages

PAGE = 4096


class TraceBuilder:
    """Builds a trace event by event. Times are in seconds."""

    def __init__(self):
        self.rows = []

    def add(self, at, event, knode=None, kind=None, number=None, offset=None, size=None):
        self.rows.append((round(at * 1e9), event, kind, number, knode, offset, size, 1))
        return self

    def write(self, at, knode, pages):
        self.add(at, "open", knode).add(at, "write", knode, offset=0, size=pages * PAGE)
        for page in range(pages):
            self.add(at, "alloc", knode, "page", 1000 * knode + page, page * PAGE, PAGE)
        return self

    def read(self, at, knode, pages):
        return self.add(at, "read", knode, offset=0, size=pages * PAGE)

    @property
    def frame(self):
        return pd.DataFrame(self.rows, columns=SCHEMA.names)

    @property
    def simulator(self):
        return Simulator(replay(self.frame), KlocsConfig())


def decoded(*records):
    """Decode records of an event, kind, address, inode address and number, size and call id."""
    rows = [
        (
            at,
            1,
            (*EVENTS, *NOTICES).index(event),
            KINDS.index(kind) if kind else -1,
            address,
            inode,
            number,
            -1,
            size,
            1,
            call,
        )
        for at, (event, kind, address, inode, number, size, call) in enumerate(records)
    ]
    return Decoder()(np.array(rows, np.int64).tobytes()).to_pandas()


def test_objects_are_tied_within_their_call_and_addresses_are_reused():
    trace = decoded(
        ("alloc", "dentry", 50, 0, 0, 100, 1),
        ("alloc", "inode", 60, 0, 0, 900, 2),
        ("name", None, 0, 64, 12, -1, 2),
        ("free", None, 60, 0, 0, -1, 0),
        ("free", None, 99, 0, 0, -1, 0),
        ("delete", None, 0, 64, 12, -1, 0),
        ("alloc", "skb", 60, 64, 12, 500, 0),
        # The end of that inode was lost.
        ("alloc", "skb", 70, 64, 13, 500, 0),
    )
    table = analysis.objects(trace)
    assert table.knode.fillna(-1).tolist() == [-1, 0, 1, 2]
    assert table.freed_ns.notna().tolist() == [False, True, False, False]
    assert analysis.attributed_share(trace) == 0.95


def test_application_pages_end_with_their_mapping():
    touches = [("touch", None, page * PAGE + 5, 7, 0, 0, 0) for page in (1, 2, 1, 9)]
    trace = decoded(*touches, ("unmap", None, PAGE, 7, 0, 4 * PAGE, 0), touches[0])
    assert trace.event.tolist() == ["alloc", "alloc", "touch", "alloc", "free", "free", "alloc"]
    assert analysis.footprint(trace).application.iloc[-1] == 2 * PAGE


def test_the_kinds_are_the_modules():
    callers = [b"jbd2__journal_start", b"sock_alloc_inode", b"__d_alloc", b"__alloc_skb"]
    assert [KINDS[lib.lakeml_kind_of(name)] for name in callers] == [
        "journal",
        "inode",
        "dentry",
        "skb",
    ]
    assert lib.lakeml_kind_of(b"copy_process") == len(KINDS)


def test_a_closed_file_makes_room_only_under_the_papers_rule():
    trace = TraceBuilder().write(0, 1, 14).add(0, "close", 1).write(1, 2, 14)
    simulator = trace.read(1.5, 2, 14).read(1.55, 2, 14).simulator
    outcomes = {
        policy: simulator.run(policy, 16 * PAGE) for policy in POLICIES if policy != "lakeml"
    }
    shares = {policy: outcome.page_share for policy, outcome in outcomes.items()}
    assert shares["all-fast"] == 1 and shares["nimble"] == shares["all-slow"] == 0
    # Only two of the second file's pages are written in the fast tier. The others follow.
    assert shares["klocs-paper"] == (14 + 2 + 2 * 14) / 56
    assert shares["naive"] == shares["klocs-nomigration"] == (14 + 3 * 2) / 56
    assert (outcomes["klocs-paper"].demoted, outcomes["klocs-paper"].promoted) == (
        14 * PAGE,
        12 * PAGE,
    )
    assert outcomes["klocs-paper"].speedup(4) == 56 / (44 / 4 + 12)
    assert outcomes["klocs-paper"].speedup(4, True) == 56 / (44 / 4 + 12 + 26)


def test_a_closed_file_and_its_objects_stay_while_the_fast_tier_has_room():
    trace = (
        TraceBuilder().write(0, 1, 14).add(0, "alloc", 1, "inode", 7, size=1000).add(0, "close", 1)
    )
    outcome = trace.add(30, "open", 1).read(30, 1, 14).simulator.run("klocs-paper", 32 * PAGE)
    assert (outcome.demoted, outcome.promoted, outcome.slow) == (0, 0, 0)


def test_the_coldest_closed_file_gives_up_only_the_room_that_is_needed():
    trace = TraceBuilder().write(0, 1, 10).add(0, "close", 1).write(1, 2, 10).add(1, "close", 2)
    trace.write(2, 3, 11).add(3, "open", 2).read(3, 2, 10)
    # Of 32 pages, 4 are to be free.
    outcome = trace.simulator.run("klocs-paper", 32 * PAGE)
    assert (outcome.demoted, outcome.slow) == (3 * PAGE, 0)


def test_a_closed_files_slab_objects_leave_once_the_room_is_needed():
    trace = (
        TraceBuilder()
        .add(0, "open", 1)
        .add(0, "alloc", 1, "inode", 7, size=1000)
        .add(0, "close", 1)
    )
    trace.write(5, 2, 14).read(5.5, 2, 1)
    assert trace.simulator.run("klocs-paper", 16 * PAGE).demoted >= 1000
    assert trace.simulator.run("klocs-paper", 32 * PAGE).demoted == 0


def test_a_file_that_keeps_coming_back_stops_bouncing():
    trace = TraceBuilder().write(0, 1, 8).add(0, "close", 1)
    for at in np.arange(1, 30) / 2:
        trace.add(at, "open", 1).read(at + 0.2, 1, 8).add(at + 0.25, "close", 1)
    # A mapped file, which is always active, wants the same room.
    trace.write(0.3, 2, 8).add(0.3, "fault", 2, offset=0, size=PAGE)
    trace.rows.sort(key=lambda row: row[0])
    outcome = trace.simulator.run("klocs-paper", 10 * PAGE)
    assert outcome.demoted and outcome.promoted <= 2 * 8 * PAGE


def test_a_deleted_file_is_never_moved():
    trace = TraceBuilder().write(0, 1, 8).add(0, "close", 1).add(0, "delete", 1).write(1, 2, 1)
    assert not trace.simulator.run("klocs-paper", 8 * PAGE).demoted


def slow_file_read(times):
    """An idle file fills 16 fast pages. A file of 8 pages is then written, and later read."""
    trace = TraceBuilder().write(0, 1, 16).add(0, "close", 1).write(0, 2, 8)
    for turn in range(times):
        trace.read(5 + turn / 10, 2, 8)
    return trace.add(20, "close", 2).simulator


def moves(outcome):
    return outcome.promoted // PAGE, outcome.demoted // PAGE


def test_pages_are_swapped_only_if_their_reuse_repays_both_moves():
    assert moves(slow_file_read(3).run("klocs", 16 * PAGE)) == (0, 0)
    often = slow_file_read(40)
    swapped, naive = (often.run(policy, 16 * PAGE) for policy in ("klocs", "naive"))
    assert moves(swapped) == (8, 8) and swapped.speedup(4, True) > naive.speedup(4, True)


def test_a_smaller_saving_or_a_larger_margin_prevents_the_swap():
    simulator = slow_file_read(40)
    assert moves(simulator.run("klocs", 16 * PAGE, ratio=1.1)) == (0, 0)
    assert moves(simulator.run("klocs", 16 * PAGE, ratio=1)) == (0, 0)
    assert moves(simulator.run(Policy("klocs", margin=1000), 16 * PAGE)) == (0, 0)


def test_a_promotion_into_free_memory_has_to_repay_only_one_move():
    def promoted(is_idle_file_deleted):
        trace = TraceBuilder().write(0, 1, 16).write(0, 2, 8)
        trace.add(3, "delete" if is_idle_file_deleted else "close", 1)
        for _ in range(12):
            trace.read(5, 2, 8)
        return trace.add(6, "close", 2).simulator.run("klocs", 16 * PAGE).promoted // PAGE

    assert (promoted(True), promoted(False)) == (8, 0)


@pytest.mark.parametrize(("reads", "makes_room"), [(0, False), (5, True)])
def test_room_is_made_only_for_new_pages_that_are_reused(reads, makes_room):
    trace = TraceBuilder().write(0, 1, 64).add(0, "close", 1)
    for knode in range(2, 40):
        trace.write(at := 10 + knode / 10 + 0.01, knode, 4)
        for _ in range(reads):
            trace.read(at, knode, 4)
        trace.add(at + 0.01, "delete" if knode % 2 else "close", knode)
    ours, naive = (trace.simulator.run(policy, 64 * PAGE) for policy in ("klocs", "naive"))
    assert bool(ours.demoted) == (ours.born_slow < naive.born_slow) == makes_room
    assert ours.speedup(4, True) >= naive.speedup(4, True)


def test_a_write_that_outlasts_a_tick_is_no_reuse():
    trace = TraceBuilder().add(0, "open", 1).add(0, "write", 1, offset=0, size=50 * PAGE)
    for page in range(50):
        trace.add(page / 100 + 0.095, "alloc", 1, "page", page, page * PAGE, PAGE)
    rows, labels = trace.add(10, "close", 1).simulator.examples
    assert len(rows) and not rows.total_reuse.any() and not labels.any()


def test_a_model_decides_in_place_of_the_moving_average_and_pays_for_its_inferences():
    policy = Policy("lakeml", tree_by_pages({8: 1000, 16: 0}), inference_ns=1000)
    outcome = slow_file_read(3).run(policy, 16 * PAGE)
    assert moves(outcome) == (8, 8) and outcome.inferences
    # At 7.5 GB/s, the slow tier serves 7,500 bytes in the time of one inference.
    time = outcome.slow + outcome.fast / 4 + 16 * PAGE + 7500 * outcome.inferences
    assert outcome.speedup(4, True) == pytest.approx((outcome.slow + outcome.fast) / time)
    assert not slow_file_read(3).run(policy, 64 * PAGE).inferences


@pytest.mark.parametrize(("waits", "moved"), [((0, 3), 8), ((3, 0), 0)])
def test_a_classifier_of_waits_rules_out_the_reuse_of_inactive_knodes(waits, moved):
    model = tree_by_pages({8: waits[0], 16: waits[1], 30: 1, 40: 2}, DecisionTreeClassifier)
    assert moves(slow_file_read(40).run(Policy("lakeml", model), 16 * PAGE)) == (moved, moved)


def test_pages_that_were_cached_before_the_recording_count():
    simulator = (
        TraceBuilder().write(0, 1, 1).add(0, "open", 2).read(1, 2, 3).read(2, 2, 3).simulator
    )
    assert simulator.peak == 4 * PAGE and simulator.run("all-fast", 0).fast == 7 * PAGE


def test_a_label_is_the_reuse_of_100_pages_within_the_horizon():
    trace = TraceBuilder().write(0.05, 1, 2).read(5.05, 1, 1).read(5.15, 1, 2).add(20, "close", 1)
    rows, labels = trace.simulator.examples
    assert labels[:53].tolist() == [0] * 10 + [50] + [150] * 39 + [100, 0, 0]
    assert rows.total_reuse[:52].tolist() == [0] * 50 + [50, 150]
    assert len(rows) == 199 - 40


@pytest.mark.parametrize("name", WORKLOADS)
def test_on_a_recording_no_policy_passes_the_capacity(name):
    path = bundled_trace(f"kobjects-{name}-0")
    simulator = Simulator(replay(path), KlocsConfig())
    assert analysis.attributed_share(path) >= 0.9
    assert simulator.peak == pytest.approx(analysis.footprint(path, 2000).sum(axis=1).max(), 0.05)
    outcomes = [simulator.run(policy, simulator.peak // 4) for policy in POLICIES[1:-2]]
    assert all(0 < outcome.peak_fast <= simulator.peak // 4 for outcome in outcomes)
    assert len({outcome.fast + outcome.slow for outcome in outcomes}) == 1


def test_no_recording_has_two_roles(tmp_path):
    run = lab.Run(loading.compose(["experiment=klocs"]), tmp_path)
    parts = split_recordings(run, None, KlocsConfig(workloads=["redis"]))
    for part in parts.values():
        assert len({*part.training, *part.validation, *part.test}) == 3
    assert len({part.test[0] for part in parts.values()}) == 3


def test_the_experiment_scores_an_unseen_run(tmp_path):
    few = [
        "klocs.workloads=[fileserver]",
        "seeds=2",
        "klocs.fast_sweep=[]",
        "klocs.ratio_sweep=[2]",
    ]
    results = run_experiment("klocs", tmp_path, *few).results
    bound = results.sweep("ratio", "speedup_paid").query("policy == 'all-fast'")
    assert bound.value.tolist() == [2, 4]
    rows = read_results(tmp_path).query("metric == 'speedup_paid'")
    stock, paper = (
        rows[rows.workload == name].set_index("policy")
        for name in ("fileserver", "fileserver-paper")
    )
    assert {*paper.index} == {*POLICIES, "best-rule"} and "nimble" not in stock.index
    assert (stock.n == 2).all() and "klocs margin=" in stock.rule["best-rule"]
    speedup = stock.value
    assert speedup["all-slow"] == speedup.min() == 1 and speedup["all-fast"] == speedup.max() == 4
    assert speedup["klocs-paper"] < speedup["naive"] < speedup[["klocs", "lakeml"]].min()

    models = [load_model(tmp_path / f"models/seed{seed}.safetensors") for seed in (0, 1)]
    best = max(models, key=lambda model: model.provenance["validation"]["score"])
    assert load_model(tmp_path / "model.safetensors").id == best.id
    # Seed 0 is validated on run 1.
    validation = Recording("", bundled_trace("kobjects-fileserver-1"), KlocsConfig())
    margin, inference_ns = (
        models[0].provenance["klocs"]["margin"],
        results.values("fileserver-model", "lakeml", "inference_time")[0],
    )
    learned = Policy("lakeml", models[0], margin=margin, inference_ns=inference_ns)
    ours, naive = (
        validation.simulate(policy, Tiers(0.5, 4)).speedup(4, True)
        for policy in (learned, Policy("naive"))
    )
    assert models[0].provenance["validation"]["score"] == pytest.approx(ours / naive)
    assert "not tied" in lakeml("inspect", bundled_trace("kobjects-redis-0")).stdout


def test_the_trees_keys_apply(tmp_path):
    keys = ["klocs.workloads=[rocksdb]", "model.max_depth=2"]
    default, shallow = (first_saved_model("klocs", tmp_path, *keys[:n]) for n in (1, 2))
    assert len(default.image) > len(shallow.image)
    settings = default.provenance["klocs"]
    assert settings == {"tick_ms": 100, "cold_ticks": 10, "average_ticks": 160, "margin": ANY}


@pytest.mark.parametrize(
    "override", ["model.hidden=[7]", "quantize=int32", "init=m.safetensors", "klocs.fast_node=1"]
)
def test_keys_without_an_effect_are_refused(tmp_path, override):
    assert_refused("klocs", tmp_path, override)


def test_a_network_can_take_the_trees_place(tmp_path):
    few = ["klocs.workloads=[redis]", "seeds=1", "klocs.fast_sweep=[]", "klocs.ratio_sweep=[]"]
    network = ["model=general", "model.max_epochs=3"]
    assert_model_keys_apply("klocs", tmp_path, *few, *network)
    results = run_experiment("klocs", tmp_path, *few, *network).results
    assert 1 < results.mean("redis", "lakeml", "speedup") < 4


def test_other_traces_are_refused(tmp_path):
    with pytest.raises(LakemlError, match="probe=kobjects"):
        run_experiment("klocs", tmp_path, f"trace={bundled_trace('memory-xz')}")
    write_trace(
        TraceBuilder().write(0, 1, 1).read(1, 1, 2**40).frame, path := tmp_path / "t.parquet"
    )
    with pytest.raises(LakemlError, match="a shorter run"):
        replay(path)
    with pytest.raises(LakemlError, match="nanoseconds"):
        replay(TraceBuilder().write(0, 1, 1).read(1e6, 1, 1).frame)
