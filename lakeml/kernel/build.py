"""Builds the modules for one kernel, in the cache. One module's failure leaves the others whole."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.kernel.headers import check_headers, fingerprint
from lakeml.system.files import (
    PACKAGE,
    cached,
    check_buildable,
    check_free_space,
    digest,
    locked,
    run_tool,
)
from lakeml.ui.progress import step

KMOD = PACKAGE / "kmod"
CORE = "lakeml"
RULED_OUT = "this kernel's configuration lacks an option that it needs"
# A slot is named like its module, except for these.
_MODULE_SUFFIX_BY_SLOT = {"lambdaio": "lambda", "readahead.file": "readahead"}
_BUILD_BYTES = 100 << 20


def sources(folder: Path) -> list[Path]:
    patterns = ("**/Kbuild", "**/Makefile", "**/*.[chS]", "**/*.inc", "**/*.mk", "*.sh")
    return [path for pattern in patterns for path in folder.glob(pattern)]


def _makefiles(source: Path) -> dict[str, str]:
    """Return the text of the module.mk of each module but the core, in the order of loading."""
    texts = (path.read_text() for path in sorted(source.glob("*/module.mk")))
    return {name: text for text in texts for name in re.findall(r"obj-m \+= (\w+)\.o", text)}


def module_names(source: Path = KMOD) -> list[str]:
    """Return the names of all of lakeml's modules, in the order in which they load."""
    return [CORE, *_makefiles(source)]


def module_of_slot(slot: str) -> str:
    """Return the name of the module that has a slot's hook, if one of lakeml's has."""
    return f"lakeml_{_MODULE_SUFFIX_BY_SLOT.get(slot, slot)}"


def modules_of_slot(slot: str) -> list[str]:
    """Return the modules that a slot needs: the core, and the module that has its hook."""
    return [name for name in module_names() if name in (CORE, module_of_slot(slot))]


def make(folder: Path, headers: Path, *variables: str) -> list[str]:
    """Return the command that builds the modules in a folder, without BTF of their own."""
    options = ["-s", f"-j{os.cpu_count()}", "-C", str(headers)]
    return [
        "make",
        *options,
        f"M={folder}",
        "modules",
        "CONFIG_DEBUG_INFO_BTF_MODULES=",
        *variables,
    ]


def cache_name(name: str, source: Path, release: str, headers: Path, *variables: str) -> str:
    return f"{name}/{release}-{digest(sources(source), fingerprint(headers), *variables)}"


@dataclass(frozen=True)
class Build:
    """The folder in which build.sh has built some of the modules for one kernel."""

    folder: Path

    def is_built(self, module: str) -> bool:
        return (self.folder / f"{module}.built").exists()

    def log(self, module: str) -> str | None:
        """Return make's output if the module's last build failed, and otherwise None."""
        path = self.folder / f"{module}.failed"
        return path.read_text(errors="replace") if path.exists() else None

    @property
    def files(self) -> list[Path]:
        """The modules that are built, in the order in which they load."""
        return [self.folder / f"{it}.ko" for it in module_names(self.folder) if self.is_built(it)]

    @property
    def failures(self) -> dict[str, str]:
        """For each module whose build has failed, the reason in one line."""
        reasons = {}
        for module in module_names(self.folder):
            if log := self.log(module):
                errors = re.findall(r".*(?:error:|ERROR:|not found|No such file).*", log)
                first = (errors or log.splitlines())[0].replace(f"{self.folder}/", "")
                reasons[module] = f"it does not build ({first}); see {self.folder}/{module}.failed"
            elif log is not None:
                options = re.findall(r"CONFIG_\w+", _makefiles(self.folder)[module])
                reasons[module] = f"{RULED_OUT}; it depends on {', '.join(options)}"
        return reasons


def build_modules(
    release: str,
    headers: Path,
    modules: Sequence[str] = (),
    source: Path = KMOD,
    retry: bool = False,
) -> Build:
    """Build the core and the named modules, and raise if one of those fails.

    Without names, build every module, and raise only for the core. A module that has failed before
    is then tried again only with ``retry``.
    """
    check_headers(release, headers)
    name = cache_name("modules", source, release, headers)
    build = Build(cached(name, lambda draft: _copy_sources(source, draft)))
    required = [CORE, *modules]

    def outstanding() -> list[str]:
        wanted = required if modules else module_names(source)
        unbuilt = (module for module in dict.fromkeys(wanted) if not build.is_built(module))
        return [it for it in unbuilt if retry or it in required or build.log(it) is None]

    if outstanding():
        with locked(build.folder):
            if names := outstanding():
                check_free_space(build.folder, _BUILD_BYTES, "building the modules")
                subject = ", ".join(names) if modules else "the modules"
                with step(f"Building {subject} for {release}"):
                    script = build.folder / "build.sh"
                    run_tool("sh", script, headers, *names, failure=f"{script} failed")
    for module in required:
        if reason := build.failures.get(module):
            log = (build.log(module) or "")[-4000:]
            raise LakemlError(f"{module} is missing on Linux {release}: {reason}", log=log)
    return build


def _copy_sources(source: Path, folder: Path) -> None:
    check_buildable(folder)
    shutil.copytree(source, folder, dirs_exist_ok=True)


def build_folder(source: Path, release: str, headers: Path, *variables: str) -> list[Path]:
    """Return the modules that the Kbuild of a folder makes, in the order in which they load."""

    def build(folder: Path) -> None:
        _copy_sources(source, folder)
        with step(f"Building {source.name} for {release}"):
            run_tool(
                *make(folder, headers, *variables),
                failure=f"the modules do not build for {release}: see the compiler's output above",
            )

    folder = cached(cache_name("other-modules", source, release, headers, *variables), build)
    order = (folder / "modules.order").read_text().splitlines()
    return [folder / f"{Path(line).stem}.ko" for line in order]


def build_users_modules(source: Path, release: str, headers: Path, ours: Path = KMOD) -> list[Path]:
    """Return the modules of a user's folder, whose Kbuild finds lakeml's build in $(LAKEML)."""
    built = build_modules(release, headers, source=ours).folder
    return build_folder(source, release, headers, f"LAKEML={built}")
