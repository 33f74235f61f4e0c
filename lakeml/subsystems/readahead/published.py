"""Cross-validation on windows that come with their classes, such as KML's published ones."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.report.page import Page, Section
from lakeml.report.results import Results
from lakeml.subsystems.readahead import kml
from lakeml.subsystems.readahead.params import CLASSES

HEADLINE = ["right", "accuracy", "pattern_accuracy"]
# KML's shipped weights, on the windows that they were trained on.
SHIPPED_RIGHT, SHIPPED_WINDOWS = 1347, 1442
# The suffix of a policy's name under each split.
SPLITS = ("", "-shuffled", "-seen")


def checked(trace: pd.DataFrame, folds: int) -> pd.DataFrame:
    """A run is taken to last until the class or the readahead changes."""
    names = (*kml.FEATURES, "label")
    rows = pd.DataFrame({n: pd.to_numeric(trace[n], errors="coerce") for n in names}).astype(float)
    bad = ~rows.label.isin(range(len(CLASSES))) | ~np.isfinite(rows.to_numpy()).all(axis=1)
    if bad.any():
        raise LakemlError(
            f"row {bad.argmax() + 1:,} lacks a number, or a class from 0 to 3: drop it"
        )
    rows = rows.astype({"label": int}).reset_index(drop=True)
    if np.bincount(rows.label, minlength=len(CLASSES)).min() < 5 * folds:
        raise LakemlError(f"{folds} folds need {5 * folds} windows of each of the four classes")
    return rows.assign(run=rows[["label", "readahead"]].diff().any(axis=1).cumsum())


def folds_of(
    rows: pd.DataFrame, split: str, folds: int, seed: int
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """The rows to train on and the rows to score. Each row is scored once."""
    if split == "-seen":
        yield rows, rows
        return
    rows = rows.sample(frac=1, random_state=seed) if split == "-shuffled" else rows
    classes = rows.groupby("label")
    fold = classes.cumcount() * folds // classes.label.transform("size")
    for each in range(folds):
        yield rows[fold != each].sort_index(), rows[fold == each]


def add(results: Results, name: str, policy: str, scored: pd.DataFrame, source: str) -> None:
    """The first two classes read at random, and the others scan."""
    right, pattern = scored.label == scored.said, scored.label // 2 == scored.said // 2
    shares = {"accuracy": right.mean(), "pattern_accuracy": pattern.mean()}
    results.add(name, policy, shares, "fraction", source)
    results.add(name, policy, {"right": right.sum()}, "windows", source)


def page(results: Results, rows: pd.DataFrame, folds: int) -> Page:
    frame = results.frame()
    figure = frame[frame.source != "published"].pivot(
        index="policy", columns="metric", values="value"
    )
    verdict = []
    for policy in (name for name in ("lakeml", "kml") if name in figure.index):
        blocks, shuffled, seen = (figure.right[policy + split] for split in SPLITS)
        errors = (1 - figure.pattern_accuracy[policy]) * len(rows)
        verdict.append(
            f"{policy} gets {blocks:,.0f} of {len(rows):,} windows right in blocks that it has not "
            f"seen, {shuffled:,.0f} in a shuffled split, and {seen:,.0f} having seen them all. "
            f"Of its {len(rows) - blocks:,.0f} errors in blocks, {errors:,.0f} take a scan for "
            "random reads or the reverse; the others stay within one pair of classes."
        )
    if len(rows) == SHIPPED_WINDOWS:
        verdict.append(
            f"KML's shipped weights get {SHIPPED_RIGHT:,} of its own windows right. They come "
            "with no other windows, and their scaling was fitted to all of these, so that figure "
            "is not a held-out one."
        )
    method = (
        f"Each class is cut into {folds} blocks in the file's order, and each block is scored by a "
        "quantized model of the others. KML recorded its runs in order of readahead, so most of "
        "a block is at sizes that the model has not met; a run at its edge is cut in two. In "
        "-shuffled every run has windows among the training rows, and in -seen every window is."
    )
    pairs = (
        "pattern_accuracy counts readrandom and readrandomwriterandom as one class, and readseq "
        "and readreverse as one. KML gives the first two the same readahead. Here lakeml is a "
        "random forest on KML's five features, since the windows have no others."
    )
    sections = [Section("Windows right", [method, pairs], results.table(HEADLINE))]
    return Page("KML's windows", verdict, sections)
