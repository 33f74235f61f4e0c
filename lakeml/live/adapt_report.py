"""The page that `lakeml adapt` keeps up to date."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from lakeml.live.versions import Versions
from lakeml.report import plots
from lakeml.report.page import Page, Section

_SHOWN = 5000
_COLORS = {"retrained": "#6f7b85", "promoted": "#2e8540", "rejected": "#a23b72"}


def _quality(history: pd.DataFrame, metric: str, source: str) -> Figure:
    drawing = plots.figure(9, 3.8, source)
    panel = drawing.subplots()
    panel.plot(history.second, history.quality, ".-", color=plots.OURS, label="serving")
    panel.plot(history.second, history.trial_quality, "o", ms=4, color="#d9822b", label="on trial")
    for event, color in _COLORS.items():
        if len(at := history.second[history.event == event]):
            across = panel.get_xaxis_transform()
            panel.vlines(at, 0, 1, color, ":", label=event, transform=across)
    changes = history[history.workload != history.workload.shift()]
    for second, name in zip(changes.second, changes.workload, strict=True):
        panel.axvline(second, color="#d9dfe4", zorder=0)
        place = ("data", "axes fraction")
        panel.annotate(f" {name}", (second, 1.02), xycoords=place, parse_math=False)
    panel.set(xlabel="seconds", ylabel=f"live {metric}")
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    panel.spines[["top", "right"]].set_visible(False)
    return drawing


def save(kept: Versions, slot: str, metric: str, source: str) -> Path:
    history = kept.history().tail(_SHOWN)
    title = f"Adapting slot {slot}"
    if history.empty:
        return Page(title, ["No window has had enough calls to judge by."], []).save(kept.folder)
    history = history.assign(second=(history.time - history.time.iloc[0]).round(1))
    counts = history.event.value_counts()
    verdict = (
        f"Live {metric} began at {history.quality.iloc[0]:.3f}, was {history.quality.min():.3f} at "
        f"its lowest, and ended at {history.quality.iloc[-1]:.3f}. Candidates promoted: "
        f"{counts.get('promoted', 0)}; rejected: {counts.get('rejected', 0)}."
    )
    events = history[history.event != ""]
    events = events[["second", "event", "version", "quality", "trial_version", "trial_quality"]]
    events = events.astype({"trial_version": "Int64"}).round(3).astype(object)
    text = "Each point is a window. A candidate is scored on the same calls as the serving model."
    figures = {"quality": _quality(history, metric, source)}
    sections = [Section("Live quality", [text], figures=figures)]
    sections.append(Section("Events", table=events.where(events.notna(), "")))
    return Page(title, [verdict], sections).save(kept.folder)
