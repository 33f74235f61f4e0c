"""A running guest: starting it through virtme-ng, reaching its ports, and ending it."""

import fcntl
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lakeml.errors import KernelFailure, LakemlError
from lakeml.files import search_path
from lakeml.runner.main import PORT_PREFIX, SHARE_FILE, SHARE_TAG
from lakeml.runner.wire import Wire
from lakeml.schema import GuestConfig
from lakeml.target import packages
from lakeml.target.bundle import GUEST_COPY, runner_bundle, runner_command
from lakeml.target.kernels import DEFAULT_KERNEL, guest_kernel
from lakeml.target.session import Session

EMULATOR_FAULT = "the emulator has run a breakpoint that the kernel had removed"
# How many commands can use a kept guest at once.
PORTS = 8
# For devices that QEMU's machine always has. Loading them is a third of an emulated boot.
_UNUSED_DRIVERS = (
    "ahci,kvm_amd,kvm_intel,powernow_k8,acpi_cpufreq,lpc_ich,i2c_i801,i6300esb,"
    "pcspkr,psmouse,serio_raw,evdev,joydev,button"
)


def kvm_works() -> bool:
    """/dev/kvm can exist, and fail, on a CPU that has no virtualization extensions."""
    has_extensions = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(has_extensions) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def _option(value: object) -> str:
    return str(value).replace(",", ",,")


def _devices(folder: Path) -> list[str]:
    options = ["-chardev", f"file,id=runner,path={_option(folder)}/runner.log"]
    options += ["-device", "isa-serial,chardev=runner,index=1"]
    options += ["-device", "virtio-serial-pci,id=lakeml"]
    for port in range(PORTS):
        path = _option(folder / f"port{port}")
        options += ["-chardev", f"socket,id=port{port},path={path},server=on,wait=off"]
        device = f"virtserialport,bus=lakeml.0,chardev=port{port},name={PORT_PREFIX}{port}"
        options += ["-device", device]
    options += ["-fsdev", "local,id=cached,path=/,security_model=none,readonly=on,multidevs=remap"]
    options += ["-device", "virtio-9p-pci,fsdev=cached,mount_tag=lakeml.cached"]
    share = Path.cwd()
    # Mounting one of these would hide the guest's own.
    if share != Path("/") and share.parts[1] not in ("dev", "proc", "sys"):
        (folder / "share").write_bytes(os.fsencode(share))
        options += ["-fw_cfg", f"name={SHARE_FILE},file={_option(folder)}/share"]
        options += ["-fsdev", f"local,id=share,path={_option(share)},security_model=none"]
        options[-1] += ",multidevs=remap"
        options += ["-device", f"virtio-9p-pci,fsdev=share,mount_tag={SHARE_TAG}"]
    return options


def _start_script(series: str, keep: bool) -> str:
    """The guest caches /usr, its kernel's files and Python's packages, so programs start soon."""
    runner = runner_command(GUEST_COPY, "kept-guest" if keep else "guest")
    installed = Path(sysconfig.get_path("platlib")).resolve()
    if not (installed.is_relative_to("/usr") or Path.cwd().is_relative_to(installed)):
        runner.append(str(installed))
    kernel = shlex.quote(str(guest_kernel(series).root.resolve()))
    layers = "lowerdir=/run/host/usr,upperdir=/run/usr/upper,workdir=/run/usr/work"
    return f"""set -e
        mkdir -p /run/host /run/usr/upper/lib/modules /run/usr/work /run/usr/both
        mount -t 9p -o ro,trans=virtio,access=any,msize=512000,cache=loose lakeml.cached /run/host
        mount -t overlay -o {layers} usr /run/usr/both
        mount --bind /lib/modules /run/usr/both/lib/modules
        mount --rbind /run/usr/both /usr
        mount --bind /run/host{kernel} {kernel}
        {shlex.join(["cp", str(runner_bundle()), str(GUEST_COPY)])}
        exec {shlex.join(runner)}
    """


def _is_emulated(config: GuestConfig) -> bool:
    return not (config.kvm and kvm_works())


