import json
import shutil
import time

import pytest
from sklearn.tree import DecisionTreeClassifier

from lakeml import read_results, read_trace
from lakeml.kernel.abi import Mode
from lakeml.subsystems.klocs import analysis
from lakeml.subsystems.klocs.backends import LiveBackend
from lakeml.subsystems.klocs.params import SLOT, KlocsConfig, KlocsParameters, KobjectsConfig
from lakeml.subsystems.klocs.simulator import Policy
from lakeml.subsystems.klocs.workloads import tracked_job
from lakeml.target.folders import open_folder
from lakeml.target.standins import Standin
from support import (
    ROOT,
    above,
    check_klocs,
    lakeml,
    refusal,
    tree_by_pages,
    until,
    until_long_enough,
)

pytestmark = pytest.mark.kernel


@pytest.fixture
def backend(kernel):
    return LiveBackend(kernel, KlocsConfig(), KobjectsConfig())


@pytest.mark.every_kernel
def test_a_closed_file_leaves_the_fast_node_and_an_active_one_returns(backend):
    def has_settled(seconds):
        print(placement := backend.measure_placement(seconds))
        assert placement["budget_used"] <= 1
        return min(placement["inactive_on_slow"], placement["active_on_fast"]) >= 0.9

    until_long_enough(has_settled, 4)


def test_pages_move_only_if_that_pays_or_the_node_is_full(backend):
    check_klocs(backend, "rare_reads_move_nothing", "many_reads_swap_the_files", "full_node")


def test_by_the_papers_rule_a_closed_file_stays_while_there_is_room(backend):
    check_klocs(backend, "room", policy="klocs-paper")


def test_a_predicted_reuse_replaces_the_moving_average(backend):
    model = tree_by_pages({256: 1000, 512: 0})
    check_klocs(backend, "rare_reads_swap_the_files", policy=Policy("lakeml", model))


def test_a_predicted_wait_can_rule_out_reuse(backend):
    """Earlier releases stored such classifiers. This one expects no use of the smaller file."""
    model = tree_by_pages({512: 0, 513: 1, 514: 2, 256: 3}, DecisionTreeClassifier)
    check_klocs(backend, "many_reads_move_nothing", policy=Policy("lakeml", model))


def test_a_regression_in_shadow_is_scored_against_the_reuse(kernel, backend):
    model = tree_by_pages({256: 1000, 512: 0})
    with backend.enforcing(Policy("lakeml", model), 2**20) as folder:
        kernel.slots.set_mode(SLOT, Mode.SHADOW)
        script = "head -c 1048576 /dev/zero > part"
        kernel.programs.run_workload(tracked_job("idle", folder, script))
        until(lambda: kernel.slots.status(SLOT).counters.scored)
        counters = kernel.slots.status(SLOT).counters
    # The file is never reused, so each error is the whole prediction.
    assert counters.mae == pytest.approx(1000, 0.01)


@pytest.mark.slow
def test_the_guard_trips_only_on_misses_that_a_promotion_would_have_repaid(backend):
    assert not check_klocs(backend, "stream_misses", guard=True).trip
    never = Policy("lakeml", tree_by_pages({256: 0, 512: 1000}))
    assert check_klocs(backend, "hot_file_misses", policy=never, guard=True).trip


def test_knodes_live_as_long_as_their_inodes(backend):
    check_klocs(backend, "lives", "readahead", "budget", "churn")


@pytest.mark.slow
@pytest.mark.debug_too
def test_tracking_has_a_limit_and_outlasts_lost_events(backend):
    check_klocs(backend, "lost_events", "only_read", "limit", "slab", "contents")
    check_klocs(backend, "bounces", policy="klocs-paper")


@pytest.mark.slow
@pytest.mark.debug_too
def test_a_file_system_is_unmounted_while_its_pages_move(kernel):
    kernel.settings.write(
        KlocsParameters(enabled=["dd"], tick_ms=10, pages_per_second=2000).sysfs()
    )
    kernel.slots.set_mode(SLOT, Mode.ENFORCE)
    for filesystem in ("ext4", "xfs"):
        with open_folder(kernel, None, Standin(400), filesystem) as (folder, _):
            kernel.programs.run("dd", "if=/dev/zero", f"of={folder}/file", "bs=1M", "count=64")
            kernel.settings.write(KlocsParameters(fast_pages=0).sysfs())
            time.sleep(0.5)
            assert 0 < KlocsParameters.read(kernel).fast < 64 * 256
        assert not KlocsParameters.read(kernel).knodes + KlocsParameters.read(kernel).fast
        kernel.settings.write(KlocsParameters(fast_pages=2**20).sysfs())


