"""Debian's packages as files, without root."""

import re
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.files import run_tool


class Apt:
    """With package lists of its own, in ``work``, it never asks for a withdrawn version."""

    def __init__(self, work: Path, subject: str) -> None:
        (work / "lists/partial").mkdir(parents=True)
        self._work = work
        self._failure = (
            f"cannot fetch {subject}: "
            "apt needs the network, and Debian 12's main and security sources"
        )
        self._options = [f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]
        self._options += ["-oDebug::NoLocking=1", "-oAPT::Sandbox::User=root"]
        self._run("apt-get", "update")
        self._add_security()

    def _add_security(self) -> None:
        """Only that source has 6.12. A minimal system lacks it, and mirrors have it beside main."""
        listed = self._run("apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)")
        mirrors = {name: at for name, _, at in (it.partition(" ") for it in listed.splitlines())}
        if "bookworm" in mirrors and "bookworm-security" not in mirrors:
            main = mirrors["bookworm"].rstrip("/")
            (sources := self._work / "sources.list").write_text(
                f"deb {main} bookworm main\ndeb {main}-security bookworm-security main\n"
            )
            self._options += [f"-oDir::Etc::SourceList={sources}", "-oDir::Etc::SourceParts=-"]
            self._run("apt-get", "update")

    def _run(self, program: str, *arguments: str) -> str:
        return run_tool(program, *self._options, *arguments, failure=self._failure, cwd=self._work)

    def depends(self, package: str, pattern: str) -> list[str]:
        listed = self._run("apt-cache", "depends", package)
        if not (found := re.findall(rf"Depends: ({pattern})$", listed, re.MULTILINE)):
            raise LakemlError(self._failure)
        return found

    def unpack(self, root: Path, *packages: str) -> None:
        self._run("apt-get", "download", *packages)
        for package in self._work.glob("*.deb"):
            run_tool("dpkg-deb", "-x", package, root, failure=f"cannot unpack {package.name}")
