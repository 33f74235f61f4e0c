"""λ-IO's calls. The names in ``__all__`` are public; see docs/reference/lambda.md."""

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
from lakeml.subsystems.lambdaio.machine import Outcome, failure
from lakeml.subsystems.lambdaio.module import InKernel
from lakeml.subsystems.lambdaio.program import as_bytes, read_program
from lakeml.system.files import PathLike

__all__ = ["Drive", "Lambda", "build", "load"]

_SIDES = {side.name.lower(): side for side in abi.Side}


class _File(Protocol):
    def fileno(self) -> int: ...


def _whole(name: str, value: Any, most: int = abi.MAX_BYTES) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise LakemlError(f"{name} must be a whole number, not {value!r}") from None
    check_range(name, number, 0, most)
    return number


class Lambda:
    """A loaded program, which threads may share. ``sides`` counts where its calls ran."""

    def __init__(self, host: Any) -> None:
        self._host = host
        self._lock = threading.Lock()
        self.sides: Counter[str] = Counter()

    def __enter__(self) -> "Lambda":
        return self

    def __exit__(self, *error: object) -> None:
        self.unload()

    def unload(self) -> None:
        host, self._host = self._host, None
        if host:
            host.close()

    def _call(
        self, name: str, file: int | _File, input: object, offset: int, output: object, side: str
    ) -> int:
        if not self._host:
            raise LakemlError("the program has been unloaded")
        check_names("side", [side], _SIDES)
        # What a Python file still holds is written first, as its own reads would see it.
        getattr(file, "flush", tuple)()
        fd = file.fileno() if hasattr(file, "fileno") else _whole("the descriptor", file, 2**31 - 1)
        offset = _whole("offset", offset, 2**63 - 1 - abi.MAX_BYTES)
        call: Callable[..., Outcome] = getattr(self._host, name)
        try:
            outcome = call(fd, input, offset, output, _SIDES[side])
        except OSError as error:
            raise failure(error.errno or 0, str(error.strerror)) from error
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
        """The program's output for that part of the file: bytes, or with ``dtype`` an array."""
        length = _whole("length", length)
        output = bytearray(length if out_size is None else _whole("out_size", out_size))
        made = memoryview(output)[: self._call("pread", file, length, offset, output, side)]
        if dtype is None:
            return bytes(made)
        import numpy as np

        if len(made) % np.dtype(dtype).itemsize:
            raise LakemlError(f"the output has {len(made)} bytes: no whole number of {dtype}")
        return np.frombuffer(made, dtype).copy()

    def pwrite(
        self,
        file: int | _File,
        data: object,
        offset: int = 0,
        *,
        out_size: int | None = None,
        side: str = "auto",
    ) -> int:
        """Write the program's output for ``data``. Returns its size."""
        input = as_bytes(data, "the data")
        size = _whole("the data's size", len(input))
        size = size if out_size is None else _whole("out_size", out_size)
        return self._call("pwrite", file, input, offset, size, side)


def build(source: PathLike, out: PathLike | None = None, flags: Sequence[str] = ()) -> Path:
    """As `lakeml sbpf build`. Returns the object file's path."""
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
    """Into the kernel that this process runs on, or with target "none" into this process."""
    check_names("target", [target], ("local", "none"))
    check_range("period", _whole("period", period, 2**30), 1, 2**30)
    check_range("length", _whole("length", length), 1, 1000)
    if drive and target != "none":
        raise LakemlError("drive= is for target none: with a kernel, run `lakeml sbpf device`")
    image = read_program(Path(program)).image(constants, _whole("budget", budget, 2**63 - 1))
    if target == "local":
        return Lambda(InKernel(image, period, length))
    from lakeml.subsystems.lambdaio.inprocess import InProcess

    return Lambda(InProcess(image, period, length, drive))
