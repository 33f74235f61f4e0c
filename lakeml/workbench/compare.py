"""`lakeml compare`: several runs in one table and one plot."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lakeml.config.schema import check_names
from lakeml.errors import LakemlError
from lakeml.report.page import Page, Section
from lakeml.report.plots import bar_colors, figure
from lakeml.report.results import save_frame, wide_table
from lakeml.report.runs import SETTING, check_own, read_results, record_of, result_files
from lakeml.system.files import check_writable
from lakeml.ui.tables import with_unit

_METRICS, _PLOTTED_METRICS, _PLOTTED_ROWS = 4, 6, 120


def _run_labels(frame: pd.DataFrame) -> dict[str, str]:
    """Label each run with the overrides in which it differs, and if need be its folder's name."""
    runs = frame.drop_duplicates("run").set_index("run")
    shared = os.path.commonpath([os.path.abspath(run) for run in runs.index])
    names = [os.path.relpath(run, shared) if len(runs) > 1 else run for run in runs.index]
    keys = [key for key in runs if str(key).startswith(SETTING)]
    texts = [
        " ".join(f"{str(key).removeprefix(SETTING)}={value}" for key, value in row.dropna().items())
        for _, row in runs[keys].replace("", None).iterrows()
    ]
    if not all(texts) or len(set(texts)) < len(texts):
        texts = [f"{name} {text}".strip() for name, text in zip(names, texts, strict=True)]
    return dict(zip(runs.index, texts, strict=True))


def _draw_intervals(frame: pd.DataFrame, keys: list[str], metrics: Sequence[str]) -> Figure:
    rows = frame[[*keys, "source"]].drop_duplicates().head(_PLOTTED_ROWS)
    labels = [", ".join(row) for row in rows[keys].to_numpy()]
    width = 0.075 * min(max(map(len, labels)), 80) + 2.6 * len(metrics) + 0.5
    caption = "Each point is a run's mean over its seeds, with its 95% confidence interval."
    drawing = figure(width, 1.2 + 0.26 * len(rows), ", ".join(rows.source.unique()), caption)
    panels = drawing.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    placed = frame.merge(rows.assign(position=np.arange(len(rows))))
    for panel, metric in zip(panels, metrics, strict=True):
        points = placed[placed.metric == metric]
        colors = bar_colors(points.policy)
        panel.hlines(points.position, points.low, points.high, colors=colors)
        panel.scatter(points.value, points.position, c=colors)
        panel.set_xlabel(with_unit(metric, ", ".join(points.unit.unique())), parse_math=False)
        panel.locator_params(axis="x", nbins=4)
        panel.grid(axis="y", color="#eee")
        panel.set_axisbelow(True)
    panels[0].set_yticks(range(len(rows)), [label[-80:] for label in labels], parse_math=False)
    panels[0].set(ylim=(len(rows) - 0.5, -0.5), ylabel=", ".join(keys))
    return drawing


def compare(
    runs: Sequence[Path], out: Path, chosen: dict[str, list[str] | None]
) -> tuple[pd.DataFrame, Path]:
    """Write a comparison of runs into ``out``, and return its table and the report's path.

    ``chosen`` has the names to keep for the columns ``metric``, ``policy`` and ``workload``.
    """
    files = result_files(runs)
    check_writable(out / "comparison.csv", inputs=files)
    check_own(out, "comparison.csv")
    frame = every = read_results(files)
    for column, names in chosen.items():
        if names:
            # The base name of a swept policy or workload selects all points of its sweep.
            columns = every.filter([column, f"base_{column}"])
            check_names(f"--{column}", names, {*columns.fillna("").to_numpy().flat} - {""})
            frame = frame[columns.isin(names).any(axis=1)[frame.index]]
    if frame.empty:
        raise LakemlError("no result has that metric, policy and workload together")
    headlines = [name for file in files for name in record_of(file).get("headline", [])]
    present = list(frame.metric.unique())
    metrics = chosen["metric"] or [name for name in headlines if name in present]
    metrics = [name for name in dict.fromkeys(metrics or present[:_METRICS]) if name in present]
    save_frame(frame, out / "comparison.csv")

    frame = frame[frame.metric.isin(metrics)].assign(run=frame.run.map(_run_labels(every)))
    varied = [key for key in ("experiment", "workload") if frame[key].nunique() > 1]
    keys = [*varied, "policy", "run"]
    # Keep each policy's runs together.
    frame = frame.iloc[np.argsort(frame.groupby(keys[:-1], sort=False).ngroup(), kind="stable")]
    table = wide_table(frame, metrics, keys)
    verdict = [
        f"{every.run.nunique()} runs. Each figure is a mean over a run's seeds, with Student's 95% "
        "confidence interval if there were several."
    ]
    if len(table) > _PLOTTED_ROWS or len(metrics) > _PLOTTED_METRICS:
        verdict.append(
            f"The plot has the first {_PLOTTED_ROWS} rows and {_PLOTTED_METRICS} metrics."
        )
    plot = {"comparison": _draw_intervals(frame, keys, metrics[:_PLOTTED_METRICS])}
    sections = [Section("Intervals", figures=plot), Section("Results", table=table)]
    return table, Page("A comparison of runs", verdict, sections).save(out)
