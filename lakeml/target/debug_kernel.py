"""A small kernel with KASAN, UBSAN, lockdep and the like, built from Debian's source."""

import os
import shutil
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.files import cache_dir, cached, digest, run_tool
from lakeml.progress import step
from lakeml.target.apt import Apt

NAME = "debug"
_CONFIG = Path(__file__).with_name("debug.config")
# A file that shows each to be there.
_PACKAGES = {
    **{name: f"/usr/bin/{name}" for name in ("flex", "bison", "bc", "pahole")},
    "libelf-dev": "/usr/include/libelf.h",
}


def _folder(series: str) -> str:
    return f"debug-kernel/{series}-{digest([_CONFIG])}"


def is_built(series: str) -> bool:
    return (cache_dir() / _folder(series)).exists()


def _build(series: str, tree: Path) -> None:
    if absent := [name for name, path in _PACKAGES.items() if not os.path.exists(path)]:
        raise LakemlError(f"to build a kernel, run `sudo apt-get install {' '.join(absent)}`")
    work, source = tree / "apt", f"linux-source-{series}"
    with step(f"Fetching Debian's {source} into {tree.parent} (about 150 MB)"):
        Apt(work, source).unpack(work, source)
        archive = work / f"usr/src/{source}.tar.xz"
        run_tool(
            "tar", "-xf", archive, "--strip-components=1", failure="cannot unpack it", cwd=tree
        )
        shutil.rmtree(work)

    def make(*arguments: str) -> None:
        run_tool("make", "-s", *arguments, failure="the debug kernel does not build", cwd=tree)

    with step("Building the debug kernel (up to an hour of one CPU, and 4 GB)"):
        shutil.copy(_CONFIG, tree / "kernel/configs/lakeml.config")
        make("tinyconfig")
        make("lakeml.config")
        # Kconfig drops, without a word, an option whose dependencies are not met.
        wanted = {line for line in _CONFIG.read_text().splitlines() if line.startswith("CONFIG")}
        if dropped := wanted - set((tree / ".config").read_text().splitlines()):
            raise LakemlError(f"this source cannot be built with {', '.join(sorted(dropped))}")
        make(f"-j{os.cpu_count()}", "bzImage", "modules")


def built(series: str) -> Path:
    return cached(_folder(series), lambda tree: _build(series, tree))
