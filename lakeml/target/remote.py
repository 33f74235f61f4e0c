"""A kernel on a machine that has none of our files, and another user, folder and environment."""

import io
import zipfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lakeml.errors import LakemlError
from lakeml.kernel.build import KMOD, build_modules, sources
from lakeml.kernel.headers import fingerprint
from lakeml.system.files import digest
from lakeml.target.kernel import Kernel
from lakeml.target.kernels import headers_here
from lakeml.target.session import Session

_CHUNK = 16 << 20


class FarKernel(Kernel):
    def __init__(self, session: Session, address: str) -> None:
        super().__init__(session, Path(), is_guest=False)
        self._address = address

    @cached_property
    def _login(self) -> dict[str, Any]:
        return dict(self._call("login"))

    def environment(self) -> dict[str, str]:
        return dict(self._login["env"])

    def _place(self) -> tuple[str, int]:
        return self._login["home"], self._login["uid"]

    def _send(self, name: str, root: Path, files: Iterable[Path]) -> str:
        """Into the cache there, once."""
        if not (there := self._call("folder", name=name)):
            with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                for file in files:
                    archive.writestr(str(file.relative_to(root)), file.read_bytes())
            there = self._call("folder", payload=packed.getvalue(), name=name)
        return str(there)

    def module_sources(self, folder: Path = KMOD) -> str:
        return self._send(f"sources/{digest(sources(folder))}", folder, sources(folder))

    def _build(self, modules: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """They are built there, unless the very same headers are here."""
        release = self.machine.release
        for headers in headers_here(release):
            if fingerprint(headers) == self._login["headers"]:
                built = build_modules(release, headers).folder
                outputs = ("Module.symvers", "*.ko", "*.built", "*.failed")
                files = [*sources(built), *(file for it in outputs for file in built.glob(it))]
                self._send(f"modules/{built.name}", built, files)
                break
        there, failures = self._call("build", source=self.module_sources(), modules=modules)
        return there, failures

    def _build_users(self, source: Path) -> list[str]:
        ours, theirs = self.module_sources(), self.module_sources(source)
        return list(self._call("build_users", ours=ours, theirs=theirs))

    def carry(self, path: Path | str) -> str:
        with open(path, "rb") as file:
            there = self._call("append", path=None)
            while chunk := file.read(_CHUNK):
                self._call("append", payload=chunk, path=there)
        return str(there)

    def compiled(self, source: Path) -> str:
        folder = self._send(f"sources/{digest([source])}", source.parent, [source])
        return str(self._call("program", source=f"{folder}/{source.name}"))

    def require(self, *names: str) -> None:
        """The runner names a program that it cannot find."""

    def check_has_lakeml(self, subject: str) -> None:
        raise LakemlError(
            f"{subject} runs lakeml itself on the target: "
            f"install lakeml on {self._address}, and use target=local there"
        )
