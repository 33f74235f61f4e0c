import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.prefetch import jobs, replay, testbed
from lakeml.subsystems.readahead.prefetch.policies import Policy, Workload
from lakeml.subsystems.readahead.prefetch.programs import PROGRAMS, program_seed
from lakeml.subsystems.readahead.prefetch.reads import PAGE_BYTES, Reads
from lakeml.subsystems.readahead.prefetch.replay import Plan
from lakeml.subsystems.readahead.prefetch.simulator import simulate
from lakeml.system.files import bundled_trace, compiled


def reads_of(page, pages, inode=0, thread=0, kind=0):
    columns = {"page": page, "pages": pages, "inode": inode, "thread": thread, "kind": kind}
    rows = pd.DataFrame(columns).assign(device="disk", file_pages=0, ts_ns=0)
    return Reads("test", [rows], think_ns=1000)


@pytest.fixture(scope="module")
def sparse():
    """Return runs of sequential reads, of which some lie close together, in two huge files."""
    rng = np.random.default_rng(0)
    starts = rng.choice([40, 300, 10**5], 60).cumsum()
    runs = [start + 3 * np.arange(rng.integers(1, 100)) for start in rng.choice(starts, 120)]
    inode = np.concatenate([np.full(len(run), number % 2) for number, run in enumerate(runs)])
    return reads_of(np.concatenate(runs), 3, inode)


def test_shrinking_gaps_keeps_alignment_and_neighbours(sparse):
    before, plan = sparse.rows(0, len(sparse)), Plan.of(sparse)
    assert plan.file_pages.sum() < sparse.file_pages.sum() / 20
    assert (plan.rows["page"] + plan.rows["pages"] <= plan.file_pages[plan.rows["file"]]).all()
    assert (plan.rows["page"] % 64 == before["page"] % 64).all()
    for file in range(2):
        old, new = (np.unique(rows["page"][rows["file"] == file]) for rows in (before, plan.rows))
        assert (np.diff(old).clip(0, 256) == np.diff(new).clip(0, 256)).all()


@pytest.mark.parametrize("kib", [128, 512])
def test_shrinking_gaps_does_not_change_what_readahead_fetches(sparse, kib):
    rows = Plan.of(sparse).rows
    shrunk = reads_of(rows["page"].astype(int), rows["pages"].astype(int), rows["file"])
    policy = Policy("linux", readahead_kib=kib)
    assert simulate(Workload(shrunk, 1000), policy) == simulate(Workload(sparse, 1000), policy)


def test_a_replay_that_is_too_large_is_refused(sparse, monkeypatch):
    monkeypatch.setattr(replay, "MAX_MIB", 10)
    with pytest.raises(LakemlError, match=r"needs \d+ MiB of files"):
        Plan.of(sparse)


def test_the_replayer_makes_every_access_in_order_and_pauses_at_the_scored_part(tmp_path):
    number = np.arange(3000)
    is_write = number % 100 == 99
    kind = np.where(is_write, 2, number % 10 == 3)
    plan = Plan.of(reads_of(number // 100, 1, number % 2, thread=1000 + number // 7 % 3, kind=kind))
    plan.write(tmp_path / "plan")
    for name, pages in enumerate(plan.file_pages):
        (tmp_path / str(name)).write_bytes(bytes(int(pages) * PAGE_BYTES))
    program = compiled(Path(replay.__file__).with_name("replayer.c"))
    command = [program, tmp_path, tmp_path / "plan", "1800", "1"]
    counts = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for _ in child.stdout:
            words = Path(f"/proc/{child.pid}/io").read_text().split()
            counts.append([int(words[1]), int(words[3])])
            os.write(child.stdin.fileno(), b"\n")
    assert child.returncode == 0
    expected = [[sum(part == 0), sum(part == 2)] for part in (kind[:1800], kind[1800:])]
    assert (np.diff(counts, axis=0) / PAGE_BYTES).round().tolist() == expected


def test_most_queries_recur_and_another_seed_asks_others():
    queries = jobs.draw_queries(0)
    counts = Counter(queries)
    assert 0.17 < sum(count == 1 for count in counts.values()) / len(queries) < 0.28
    assert max(counts.values()) > len(queries) / 10
    assert queries == jobs.draw_queries(0)
    assert len(counts.keys() & set(jobs.draw_queries(1))) < len(counts) / 5


def test_no_live_run_has_the_seed_of_a_recording():
    live, recorded = ({program_seed(seed, kind) for seed in range(50)} for kind in (False, True))
    assert len(live) == 50
    assert not live & recorded


@pytest.mark.parametrize("name", [*PROGRAMS[:1], pytest.param("startups", marks=pytest.mark.slow)])
def test_a_program_writes_its_files_and_pauses_three_times(name, tmp_path):
    command = [sys.executable, "-IS", jobs.__file__, name, tmp_path]
    subprocess.run([*command, "fill"], check=True)
    assert subprocess.check_output([*command, "1"], input=b"", timeout=60) == b"paused\n" * 3


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_program_has_a_small_recording(name):
    path = bundled_trace(f"prefetch-{name}")
    assert name in jobs.JOBS
    assert path.stat().st_size < 500_000
    assert Reads.of(path, name).footprint_pages > 20 * testbed.MIN_CACHE_PAGES


@pytest.mark.parametrize(
    ("policy", "problem"),
    [(Policy("oracle"), "only the simulator"), (Policy("rule", table_kib=256), "has 36 pages")],
)
def test_what_a_kernel_cannot_run_is_refused(policy, problem):
    with pytest.raises(LakemlError, match=problem):
        testbed.check_runs_live(policy, 100)
