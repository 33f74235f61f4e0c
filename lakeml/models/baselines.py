"""The simple models that a network has to beat."""

from collections.abc import Iterable
from typing import Any

from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.class_weight import compute_sample_weight

from lakeml.data.datasets import Dataset


def _fit_best(candidates: Iterable[Any], data: Dataset, balanced: bool = False) -> Any:
    """Fit the candidates, and return the one with the best validation accuracy or R squared."""
    train, validation = data.train, data.validation
    # With a mean of 1, the weights leave the strength of regularization as it is.
    fit_weights = None if train.weights is None else train.weights / train.weights.mean()
    fitted = []
    for model in candidates:
        step = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
        fitted.append(model.fit(train.x, train.y, **{f"{step}sample_weight": fit_weights}))
    x, y, weights = validation.x, validation.y, validation.weights
    if balanced:
        weights = compute_sample_weight("balanced", y)
        weights *= 1 if validation.weights is None else validation.weights
    return max(fitted, key=lambda model: model.score(x, y, sample_weight=weights))


def fit_tree(data: Dataset, seed: int, balanced: bool = False) -> Any:
    """Fit a decision tree of depth 3. ``balanced`` gives every class the same total weight."""
    options: dict[str, Any] = {"max_depth": 3, "random_state": seed}
    kind, criteria = DecisionTreeRegressor, ["squared_error"]
    if not data.is_regression:
        kind, criteria = DecisionTreeClassifier, ["gini", "entropy"]
        options["class_weight"] = "balanced" if balanced else None
    trees = (
        kind(criterion=criterion, min_samples_leaf=leaf, **options)
        for criterion in criteria
        for leaf in (1, 20)
    )
    return _fit_best(trees, data, balanced)


def fit_baselines(data: Dataset, seed: int) -> dict[str, Any]:
    """Fit a linear model, a tree and a constant, each tuned on the validation rows."""
    strengths = 1, 0.01, 100
    if data.is_regression:
        names, constant = ("linear", "mean"), DummyRegressor()
        linear = [Ridge(alpha) for alpha in strengths]
    else:
        names, constant = ("logistic", "majority"), DummyClassifier(strategy="most_frequent")
        linear = [LogisticRegression(C=strength, max_iter=1000) for strength in strengths]
    return {
        names[0]: _fit_best((make_pipeline(StandardScaler(), model) for model in linear), data),
        "tree": fit_tree(data, seed),
        names[1]: _fit_best([constant], data),
    }
