"""The best rule for a dataset: the predictor without a model that does best on validation rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from lakeml.data.datasets import Dataset
from lakeml.models.scoring import score_split


@dataclass(frozen=True)
class Rule:
    """A predictor that needs no model, with a name that says what it does."""

    name: str
    predict: Callable[[pd.DataFrame], np.ndarray]


def threshold_rule(data: Dataset, balanced: bool = False) -> Rule:
    """Return the rule that compares one feature with one threshold, tuned on the training rows."""
    train = data.train
    if data.is_regression:
        stump = DecisionTreeRegressor(max_depth=1, random_state=0)
    else:
        weights = "balanced" if balanced else None
        stump = DecisionTreeClassifier(max_depth=1, class_weight=weights, random_state=0)
    tree = stump.fit(train.x, train.y, sample_weight=train.weights).tree_
    if tree.node_count == 1:
        return Rule("a constant", stump.predict)
    name = f"a threshold on {train.x.columns[tree.feature[0]]} at {tree.threshold[0]:.4g}"
    return Rule(name, stump.predict)


def best_on_validation(data: Dataset, rules: Mapping[str, Any], metric: str) -> Rule:
    """Return the rule with the best validation score, and the first among equals.

    A rule is a function of the rows, or an object with a method ``predict``.
    """
    sign = -1 if metric == "mae" else 1
    scores = {
        name: score_split(data, rule, data.validation)[metric] for name, rule in rules.items()
    }
    name = max(scores, key=lambda name: sign * scores[name])
    return Rule(name, getattr(rules[name], "predict", rules[name]))
