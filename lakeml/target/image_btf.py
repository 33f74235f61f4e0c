"""Reads a guest kernel's type information (BTF) from its files, without booting it."""

import lzma
import mmap
import struct
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

from lakeml.system.files import cached, digest
from lakeml.target.guest_kernel import GuestKernel

# In an ELF64 header: e_shoff, e_shentsize, e_shnum and e_shstrndx.
_ELF_HEADER = struct.Struct("<40xQ10xHHH")
# In a section header: sh_name, sh_offset and sh_size.
_SECTION = struct.Struct("<I20xQQ")
# In a bzImage, by the x86 boot protocol: setup_sects, payload_offset and payload_length.
_SETUP_HEADER = struct.Struct("<497xB86xII")
_SECTOR_BYTES = 512
_UNREADABLE = (OSError, ValueError, IndexError, struct.error, lzma.LZMAError, zlib.error)


def _btf_section(elf: bytes | mmap.mmap) -> bytes:
    """Return the section .BTF of an ELF file, or no bytes if there is none."""
    if elf[:5] != b"\x7fELF\x02":
        return b""
    start, step, count, names = _ELF_HEADER.unpack_from(elf)
    sections = [_SECTION.unpack_from(elf, start + index * step) for index in range(count)]
    _, strings, _ = sections[names]
    for name, offset, size in sections:
        if elf[strings + name : strings + name + 5] == b".BTF\0":
            return elf[offset : offset + size]
    return b""


def _unpacked(image: bytes) -> bytes:
    """Return the ELF file in a bzImage, or no bytes if its compression is not a common one."""
    setup_sectors, offset, length = _SETUP_HEADER.unpack_from(image)
    payload = image[(setup_sectors + 1) * _SECTOR_BYTES + offset :][:length]
    if payload.startswith(b"\xfd7zXZ"):
        return lzma.LZMADecompressor().decompress(payload)
    if payload.startswith(b"\x1f\x8b"):
        return zlib.decompressobj(wbits=31).decompress(payload)
    if payload.startswith(b"\x28\xb5\x2f\xfd"):
        # The kernel's build appends the unpacked size, which zstd would refuse.
        return subprocess.run(["zstd", "-dc"], input=payload[:-4], capture_output=True).stdout
    return b""


def btf_of(kernel: GuestKernel) -> bytes:
    """Return the BTF that a kernel will have once it runs, or no bytes if it cannot be read."""
    with (
        suppress(*_UNREADABLE),
        (kernel.modules / "build/vmlinux").open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as elf,
    ):
        if btf := _btf_section(elf):
            return btf

    def extract(folder: Path) -> None:
        if not (btf := _btf_section(_unpacked(kernel.image.read_bytes()))):
            raise ValueError("the image has no BTF")
        (folder / "vmlinux.btf").write_bytes(btf)

    with suppress(*_UNREADABLE):
        status = kernel.image.stat()
        key = digest([], kernel.release, str(status.st_size), str(status.st_mtime_ns))
        return (cached(f"btf/{key}", extract) / "vmlinux.btf").read_bytes()
    return b""
