"""The classifiers of slow reads. Each policy chooses among four candidates on validation rows."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from lakeml.config import loading
from lakeml.config.schema import Config, ModelConfig, QuantizeConfig, TaskConfig
from lakeml.data.datasets import (
    Dataset,
    Split,
    errors_prefixed_with,
    read_parquet_trace,
    split_rows,
)
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.arrays import Floats, Ints, columns_of
from lakeml.models.floating import FloatDense, FloatForest, FloatModel, FloatNet
from lakeml.models.model import Model
from lakeml.models.original import Original
from lakeml.models.precision_search import Quantization
from lakeml.models.training import train
from lakeml.report.results import BEST_RULE, Variant
from lakeml.subsystems.blockio import linnos, tracker
from lakeml.subsystems.blockio.blend import BLENDS, Blend
from lakeml.subsystems.blockio.params import LINNOS, PredictConfig
from lakeml.subsystems.blockio.reads import labelled_reads

__all__ = ["load_datasets", "score_classifier", "tune", "unweighted_accuracy"]

TEST_SHARE = 0.3
# A fifth of the rows before the test.
VALIDATION_SHARE = 0.14
# As in LinnOS's loss, a slow read predicted fast costs as much as this many of the reverse.
FALSE_SUBMIT_COST = 5

_HEIMDALL = [name for name in tracker.FEATURES if name.startswith("finished")]
_QUEUES = ["queue_length", "pending_pages", "reads_in_flight", "read_pages_in_flight"]
FEATURES = dict.fromkeys(LINNOS, linnos.FEATURES) | {
    "heimdall": ["is_read", "size_bytes", "queue_length", *_HEIMDALL],
    "queue-threshold": _QUEUES,
    "lakeml": [name for name in tracker.FEATURES if name not in [*linnos.FEATURES, "is_read"]],
}
FEATURES[BEST_RULE] = FEATURES["lakeml"]


@dataclass(frozen=True)
class Candidate:
    """A choice of hyperparameters, and its score after training on the training rows alone."""

    description: str
    # The ROC AUC, or a regression's negated loss.
    validation_score: float
    data: Dataset
    # Takes some rows and a seed, and returns a model that is fitted on those rows.
    fit_on: Callable[[Split, int], Model]

    def fit(self, seed: int) -> Model:
        """Fit a classifier on the training rows, so that the validation rows can rank the seeds."""
        model = self.fit_on(self.data.train, seed)
        model.provenance["validation"] = {"score": _validation_auc(model, self.data)}
        return model

    def refit(self, seed: int) -> Model:
        """Fit a model on the training and the validation rows."""
        return self.fit_on(_rows_before_test(self.data), seed)


def split(reads: pd.DataFrame, policy: str, shuffle_seed: int | None = None) -> Dataset:
    """Select a policy's features, and split the reads by time or, given a seed, at random."""
    order = np.arange(len(reads))
    if shuffle_seed is not None:
        order = np.random.default_rng(shuffle_seed).permutation(order)
    task = TaskConfig(policy, FEATURES[policy], "slow", None, "order", VALIDATION_SHARE, TEST_SHARE)
    data = split_rows(reads.assign(order=order), task)
    for name, part in (("validation", data.validation), ("test", data.test)):
        if part.y.min() == part.y.max():
            raise LakemlError(
                f"all {len(part):,} {name} reads are {'slow' if part.y[0] else 'fast'}, so none "
                "can be ranked: use a longer trace, or another predict.percentile or predict.label"
            )
    return data


def load_datasets(
    path: Path, params: PredictConfig, seed: int
) -> tuple[pd.DataFrame, dict[str, Dataset]]:
    """Return a block trace's labelled reads, and each policy's dataset of them, split by time.

    ``best-rule`` is added to ``lakeml``. With ``predict.shuffled``, each policy also gets a random
    split, as ``POLICY-shuffled``.
    """
    trace, datasets = read_parquet_trace(path), {}
    with errors_prefixed_with(path):
        reads = labelled_reads(trace, tracker.FEATURES, params, TEST_SHARE)
        for policy in [*params.policies, *[BEST_RULE] * ("lakeml" in params.policies)]:
            datasets[policy] = split(reads, policy)
            if params.shuffled:
                name = Variant(f"{policy}-shuffled", of=policy, shuffled=1)
                datasets[name] = split(reads, policy, seed)
    return reads, datasets


def slow_scores(model: Model, rows: pd.DataFrame) -> Floats:
    """Return the quantized model's score for each row, which is above 0 if it predicts slow."""
    scores = model.scores(rows)
    return scores[:, 0] if model.head == "binary" else scores[:, 1] - scores[:, 0]


def score_classifier(model: Model, test: Split) -> dict[str, float]:
    """Return how well a model ranks and classifies these reads. Every metric is a fraction."""
    scores, predicted = slow_scores(model, test.x), model.predict(test.x)
    return {
        "roc_auc": float(roc_auc_score(test.y, scores)),
        "pr_auc": float(average_precision_score(test.y, scores)),
        "accuracy": float(np.mean(predicted == test.y)),
        "always_fast_accuracy": float(np.mean(test.y == 0)),
        "false_submits": float(np.mean(predicted < test.y)),
        "false_revokes": float(np.mean(predicted > test.y)),
    }


