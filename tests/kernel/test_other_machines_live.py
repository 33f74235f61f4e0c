"""Another machine: sshd in the guest, behind a port on loopback, with lakeml out of its sight."""

import os
import re
import shlex
import signal
import socket
import sys
import threading
from contextlib import suppress

import pytest

import lakeml as api
from lakeml import LakemlError
from lakeml.config.schema import WorkloadConfig
from lakeml.debian.toolsets import Toolset
from lakeml.kernel.abi import Mode
from lakeml.system.files import cache_dir, run_tool
from lakeml.target.connect import connect_kernel
from lakeml.workbench.projects import create
from support import ROOT, above, lakeml, start_until, until

pytestmark = [pytest.mark.kernel, pytest.mark.one_kernel]

SCHEDSTATS = "/proc/sys/kernel/sched_schedstats"
SSHD = Toolset("sshd", "sshd", ("openssh-server",))


class Remote:
    def __init__(self, folder):
        for key in ("host", "user"):
            run_tool("ssh-keygen", "-qted25519", "-N", "", "-f", folder / key, failure="no key")
        sshd = [SSHD.program("sshd"), "-ief/dev/null", "-h/run/host_key"]
        sshd += ["-oAuthorizedKeysFile=/run/user_key", "-oStrictModes=no", "-oLogLevel=error"]
        for stage in ("Session", "Auth"):
            sshd += [f"-oSshd{stage}Path={SSHD.root}/usr/lib/openssh/sshd-{stage.lower()}"]
        hidden = [sys.prefix, *(cache_dir() / it for it in ("modules", "runner")), ROOT]
        self.script = f"""
            grep -q ^sshd: /etc/passwd || echo sshd:x:999:65534::/run/sshd:/bin/false >>/etc/passwd
            echo 'root:*:::::::' >/run/shadow; mount --bind /run/shadow /etc/shadow
            mkdir -p /run/sshd; cd {shlex.quote(str(folder))}
            install -m600 host /run/host_key; cp user.pub /run/user_key; cd /
            for each in {shlex.join(map(str, hidden))}; do mount -t tmpfs none "$each"; done
            exec {shlex.join(map(str, sshd))}"""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links = []
        self.host = f"root@127.0.0.1:{self._listener.getsockname()[1]}"
        self.target = f"ssh://{self.host}"
        options = ["-F/dev/null", f"-i{folder}/user", f"-oUserKnownHostsFile={folder}/known"]
        options += ["-oStrictHostKeyChecking=no", "-oBatchMode=yes", "-oLogLevel=error"]
        # The default key exchange is slow on an emulated CPU.
        options += ["-oKexAlgorithms=curve25519-sha256", "-caes128-gcm@openssh.com"]
        self.ssh = shlex.join(["ssh", *options])
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while link := self._listener.accept()[0]:
                self._links.append((link, threading.Thread(target=self._serve, args=[link])))
                self._links[-1][1].start()

    def _serve(self, link):
        def heard(frame):
            with suppress(OSError):
                (link.sendall if frame.kind == "stdout" else sys.stderr.buffer.write)(frame.payload)

        with suppress(OSError), link, connect_kernel("guest") as kernel:
            kernel.programs.execute(
                ["unshare", "-m", "sh", "-ec", self.script], heard, link.fileno()
            )

    def cut(self):
        for link, thread in self._links:
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
            thread.join()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()


@pytest.fixture
def remote(kernel, tmp_path_factory, monkeypatch):
    """The modules are not loaded."""
    kernel.modules.unload()
    machine = Remote(tmp_path_factory.mktemp("keys"))
    monkeypatch.setenv("LAKEML_SSH", machine.ssh)
    yield machine
    machine.close()


