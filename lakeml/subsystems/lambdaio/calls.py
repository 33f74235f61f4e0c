"""The λ calls: read or write a file through your own program, in the kernel or on a device."""

import operator
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio.drive import Drive
from lakeml.subsystems.lambdaio.machine import Outcome, call_error
from lakeml.subsystems.lambdaio.module import InKernel
from lakeml.subsystems.lambdaio.program import as_bytes, read_program
from lakeml.system.files import PathLike

__all__ = ["Drive", "Lambda", "build", "load"]

_SIDES = {side.name.lower(): side for side in abi.Side}


class _File(Protocol):
    def fileno(self) -> int: ...


def _integer(name: str, value: Any, maximum: int = abi.MAX_BYTES) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise LakemlError(f"{name} must be a whole number, not {value!r}") from None
    check_range(name, number, 0, maximum)
    return number


class Lambda:
    """A loaded program, which threads may share. ``sides`` counts its calls by where they ran."""

    def __init__(self, host: Any) -> None:
        self._host = host
        self._lock = threading.Lock()
        self.sides: Counter[str] = Counter()

    def __enter__(self) -> "Lambda":
        return self

    def __exit__(self, *error: object) -> None:
        self.unload()

    def unload(self) -> None:
        """Free the program. Leaving a ``with`` block does this too."""
        host, self._host = self._host, None
        if host:
            host.close()

    def _call(
        self, name: str, file: int | _File, input: object, offset: int, output: object, side: str
    ) -> int:
        if not self._host:
            raise LakemlError("the program has been unloaded")
        check_names("side", [side], _SIDES)
        # Flush a Python file's buffer, so that the program sees what the file's own reads would.
        getattr(file, "flush", tuple)()
        fd = _integer("descriptor", file.fileno() if hasattr(file, "fileno") else file, 2**31 - 1)
        offset = _integer("offset", offset, 2**63 - 1 - abi.MAX_BYTES)
        call: Callable[..., Outcome] = getattr(self._host, name)
        try:
            outcome = call(fd, input, offset, output, _SIDES[side])
        except OSError as error:
            raise call_error(error.errno or 0, str(error.strerror)) from error
        with self._lock:
            self.sides[outcome.side.name.lower()] += 1
        return outcome.r0

    def pread(
        self,
        file: int | _File,
        length: int,
        offset: int = 0,
        *,
        out_size: int | None = None,
        side: str = "auto",
        dtype: Any = None,
    ) -> Any:
        """Run the program on ``length`` bytes of a file, and return its output.

        The output is bytes, or a NumPy array if ``dtype`` is given. ``out_size`` limits its size,
        by default to ``length``. ``side`` is "auto", "kernel" or "device".
        """
        length = _integer("length", length)
        output = bytearray(length if out_size is None else _integer("out_size", out_size))
        result = memoryview(output)[: self._call("pread", file, length, offset, output, side)]
        if dtype is None:
            return bytes(result)
        import numpy as np

        if len(result) % np.dtype(dtype).itemsize:
            raise LakemlError(f"the output has {len(result)} bytes: no whole number of {dtype}")
        return np.frombuffer(result, dtype).copy()

    def pwrite(
        self,
        file: int | _File,
        data: object,
        offset: int = 0,
        *,
        out_size: int | None = None,
        side: str = "auto",
    ) -> int:
        """Run the program on ``data``, write its output to a file, and return the output's size."""
        input = as_bytes(data, "the data")
        size = _integer("the data's size", len(input))
        size = size if out_size is None else _integer("out_size", out_size)
        return self._call("pwrite", file, input, offset, size, side)


def build(source: PathLike, out: PathLike | None = None, flags: Sequence[str] = ()) -> Path:
    """Compile a C file as `lakeml sbpf build` does, and return the object file's path."""
    from lakeml.subsystems.lambdaio import compiler

    return compiler.build(source, out, flags)


def load(
    program: PathLike,
    constants: Mapping[str, object] | None = None,
    *,
    target: str = "local",
    budget: int = 0,
    period: int = abi.PERIOD,
    length: int = abi.LENGTH,
    drive: Drive | None = None,
) -> Lambda:
    """Load a program into the running kernel, or with target "none" into this process.

    ``constants`` sets its SBPF_CONSTANT variables. ``budget`` limits a run's backward jumps and
    calls; 0 means the default. In every ``period`` calls, the dispatcher times ``length`` on each
    side. ``drive`` gives target "none" a device.
    """
    check_names("target", [target], ("local", "none"))
    check_range("period", _integer("period", period, 2**30), 1, 2**30)
    check_range("length", _integer("length", length), 1, 1000)
    if drive and target != "none":
        raise LakemlError("drive= is for target none: with a kernel, run `lakeml sbpf device`")
    image = read_program(Path(program)).image(constants, _integer("budget", budget, 2**63 - 1))
    if target == "local":
        return Lambda(InKernel(image, period, length))
    from lakeml.subsystems.lambdaio.inprocess import InProcess

    return Lambda(InProcess(image, period, length, drive))