def cheapest_threshold(scores: Floats, slow: Ints, miss_cost: int = FALSE_SUBMIT_COST) -> float:
    """Return the score threshold with the lowest cost of missed slow reads and false alarms."""
    levels, level = np.unique(scores, return_inverse=True)
    cost = np.cumsum(np.bincount(level, np.where(slow, miss_cost, -1)))
    margin = np.ptp(levels) or 1
    between = np.r_[levels[0] - margin, (levels[:-1] + levels[1:]) / 2, levels[-1] + margin]
    return float(between[np.r_[0, cost].argmin()])


def unweighted_accuracy(model: Model, data: Dataset) -> float:
    """Return the test accuracy at the score threshold that is most accurate on the validation rows.

    A model's own threshold gives up accuracy to avoid false submits, as LinnOS does.
    """
    limit = cheapest_threshold(slow_scores(model, data.validation.x), data.validation.y, 1)
    return float(np.mean((slow_scores(model, data.test.x) > limit) == data.test.y))


def quantize_classifier(
    floating: FloatModel, rows: pd.DataFrame, precision: str = "int16"
) -> Model:
    """Quantize a forest or a threshold, without the search for a precision that a network gets."""
    names = list(rows.columns)
    quantization = Quantization(Original.of(floating, Head.BINARY), names)
    return quantization.run(columns_of(rows, names), precision)


def _rows_before_test(data: Dataset) -> Split:
    return Split(
        pd.concat([data.train.x, data.validation.x]), np.r_[data.train.y, data.validation.y]
    )


def _validation_auc(model: Model, data: Dataset) -> float:
    return float(roc_auc_score(data.validation.y, slow_scores(model, data.validation.x)))


def try_network(data: Dataset, network: ModelConfig, config: Config) -> Candidate:
    """Train a network, and return it as a candidate that refits for its best number of epochs."""
    model = train(data, network, QuantizeConfig("int16"), config.seed)
    training = model.provenance["training"]
    epochs = max(training["epochs"], 1)
    final = replace(network, max_epochs=epochs, patience=epochs)
    return Candidate(
        f"{network.loss} loss, learning rate {network.learning_rate:g}, best at epoch {epochs}",
        -training["validation_loss"] if data.is_regression else _validation_auc(model, data),
        data,
        lambda rows, seed: train(replace(data, train=rows), final, config.quantize, seed),
    )


def _try_threshold(data: Dataset, feature: str) -> Candidate:
    """Return the rule that calls a read slow if one feature is above a limit, or else below one."""
    seen = _rows_before_test(data)
    sign = -1 if roc_auc_score(seen.y, seen.x[feature]) < 0.5 else 1
    limit = np.floor(cheapest_threshold(sign * seen.x[feature].to_numpy(np.float64), seen.y))
    rule = FloatNet.plain([FloatDense(np.full((1, 1), float(sign)), np.array([-limit - 0.5]))])
    return Candidate(
        f"{feature} {'>' if sign > 0 else '<'} {sign * limit:z,.0f}",
        float(roc_auc_score(data.validation.y, sign * data.validation.x[feature].astype(float))),
        data,
        # Fewer bits would round a latency in nanoseconds, and so rank the reads less well.
        lambda rows, _: quantize_classifier(rule, rows.x[[feature]], "int32"),
    )


def _try_forest(data: Dataset, latency: pd.Series, blend: Blend, tuning_seed: int) -> Candidate:
    def fit(rows: Split, seed: int) -> FloatForest:
        return blend.fit(
            rows.x.to_numpy(np.float64), rows.y, latency[rows.x.index].to_numpy(), seed
        )

    trial = quantize_classifier(fit(data.train, tuning_seed), data.train.x)
    threshold = cheapest_threshold(slow_scores(trial, data.validation.x), data.validation.y)

    def fit_with_threshold(rows: Split, seed: int) -> Model:
        forest = fit(rows, seed)
        forest = replace(forest, base=forest.base - threshold)
        model = quantize_classifier(forest, rows.x)
        model.provenance["training"] = asdict(blend) | {"rows": len(rows), "seed": seed}
        model.provenance["validation"] = {"score": _validation_auc(model, data)}
        return model

    description = ", ".join(f"{key} {value:g}" for key, value in asdict(blend).items() if value)
    score = _validation_auc(trial, data)
    return Candidate(description.replace("_", " "), score, data, fit_with_threshold)


def tune(data: Dataset, latency: pd.Series, config: Config, max_epochs: int) -> list[Candidate]:
    """Try the four candidates of the dataset's policy, and return them with the best one first.

    ``latency`` holds each row's latency, by its index. No candidate reads the test rows.
    """
    if data.task == "lakeml":
        candidates = [_try_forest(data, latency, blend, config.seed) for blend in BLENDS]
    elif data.task in ("queue-threshold", BEST_RULE):
        # The training rows choose the four, as they do a model's weights.
        x, y = data.train.x, data.train.y
        ranked = sorted(x, key=lambda feature: -abs(roc_auc_score(y, x[feature]) - 0.5))
        candidates = [_try_threshold(data, str(feature)) for feature in ranked[:4]]
    else:
        paper = replace(loading.load("model", data.task, ModelConfig), max_epochs=max_epochs)
        candidates = [
            try_network(data, replace(paper, loss=loss, learning_rate=rate), config)
            for loss in ("hinge", "entropy")
            for rate in (paper.learning_rate, paper.learning_rate * 0.2)
        ]
    return sorted(candidates, key=lambda candidate: -candidate.validation_score)
