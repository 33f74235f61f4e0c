"""Finds what is the user's own: the conf folders of projects, and the code that a config names."""

import pkgutil
import runpy
import sys
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

from lakeml.errors import LakemlError, suggest
from lakeml.ui.progress import note


@cache
def installed() -> list[Path]:
    """Nothing of a project is imported until its experiment runs."""
    folders = []
    for point in metadata.entry_points(group="lakeml.projects"):
        places = getattr(util.find_spec(point.module), "submodule_search_locations", None) or ()
        found = [Path(each, "conf") for each in places if Path(each, "conf").is_dir()]
        if not found:
            note(f"Leaving out the project {point.name}: {point.module} is no package with conf/")
        folders += found
    return folders


def make_importable(config_dir: Path) -> None:
    """The package that a conf folder is in, so that its configs can name its scripts."""
    package = config_dir.resolve().parent
    if (package / "__init__.py").exists() and str(package.parent) not in sys.path:
        sys.path.append(str(package.parent))


def member(code: str, name: str) -> Any:
    """Of a Python file, or of a module."""
    try:
        found = runpy.run_path(code) if code.endswith(".py") else vars(pkgutil.resolve_name(code))
    except (ImportError, SyntaxError) as error:
        raise LakemlError(f"{code}: does not load: {error}") from error
    if name not in found:
        hint = suggest(name, [each for each in found if each[0] != "_"])
        raise LakemlError(f"{code}: has no {name!r}: {hint}")
    return found[name]
