"""Builds the modules for one kernel, in the cache."""

import os
import re
import shutil
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.files import PACKAGE, cached, digest, run_tool
from lakeml.kernel.headers import check_headers
from lakeml.progress import step

KMOD = PACKAGE / "kmod"


def build_modules(release: str, headers: Path) -> list[Path]:
    """The modules' files, in the order in which they load."""

    def build(folder: Path) -> None:
        check_headers(release, headers)
        if re.search(r"[\s:#$%]", str(folder)):
            raise LakemlError(
                f"{folder}: the kernel's build cannot work in a path with a space or one of "
                "':#$%': set LAKEML_CACHE to another folder"
            )
        shutil.copytree(KMOD, folder, dirs_exist_ok=True)
        with step(f"Building the modules for {release}"):
            run_tool(
                *("make", "-s", f"-j{os.cpu_count()}", "-C", headers, f"M={folder}", "modules"),
                # Nothing reads the modules' own BTF, and making it would need pahole.
                "CONFIG_DEBUG_INFO_BTF_MODULES=",
                failure=f"the modules do not build for {release}: see the compiler's output above",
            )

    sources = [KMOD / "Kbuild", *KMOD.rglob("*.[ch]"), *KMOD.glob("*/*.mk")]
    folder = cached(f"modules/{release}-{digest(sources)}", build)
    order = (folder / "modules.order").read_text().splitlines()
    return [folder / f"{Path(line).stem}.ko" for line in order]
