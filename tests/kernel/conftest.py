"""One boot of each kernel serves every test here. A warning in its log fails the call at hand."""

import subprocess
import warnings

import pytest

from lakeml.config import loading
from lakeml.config.schema import GuestConfig
from lakeml.runner import saved
from lakeml.target import guest as guests
from lakeml.target.connect import connect_kernel
from support import ROOT, TESTED_KERNELS, need_guest

# A report during the boot counts too. A leak shows once two scans have found it.
_LEAKS = """cd /sys/kernel/debug; mountpoint -q . || mount -t debugfs none .; cd "$PWD"
    grep -q 'debug_locks: *1' /proc/lockdep_stats || echo lockdep has stopped
    test $(($(cat /proc/sys/kernel/tainted) & 32)) = 0 || echo KASAN has made a report
    sleep 5; echo scan > kmemleak; echo scan > kmemleak; cat kmemleak"""


def _booted(wanted):
    guest = guests.up(wanted)
    if guest.series == "debug":
        # At nice 19, hackbench can keep it preempted as an RCU reader until that counts as a stall.
        with connect_kernel("guest") as kernel:
            kernel.programs.run("sh", "-c", "renice 0 $(pgrep -x khugepaged)")
    return guest


@pytest.fixture(scope="session", params=TESTED_KERNELS)
def guest(request):
    need_guest(request.param)
    try:
        yield _booted(GuestConfig(request.param, slow_mib=256))
        if request.param == "debug":
            with connect_kernel("guest") as kernel:
                if found := kernel.programs.run("sh", "-ec", _LEAKS).decode():
                    pytest.fail(found)
    finally:
        guests.down()


@pytest.fixture(autouse=True)
def _revived(request):
    if "guest" not in request.fixturenames:
        return
    guest = request.getfixturevalue("guest")
    # Before a second try, the guest that has crashed may not have ended yet.
    if request.node.execution_count > 1 or not (kept := guests.kept_guest()) or not kept.is_running:
        if guest.series == "debug":
            warnings.warn("a guest was lost, and no scan has seen its leaks", stacklevel=1)
        guests.down()
        _booted(guest.config)


@pytest.fixture
def kernel(guest):
    """With freshly loaded modules, which must unload cleanly afterwards."""
    with connect_kernel("guest") as kernel:
        kernel.modules.load(keep=True)
        assert not kernel.modules.missing() or guest.series == "debug"
        yield kernel
        kernel.modules.unload()
        # Or else a later test's installation would restore the slots that this one has pushed.
        kernel.programs.run("rm", "-rf", str(saved.IN_MEMORY))


@pytest.fixture
def core(guest):
    """Like ``kernel``, but with only lakeml.ko, which is quicker."""
    with connect_kernel("guest") as kernel:
        kernel.modules.load("lakeml", keep=True)
        yield kernel
        kernel.modules.unload()
        kernel.programs.run("rm", "-rf", str(saved.IN_MEMORY))


@pytest.fixture(scope="session")
def sched():
    return loading.compose(["probe=sched", "workload=spin-sleep", "workload.seconds=28"])


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """Builds a C program from this folder, somewhere that a guest can read."""
    folder = tmp_path_factory.mktemp("programs")

    def build(name):
        source = ROOT / f"tests/kernel/{name}.c"
        flags = ["-O2", "-Wall", "-Werror", "-pthread", f"-I{ROOT}/kmod/uapi"]
        if not (folder / name).exists():
            subprocess.run(["gcc", *flags, source, "-o", folder / name], check=True)
        return folder / name

    return build
