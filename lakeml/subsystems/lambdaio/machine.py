"""Runs a program in this process, checked and instrumented by the same C as in the kernel."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio._native import ffi, lib


@dataclass(frozen=True)
class Outcome:
    """The result of a run: register r0, the budget spent, the compute time, and where it ran."""

    r0: int
    spent: int = 0
    compute_ns: int = 0
    side: abi.Side = abi.Side.KERNEL
    # The drive's busy time for this call on each side, as a user-space device reports it.
    busy_ns: tuple[int, int] = (0, 0)

    def check_fits(self, out_size: int) -> None:
        """Raise if the program has returned a size that exceeds its output buffer."""
        if self.r0 > out_size:
            signed = self.r0 - (self.r0 >> 63 << 64)
            reason = f"the program returned {signed}, and the output has {out_size} bytes"
            raise call_error(errno.EMSGSIZE, reason)


def call_error(code: int, reason: str, instruction: int = abi.NO_INSTRUCTION) -> LakemlError:
    """Return the error for a failed call, with its errno and any instruction's index."""
    place = "" if instruction == abi.NO_INSTRUCTION else f"instruction {instruction}: "
    return LakemlError(place + reason, errno=code)


def run_error(error: int, instruction: int) -> LakemlError:
    """Return the error for a run that stopped with a negative errno."""
    return call_error(-error, ffi.string(lib.lakeml_machine_reason(error)).decode(), instruction)


class Machine:
    """A loaded program. ``shift`` offsets its native code from a cache line's start, in bytes."""

    def __init__(self, image: Any, checks: abi.Checks = abi.Checks.ALL, shift: int = 0) -> None:
        self._image = ffi.from_buffer(image)
        reason, pc = ffi.new("const char **"), ffi.new("unsigned int *")
        machine = lib.lakeml_machine_new(self._image, len(image), checks, shift, reason, pc)
        if not machine:
            raise call_error(errno.ENOEXEC, ffi.string(reason[0]).decode(), pc[0])
        self._machine = ffi.gc(machine, lib.lakeml_machine_free)

    def run(self, output: Any, input: Any = None, stack: Any = None, stop_fd: int = -1) -> Outcome:
        """Run the program. Without an input, r1 is ``output`` and r2 is its size.

        The run is cancelled if the other end of the pipe ``stop_fd`` is closed.
        """
        out, data = ffi.from_buffer(output), ffi.from_buffer(b"" if input is None else input)
        frames = ffi.from_buffer(stack or bytearray(abi.STACK_BYTES))
        state = ffi.new("struct lakeml_outcome *")
        lib.lakeml_machine_run(
            self._machine, frames, out, len(out), data, len(data), input is None, stop_fd, state
        )
        if state.error:
            raise run_error(state.error, state.pc)
        return Outcome(state.r0, state.spent, state.compute_ns)

    def run_interruptibly(self, output: Any, input: Any) -> Outcome:
        """Run the program in another thread, so that Ctrl-C can stop it."""
        stop_fd, write_end = os.pipe()
        with open(stop_fd), ThreadPoolExecutor(1) as thread, open(write_end, "w"):
            return thread.submit(self.run, output, input, None, stop_fd).result()
