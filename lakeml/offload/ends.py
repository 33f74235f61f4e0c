"""The ends of a channel: the worker's end to the kernel, or both ends between two processes."""

import errno
import fcntl
import mmap
import os
import signal
import socket
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lakeml.engine._native import ffi
from lakeml.errors import LakemlError
from lakeml.kernel import device
from lakeml.kernel.abi import ABI_VERSION, NAME_LEN
from lakeml.offload import abi
from lakeml.offload.options import WorkerConfig
from lakeml.ui.progress import note

DEVICE = "/dev/lakeml-worker"
_NETLINK_GENERIC, _SO_RCVBUFFORCE = 16, 33
_F_SETOWN_EX, _F_OWNER_TID = 15, 0
# Room for every call in flight, even if each is a ping with the largest payload.
_SOCKET_BYTES = abi.MAX_CALLS * 2 * abi.MAX_PADDING
_ERROR_TEXTS = {
    errno.ENOENT: "lakeml_worker.ko is not loaded on this kernel: `lakeml worker` loads it",
    errno.EACCES: device.NOT_PERMITTED,
    errno.EPERM: device.NOT_PERMITTED,
    errno.EXDEV: "netlink needs the initial network namespace: use --channel ring",
    errno.EBUSY: "this kernel has a worker already: `lakeml offload status` shows it",
}


@dataclass(frozen=True)
class End:
    """One end of a channel: its ``struct lakeml_end``, and the shared region."""

    c: Any
    region: memoryview


def make_end(options: WorkerConfig, memory: int, wait: int, wake: int, is_worker: bool) -> End:
    """Build a channel's end from descriptors for shared memory, waiting, and waking the peer."""
    mapped = mmap.mmap(memory, options.region_mib << 20)
    # If a child kept the mapping, the kernel would not notice that the worker has exited.
    mapped.madvise(mmap.MADV_DONTFORK)
    end = ffi.new("struct lakeml_end *", {"wait": wait, "wake": wake, "poll_us": options.poll_us})
    if options.channel != "netlink":
        commands = ffi.cast("char *", ffi.from_buffer(mapped))
        rings = [commands, commands + abi.RING.size]
        end.inbox, end.outbox = rings if is_worker else reversed(rings)
        os.set_blocking(wait, False)
    if options.channel == "signal" and is_worker:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGIO})
        # Send the signal to this thread only. The others do not block it, so it would kill them.
        fcntl.fcntl(wait, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, threading.get_native_id()))
        fcntl.fcntl(wait, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
        end.by_signal = True
    return End(end, memoryview(mapped))


def _close_device() -> None:
    """Close every descriptor of the worker's device file, in a child that a model has forked."""
    for number in os.listdir("/proc/self/fd"):
        if os.path.realpath(f"/proc/self/fd/{number}") == DEVICE:
            os.close(int(number))


def attach(options: WorkerConfig, device_name: str) -> End:
    """Attach this process to the kernel as its worker until it exits, and return its end."""
    port, channel = 0, abi.Channel.RING
    try:
        carrier = descriptor = os.open(DEVICE, os.O_RDWR)
        if options.channel == "netlink":
            netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_GENERIC)
            netlink.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _SOCKET_BYTES)
            netlink.bind((0, 0))
            port, channel, carrier = netlink.getsockname()[0], abi.Channel.NETLINK, netlink.detach()
        request = (ABI_VERSION, channel, port, 0, options.region_mib << 20, options.poll_us)
        packed = abi.ATTACH.pack(*request, device_name.encode()[: NAME_LEN - 1])
        _, _, _, family, size, *_ = abi.ATTACH.unpack(
            fcntl.ioctl(descriptor, abi.IOC_ATTACH, packed)
        )
    except OSError as error:
        message = _ERROR_TEXTS.get(error.errno or 0, f"{DEVICE}: {error.strerror}")
        raise LakemlError(message) from error
    if size >> 20 != options.region_mib:
        note(f"The region keeps its {size >> 20} MiB until lakeml_worker.ko is unloaded")
    options.region_mib = size >> 20
    os.register_at_fork(after_in_child=_close_device)
    end = make_end(options, descriptor, carrier, carrier, is_worker=True)
    end.c.family = family
    return end


def create_descriptors(options: WorkerConfig) -> tuple[Sequence[int], Sequence[int]]:
    """Create a channel between processes. Return the caller's and the worker's descriptors."""
    memory = os.memfd_create("lakeml-region")
    os.ftruncate(memory, options.region_mib << 20)
    if options.channel == "netlink":
        ours, theirs = (end.detach() for end in socket.socketpair(type=socket.SOCK_SEQPACKET))
        return (memory, ours, os.dup(ours)), (os.dup(memory), theirs, os.dup(theirs))
    commands, replies = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC), os.pipe()
    return (memory, replies[0], commands[1]), (os.dup(memory), commands[0], replies[1])
