"""What only a running kernel tells about a probe: the categories of tracepoints, and cgroups."""

import pytest

from lakeml import read_trace
from lakeml.collect.recorder import record
from lakeml.config import loading
from lakeml.config.schema import ProbeConfig
from lakeml.target.connect import connect_kernel
from support import lakeml

pytestmark = pytest.mark.kernel


def test_a_tracepoint_is_found_and_described_under_its_right_name(guest, tmp_path):
    found = lakeml("probe", "--search", "sched_", "--limit", "40")
    rows = [line.split() for line in found.stdout.splitlines()]
    assert ["sched:sched_switch", "tracepoint"] in rows and ["sched_fork", "function"] in rows
    assert "Listed 40 of" in found.stderr

    listed = lakeml("probe", "shed:sched_switch", "--out", tmp_path / "switch.yaml")
    assert "is called sched:sched_switch" in listed.stderr and "next.prio" in listed.stdout
    starter = loading.load("probe", tmp_path / "switch.yaml", ProbeConfig)
    assert starter.tracepoint == "sched:sched_switch"


@pytest.mark.slow
def test_a_cgroup_filter_leaves_out_child_cgroups(guest, tmp_path):
    (probe := tmp_path / "job.yaml").write_text(
        "name: job\n"
        "tracepoint: raw_syscalls:sys_enter\n"
        "filter: current.cgroup == cgroup('job')\n"
        "fields: {comm: current.comm}\n"
    )
    job, out = "/sys/fs/cgroup/job", tmp_path / "job.parquet"
    command = f"echo $$ > {job}/cgroup.procs; ls; echo $$ > {job}/child/cgroup.procs; cat /dev/null"
    with connect_kernel("guest") as kernel:
        kernel.programs.run("mkdir", "-p", f"{job}/child")
        overrides = [f"probe={probe}", "workload=command", f"workload.command={command}"]
        with kernel.programs.finally_running("sh", "-c", f"rmdir {job}/child {job} || true"):
            record(kernel, loading.compose(overrides), out)
    assert set(read_trace(out).comm) == {"sh", "ls"}
