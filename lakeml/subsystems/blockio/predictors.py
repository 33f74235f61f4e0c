"""The policies that predict slow reads. Each picks one of four candidates on validation rows."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from lakeml.config import loading
from lakeml.config.schema import ModelConfig, QuantizeConfig, TaskConfig, check_names
from lakeml.data.datasets import Dataset, Split, split_rows
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.arrays import Floats, Ints, columns_of
from lakeml.models.floating import FloatDense, FloatForest, FloatModel, FloatNet
from lakeml.models.job import Job
from lakeml.models.model import Model
from lakeml.models.original import Original
from lakeml.models.training import train
from lakeml.subsystems.blockio import linnos, tracker
from lakeml.subsystems.blockio.blend import Blend
from lakeml.subsystems.blockio.labels import Labelling

TEST_SHARE = 0.3
# A fifth of the rest.
VALIDATION_SHARE = 0.14
# As in LinnOS's loss, a slow read called fast costs as much as this many fast ones called slow.
SUBMIT_COST = 5

_HEIMDALL = [name for name in tracker.FEATURES if name.startswith("finished")]
_QUEUES = ["queue_length", "pending_pages", "reads_in_flight", "read_pages_in_flight"]
FEATURES = {
    "linnos": linnos.FEATURES,
    "linnos+1": linnos.FEATURES,
    "linnos+2": linnos.FEATURES,
    "heimdall": ["is_read", "size_bytes", "queue_length", *_HEIMDALL],
    "queue-threshold": _QUEUES,
    "lakeml": [name for name in tracker.FEATURES if name not in [*linnos.FEATURES, "is_read"]],
}
_BLENDS = [
    Blend(linear=0.4, random_trees=0.3, boosted=0.3, depth=4, label_share=0.1),
    Blend(linear=0.5, random_trees=0.5, boosted=0, depth=0, label_share=0.1),
    Blend(linear=0.2, random_trees=0.3, boosted=0.5, depth=5, label_share=0.9),
    Blend(linear=0, random_trees=0, boosted=1, depth=7, label_share=0.5),
]


@dataclass
class PredictConfig(Labelling):
    policies: list[str] = field(default_factory=lambda: list(FEATURES))
    shuffled: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_names("predict.policies", self.policies, FEATURES)


@dataclass(frozen=True)
class Tuned:
    """A candidate that has seen the training rows alone. ``refit`` takes a seed."""

    settings: str
    validation_auc: float
    refit: Callable[[int], Model]


def split(reads: pd.DataFrame, policy: str, shuffle: int | None = None) -> Dataset:
    """By time, or in the order that the seed ``shuffle`` gives."""
    order = np.arange(len(reads))
    if shuffle is not None:
        order = np.random.default_rng(shuffle).permutation(order)
    task = TaskConfig(policy, FEATURES[policy], "slow", None, "order", VALIDATION_SHARE, TEST_SHARE)
    data = split_rows(reads.assign(order=order), task)
    for name, part in (("validation", data.validation), ("test", data.test)):
        if part.y.min() == part.y.max():
            raise LakemlError(
                f"all {len(part):,} {name} reads are {'slow' if part.y[0] else 'fast'}, so none "
                "can be ranked: use a longer trace, or another predict.percentile or predict.label"
            )
    return data


def slowness(model: Model, rows: pd.DataFrame) -> Floats:
    """The quantized model's score, which is above 0 where it says slow."""
    scores = model.scores(rows)
    return scores[:, 0] if model.head == "binary" else scores[:, 1] - scores[:, 0]


def metrics(model: Model, test: Split) -> dict[str, float]:
    scores, called = slowness(model, test.x), model.predict(test.x)
    return {
        "roc_auc": float(roc_auc_score(test.y, scores)),
        "pr_auc": float(average_precision_score(test.y, scores)),
        "accuracy": float(np.mean(called == test.y)),
        "always_fast_accuracy": float(np.mean(test.y == 0)),
        "false_submits": float(np.mean(called < test.y)),
        "false_revokes": float(np.mean(called > test.y)),
    }


