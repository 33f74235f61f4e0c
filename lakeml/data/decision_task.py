"""Prepares a task on a slot's log of decisions: learning its labels, or a bandit's policy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lakeml.config.schema import ProbeConfig, TaskConfig
from lakeml.data.default_features import default_features
from lakeml.data.event_task import compiled
from lakeml.errors import LakemlError, suggest
from lakeml.history.points import LABEL_TIME, TIME
from lakeml.ui.progress import note

ACTION, USUAL_ACTION, PROBABILITY, OUTCOME = "action", "usual_action", "probability", "outcome"
MAX_ACTIONS = 64
# The columns of a log that are not known when the model is asked.
_LATER = (ACTION, USUAL_ACTION, PROBABILITY, OUTCOME, LABEL_TIME, "prediction")
# A reward that never came counts as this percentile of those that did.
_MISSING_PERCENTILE = 1


def is_log(attrs: Mapping[Any, Any]) -> bool:
    """Return whether a trace with these attrs is a slot's log of decisions."""
    return isinstance(attrs.get("decisions"), dict)


def probe_columns(probe: ProbeConfig, fields: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return the default features among a hook's fields, and the fields that come too late."""
    program = compiled(probe)
    known = [*program.event_types[program.predicting].columns, *program.history_fields]
    fields = fields.copy(deep=False)
    keys = [key.name for key in program.keys]
    fields.attrs["history"] = {"keys": keys, "fields": program.history_fields}
    later = [str(name) for name in fields if name not in known or name in probe.returned]
    return [name for name in default_features(probe, fields, "") if name not in later], later


def _numbers(log: pd.DataFrame, name: str) -> NDArray[np.float64]:
    if name not in log:
        raise LakemlError(
            f"has no column {name!r}, which a log of decisions needs: "
            f"{suggest(name, [*map(str, log.columns)])}"
        )
    if not pd.api.types.is_numeric_dtype(log[name]):
        raise LakemlError(f"column {name!r} holds {log[name].dtype}: convert it to numbers")
    return log[name].to_numpy(np.float64, na_value=np.nan)


def _features(task: TaskConfig, log: pd.DataFrame) -> list[str]:
    about = log.attrs.get("decisions", {})
    for name in (name for name in task.features if name in (*_LATER, *about.get("later", ()))):
        raise LakemlError(f"{name} is not known when the slot decides: take it out of the features")
    if task.features:
        return task.features
    known = [name for name in about.get("features", ()) if name in log]
    needed = [name for name in known if name not in task.may_be_missing]
    if gaps := [name for name in needed if log[name].isna().mean() > 0.5]:
        note(f"Leaving out {', '.join(gaps)}: missing in most rows")
    if len(gaps) == len(known):
        raise LakemlError("does not say which columns are features: list them in task.features")
    return [name for name in known if name not in gaps]


def completed(task: TaskConfig, log: pd.DataFrame) -> tuple[TaskConfig, pd.DataFrame]:
    """Fill in what a task leaves to the log, and return the rows that it can learn from."""
    about = log.attrs.get("decisions", {})
    if log.empty:
        raise LakemlError("holds no decisions: record while the slot's hook is being called")
    if task.bandit:
        return _for_bandit(replace(task, features=_features(task, log)), log)
    if not task.label and about["outcome"] == "reward":
        raise LakemlError(f"slot {about['slot']} logs rewards, and no labels: use task=bandit")
    task = replace(task, features=_features(task, log), label=task.label or OUTCOME)
    if task.label == OUTCOME and task.regression is None:
        task = replace(task, regression=about["outcome"] != "class")
    if task.percentile:
        raise LakemlError("a slot's program defines its classes: leave task.percentile out")
    return task, log


def decision_times(log: pd.DataFrame, task: TaskConfig) -> NDArray[np.int64] | None:
    """Return when each row's outcome became known, or -1. None means that no row has to wait."""
    if task.label not in (OUTCOME, ACTION) or LABEL_TIME not in log or TIME not in log:
        return None
    return log[LABEL_TIME].to_numpy(np.int64, na_value=-1)


def _explored(log: pd.DataFrame, caveats: list[str]) -> pd.DataFrame:
    """Return the decisions in which every action had a chance."""
    probabilities = _numbers(log, PROBABILITY)
    if not ((probabilities > 0) & (probabilities <= 1)).all():
        raise LakemlError("each probability must be above 0 and at most 1: mend the log")
    if not (is_random := probabilities < 1).any():
        raise LakemlError(
            "was logged without exploration, so it cannot tell what another action would have "
            "brought: record it with exploration, as in `lakeml record --explore 0.1`"
        )
    if certain := np.count_nonzero(~is_random):
        caveats.append(f"{certain:,} decisions were made without exploration, and are left out.")
    return log[is_random]


def _before_the_cutoff(log: pd.DataFrame, caveats: list[str]) -> pd.DataFrame:
    """Leave out the last decisions, if the log ended before all of their rewards could come.

    Keeping those among them that have a reward would favour the actions that finish quickly.
    """
    if LABEL_TIME not in log or TIME not in log or log[LABEL_TIME].isna().all():
        return log
    times, known = _numbers(log, TIME), _numbers(log, LABEL_TIME)
    cutoff = max(times.max(), np.nanmax(known)) - np.nanpercentile(known - times, 99)
    if not (is_open := log[OUTCOME].isna().to_numpy() & (times >= cutoff)).any():
        return log
    is_kept = times < times[is_open].min()
    caveats.append(
        f"The last {np.count_nonzero(~is_kept):,} decisions are left out, because the log ended "
        "before all of their rewards could come."
    )
    return log.iloc[np.flatnonzero(is_kept)]


def _with_every_reward(log: pd.DataFrame, task: TaskConfig, caveats: list[str]) -> pd.DataFrame:
    """Give the decisions without a reward a poor one, since the action may be why none came."""
    rewards = _numbers(log, OUTCOME)
    if (is_missing := np.isnan(rewards)).all():
        raise LakemlError("no decision has a reward: report each with lakeml_outcome() and its key")
    if not is_missing.any():
        return log
    counts = log.loc[is_missing, ACTION].astype(int).value_counts().sort_index()
    by_action = ", ".join(f"{count:,} of action {action}" for action, count in counts.items())
    fact = f"{is_missing.sum():,} of {len(log):,} decisions never got a reward ({by_action})"
    if task.missing_reward == "drop":
        caveats.append(f"{fact}, and are left out. That is a bias if the action is the cause.")
        return log[~is_missing]
    is_default = task.missing_reward == "low"
    low = np.nanpercentile(rewards, _MISSING_PERCENTILE)
    value = float(low if is_default else task.missing_reward)
    caveats.append(f"{fact}, and count as {value:g}: task.missing_reward changes that.")
    log = log.assign(**{OUTCOME: np.where(is_missing, value, rewards)})
    if LABEL_TIME in log and TIME in log:
        log[LABEL_TIME] = log[LABEL_TIME].fillna(log[TIME])
    return log


def count_actions(log: pd.DataFrame) -> int:
    """Return the number of actions that the logging policy chose from."""
    return max(log.attrs.get("decisions", {}).get("actions", 0), int(log[ACTION].max()) + 1, 2)


def check_all_tried(taken: NDArray[Any], actions: int) -> None:
    """Raise unless every action is among those that were taken."""
    if untried := sorted({*range(actions)} - {*np.unique(taken)}):
        raise LakemlError(
            f"action {', '.join(map(str, untried))} was never tried while exploring, so no "
            "off-policy estimate can tell its reward: explore for longer, or more often"
        )


def _for_bandit(task: TaskConfig, log: pd.DataFrame) -> tuple[TaskConfig, pd.DataFrame]:
    """Return a task whose label is the logged action, and rows whose outcome is the reward."""
    about = log.attrs.get("decisions", {})
    if not task.label and about.get("outcome", "reward") != "reward":
        raise LakemlError(f"slot {about['slot']} logs labels, and no rewards: use task=decisions")
    if task.regression or task.weight or task.label in task.features:
        raise LakemlError(
            "a bandit takes neither task.regression, task.weight, nor its reward as a feature"
        )
    caveats: list[str] = []
    if lost := log.attrs.get("lost"):
        caveats.append(f"The log lost {lost:,} rows, which came faster than they were fetched.")
    rows = _explored(log.assign(**{OUTCOME: _numbers(log, task.label or OUTCOME)}), caveats)
    if not np.isin(_numbers(rows, ACTION), np.arange(MAX_ACTIONS)).all():
        raise LakemlError(f"each action must be a whole number from 0 to {MAX_ACTIONS - 1}")
    if np.isinf(rows[OUTCOME]).any():
        raise LakemlError("each reward must be finite or missing: mend the log")
    actions = count_actions(rows)
    rows = _with_every_reward(_before_the_cutoff(rows, caveats), task, caveats)
    check_all_tried(rows[ACTION].to_numpy(np.int64), actions)
    for caveat in caveats:
        note(caveat.removesuffix("."))
    rows.attrs["decisions"] = about | {"actions": actions, "caveats": caveats}
    return replace(task, label=ACTION, regression=False), rows


def feedback(log: pd.DataFrame, task: TaskConfig, order: NDArray[np.intp]) -> pd.DataFrame:
    """Return what off-policy learning needs besides the features, for the rows at these places."""
    names = {"reward": OUTCOME, "group": task.group}
    names |= {name: name for name in (PROBABILITY, USUAL_ACTION, TIME, LABEL_TIME)}
    columns = {new: log[old].array[order] for new, old in names.items() if old and old in log}
    return pd.DataFrame(columns, log.index[order])
