"""Estimates from a log of explored decisions what reward another policy would have earned."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from lakeml.data.datasets import Dataset, Split
from lakeml.data.decision_task import PROBABILITY, USUAL_ACTION, check_all_tried
from lakeml.errors import LakemlError, check_known
from lakeml.history.points import LABEL_TIME, TIME
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import signed_log

CONFIDENCE = 0.95
LOGGED, USUAL = "logged", "usual"
_FOLDS, _TREES, _MAX_FITTED_ROWS = 5, 40, 20_000
# Without groups, the rows form at most this many blocks in time.
_MAX_BLOCKS = 20
# A block lasts at least this many times as long as a reward takes to come.
_DELAYS_PER_BLOCK = 5
# With fewer rows in which the log took a policy's action, nothing bounds that policy's reward.
_MIN_MATCHED = 5


def _column(rows: Split, name: str) -> Floats:
    assert rows.feedback is not None
    return rows.feedback[name].to_numpy(np.float64, na_value=np.nan)


class RewardModel:
    """A forest that predicts the reward from the features and the action."""

    def __init__(self, rows: Split, actions: int, seed: int) -> None:
        if len(rows) > _MAX_FITTED_ROWS:
            rows = rows[np.random.default_rng(seed).choice(len(rows), _MAX_FITTED_ROWS, False)]
        self._actions = actions
        leaf = max(2, round(len(rows) ** 0.5 / 8))
        self._forest = ExtraTreesRegressor(_TREES, min_samples_leaf=leaf, random_state=seed)
        self._forest.fit(self._inputs(rows, rows.y), _column(rows, "reward"))

    def _inputs(self, rows: Split, taken: Ints) -> Floats:
        # These trees draw their thresholds uniformly, which suits no heavy-tailed feature.
        features = signed_log(rows.x.to_numpy(np.float64, na_value=np.nan))
        return np.hstack([features, np.eye(self._actions)[taken]])

    def doubly_robust(self, rows: Split) -> Floats:
        """Return an unbiased reward for every row and action. Fit the model on other rows.

        That is the prediction, and for the logged action also its error over its probability.
        """
        inputs = (self._inputs(rows, np.full(len(rows), action)) for action in range(self._actions))
        rewards = np.column_stack([*map(self._forest.predict, inputs)])
        taken = np.arange(len(rows)), rows.y
        rewards[taken] += (_column(rows, "reward") - rewards[taken]) / _column(rows, PROBABILITY)
        return rewards


def cross_fitted(rows: Split, actions: int, seed: int) -> Floats:
    """Return doubly robust rewards, each from a reward model that has not seen its row."""
    folds = np.random.default_rng(seed).permutation(len(rows)) % _FOLDS
    rewards = np.empty((len(rows), actions))
    for fold in range(min(_FOLDS, len(rows))):
        model = RewardModel(rows[np.flatnonzero(folds != fold)], actions, seed)
        rewards[folds == fold] = model.doubly_robust(rows[np.flatnonzero(folds == fold)])
    return rewards


def _clusters(rows: Split) -> Ints:
    """Number the sets of rows that count as independent: the groups, or else blocks in time."""
    assert rows.feedback is not None
    if "group" in rows.feedback:
        return np.asarray(pd.factorize(rows.feedback["group"])[0], np.int64)
    blocks = min(_MAX_BLOCKS, len(rows))
    if TIME in rows.feedback and LABEL_TIME in rows.feedback:
        times = _column(rows, TIME)
        if (delay := np.percentile(_column(rows, LABEL_TIME) - times, 90)) > 0:
            blocks = int(np.clip(np.ptp(times) / (_DELAYS_PER_BLOCK * delay), 1, blocks))
    return np.arange(len(rows)) * blocks // len(rows)


def _half_width(values: Floats, clusters: Ints) -> float:
    """Return half the width of a confidence interval for the mean, by a jackknife over clusters."""
    sizes = np.bincount(clusters)
    if len(sizes) < 2:
        return np.inf
    errors = values - values.mean()
    shifts = np.bincount(clusters, errors) / (len(values) - sizes)
    if not shifts.any():
        return 0.0
    # Large weights leave a few rows with most of the variance, which is then itself uncertain.
    # Satterthwaite's approximation turns that into fewer degrees of freedom.
    squares = errors**2 / np.mean(errors**2)
    freedom = np.clip(np.sum(squares) ** 2 / np.sum(squares**2), 1, len(sizes) - 1)
    variance = np.sum(shifts**2) * (len(sizes) - 1) / len(sizes)
    return float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * np.sqrt(variance))


def _choices(name: str, policy: Any, rows: Split, actions: int) -> Ints:
    predict = getattr(policy, "predict", policy)
    chosen = np.ravel(rows.predict_in_chunks(predict) if callable(predict) else predict)
    if len(chosen) not in (1, len(rows)) or not np.isin(chosen, np.arange(actions)).all():
        raise LakemlError(f"policy {name} must give each row an action from 0 to {actions - 1}")
    return np.broadcast_to(chosen.astype(np.int64), len(rows))


def estimate(
    data: Dataset,
    policies: Mapping[str, Any],
    seed: int = 0,
    against: str = LOGGED,
    all_rows: bool = False,
) -> pd.DataFrame:
    """Return the table that ``lab.off_policy`` describes."""
    if not data.is_bandit:
        raise LakemlError(f"task {data.task} has no rewards to estimate: use the task bandit")
    earlier = Split.joined([data.train, data.validation])
    check_all_tried(np.append(earlier.y, data.test.y), data.classes)
    rows = Split.joined([earlier, data.test]) if all_rows else data.test
    assert rows.feedback is not None
    built_in: dict[str, Any] = {LOGGED: rows.y}
    if USUAL_ACTION in rows.feedback:
        built_in[USUAL] = _column(rows, USUAL_ACTION)
    built_in |= {f"always {action}": action for action in range(data.classes)}
    for name in policies.keys() & built_in.keys():
        raise LakemlError(f"the estimates have a policy {name!r} of their own: rename yours")
    chosen = {
        name: _choices(name, policy, rows, data.classes)
        for name, policy in {**policies, **built_in}.items()
    }
    check_known("policy", against, chosen)

    if all_rows:
        rewards = cross_fitted(rows, data.classes, seed)
    else:
        rewards = RewardModel(earlier, data.classes, seed).doubly_robust(rows)
    values = {name: rewards[np.arange(len(rows)), actions] for name, actions in chosen.items()}
    values[LOGGED] = _column(rows, "reward")
    clusters, table = _clusters(rows), {}
    for name, actions in chosen.items():
        matched = int(np.sum(actions == rows.y))
        gains = values[name] - values[against]
        width = _half_width(values[name], clusters) if matched >= _MIN_MATCHED else np.inf
        # Two policies differ only in the rows in which they disagree, so both need evidence there.
        differs = actions != chosen[against]
        evidence = min(np.sum(differs & (chosen[side] == rows.y)) for side in (name, against))
        if LOGGED in (name, against):
            evidence = min(np.sum(chosen[side] == rows.y) for side in (name, against))
        is_known = evidence >= _MIN_MATCHED or not gains.any()
        gain_width = _half_width(gains, clusters) if is_known else np.inf
        mean, gain = float(values[name].mean()), float(gains.mean())
        bounds = mean - width, mean + width, gain, gain - gain_width, gain + gain_width
        table[name] = [mean, *bounds, matched]
    columns = ["reward", "low", "high", "gain", "gain_low", "gain_high", "matched"]
    frame = pd.DataFrame.from_dict(table, "index", columns=columns).rename_axis("policy")
    frame.attrs = {
        "rows": len(rows),
        "clusters": int(clusters.max()) + 1,
        "against": against,
        "caveats": list(data.caveats),
    }
    return frame


def to_provenance(estimates: pd.DataFrame) -> dict[str, Any]:
    """Return a table of estimates as JSON values. An infinite bound becomes None."""
    finite = estimates.astype(object).where(np.isfinite(estimates), None)
    return {**{str(k): v for k, v in estimates.attrs.items()}, "policies": finite.to_dict("index")}
