import numpy as np
import pandas as pd
import pytest

from lakeml.subsystems.readahead.prefetch.live import open_live
from lakeml.subsystems.readahead.prefetch.policies import Policy, Rule, Workload
from lakeml.subsystems.readahead.prefetch.reads import Reads
from lakeml.subsystems.readahead.prefetch.simulator import simulate

pytestmark = pytest.mark.kernel


def test_a_replay_is_bounded_and_counted_as_the_kernel_and_the_simulator_count_it(kernel):
    # Five rounds through scattered pages, which take twice the cache.
    page = np.tile(np.random.default_rng(0).permutation(400) * 8 + 1, 5)
    rows = pd.DataFrame({"page": page, "pages": 3, "device": "disk"})
    rows = rows.assign(inode=0, thread=0, kind=0, file_pages=0, ts_ns=0)
    workload = Workload(Reads("rounds", [rows], think_ns=50_000), cache_pages=600)
    rule = Policy("rule", rule=Rule(successor=1000), allowance=250, table_kib=128)
    with open_live(kernel, None, "ext4", 0) as backend:
        plain, accounting = backend.run(workload, Policy("none"), 0), backend.last
        prefetched = backend.run(workload, rule, 0)
    assert plain.reads == prefetched.reads == 800
    assert plain.stalls == pytest.approx(accounting.sleeps, rel=0.1)
    assert accounting.held_pages == pytest.approx(600, rel=0.25)
    simulated = simulate(workload, Policy("none"))
    assert plain.stalls == pytest.approx(simulated.stalls, rel=0.15)
    assert plain.device_bytes == pytest.approx(simulated.device_bytes, rel=0.15)
    assert plain.used_pages == 0 < prefetched.used_pages + prefetched.late_pages
    assert b"lakeml-" not in kernel.programs.run("ls", "/sys/fs/cgroup")
