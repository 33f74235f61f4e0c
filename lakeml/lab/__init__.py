"""The public API for writing an experiment. Every bundled experiment is written with it."""

from lakeml.lab.comparison import Backend, Outcome, compare
from lakeml.lab.hooks import enforce, load_module, shadow
from lakeml.lab.launch import main
from lakeml.lab.learning import baselines, fit, score, trace, train
from lakeml.lab.run import Run
from lakeml.lab.sources import SIMULATED, source_of
from lakeml.report.page import Page, Section
from lakeml.report.plots import draw_sweep, figure, policy_bars
from lakeml.report.results import Metric, Results, Variant, metrics
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note, step

__all__ = [
    "SIMULATED",
    "Backend",
    "Kernel",
    "Metric",
    "Outcome",
    "Page",
    "Results",
    "Run",
    "Section",
    "Variant",
    "baselines",
    "compare",
    "draw_sweep",
    "enforce",
    "figure",
    "fit",
    "load_module",
    "main",
    "metrics",
    "note",
    "policy_bars",
    "score",
    "shadow",
    "source_of",
    "step",
    "trace",
    "train",
]