@pytest.mark.slow
@pytest.mark.live_on("6.12")
def test_train_here_push_there_and_roll_back(remote, kernel, model, model_path):
    there = ["--slot", "sched", "--target", remote.target]
    lakeml("push", model_path, *there)
    assert kernel.slots.status("sched").model == model.id
    api.push(second := above("delta_ns", 1000), "sched", "guest")
    lakeml("rollback", *there)
    assert (kernel.slots.status("sched").model, kernel.slots.status("sched").previous) == (
        model.id,
        second.id,
    )


@pytest.mark.slow
def test_the_remote_side_has_only_what_is_sent(remote, kernel, tmp_path):
    (tmp_path / "data").write_bytes(data := os.urandom(100_000))
    (tmp_path / "seven.c").write_text('int puts(const char *); int main() { puts("7"); }')
    with connect_kernel(remote.target) as opened:
        for python in ("python3", sys.executable):
            with pytest.raises(LakemlError, match=r"No module named 'torch'|no such program"):
                opened.programs.run(python, "-c", "import torch")
        assert b"LAKEML" not in opened.programs.run("env")
        assert opened.programs.run("cat", there := opened.files.upload(tmp_path / "data")) == data
        create(tmp_path / "mine", module=True)
        opened.modules.load_project(tmp_path / "mine/mine/kmod")
        assert kernel.slots.status("mine").function == "select_task_rq_fair"
        assert opened.programs.run(opened.files.compile(tmp_path / "seven.c")) == b"7\n"
    assert not kernel.programs.run("find", "/var/cache/lakeml", "-path", there)


@pytest.mark.slow
def test_a_cut_link_ends_what_was_not_to_be_kept(remote, kernel, model):
    api.push(model, "sched", "guest")
    api.push(above("past_end", 0), "short_read", "guest", probe="short_read")
    with pytest.raises(LakemlError, match="was lost"), connect_kernel(remote.target) as opened:
        opened.slots.set_mode("short_read", Mode.SHADOW, keep=True)
        opened.slots.borrow("sched", above("delta_ns", 1000).image)
        opened.slots.set_mode("sched", Mode.ENFORCE)
        assert kernel.slots.status("sched").mode == "enforce"
        threading.Timer(1, remote.cut).start()
        opened.programs.run_workload(WorkloadConfig("idle", command="sleep 1000"))
    until(lambda: kernel.slots.status("sched").model == model.id)
    assert [kernel.slots.status(name).mode for name in ("sched", "short_read")] == ["off", "shadow"]


@pytest.mark.slow
def test_a_silent_link_leaves_no_probe(remote, kernel, tmp_path):
    # The host need not have bcc, so the remote machine's Python is the guest's.
    wrapper = tmp_path / "python3"
    wrapper.write_text(f'#!/bin/sh\nexec {kernel.python} "$@"\n')
    wrapper.chmod(0o755)
    remote.script = f"mount --bind {wrapper} /usr/bin/python3\n{remote.script}"

    def is_probed():
        return b"vfs_read" in kernel.programs.run("cat", "/sys/kernel/debug/kprobes/list")

    options = ["target=ssh", f"target.host={remote.host}", "probe=short_read", "workload=command"]
    options += ["workload.command=while :; do cat /etc/passwd; sleep 1; done", "out=t.parquet"]
    env = os.environ | {"LAKEML_SSH_PATIENCE": "12"}
    child = start_until("Recording", "collect", *options, cwd=tmp_path, env=env, process_group=0)
    try:
        until(is_probed)
        # The partial trace exists only once some rows have arrived.
        assert any(re.search(r" s, [1-9][\d,]* rows", line) for line in child.stdout)
        os.killpg(child.pid, signal.SIGSTOP)
        until(lambda: not is_probed())
    finally:
        os.killpg(child.pid, signal.SIGCONT)
        remote.cut()
    assert "was lost" in child.communicate()[0].splitlines()[-1]
    assert len(api.read_trace(tmp_path / "t.partial.parquet"))


MAKE = """#!/bin/sh
for each; do case $each in M=*) exec cp /run/built/* "${each#M=}"; esac; done
exec /usr/bin/make "$@"
"""


