"""Builds lakeml's modules for one kernel in the cache, and knows their dependencies."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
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
from lakeml.system.packages import PACKAGES
from lakeml.ui.progress import step

KMOD = PACKAGE / "kmod"
CORE = "lakeml"
WORKER = "lakeml_worker"
RULED_OUT = "this kernel's configuration lacks an option that it needs"
# A slot is named like its module, except for these.
_MODULE_SUFFIX_BY_SLOT = {"lambdaio": "lambda", "readahead.file": "readahead"}
_BUILD_BYTES = 100 << 20


def sources(folder: Path) -> list[Path]:
    """Return the files in a folder that a module build reads."""
    patterns = ("**/Kbuild", "**/Makefile", "**/*.[chS]", "**/*.inc", "**/*.mk", "*.sh")
    return [path for pattern in patterns for path in folder.glob(pattern)]


def _makefiles(source: Path) -> dict[str, str]:
    """Return the text of the module.mk of each module but the core."""
    texts = (path.read_text() for path in sorted(source.glob("*/module.mk")))
    return {name: text for text in texts for name in re.findall(r"obj-m \+= (\w+)\.o", text)}


def _dependencies(source: Path) -> dict[str, list[str]]:
    """Return, by module, the modules besides the core whose symbols it uses."""
    text = "\n".join(_makefiles(source).values())
    return {name: needs.split() for name, needs in re.findall(r"(?m)^(\w+)-needs :=(.*)", text)}


def with_dependencies(modules: Iterable[str], source: Path = KMOD) -> list[str]:
    """Return the core, the given modules and all that they need, in the order of loading."""
    dependencies = _dependencies(source)

    def expand(names: Iterable[str]) -> Iterator[str]:
        for name in names:
            yield from expand(dependencies.get(name, ()))
            yield name

    return list(dict.fromkeys([CORE, *expand(modules)]))


def module_names(source: Path = KMOD) -> list[str]:
    """Return the names of all of lakeml's modules, in the order of loading."""
    return with_dependencies(_makefiles(source), source)


def module_of_slot(slot: str) -> str:
    """Return the name of the module that provides a slot's hook. No such module need exist."""
    return f"lakeml_{_MODULE_SUFFIX_BY_SLOT.get(slot, slot)}"


def module_of_parameter(path: str) -> str:
    """Return the module's name in a path /sys/module/NAME/parameters/KEY."""
    return Path(path).parent.parent.name


def modules_of_slot(slot: str) -> list[str]:
    """Return the core and, if lakeml has one, the module that provides a slot's hook."""
    return [name for name in module_names() if name in (CORE, module_of_slot(slot))]


def make_command(folder: Path, headers: Path, *variables: str) -> list[str]:
    """Return the command that builds the modules in a folder, without BTF of their own."""
    options = ["-s", f"-j{os.cpu_count()}", "-C", str(headers), f"M={folder}"]
    return ["make", *options, "modules", "CONFIG_DEBUG_INFO_BTF_MODULES=", *variables]


def cache_name(name: str, source: Path, release: str, headers: Path, *variables: str) -> str:
    """Return a build's path in the cache, which changes with its sources, headers and options."""
    # Without these two the core may get no BTF, so it is built again once they are there.
    if not (PACKAGES["pahole"].is_installed and (headers / "vmlinux").exists()):
        variables += ("no BTF",)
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
    def lacks_btf(self) -> bool:
        """Whether the core has been built, but without the BTF that its kfuncs need."""
        # The names of the sections are strings in the file.
        return self.is_built(CORE) and b"\0.BTF\0" not in (self.folder / "lakeml.ko").read_bytes()

    @property
    def files(self) -> list[Path]:
        """The modules that are built, in the order in which they load."""
        built = filter(self.is_built, module_names(self.folder))
        return [self.folder / f"{name}.ko" for name in built]

    @property
    def failures(self) -> dict[str, str]:
        """For each module whose build has failed, the reason in one line."""
        reasons: dict[str, str] = {}
        dependencies = _dependencies(self.folder)
        for module in module_names(self.folder):
            log = self.log(module)
            failed = [name for name in dependencies.get(module, ()) if name in reasons]
            if log and failed:
                reasons[module] = f"it needs {failed[0]}, which is missing: {reasons[failed[0]]}"
            elif log:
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
    """Build the core, the named modules and those that they need, and raise if one fails.

    Without names, build every module, and raise only for the core. A module that has failed before
    is then tried again only with ``retry``.
    """
    check_headers(release, headers)
    name = cache_name("modules", source, release, headers)
    build = Build(cached(name, lambda draft: _copy_sources(source, draft)))
    required = with_dependencies(modules, source)

    def outstanding() -> list[str]:
        selected = required if modules else module_names(source)
        unbuilt = (name for name in selected if not build.is_built(name))
        return [name for name in unbuilt if retry or name in required or build.log(name) is None]

    if outstanding():
        with locked(build.folder):
            if names := outstanding():
                check_free_space(build.folder, _BUILD_BYTES, "building the modules")
                subject = ", ".join(names) if modules else "the modules"
                with step(f"Building {subject} for {release}"):
                    script = build.folder / "build.sh"
                    run_tool("sh", script, headers, *names, failure=f"{script} failed")
    for module in (CORE, *modules):
        if reason := build.failures.get(module):
            log = (build.log(module) or "")[-4000:]
            raise LakemlError(f"{module} is missing on Linux {release}: {reason}", log=log)
    return build


def _copy_sources(source: Path, folder: Path) -> None:
    check_buildable(folder)
    shutil.copytree(source, folder, dirs_exist_ok=True)


def build_folder(source: Path, release: str, headers: Path, *variables: str) -> list[Path]:
    """Build the modules of a folder's Kbuild, and return their files in the order of loading."""

    def build(folder: Path) -> None:
        _copy_sources(source, folder)
        with step(f"Building {source.name} for {release}"):
            run_tool(
                *make_command(folder, headers, *variables),
                failure=f"the modules do not build for {release}: see the compiler's output above",
            )

    folder = cached(cache_name("other-modules", source, release, headers, *variables), build)
    order = (folder / "modules.order").read_text().splitlines()
    return [folder / f"{Path(line).stem}.ko" for line in order]


def build_project_modules(
    source: Path, release: str, headers: Path, ours: Path = KMOD
) -> list[Path]:
    """Build a user's modules, whose Kbuild finds lakeml's build in $(LAKEML), and return them."""
    built = build_modules(release, headers, source=ours).folder
    return build_folder(source, release, headers, f"LAKEML={built}")
