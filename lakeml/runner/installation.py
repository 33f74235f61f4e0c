"""Installs and removes the modules through DKMS, and the unit that restores slots at boot."""

import os
import re
import shutil
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.kernel.build import CORE, RULED_OUT, module_names, sources
from lakeml.kernel.headers import check_headers, running_headers
from lakeml.runner import machine, saved, settings
from lakeml.runner.call import Call
from lakeml.runner.modules import first_in_use, is_loaded, load_each, missing, unload
from lakeml.system import packages
from lakeml.system.files import REMOTE_CACHE, SYSTEM_PYTHON, digest, replacing, run_tool, write_text
from lakeml.ui.progress import note

_SOURCES = Path("/usr/src")
_PROGRAM = Path("/usr/local/lib/lakeml/runner.zip")
_UNIT = Path("/etc/systemd/system/lakeml.service")
_DKMS_FAILED = "DKMS failed: see its output above"
_UNIT_TEXT = f"""\
[Unit]
Description=lakeml's modules, models and modes
After=local-fs.target sys-kernel-debug.mount

[Service]
Type=oneshot
RemainAfterExit=yes
# `python -m` imports from the working folder too, so that must be one of ours.
WorkingDirectory={_PROGRAM.parent}
Environment=PYTHONPATH={_PROGRAM}
ExecStart={SYSTEM_PYTHON} -s -m lakeml.deploy.boot start
ExecStop={SYSTEM_PYTHON} -s -m lakeml.deploy.boot stop

[Install]
WantedBy=multi-user.target
"""


def write_package(source: Path, root: Path) -> str:
    """Write the sources under ``root`` as a DKMS package, and return its version."""
    version = digest(sources(source))
    folder = root / f"lakeml-{version}"
    names = module_names(source)
    script = f"$dkms_tree/lakeml/{version}/build/dkms-build.sh"
    lines = [
        "PACKAGE_NAME=lakeml",
        f"PACKAGE_VERSION={version}",
        "AUTOINSTALL=yes",
        f'MAKE[0]="sh {script} $kernel_source_dir {" ".join(names)}"',
        "CLEAN=true",
    ]
    for index, name in enumerate(names):
        lines += [f"BUILT_MODULE_NAME[{index}]={name}", f"DEST_MODULE_LOCATION[{index}]=/updates"]
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    write_text(folder / "dkms.conf", "\n".join([*lines, ""]))
    return version


def _packages() -> dict[str, Path]:
    """Return the folder of each DKMS package of lakeml, by version. A git checkout is skipped."""
    folders = (path.parent for path in _SOURCES.glob(f"lakeml-{'[0-9a-f]' * 12}/dkms.conf"))
    return {path.name.removeprefix("lakeml-"): path for path in folders}


def _remove_package(version: str) -> None:
    name = f"lakeml/{version}"
    if run_tool("dkms", "status", name, failure="`dkms status` failed"):
        run_tool("dkms", "remove", name, "--all", failure=f"DKMS cannot remove {name}")
    shutil.rmtree(_packages()[version])


def _systemctl(*arguments: str, if_booted: bool = False) -> None:
    if not if_booted or Path("/run/systemd/system").exists():
        run_tool("systemctl", *arguments, failure=f"`systemctl {' '.join(arguments)}` failed")


def _loaded_modules() -> list[str]:
    """Return lakeml's modules that are loaded, each after those that it needs."""
    names = re.findall(r"^lakeml(?:_\w+)?\b", Path("/proc/modules").read_text(), re.MULTILINE)
    return names[::-1]


def _placeholder_reason(module: str | Path) -> str | None:
    """Return why DKMS has only a placeholder for a module or a file, or None if it is real."""
    failure = "DKMS has not built it for this kernel: install its headers, then `lakeml install`"
    fields = run_tool("modinfo", module, failure=failure)
    if not (placeholder := re.search(r"^lakeml_placeholder: *(.*)", fields, re.MULTILINE)):
        return None
    return f"it does not build ({placeholder[1]})" if placeholder[1] else RULED_OUT


def _modprobe(module: str) -> str | None:
    """Load an installed module, and return the kernel's error. Raise if it is a placeholder."""
    if reason := _placeholder_reason(module):
        raise LakemlError(reason)
    try:
        run_tool("modprobe", module, failure="modprobe failed")
    except LakemlError as error:
        return error.log.strip().rpartition(": ")[2]
    return None


