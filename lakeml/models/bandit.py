"""Reduces learning a contextual bandit's policy to a classification with sample weights."""

from dataclasses import replace

import numpy as np

from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.models.arrays import Floats
from lakeml.models.model import Model
from lakeml.models.off_policy import RewardModel, cross_fitted, estimate, to_provenance

# Every training seed gets the same reward model for its score, so that the scores compare.
_SCORING_SEED = 0


def _weighted(rows: Split, rewards: Floats) -> Split:
    """Repeat each row for each action, weighted by how much that gains over the row's worst one.

    The class with the most weight among similar rows is then the one with the highest reward.
    """
    gains = rewards - rewards.min(axis=1, keepdims=True)
    places, actions = np.nonzero(gains)
    if not len(places):
        raise LakemlError("every action has the same reward, so there is no policy to learn")
    return Split(rows.x.iloc[places], actions, gains[places, actions])


def as_classification(data: Dataset, seed: int) -> Dataset:
    """Return a dataset whose best classifier is the policy with the best doubly robust reward."""
    rewards = cross_fitted(Split.joined([data.train, data.validation]), data.classes, seed)
    train, validation = np.split(rewards, [len(data.train)])
    return replace(
        data, train=_weighted(data.train, train), validation=_weighted(data.validation, validation)
    )


def validation_scores(model: Model, data: Dataset) -> dict[str, float]:
    """Return the policy's estimated mean reward on the validation rows, which is its score."""
    rows = data.validation
    rewards = RewardModel(data.train, data.classes, _SCORING_SEED).doubly_robust(rows)
    reward = float(rewards[np.arange(len(rows)), model.predict(rows.x)].mean())
    return {"reward": reward, "score": reward}


def record_estimate(model: Model, data: Dataset) -> None:
    """Store the off-policy estimates of the test rows with the model."""
    if len(data.test):
        estimates = estimate(data, {"lakeml": model}, _SCORING_SEED)
        model.provenance["off_policy"] = to_provenance(estimates)
