"""Trains a model on a dataset and quantizes it: a dense network, a tree or a forest."""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch import nn

from lakeml.config.schema import ModelConfig, QuantizeConfig
from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError, suggest
from lakeml.models import bandit
from lakeml.models.arrays import CHUNK_ROWS, Floats, as_floats, chunks, columns_of
from lakeml.models.curves import curves
from lakeml.models.floating import FloatDense, FloatGraph, FloatNet, FloatNetwork, signed_log
from lakeml.models.graph.to_torch import TorchGraph
from lakeml.models.imputation import imputed, imputing, medians
from lakeml.models.model import LOGARITHMIC_LOSSES, Model
from lakeml.models.networks import to_torch
from lakeml.models.objective import Objective
from lakeml.models.quantizer import quantize
from lakeml.models.scoring import balanced_accuracy, score_split
from lakeml.models.tails import heavy_tailed_features, range_bounds
from lakeml.ui.progress import step

# Early stopping ignores a smaller improvement of the validation loss.
_MIN_GAIN = 1e-4
_ROUNDING = 1e-9
_NO_WEIGHT = 1e-12
_TWEEDIE_POWERS = {"squared": 0, "huber": 0, "poisson": 1, "gamma": 2}


def _outputs(data: Dataset, config: ModelConfig) -> int:
    """Return the width of the network's last layer."""
    outputs = config.outputs or (data.classes if data.classes > 2 else 1)
    if data.is_regression and outputs != 1:
        raise LakemlError(f"a regression has one output, and model.outputs is {outputs}")
    if outputs < 1 or max(outputs, 2) < data.classes:
        raise LakemlError(f"model.outputs={outputs} cannot tell {data.classes} classes apart")
    return outputs


def _scaling(data: Dataset, config: ModelConfig, log: np.ndarray) -> tuple[Floats, Floats]:
    """Return each feature's offset and scale. For a constant feature they are its value and 0."""
    scalings = []
    for column, is_logged in zip(columns_of(data.train.x, data.features), log, strict=True):
        x = column.astype(np.float64)
        x = signed_log(x) if is_logged else x
        span = np.ptp(x)
        by_range = config.scaling == "range" or not span
        scalings.append((x.min(), span) if by_range else (x.mean(), x.std()))
    offset, scale = np.array(scalings).T
    return offset, scale


def _random_network(data: Dataset, config: ModelConfig, seed: int) -> FloatNet:
    """Return a network with random weights, and the input scaling of the training rows."""
    for name in set(config.log_features) - {"*", *data.features}:
        raise LakemlError(
            f"model.log_features: no feature {name!r}: {suggest(name, data.features)}"
        )
    log = np.isin(data.features, config.log_features) | ("*" in config.log_features)
    rng = np.random.default_rng(seed)
    layers: list[FloatDense] = []
    for inputs, outputs in itertools.pairwise([len(log), *config.hidden, _outputs(data, config)]):
        bound = 1 / math.sqrt(inputs)
        weights, bias = (rng.uniform(-bound, bound, size) for size in ((outputs, inputs), outputs))
        is_hidden = len(layers) < len(config.hidden)
        layers.append(FloatDense(weights, bias, config.activation if is_hidden else "none"))
    offset, scale = _scaling(data, config, log)
    # A feature that never varies cannot be learned from, so it must not keep random weights.
    layers[0].weights[:, scale == 0] = 0
    return FloatNet(offset, np.where(scale > 0, scale, 1), [*layers], log)


def _resumed_network(data: Dataset, config: ModelConfig, init: Model) -> FloatNetwork:
    """Return an earlier model's network, ready to be trained further on this dataset."""
    if init.features != data.features:
        odd = sorted(set(init.features) ^ set(data.features)) or ["their order"]
        raise LakemlError(
            f"the features of init= and of task {data.task} differ in {', '.join(odd[:5])}: "
            "use that model's task, or train from scratch"
        )
    if data.is_regression:
        losses = {init.provenance.get("training", {}).get("loss", "squared"), config.loss}
        if init.head != "regression" or (len(losses) > 1 and losses & {*LOGARITHMIC_LOSSES}):
            raise LakemlError(f"init= must be a regression with model.loss={config.loss}")
    elif init.head == "regression" or max(init.engine.outputs, 2) < data.classes:
        raise LakemlError(f"init= cannot tell {data.classes} classes apart: train from scratch")
    net = init.float_network()
    if isinstance(net, FloatGraph) or not isinstance(first := net.layers[0], FloatDense):
        return net
    # A feature that is constant now becomes part of the bias. One that was constant before has
    # no scaling to keep.
    offset, scale = _scaling(data, config, net.log)
    is_constant, is_new = scale == 0, ~first.weights.any(axis=0)
    bias = first.sums(is_constant * (offset - net.offset) / net.scale)
    first = replace(first, weights=first.weights * ~is_constant, bias=bias)
    return FloatNet(
        np.where(is_constant | is_new, offset, net.offset),
        np.where(is_new & ~is_constant, scale, net.scale),
        [first, *net.layers[1:]],
        net.log,
    )


