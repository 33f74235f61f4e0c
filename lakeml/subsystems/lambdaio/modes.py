"""Runs applications on real files, in the six modes. It imports little, for a guest's sake."""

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
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lakeml.errors import LakemlError, reported
from lakeml.kernel import abi as core
from lakeml.kernel import device as core_device
from lakeml.subsystems.lambdaio import abi, calls, drive
from lakeml.subsystems.lambdaio._native import ffi
from lakeml.subsystems.lambdaio.params import Case, Finished, Stream

_PAGE = 4096
_SIDES = {"kernel": "kernel", "device": "device", "dispatched": "auto", "lakeml": "auto"}

# Takes a request's offset, and returns its output if it reads.
_Worker = Callable[[int], bytes]


def native_function(library: str, constants: dict[str, bytes]) -> Callable[[Any, Any], int]:
    """The application's C, compiled for this processor: it takes an output and an input."""
    loaded = ctypes.CDLL(library)
    for name, value in constants.items():
        ctypes.memmove(ctypes.addressof(ctypes.c_char.in_dll(loaded, name)), value, len(value))
    loaded.compute.argtypes = [ctypes.c_size_t] * 3
    loaded.compute.restype = ctypes.c_ssize_t

    def compute(output: Any, input: Any) -> int:
        addresses = (int(ffi.cast("size_t", ffi.from_buffer(each))) for each in (output, input))
        return int(loaded.compute(*addresses, len(input)))

    return compute


@dataclass
class Staged:
    """An application as files. ``path`` is where its file is to be."""

    image: str
    library: str
    constants: dict[str, str]
    source: str
    out_share: float
    pages: list[int]
    path: str

    @cached_property
    def data(self) -> memoryview:
        return memoryview(Path(self.source).read_bytes())

    def fill(self, size: int, true: bool = True) -> None:
        """Not flushed. A file that the application writes never starts out with the answer."""
        with open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(self.data[:size] if true and not self.pages else bytes([1 + true]) * size)

    def input(self, offset: int, size: int) -> memoryview:
        return self.data[self.pages[offset // _PAGE] : self.pages[(offset + size) // _PAGE]]


def _set_cache(app: Staged, stream: Stream) -> None:
    if stream.cache == "dirty":
        app.fill(stream.size, true=False)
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


def _open(app: Staged, direct: bool) -> int:
    try:
        return os.open(app.path, (os.O_RDWR if app.pages else os.O_RDONLY) | os.O_DIRECT * direct)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise LakemlError(f"{app.path}: allows no direct I/O: set sbpf.folder") from error


class _Running:
    def __init__(self, app: Staged, stream: Stream, options: dict[str, Any], stack: ExitStack):
        self.app, self.stream, self.program = app, stream, None
        self.out_size = max(int(app.out_share * stream.buffer), 64)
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

    def _with_lambda(self, program: calls.Lambda) -> _Worker:
        app, size = self.app, self.stream.buffer
        options: dict[str, Any] = {"out_size": self.out_size, "side": _SIDES[self.stream.policy]}

        def write(offset: int) -> bytes:
            program.pwrite(self.fd, app.input(offset, size), offset, **options)
            return b""

        return write if app.pages else lambda at: program.pread(self.fd, size, at, **options)

    def _plainly(self) -> _Worker:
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

    def thread(self) -> float:
        """Returns when it was done."""
        work = self._with_lambda(self.program) if self.program else self._plainly()
        while (offset := next(self.offsets)) < self.stream.size:
            self.outputs[offset] = work(offset)
        if self.app.pages:
            os.fdatasync(self.fd)
        return time.monotonic()

    def finished(self, seconds: float) -> Finished:
        share = self.program.sides["device"] / len(self.outputs) if self.program else 0
        output = b"".join(self.outputs[offset] for offset in sorted(self.outputs))
        if self.app.pages:
            if self.stream.cache != "dirty":
                return Finished(seconds, share)
            with open(self.app.path, "rb") as file:
                output = file.read(self.stream.size)
        return Finished(seconds, share, hashlib.sha256(output).hexdigest())


def run_case(case: Case, apps: dict[str, Staged], **options: Any) -> list[Finished]:
    """``options`` are for loading programs."""
    with ExitStack() as stack:
        runs = [_Running(apps[it.application], it, options, stack) for it in case.streams]
        for run in runs:
            _set_cache(run.app, run.stream)
        with ThreadPoolExecutor(sum(it.threads for it in case.streams)) as pool:
            started = time.monotonic()
            ends = [[pool.submit(run.thread) for _ in range(run.stream.threads)] for run in runs]
        return [
            run.finished(max(end.result() for end in its) - started)
            for run, its in zip(runs, ends, strict=True)
        ]


@contextmanager
def _device(settings: drive.Drive, folder: Path, standin: bool) -> Iterator[None]:
    """A stand-in disk spares requests of the idle class its link."""
    with drive.attached(settings, folder, write=standin) as (disk, channels):
        process = drive.start(settings, disk, channels, ["ionice", "-c3"] if standin else [])
    try:
        yield
    finally:
        process.communicate()


def _run_job(job: dict[str, Any]) -> None:
    """On a kernel with the modules. Prints a line for each case."""
    apps = {name: Staged(**fields) for name, fields in job["apps"].items()}
    for app in apps.values():
        app.fill(job["size"])
    cases = [Case(tuple(Stream(**it) for it in streams), speed) for streams, speed in job["cases"]]
    for speed, same in itertools.groupby(cases, lambda case: case.speed):
        settings = replace(drive.Drive(**job["drive"]), speed=speed)
        with _device(settings, Path(job["folder"]), job["standin"]):
            for case in same:
                mode = core.Mode.ENFORCE if case.streams[0].policy == "lakeml" else core.Mode.OFF
                # A check by the default guard would put the cost model's calls among the model's.
                core_device.ioctl(core.Ioctl.MODE, abi.SLOT, mode | core.NO_DEFAULT_GUARD)
                print(json.dumps([asdict(it) for it in run_case(case, apps)]), flush=True)


if __name__ == "__main__":
    with reported(debug=False):
        _run_job(json.loads(Path(sys.argv[1]).read_text()))
