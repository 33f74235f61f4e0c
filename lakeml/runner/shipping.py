"""Receives files from a client on another machine, and builds programs and modules from them."""

import io
import os
import zipfile
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.kernel import build
from lakeml.kernel.headers import running_headers
from lakeml.runner.call import Call
from lakeml.system.files import cache_dir, cached, compiled, temporary_folder
from lakeml.system.temporary import TemporaryFolder

_folders: dict[str, TemporaryFolder] = {}


def folder(call: Call, name: str) -> str | None:
    """Unzip any payload into the cache folder ``name``. Return its path, or None if absent."""
    if call.payload:
        cached(name, zipfile.ZipFile(io.BytesIO(call.payload)).extractall)
    return str(cache_dir() / name) if (cache_dir() / name).exists() else None


def append(call: Call, path: str | None) -> str:
    """Append the payload to a file, or to a new temporary one, and return the file's path."""
    if not path:
        path = f"{call.cleanup.enter_context(temporary_folder(cache_dir()))}/file"
    with open(path, "ab") as file:
        file.write(call.payload)
    return path


def make_folder(call: Call, parent: str) -> str:
    """Make a temporary folder, which lasts until ``remove_folder`` or the client's leaving."""
    if not os.path.isdir(parent):
        raise LakemlError(f"{parent}: there is no such folder on the target")
    made = temporary_folder(parent)
    _folders[str(made.path)] = made
    call.cleanup.callback(remove_folder, call, str(made.path))
    return str(made.path)


def remove_folder(call: Call, path: str) -> None:
    if made := _folders.pop(path, None):
        made.remove()


def program(call: Call, source: str) -> str:
    return str(compiled(Path(source)))


def build_ours(call: Call, source: str, modules: list[str]) -> tuple[list[str], dict[str, str]]:
    built = build.build_modules(os.uname().release, running_headers(), modules, Path(source))
    return [*map(str, built.files)], built.failures


def build_users(call: Call, ours: str, theirs: str) -> list[str]:
    kernel = os.uname().release, running_headers()
    return [*map(str, build.build_project_modules(Path(theirs), *kernel, Path(ours)))]
