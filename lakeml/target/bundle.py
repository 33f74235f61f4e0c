"""Packs the runner and pyroute2 into one zip file, compiled for the Python that will run it.

One precompiled file is what makes the runner start in seconds on an emulated CPU, and it keeps
lakeml's environment out of a process that runs as root.
"""

import shutil
import sys
import zipapp
from importlib import metadata, util
from pathlib import Path

from lakeml.system.files import PACKAGE, PathLike, cached, digest, run_tool

_RUNNER = (
    *("__init__.py", "errors.py", "system/*.py", "ui/__init__.py", "ui/progress.py"),
    *("runner/*.py", "kernel/*.py"),
)
# What deploy/boot.py needs besides.
_BOOT = {
    "deploy": "__init__ boot conditions",
    "config": "__init__ schema",
    "collect": "__init__ btf calls describe expression functions nodes resolve resolve_events "
    "site_compiler sites table",
    "history": "__init__ folding functions language points program syntax table terms",
    "target": "__init__ bpf bundle files kernel kernel_slots local modules parameters programs "
    "session settings slots",
}
_BOOT_FILES = (
    *(f"{package}/{name}.py" for package, names in _BOOT.items() for name in names.split()),
    "kmod/core/own_calls.h",
)
# A guest copies the file here, into memory: each import opens it anew, which is slow over 9p.
GUEST_COPY = Path("/run/lakeml-guest/runner.zip")
# In a guest, a link to Debian's Python, which sees Debian's bcc.
GUEST_PYTHON = GUEST_COPY.with_name("python3")


def runner_command(python: PathLike, bundle: Path, mode: str) -> list[str]:
    return [str(python), "-I", str(bundle), mode]


def runner_bundle(python: PathLike = sys.executable) -> Path:
    """Build the zip file if need be, and return its path. It has sources for any other Python."""
    sources = [path for pattern in (*_RUNNER, *_BOOT_FILES) for path in PACKAGE.glob(pattern)]

    def build(folder: Path) -> None:
        tree = folder / "tree"
        for source in sources:
            copy = tree / source.relative_to(PACKAGE.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
        spec = util.find_spec("pyroute2")
        assert spec and spec.origin
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(spec.origin).parent, tree / "pyroute2", ignore=ignore)
        run_tool(
            *(python, "-I", "-m", "compileall", "-qb", "-s", tree),
            *("--invalidation-mode=unchecked-hash", tree),
            failure=f"the runner needs Python 3.10 or later at {python}",
        )
        zipapp.create_archive(tree, folder / "runner.zip", main="lakeml.runner.main:main")
        shutil.rmtree(tree)

    key = digest(sources, metadata.version("pyroute2"), Path(python).resolve().name)
    return cached(f"runner/{key}", build) / "runner.zip"