@pytest.mark.slow
def test_an_installation_restores_slots_at_boot_and_leaves_nothing(remote, kernel, model):
    """DKMS is real, but its `make` copies what this machine has built: that takes long here."""
    script = """mkdir /run/vl /run/vl.work /run/lm
        mount -t overlay -o lowerdir=/var/lib,upperdir=/run/vl,workdir=/run/vl.work vl /var/lib
        cd /lib/modules/*/; ln -s "$(realpath build)" /run/lm/build; cp modules.builtin* /run/lm
        cp kernel/drivers/md/dm-mod.ko* /run/lm; touch /run/lm/modules.order /run/lm/modules.dep
        mount --bind /run/lm ."""
    kernel.programs.run("sh", "-ec", script)
    kernel.programs.run("install", "-Dt/run/built", *kernel.modules.build([])[0])
    kernel.programs.run("sh", "-c", 'printf %s "$0" >$1; chmod +x $1', MAKE, "/usr/local/bin/make")
    # This runs twice, and must not then unmount the kernel's own modules.
    undo = "rm /usr/local/bin/make && umount -l /var/lib /lib/modules/*/"
    # If the test fails, later ones must not find an installation.
    undo += "; rm -rf /usr/src/lakeml-* /etc/systemd/system/lakeml.service"
    with kernel.programs.finally_running("sh", "-c", f"{undo}; true"):
        first, reads = above("delta_ns", 1000), above("past_end", 0)
        api.push(first, "sched", "guest")
        lakeml("install", "--target", remote.target)
        api.push(model, "sched", "guest")
        api.push(reads, "short_read", "guest", probe="short_read")
        lakeml("mode", "enforce", "--slot", "sched")
        lakeml("guard", "--slot", "sched", "--inference-ns", "1000000000")
        lakeml("readahead", "8", "16", "32", "64")
        before = kernel.slots.statuses()

        unit = kernel.programs.run(
            "cat", "/etc/systemd/system/multi-user.target.wants/lakeml.service"
        )
        keys = dict(line.partition("=")[::2] for line in unit.decode().splitlines())

        def run(key):
            kernel.programs.run("env", "-iC/", keys["Environment"], *keys[key].split())

        def reboot():
            run("ExecStop")
            kernel.settings.restore("hook sched")
            kernel.modules.unload()
            kernel.programs.run("rm", "-r", "/run/lakeml")
            run("ExecStart")

        def facts(slots):
            return {
                s.slot: (s.model, s.previous, s.mode, s.guard and s.guard.limits) for s in slots
            }

        reboot()
        assert facts(kernel.slots.statuses()) == facts(before)
        assert facts(before)["sched"][:3] == (model.id, first.id, "enforce")
        assert (
            kernel.programs.run("cat", "/sys/module/lakeml_readahead/parameters/class_kib")[:4]
            == b"8,16"
        )
        kernel.programs.run("hackbench", "-g1", "-l20")
        assert kernel.slots.status("sched").counters.scored

        lakeml("guard", "--slot", "sched", "--inference-ns=1", "--min-calls=1", "--window-ms=50")
        until(
            lambda: (
                kernel.programs.run("hackbench", "-g1", "-l20")
                and kernel.slots.status("sched").trip
            )
        )
        reboot()
        assert kernel.slots.status("sched").mode == "shadow"

        # As after a kernel upgrade for which one module did not build.
        kernel.programs.run(
            "sh", "-c", "rm /lib/modules/*/updates/dkms/lakeml_readahead.ko*; depmod"
        )
        reboot()
        assert list(kernel.modules.missing()) == ["lakeml_readahead"]
        assert kernel.slots.status("sched").model == model.id

        lakeml("uninstall", "--target", remote.target)
        places = ["/etc/systemd", "/usr/src", "/usr/local/lib", "/run/vl", "/run/lm", "/var/cache"]
        assert not kernel.programs.run(
            "find", *places, "/sys/module", "-maxdepth", "4", "-name", "lakeml*"
        )
