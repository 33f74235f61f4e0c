"""Builds a guest's initramfs, which mounts the host's files and starts the runner.

The guest's first process is Debian's static BusyBox, so the boot uses no program of the host's.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.debian.unpack import decompressed
from lakeml.kernel.build import KMOD, build_folder
from lakeml.system.files import SYSTEM_PATH, run_tool
from lakeml.target.bundle import GUEST_COPY, GUEST_PYTHON, runner_bundle, runner_command
from lakeml.target.guest_kernel import GuestKernel

ROOT_TAG, CACHED_TAG, SHARE_TAG = "lakeml.root", "lakeml.cached", "lakeml.share"
# What must be loaded before the host's files, and with them the other modules, can be read.
_BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay", "virtio_console")
_SCRIPTS = Path(__file__).with_name("init")


def _boot_modules(kernel: GuestKernel) -> list[Path]:
    """Return the files of the boot modules that are not built in, in the order of loading."""
    listed = run_tool(
        *(toolsets.GUEST.program("modprobe"), "--show-depends", "--config=/dev/null"),
        *(f"--dirname={kernel.root}", f"--set-version={kernel.release}", "--all", *_BOOT_MODULES),
        failure=f"Linux {kernel.release} lacks the modules for 9p and virtio: install all of them",
    )
    return [*map(Path, dict.fromkeys(re.findall(r"^insmod (\S+)", listed, re.MULTILINE)))]


def emulator_modules(kernel: GuestKernel) -> list[Path]:
    """Return the modules that work round the emulator's faults, after building them if need be."""
    return build_folder(KMOD / "tcg_int3", kernel.release, kernel.headers)


def _cached_folders(kernel: GuestKernel, share: Path | None) -> list[Path]:
    """Return the folders, beside /usr, that the guest may cache so that programs start soon."""
    folders = [toolsets.tools_folder(), Path(sysconfig.get_path("platlib"))]
    folders += [Path(sysconfig.get_path("stdlib", vars={"installed_base": sys.base_prefix}))]
    folders += [kernel.root] if kernel.root != Path("/") else []
    return [
        folder
        for folder in map(Path.resolve, folders)
        if not folder.is_relative_to("/usr") and not (share and share.is_relative_to(folder))
    ]


def _settings(kernel: GuestKernel, share: Path | None, keep: bool) -> str:
    """Return the shell variables that the init scripts read."""
    runner = runner_command(GUEST_PYTHON, GUEST_COPY, "kept-guest" if keep else "guest")
    values = {
        "root_tag": ROOT_TAG,
        "cached_tag": CACHED_TAG,
        "share_tag": SHARE_TAG,
        "share": share or "",
        "modules": kernel.modules.resolve(),
        "modprobe": toolsets.GUEST.program("modprobe"),
        "cached_folders": shlex.join(map(str, _cached_folders(kernel, share))),
        "runner_path": f"{toolsets.GUEST.search_path}:{SYSTEM_PATH}",
        "runner": shlex.join(runner),
    }
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


def write_initramfs(
    path: Path, kernel: GuestKernel, share: Path | None, keep: bool, workarounds: list[Path]
) -> None:
    """Write the initramfs to ``path``. It loads the modules in ``workarounds`` first.

    The guest may write to the folder ``share``. With ``keep``, it outlasts its first client.
    """
    busybox, python = map(toolsets.GUEST.program, ("busybox", "python3"))
    tree = path.with_suffix(".tree")
    # This folder is copied to the same place in the guest's root.
    own = tree / GUEST_COPY.parent.relative_to("/")
    own.mkdir(parents=True)
    shutil.copy(busybox, own)
    shutil.copy(runner_bundle(python), own / GUEST_COPY.name)
    (own / GUEST_PYTHON.name).symlink_to(python)
    (own / "settings").write_bytes(os.fsencode(_settings(kernel, share, keep)))
    shutil.copyfile(_SCRIPTS / "start.sh", own / "start.sh")
    shutil.copyfile(_SCRIPTS / "init.sh", tree / "init")
    (tree / "init").chmod(0o755)
    (tree / "modules").mkdir()
    for index, module in enumerate([*workarounds, *_boot_modules(kernel)]):
        image = decompressed(module.name, module.read_bytes())
        (tree / f"modules/{index:02}.ko").write_bytes(image)

    names = "".join(f"{file.relative_to(tree)}\n" for file in sorted(tree.rglob("*")))
    with path.open("wb") as archive:
        command = [str(busybox), "cpio", "-o", "-H", "newc", "-R", "0:0"]
        subprocess.run(command, input=names.encode(), stdout=archive, cwd=tree, check=True)
    shutil.rmtree(tree)
