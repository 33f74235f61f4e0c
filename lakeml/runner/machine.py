"""The runner's calls that describe the target's kernel, and that read and change its slots."""

import errno
import os
import pwd
import re
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict

from lakeml.errors import LakemlError
from lakeml.kernel import abi, device
from lakeml.kernel.abi import Ioctl
from lakeml.kernel.headers import fingerprint, running_headers
from lakeml.runner import claims
from lakeml.runner.call import Call
from lakeml.runner.modules import is_loaded
from lakeml.system.files import SYSTEM_PATH

BTF = Path("/sys/kernel/btf/vmlinux")
# The ioctls that only its owner may make on a claimed slot.
_CHANGES = (
    Ioctl.EXPLORE,
    Ioctl.PUSH,
    Ioctl.ROLLBACK,
    Ioctl.BORROW,
    Ioctl.MODE,
    Ioctl.TRIAL,
    Ioctl.HOOK,
)


def processor() -> tuple[str, str]:
    """Return the CPU's name, and whether it is "measured" (real), "virtualized" or "emulated"."""
    cpuinfo = Path("/proc/cpuinfo").read_text()
    named = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    name = named[1] if named else os.uname().machine
    if "QEMU TCG" in name:
        return name, "emulated"
    return name, "virtualized" if re.search(r"\bhypervisor\b", cpuinfo) else "measured"


class Info(TypedDict):
    """The target's kernel release and processors, and the runner's Python."""

    release: str
    cpu: str
    cpus: int
    source: str
    python: str


def info(call: Call) -> Info:
    """Describe the machine that the runner is on."""
    cpu, source = processor()
    release, cpus = os.uname().release, os.cpu_count() or 1
    return Info(release=release, cpu=cpu, cpus=cpus, source=source, python=sys.executable)


class Login(TypedDict):
    """The account that an ssh client has logged in to, and a digest of the kernel's headers."""

    env: dict[str, str]
    home: str
    uid: int
    headers: str | None


def login(call: Call) -> Login:
    """Return the account of a client on another machine, and this kernel's headers' digest."""
    user = pwd.getpwuid(int(os.environ.get("SUDO_UID", 0)))
    env = {"PATH": SYSTEM_PATH, "HOME": user.pw_dir, "USER": user.pw_name, "LANG": "C.UTF-8"}
    return Login(env=env, home=user.pw_dir, uid=user.pw_uid, headers=fingerprint(running_headers()))


def btf(call: Call) -> None:
    """Reply with the kernel's BTF."""
    if not BTF.exists():
        raise LakemlError(
            f"kernel {os.uname().release} has no BTF ({BTF} is missing): "
            "boot one built with CONFIG_DEBUG_INFO_BTF=y, as the distributions' are"
        )
    call.reply = BTF.read_bytes()


def symbols(call: Call, names: list[str]) -> dict[str, int]:
    """Return the addresses of ``names``, and of the compiler's clones such as ``name.isra.0``.

    A second symbol of one name is listed as ``name#2``.
    """
    pattern = rf" \w ((?:{'|'.join(map(re.escape, names))})(?:\.\S+)?)\s"
    text = Path("/proc/kallsyms").read_text()
    addresses: dict[str, int] = {}
    for match in re.finditer(pattern, text):
        address = int(text[text.rfind("\n", 0, match.start()) + 1 : match.start()], 16)
        addresses[f"{match[1]}#2" if match[1] in addresses else match[1]] = address
    return addresses


def ioctl(
    call: Call,
    command: int,
    slot: str,
    arg: int,
    out_size: int,
    table: str,
    undo: int | None,
    cpu: int | None,
) -> int:
    """Make an ioctl on /dev/lakeml. With ``undo``, reverse it when the client disconnects."""
    if cpu is not None:
        os.sched_setaffinity(0, {cpu})  # Of this call's own thread.
    with claims.changing(call, slot) if command in _CHANGES else nullcontext():
        result, call.reply = device.ioctl(
            command, slot, arg, call.payload, out_size, bytes.fromhex(table)
        )
    if command in (Ioctl.DRAIN, Ioctl.TAKE, Ioctl.LOG, Ioctl.FEATURES):
        call.reply = call.reply[:result]
    if undo is not None:
        opposite = Ioctl.GIVE_BACK if command == Ioctl.BORROW else command
        call.cleanup.callback(_undo, call, opposite, slot, undo)
    return result


def _undo(call: Call, command: int, slot: str, arg: int) -> None:
    """Make an ioctl, unless the slot is gone or another client has claimed it."""
    try:
        with claims.changing(call, slot):
            device.ioctl(command, slot, arg)
    except LakemlError as error:
        if error.errno not in (errno.ENODEV, errno.ENOENT, errno.EBUSY):
            raise


def _out_of_range_by_feature(slot: str, inputs: int) -> dict[str, int]:
    size, data = device.ioctl(Ioctl.RANGES, slot, out_size=inputs * abi.RANGE_COUNT.size)
    counts = abi.RANGE_COUNT.iter_unpack(data[:size])
    return {name.rstrip(b"\0").decode(errors="replace"): rows for name, rows in counts if rows}


def status(call: Call) -> list[dict[str, Any]]:
    """Return every slot's status as JSON values."""
    if not is_loaded("lakeml"):
        return []
    # pyroute2 takes seconds to import under emulation, and most calls do without it.
    from lakeml.kernel import netlink

    slots = netlink.status()
    for slot in slots:
        if slot.counters and slot.counters.out_of_range:
            counts = _out_of_range_by_feature(slot.slot, slot.inputs or 0)
            slot.counters.out_of_range_by_feature = counts
    return [asdict(slot) for slot in slots]


def events(call: Call) -> None:
    """Emit an event at the start, and one for each guard that trips, until cancelled."""
    from lakeml.kernel import netlink

    for index, slot in enumerate(netlink.events(0.25)):
        if slot or not index:
            call.emit("event", slot=slot and asdict(slot))
        if call.cancelled.is_set():
            return