def torch_device(name: str) -> torch.device:
    """Return the PyTorch device with this name. Raise if this machine lacks it."""
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise LakemlError(f"model.device={name} cannot be used here: choose cpu") from error


def _fit(
    module: nn.Sequential,
    data: Dataset,
    config: ModelConfig,
    objective: Objective,
    seed: int,
    show: Callable[[str], None],
    log_curve: Callable[[str, float, int], object],
) -> tuple[int, float]:
    """Train with early stopping, keep the best weights, and return their epoch and loss."""
    device = torch_device(config.device)
    module.to(device)
    scaler, layers = module[0], module[1:]

    def tensors(split: Split) -> tuple[torch.Tensor, ...]:
        # A graph scales its own inputs, so they must keep all their digits.
        dtype = torch.float64 if isinstance(layers[0], TorchGraph) else torch.float32
        x = torch.empty(split.x.shape, dtype=dtype, device=device)
        parts = chunks(columns_of(split.x, data.features))
        for scaled, part in zip(x.split(CHUNK_ROWS), parts, strict=True):
            scaled.copy_(scaler(torch.tensor(as_floats(part), device=device)))
        rest = objective.targets(split), objective.row_weights(split)
        return x, *(torch.tensor(values, device=device) for values in rest)

    (x, y, weights), validation = tensors(data.train), tensors(data.validation)
    # Rounding can leave a constant feature a little off 0, which is enough to move its weights.
    x *= (x.amin(0) < x.amax(0)) | (x[0].abs() > _ROUNDING)

    @torch.no_grad()
    def validation_loss() -> float:
        parts = zip(*(tensor.split(CHUNK_ROWS) for tensor in validation), strict=True)
        sums = (float(objective.loss(layers(rows), *rest)) * len(rows) for rows, *rest in parts)
        return sum(sums) / len(data.validation)

    optimizer = torch.optim.Adam(
        layers.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    shuffler = torch.Generator().manual_seed(seed)
    best_epoch, best_loss, best_state = 0, math.inf, module.state_dict()
    for epoch in range(config.max_epochs + 1):
        loss = validation_loss()
        show(f"epoch {epoch}, validation loss {loss:.4f}")
        log_curve("loss/validation", loss, epoch)
        if loss < best_loss - _MIN_GAIN:
            best_epoch, best_loss, best_state = epoch, loss, copy.deepcopy(module.state_dict())
        if epoch == config.max_epochs or epoch - best_epoch >= config.patience:
            break
        total = torch.zeros((), device=device)
        for batch in torch.randperm(len(x), generator=shuffler).split(config.batch_size):
            optimizer.zero_grad()
            batch_loss = objective.loss(layers(x[batch]), y[batch], weights[batch])
            batch_loss.backward()
            if objective.predicts_logarithm:
                # The gradient grows exponentially with the score, so one outlier could derail it.
                nn.utils.clip_grad_norm_(layers.parameters(), 1)
            optimizer.step()
            total += batch_loss.detach() * len(batch)
        log_curve("loss/training", float(total) / len(x), epoch + 1)
    module.load_state_dict(best_state)
    return best_epoch, best_loss


def _rescale_output(module: nn.Sequential, scale: float, offset: float) -> None:
    """Change the last layer so that the network gives ``scale * score + offset``."""
    last = module[-1]
    weights, bias = last.last_layer() if isinstance(last, TorchGraph) else last.parameters()
    weights.data *= scale
    bias.data = bias.data * scale + offset


def _widths(net: FloatNetwork) -> list[int]:
    if isinstance(net, FloatGraph):
        return [op.channels for op in net.operators]
    return [len(layer.bias) for layer in net.layers]


def _train_network(
    data: Dataset,
    config: ModelConfig,
    objective: Objective,
    quantization: QuantizeConfig,
    seed: int,
    init: Model | None,
) -> Model:
    start = _resumed_network(data, config, init) if init else _random_network(data, config, seed)
    module = to_torch(start)
    # A regression learns normalized targets, and its last layer then takes over their scale.
    scale, offset = objective.score_scaling
    if data.is_regression and init:
        _rescale_output(module, 1 / scale, -offset / scale)
    with (
        step(f"Training on {len(data.train):,} rows, seed {seed}") as show,
        curves(config.tensorboard, f"{data.task}-seed{seed}") as log_curve,
    ):
        epoch, loss = _fit(module, data, config, objective, seed, show, log_curve)
    if data.is_regression:
        _rescale_output(module, scale, offset)
    model = quantize(
        module,
        data.train.x,
        precision=quantization.precision,
        head="regression" if data.is_regression else None,
        validation=data.validation.x,
        aware_epochs=quantization.aware_epochs,
        labels=None if data.is_regression else data.train.y,
        bounds=range_bounds(data, start.log, config.headroom) if config.headroom > 1 else None,
    )
    model.provenance["training"] = {
        "hidden": _widths(start)[:-1],
        "epochs": epoch,
        "validation_loss": loss,
        "init": init and init.id,
    }
    return model


def _train_trees(data: Dataset, config: ModelConfig, objective: Objective, seed: int) -> Model:
    options: dict[str, Any] = {
        "max_depth": config.max_depth,
        "min_samples_leaf": config.min_samples_leaf,
        "random_state": seed,
    }
    kinds = DecisionTreeClassifier, DecisionTreeRegressor
    if config.kind == "forest":
        kinds = RandomForestClassifier, RandomForestRegressor
        options |= {"n_estimators": config.trees, "bootstrap": config.bootstrap}
    x, y, weights = data.train.x, data.train.y, objective.row_weights(data.train, np.float64)
    # An estimator numbers the classes that it has seen, so each absent one gets a weightless row.
    if len(absent := np.setdiff1d(np.arange(data.classes), y)):
        x, y = pd.concat([x, x.iloc[[0] * len(absent)]]), np.concatenate([y, absent])
        weights = np.concatenate([weights, np.full(len(absent), _NO_WEIGHT)])
    estimator = kinds[data.is_regression](**options).fit(x, y, sample_weight=weights)
    return quantize(estimator, x, precision="exact", missing=data.may_be_missing)


def _resolved(
    config: ModelConfig, data: Dataset, objective: Objective, init: Model | None
) -> ModelConfig:
    """Return the hyperparameters with the values that were left to the data filled in."""
    logs = config.log_features
    if "auto" in logs and "auto" not in data.features and config.kind == "network":
        if init:
            chosen = [*itertools.compress(init.features, init.float_network().log)]
        else:
            chosen = heavy_tailed_features(data)
        logs = [name for name in dict.fromkeys([*logs, *chosen]) if name != "auto"]
    balanced = not data.is_regression if config.balanced is None else config.balanced
    return replace(config, loss=objective.name, log_features=logs, balanced=balanced)


def train(
    data: Dataset,
    config: ModelConfig,
    quantization: QuantizeConfig,
    seed: int,
    init: Model | None = None,
) -> Model:
    """Train the kind of model that ``config`` describes, and return it quantized.

    ``init`` gives the layers and the input scaling to start from, in place of ``config.hidden``.
    """
    given = data
    if data.is_bandit:
        if config.balanced or config.positive_weight != 1 or config.outputs:
            raise LakemlError(
                "a bandit weighs its actions by their rewards: leave model.balanced, "
                "model.positive_weight and model.outputs out"
            )
        data, config = bandit.as_classification(data, seed), replace(config, balanced=False)
    fills = medians(given) if config.kind == "network" else {}
    data = imputed(data, fills)
    objective = Objective(data, config)
    config = _resolved(config, data, objective, init)
    if config.kind == "network":
        model = imputing(_train_network(data, config, objective, quantization, seed, init), fills)
    elif init:
        raise LakemlError(f"a {config.kind} cannot start from another model: leave init= out")
    else:
        model = _train_trees(data, config, objective, seed)
    hyperparameters = {key: getattr(config, key) for key in config.used_keys}
    hyperparameters.pop("tensorboard", None)
    outcome = {"rows": len(given.train), "seed": seed, **model.provenance.get("training", {})}
    model.provenance["training"] = hyperparameters | outcome
    record_provenance(model, given)
    return model


def _validation_scores(model: Model, data: Dataset) -> dict[str, float]:
    """Score the quantized model on the validation rows. A higher ``score`` is always better."""
    if data.is_bandit:
        return bandit.validation_scores(model, data)
    rows, predictions = data.validation, model.predict(data.validation.x)
    if data.is_regression:
        loss = model.provenance.get("training", {}).get("loss", "squared")
        values = model.to_label_units(predictions)
        deviance = mean_tweedie_deviance(
            rows.y, values, sample_weight=rows.weights, power=_TWEEDIE_POWERS[loss]
        )
        scores = score_split(data, values, rows)
        return {"r2": scores["r2"], "mae": scores["mae"], "score": -float(deviance)}
    balanced = balanced_accuracy(rows.y, predictions, rows.weights)
    agreement = float(np.average(predictions == rows.y, weights=rows.weights))
    return {"agreement": agreement, "balanced_accuracy": balanced, "score": balanced}


def record_provenance(model: Model, data: Dataset) -> None:
    """Record a model's training data, its validation score, and how a hook gets its features."""
    trace_keys = ("kind", "kernel", "workload", "source", "recorded")
    model.provenance.update(
        data.hook.to_provenance() | ({"task_keys": data.task_keys} if data.task_keys else {}),
        validation=_validation_scores(model, data),
        task=data.task,
        trace={key: getattr(data.trace_info, key) for key in trace_keys},
        versions={name: metadata.version(name) for name in ("lakeml-linux", "torch")},
    )
    if data.slot:
        model.provenance["slot"] = data.slot
    if data.is_bandit:
        bandit.record_estimate(model, data)
