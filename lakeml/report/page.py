"""report.html: one file, with its figures inside."""

import base64
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from lakeml.files import replacing, write_text


@dataclass
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    table: pd.DataFrame | None = None
    facts: dict[str, str] = field(default_factory=dict)
    # By the stem of each one's file.
    figures: dict[str, Figure] = field(default_factory=dict)
    # Pages beside this one: their relative paths, by their labels.
    links: dict[str, str] = field(default_factory=dict)


@dataclass
class Page:
    title: str
    verdict: list[str]
    sections: list[Section]

    def save(self, folder: Path) -> Path:
        images = {}
        for section in self.sections:
            for name, figure in section.figures.items():
                with replacing(folder / "figures" / f"{name}.png") as temporary:
                    figure.savefig(temporary, format="png", dpi=130)
                    images[name] = base64.b64encode(temporary.read_bytes()).decode()
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("lakeml.report", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        path = folder / "report.html"
        write_text(path, environment.get_template("page.html").render(page=self, images=images))
        return path
