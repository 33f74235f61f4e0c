"""Finds the conf folders of users' projects, and loads the code that a config names."""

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
    """Return the conf folder of each installed project, without importing the project."""
    folders = []
    for point in metadata.entry_points(group="lakeml.projects"):
        places = getattr(util.find_spec(point.module), "submodule_search_locations", None) or ()
        confs = [Path(place, "conf") for place in places if Path(place, "conf").is_dir()]
        if not confs:
            note(f"Leaving out the project {point.name}: {point.module} is no package with conf/")
        folders += confs
    return folders


def make_importable(config_dir: Path) -> None:
    """Put the package that holds a conf folder on ``sys.path``, for the scripts it names."""
    package = config_dir.resolve().parent
    if (package / "__init__.py").exists() and str(package.parent) not in sys.path:
        sys.path.append(str(package.parent))


def member(code: str, name: str) -> Any:
    """Return the object ``name`` from ``code``, which is a Python file or a module's name."""
    try:
        names = runpy.run_path(code) if code.endswith(".py") else vars(pkgutil.resolve_name(code))
    except (ImportError, SyntaxError) as error:
        raise LakemlError(f"{code}: does not load: {error}") from error
    if name not in names:
        hint = suggest(name, [other for other in names if other[0] != "_"])
        raise LakemlError(f"{code}: has no {name!r}: {hint}")
    return names[name]
