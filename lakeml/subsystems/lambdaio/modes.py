"""Runs the applications on real files in the six modes. It imports little, as guests are slow."""

import ctypes
import errno
import hashlib
import itertools
import json
import mmap
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lakeml.errors import LakemlError, reported
from lakeml.kernel import abi as core
from lakeml.kernel import device as core_device
from lakeml.subsystems.lambdaio import abi, calls, drive
from lakeml.subsystems.lambdaio._native import ffi
from lakeml.subsystems.lambdaio.params import Case, Stream, StreamResult

_PAGE = 4096
_SIDES = {"kernel": "kernel", "device": "device", "dispatched": "auto", "lakeml": "auto"}

# Takes a request's offset, and returns its output if it reads.
_Worker = Callable[[int], bytes]


def native_function(library: str, constants: dict[str, bytes]) -> Callable[[Any, Any], int]:
    """Load an application's natively compiled C, and return it as ``compute(output, input)``."""
    loaded = ctypes.CDLL(library)
    for name, value in constants.items():
        ctypes.memmove(ctypes.addressof(ctypes.c_char.in_dll(loaded, name)), value, len(value))
    loaded.compute.argtypes = [ctypes.c_size_t] * 3
    loaded.compute.restype = ctypes.c_ssize_t

    def compute(output: Any, input: Any) -> int:
        addresses = (int(ffi.cast("size_t", ffi.from_buffer(data))) for data in (output, input))
        return int(loaded.compute(*addresses, len(input)))

    return compute


