"""The core's generic netlink family."""

import errno

from pyroute2.netlink import NLM_F_DUMP, NLM_F_REQUEST, genlmsg
from pyroute2.netlink.exceptions import NetlinkError
from pyroute2.netlink.generic import GenericNetlinkSocket

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.device import NOT_LOADED, NOT_PERMITTED
from lakeml.kernel.status import Counters, SlotStatus

_CMD_STATUS = 1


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
    )


def _slot(message: _Message) -> SlotStatus:
    values = {name.lower(): value for name, value in message["attrs"] if name != "PAD"}
    if "path" in values:
        values["path"] = abi.Path(values["path"]).name.lower()
    if "mode" in values:
        values["mode"] = abi.Mode(values["mode"]).name.lower()
        values["counters"] = Counters.unpack(values["counters"])
    return SlotStatus(**values)


def status() -> list[SlotStatus]:
    request = _Message()
    request["cmd"] = _CMD_STATUS
    request["version"] = abi.ABI_VERSION
    try:
        with GenericNetlinkSocket() as socket:
            socket.bind("lakeml", _Message)
            replies = socket.nlm_request(request, socket.prid, NLM_F_REQUEST | NLM_F_DUMP)
            return [_slot(reply) for reply in replies]
    except NetlinkError as error:
        known = {errno.ENOENT: NOT_LOADED, errno.EPERM: NOT_PERMITTED}
        message = known.get(error.code, f"netlink: {error}")
        raise LakemlError(message, errno=error.code) from error
