"""Tells odd processes from ordinary ones by their nearest neighbours: LAKE's §7.5."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from lakeml.data.trace import read_trace
from lakeml.errors import LakemlError
from lakeml.offload.caller import Caller
from lakeml.offload.contest import Contest, Round
from lakeml.offload.options import Settings
from lakeml.report.page import Page, Section
from lakeml.report.plots import policy_bars
from lakeml.report.results import Results
from lakeml.subsystems.lake.params import MalwareConfig
from lakeml.subsystems.lake.probe import CALLS, COUNTERS
from lakeml.subsystems.lake.programs import ODD, ORDINARY

HEADLINE = ["balanced_accuracy", "recall", "false_positive_rate"]
_TRAIN_SHARE = 0.6
_SCALE = 1024


def windows(path: Path) -> pd.DataFrame:
    trace = read_trace(path)
    if not {"comm", "pid", "ts_ns", "calls", *CALLS, *COUNTERS} <= set(trace):
        raise LakemlError(f"{path}: is no trace of probe=syscalls")
    rows = trace[trace.comm.str.startswith((ORDINARY, ODD))].sort_values("ts_ns")
    odd = rows.comm.str.startswith(ODD)
    if min(rows.comm[odd].nunique(), rows.comm[~odd].nunique()) < 2:
        raise LakemlError(f"{path}: needs two programs named {ORDINARY}*, and two named {ODD}*")
    labelled = pd.concat([rows, odd.rename("odd")], axis=1)
    labelled.attrs = trace.attrs
    return labelled


def counters_of(rows: pd.DataFrame) -> list[str]:
    return [name for name in COUNTERS if rows[name].notna().all()]


def _features(rows: pd.DataFrame) -> np.ndarray:
    """The root of each call's share, so that a rare one counts; and each counter's logarithm."""
    calls = rows.calls.to_numpy(float)[:, None]
    shares = np.sqrt(rows[CALLS].to_numpy(float) / calls)
    rates = np.log2(1 + rows[counters_of(rows)].to_numpy(float) / calls) / 16
    return np.asarray((np.hstack([shares, rates]) * _SCALE).round(), np.int16)


def splits(rows: pd.DataFrame, folds: int, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    """The rows to score. A process is on one side alone, and in `unseen` so is a program."""
    began = rows.groupby("pid").ts_ns.transform("min")
    yield "seen", (began > began.quantile(_TRAIN_SHARE)).to_numpy()
    rng, fold = np.random.default_rng(seed), dict[str, int]()
    for _, kind in rows.groupby("odd"):
        names = rng.permutation(sorted(set(kind.comm)))
        fold |= {name: index % folds for index, name in enumerate(names)}
    for number in sorted(set(fold.values())):
        yield "unseen", (rows.comm.map(fold) == number).to_numpy()


def _nearest(
    caller: Caller, known: np.ndarray, asked: np.ndarray, k: int, sides: list[str]
) -> np.ndarray:
    contest, patient = Contest.of_search(known, asked, k), Settings(deadline_us=600 * 10**6)
    answers = {contest.run(caller, [Round(side, len(asked))], patient)[1] for side in sides}
    if len(answers) > 1:
        raise LakemlError("the engine and the worker found different neighbours: this is a bug")
    return np.frombuffer(answers.pop(), np.uint32).reshape(len(asked), k)


def scored(
    rows: pd.DataFrame, caller: Caller, sides: list[str], options: MalwareConfig, seed: int
) -> pd.DataFrame:
    """Each scored window, with its protocol and every policy's answer."""
    rows = rows.sample(frac=1, random_state=seed).groupby("pid").head(options.windows)
    features, labels, parts = _features(rows), rows.odd.to_numpy(), []
    for protocol, test in splits(rows, options.folds, seed):
        if len(set(labels[~test])) < 2 or (~test).sum() < options.neighbours or not test.any():
            raise LakemlError("the trace has too few windows to learn from: raise programs.rounds")
        # A call that no known window makes adds the same to every distance.
        x = features[:, features[~test].any(0)]
        votes = labels[~test][_nearest(caller, x[~test], x[test], options.neighbours, sides)]
        answers = {"lakeml": votes.mean(1) > 0.5}
        for name, baseline in {
            "logistic": LogisticRegression(class_weight="balanced", max_iter=1000),
            "threshold": DecisionTreeClassifier(
                max_depth=1, class_weight="balanced", random_state=seed
            ),
            "majority": DummyClassifier(),
        }.items():
            answers[name] = baseline.fit(x[~test] / _SCALE, labels[~test]).predict(x[test] / _SCALE)
        parts.append(rows.loc[test, ["comm", "odd"]].assign(protocol=protocol, **answers))
    return pd.concat(parts, ignore_index=True)


def record(answers: pd.DataFrame, results: Results, source: str) -> None:
    for protocol, rows in answers.groupby("protocol"):
        for policy in answers.columns[3:]:
            recall, false = rows[policy][rows.odd].mean(), rows[policy][~rows.odd].mean()
            figures = {"accuracy": (rows[policy] == rows.odd).mean(), "recall": recall}
            figures |= {"false_positive_rate": false, "balanced_accuracy": (recall + 1 - false) / 2}
            results.add(str(protocol), policy, figures, "fraction", source)


def page(rows: pd.DataFrame, answers: pd.DataFrame, results: Results, sides: list[str]) -> Page:
    frame = results.frame()
    score = frame[frame.metric == HEADLINE[0]].set_index(["workload", "policy"]).value
    verdict = [
        "There is no malware here. The classes are ordinary programs, and harmless scripted ones "
        "that each have one odd habit; so this shows the mechanism, not that attacks are caught.",
        *(
            f"On {words}, nearest neighbours have a balanced accuracy of "
            f"{score[name, 'lakeml']:.3f}, a logistic regression {score[name, 'logistic']:.3f}, "
            f"and one threshold {score[name, 'threshold']:.3f}."
            for name, words in {
                "seen": "later runs of programs that it knows",
                "unseen": "programs that it has never seen",
            }.items()
        ),
    ]
    sections = [
        Section(title, figures={name: policy_bars(frame[frame.workload == name], HEADLINE)})
        for name, title in {"seen": "Known programs", "unseen": "Unknown programs"}.items()
    ]
    flagged = answers.pivot_table("lakeml", "comm", "protocol").map("{:.0%}".format, "ignore")
    table = flagged.fillna("").rename_axis(index="program", columns=None).reset_index()
    facts = {
        "windows": f"{len(rows):,}, of {rows.pid.nunique():,} processes",
        "performance counters": ", ".join(counters_of(rows)) or "none",
        "neighbours found by": " and, identically, ".join(f"the {side}" for side in sides),
    }
    sections += [Section("Windows called odd", table=table), Section("Setting", facts=facts)]
    return Page("LAKE: unusual processes, by their system calls", verdict, sections)
