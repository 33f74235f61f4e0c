"""A small kernel with KASAN, UBSAN, lockdep and the like, built from Debian's source."""

import os
import shutil
from pathlib import Path

from lakeml.debian.archive import open_suite
from lakeml.debian.unpack import fetch_and_unpack
from lakeml.errors import LakemlError
from lakeml.system import packages
from lakeml.system.files import cache_dir, cached, digest, run_tool
from lakeml.ui.progress import step

NAME = "debug"
_CONFIG = Path(__file__).with_name("debug.config")
_BUILD_PACKAGES = ("gcc", "make", "flex", "bison", "bc", "pahole", "libelf-headers", "xz")


def _folder(series: str) -> str:
    return f"debug-kernel/{series}-{digest([_CONFIG])}"


def is_built(series: str) -> bool:
    return (cache_dir() / _folder(series)).exists()


def _build(series: str, suite: str, tree: Path) -> None:
    packages.require(*_BUILD_PACKAGES)
    work, source = tree / "package", f"linux-source-{series}"
    fetch_and_unpack(f"Debian's {source}", [open_suite(suite).package(source)], work)
    archive = work / f"usr/src/{source}.tar.xz"
    run_tool("tar", "-xf", archive, "--strip-components=1", failure="cannot unpack it", cwd=tree)
    shutil.rmtree(work)

    def make(*arguments: str) -> None:
        run_tool("make", "-s", *arguments, failure="the debug kernel does not build", cwd=tree)

    with step("Building the debug kernel (up to an hour of one CPU, and 4 GB)"):
        shutil.copy(_CONFIG, tree / "kernel/configs/lakeml.config")
        make("tinyconfig")
        make("lakeml.config")
        # Kconfig silently drops an option whose dependencies are not met.
        options = {line for line in _CONFIG.read_text().splitlines() if line.startswith("CONFIG")}
        if dropped := options - set((tree / ".config").read_text().splitlines()):
            raise LakemlError(f"this source cannot be built with {', '.join(sorted(dropped))}")
        make(f"-j{os.cpu_count()}", "bzImage", "modules")


def built(series: str, suite: str) -> Path:
    """Return the debug kernel's source tree, after building it if need be."""
    return cached(_folder(series), lambda tree: _build(series, suite, tree))
