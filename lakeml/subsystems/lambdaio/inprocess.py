"""The λ calls without a kernel module: this process is the host, and each file acts as a disk."""

import errno
import fcntl
import mmap
import os
import queue
import resource
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace

from lakeml.subsystems.lambdaio import abi, drive
from lakeml.subsystems.lambdaio._native import ffi, lib
from lakeml.subsystems.lambdaio.abi import Op, Side
from lakeml.subsystems.lambdaio.dispatcher import Profile, Request
from lakeml.subsystems.lambdaio.machine import Machine, Outcome, call_error, run_error

# The most files that get a device, because each device is a process.
_MAX_FILES = 16


def _extents(fd: int, offset: int, size: int) -> list[tuple[int, int, int]]:
    """List a range's data extents. Reopen the file, because the search moves its position."""
    extents, at, end = [], offset, offset + size
    with open(f"/proc/self/fd/{fd}", "rb", 0) as file, suppress(OSError):
        while at < end and (start := file.seek(at, os.SEEK_DATA)) < end:
            at = min(file.seek(start, os.SEEK_HOLE), end)
            extents.append((start - offset, start, at - start))
    return extents


class _Device:
    def __init__(self, settings: drive.Drive, fd: int, image: bytes, profile: Profile) -> None:
        self.profile, self._image = profile, image
        pairs = [socket.socketpair() for _ in range(settings.cores)]
        self._process = drive.start(settings, fd, [theirs.fileno() for _, theirs in pairs])
        self.cores = [ours for ours, _ in pairs]
        self._free: queue.SimpleQueue[socket.socket] = queue.SimpleQueue()
        self._loaded: set[socket.socket] = set()
        for ours, theirs in pairs:
            theirs.close()
            self._free.put(ours)

    @contextmanager
    def core(self) -> Iterator[socket.socket]:
        core = self._free.get()
        try:
            yield core
        except KeyboardInterrupt:
            core.shutdown(socket.SHUT_RDWR)  # Its next reply would be the one to this command.
            raise
        finally:
            self._free.put(core)

    def send(
        self,
        core: socket.socket,
        op: Op,
        sizes: tuple[int, int],
        extents: list[tuple[int, int, int]],
        input: bytes | memoryview = b"",
    ) -> tuple[Outcome, bytes]:
        image = b"" if core in self._loaded else self._image
        self._loaded.add(core)
        parts = [abi.COMMAND.pack(op, 0, len(image), len(extents), *sizes), image]
        core.sendall(b"".join([*parts, *(abi.EXTENT.pack(*extent) for extent in extents), input]))
        with core.makefile("rb") as stream:
            if len(reply := stream.read(abi.REPLY.size)) < abi.REPLY.size:
                raise call_error(errno.ENODEV, "the device has stopped: load the program again")
            error, pc, r0, spent, ns, busy_ns, plain_ns, size = abi.REPLY.unpack(reply)
            output = stream.read(size)
        if error in (-errno.EIO, -errno.EROFS) or len(output) < size:
            raise call_error(errno.EIO, "the device failed to read or write its disk")
        if error:
            raise run_error(error, pc)
        outcome = Outcome(r0, spent, ns, Side.DEVICE, (plain_ns, busy_ns))
        outcome.check_fits(sizes[1])
        return outcome, output

    def close(self) -> None:
        self._process.communicate()
        for core in self.cores:
            core.close()


def _check_file(fd: int, write: bool) -> int:
    """Raise unless the file allows this read or write, and return its flags."""
    flags = fcntl.fcntl(fd, fcntl.F_GETFL)
    if flags & os.O_ACCMODE == (os.O_RDONLY if write else os.O_WRONLY):
        raise call_error(errno.EBADF, f"the file is not open to {'write' if write else 'read'}")
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        raise call_error(errno.ESPIPE, "the descriptor is not a regular file's")
    if write and flags & os.O_DIRECT:
        raise call_error(errno.EINVAL, "a program's output cannot be written with O_DIRECT")
    return flags


