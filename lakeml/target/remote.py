"""A kernel on another machine, which has its own files, user and environment."""

import io
import zipfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.kernel.build import KMOD, build_modules, sources
from lakeml.kernel.headers import fingerprint
from lakeml.runner import machine, shipping
from lakeml.runner.requests import request
from lakeml.system.files import digest
from lakeml.target.files import Files
from lakeml.target.kernel import Kernel
from lakeml.target.kernels import headers_here
from lakeml.target.modules import Modules
from lakeml.target.programs import Programs
from lakeml.target.session import Session

_CHUNK = 16 << 20


class RemoteKernel(Kernel):
    """The kernel of the machine at ``address``, reached over ssh."""

    def __init__(self, session: Session, address: str) -> None:
        super().__init__(session, Path(), is_guest=False)
        self.address = address
        self.modules = _RemoteModules(self, Path())
        self.programs = _RemotePrograms(self)
        self.files = _RemoteFiles(self)

    @cached_property
    def login(self) -> machine.Login:
        """The account that ssh has logged in to."""
        return self.session.call(machine.login)


def _upload_folder(session: Session, name: str, root: Path, files: Iterable[Path]) -> str:
    """Copy files into a folder of the target's cache, unless that exists, and return its path."""
    if not (path := session.call(shipping.folder, name)):
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for file in files:
                archive.writestr(str(file.relative_to(root)), file.read_bytes())
        path = session.send(request(shipping.folder, name), packed.getvalue())[0]
    return str(path)


class _RemotePrograms(Programs):
    _kernel: RemoteKernel

    def environment(self) -> dict[str, str]:
        return dict(self._kernel.login["env"])

    def working_folder(self) -> str:
        return self._kernel.login["home"]

    def user_id(self) -> int:
        return self._kernel.login["uid"]

    def require(self, *names: str) -> None:
        """Do nothing: the runner names any program that it cannot find."""

    def check_has_lakeml(self, subject: str) -> None:
        raise LakemlError(
            f"{subject} runs lakeml itself on the target: "
            f"install lakeml on {self._kernel.address}, and use target=local there"
        )


class _RemoteModules(Modules):
    _kernel: RemoteKernel

    def source_folder(self, folder: Path = KMOD) -> str:
        files = sources(folder)
        return _upload_folder(self._session, f"sources/{digest(files)}", folder, files)

    def build(self, names: Sequence[str] = ()) -> tuple[list[str], dict[str, str]]:
        """Build the modules on the target, or upload a local build if the headers are the same."""
        release = self._kernel.machine.release
        for headers in headers_here(release):
            if fingerprint(headers) == self._kernel.login["headers"]:
                built = build_modules(release, headers).folder
                patterns = ("Module.symvers", "*.ko", "*.built", "*.failed")
                outputs = (file for pattern in patterns for file in built.glob(pattern))
                files = [*sources(built), *outputs]
                _upload_folder(self._session, f"modules/{built.name}", built, files)
                break
        paths, failures = self._session.call(shipping.build_ours, self.source_folder(), [*names])
        return paths, failures

    def build_project(self, source: Path) -> list[str]:
        ours, theirs = self.source_folder(), self.source_folder(source)
        return self._session.call(shipping.build_users, ours, theirs)


class _RemoteFiles(Files):
    def upload(self, path: Path | str) -> str:
        with open(path, "rb") as file:
            copy = self._session.call(shipping.append, None)
            while chunk := file.read(_CHUNK):
                self._session.send(request(shipping.append, copy), chunk)
        return copy

    def compile(self, source: Path) -> str:
        name = f"sources/{digest([source])}"
        folder = _upload_folder(self._session, name, source.parent, [source])
        return self._session.call(shipping.program, f"{folder}/{source.name}")
