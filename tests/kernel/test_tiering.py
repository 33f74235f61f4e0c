import json
import re
import time
from dataclasses import replace

import numpy as np
import pytest

import lakeml as api
from lakeml import lab
from lakeml.collect.recorder import record
from lakeml.config import loading
from lakeml.kernel.abi import Mode
from lakeml.subsystems.tiering import learning, live
from lakeml.subsystems.tiering.params import SLOT, HotsetConfig, TieringParameters
from lakeml.subsystems.tiering.placement import Settings
from support import lakeml, refusal, until, until_long_enough

pytestmark = pytest.mark.kernel

HOTSET = HotsetConfig(pages=2048)


@pytest.fixture(scope="module")
def history():
    return learning.rule_model("history")


@pytest.mark.slow
@pytest.mark.debug_too
@pytest.mark.live_on("latest")
def test_a_moving_hot_set_is_kept_on_the_fast_node(kernel, history):
    def has_followed(seconds):
        backend = live.LiveTiers(kernel, scan_ms=50, scans=4, seconds=seconds)
        untouched, steered = (
            backend.run(HOTSET, live.Placement(model), 0) for model in (None, history)
        )
        assert (untouched.fast_pages, untouched.migrations) == (HOTSET.fast_pages, 0)
        assert steered.fast_pages <= HOTSET.fast_pages
        assert TieringParameters.read(kernel).pages == 0
        missed = np.array(untouched.fast_shares) < 0.2
        has_caught_up = np.array(steered.fast_shares)[missed].max() > 0.8
        return has_caught_up and steered.hit_rate > untouched.hit_rate

    def migrations_of_an_unruly_process(seconds):
        limited = live.LiveTiers(kernel, scan_ms=50, scans=4, seconds=seconds, pages_per_second=300)
        started = time.monotonic()
        # This raises if a word of the data is wrong, in the process or in a child.
        unruly = limited.run(replace(HOTSET, unruly=True), live.Placement(history), 0)
        assert unruly.migrations < 300 * (time.monotonic() - started)
        return unruly.migrations

    until_long_enough(has_followed, 6)
    until_long_enough(migrations_of_an_unruly_process, 3)


@pytest.mark.slow
@pytest.mark.debug_too
def test_the_module_makes_only_the_moves_that_pay(kernel, history):
    def run(settings):
        model = learning.rule_model("history")
        settings.record_in(model.provenance)
        return backend.run(HOTSET, live.Placement(model), 0)

    # A page has at most 4 accesses in an epoch. The process starts a little above its budget.
    backend = live.LiveTiers(kernel, scan_ms=50, scans=4, seconds=4)
    dear = run(Settings(move_cost=9, horizon=2))
    assert TieringParameters.read(kernel).promoted == 0 and dear.fast_pages <= HOTSET.fast_pages
    on_demand = run(Settings(move_cost=9, horizon=8, headroom=2, estimate_epochs=8))
    assert TieringParameters.read(kernel).promoted > 0
    assert on_demand.hit_rate > dear.hit_rate and on_demand.fast_pages <= HOTSET.fast_pages

    # A model without settings only ranks, whatever the model before it has set.
    with kernel.settings.applied(TieringParameters(move_cost=1000).sysfs()):
        assert backend.run(HOTSET, live.Placement(history), 0).hit_rate > dear.hit_rate


@pytest.mark.one_kernel
@pytest.mark.slow
def test_the_guard_accepts_misses_that_no_move_would_repay(kernel, history):
    # The hot set leaves the fast node and never returns, which is worse than a random placement.
    parameters = TieringParameters(live.NAME, 0, 1, 1024, scan_ms=30, scans=2, move_cost=1000)
    with lab.hook_session(kernel, SLOT, history, mode="enforce", parameters=parameters) as hook:
        hook.run_workload(live.job(kernel, HOTSET, "/run/hotset", 24, 1))
        assert hook.status().mode == "enforce" and TieringParameters.read(kernel).promoted == 0


