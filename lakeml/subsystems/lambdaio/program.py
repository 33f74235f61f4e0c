"""Reads program files, and packs them into the image that the module and the device load."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lakeml.config.schema import check_range
from lakeml.errors import LakemlError, suggest
from lakeml.subsystems.lambdaio import abi


def as_bytes(data: object, what: str) -> memoryview:
    """Return a buffer's contents as bytes. ``what`` names it in errors."""
    try:
        view = memoryview(data)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        kind = type(data).__name__
        raise LakemlError(f"{what} must be bytes or a NumPy array, not {kind}") from None
    if getattr(getattr(data, "dtype", None), "hasobject", False):
        raise LakemlError(f"{what} holds Python objects: give it a numeric dtype")
    return view if isinstance(data, bytes) else memoryview(view.tobytes())


def read_limited(path: Path) -> bytes:
    """Read a whole file, or raise if it is larger than ``abi.MAX_BYTES``."""
    with path.open("rb") as file:
        content = file.read(abi.MAX_BYTES + 1)
    if len(content) > abi.MAX_BYTES:
        raise LakemlError(f"{path}: is larger than the limit of {abi.MAX_BYTES >> 20} MiB")
    return content


def _constant(name: str, value: object, size: int) -> bytes:
    if isinstance(value, int):
        if size > 8:
            raise LakemlError(f"constant {name} has {size} bytes: give bytes or an array")
        check_range(f"constant {name}", value, -(1 << 8 * size - 1), (1 << 8 * size) - 1)
        return value.to_bytes(size, "little", signed=value < 0)
    data = value.encode() if isinstance(value, str) else as_bytes(value, f"constant {name}")
    if len(data) > size:
        raise LakemlError(f"constant {name} has {size} bytes, and its value has {len(data)}")
    return bytes(data).ljust(size, b"\0")


@dataclass(frozen=True)
class Program:
    """A linked program: its instructions, its entry point and its read-only data."""

    code: bytes
    entry: int = 0
    data: bytes = b""
    # Each constant's offset and size in ``data``.
    constants: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    budget: int = 0
    # The input memory of a conformance test.
    memory: bytes = b""

    def image(self, constants: Mapping[str, object] | None = None, budget: int = 0) -> bytes:
        """Return the loadable image, with these constants and this budget set."""
        check_range("the budget", budget, 0, 2**63 - 1)
        data = bytearray(self.data)
        for name, value in (constants or {}).items():
            if name not in self.constants:
                known = suggest(name, self.constants) if self.constants else "it has none to set"
                raise LakemlError(f"the program has no constant {name!r}: {known}")
            offset, size = self.constants[name]
            data[offset : offset + size] = _constant(name, value, size)
        count = len(self.code) // abi.INSTRUCTION.size
        header = (abi.MAGIC, abi.VERSION, count, self.entry, len(data), budget or self.budget)
        return abi.IMAGE.pack(*header) + self.code + data


def _from_image(content: bytes) -> Program:
    header = content[: abi.IMAGE.size].ljust(abi.IMAGE.size, b"\0")
    _, version, count, entry, data_size, budget = abi.IMAGE.unpack(header)
    code_end = abi.IMAGE.size + count * abi.INSTRUCTION.size
    if version > abi.VERSION:
        raise LakemlError(f"the image has version {version}: upgrade lakeml")
    if len(content) != code_end + data_size:
        raise LakemlError("the image is cut short or damaged: pack it again")
    return Program(content[abi.IMAGE.size : code_end], entry, content[code_end:], budget=budget)


def read_program(path: Path) -> Program:
    """Read an object file, an image, or a test in the bpf_conformance suite's text format."""
    content = read_limited(path)
    try:
        if content.startswith(b"\x7fELF"):
            from lakeml.subsystems.lambdaio.elf import link

            return link(content)
        if content.startswith(abi.MAGIC.to_bytes(4, "little")):
            return _from_image(content)
        if path.suffix == ".c":
            raise LakemlError("this is C: compile it with `lakeml sbpf build`")
        from lakeml.subsystems.lambdaio.assembler import read_test

        return read_test(content.decode("utf-8-sig", errors="replace"))
    except LakemlError as error:
        raise LakemlError(f"{path}: {error}") from error
