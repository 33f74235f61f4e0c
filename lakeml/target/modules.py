"""Builds, loads, unloads and installs a target's kernel modules."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lakeml.errors import LakemlError
from lakeml.kernel.build import (
    CORE,
    KMOD,
    build_modules,
    build_project_modules,
    module_names,
    sources,
    with_dependencies,
)
from lakeml.runner import installation, modules, stale
from lakeml.runner.requests import request
from lakeml.system.files import digest
from lakeml.ui.progress import note

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel


class Modules:
    """A target's kernel modules: lakeml's own, and those of a user's project."""

    def __init__(self, kernel: "Kernel", headers: Path) -> None:
        self._kernel, self._session, self._headers = kernel, kernel.session, headers

    def source_folder(self, folder: Path = KMOD) -> str:
        """Return the path at which the target finds a folder of module sources."""
        return str(folder)

    def build(self, names: Sequence[str] = ()) -> tuple[list[str], dict[str, str]]:
        """Build lakeml's modules. Return their paths on the target, and why any did not build."""
        build = build_modules(self._kernel.machine.release, self._headers, names)
        return [*map(str, build.files)], build.failures

    def build_project(self, source: Path) -> list[str]:
        """Build a folder's modules against lakeml's, and return their paths on the target."""
        return [
            *map(str, build_project_modules(source, self._kernel.machine.release, self._headers))
        ]

    def load(self, *names: str, keep: bool = False) -> None:
        """Load the named modules and all that they need, and raise if one does not build or load.

        Without names, load every module that can be, and raise only for the core. The modules that
        `lakeml install` has left are used if they are from the same sources.
        """
        attempted = with_dependencies(names) if names else module_names()
        version = digest(sources(KMOD))
        self._unload_stale(version, may_stay=keep)
        if not self._session.call(installation.load, version, keep, attempted):
            files, failures = self.build(names)
            self._session.call(modules.load_ours, attempted, files, failures, keep, version)
        self.check_not_missing(CORE, *names)

    def _unload_stale(self, version: str, may_stay: bool) -> None:
        """Unload modules of another build. If they are in use, raise unless they ``may_stay``.

        A command that manages slots lets them stay, so that a hook can still be turned off.
        """
        names, are_unloaded = self._session.call(stale.unload_stale, module_names(), version)
        subject = f"another build of {', '.join(names)}"
        if are_unloaded:
            note(f"Unloaded {subject}, which was idle; its parameters start from their defaults")
        elif names and may_stay:
            note(f"The kernel is using {subject}, which serves until it is unloaded")
        elif names:
            remedy = "run `lakeml guest down`" if self._kernel.is_guest else "unload it, or reboot"
            raise LakemlError(
                f"the kernel is using {subject}, which this run would measure: {remedy}"
            )

    def load_project(self, source: Path) -> None:
        """Build and load a folder's modules, in place of any other build that is loaded."""
        self.load()
        for module in self._session.call(modules.load_users, self.build_project(source)):
            note(f"Replaced the {module} that was loaded with the one that is built from {source}")

    def unload(self) -> None:
        """Unload all of lakeml's modules."""
        self._session.call(modules.unload, module_names())

    def missing(self) -> dict[str, str]:
        """Return the reason for each of lakeml's modules that has failed to build or to load."""
        return self._session.call(modules.missing)

    def check_not_missing(self, *names: str) -> None:
        """Raise, with the reason, if one of these modules has failed to build or to load."""
        missing = self.missing()
        for module in filter(missing.__contains__, names):
            raise LakemlError(f"the module {module} is missing on this kernel: {missing[module]}")

    def install(self, bundle: Path) -> None:
        """Install the modules through DKMS, with a systemd unit that runs ``bundle`` at boot."""
        self._session.send(request(installation.install, self.source_folder()), bundle.read_bytes())

    def load_installed(self) -> bool:
        """Load the installed modules and keep them. Return False if there is no installation."""
        return self._session.call(installation.load, version=None, keep=True)

    def uninstall(self) -> bool:
        """Unload the modules and remove their installation. Return whether there was one."""
        return self._session.call(installation.uninstall)
