"""Builds the modules for one kernel, in the cache."""

import os
import re
import shutil
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.files import PACKAGE, cached, digest, run_tool
from lakeml.kernel.headers import check_headers, fingerprint
from lakeml.progress import step

KMOD = PACKAGE / "kmod"
# Nothing reads the modules' own BTF, and making it would need pahole.
NO_BTF = "CONFIG_DEBUG_INFO_BTF_MODULES="


def sources(folder: Path) -> list[Path]:
    return [folder / "Kbuild", *folder.rglob("*.[ch]"), *folder.glob("*/*.mk")]


def make(folder: Path, headers: Path, *variables: str) -> list[str]:
    """The command that builds the modules in a folder."""
    options = ["-s", f"-j{os.cpu_count()}", "-C", str(headers)]
    return ["make", *options, f"M={folder}", "modules", NO_BTF, *variables]


def cache_name(name: str, source: Path, release: str, headers: Path, *variables: str) -> str:
    return f"{name}/{release}-{digest(sources(source), fingerprint(headers), *variables)}"


def _built(name: str, source: Path, release: str, headers: Path, *variables: str) -> list[Path]:
    def build(folder: Path) -> None:
        if re.search(r"[\s:#$%]", str(folder)):
            raise LakemlError(
                f"{folder}: the kernel's build cannot work in a path with a space or one of "
                "':#$%': set LAKEML_CACHE to another folder"
            )
        shutil.copytree(source, folder, dirs_exist_ok=True)
        with step(f"Building the modules for {release}"):
            run_tool(
                *make(folder, headers, *variables),
                failure=f"the modules do not build for {release}: see the compiler's output above",
            )

    check_headers(release, headers)
    folder = cached(cache_name(name, source, release, headers, *variables), build)
    order = (folder / "modules.order").read_text().splitlines()
    return [folder / f"{Path(line).stem}.ko" for line in order]


def build_modules(release: str, headers: Path, source: Path = KMOD) -> list[Path]:
    """The modules' files, in the order in which they load."""
    return _built("modules", source, release, headers)


def build_users_modules(source: Path, release: str, headers: Path, ours: Path = KMOD) -> list[Path]:
    """Its Kbuild finds lakeml's headers and symbols in $(LAKEML)."""
    built = build_modules(release, headers, ours)[0].parent
    return _built("users-modules", source, release, headers, f"LAKEML={built}")
