"""The files in conf/reproduce: how to run each experiment, and how to judge its results."""

from dataclasses import dataclass, field
from pathlib import Path

from lakeml.config import loading
from lakeml.config.schema import check_names
from lakeml.errors import LakemlError
from lakeml.workbench.claims import Claim
from lakeml.workbench.scoreboard import Decision


@dataclass
class Recipe:
    """The overrides with which `lakeml reproduce` runs an experiment, and what it reports of it."""

    # By default, the one that is named like its file.
    experiment: str | None = None
    after: str | None = None
    always: list[str] = field(default_factory=list)
    quick: list[str] = field(default_factory=lambda: ["seeds=1"])
    claims: list[Claim] = field(default_factory=list)
    scoreboard: list[Decision] = field(default_factory=list)


def recipes(config_dir: Path | None) -> dict[str, Recipe]:
    """Return every experiment's recipe by name, in an order that honours ``after``."""
    known = {name: Recipe() for name in loading.files("experiment", config_dir)}
    for name, path in loading.files("reproduce", config_dir).items():
        known[name] = loading.load("reproduce", path, Recipe)
    for name, recipe in known.items():
        check_names(f"reproduce/{name}: after", [recipe.after or name], known)
        if recipe.after and known[recipe.after].after:
            raise LakemlError(f"reproduce/{name}: {recipe.after} itself runs after another")
    return dict(sorted(known.items(), key=lambda item: (bool(item[1].after), item[0])))
