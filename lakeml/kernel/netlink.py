"""Reads slot statuses and guard events from lakeml.ko's generic netlink family."""

import errno
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from pyroute2.netlink import NETLINK_GENERIC, NLM_F_DUMP, NLM_F_REQUEST, genlmsg
from pyroute2.netlink.exceptions import NetlinkDecodeError, NetlinkError
from pyroute2.netlink.generic import GenericNetlinkSocket

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.bpf_slot import Declaration
from lakeml.kernel.device import NOT_LOADED, NOT_PERMITTED, RELOAD
from lakeml.kernel.guards import figure_names
from lakeml.kernel.status import GUARDS, Counters, SlotStatus

_CMD_STATUS = 1
_SOL_NETLINK, _ADD_MEMBERSHIP = 270, 1


class _Message(genlmsg):  # type: ignore[misc]
    # In the order of enum lakeml_attr, under the names of SlotStatus.
    nla_map = (
        ("UNSPEC", "none"),
        ("PAD", "none"),
        ("SLOT", "asciiz"),
        ("MAX_COST", "uint64"),
        ("MODEL", "asciiz"),
        ("GENERATION", "uint64"),
        ("COST", "uint64"),
        ("INPUTS", "uint32"),
        ("OUTPUTS", "uint32"),
        ("PREVIOUS", "asciiz"),
        ("FUNCTION", "asciiz"),
        ("MODE", "uint32"),
        ("FIELDS", "uint32"),
        ("COUNTERS", "cdata"),
        ("PATH", "uint32"),
        ("CAN_ENFORCE", "uint8"),
        ("HEALTH", "asciiz"),
        ("GUARD", "cdata"),
        ("TRIP", "cdata"),
        ("TRIAL", "asciiz"),
        ("TRIAL_COUNTERS", "cdata"),
        ("MESSAGE", "cdata"),
        ("REFUSAL", "asciiz"),
        ("DEFAULT_GUARD", "cdata"),
        ("HEALTH_IS_RATIO", "uint8"),
        ("EXTRA_COUNTERS", "cdata"),
        ("TRIAL_EXTRA_COUNTERS", "cdata"),
        ("DECLARATION", "cdata"),
        ("EXPLORATION", "uint32"),
    )


def _slot(message: _Message) -> SlotStatus:
    values = {name.lower(): value for name, value in message["attrs"] if name != "PAD"}
    if "path" in values:
        values["path"] = abi.Path(values["path"]).name.lower()
    if "mode" in values:
        values["mode"] = abi.Mode(values["mode"]).name.lower()
        values["can_enforce"] = bool(values["can_enforce"])
    if "declaration" in values:
        values["declaration"] = Declaration.unpack(values["declaration"])
    values["exploration"] = values.get("exploration", 0) / abi.RATIO_ONE
    values["health_is_ratio"] = bool(values.get("health_is_ratio"))
    names = figure_names(values["health_is_ratio"])
    extras = {
        "counters": values.pop("extra_counters", None),
        "trial_counters": values.pop("trial_extra_counters", None),
    }
    values |= {key: Counters.unpack(values[key], extras[key]) for key in extras if key in values}
    values |= {
        key: kind.unpack(values[key], names) for key, kind in GUARDS.items() if key in values
    }
    return SlotStatus(**values)


@contextmanager
def _readable() -> Iterator[None]:
    """Turn a decoding error, as from a module of another version, into advice."""
    try:
        yield
    except (NetlinkDecodeError, struct.error, TypeError, ValueError, LookupError) as error:
        raise LakemlError(f"a status is unreadable ({error!r}): {RELOAD}") from error


def slot_from(data: bytes) -> SlotStatus:
    with _readable():
        (message := _Message(data)).decode()
        return _slot(message)


@contextmanager
def _family() -> Iterator[GenericNetlinkSocket]:
    try:
        with GenericNetlinkSocket() as family:
            family.bind("lakeml", _Message)
            yield family
    except NetlinkError as error:
        known = {errno.ENOENT: NOT_LOADED, errno.EPERM: NOT_PERMITTED}
        message = known.get(error.code, f"netlink: {error}")
        raise LakemlError(message, errno=error.code) from error


def status() -> list[SlotStatus]:
    request = _Message()
    request["cmd"] = _CMD_STATUS
    request["version"] = abi.ABI_VERSION
    with _family() as family, _readable():
        replies = family.nlm_request(request, family.prid, NLM_F_REQUEST | NLM_F_DUMP)
        return [_slot(reply) for reply in replies]


def events(timeout_s: float) -> Iterator[SlotStatus | None]:
    """Yield each slot whose guard trips, and None at the start and after each timeout."""
    with _family() as family:
        group = family.mcast_groups["events"]
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_GENERIC) as listener:
        listener.bind((0, 0))
        listener.setsockopt(_SOL_NETLINK, _ADD_MEMBERSHIP, group)
        while True:
            yield None
            while select.select([listener], [], [], timeout_s)[0]:
                yield slot_from(listener.recv(1 << 16))
