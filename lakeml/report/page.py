"""Writes a report as one HTML file, with its figures inside."""

import base64
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from lakeml.system.files import replacing, write_text
from lakeml.ui.tables import headers


@dataclass
class Section:
    """A part of a report: paragraphs, then a table, links, figures and labelled facts.

    ``figures`` maps the stems of file names to Matplotlib figures, whose labels are their captions.
    ``links`` maps labels to the relative paths of other pages.
    """

    title: str
    text: list[str] = field(default_factory=list)
    table: pd.DataFrame | None = None
    facts: dict[str, str] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)


def _save_figure(figure: Figure, folder: Path, name: str) -> str:
    """Save a figure as PDF and as PNG, and return the PNG in base 64."""
    # Publishers refuse the Type 3 fonts that Matplotlib embeds by default.
    with replacing(folder / f"{name}.pdf") as temporary, rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary, format="pdf", dpi=200)
    with replacing(folder / f"{name}.png") as temporary:
        figure.savefig(temporary, format="png", dpi=130)
        return base64.b64encode(temporary.read_bytes()).decode()


@dataclass
class Page:
    """A report: a title, the paragraphs of its verdict, and its sections."""

    title: str
    verdict: list[str]
    sections: list[Section]

    def save(self, folder: Path) -> Path:
        """Write report.html and the folder figures/, and return the report's path."""
        images = {
            name: _save_figure(figure, folder / "figures", name)
            for section in self.sections
            for name, figure in section.figures.items()
        }
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("lakeml.report", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        path = folder / "report.html"
        template = environment.get_template("page.html")
        write_text(path, template.render(page=self, images=images, headers=headers))
        return path