@dataclass
class StagedApp:
    """An application saved to files. ``source`` holds its data, and it works on ``path``."""

    image: str
    library: str
    source: str
    path: str
    constants: dict[str, str]
    output_ratio: float
    pages: list[int]

    @cached_property
    def data(self) -> memoryview:
        return memoryview(Path(self.source).read_bytes())

    def fill(self, size: int, real_data: bool = True) -> None:
        """Write the file without flushing: its data, or filler bytes if it is an output file."""
        data = self.data[:size] if real_data and not self.pages else bytes([1 + real_data]) * size
        with open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)

    def input(self, offset: int, size: int) -> memoryview:
        return self.data[self.pages[offset // _PAGE] : self.pages[(offset + size) // _PAGE]]


def _set_cache(app: StagedApp, stream: Stream) -> None:
    if stream.cache == "dirty":
        app.fill(stream.size, real_data=False)
    first = {"half": stream.size // 2, "warm": 0}.get(stream.cache, stream.size)
    with open(app.path, "rb", 0) as file:
        os.fsync(file.fileno())
        if first:
            end = first if first < stream.size else 0
            os.posix_fadvise(file.fileno(), 0, end, os.POSIX_FADV_DONTNEED)
        for offset in range(first, stream.size, 1 << 20):
            os.pread(file.fileno(), min(1 << 20, stream.size - offset), offset)
    if stream.cache == "dirty":
        app.fill(stream.size)


def _open(app: StagedApp, direct: bool) -> int:
    try:
        return os.open(app.path, (os.O_RDWR if app.pages else os.O_RDONLY) | os.O_DIRECT * direct)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise LakemlError(f"{app.path}: does not support direct I/O: set sbpf.folder") from error


class _StreamRun:
    def __init__(self, app: StagedApp, stream: Stream, options: dict[str, Any], stack: ExitStack):
        self.app, self.stream, self.program = app, stream, None
        self.out_size = max(int(app.output_ratio * stream.buffer), 64)
        self.fd = _open(app, stream.policy == "direct")
        stack.callback(os.close, self.fd)
        if stream.policy in _SIDES:
            profiling: dict[str, Any] = {"period": stream.period, "length": stream.length}
            self.program = stack.enter_context(calls.load(app.image, **profiling, **options))
        else:
            constants = {name: bytes.fromhex(value) for name, value in app.constants.items()}
            self.compute = native_function(app.library, constants)
        if stream.policy == "mmap":
            access = mmap.ACCESS_WRITE if app.pages else mmap.ACCESS_READ
            self.mapping = stack.enter_context(mmap.mmap(self.fd, stream.size, access=access))
        self.offsets = itertools.count(0, stream.buffer)
        self.outputs: dict[int, bytes] = {}

    def _lambda_worker(self, program: calls.Lambda) -> _Worker:
        app, size = self.app, self.stream.buffer
        options: dict[str, Any] = {"out_size": self.out_size, "side": _SIDES[self.stream.policy]}

        def write(offset: int) -> bytes:
            program.pwrite(self.fd, app.input(offset, size), offset, **options)
            return b""

        return write if app.pages else lambda at: program.pread(self.fd, size, at, **options)

    def _native_worker(self) -> _Worker:
        app, size, mapped = self.app, self.stream.buffer, self.stream.policy == "mmap"
        aligned, output = mmap.mmap(-1, size), bytearray(self.out_size)

        def work(offset: int) -> bytes:
            part = memoryview(self.mapping)[offset : offset + size] if mapped else aligned
            if app.pages:
                self.compute(part, app.input(offset, size))
                if not mapped:
                    os.pwrite(self.fd, part, offset)
                return b""
            if not mapped:
                os.preadv(self.fd, [part], offset)
            return bytes(output[: self.compute(output, part)])

        return work

    def work(self) -> float:
        """Issue requests until the file is done, and return the time at the end."""
        request = self._lambda_worker(self.program) if self.program else self._native_worker()
        while (offset := next(self.offsets)) < self.stream.size:
            self.outputs[offset] = request(offset)
        if self.app.pages:
            os.fdatasync(self.fd)
        return time.monotonic()

    def result(self, seconds: float) -> StreamResult:
        share = self.program.sides["device"] / len(self.outputs) if self.program else 0
        output = b"".join(self.outputs[offset] for offset in sorted(self.outputs))
        if self.app.pages:
            if self.stream.cache != "dirty":
                return StreamResult(seconds, share)
            with open(self.app.path, "rb") as file:
                output = file.read(self.stream.size)
        return StreamResult(seconds, share, hashlib.sha256(output).hexdigest())


def run_case(case: Case, apps: dict[str, StagedApp], **options: Any) -> list[StreamResult]:
    """Run a case's streams at once, and return their results. ``options`` go to ``calls.load``."""
    with ExitStack() as stack:
        runs = [_StreamRun(apps[s.application], s, options, stack) for s in case.streams]
        for run in runs:
            _set_cache(run.app, run.stream)
        with ThreadPoolExecutor(sum(stream.threads for stream in case.streams)) as pool:
            started = time.monotonic()
            ends = [[pool.submit(run.work) for _ in range(run.stream.threads)] for run in runs]
        seconds = [max(end.result() for end in threads) - started for threads in ends]
        return list(map(_StreamRun.result, runs, seconds))


@contextmanager
def _device(settings: drive.Drive, folder: Path, standin: bool) -> Iterator[None]:
    """Run the drive's process. On a stand-in disk, the idle I/O class exempts it from link time."""
    with drive.attached(settings, folder, write=standin) as (disk, channels):
        process = drive.start(settings, disk, channels, ["ionice", "-c3"] if standin else [])
    try:
        yield
    finally:
        process.communicate()


def _run_job(job: dict[str, Any]) -> None:
    """Run a job's cases through the kernel module, and print a line of JSON for each."""
    apps = {name: StagedApp(**fields) for name, fields in job["apps"].items()}
    for app in apps.values():
        app.fill(job["size"])
    cases = [Case(tuple(Stream(**s) for s in streams), speed) for streams, speed in job["cases"]]
    for speed, group in itertools.groupby(cases, lambda case: case.speed):
        settings = replace(drive.Drive(**job["drive"]), speed=speed)
        with _device(settings, Path(job["folder"]), job["standin"]):
            for case in group:
                mode = core.Mode.ENFORCE if case.streams[0].policy == "lakeml" else core.Mode.OFF
                # The default guard would let the cost model decide some calls, to compare with.
                core_device.ioctl(core.Ioctl.MODE, abi.SLOT, mode | core.NO_DEFAULT_GUARD)
                print(json.dumps(run_case(case, apps)), flush=True)


if __name__ == "__main__":
    with reported(debug=False):
        _run_job(json.loads(Path(sys.argv[1]).read_text()))
