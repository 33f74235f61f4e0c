"""Starts a worker and calls it, through a kernel or from this process with the kernel's C code."""

import errno
import json
import os
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np

from lakeml.config.schema import WorkloadConfig
from lakeml.engine._native import ffi, lib
from lakeml.errors import LakemlError
from lakeml.kernel.abi import MAX_TRANSFER, SLOT_LEN, Ioctl, encode_name
from lakeml.kernel.build import WORKER
from lakeml.offload import abi, ends, gcm, services
from lakeml.offload.calls import BUFFERS, CALLS, OUTPUTS
from lakeml.offload.options import SERVING, WorkerConfig, absolute_source
from lakeml.runner.machine import processor
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import step

_LOADING_S = 600
_REASON_BYTES = 2048
_ERROR_TEXTS = {
    errno.ENODEV: "there is no worker: start one with `lakeml worker`",
    errno.EPIPE: "the worker has exited",
    errno.ENOMEM: "the shared region is full",
    errno.ENOSYS: "the worker was started without PyTorch",
    errno.ETIMEDOUT: "the worker did not answer in time",
}


class Caller(ABC):
    """A connection to a running worker."""

    # The worker's device, and the `source` of results that are timed with it.
    device: str
    source: str
    # The CPU that calls are made from: one that the worker does not use.
    cpu: int | None = None

    @abstractmethod
    def job(self, command: Ioctl, data: bytes, out_size: int) -> tuple[int, bytes]:
        """Run a relay or timing job in the module's C code. Return its result and output."""

    @property
    def has_gpu(self) -> bool:
        """Whether the worker runs on a GPU."""
        return not self.device.startswith("CPU ")

    def call(self, name: str, *given: int | bytes, timeout_s: float = 10) -> list[Any]:
        """Make a call of kmod/uapi/lakeml_calls.h. Return its results, then its output buffers."""
        arguments, inputs = CALLS[name].arguments, iter(given)
        values: list[Any] = [
            0 if kind in (*OUTPUTS, "SIZE") else next(inputs) for kind, _ in arguments
        ]
        pairs = [(kind, value) for (kind, _), value in zip(arguments, values, strict=True)]
        words = [len(value) if kind in BUFFERS else value for kind, value in pairs]
        words += [0] * (abi.WORDS - len(words))
        data = abi.MESSAGE.pack(0, CALLS[name].number, 0, int(timeout_s * 1e9), *words)
        data += b"".join(value for kind, value in pairs if kind in BUFFERS)
        sizes = [abi.MESSAGE.size, *(len(value) for kind, value in pairs if kind == "WRITES")]
        _, answer = self.job(Ioctl.RELAY, data, sum(sizes))
        _, _, result, _, *words = abi.MESSAGE.unpack_from(answer)
        if result:
            meaning = f"CUDA error {result}" if result > 0 else os.strerror(-result)
            raise LakemlError(f"{name}: {_ERROR_TEXTS.get(-result, meaning)}", errno=-result)
        starts = np.cumsum(sizes).tolist()
        return [
            *(word for (kind, _), word in zip(pairs, words, strict=False) if kind in OUTPUTS),
            *(answer[at : at + size] for at, size in zip(starts, sizes[1:], strict=False)),
        ]

    def register(self, name: str, source: str) -> None:
        """Load a model into the worker under this name, for as long as the worker runs."""
        texts = encode_name(name, SLOT_LEN, "model"), os.fsencode(absolute_source(source))
        size, reason = self.call("load_model", *texts, bytes(_REASON_BYTES), timeout_s=_LOADING_S)
        if size:
            raise LakemlError(reason[:size].decode(errors="replace"))

    def predict(self, name: str, rows: np.ndarray, outputs: int) -> np.ndarray:
        """Return a registered model's float scores for these rows, with up to ``outputs`` each."""
        given = (rows.astype(np.float32).tobytes(), len(rows), abi.Format.FLOAT)
        output = (bytes(4 * len(rows) * outputs), abi.Format.FLOAT)
        size, scores = self.call("predict", name.encode(), *given, *output, timeout_s=_LOADING_S)
        return np.frombuffer(scores[:size], np.float32).reshape(len(rows), -1)


