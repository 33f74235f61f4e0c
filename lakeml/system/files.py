"""Locates lakeml's files and cache, and writes files atomically."""

import errno
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lakeml.errors import LakemlError, check_known
from lakeml.system.temporary import TemporaryFolder

PathLike = str | os.PathLike[str]

PACKAGE = Path(__file__).parents[1]
# The only Python that sees the distribution's bcc.
SYSTEM_PYTHON = "/usr/bin/python3"
# lakeml's cache on a machine that is reached by ssh.
REMOTE_CACHE = Path("/var/cache/lakeml")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# This environment variable is set for every program that lakeml runs in a guest.
IN_GUEST = "LAKEML_IN_GUEST"
_COMPLETE = ".complete"
_MAKE_ROOM = "free some space, or set LAKEML_CACHE to a folder on another disk"


def bundled_trace(name: str) -> Path:
    """Return the path of a trace that ships with lakeml, such as ``"sched-6.12"``."""
    traces = {path.stem: path for path in (PACKAGE / "traces").glob("*.parquet")}
    check_known("bundled trace", name, traces)
    return traces[name]


def cache_dir() -> Path:
    """Return the folder for downloads and builds, which LAKEML_CACHE overrides."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("LAKEML_CACHE") or Path(home, "lakeml")).absolute()


def search_path() -> str:
    """Return PATH with the sbin folders, which Debian leaves out for ordinary users."""
    return os.pathsep.join(filter(None, [os.environ.get("PATH"), SYSTEM_PATH]))


def run_tool(*argv: PathLike, failure: str, cwd: Path | None = None) -> str:
    """Run a program and return its output. If it fails, raise with the message ``failure``."""
    env = os.environ | {"PATH": search_path(), "LC_ALL": "C", "MAKEFLAGS": ""}
    try:
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    except FileNotFoundError:
        raise LakemlError(f"{argv[0]} is not installed: run `lakeml doctor`") from None
    if done.returncode:
        raise LakemlError(failure, log=(done.stdout + done.stderr)[-4000:])
    return done.stdout


def check_writable(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Raise if a file cannot be written here, or would replace an input. Call it before work."""
    path = Path(path)
    if path.resolve() in (Path(source).resolve() for source in inputs):
        raise LakemlError(f"{path}: the output would replace an input: name another file")
    if path.exists() and not path.is_file():
        raise LakemlError(f"{path}: is a folder or a device: name a file")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise LakemlError(f"{path}: cannot write into {folder}: choose another place")


def temporary_folder(parent: PathLike | None = None) -> TemporaryFolder:
    """Make a folder in ``parent``, by default the system's. All temporary files belong in one."""
    return TemporaryFolder(Path(parent or tempfile.gettempdir()), index=cache_dir())


def temporary_beside(path: PathLike) -> TemporaryFolder:
    """Make a temporary folder from which a file can be renamed to ``path``."""
    check_writable(path)
    folder = Path(path).resolve().parent
    folder.mkdir(parents=True, exist_ok=True)
    return temporary_folder(folder)


def commit(temporary: Path, path: PathLike) -> None:
    """Flush a temporary file to disk, and rename it to ``path``."""
    with temporary.open("rb") as file:
        os.fsync(file.fileno())
    temporary.replace(Path(path).resolve())


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file name, which is renamed to ``path`` if the `with` block succeeds."""
    try:
        with temporary_beside(path) as folder:
            yield folder / "draft"
            commit(folder / "draft", path)
    except OSError as error:
        # A failed write names no file.
        error.filename = error.filename or (error.strerror and str(path))
        raise


def write_text(path: PathLike, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def read_record(path: PathLike, text: str | bytes, kind: str, newest: int) -> dict[str, Any]:
    """Parse a stored JSON object. Raise if it is damaged, or its ``format`` is too new."""
    try:
        record: dict[str, Any] = json.loads(text)
        is_newer = record.get("format", newest) > newest
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise LakemlError(f"{path}: is damaged: {error}") from error
    if is_newer:
        raise LakemlError(f"{path}: {kind} format {record['format']} needs a newer lakeml")
    return record


def digest(files: Iterable[Path], *extra: str) -> str:
    """Return a short hash of the files' names and contents, and of the extra strings."""
    hasher = hashlib.sha256(repr(extra).encode())
    for path in sorted(files):
        hasher.update(path.name.encode() + path.read_bytes())
    return hasher.hexdigest()[:12]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold an exclusive inter-process lock on ``path`` for a `with` block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """Return the cache folder ``name``. ``build`` fills it once, even among parallel commands."""
    folder = cache_dir() / name
    if not folder.exists():
        with locked(folder):
            if not folder.exists():
                with temporary_folder(folder.parent) as temporary:
                    (draft := temporary / "draft").mkdir()
                    build(draft)
                    draft.rename(folder)
    return folder


def is_cached_in_place(folder: Path) -> bool:
    """Return whether ``cached_in_place`` has finished ``folder``, under this very path."""
    marker = folder / _COMPLETE
    return marker.exists() and marker.read_bytes() == bytes(folder)


def cached_in_place(folder: Path, build: Callable[[Path], None]) -> Path:
    """Fill a folder once as ``cached`` does, for contents that refer to their own path."""
    if is_cached_in_place(folder):
        return folder
    check_buildable(folder)
    if IN_GUEST in os.environ:
        raise LakemlError(f"a guest cannot fetch {folder.name}: run `lakeml setup` on the host")
    with locked(folder):
        if not is_cached_in_place(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                build(folder)
            except BaseException as error:
                shutil.rmtree(folder, ignore_errors=True)
                if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                    raise LakemlError(f"the disk of {folder} is full: {_MAKE_ROOM}") from error
                raise
            (folder / _COMPLETE).write_bytes(bytes(folder))
    return folder


def check_buildable(folder: Path) -> None:
    """Raise unless make, the kernel's build and the dynamic loader can all work in ``folder``."""
    if re.search(r"[\s:#$%]", str(folder)):
        raise LakemlError(
            f"{folder}: the kernel's build cannot work in a path with a space or one of "
            "':#$%': set LAKEML_CACHE to another folder"
        )


def check_free_space(
    folder: Path, needed_bytes: int, subject: str, remedy: str = _MAKE_ROOM
) -> None:
    """Raise unless the folder's disk has this much free space."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if (free := shutil.disk_usage(existing).free) < needed_bytes:
        raise LakemlError(
            f"there is too little disk for {subject}: it needs {needed_bytes / 1e6:,.0f} MB in "
            f"{folder}, which has {free / 1e6:,.0f} MB free: {remedy}"
        )


def compiled(source: Path) -> Path:
    """Compile one C file into the cache, which a guest can see, and return the program's path."""

    def build(folder: Path) -> None:
        command = ("gcc", "-O2", "-pthread", source, "-o", folder / source.stem)
        run_tool(*command, failure=f"{source.name} does not build")

    return cached(f"{source.stem}/{digest([source])}", build) / source.stem
