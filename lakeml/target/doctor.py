"""The checks of `lakeml doctor`. They change nothing on the machine."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.debian.mirrors import mirrors_of
from lakeml.errors import LakemlError
from lakeml.kernel import kfuncs
from lakeml.kernel.build import KMOD, Build, cache_name
from lakeml.kernel.headers import check_release, running_headers
from lakeml.runner import modules
from lakeml.runner.machine import BTF
from lakeml.system.files import cache_dir
from lakeml.system.packages import PACKAGES, install_commands
from lakeml.target.kernels import KERNELS, is_fetched, staged_kernels
from lakeml.target.qemu import kvm_works

_HAS_KFUNCS = Path(kfuncs.HAS_KFUNCS)
_FOR_GUESTS = {
    "gcc": "building workloads",
    "libc-headers": "building workloads",
    "make": "building the modules",
    "gpgv": "checking Debian's signatures",
}
_FOR_LOCAL = {
    "python": "the runner",
    "bcc": "probes",
    "headers": "the modules",
    "dkms": "`lakeml install`",
}


@dataclass(frozen=True)
class Finding:
    """The result of one check, and the command or advice that fixes a failure."""

    subject: str
    present: bool
    remedy: str
    needed: bool = True


def restrictions(root: Path = Path("/")) -> Iterator[Finding]:
    """Check whether Secure Boot or lockdown keeps this kernel from loading modules or probes."""

    def read(pattern: str) -> bytes:
        with suppress(OSError, StopIteration):
            return next(root.glob(pattern)).read_bytes()
        return b""

    # An EFI variable's value follows four bytes of attributes.
    secure = read("sys/firmware/efi/efivars/SecureBoot-*")[4:] == b"\1"
    lockdown = read("sys/kernel/security/lockdown")
    locked = bool(lockdown) and b"[none]" not in lockdown
    enforced = read("sys/module/module/parameters/sig_enforce").strip() == b"Y"
    cause = "Secure Boot" if secure else "lockdown" if locked else "module.sig_enforce"
    undo = f"boot without {cause}="
    if secure:
        undo = (
            "`lakeml install` has DKMS sign them, and `sudo mokutil --import KEY` enrols its key "
            "(on Debian, /var/lib/dkms/mok.pub) at the next boot; or turn Secure Boot off"
        )
    yield Finding(
        "a kernel that loads unsigned modules, for target=local",
        not (locked or enforced),
        f"under {cause} it takes only signed ones: {undo}",
        needed=False,
    )
    yield Finding(
        "a kernel that allows probes, for target=local",
        b"[confidentiality]" not in lockdown,
        "lockdown=confidentiality forbids probes and reading kernel memory: boot without it",
        needed=False,
    )


def _package(name: str, purpose: str, needed: bool = True) -> Finding:
    remedy = " | ".join(install_commands(name).values())
    return Finding(f"{name}, for {purpose}", PACKAGES[name].is_installed, remedy, needed)


def _module_failures(release: str, headers: Path, missing: dict[str, str]) -> Iterator[Finding]:
    """Yield the ``missing`` modules, or else those whose last build for that kernel failed."""
    build = Build(cache_dir() / cache_name("modules", KMOD, release, headers))
    for module, reason in (missing or build.failures).items():
        yield Finding(f"module {module} on Linux {release}", False, reason, needed=False)


def bpf_support(release: str, headers: Path) -> Iterator[Finding]:
    """Check whether BPF programs can call lakeml on a kernel, and whether it has sched_ext."""
    reasons = list(kfuncs.obstacles(release, headers))
    build = Build(cache_dir() / cache_name("modules", KMOD, release, headers))
    if not reasons and build.lacks_btf:
        reasons = [f"the module was built without BTF: see {build.folder}/btf.log"]
    subject = f"kfuncs, for BPF programs that call lakeml on Linux {release}"
    yield Finding(subject, not reasons, "; ".join(reasons), needed=False)
    yield Finding(
        f"sched_ext, for BPF schedulers on Linux {release}",
        kfuncs.has_option(headers, "CONFIG_SCHED_CLASS_EXT"),
        "use a kernel with CONFIG_SCHED_CLASS_EXT=y, such as guest.kernel=latest",
        needed=False,
    )


def _for_guests() -> Iterator[Finding]:
    yield from (_package(name, purpose) for name, purpose in _FOR_GUESTS.items())
    try:
        yield Finding(f"a Debian mirror, {mirrors_of(toolsets.SUITE)[0]}", True, "")
    except LakemlError as error:
        yield Finding("a Debian mirror", False, str(error))
    # Commands fetch these when they first need them.
    for toolset in (toolsets.GUEST, *toolsets.WORKLOAD_PROGRAMS):
        yield Finding(toolset.description, toolset.is_fetched, "lakeml setup", needed=False)
    for name in KERNELS:
        remedy = f"lakeml setup --kernel {name}"
        yield Finding(f"guest kernel {name}", is_fetched(name), remedy, needed=False)
    for kernel in staged_kernels():
        yield from _module_failures(kernel.release, kernel.headers, {})
        yield from bpf_support(kernel.release, kernel.headers)
    yield Finding(
        "KVM, without which guests are emulated and their timings mean nothing",
        kvm_works(),
        "enable virtualization in the firmware, and join the kvm group",
        needed=False,
    )


def _for_this_kernel() -> Iterator[Finding]:
    release = os.uname().release
    try:
        check_release(release)
    except LakemlError as error:
        yield Finding("a supported kernel, for target=local", False, str(error), needed=False)
    for name, purpose in _FOR_LOCAL.items():
        yield _package(name, f"{purpose} with target=local", needed=False)
    yield Finding(
        "this kernel's BTF, for target=local",
        BTF.exists(),
        "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y",
        needed=False,
    )
    yield from restrictions()
    yield from _module_failures(release, running_headers(), modules.missing())
    yield from bpf_support(release, running_headers())
    if _HAS_KFUNCS.exists() and not any(kfuncs.obstacles(release, running_headers())):
        yield Finding(
            "kfuncs in the lakeml.ko that is loaded",
            _HAS_KFUNCS.read_text().strip() == "Y",
            "it was built without BTF: run `lakeml uninstall`, which drops the saved slots, "
            "and load it again",
            needed=False,
        )


def examine() -> Iterator[Finding]:
    """Run every check: first those for guests, then those for this machine's own kernel."""
    yield from _for_guests()
    yield from _for_this_kernel()
