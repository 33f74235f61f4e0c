"""Cross-validates the classifiers on labelled windows, such as those that KML has published."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead import kml
from lakeml.subsystems.readahead.classifiers import fit_classifier
from lakeml.subsystems.readahead.params import CLASSES, CLASSIFIERS, KmlConfig

__all__ = ["cross_validate", "has_labels"]

_HEADLINE = ["right", "accuracy", "pattern_accuracy"]
# The score of KML's published weights, on the windows that they were trained on.
_SHIPPED_RIGHT, _SHIPPED_WINDOWS = 1347, 1442
# What each way of splitting appends to a policy's name: blocks, shuffled rows, and no split.
_SPLITS = ("", "-shuffled", "-seen")


def has_labels(trace: pd.DataFrame) -> bool:
    """Return whether a trace holds labelled windows with KML's features, and not page accesses."""
    return {*kml.FEATURES, "label"} <= set(trace.columns)


def _checked(trace: pd.DataFrame, folds: int, path: Path) -> pd.DataFrame:
    """Validate the windows, and start a new ``run`` wherever the class or the readahead changes."""
    columns = trace[[*kml.FEATURES, "label"]]
    rows: pd.DataFrame = columns.apply(pd.to_numeric, errors="coerce").astype(float)
    rows.attrs = {}
    is_bad = ~rows.label.isin(range(len(CLASSES))) | ~np.isfinite(rows.to_numpy()).all(axis=1)
    if is_bad.any():
        row = is_bad.argmax() + 1
        raise LakemlError(f"{path}: row {row:,} lacks a number, or a class from 0 to 3: drop it")
    rows = rows.astype({"label": int}).reset_index(drop=True)
    if np.bincount(rows.label, minlength=len(CLASSES)).min() < 5 * folds:
        raise LakemlError(f"{path}: {folds} folds need {5 * folds} windows of each of four classes")
    return rows.assign(run=rows[["label", "readahead"]].diff().any(axis=1).cumsum())


def folds_of(
    rows: pd.DataFrame, split: str, folds: int, seed: int
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield each fold's training rows and test rows. Every row is a test row once."""
    if split == "-seen":
        yield rows, rows
        return
    rows = rows.sample(frac=1, random_state=seed) if split == "-shuffled" else rows
    classes = rows.groupby("label")
    fold_of_row = classes.cumcount() * folds // classes.label.transform("size")
    for fold in range(folds):
        yield rows[fold_of_row != fold].sort_index(), rows[fold_of_row == fold]


def _metrics(rows: pd.DataFrame) -> list[lab.Metric]:
    is_right = rows.label == rows.prediction
    # Classes 0 and 1 read at random, and classes 2 and 3 scan.
    pattern = (rows.label // 2 == rows.prediction // 2).mean()
    shares = lab.metrics("fraction", accuracy=is_right.mean(), pattern_accuracy=pattern)
    return [*shares, lab.Metric("right", is_right.sum(), "windows")]


def cross_validate(run: lab.Run, trace: pd.DataFrame) -> None:
    """Score the learned policies on labelled windows under three splits, and write the report."""
    options, path = run.params("kml", KmlConfig), Path(str(run.config.trace))
    unused = [f"kml.{key}" for key in vars(options) if key not in ("policies", "folds")]
    run.refuse("workload", "pagecache", *unused, because="labelled windows cannot be replayed")
    learned = [*CLASSIFIERS, "lakeml", lab.BEST_RULE]
    policies = [name for name in options.chosen_policies if name in learned] or learned
    if "kml" not in policies:
        run.refuse("model", "quantize", because="kml.policies lacks kml, the only network")
    rows, name = _checked(trace, options.folds, path), path.stem
    for policy, split, seed in product(policies, _SPLITS, run.seeds):
        parts = []
        for train, test in folds_of(rows, split, options.folds, seed):
            model = fit_classifier(run, policy, train, seed, refit=True)
            parts.append(test.assign(prediction=model.predict(test)))
        scores = _metrics(pd.concat(parts))
        run.results.add_metrics(name, policy + split, scores, lab.source_of(trace))
        if split == "-seen":
            run.save_model(model, seed, policy)

    if lab.BEST_RULE in policies:
        run.results.name_best_rule(name, "three thresholds")
    verdict = [_summary(run.results, name, policy, len(rows)) for policy in policies]
    if len(rows) == _SHIPPED_WINDOWS:
        run.results.add_published(name, "kml-shipped", "windows", right=_SHIPPED_RIGHT)
        verdict.append(
            f"KML's published weights classify {_SHIPPED_RIGHT:,} of its windows correctly. That "
            "is not a held-out figure, because their input scaling was fitted to all the windows."
        )
    text = [
        f"Each class is cut into {options.folds} blocks in the file's order, and each block is "
        "scored by a quantized model that was trained on the others. KML recorded its runs in "
        "order of readahead size, so most of a block has sizes that the model has not seen. With "
        "-shuffled, every run has windows among the training rows. With -seen, all windows are.",
        "pattern_accuracy only asks whether a window is a scan or random reads; KML gives both "
        "random classes the same readahead. Here lakeml is a random forest on KML's five "
        "features, because the windows have no others, and best-rule is a tree of three "
        "thresholds.",
    ]
    section = lab.Section("Correctly classified windows", text, run.results.table(_HEADLINE))
    page = lab.Page("Cross-validation on KML's windows", verdict, [section])
    run.finish(page, _HEADLINE, leads=[lab.lead(run.results, "accuracy", higher_is_better=True)])


def _summary(results: lab.Results, name: str, policy: str, windows: int) -> str:
    blocks, shuffled, seen = (results.mean(name, policy + split, "right") for split in _SPLITS)
    confused = (1 - results.mean(name, policy, "pattern_accuracy")) * windows
    return (
        f"Of {windows:,} windows, {policy} classifies {blocks:,.0f} correctly in held-out blocks, "
        f"{shuffled:,.0f} in a shuffled split, and {seen:,.0f} when trained on all. {confused:,.0f}"
        f" of its {windows - blocks:,.0f} errors in blocks confuse a scan with random reads."
    )
