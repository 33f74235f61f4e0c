"""Our entry points as bare system calls. Each gives -errno if it fails."""

import ctypes
import os
import socket
import struct
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))

from lakeml.kernel import abi

libc = ctypes.CDLL(None, use_errno=True)

LAMBDA, WAVE = struct.Struct("<IIiI5QII3QI132s"), struct.Struct("<IIQQ5Q")
ATTACH, ENCLAVE = struct.Struct("<6I64s"), struct.Struct("<32s32s16Q6I")
PROBED = ("sched", "own0", "own1")
# Whether replies are searched for addresses.
is_wary = False
# By device, its ioctls.
COMMANDS = {
    "lakeml": list(abi.Ioctl),
    "lakeml-lambda": [3 << 30 | LAMBDA.size << 16 | 0xB980 + n for n in range(6)],
    "lakeml-wave": [1 << 30 | WAVE.size << 16 | 0xB920 + n for n in range(13)],
    "lakeml-worker": [3 << 30 | ATTACH.size << 16 | 0xB93F],
}


def result(value):
    return -ctypes.get_errno() if value < 0 else value


def opened(device):
    return result(libc.open(f"/dev/{device}".encode(), os.O_RDWR))


def buffer(data):
    """Of bytes or of a size."""
    return ctypes.create_string_buffer(data, data if isinstance(data, int) else len(data))


def span(it):
    return ctypes.addressof(it), len(it)


def check_no_address(reply, sent, starts=(0,)):
    """Of the kernel's heap or stacks. Uninitialised memory is full of them."""
    for start in starts:
        words = memoryview(reply)[start:]
        for word in set(words[: len(words) // 8 * 8].cast("Q")):
            # With four levels of page tables, or five.
            is_address = 0xFFFF80 <= word >> 40 < 0xFFFFFF or 0xFF11 <= word >> 48 <= 0xFFD4
            assert not is_address or struct.pack("<Q", word) in sent, (hex(word), reply[:512])


def ioctl(descriptor, command, request, *replies):
    held = [buffer(request), *replies]
    sent = [each.raw for each in held] if is_wary else []
    answer = result(libc.ioctl(descriptor, ctypes.c_ulong(command), held[0]))
    for each, before in zip(held, sent, strict=False):
        if each.raw != before:
            check_no_address(each.raw, before)
    return answer


def core(descriptor, command, slot, arg=0, data=b"", out=0, table=b""):
    buffers = [buffer(each) for each in (data, out, table)]
    spans = [number for each in buffers for number in span(each)]
    request = abi.REQUEST.pack(abi.ABI_VERSION, arg, slot.encode(), *spans, 0, b"")
    # A score is any number, and the table of a probe may read an address.
    is_free = command == abi.Ioctl.INFER or (command == abi.Ioctl.DRAIN and slot in PROBED)
    return ioctl(descriptor, command, request, *buffers[1:2] * (not is_free))


def lambda_call(descriptor, number, data=b"", program=0, file=-1, side=0, offset=0, out=0):
    buffers = buffer(data), buffer(out)
    spans = [number for each in buffers for number in span(each)]
    request = LAMBDA.pack(1, program, file, side, offset, *spans, *[0] * 6, b"")
    return ioctl(descriptor, COMMANDS["lakeml-lambda"][number], request, buffers[1])


def wave(descriptor, number, arg=0, data=b"", count=0, *words):
    held = buffer(data)
    request = WAVE.pack(abi.ABI_VERSION, arg, span(held)[0], count, *(*words, *[0] * 5)[:5])
    return ioctl(descriptor, COMMANDS["lakeml-wave"][number], request, held)


def enclave(name, subsystem, cpus, watchdog_us=100_000):
    return ENCLAVE.pack(name, subsystem, cpus, *[0] * 15, watchdog_us, 500, 0, 0, 0, 0)


def attach(descriptor, channel=0, port=0, region=1 << 20):
    request = ATTACH.pack(abi.ABI_VERSION, channel, port, 0, region, 0, b"test")
    return ioctl(descriptor, COMMANDS["lakeml-worker"][0], request)


def attribute(kind, data):
    return struct.pack("<HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)


def netlink_socket():
    link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16)
    link.bind((0, 0))
    return link


def netlink(link, family, command, flags, body=b""):
    """The first reply, or its error. The flags ask for one."""
    link.send(
        struct.pack("<IHHIIBBH", 20 + len(body), family, flags | 5, 1, 0, command, 1, 0) + body
    )
    reply = link.recv(1 << 16)
    if is_wary:
        check_no_address(reply, body, (0, 4))
    return struct.unpack_from("<i", reply, 16)[0] if reply[4:6] == b"\2\0" else reply


def family():
    """Its number, and that of its group of events."""
    with netlink_socket() as link:
        reply = netlink(link, 16, 3, 0, attribute(2, b"lakeml\0"))
    number = reply.partition(b"\6\0\1\0")[2]
    group = reply[: reply.index(b"events\0")].rpartition(b"\x08\0\2\0")[2]
    return struct.unpack_from("<H", number)[0], struct.unpack_from("<I", group)[0]
