"""A running guest: starting QEMU, reaching its ports, and ending it."""

import fcntl
import os
import re
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lakeml.config.schema import GuestConfig
from lakeml.debian import toolsets
from lakeml.debian.relocate import LIBRARIES
from lakeml.errors import KernelFailure, LakemlError
from lakeml.runner.main import PORT_PREFIX
from lakeml.runner.wire import Wire
from lakeml.system.files import temporary_folder
from lakeml.target.guest_kernel import GuestKernel
from lakeml.target.initramfs import CACHED_TAG, ROOT_TAG, SHARE_TAG, write_initramfs
from lakeml.target.kernels import DEFAULT_KERNEL
from lakeml.target.lifeline import Lifeline
from lakeml.target.session import Session

# tcg_int3.ko prevents this, once it is loaded.
EMULATOR_FAULT = "the emulator has run a breakpoint that the kernel had removed"
# How many commands can use a kept guest at once.
PORTS = 8


def kvm_works() -> bool:
    """Return whether KVM is usable. /dev/kvm can exist on a CPU without the extensions for it."""
    has_extensions = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(has_extensions) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def _option(value: object) -> str:
    return str(value).replace(",", ",,")


def _shared_folder() -> Path | None:
    """Return the working folder, unless mounting it would hide the guest's own files."""
    share = Path.cwd()
    is_guests_own = share in (Path("/"), Path("/run")) or share.parts[1] in ("dev", "proc", "sys")
    return None if is_guests_own else share


def _devices(folder: Path, share: Path | None) -> list[str]:
    options = []
    for index, name in enumerate(("console", "runner")):
        options += ["-chardev", f"file,id={name},path={_option(folder)}/{name}.log"]
        options += ["-device", f"isa-serial,chardev={name},index={index}"]
    options += ["-device", "virtio-serial-pci,id=lakeml"]
    for port in range(PORTS):
        path = _option(folder / f"port{port}")
        options += ["-chardev", f"socket,id=port{port},path={path},server=on,wait=off"]
        device = f"virtserialport,bus=lakeml.0,chardev=port{port},name={PORT_PREFIX}{port}"
        options += ["-device", device]
    exports = dict.fromkeys((ROOT_TAG, CACHED_TAG), "path=/,readonly=on")
    if share:
        exports[SHARE_TAG] = f"path={_option(share)}"
    for tag, export in exports.items():
        options += ["-fsdev", f"local,id={tag},{export},security_model=none,multidevs=remap"]
        options += ["-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag}"]
    return options


def is_emulated(config: GuestConfig) -> bool:
    return not (config.kvm and kvm_works())


def _machine(config: GuestConfig) -> list[str]:
    options = ["-machine", "q35,sata=off,smbus=off", "-nodefaults", "-no-user-config"]
    options += ["-display", "none", "-no-reboot", "-name", "lakeml"]
    if is_emulated(config):
        options += ["-accel", "tcg", "-cpu", "max,la57=off"]
    else:
        options += ["-accel", "kvm", "-cpu", "host"]
    options += ["-smp", str(config.cpus), "-m", f"{config.memory_mib + config.slow_mib}M"]
    if config.slow_mib:
        first = config.cpus - config.slow_cpus
        slow_cpus = f",cpus={first}-{config.cpus - 1}" if config.slow_cpus else ""
        nodes = {"fast": (config.memory_mib, f",cpus=0-{first - 1}")}
        nodes["slow"] = config.slow_mib, slow_cpus
        for name, (mib, cpus) in nodes.items():
            options += ["-object", f"memory-backend-ram,id={name},size={mib}M"]
            options += ["-numa", f"node,memdev={name}{cpus}"]
    return options


def _kernel_options(config: GuestConfig) -> str:
    options = ["console=ttyS0", "earlyprintk=serial", "loglevel=5", "oops=panic", "panic=-1"]
    if config.slow_mib:
        # With two nodes the kernel would turn NUMA balancing on, and so behave differently.
        options += ["numa_balancing=disable"]
    if is_emulated(config):
        # An emulated APIC takes a broadcast while its CPU comes online, and the kernel warns.
        options += ["no_ipi_broadcast=1"]
    return " ".join(options)


def _command(config: GuestConfig, kernel: GuestKernel, folder: Path) -> list[str]:
    share, root = _shared_folder(), toolsets.GUEST.root
    command = [str(toolsets.GUEST.program("qemu-system-x86_64")), *_machine(config)]
    command += ["-L", f"{root}/usr/share/qemu", "-L", f"{root}/usr/share/seabios"]
    command += ["-kernel", str(kernel.image), "-initrd", str(folder / "initramfs")]
    return [*command, "-append", _kernel_options(config), *_devices(folder, share)]


@dataclass(frozen=True)
class Guest:
    """A QEMU process: its config, its shared folder, and the folder of its sockets and logs."""

    config: GuestConfig
    share: Path
    folder: Path
    group: int  # The process group of QEMU.

    @property
    def series(self) -> str:
        return str(self.config.kernel)

    @property
    def is_running(self) -> bool:
        """Whether QEMU is alive. Its command line is checked, in case its process id was reused."""
        with suppress(OSError):
            process = Path("/proc", str(self.group))
            state = (process / "stat").read_bytes().rpartition(b")")[2].split()[0]
            arguments = (process / "cmdline").read_bytes()  # Empty during an exec.
            return state != b"Z" and (not arguments or os.fsencode(self.folder) in arguments)
        return False

    def lost(self, how: str) -> KernelFailure:
        """Return the error for a guest that no longer responds, with the end of its logs."""
        logs = [self.folder / name for name in ("console.log", "runner.log", "qemu.log")]
        text = "".join(log.read_text(errors="replace") for log in logs if log.exists())
        # In the dump of the code, the byte that trapped comes before the marked one.
        is_stale = "int3: 0000" in text and " cc <" not in text
        if is_stale and is_emulated(self.config):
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
        """Kill QEMU. That is safe: the guest has no disk, and never caches writes to the host."""
        while self.is_running:
            with suppress(ProcessLookupError):
                os.killpg(self.group, signal.SIGKILL)
            time.sleep(0.02)
        with suppress(ChildProcessError):
            os.waitpid(self.group, 0)
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True)
class Launch:
    """A guest that this process has started, and that ends with it unless ``keep`` is called."""

    guest: Guest
    booted: Callable[[], None]
    keep: Callable[[], None]


@contextmanager
def launch(
    config: GuestConfig, kernel: GuestKernel, workarounds: list[Path], many_clients: bool
) -> Iterator[Launch]:
    """Start QEMU for a `with` block. The guest then ends, unless it was kept and all went well."""
    # Not in the cache, because the path of a socket has to be short.
    temporary, is_kept = temporary_folder("/tmp"), False
    with temporary as folder:
        env = os.environ | {"QEMU_MODULE_DIR": f"{toolsets.GUEST.root}/{LIBRARIES}/qemu"}
        write_initramfs(folder / "initramfs", kernel, _shared_folder(), many_clients, workarounds)
        with closing(Lifeline(_command(config, kernel, folder), folder, env)) as lifeline:
            config = replace(config, kernel=config.kernel or DEFAULT_KERNEL)
            guest = Guest(config, Path.cwd(), folder, lifeline.pid)

            def keep() -> None:
                nonlocal is_kept
                temporary.keep()
                lifeline.cut()
                is_kept = True

            try:
                yield Launch(guest, lifeline.booted, keep)
            except BaseException:
                is_kept = False
                raise
            finally:
                if not is_kept:
                    guest.stop()
