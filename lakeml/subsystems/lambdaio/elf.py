"""Links a BPF object file from clang into one block of code and one of read-only data."""

import io
import struct
from collections.abc import Iterator
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio.program import Program

_ENTRY = "compute"
_SIZE = abi.INSTRUCTION.size
# The relocation types: of a 64-bit load, of a pointer in data, and of a call.
_LOAD, _POINTER, _CALL = 1, 2, 10
_MAX_SECTIONS = 10_000


class _Linker:
    def __init__(self, elf: Any) -> None:
        if elf["e_machine"] != "EM_BPF" or not elf.little_endian:
            raise LakemlError("this is not a little-endian BPF object: use `lakeml sbpf build`")
        if elf.num_sections() > _MAX_SECTIONS:
            raise LakemlError(f"it has more than {_MAX_SECTIONS:,} sections")
        self._sections = list(elf.iter_sections())
        table = next((s for s in self._sections if s["sh_type"] == "SHT_SYMTAB"), None)
        self._symbols = list(table.iter_symbols()) if table else []
        self.code, self.data = bytearray(), bytearray()
        # Each section's offset in the linked code or data, by its index.
        self._in_code: dict[int, int] = {}
        self._in_data: dict[int, int] = {}
        for index, section in enumerate(self._sections):
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
                self._in_code[index] = self._append(self.code, section, abi.MAX_COUNT * _SIZE)
            elif section.name.startswith(".rodata"):
                self._in_data[index] = self._append(self.data, section, abi.MAX_DATA)
        for section in self._sections:
            if section["sh_type"] == "SHT_REL":
                self._relocate(section)

    def _append(self, linked: bytearray, section: Any, limit: int) -> int:
        linked.extend(bytes(-len(linked) % _SIZE))
        if len(linked) + section.data_size > limit:
            raise LakemlError("a program may have at most 8,192 instructions and 16 MiB of data")
        start = len(linked)
        linked.extend(section.data())
        return start

    def _address(self, symbol: Any, place: str) -> int:
        section = symbol["st_shndx"]
        if section in self._in_data:
            return int(abi.DATA_ADDRESS + self._in_data[section] + symbol["st_value"])
        if section == "SHN_UNDEF":
            raise LakemlError(f"{place}: {symbol.name} is not defined, and there is no library")
        name = symbol.name or self._sections[section].name
        if section in self._in_code:
            raise LakemlError(f"{place}: it takes the address of code, {name}: call it directly")
        raise LakemlError(f"{place}: {name} can be written: make it local, const or SBPF_CONSTANT")

    def _relocate_code(self, at: int, kind: int, symbol: Any) -> None:
        place = f"instruction {at // _SIZE}"
        (addend,) = struct.unpack_from("<i", self.code, at + 4)
        if kind == _CALL and symbol["st_shndx"] in self._in_code:
            target = (self._in_code[symbol["st_shndx"]] + symbol["st_value"]) // _SIZE + addend + 1
            struct.pack_into("<i", self.code, at + 4, target - at // _SIZE - 1)
            return
        address = self._address(symbol, place) + addend
        if kind != _LOAD:
            raise LakemlError(f"{place}: its relocation, of type {kind}, is unknown")
        struct.pack_into("<I", self.code, at + 4, address)

    def _relocate(self, table: Any) -> None:
        section = table["sh_info"]
        if section not in self._in_code and section not in self._in_data:
            return
        for entry in table.iter_relocations():
            symbol, kind = self._symbols[entry["r_info_sym"]], entry["r_info_type"]
            if section in self._in_code:
                self._relocate_code(self._in_code[section] + entry["r_offset"], kind, symbol)
                continue
            at = self._in_data[section] + entry["r_offset"]
            if kind != _POINTER:
                raise LakemlError(f"a relocation in the data, of type {kind}, is unknown")
            (addend,) = struct.unpack_from("<q", self.data, at)
            struct.pack_into("<q", self.data, at, self._address(symbol, "the data") + addend)

    def _defined(self, kind: str, starts: dict[int, int]) -> Iterator[tuple[Any, int]]:
        for symbol in self._symbols:
            if symbol["st_info"]["type"] == kind and symbol["st_shndx"] in starts:
                yield symbol, starts[symbol["st_shndx"]] + symbol["st_value"]

    def entry(self) -> int:
        functions = {
            symbol.name: at // _SIZE
            for symbol, at in self._defined("STT_FUNC", self._in_code)
            if symbol["st_info"]["bind"] != "STB_LOCAL" or symbol.name == _ENTRY
        }
        if _ENTRY not in functions and len(functions) > 1:
            raise LakemlError(f"there are several functions: name the function to run {_ENTRY}")
        return functions.get(_ENTRY, min(functions.values(), default=0))

    def constants(self) -> dict[str, tuple[int, int]]:
        return {
            symbol.name: (at, symbol["st_size"])
            for symbol, at in self._defined("STT_OBJECT", self._in_data)
            if "." not in symbol.name and 0 < symbol["st_size"] <= len(self.data) - at
        }


def link(content: bytes) -> Program:
    """Link the contents of an ELF object file into a program."""
    try:
        linker = _Linker(ELFFile(io.BytesIO(content)))
        program = Program(
            bytes(linker.code), linker.entry(), bytes(linker.data), linker.constants()
        )
        program.image()
    except (
        *(ELFError, ConstructError, struct.error, AssertionError),
        *(ArithmeticError, LookupError, TypeError, ValueError),
    ) as error:
        raise LakemlError("the object file is damaged: build it again") from error
    return program
