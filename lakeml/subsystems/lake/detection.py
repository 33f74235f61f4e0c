"""Classifies processes as ordinary or odd by their system calls: LAKE's §7.5."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from lakeml import LakemlError, lab, read_trace
from lakeml.offload.caller import Caller
from lakeml.offload.timing import Round, TimingJob
from lakeml.subsystems.lake.params import MalwareConfig
from lakeml.subsystems.lake.probe import CALLS, COUNTERS
from lakeml.subsystems.lake.programs import ODD, ORDINARY

__all__ = ["classify_windows", "read_windows", "score_predictions"]

_TRAIN_SHARE = 0.6
# The search takes 16-bit integers, so features are scaled up by this factor.
_SCALE = 1024


def read_windows(path: Path) -> pd.DataFrame:
    """Read a trace of ``probe=syscalls``, and return its windows with the label ``odd``."""
    trace = read_trace(path)
    if not {"comm", "pid", "ts_ns", "calls", *CALLS, *COUNTERS} <= set(trace):
        raise LakemlError(f"{path}: is not a trace of probe=syscalls")
    rows = trace[trace.comm.str.startswith((ORDINARY, ODD))].sort_values("ts_ns")
    odd = rows.comm.str.startswith(ODD)
    if min(rows.comm[odd].nunique(), rows.comm[~odd].nunique()) < 2:
        raise LakemlError(f"{path}: needs two programs named {ORDINARY}*, and two named {ODD}*")
    labelled = pd.concat([rows, odd.rename("odd")], axis=1)
    labelled.attrs = trace.attrs
    return labelled


def recorded_counters(rows: pd.DataFrame) -> list[str]:
    """Return the performance counters that every window has."""
    return [name for name in COUNTERS if rows[name].notna().all()]


def _feature_vectors(rows: pd.DataFrame) -> np.ndarray:
    calls = rows.calls.to_numpy(float)[:, None]
    # The square root gives rare system calls more weight.
    shares = np.sqrt(rows[CALLS].to_numpy(float) / calls)
    rates = np.log2(1 + rows[recorded_counters(rows)].to_numpy(float) / calls) / 16
    return np.asarray((np.hstack([shares, rates]) * _SCALE).round(), np.int16)


def splits(rows: pd.DataFrame, folds: int, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield masks of test rows: `seen` holds out later processes, and `unseen` whole programs."""
    began = rows.groupby("pid").ts_ns.transform("min")
    yield "seen", (began > began.quantile(_TRAIN_SHARE)).to_numpy()
    rng, fold = np.random.default_rng(seed), dict[str, int]()
    for _, one_class in rows.groupby("odd"):
        names = rng.permutation(sorted(set(one_class.comm)))
        fold |= {name: index % folds for index, name in enumerate(names)}
    for number in sorted(set(fold.values())):
        yield "unseen", (rows.comm.map(fold) == number).to_numpy()


def classify_windows(
    rows: pd.DataFrame, caller: Caller, sides: list[str], options: MalwareConfig, seed: int
) -> pd.DataFrame:
    """Predict each split's test windows by nearest neighbours and by three baselines.

    The search runs on each of ``sides`` (engine, worker), which must agree. The result has a
    column for each policy, and the index levels ``protocol``, ``program`` and ``odd``.
    """
    rows = rows.sample(frac=1, random_state=seed).groupby("pid").head(options.windows)
    features, labels, parts = _feature_vectors(rows), rows.odd.to_numpy(), []
    baselines = {
        "logistic": LogisticRegression(class_weight="balanced", max_iter=1000),
        "threshold": DecisionTreeClassifier(
            max_depth=1, class_weight="balanced", random_state=seed
        ),
        "majority": DummyClassifier(),
    }
    for protocol, test in splits(rows, options.folds, seed):
        if len(set(labels[~test])) < 2 or (~test).sum() < options.neighbours or not test.any():
            raise LakemlError("the trace has too few windows to learn from: raise programs.rounds")
        # A system call that no training window makes adds the same to every distance.
        x = features[:, features[~test].any(0)]
        job = TimingJob.for_search(x[~test], x[test], options.neighbours)
        outputs = {job.run(caller, [Round(side, int(test.sum()))])[1] for side in sides}
        if len(outputs) > 1:
            raise LakemlError("the engine and the worker found different neighbours: this is a bug")
        nearest = np.frombuffer(outputs.pop(), np.uint32).reshape(-1, options.neighbours)
        predictions = {"lakeml": labels[~test][nearest].mean(1) > 0.5} | {
            name: baseline.fit(x[~test] / _SCALE, labels[~test]).predict(x[test] / _SCALE)
            for name, baseline in baselines.items()
        }
        keys = {"protocol": protocol, "program": rows.comm[test].to_numpy(), "odd": labels[test]}
        parts.append(pd.DataFrame(keys | predictions).set_index(list(keys)))
    return pd.concat(parts)


def score_predictions(run: lab.Run, predictions: pd.DataFrame, source: str) -> None:
    """Add each policy's accuracy, recall and false positive rate under each protocol to a run."""
    for protocol, rows in predictions.groupby("protocol"):
        odd = rows.index.get_level_values("odd").to_numpy(bool)
        for policy, flagged in rows.items():
            recall, false = flagged[odd].mean(), flagged[~odd].mean()
            scores = {"accuracy": (flagged == odd).mean(), "recall": recall}
            scores |= {"false_positive_rate": false, "balanced_accuracy": (recall + 1 - false) / 2}
            run.results.add(str(protocol), str(policy), scores, "fraction", source)