class KernelCaller(Caller):
    """Calls the worker through the module lakeml_worker."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.source = kernel, kernel.machine.source
        self.device = services.status(kernel)[0].device

    def job(self, command: Ioctl, data: bytes, out_size: int) -> tuple[int, bytes]:
        if max(len(data), out_size) > MAX_TRANSFER:
            raise LakemlError(f"the job is over {MAX_TRANSFER >> 20} MiB: make it smaller")
        return self.kernel.slots.ioctl(command, "scratch", data, out_size=out_size, cpu=self.cpu)


@ffi.def_extern(error=-errno.EIO)  # type: ignore[untyped-decorator]
def lakeml_link_gcm(records: Any, size: int) -> int:
    """Run AES-GCM by OpenSSL, where the module's C code would use the kernel's cipher."""
    gcm.serve(memoryview(ffi.buffer(records, size)))
    return 0


class NativeCaller(Caller):
    """Calls a child process through the module's C code, built into this process."""

    def __init__(self, process: subprocess.Popen[str], device: str) -> None:
        self.process, self.device, self.source = process, device, processor()[1]

    def job(self, command: Ioctl, data: bytes, out_size: int) -> tuple[int, bytes]:
        run = lib.lakeml_relay if command == Ioctl.RELAY else lib.lakeml_contest
        # The C code needs aligned memory, which NumPy's copy has.
        given, out = np.frombuffer(data, np.uint8).copy(), np.zeros(out_size, np.uint8)
        reason, allowed = ffi.new("const char **"), os.sched_getaffinity(0)
        os.sched_setaffinity(0, allowed if self.cpu is None else {self.cpu})
        try:
            result = run(ffi.from_buffer(given), len(data), ffi.from_buffer(out), out_size, reason)
        finally:
            os.sched_setaffinity(0, allowed)
        if result < 0:
            raise LakemlError(ffi.string(reason[0]).decode(), errno=-result)
        return result, out.tobytes()

    def status(self) -> services.WorkerStatus:
        """Return the worker's status and the channel's counters."""
        return services.WorkerStatus.unpack(ffi.buffer(ffi.addressof(lib, "lakeml_link"))[:])


def command(options: WorkerConfig) -> list[str]:
    """Return the command line that starts a worker."""
    models = {name: absolute_source(source) for name, source in options.models.items()}
    text = json.dumps(asdict(options) | {"models": models})
    return [sys.executable, "-P", "-m", "lakeml.offload", text]


@contextmanager
def _start_on_kernel(kernel: Kernel, options: WorkerConfig) -> Iterator[Caller]:
    kernel.programs.check_has_lakeml("the worker")
    kernel.modules.load()
    kernel.modules.check_not_missing(WORKER)
    if services.status(kernel)[0].device:
        raise LakemlError("this kernel has a worker already: end it first")
    workload = WorkloadConfig.running("worker", command(options))
    with kernel.programs.in_background(workload) as has_ended:
        with step("Starting the worker"):
            while not (caller := KernelCaller(kernel)).device and not has_ended():
                time.sleep(0.5)
        yield caller


def _spare_cpu(options: WorkerConfig, cpus: Sequence[int]) -> int | None:
    """Return the first CPU that the worker does not run on, if there is one."""
    return next((cpu for cpu in cpus if cpu not in (options.cpus or cpus[-1:])), None)


def connect_channels(channels: Sequence[WorkerConfig]) -> Generator[NativeCaller, None, None]:
    """Start one worker as a child process, and yield a connection by each channel in turn.

    Close the generator to end the worker.
    """
    if lib.lakeml_link_epoch:
        raise LakemlError("this process has a worker already")
    with ExitStack() as stack:
        pairs = [ends.create_descriptors(options) for options in channels]
        files = [[stack.enter_context(open(fd, "rb", 0)) for fd in ours] for ours, _ in pairs]
        passed = [fd for _, theirs in pairs for fd in theirs]
        stages = [
            json.dumps([options.channel, options.poll_us, *theirs])
            for options, (_, theirs) in zip(channels, pairs, strict=True)
        ]
        try:
            argv = [*command(channels[0]), *stages]
            process = subprocess.Popen(argv, pass_fds=passed, stdout=subprocess.PIPE, text=True)
        finally:
            for descriptor in passed:
                os.close(descriptor)
        stack.enter_context(process)
        stack.callback(process.kill)
        stack.callback(lib.lakeml_caller_open, ffi.NULL, ffi.NULL, 0)
        for options, (memory, wait, wake) in zip(channels, files, strict=True):
            # Skip whatever a model's own code prints.
            ready = next((line for line in process.stdout or () if line.startswith(SERVING)), None)
            if not ready:
                raise LakemlError("the worker did not start: see its message above")
            end = ends.make_end(options, memory.fileno(), wait.fileno(), wake.fileno(), False)
            lib.lakeml_caller_open(end.c, ffi.from_buffer(end.region), len(end.region))
            caller = NativeCaller(process, ready.removeprefix(SERVING).strip())
            caller.cpu = _spare_cpu(options, sorted(os.sched_getaffinity(0)))
            yield caller
            lib.lakeml_caller_open(ffi.NULL, ffi.NULL, 0)
            wait.close()
            wake.close()


@contextmanager
def run_worker(kernel: Kernel | None, options: WorkerConfig) -> Iterator[Caller]:
    """Run a worker on the kernel's machine, or on this one if it is None, and yield a caller."""
    if kernel:
        with _start_on_kernel(kernel, options) as caller:
            caller.cpu = _spare_cpu(options, range(kernel.machine.cpus))
            yield caller
    else:
        with closing(connect_channels([options])) as callers:
            yield next(callers)