def _command(config: GuestConfig, series: str, folder: Path, keep: bool) -> list[str]:
    (folder / "start").write_text(_start_script(series, keep))
    command = [sys.executable, "-m", "virtme.commands.run", "--mods=auto", "--force-9p"]
    command += [f"--kimg={guest_kernel(series).image}", "--name=lakeml", "--show-boot-console"]
    command += [f"--cpus={config.cpus}", f"--memory={config.memory_mib + config.slow_mib}M"]
    if config.slow_mib:
        first = config.cpus - config.slow_cpus
        command += [f"--numa={config.memory_mib}M,cpus=0-{first - 1}"]
        own = f",cpus={first}-{config.cpus - 1}" if config.slow_cpus else ""
        # With two nodes the kernel would turn that on, and behave otherwise than with one.
        command += [f"--numa={config.slow_mib}M{own}", "--kopt=numa_balancing=disable"]
    command += [f"--overlay-rwdir={path}" for path in ("/etc", "/usr", "/tmp")]
    command += [f"--kopt={option}" for option in ("loglevel=5", "oops=panic")]
    command += [f"--script-sh=exec >/dev/ttyS1 2>&1; exec sh {folder}/start"]
    command += [f"--kopt=modprobe.blacklist={_UNUSED_DRIVERS}"]
    if _is_emulated(config):
        # An emulated CPU can keep running a breakpoint that the kernel has already patched
        # out, which is an oops. Switching schedstats patches many of the busiest places.
        command += ["--disable-kvm", "--kopt=schedstats=enable"]
        # An emulated APIC takes a broadcast while its CPU comes online, and the kernel warns.
        command += ["--kopt=no_ipi_broadcast=1"]
    return [*command, "--qemu-opts", *_devices(folder)]


@dataclass(frozen=True)
class Guest:
    config: GuestConfig
    share: Path
    folder: Path
    group: int  # The process group of virtme-ng and QEMU.

    @classmethod
    def start(cls, config: GuestConfig, keep: bool) -> "Guest":
        packages.require("qemu-system-x86", "busybox-static", "udev", "kmod", "file", "xz-utils")
        series = config.kernel or DEFAULT_KERNEL
        # Not in the cache, because the path of a socket has to be short.
        folder = Path(tempfile.mkdtemp(prefix="lakeml-", dir="/tmp"))
        try:
            with (folder / "console.log").open("ab") as log:
                launcher = subprocess.Popen(
                    _command(config, series, folder, keep),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=folder,
                    env=os.environ | {"PATH": search_path(), "TMPDIR": str(folder)},
                    start_new_session=True,
                )
        except BaseException:
            shutil.rmtree(folder)
            raise
        launcher.returncode = 0  # stop() reaps it, perhaps never, so Popen must not wait for it.
        return cls(replace(config, kernel=series), Path.cwd(), folder, launcher.pid)

    @property
    def series(self) -> str:
        return str(self.config.kernel)

    @property
    def is_running(self) -> bool:
        """Whether the group has a live member. The folder tells it from a reuse of its number."""
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                state, _, group, *_ = (entry / "stat").read_bytes().rpartition(b")")[2].split()
                if int(group) == self.group and state != b"Z":
                    arguments = (entry / "cmdline").read_bytes()  # Empty during an exec.
                    if not arguments or os.fsencode(self.folder) in arguments:
                        return True
        return False

    def lost(self, how: str) -> KernelFailure:
        logs = [self.folder / name for name in ("console.log", "runner.log")]
        text = "".join(log.read_text(errors="replace") for log in logs if log.exists())
        # In the dump of the code, the byte that trapped comes before the marked one.
        is_stale = "int3: 0000" in text and " cc <" not in text
        if is_stale and _is_emulated(self.config):
            how = f"{EMULATOR_FAULT}, so try again"
        return KernelFailure(
            f"the guest was lost: {how}; its log is above", log="\n".join(text.splitlines()[-80:])
        )

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self._free_port() as path, socket.socket(socket.AF_UNIX) as port:
            while port.connect_ex(str(path)):
                time.sleep(0.05)
                if not self.is_running:
                    raise self.lost("it is not running")
            yield Session(Wire(port.fileno(), port.fileno()), self.lost)

    @contextmanager
    def _free_port(self) -> Iterator[Path]:
        for number in range(PORTS):
            with (self.folder / f"port{number}.lock").open("w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield self.folder / f"port{number}"
                return
        raise LakemlError(f"{PORTS} commands are using the guest: wait for one to end")

    def stop(self) -> None:
        """The guest has no disk, and its writes to the shared folder are never cached."""
        while self.is_running:
            with suppress(ProcessLookupError):
                os.killpg(self.group, signal.SIGKILL)
            time.sleep(0.02)
        with suppress(ChildProcessError):
            os.waitpid(self.group, 0)
        shutil.rmtree(self.folder, ignore_errors=True)
