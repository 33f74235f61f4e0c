"""The report that `lakeml adapt` keeps up to date."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from lakeml.live.versions import Versions
from lakeml.report import plots
from lakeml.report.page import Page, Section

_MAX_WINDOWS = 5000
_COLORS = {"retrained": plots.OTHERS, "promoted": plots.PALETTE[2], "rejected": plots.PALETTE[4]}


def _score_figure(history: pd.DataFrame, metric: str, source: str) -> Figure:
    caption = "The live score in each window. Dotted lines mark retrainings and their outcomes."
    drawing = plots.figure(9, 3.8, source, caption)
    panel = drawing.subplots()
    panel.plot(history.second, history.quality, ".-", color=plots.OURS, label="serving")
    panel.plot(
        history.second, history.trial_quality, "o", ms=4, color=plots.PALETTE[1], label="candidate"
    )
    for event, color in _COLORS.items():
        if len(at := history.second[history.event == event]):
            across = panel.get_xaxis_transform()
            panel.vlines(at, 0, 1, color, ":", label=event, transform=across)
    if metric == "r2" and history.quality.min() < -1:
        # R squared has no lower bound, and one bad window would flatten all the others.
        panel.set_yscale("symlog", linthresh=1)
    changes = history[history.workload != history.workload.shift()]
    for second, name in zip(changes.second, changes.workload, strict=True):
        panel.axvline(second, color="#d9dfe4", zorder=0)
        place = ("data", "axes fraction")
        panel.annotate(f" {name}", (second, 1.02), xycoords=place, parse_math=False)
    panel.set(xlabel="time (s)", ylabel=f"live {metric}")
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return drawing


def save(versions: Versions, slot: str, metric: str, source: str) -> Path:
    """Write the report into the folder of the versions, and return its path."""
    history = versions.history().tail(_MAX_WINDOWS)
    title = f"Adapting slot {slot}"
    if history.empty:
        return Page(title, ["No window has had enough calls to be scored."], []).save(
            versions.folder
        )
    history = history.assign(second=(history.time - history.time.iloc[0]).round(1))
    counts = history.event.value_counts()
    worst = history.quality.max() if metric == "mae" else history.quality.min()
    extreme = "highest" if metric == "mae" else "lowest"
    verdict = (
        f"Live {metric} began at {history.quality.iloc[0]:.3f}, was {worst:.3f} at its {extreme}, "
        f"and ended at {history.quality.iloc[-1]:.3f}. Candidates promoted: "
        f"{counts.get('promoted', 0)}; rejected: {counts.get('rejected', 0)}."
    )
    events = history[history.event != ""]
    events = events[["second", "event", "version", "quality", "trial_version", "trial_quality"]]
    events = events.astype({"trial_version": "Int64"}).round(3).astype(object)
    text = "A candidate runs in shadow, and is scored on the same calls as the serving model."
    if metric == "reward":
        text = (
            "A candidate's reward is an off-policy estimate. The serving one includes exploration."
        )
    figures = {"quality": _score_figure(history, metric, source)}
    sections = [Section("Live quality", [text], figures=figures)]
    sections.append(Section("Events", table=events.where(events.notna(), "")))
    return Page(title, [verdict], sections).save(versions.folder)
