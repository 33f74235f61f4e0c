"""Temporary folders that are cleaned up even after their process is killed.

A process holds a lock on each of its folders, which the kernel drops however the process ends.
The next process to make a folder removes those that are not locked.
"""

import fcntl
import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

# Locks mean something only to the kernel that holds them, so a name says which boot made it.
_BOOT = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
_NAME = re.compile(r"\.lakeml-([0-9a-f]{8})-[0-9a-f]{12}\.tmp")
# A folder of another boot may be in use by a guest, or by a machine that shares the disk.
_FOREIGN_LIFETIME_S = 7 * 24 * 3600
_KEPT = "kept"
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class TemporaryFolder:
    """A new private folder in ``parent``, which is removed when the ``with`` block ends.

    ``index`` gets a link to it, by which it is found even if ``parent`` is never used again.
    """

    def __init__(self, parent: Path, index: Path) -> None:
        for place in {parent, index}:
            remove_abandoned(place)
        self.path, self._lock = _new_locked_folder(parent.absolute())
        self._link: Path | None = None
        # A guest cannot write to the index, and a full disk must not stop work elsewhere.
        with suppress(OSError):
            index.mkdir(parents=True, exist_ok=True)
            (index / self.path.name).symlink_to(self.path)
            self._link = index / self.path.name

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *error: object) -> None:
        self.remove()

    def remove(self) -> None:
        """Remove the folder, unless it has been kept or removed already."""
        if self._lock is not None:
            shutil.rmtree(self.path, ignore_errors=True)
            self._release()

    def keep(self) -> None:
        """Leave the folder in place. Its removal is then up to the caller."""
        (self.path / _KEPT).touch()
        self._release()

    def _release(self) -> None:
        if self._link:
            self._link.unlink(missing_ok=True)
        if self._lock is not None:
            os.close(self._lock)
        self._link = self._lock = None


def _new_locked_folder(parent: Path) -> tuple[Path, int | None]:
    while True:
        path = parent / f".lakeml-{_BOOT}-{uuid.uuid4().hex[:12]}.tmp"
        path.mkdir(mode=0o700)
        # Until it is locked, another process may take it for abandoned and remove it.
        with suppress(FileNotFoundError):
            lock = os.open(path, _OPEN_FOLDER)
            fcntl.flock(lock, fcntl.LOCK_SH)
            if path.exists():
                return path, lock
            os.close(lock)


def remove_abandoned(place: Path) -> None:
    """Remove this user's abandoned temporary folders that are in ``place``, or linked from it."""
    with suppress(OSError):
        for name in os.listdir(place):
            if parts := _NAME.fullmatch(name):
                with suppress(OSError):
                    _remove_if_abandoned(place / name, is_of_this_boot=parts[1] == _BOOT)


def _remove_if_abandoned(entry: Path, is_of_this_boot: bool) -> None:
    if entry.lstat().st_uid != os.geteuid():
        return
    if entry.is_symlink():
        folder = entry.readlink().with_name(entry.name)
        if folder.is_dir() and not folder.is_symlink():
            _remove_if_abandoned(folder, is_of_this_boot)
        if not folder.exists():
            entry.unlink()
        return
    # A file system that is mounted on the folder hides its lock.
    if os.path.ismount(entry):
        return
    lock = os.open(entry, _OPEN_FOLDER)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not (entry / _KEPT).exists() and (is_of_this_boot or _is_old(entry)):
            shutil.rmtree(entry)
    finally:
        os.close(lock)


def _is_old(folder: Path) -> bool:
    changed = max(path.lstat().st_mtime for path in (folder, *folder.iterdir()))
    return time.time() - changed > _FOREIGN_LIFETIME_S
