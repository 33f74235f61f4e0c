"""What training minimizes: a loss function, with its targets and the weight of each row."""

import math

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch.nn import functional

from lakeml.config.schema import CLASS_LOSSES, REGRESSION_LOSSES, ModelConfig
from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.models.model import LOGARITHMIC_LOSSES

# The exponential of a larger score would overflow in a sum of 32-bit floats.
_MAX_LOGARITHM = 30
# The percentiles between which labels are typical.
_TYPICAL = (1, 99)
# Labels are heavy-tailed if the others raise their standard deviation by more than this factor.
_HEAVY_TAIL = 1.25


class Objective:
    """The loss that a model config chooses for a dataset.

    A regression's targets are normalized, so that one learning rate suits labels of any size.
    """

    def __init__(self, data: Dataset, config: ModelConfig) -> None:
        suitable = REGRESSION_LOSSES if data.is_regression else CLASS_LOSSES
        self.name = _default_loss(data, config) if config.loss == "auto" else config.loss
        if self.name not in suitable:
            raise LakemlError(
                f"model.loss={self.name} does not suit task {data.task}: "
                f"choose {' or '.join(suitable)}"
            )
        self.predicts_logarithm = self.name in LOGARITHMIC_LOSSES
        train = data.train
        self._mean_weight = 1.0 if train.weights is None else float(train.weights.mean())
        for part, rows in (("training", train), ("validation", data.validation)):
            if rows.weights is not None and not rows.weights.any():
                raise LakemlError(f"the {part} rows of task {data.task} all have the weight 0")
        if config.kind != "network":
            # Trees ignore the weights' scale, and rescaling would only add rounding errors.
            self._mean_weight = 1.0
        self._class_weights = None if data.is_regression else _class_weights(data, config)
        self._mean, self._deviation = 0.0, 1.0
        if data.is_regression:
            _check_regression(data, config, self.name)
            self._mean = float(np.average(train.y, weights=train.weights))
            self._deviation = float(np.std(train.y)) or 1.0
        # The Huber loss squares any error within the typical labels' range, and no larger one.
        self._huber_delta = 1.0
        if self.name == "huber" and np.ptp(typical := _typical(train.y)):
            self._mean, self._deviation = float(typical.mean()), float(typical.std())
            self._huber_delta = float(np.ptp(typical)) / self._deviation

    @property
    def score_scaling(self) -> tuple[float, float]:
        """The scale and offset that turn scores for normalized targets into the model's own."""
        if self.predicts_logarithm:
            return 1.0, math.log(self._mean)
        return self._deviation, self._mean

    def targets(self, split: Split) -> np.ndarray:
        """Return class indices as they are, or a regression's labels normalized."""
        if self.name in CLASS_LOSSES:
            return split.y
        if self.predicts_logarithm:
            return np.asarray(split.y / self._mean, np.float32)
        return np.asarray((split.y - self._mean) / self._deviation, np.float32)

    def row_weights(self, split: Split, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Return each row's sample weight times the weight of its class."""
        weights = np.ones(len(split), dtype)
        if split.weights is not None:
            weights *= split.weights / self._mean_weight
        if self._class_weights is not None:
            weights *= self._class_weights[split.y]
        return weights

    def loss(
        self, scores: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """Return the weighted mean loss of a batch."""
        if self.name == "squared":
            losses = (scores[:, 0] - targets) ** 2
        elif self.name == "huber":
            delta = self._huber_delta
            losses = 2 * functional.huber_loss(scores[:, 0], targets, "none", delta)
        elif self.predicts_logarithm:
            logarithm = scores[:, 0].clamp(-_MAX_LOGARITHM, _MAX_LOGARITHM)
            if self.name == "poisson":
                losses = logarithm.exp() - targets * logarithm
            else:
                losses = logarithm + targets * (-logarithm).exp()
        else:
            # One output is the score of class 1, against a score of 0 for class 0.
            scores = functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores
            is_hinge = self.name == "hinge"
            function = functional.multi_margin_loss if is_hinge else functional.cross_entropy
            losses = function(scores, targets, reduction="none")
        return (losses * weights).mean()


def _typical(labels: np.ndarray) -> np.ndarray:
    """Return the labels, clipped to their typical range."""
    return np.asarray(np.clip(labels, *np.percentile(labels, _TYPICAL)))


def _default_loss(data: Dataset, config: ModelConfig) -> str:
    """Return the loss for `auto`. It is never one under which a model predicts logarithms."""
    if not data.is_regression:
        return "entropy"
    is_heavy_tailed = 0 < _HEAVY_TAIL * _typical(data.train.y).std() < data.train.y.std()
    return "huber" if is_heavy_tailed and config.kind == "network" else "squared"


def _class_weights(data: Dataset, config: ModelConfig) -> np.ndarray:
    counts = np.bincount(data.train.y, data.train.weights, minlength=data.classes)
    weights = np.ones(data.classes, np.float32)
    if config.balanced is not False:
        weights[counts > 0] = counts.sum() / np.count_nonzero(counts) / counts[counts > 0]
    weights[1] *= config.positive_weight
    return weights


def _check_regression(data: Dataset, config: ModelConfig, loss: str) -> None:
    """Raise if the config weighs classes, or if the labels are outside the loss's domain."""
    if config.balanced or config.positive_weight != 1:
        raise LakemlError(
            f"task {data.task} is a regression, and has no classes for model.balanced or "
            "model.positive_weight to weigh"
        )
    if config.kind != "network" and loss != "squared":
        raise LakemlError(f"a {config.kind} cannot use model.loss={loss}: set model.loss=squared")
    if loss not in LOGARITHMIC_LOSSES:
        return
    lowest = min(data.train.y.min(), data.validation.y.min())
    if lowest < 0 or not data.train.y.any() or (lowest == 0 and loss == "gamma"):
        domain = "above 0" if loss == "gamma" else "of 0 or more, and not all 0"
        raise LakemlError(f"model.loss={loss} needs labels {domain}: use model.loss=squared")
