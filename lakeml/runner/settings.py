"""Changes files under /proc/sys and /sys, and changes them back."""

import glob
import json
import os
from contextlib import suppress
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.runner.call import Call

# Settings can outlive the runner, as a hook's mode does, so the old values wait in files.
_SAVED = Path("/run/lakeml")


def _saved_file(owner: str) -> Path:
    return _SAVED / f"{owner.encode().hex()}.json"


def _restore(owner: str) -> None:
    file = _saved_file(owner)
    if file.exists():
        for path, value in reversed(json.loads(file.read_text()).items()):
            # CPU hotplug takes the files of scheduler domains away.
            with suppress(FileNotFoundError):
                Path(path).write_text(value)
        file.unlink()


def apply(call: Call, owner: str, values: dict[str, str], keep: bool) -> None:
    """Write ``values``, whose keys are glob patterns, in order."""
    file = _saved_file(owner)
    saved = json.loads(file.read_text()) if file.exists() else {}
    _SAVED.mkdir(exist_ok=True)
    if not keep:
        call.cleanup.callback(_restore, owner)
    for pattern, value in values.items():
        paths = sorted(glob.glob(pattern))
        if not paths:
            raise LakemlError(
                f"{pattern}: this kernel has no such setting: drop it from the config"
            )
        for path in paths:
            if not os.path.realpath(path).startswith(("/proc/sys/", "/sys/")):
                raise LakemlError(f"{path}: a setting must be under /proc/sys or /sys")
            try:
                saved.setdefault(path, Path(path).read_text())
                file.write_text(json.dumps(saved))
                Path(path).write_text(value)
            except OSError as error:
                raise LakemlError(f"{path}: cannot set it to {value}: {error.strerror}") from error


def restore(call: Call, owner: str) -> None:
    _restore(owner)
