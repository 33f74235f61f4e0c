"""Loads and unloads modules, and remembers why one of lakeml's own is missing."""

import ctypes
import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.kernel.build import CORE
from lakeml.runner.call import Call
from lakeml.runner.klog import open_log, read_log
from lakeml.runner.libc import system_call
from lakeml.system.files import locked, run_tool, write_text

# The reason for each missing module. It lasts until the next boot, and anyone may read it.
MISSING = Path("/run/lakeml-missing-modules.json")
# For the build id of each of lakeml's modules that has been loaded, the digest of its sources.
_VERSIONS = Path("/run/lakeml-module-versions.json")


def is_loaded(module: str) -> bool:
    return Path("/sys/module", module.replace("-", "_")).exists()


def _build_id(module: str) -> bytes:
    """Return the ELF note with the linker's hash of a loaded module, or nothing."""
    note = Path("/sys/module", module, "notes/.note.gnu.build-id")
    return note.read_bytes() if note.exists() else b""


def _versions() -> dict[str, str]:
    return json.loads(_VERSIONS.read_text()) if _VERSIONS.exists() else {}


def loaded_version(module: str) -> str | None:
    """Return the digest of the sources of one of lakeml's modules, if a runner has loaded it."""
    return _versions().get(_build_id(module).hex())


def first_in_use(modules: list[str]) -> str | None:
    """Return the first of these modules that is in use by something outside the list, if any."""
    for module in (Path("/sys/module", name) for name in modules):
        holders = [holder for holder in (module / "holders").iterdir() if holder.name in modules]
        if int((module / "refcnt").read_text()) > len(holders):
            return module.name
    return None


def _unload(module: str) -> None:
    try:
        if is_loaded(module):
            system_call("delete_module", module.replace("-", "_").encode(), os.O_NONBLOCK)
    except OSError as error:
        raise LakemlError(
            f"cannot unload {module} ({error.strerror}): something still uses it"
        ) from error


def _insert(file: Path) -> str | None:
    image = file.read_bytes()
    needed = b"".join(re.findall(rb"\0depends=([\w,-]*)\0", image)).decode()
    for other in (name for name in needed.split(",") if name and not is_loaded(name)):
        run_tool("modprobe", other, failure=f"it needs the module {other}, which does not load")
    try:
        system_call("init_module", image, ctypes.c_ulong(len(image)), b"")
    except OSError as error:
        return error.strerror
    return None


def _load(call: Call, module: str, insert: Callable[[], str | None], keep: bool) -> str | None:
    """Load a module. Return None, or why it does not load, from its own log message if any."""
    log = open_log()
    try:
        if error := insert():
            logged = [text for _, text in read_log(log) if text.startswith(f"{module}: ")]
            logged = [text.partition(": ")[2] for text in logged if "taint" not in text]
            cause = logged[0] if logged else f"{error}; under Secure Boot a module must be signed"
            return f"it does not load ({cause})"
    except LakemlError as failure:
        return str(failure)
    finally:
        os.close(log)
    if not keep:
        call.cleanup.callback(_unload, module)
    return None


def missing(call: Call | None = None) -> dict[str, str]:
    """Return the reason for each of lakeml's modules that has failed to build or to load."""
    reasons = json.loads(MISSING.read_text()) if MISSING.exists() else {}
    return {module: reason for module, reason in reasons.items() if not is_loaded(module)}


def load_each(
    call: Call, modules: list[str], insert: Callable[[str], str | None], keep: bool, version: str
) -> None:
    """Load those of lakeml's modules that can be loaded, and record why the others cannot.

    ``insert`` returns the kernel's error, or raises if there is no module to insert.
    """
    with locked(MISSING):
        reasons = before = missing()
        loaded = {}
        for module in modules:
            if not is_loaded(module):
                reason = _load(call, module, partial(insert, module), keep)
                reasons = reasons | {module: reason or ""}
                if not reason:
                    loaded[_build_id(module).hex()] = version
                elif module == CORE:
                    break
        if loaded:
            write_text(_VERSIONS, json.dumps(_versions() | loaded))
        reasons = {module: reason for module, reason in reasons.items() if reason}
        if reasons != before or MISSING.exists():
            write_text(MISSING, json.dumps(reasons))
            MISSING.chmod(0o644)


def load_ours(
    call: Call,
    modules: list[str],
    files: list[str],
    failures: dict[str, str],
    keep: bool,
    version: str,
) -> None:
    """Load lakeml's modules from their built ``files``. ``failures`` says why others have none."""
    by_name = {Path(file).stem: Path(file) for file in files}

    def insert(module: str) -> str | None:
        if module not in by_name:
            raise LakemlError(failures[module])
        return _insert(by_name[module])

    load_each(call, modules, insert, keep, version)


def load_users(call: Call, files: list[str]) -> list[str]:
    """Load a user's modules, and return those of which another build had to be unloaded first."""
    modules = {Path(file).stem.replace("-", "_"): Path(file) for file in files}
    loaded = [module for module in modules if is_loaded(module)]
    is_stale = not all(_is_loaded_from(module, modules[module]) for module in loaded)
    # They may depend on each other, so one that is stale takes the others with it.
    replaced = loaded if is_stale else []
    try:
        unload(call, replaced)
    except LakemlError as error:
        raise LakemlError(
            f"another build is loaded, and this run would measure it: {error}"
        ) from error
    for module, file in modules.items():
        insert, keep = partial(_insert, file), module in replaced
        if not is_loaded(module) and (reason := _load(call, module, insert, keep)):
            raise LakemlError(f"{file}: {reason}")
    return replaced


def _is_loaded_from(module: str, file: Path) -> bool:
    build_id = _build_id(module)
    return bool(build_id) and build_id in file.read_bytes()


def unload(call: Call, modules: list[str]) -> None:
    for module in reversed(modules):
        _unload(module)
