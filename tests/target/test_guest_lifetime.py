"""Tests that end their guest, and so cannot share the kernel suite's."""

import signal
import time
from pathlib import Path

import pytest

from lakeml import read_results
from lakeml.config.schema import GuestConfig
from lakeml.subsystems.klocs.backends import LiveBackend
from lakeml.subsystems.klocs.params import KlocsConfig, KobjectsConfig
from lakeml.target import guest
from lakeml.target.connect import connect_kernel
from support import TESTED_KERNELS, check_klocs, guest_processes, lakeml, need_guest, start_until

pytestmark = pytest.mark.kernel


@pytest.fixture(autouse=True)
def without_the_suites_guest():
    guest.down()


@pytest.mark.slow
def test_a_crash_fails_the_run_and_shows_the_log(tmp_path):
    need_guest()
    script = "echo kept > file; echo c > /proc/sysrq-trigger"
    done = lakeml("guest", "run", "--", "sh", "-c", script, check=False, cwd=tmp_path)
    assert done.returncode == 1
    assert "Kernel panic" in done.stderr
    assert done.stderr.splitlines()[-1].startswith("lakeml: the guest was lost")
    assert (tmp_path / "file").read_text() == "kept\n"
    assert not guest_processes()


@pytest.mark.slow
@pytest.mark.live_on("latest")
def test_the_readmes_headline(tmp_path):
    need_guest("latest")
    short = ["seeds=1", "workload.seconds=15", "hydra.run.dir=run"]
    lakeml("run", "experiment=mllb", "guest.kernel=latest", *short, cwd=tmp_path)
    value = read_results(tmp_path / "run").set_index(["policy", "metric"]).value
    assert value["lakeml", "accuracy"] >= 0.99 and value["lakeml", "live_agreement"] >= 0.98
    assert not guest_processes()


def test_ctrl_c_during_the_boot_leaves_no_guest():
    need_guest()
    child = start_until("Booting", "guest", "up")
    while not guest_processes():
        assert child.poll() is None
        time.sleep(0.1)
    child.send_signal(signal.SIGINT)
    assert child.wait() == 130
    assert not guest_processes()
    assert lakeml("guest", "down").stdout == "No guest was up\n"


@pytest.mark.parametrize("command", [["up"], ["run", "true"]], ids=["up", "run"])
def test_kill_9_during_the_boot_leaves_no_guest_and_no_folder(command):
    need_guest()
    child = start_until("Booting", "guest", *command)
    while not (found := guest_processes()):
        assert child.poll() is None
        time.sleep(0.1)
    folder = Path(f"/proc/{found[0]}/cwd").readlink()
    assert (folder / "initramfs").exists()
    child.kill()
    child.wait()
    deadline = time.monotonic() + 60
    while guest_processes() or folder.exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert lakeml("guest", "down").stdout == "No guest was up\n"


@pytest.mark.slow
@pytest.mark.parametrize("series", TESTED_KERNELS)
def test_knodes_follow_their_task_to_another_node(series):
    need_guest(series)
    guest.up(GuestConfig(series, slow_mib=256, slow_cpus=1))
    try:
        with connect_kernel("guest") as kernel:
            check_klocs(LiveBackend(kernel, KlocsConfig(), KobjectsConfig()), "follows")
    finally:
        guest.down()
