"""Puts files on a target, and makes temporary folders there."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lakeml.runner import shipping
from lakeml.system.files import compiled

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel


class Files:
    """The files on a target that shares this machine's filesystem."""

    def __init__(self, kernel: "Kernel") -> None:
        self._kernel, self._session = kernel, kernel.session

    def upload(self, path: Path | str) -> str:
        """Return a path at which the target can read a local file, until we disconnect."""
        return str(path)

    def compile(self, source: Path) -> str:
        """Compile one C file for the target, and return the program's path there."""
        return str(compiled(source))

    def absolute(self, path: str) -> str:
        """Return the absolute form of a path on the target."""
        return os.path.normpath(os.path.join(self._kernel.programs.working_folder(), path))

    def exists(self, path: str) -> bool:
        """Return whether a path exists on the target."""
        return bool(self._kernel.programs.run("sh", "-c", 'test ! -e "$0" || echo yes', path))

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """Yield an unused path under the target's /run, and delete it after the `with` block."""
        path = f"/run/lakeml-{uuid.uuid4().hex}"
        with self._kernel.programs.finally_running("rm", "-rf", path):
            yield path

    @contextmanager
    def temporary_folder(self, parent: str) -> Iterator[str]:
        """Make a temporary folder inside a folder of the target, for a `with` block."""
        path = self._session.call(shipping.make_folder, self.absolute(parent))
        with self._kernel.finally_calling(lambda: self._session.call(shipping.remove_folder, path)):
            yield path
