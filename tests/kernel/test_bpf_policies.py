"""BPF policies in a guest with sched_ext: loading one, and every way in which it can fail."""

import subprocess
import sys

import pytest

from lakeml import LakemlError, lab
from support import ROOT, until

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.live_on("latest"),
    pytest.mark.parametrize("guest", ["latest"], indirect=True),
]

SCHEDULER = ROOT / "tests/bpf/scheduler.bpf.c"
STATE = "/sys/kernel/sched_ext/state"
CLIENT = """
import sys, time
from lakeml.bpf.policy import bpf_policy
from lakeml.target.connect import connect_kernel
with connect_kernel("guest") as kernel, bpf_policy(kernel, sys.argv[1]):
    print("attached", flush=True)
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def _nothing_is_left(core):
    yield
    assert state(core) == "disabled" and not core.slots.find("slice")


def state(core):
    return core.settings.read([STATE])[STATE]


def test_every_kind_of_program_is_attached(core):
    with lab.bpf_policy(core, SCHEDULER) as policy:
        assert policy.slots == ["slice"] and state(core) == "enabled"
        with lab.hook_session(core, "slice", mode="shadow") as session:
            until(lambda: session.counters().calls)
        core.programs.run(core.python, "-Sc", "import _socket; _socket.socket()")
        assert policy.read("switches") and policy.read("sockets") and policy.read("negative") == -3
        assert policy.failure() is None
        with (
            pytest.raises(LakemlError, match="the BPF scheduler fifo is running"),
            lab.bpf_policy(core, SCHEDULER),
        ):
            pass


def test_a_rejection_shows_the_line_at_fault(core):
    with (
        pytest.raises(LakemlError, match=r"rejects on_enqueue at scheduler.bpf.c:\d+") as error,
        lab.bpf_policy(core, SCHEDULER, {"READS_ANYWHERE": 1}),
    ):
        pass
    assert "enqueued = *(u64 *)flags;" in error.value.log
    assert "invalid mem access" in error.value.log and len(error.value.log.splitlines()) < 40


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("GIVES_UP", "no more of this"), ("STALLS", "runnable task stall: .* failed to run for")],
)
def test_an_ejected_scheduler_fails_the_run_with_the_reason(core, fault, reason):
    with (
        pytest.raises(LakemlError, match=f"has ejected this scheduler.*{reason}"),
        lab.bpf_policy(core, SCHEDULER, {fault: 1}),
    ):
        until(lambda: state(core) == "disabled")


def test_a_killed_client_leaves_nothing_behind(core):
    command = [sys.executable, "-c", CLIENT, SCHEDULER]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        try:
            assert b"attached\n" in iter(client.stdout) and state(core) == "enabled"
        finally:
            client.kill()
    until(lambda: not core.slots.find("slice") and state(core) == "disabled")