def load(call: Call, version: str | None, keep: bool, modules: list[str] | None = None) -> bool:
    """Load the named modules from the installation, or all of them.

    Return False if ``version`` is not installed. Without a version, any installed one will do.
    """
    packages = _packages()
    if not _UNIT.exists() or not (folder := packages.get(version or next(iter(packages), ""))):
        return False
    if not version and not is_loaded(CORE):
        # DKMS has not built for a kernel that was present, but not running, at the installation.
        name = folder.name.replace("-", "/")
        run_tool("dkms", "install", name, "-k", os.uname().release, failure=_DKMS_FAILED)
    version = folder.name.removeprefix("lakeml-")
    load_each(call, modules or module_names(folder), _modprobe, keep, version)
    return True


def _placeholders(name: str, release: str) -> list[str]:
    """Return the modules for which DKMS's build for a kernel has only a placeholder."""

    def is_placeholder(file: Path) -> bool:
        try:
            return bool(_placeholder_reason(file))
        except LakemlError:  # The file is empty where not even a placeholder compiles.
            return True

    files = Path("/var/lib/dkms", name, release).glob("*/module/*.ko*")
    return [file.name.partition(".")[0] for file in files if is_placeholder(file)]


def install(call: Call, source: str) -> None:
    """Install the modules and the unit. The payload is the zip file that the unit runs."""
    release = os.uname().release
    check_headers(release, running_headers())
    packages.require("dkms", "systemd")
    before = _packages()
    version = write_package(Path(source), _SOURCES)
    name = f"lakeml/{version}"
    try:
        note(f"Building the modules for {release} through DKMS ...")
        # DKMS would keep an earlier build, although the cause of its placeholders may be gone.
        again = ["--force"] if _placeholders(name, release) else []
        run_tool("dkms", "build", name, "-k", release, *again, failure=_DKMS_FAILED)
        # The build never fails, for the sake of kernel upgrades. An installation needs the core.
        if CORE in _placeholders(name, release):
            raise LakemlError(f"the modules do not build for {release}: see the output above")
    except LakemlError as error:
        logs = Path("/var/lib/dkms", name).glob("**/make.log")
        error.log += "".join(log.read_text(errors="replace")[-4000:] for log in logs)
        if version not in before:
            _remove_package(version)
        raise
    for old in set(before) - {version}:
        _remove_package(old)
    run_tool("dkms", "install", name, "-k", release, *again, failure=_DKMS_FAILED)

    with replacing(_PROGRAM) as temporary:
        temporary.write_bytes(call.payload)
    write_text(_UNIT, _UNIT_TEXT)
    saved.ON_DISK.mkdir(mode=0o700, exist_ok=True)
    if saved.IN_MEMORY.exists():
        if _loaded_modules():
            for path in saved.IN_MEMORY.rglob("*.json"):
                with replacing(saved.ON_DISK / path.relative_to(saved.IN_MEMORY)) as temporary:
                    shutil.copy(path, temporary)
        shutil.rmtree(saved.IN_MEMORY)
    _systemctl("enable", _UNIT.name)
    is_stale = bool(_loaded_modules() and set(before) - {version})
    load(call, version, keep=True)
    if reason := missing().get(CORE):
        raise LakemlError(f"{CORE} is installed, but {reason}: see `lakeml doctor`")
    _systemctl("start", _UNIT.name, if_booted=True)
    if is_stale:
        note("The modules that are loaded serve until the next boot, or until they are idle")


def uninstall(call: Call) -> bool:
    """Remove the installation, and return whether there was one. Raise if a module is in use."""
    if busy := first_in_use(_loaded_modules()):
        raise LakemlError(f"{busy} is in use: end its mirror, worker or module first")
    hooks = [status["slot"] for status in machine.status(call)]
    unload(call, _loaded_modules())
    for slot in hooks:
        settings.restore(call, settings.hook_owner(slot), forget=True)
    was_installed = _UNIT.exists() or bool(_packages())
    if _UNIT.exists():
        _systemctl("stop", _UNIT.name, if_booted=True)
        _systemctl("disable", _UNIT.name)
        _UNIT.unlink()
        _systemctl("daemon-reload", if_booted=True)
    for version in _packages():
        _remove_package(version)
    for folder in (_PROGRAM.parent, saved.ON_DISK, saved.IN_MEMORY):
        shutil.rmtree(folder, ignore_errors=True)
    # This goes last, because this process may be running from that folder.
    call.cleanup.callback(shutil.rmtree, REMOTE_CACHE, ignore_errors=True)
    return was_installed