class InProcess:
    """A program that is loaded in this process, with the interface of ``module.InKernel``."""

    def __init__(
        self, image: bytes, period: int, length: int, settings: drive.Drive | None
    ) -> None:
        self._image, self._machine = image, Machine(image)
        self._profiling, self._settings = (period, length), settings
        self._devices: dict[tuple[int, ...], _Device] = {}
        self._lock, self._in_flight = threading.Lock(), 0

    def _device(self, fd: int, flags: int, write: bool, side: Side) -> _Device | None:
        if side == Side.DEVICE and not self._settings:
            raise call_error(errno.ENODEV, "there is no device: pass drive=Drive() to load()")
        if side == Side.KERNEL or not self._settings or flags & (os.O_DIRECT | os.O_APPEND):
            return None
        status = os.fstat(fd)
        key = (status.st_dev, status.st_ino, write)
        with self._lock:
            if key not in self._devices and len(self._devices) < _MAX_FILES:
                profile = Profile(*self._profiling)
                self._devices[key] = _Device(self._settings, fd, self._image, profile)
            return self._devices.get(key)

    def _dispatch(
        self,
        device: _Device | None,
        side: Side,
        sizes: tuple[int, int, bool],
        on_host: Callable[[bool], Outcome],
        on_device: Callable[[_Device, socket.socket], Outcome | None],
    ) -> Outcome:
        """Run a call on the host or the device. ``sizes`` is (bytes, uncached bytes, is_write)."""
        if not device or not sizes[0]:
            return on_host(False)
        profiled, outcome = False, None
        with self._lock:
            self._in_flight += 1
            request = Request(*sizes, self._in_flight, len(device.cores))
            if side == Side.AUTO:
                side, profiled = device.profile.choose(request)
        try:
            with device.core() if side == Side.DEVICE else nullcontext() as core:
                started = time.monotonic_ns()
                outcome = on_device(device, core) if core else None
            outcome = outcome or on_host(profiled)
            return outcome
        finally:
            with self._lock:
                self._in_flight -= 1
                if profiled and outcome:
                    ns = time.monotonic_ns() - started
                    device.profile.learn(request, side, ns, outcome.compute_ns, outcome.busy_ns)

    def _compute(self, output: bytearray, input: memoryview) -> Outcome:
        outcome = self._machine.run_interruptibly(output, input)
        outcome.check_fits(len(output))
        return outcome

    def pread(self, fd: int, length: int, offset: int, output: bytearray, side: Side) -> Outcome:
        device = self._device(fd, _check_file(fd, write=False), False, side)
        size = min(length, max(os.fstat(fd).st_size - offset, 0))

        # Copy the data, because a mapping would kill this process if the file were truncated.
        def on_host(_: bool) -> Outcome:
            aligned = memoryview(mmap.mmap(-1, length + 1))
            got = os.preadv(fd, [aligned[:length]], offset)
            return self._compute(output, aligned[:got]) if got else Outcome(0)

        def on_device(device: _Device, core: socket.socket) -> Outcome:
            sizes = (size, len(output))
            outcome, data = device.send(core, Op.READ, sizes, _extents(fd, offset, size))
            output[: len(data)] = data
            if os.fstat(fd).st_size < offset + size:
                raise call_error(errno.EAGAIN, "the file was cut short during the call")
            return outcome

        uncached = lib.lakeml_uncached(fd, offset, size) if device and size else 0
        return self._dispatch(device, side, (size, uncached, False), on_host, on_device)

    def pwrite(self, fd: int, input: memoryview, offset: int, size: int, side: Side) -> Outcome:
        flags = _check_file(fd, write=True)

        def on_host(profiled: bool) -> Outcome:
            output = bytearray(size)
            outcome = self._compute(output, input)
            if not outcome.r0:
                return outcome
            start = os.fstat(fd).st_size if flags & os.O_APPEND else offset
            if 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < start + outcome.r0:
                raise call_error(errno.EFBIG, os.strerror(errno.EFBIG))
            if lib.lakeml_preallocate(fd, start, outcome.r0) and ffi.errno != errno.EOPNOTSUPP:
                raise call_error(ffi.errno, os.strerror(ffi.errno))
            written = os.pwrite(fd, memoryview(output)[: outcome.r0], offset)
            if profiled:
                os.fdatasync(fd)
            return replace(outcome, r0=written)

        def on_device(device: _Device, core: socket.socket) -> Outcome | None:
            outcome, _ = device.send(core, Op.COMPUTE, (len(input), size), [], input)
            whole = [(0, offset, outcome.r0)]
            if _extents(fd, offset, outcome.r0) != whole:
                return None
            return replace(outcome, busy_ns=device.send(core, Op.COMMIT, (0, 0), whole)[0].busy_ns)

        request = (len(input), len(input), True)
        return self._dispatch(
            self._device(fd, flags, True, side), side, request, on_host, on_device
        )

    def close(self) -> None:
        while self._devices:
            self._devices.popitem()[1].close()
