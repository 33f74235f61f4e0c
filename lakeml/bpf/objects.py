"""Reads what lakeml needs to know from a compiled BPF program."""

import io
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from lakeml.collect.btf import Btf, Kind
from lakeml.errors import LakemlError, suggest
from lakeml.kernel.bpf_slot import BPF_SLOT, SECTION, Declaration

_VARIABLE_SECTIONS = (".bss", ".data", ".rodata")


@dataclass(frozen=True)
class Variable:
    """Where a global integer lies."""

    section: str
    offset: int
    size: int
    is_signed: bool


class BpfObject:
    """A compiled BPF policy.

    Attributes:
        source: The file that it was compiled from.
        image: The contents of the object file.
        declarations: The slots that it declares with ``LAKEML_SLOT``.
        is_scheduler: Whether it defines a ``struct sched_ext_ops``.
    """

    def __init__(self, source: Path, image: bytes) -> None:
        self.source, self.image = source, image
        self._elf = ELFFile(io.BytesIO(image))
        declared = self._contents(SECTION)
        self.declarations = [
            Declaration.unpack(declared[start : start + BPF_SLOT.size])
            for start in range(0, len(declared), BPF_SLOT.size)
        ]
        sections = list(self._elf.iter_sections())
        symbols = self._elf.get_section_by_name(".symtab")
        self._symbols = {
            symbol.name: (sections[symbol["st_shndx"]].name, symbol["st_value"])
            for symbol in symbols.iter_symbols()  # type: ignore[union-attr]
            if symbol["st_info"]["type"] == "STT_OBJECT" and isinstance(symbol["st_shndx"], int)
        }
        if not any(section["sh_size"] and section["sh_flags"] & 4 for section in sections):
            raise LakemlError(f'{source}: has no BPF program: mark a function with SEC("...")')
        self._btf = Btf(self._contents(".BTF"))
        struct_ops = [
            name for name, (section, _) in self._symbols.items() if ".struct_ops" in section
        ]
        for name in struct_ops:
            if not self._symbols[name][0].endswith(".link"):
                raise LakemlError(
                    f'{source}: put {name} into SEC(".struct_ops.link"), '
                    "or it would stay attached after a crash"
                )
        types = [self._btf.find(name, Kind.VAR) for name in struct_ops]
        self.is_scheduler = any(
            type and type.target.name.startswith("sched_ext_ops") for type in types
        )

    def _contents(self, name: str) -> bytes:
        section = self._elf.get_section_by_name(name)
        return bytes(section.data()) if section else b""

    def variable(self, name: str) -> Variable:
        """Return the place of a global integer variable."""
        integers = {
            symbol: Variable(section, offset, type.target.size, type.target.is_signed)
            for symbol, (section, offset) in self._symbols.items()
            if section.startswith(_VARIABLE_SECTIONS)
            and (type := self._btf.find(symbol, Kind.VAR))
            and type.target.is_scalar
        }
        if name not in integers:
            hint = f": {suggest(name, integers)}" if integers else ""
            raise LakemlError(f"{self.source}: has no global integer {name!r}{hint}")
        return integers[name]
