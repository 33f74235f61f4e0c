"""Unpacks .deb files into a folder of the cache. No maintainer script is run."""

import gzip
import io
import lzma
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from lakeml.debian.archive import Package
from lakeml.errors import LakemlError
from lakeml.system.files import check_free_space
from lakeml.ui.progress import step

_AR_MAGIC, _AR_HEADER_BYTES = b"!<arch>\n", 60
_UNWANTED = tuple(f"usr/share/{name}/" for name in ("doc", "man", "info", "locale", "lintian"))
_DOWNLOAD_THREADS = 6


def decompressed(name: str, data: bytes) -> bytes:
    """Decompress the contents of a file as the suffix of its name says."""
    if name.endswith(".zst"):
        import pyarrow

        return bytes(pyarrow.input_stream(pyarrow.py_buffer(data), compression="zstd").read())
    if name.endswith(".gz"):
        return gzip.decompress(data)
    return lzma.decompress(data) if name.endswith(".xz") else data


def _data_archive(deb: Path) -> bytes:
    """Return the tar archive of a package's files. A .deb file is an ar archive that holds it."""
    with deb.open("rb") as file:
        if file.read(len(_AR_MAGIC)) == _AR_MAGIC:
            while header := file.read(_AR_HEADER_BYTES):
                name, size = header[:16].decode().rstrip(" /"), int(header[48:58])
                if name.startswith("data.tar"):
                    if len(data := file.read(size)) < size:
                        raise ValueError("it is cut short")
                    return decompressed(name, data)
                file.seek(size + size % 2, os.SEEK_CUR)
    raise ValueError("it holds no files")


def _members(archive: tarfile.TarFile, root: Path) -> Iterator[tarfile.TarInfo]:
    """Yield the files to extract, with absolute links changed so that they stay under ``root``."""
    for member in archive:
        name = member.name.removeprefix("./")
        if member.isdev() or f"{name}/".startswith(_UNWANTED):
            continue
        # A link is replaced, and only its folder is followed. Anything else is written through.
        written = [(root / name).parent if member.issym() else root / name]
        written += [root / member.linkname] * member.islnk()
        if not all(path.resolve().is_relative_to(root) for path in written):
            raise ValueError(f"{name} would lie outside the folder that it is unpacked into")
        if member.issym() and PurePosixPath(member.linkname).is_absolute():
            member.linkname = f"{root}{member.linkname}"
        member.mode = member.mode & 0o755 | 0o644
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        yield member


def _unpack(deb: Path, root: Path) -> None:
    try:
        with tarfile.open(fileobj=io.BytesIO(_data_archive(deb))) as archive:
            archive.extraction_filter = lambda member, path: member  # _members() has checked it.
            archive.extractall(root, _members(archive, root))
    except (ValueError, EOFError, lzma.LZMAError, zlib.error, tarfile.TarError) as error:
        raise LakemlError(
            f"{deb}: is not a whole Debian package ({error}): fetch it again"
        ) from None


def _merge_usr(root: Path) -> None:
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")


def unpack_files(debs: Sequence[Path], root: Path) -> None:
    """Unpack .deb files into the empty folder ``root``, which gets a merged /usr."""
    _merge_usr(root)
    for deb in debs:
        _unpack(deb, root)


def fetch_and_unpack(subject: str, packages: Sequence[Package], root: Path) -> None:
    """Download packages, and unpack them into the empty folder ``root``."""
    download_bytes = sum(package.download_bytes for package in packages)
    unpacked_bytes = sum(package.unpacked_bytes for package in packages)
    check_free_space(root, download_bytes + unpacked_bytes, subject)
    # Beside the root, which is emptied before the next try.
    downloads = root.with_name(f"{root.name}.downloads")
    _merge_usr(root)

    def install(package: Package) -> None:
        _unpack(package.download(downloads), root)

    pool = ThreadPoolExecutor(_DOWNLOAD_THREADS)
    try:
        with step(f"Fetching {subject} ({download_bytes / 1e6:.0f} MB)") as show:
            largest_first = sorted(packages, key=lambda package: -package.download_bytes)
            for count, _ in enumerate(pool.map(install, largest_first), 1):
                show(f"{count} of {len(packages)} packages")
    finally:
        pool.shutdown(cancel_futures=True)
    shutil.rmtree(downloads)