@pytest.mark.slow
@pytest.mark.live_on("6.12")
def test_the_command_enables_a_cgroup_and_a_model_decides(kernel, tmp_path):
    assert "no process 999999" in refusal("kloc", 999999)
    assert "no cgroup /absent" in refusal("kloc", "/absent")
    assert "those with memory" in refusal("kloc", "--slow-node=5")
    kernel.programs.run("mkdir", "/sys/fs/cgroup/mine")
    with (
        kernel.programs.finally_running("sh", "-c", "rmdir /sys/fs/cgroup/mine; true"),
        open_folder(kernel, None, Standin(64), "ext4") as (folder, _),
    ):
        lakeml("kloc", "/mine", "other", "--fast-mib=8", "--policy=klocs-paper")
        # Its classes are 0 and 1, so even a closed file is active.
        kernel.slots.push(SLOT, above("age", 5).image)
        lakeml("mode", "enforce", "--slot=klocs")
        script = "cd $0; echo > out; echo $$ > /sys/fs/cgroup/mine/cgroup.procs; echo > 'in é\\'"
        kernel.programs.run("sh", "-ec", script, folder)
        until(lambda: kernel.slots.status(SLOT).counters.scored)
        shown = json.loads(lakeml("kloc", "--json").stdout)
        (knode,) = shown["coldest"]
        assert (knode["name"], knode["inuse"], knode["fast"]) == ("in é\\", 0, 1)
        assert shown["enabled"] == ["/mine", "other"] and shown["fast_pages"] == 2048
        assert "in é" in lakeml("kloc").stdout

        shutil.copy(ROOT / "tests/kernel/klocs_user.c", tmp_path)
        kbuild = "obj-m := klocs_user.o\nccflags-y += -I$(LAKEML)/include\n"
        (tmp_path / "Kbuild").write_text(
            f"{kbuild}KBUILD_EXTRA_SYMBOLS := $(LAKEML)/Module.symvers"
        )
        kernel.programs.run("sh", "-ec", "cd $0; rm in*; head -c 12000 /dev/zero > three", folder)
        kernel.programs.run(
            "insmod", *kernel.modules.build_project(tmp_path), f"path={folder}/three", "pages=3"
        )
        kernel.programs.run("rmmod", "klocs_user")
        state = KlocsParameters.read(kernel)
        assert (state.enabled, state.fast_pages) == (["named"], 77)
        lakeml("mode", "off", "--slot=klocs")
        lakeml("kloc", "--policy=klocs")


@pytest.mark.slow
def test_a_recording_ties_objects_to_their_files(kernel, tmp_path):
    out = tmp_path / "t.parquet"
    done = lakeml(
        "collect", "probe=kobjects", "workload=fileserver", "kobjects.scale=0.2", f"out={out}"
    )
    trace = read_trace(out)
    assert "could not be tied" in done.stderr and not trace.attrs["lost"]
    assert analysis.attributed_share(trace) >= 0.9
    tied = analysis.objects(trace).dropna(subset="knode")
    assert {*tied.kind} >= {"page", "journal", "inode", "dentry", "extent", "bio"}
    assert (trace.event == "open").sum() == (trace.event == "close").sum() >= 80 + 400


@pytest.mark.slow
@pytest.mark.one_kernel
def test_the_experiment_runs_live(kernel, tmp_path):
    few = ["klocs.workloads=[redis]", "kobjects.scale=0.5", "seeds=1", "guest.slow_mib=256"]
    lakeml("run", "experiment=klocs", "target=guest", *few, f"hydra.run.dir={tmp_path}")
    ours = read_results(tmp_path).query("policy == 'klocs' and source != 'simulated'")
    value = ours.set_index("metric").value
    assert value[["inactive_on_slow", "active_on_fast", "attributed_share"]].min() >= 0.9