@pytest.mark.one_kernel
@pytest.mark.slow
def test_the_commands_tier_a_running_process(kernel, history):
    def on_fast_node():
        text = kernel.programs.run(
            "cat", f"/proc/{TieringParameters.read(kernel).pid}/numa_maps"
        ).decode()
        lines = [line for line in text.splitlines() if "file=" not in line]
        return sum(int(count) for line in lines for count in re.findall(r"N0=(\d+)", line))

    assert "those with memory are 0-1" in refusal("tier", "--slow-node=2")
    assert "no process 999999" in refusal("tier", 999999)
    kernel.slots.push(SLOT, history.image)
    lakeml("tier", "hotset", "--fast-mib=1", "--scan-ms=30", "--fast-node=1", "--slow-node=0")
    kernel.settings.write(TieringParameters(fast_node=0, slow_node=1).sysfs())
    with kernel.programs.in_background(
        live.job(kernel, replace(HOTSET, fast_share=1), "/run/hotset", 100, 0)
    ):
        kernel.slots.set_mode(SLOT, Mode.SHADOW)
        until(lambda: kernel.slots.status(SLOT).counters.scored)
        assert on_fast_node() > HOTSET.pages and kernel.slots.status(SLOT).counters.differed
        kernel.slots.set_mode(SLOT, Mode.ENFORCE)
        until(lambda: 0 < on_fast_node() <= 256)
    until(lambda: TieringParameters.read(kernel).pages == 0)

    # Node 1 is now the fast one, with a budget that it has no room for. Page cache that
    # earlier tests have left there would be reclaimed under the filler, and make room after all.
    kernel.programs.run("sh", "-c", "sync; echo 3 > /proc/sys/vm/drop_caches")
    filler = replace(HOTSET, pages=300 << 8, fast_share=1, fast_node=1, slow_node=0)
    kernel.programs.run("cp", live.job(kernel, HOTSET, "", 1, 0).command.split()[1], "/run/filler")
    fill = live.job(kernel, filler, "/run/filled", 100, 0)
    fill.command = re.sub(r"exec \S+", "exec /run/filler", fill.command)
    with kernel.programs.in_background(fill):
        until(
            lambda: (
                int(
                    kernel.programs.run(
                        "sh", "-c", "pgrep -x filler | xargs -r ps -o rss= -p; echo 0"
                    ).split()[0]
                )
                > 300 << 10
            )
        )
        kernel.settings.write(TieringParameters(fast_node=1, slow_node=0, fast_pages=4096).sysfs())
        job = live.job(kernel, replace(HOTSET, slow_node=0), "/run/hotset", 2, 0)
        until(lambda: kernel.programs.run_workload(job) and TieringParameters.read(kernel).failed)
    assert json.loads(kernel.programs.run("cat", "/run/hotset"))["intact"]


@pytest.mark.parametrize("method", ["bits", "faults"])
@pytest.mark.slow
def test_a_recording_finds_the_hot_pages(kernel, method, tmp_path):
    chosen = ["probe=pages", "workload=hotset", "workload.seconds=1.9", "hotset.pages=1000"]
    record(kernel, loading.compose([*chosen, f"pages.method={method}"]), tmp_path / "t.parquet")
    trace = api.read_trace(tmp_path / "t.parquet")
    assert trace.attrs["config"]["sampling"]["method"] == method and not trace.attrs["lost"]
    assert trace.pid.nunique() == 1 and ("scan" in trace) == (method == "bits")
    counts = (trace.address // 4096).value_counts()
    hot = np.sort(counts.index[:100])
    assert len(counts) > 1000 and np.ptp(hot[10:-10]) < 100
    assert kernel.programs.run("cat", "/sys/kernel/mm/transparent_hugepage/enabled").startswith(
        b"[always]"
    )
