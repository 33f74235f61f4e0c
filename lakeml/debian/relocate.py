"""Makes Debian's programs run from the cache, with Debian's libraries, on any distribution.

Each program is given the absolute path of the dynamic loader and of the libraries in its own root.
So it needs no chroot and no user namespace, which Ubuntu and most containers forbid, and it runs
in the same way on the host and in a guest.

The paths go into a new segment at the end of the file, and nothing that is there moves. patchelf
moves sections instead, which breaks Debian's Python and GCC. The layouts are those of elf(5).
"""

import os
import struct
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import BinaryIO

from lakeml.errors import LakemlError

LIBRARIES = "usr/lib/x86_64-linux-gnu"
_LOADER = f"{LIBRARIES}/ld-linux-x86-64.so.2"
_PAGE = 4096
# Of the file header: the magic number, class and byte order; e_machine, e_phoff and e_phnum.
_FILE_HEADER = struct.Struct("<6s12xH12xQ16xH")
_ELF64_LITTLE_ENDIAN, _EM_X86_64 = b"\x7fELF\2\1", 62
_SEGMENT = struct.Struct("<IIQQQQQQ")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_NOTE = 1, 2, 3, 4
_PF_R = 4
_DT_STRTAB, _DT_RPATH, _DT_DEBUG, _DT_RUNPATH = 5, 15, 21, 29


@dataclass
class _Segment:
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _write(file: BinaryIO, offset: int, data: bytes) -> None:
    file.seek(offset)
    file.write(data)


def _page_after(position: int) -> int:
    return -(-position // _PAGE) * _PAGE


def _string_at(file: BinaryIO, segments: list[_Segment], address: int) -> str:
    loads = [load for load in segments if load.type == _PT_LOAD and load.address <= address]
    text = _read(file, address - loads[-1].address + loads[-1].offset, _PAGE)
    return os.fsdecode(text.partition(b"\0")[0])


def _relocate(file: BinaryIO, root: Path) -> None:
    header = file.read(_FILE_HEADER.size).ljust(_FILE_HEADER.size)
    magic, machine, table_offset, count = _FILE_HEADER.unpack(header)
    if (magic, machine) != (_ELF64_LITTLE_ENDIAN, _EM_X86_64):
        return
    table = _read(file, table_offset, count * _SEGMENT.size)
    segments = [_Segment(*fields) for fields in _SEGMENT.iter_unpack(table)]
    by_type = {segment.type: segment for segment in segments}
    if not (dynamic := by_type.get(_PT_DYNAMIC)):
        return
    entries = list(_DYNAMIC_ENTRY.iter_unpack(_read(file, dynamic.offset, dynamic.file_size)))
    values = dict(entries)
    # A library inherits its program's DT_RPATH, unless it has a search path of its own. In a
    # program that has none, DT_RPATH takes the place of the entry that only debuggers read.
    is_program = _PT_INTERP in by_type and _DT_DEBUG in values
    replaceable = (_DT_RUNPATH, _DT_RPATH, *[_DT_DEBUG] * is_program)
    if not (tag := next(filter(values.__contains__, replaceable), None)):
        return
    if _PT_NOTE not in by_type:
        raise LakemlError(f"{file.name}: has no note segment to give up for its new paths")

    own = "" if tag == _DT_DEBUG else _string_at(file, segments, values[_DT_STRTAB] + values[tag])
    folders = [f"{root}{path}" if path.startswith("/") else path for path in own.split(":") if path]
    search_path = (
        os.fsencode(":".join([*folders, f"{root}/{LIBRARIES}", f"{root}/usr/lib"])) + b"\0"
    )
    loader = os.fsencode(root / _LOADER) + b"\0"
    offset, size = _page_after(file.seek(0, os.SEEK_END)), len(search_path + loader)
    address = _page_after(max(segment.address + segment.memory_size for segment in segments))
    _write(file, offset, search_path + loader)

    # Loadable segments must be listed by rising address, so the new one comes last.
    segments.remove(by_type[_PT_NOTE])
    segments.append(_Segment(_PT_LOAD, _PF_R, offset, address, address, size, size, _PAGE))
    if is_program:
        interpreter = by_type[_PT_INTERP]
        interpreter.offset = offset + len(search_path)
        interpreter.address = interpreter.physical_address = address + len(search_path)
        interpreter.file_size = interpreter.memory_size = len(loader)
    _write(file, table_offset, b"".join(_SEGMENT.pack(*astuple(segment)) for segment in segments))
    place = dynamic.offset + _DYNAMIC_ENTRY.size * entries.index((tag, values[tag]))
    _write(file, place, _DYNAMIC_ENTRY.pack(_DT_RPATH, address - values[_DT_STRTAB]))


def relocate(files: Iterable[Path], root: Path) -> None:
    """Link the programs and libraries among ``files`` to the loader and libraries in ``root``."""
    regular = (path for path in files if path.is_file() and not path.is_symlink())
    # A file with several hard links is changed once.
    for path in {path.stat().st_ino: path for path in regular}.values():
        with path.open("r+b") as file:
            _relocate(file, root)