def cheapest_threshold(scores: Floats, slow: Ints) -> float:
    """Calling the scores above it slow makes the mistakes that cost least."""
    levels, level = np.unique(scores, return_inverse=True)
    cost = np.cumsum(np.bincount(level, np.where(slow, SUBMIT_COST, -1)))
    margin = np.ptp(levels) or 1
    between = np.r_[levels[0] - margin, (levels[:-1] + levels[1:]) / 2, levels[-1] + margin]
    return float(between[np.r_[0, cost].argmin()])


def _with_validation(data: Dataset) -> Dataset:
    parts = (data.train, data.validation)
    both = Split(pd.concat([part.x for part in parts]), np.concatenate([part.y for part in parts]))
    return replace(data, train=both)


def _rounded(floating: FloatModel, rows: pd.DataFrame) -> Model:
    names = list(rows.columns)
    return Job(Original.of(floating, Head.BINARY), names).run(columns_of(rows, names), "int16")


def _auc(scores: Floats, data: Dataset) -> float:
    return float(roc_auc_score(data.validation.y, scores))


def _network(data: Dataset, shape: ModelConfig, rounding: QuantizeConfig, seed: int) -> Tuned:
    model = train(data, shape, QuantizeConfig("int16"), seed)
    epochs = max(model.provenance["training"]["epochs"], 1)
    final = replace(shape, max_epochs=epochs, patience=epochs)
    return Tuned(
        f"{shape.loss} loss, learning rate {shape.learning_rate:g}, best at epoch {epochs}",
        _auc(slowness(model, data.validation.x), data),
        lambda seed: train(_with_validation(data), final, rounding, seed),
    )


def _queue(data: Dataset, name: str) -> Tuned:
    both = _with_validation(data).train
    limit = np.floor(cheapest_threshold(both.x[name].to_numpy(np.float64), both.y))
    rule = FloatNet.plain([FloatDense(np.ones((1, 1)), np.array([-limit - 0.5]))])
    auc = _auc(data.validation.x[name].to_numpy(np.float64), data)
    return Tuned(f"{name} > {limit:.0f}", auc, lambda _: _rounded(rule, both.x[[name]]))


def _forest(data: Dataset, latency: pd.Series, blend: Blend, seed: int) -> Tuned:
    def fit(rows: Split, seed: int) -> FloatForest:
        took = latency[rows.x.index].to_numpy()
        return blend.fit(rows.x.to_numpy(np.float64), rows.y, took, seed)

    scores = slowness(_rounded(fit(data.train, seed), data.train.x), data.validation.x)
    threshold = cheapest_threshold(scores, data.validation.y)

    def refit(seed: int) -> Model:
        rows = _with_validation(data).train
        forest = fit(rows, seed)
        model = _rounded(replace(forest, base=forest.base - threshold), rows.x)
        model.provenance["training"] = asdict(blend) | {"rows": len(rows), "seed": seed}
        return model

    settings = ", ".join(f"{key} {value:g}" for key, value in asdict(blend).items() if value)
    return Tuned(settings.replace("_", " "), _auc(scores, data), refit)


def candidates(
    data: Dataset, latency: pd.Series, max_epochs: int, rounding: QuantizeConfig, seed: int
) -> list[Tuned]:
    """Those of the policy that ``data`` was split for. None of them reads the test rows."""
    if data.task == "lakeml":
        return [_forest(data, latency, blend, seed) for blend in _BLENDS]
    if data.task == "queue-threshold":
        return [_queue(data, name) for name in _QUEUES]
    published = replace(loading.load("model", data.task, ModelConfig), max_epochs=max_epochs)
    shapes = [
        replace(published, loss=loss, learning_rate=published.learning_rate * factor)
        for loss in ("hinge", "entropy")
        for factor in (1, 0.2)
    ]
    return [_network(data, shape, rounding, seed) for shape in shapes]
