"""Finds the conf folders of users' projects: those that are installed, and one that is named."""

import sys
from functools import cache
from importlib import metadata, util
from pathlib import Path

from lakeml.progress import note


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
