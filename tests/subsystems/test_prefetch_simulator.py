"""The portable prefetcher and its simulator, on traces whose right outcome is known."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakeml import LakemlError, load_model, write_trace
from lakeml.subsystems.readahead._native import ffi
from lakeml.subsystems.readahead.prefetch.control import GENERAL_MODEL
from lakeml.subsystems.readahead.prefetch.learning import (
    UNTUNED_TERMS,
    pretrained,
    sample_candidates,
)
from lakeml.subsystems.readahead.prefetch.params import SLOT
from lakeml.subsystems.readahead.prefetch.policies import Mithril, Policy, Rule, Workload
from lakeml.subsystems.readahead.prefetch.reads import PAGE_BYTES, Reads
from lakeml.subsystems.readahead.prefetch.simulator import (
    FEATURES,
    HIGHEST,
    MAX_COST,
    Device,
    Replay,
    Simulator,
    simulate,
)
from lakeml.subsystems.readahead.prefetch.tuning import Tuner
from support import ROOT

NONE = Policy("none")
SUCCESSORS = Policy("rule", rule=Rule(successor=9000), price=100, allowance=200, table_kib=256)
EXTENTS = replace(SUCCESSORS, rule=Rule(run=9000))
EVERYTHING = replace(SUCCESSORS, rule=Rule(10**6, 0, 100, 10**6, 0, 0, 100, 100))
MITHRIL = replace(SUCCESSORS, method="mithril", rule=(), mithril=Mithril())


def workload(page, pages=1, inode=0, thread=0, kind=0, cache_pages=400, think_ns=100_000):
    rows = pd.DataFrame({"page": page}).assign(
        pages=pages, inode=inode, thread=thread, kind=kind, device="d", file_pages=0
    )
    return Workload(Reads("test", [rows.assign(ts_ns=rows.index)], think_ns), cache_pages)


def loop(length=1000, times=5, seed=0):
    """Return pages that lie far apart, in a random order that repeats."""
    return np.tile(np.random.default_rng(seed).permutation(length) * 100 + 50, times)


def test_without_prefetching_a_loop_that_exceeds_the_cache_always_stalls():
    outcome = simulate(workload(loop(), pages=3), NONE)
    assert (outcome.reads, outcome.stalls, outcome.device_requests) == (2000, 2000, 2000)
    assert outcome.device_bytes == 2000 * 3 * PAGE_BYTES


@pytest.mark.parametrize("where", [{}, {"page": np.zeros(5000, int), "inode": loop()}])
def test_successors_are_learned_within_a_file_and_across_files(where):
    outcome = simulate(workload(**{"page": loop()} | where), SUCCESSORS)
    assert outcome.stalls < 20
    assert outcome.used_pages > 1980
    assert outcome.wasted_pages == 0


def test_each_thread_has_its_own_successors():
    rng, loops = np.random.default_rng(0), [iter(loop(300, 30) + 10**6 * n) for n in range(4)]
    threads = rng.integers(4, size=8000)
    pages = [next(loops[thread]) for thread in threads]
    assert simulate(workload(pages, thread=threads), SUCCESSORS).stalls < 50


@pytest.mark.parametrize("stride", [-1, -7, 5, 1000])
def test_strides_are_followed(stride):
    outcome = simulate(workload(10**7 + stride * np.arange(3000)), EXTENTS)
    assert outcome.stalls < 10


def test_a_long_scan_is_left_to_linuxs_readahead():
    scan = workload(np.arange(6000))
    outcome, linux = simulate(scan, EXTENTS), simulate(scan, Policy("linux"))
    assert (outcome.stalls, outcome.used_pages) == (linux.stalls, 0)
    assert abs(outcome.device_requests - linux.device_requests) <= 1
    assert simulate(scan, NONE).stalls == 2400


def test_a_prefetch_takes_time_to_arrive():
    hurried = simulate(workload(loop(), think_ns=1000), SUCCESSORS)
    assert hurried.stalls == hurried.late_pages > 50
    assert not simulate(workload(loop(), think_ns=1000), SUCCESSORS, Device(0, 0, 0)).stalls


def test_the_tables_are_charged_to_the_cache():
    fitting, idle = workload(loop(390, 10)), replace(SUCCESSORS, rule=())
    assert not simulate(fitting, NONE).stalls
    assert simulate(fitting, idle).stalls == 1560


def test_the_allowance_holds_back_a_policy_that_is_sure_and_wrong():
    random = workload(np.random.default_rng(0).integers(10**6, size=100_000))
    extra = simulate(random, EVERYTHING).device_bytes / simulate(random, NONE).device_bytes
    assert 1.15 < extra < 1.22


def test_the_pretrained_model_helps_a_loop_and_spends_nothing_on_random_reads():
    looping = workload(loop(2000, 6), cache_pages=1500)
    policy = replace(pretrained(looping), table_kib=256)
    assert simulate(looping, policy).stalls < simulate(looping, NONE).stalls / 10
    rng = np.random.default_rng(0)
    random = workload(rng.integers(10**5, size=20_000), rng.integers(1, 9, 20_000))
    assert simulate(random, policy).device_bytes < 1.03 * simulate(random, NONE).device_bytes


def mixed(seed, rows=6000):
    """Return loops, runs and random accesses of all kinds and sizes, by several threads."""
    rng = np.random.default_rng(seed)
    pattern = np.arange(rows) // 150 % 3
    choices = [loop(300, rows // 300), np.arange(rows) * 2, rng.integers(50_000, size=rows)]
    return {
        "page": np.choose(pattern, choices),
        "pages": np.where(
            pattern == 2, rng.choice([1, 2, 5, 70], rows, p=[0.5, 0.3, 0.18, 0.02]), 2
        ),
        "inode": pattern * rng.integers(1, 3),
        "thread": pattern,
        "kind": rng.choice(3, rows, p=[0.9, 0.05, 0.05]),
    }


def decisions_by_row(accesses, policy, rows):
    replay = Replay(workload(**accesses), policy, Device())
    return [(replay.run_until(row), replay.state.digest) for row in rows]


@pytest.mark.parametrize("name", ["rule", "mithril", "model", "oracle"])
def test_a_changed_future_changes_no_earlier_decision_but_the_oracles(name):
    one, other = mixed(0), mixed(1)
    other = {key: np.r_[one[key][:4000], other[key][4000:]] for key in one}
    # A last read gives each file the same size in both.
    for accesses in (one, other):
        accesses["page"][-5:], accesses["inode"][-5:] = 10**6, np.arange(5)
    model = replace(pretrained(workload(**one)), table_kib=256)
    policy = {"rule": EVERYTHING, "mithril": MITHRIL, "model": model, "oracle": Policy("oracle")}
    rows = [*range(100, 4001, 100), 6000]
    first, second = (decisions_by_row(each, policy[name], rows) for each in (one, other))
    assert (first[:-1] == second[:-1]) == (name != "oracle")
    assert first[-1] != second[-1]
    assert first[-2][1] or name == "oracle"


def test_training_and_tuning_see_nothing_of_the_scored_rows():
    one, other = mixed(0), mixed(0)
    other["page"][3600:] = other["page"][3600:][::-1]
    for accesses in (one, other):
        accesses["page"][-5:], accesses["inode"][-5:] = 10**6, np.arange(5)
    tuners = [Tuner(Simulator(), workload(**accesses), 1.25) for accesses in (one, other)]
    pd.testing.assert_frame_equal(*(sample_candidates(tuner, EVERYTHING, 5000) for tuner in tuners))
    first, second = (tuner.tune(EVERYTHING, {"rule.depth": (0, 50, 100)}) for tuner in tuners)
    assert first == second != EVERYTHING
    assert tuners[0].cost(first) < tuners[0].cost(EVERYTHING)


def test_the_oracle_bounds_every_policy():
    accesses = workload(**mixed(0))
    others = (NONE, Policy("linux"), EVERYTHING, SUCCESSORS, MITHRIL)
    least = min(simulate(accesses, policy).stalls for policy in others)
    assert simulate(accesses, Policy("oracle")).stalls < least / 10


def test_a_label_is_the_share_of_pages_that_are_read_in_time():
    samples = sample_candidates(Tuner(Simulator(), workload(loop(), 2), 1.25), SUCCESSORS, 20_000)
    assert set(samples.label[samples.is_successor == 1]) == {1}
    assert set(samples.label[samples.is_successor == 0]) == {0}


@pytest.mark.parametrize("table_kib", [64, 68, 1000])
def test_features_stay_in_their_ranges_and_each_is_used(table_kib):
    accesses = mixed(2, 30_000)
    accesses["pages"][::1000] = 9000
    replay = Replay(workload(**accesses), replace(EVERYTHING, table_kib=table_kib), Device())
    samples = np.zeros((50_000, len(FEATURES) + 2), np.int32)
    state = replay.state
    state.samples, state.sample_room = ffi.from_buffer("int32_t[]", samples), len(samples)
    state.sample_share, state.horizon_reads = 1, 8
    replay.run_until(30_000)
    features = samples[: state.sample_count, :-2]
    assert (features.min(axis=0) >= 0).all()
    assert (features.max(axis=0) <= HIGHEST).all()
    assert features.any(axis=0).all()


def test_the_pretrained_model_covers_every_value_of_the_features():
    model = pretrained(workload(loop())).model
    assert model.features == FEATURES
    assert not model.out_of_range(np.array([HIGHEST, np.zeros_like(HIGHEST)])).any(axis=None)


def test_the_modules_cost_ceiling_and_default_terms_are_those_of_python():
    def member(source, name):
        text = (ROOT / "kmod/readahead/prefetch" / source).read_text()
        return int(re.search(rf"\.{name} = (\d+),", text)[1])

    assert member("main.c", "max_cost") == MAX_COST
    assert {name: member("settings.c", name) for name in UNTUNED_TERMS} == UNTUNED_TERMS
    assert load_model(GENERAL_MODEL).provenance[SLOT] == UNTUNED_TERMS


def requests(rows=3000):
    return pd.DataFrame(
        {
            "submit_ns": np.arange(rows) * 7000,
            "device": np.where(np.arange(rows) % 2, "8:0", "8:16"),
            "offset_bytes": np.arange(rows) % 1000 * 8192 + 4095,
            "size_bytes": 2,
            "is_read": np.arange(rows) % 10 > 0,
        }
    )


def reads_of(frame, folder, **keys):
    write_trace(frame, folder / "t.parquet")
    return Reads.of(folder / "t.parquet", "t", **keys)


def test_requests_become_the_pages_that_they_touch(tmp_path):
    reads = reads_of(requests(), tmp_path)
    assert reads.rows(0, 2).tolist() == [(0, 0, 0, 2, 0, 2), (1, 0, 2, 2, 7000, 0)]
    assert (len(reads), reads.footprint_pages, reads.scored_from) == (3000, 2000, 1800)
    assert reads.file_pages.tolist() == [1998, 2000]
    assert reads.rows(2999, 3100).tolist() == [(1, 0, 1998, 2, 7000, 0)]


def test_a_trace_that_was_saved_in_another_order_reads_the_same(tmp_path):
    clean = reads_of(requests(), tmp_path).rows(0, 3000)
    resaved = requests().sort_values("device", ascending=False).astype({"offset_bytes": float})
    assert (reads_of(resaved, tmp_path).rows(0, 3000) == clean).all()


@pytest.mark.parametrize("config", [{"has_times": False}, {"time_resolution_ns": 10**9}])
def test_a_trace_without_exact_times_gets_a_think_time(tmp_path, config):
    frame = requests()
    frame.attrs = {"config": config}
    assert set(reads_of(frame, tmp_path).rows(0, 9)["think_ns"]) == {100_000}
    assert set(reads_of(frame, tmp_path, think_us=3).rows(0, 9)["think_ns"]) == {3000}


@pytest.mark.parametrize(
    ("submit_ns", "pauses"),
    [
        (np.arange(3000) // 20 * 10**9, {100_000}),
        (0, {100_000}),
        (np.arange(3000) * 10**6, {10**6}),
        (np.arange(3000) // 2 * 1000, {0, 1000}),
    ],
)
def test_a_coarse_clock_is_recognized_by_its_times(tmp_path, submit_ns, pauses):
    reads = reads_of(requests().assign(submit_ns=submit_ns), tmp_path)
    assert set(reads.rows(1, 3000)["think_ns"]) == pauses


def test_a_null_in_one_batch_does_not_rename_the_other_devices(tmp_path):
    frame = requests(270_000).assign(device=pd.array([7] * 269_999 + [None]))
    # Other tools than pandas do not note that such a column holds whole numbers.
    table = pa.Table.from_pandas(frame).replace_schema_metadata()
    pq.write_table(table, tmp_path / "t.parquet")
    assert len(Reads.of(tmp_path / "t.parquet", "t").file_pages) == 2


def test_a_scan_has_nothing_to_learn_from():
    with pytest.raises(LakemlError, match="belong to scans"):
        sample_candidates(
            Tuner(Simulator(), workload(np.arange(3000) * 64, 64), 1.25), EXTENTS, 999
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="is_read"), "neither a block trace"),
        (lambda frame: frame[:100], "has 90 reads"),
        (lambda frame: frame[:0], "has 0 reads"),
        (lambda _: requests(6000).assign(is_read=np.arange(6000) < 3600), "last 40% has 0 reads"),
        (lambda _: requests(6000).assign(is_read=np.arange(6000) > 3590), "first 60% has 9 reads"),
        (lambda frame: frame.assign(size_bytes=frame.size_bytes.mask(frame.index == 7)), "row 8"),
        (lambda frame: frame.assign(offset_bytes=-1), "offset_bytes in row 1 "),
        (lambda frame: frame.assign(offset_bytes=2**62), "16 TiB"),
        (lambda frame: frame.assign(size_bytes=2**62), "over 2 GiB"),
    ],
)
def test_bad_traces_are_refused(tmp_path, change, message):
    with pytest.raises(LakemlError, match=rf"t\.parquet: .*{message}"):
        reads_of(change(requests()), tmp_path)
