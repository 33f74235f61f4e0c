"""A program in this process, checked and instrumented by the same C as in the kernel."""

import errno
import os
from dataclasses import dataclass
from typing import Any

from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio._native import ffi, lib


@dataclass(frozen=True)
class Outcome:
    r0: int
    spent: int = 0
    compute_ns: int = 0
    side: abi.Side = abi.Side.KERNEL
    # From a device in user space, for the dispatcher.
    busy_ns: tuple[int, int] = (0, 0)


def failure(code: int, reason: str, instruction: int = abi.NO_INSTRUCTION) -> LakemlError:
    place = "" if instruction == abi.NO_INSTRUCTION else f"instruction {instruction}: "
    return LakemlError(place + reason, errno=code)


def run_failure(error: int, instruction: int) -> LakemlError:
    return failure(-error, ffi.string(lib.lakeml_machine_reason(error)).decode(), instruction)


def check_size(r0: int, out_size: int) -> None:
    if r0 > out_size:
        signed = r0 - (r0 >> 63 << 64)
        reason = f"the program returned {signed}, and the output has {out_size} bytes"
        raise failure(errno.EMSGSIZE, reason)


class Machine:
    def __init__(self, image: Any, checks: abi.Checks = abi.Checks.ALL, shift: int = 0) -> None:
        self._image = ffi.from_buffer(image)
        why, pc = ffi.new("const char **"), ffi.new("unsigned int *")
        made = lib.lakeml_machine_new(self._image, len(image), checks, shift, why, pc)
        if not made:
            raise failure(errno.ENOEXEC, ffi.string(why[0]).decode(), pc[0])
        self._machine = ffi.gc(made, lib.lakeml_machine_free)

    def run(self, output: Any, input: Any = None, stack: Any = None, watched: int = -1) -> Outcome:
        """Without an input, r1 is ``output`` and r2 its size. Closing ``watched`` ends the run."""
        out, given = ffi.from_buffer(output), ffi.from_buffer(b"" if input is None else input)
        frames = ffi.from_buffer(stack or bytearray(abi.STACK_BYTES))
        got = ffi.new("struct lakeml_outcome *")
        lib.lakeml_machine_run(
            self._machine, frames, out, len(out), given, len(given), input is None, watched, got
        )
        if got.error:
            raise run_failure(got.error, got.pc)
        return Outcome(got.r0, got.spent, got.compute_ns)


def interruptibly(machine: Machine, output: Any, input: Any) -> Outcome:
    """A run that Ctrl-C ends, which Python would otherwise hear of only afterwards."""
    from concurrent.futures import ThreadPoolExecutor

    watched, held = os.pipe()
    with open(watched), ThreadPoolExecutor(1) as thread, open(held, "w"):
        return thread.submit(machine.run, output, input, None, watched).result()
