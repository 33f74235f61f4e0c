"""quantize(): from a trained network or estimator, and some rows, to a Model."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lakeml.errors import LakemlError, suggest
from lakeml.kernel import abi
from lakeml.kernel.abi import Head
from lakeml.models import reference
from lakeml.models.arrays import Columns, Floats, Rows, as_fixed, as_floats, columns_of
from lakeml.models.floating import FloatForest, FloatLstm, FloatModel, FloatNet
from lakeml.models.model import Model
from lakeml.models.rounding import PRECISIONS, round_net
from lakeml.models.store import Parts
from lakeml.models.trees import round_forest
from lakeml.progress import note

AUTO_AGREEMENT = 0.999
# A regression's answer agrees if it is within this share of the float answers' 10% to 90% range.
REGRESSION_TOLERANCE = 0.01
_CALIBRATION_ROWS = 50_000
_CHECKED_ROWS = 200
# So few validation rows say too little for `auto` to risk the coarser precision.
_FEW_ROWS = 100


def quantize(
    module: Any,
    rows: Rows,
    features: Sequence[str] | None = None,
    *,
    precision: str = "auto",
    head: str | None = None,
    validation: Rows | None = None,
    aware_epochs: int = 0,
    labels: Any = None,
) -> Model:
    """Quantize a ``torch.nn.Module`` or a scikit-learn estimator that takes ``rows`` as they are.

    ``features`` names the inputs in order; it defaults to a DataFrame's columns. ``precision`` is
    "int8", "int16", or "auto" for the cheaper one that agrees with the float model on 99.9% of
    ``validation``, or else of the last fifth of ``rows``. ``head`` is "binary" (the default for
    one output), "multiclass" (the default for more) or "regression". ``aware_epochs`` of
    quantization-aware training then fit the rows' ``labels``, or else the float model's answers.
    """
    check_precision(precision)
    try:
        shape = np.shape(rows)[1:]
    except ValueError:
        raise LakemlError("the rows differ in length") from None
    fitted_names = getattr(module, "feature_names_in_", None)
    names = _feature_names(rows, fitted_names if features is None else features)
    fitted = [] if fitted_names is None else list(fitted_names)
    if names != fitted and set(names) == set(fitted):
        raise LakemlError(f"the estimator was fitted on {', '.join(fitted)}: keep that order")
    columns = columns_of(rows, names)
    if len(columns[0]) < 2:
        raise LakemlError("quantizing needs a table of at least two rows, and wants thousands")
    if labels is not None and np.size(labels) != len(columns[0]):
        raise LakemlError(f"there are {len(columns[0])} rows, and {np.size(labels)} labels")

    sample = _spaced(columns, _CHECKED_ROWS)
    floating, head = _float_model(module, sample.reshape(-1, *shape) if shape[1:] else sample, head)
    job = Job(floating, names, _head(head, floating.outputs), aware_epochs)
    held_out = None if validation is None else columns_of(validation, names)
    model = job.run(columns, precision, held_out, None if labels is None else np.ravel(labels))
    if job.head == Head.BINARY and len(set(model.predict(_spaced(columns, 5000)))) == 1:
        note(
            "The model decides every row alike. A binary head tests its score against 0: "
            'end the network with logits or a sigmoid, or pass head="regression"'
        )
    return model


@dataclass(frozen=True)
class Job:
    floating: FloatModel
    features: list[str]
    head: Head
    aware_epochs: int = 0
    # Rows that the inputs' ranges must hold, whatever the calibration rows reach.
    bounds: Floats | None = None

    def run(
        self,
        columns: Columns,
        precision: str,
        held_out: Columns | None = None,
        labels: np.ndarray | None = None,
    ) -> Model:
        if isinstance(self.floating, FloatNet):
            _check_limits(self.floating)
        fitted = every = np.arange(len(columns[0]))
        if held_out is None:
            fitted, later = np.split(every, [len(every) * 4 // 5])
            held_out = [column[later] for column in columns]
        if not len(held_out[0]):
            raise LakemlError("there are no validation rows")
        choices = list(PRECISIONS) if precision == "auto" else [precision]
        if len(held_out[0]) < _FEW_ROWS:
            choices = choices[-1:]
        tried: dict[str, float] = {}
        for choice in ["exact"] if isinstance(self.floating, FloatForest) else choices:
            parts = self._build(columns, fitted, choice, labels)
            tried[choice] = agreement(parts, held_out)
            if tried[choice] >= AUTO_AGREEMENT:
                break
        if fitted is not every:
            parts = self._build(columns, every, choice, labels)

        record = {"rows": len(held_out[0]), "agreement": tried, "aware_epochs": self.aware_epochs}
        parts.provenance["quantization"] = record
        if precision == "auto":
            found = ", ".join(f"{name} on {share:.2%}" for name, share in tried.items())
            note(
                f"Chose {choice}: float agrees with {found} of {len(held_out[0]):,} validation rows"
            )
            if tried[choice] < AUTO_AGREEMENT:
                note(
                    "That is under 99.9%. Calibrate on rows that cover the features' ranges, and "
                    "train on the logarithm of any feature that spans many decades"
                )
        return Model(parts)

    def _build(
        self, columns: Columns, rows: np.ndarray, precision: str, labels: np.ndarray | None
    ) -> Parts:
        rows = _sample(columns, rows)
        columns = [column[rows] for column in columns]
        if isinstance(self.floating, FloatForest):
            integer, unit = round_forest(self.floating, self.features, columns, self.head)
        else:
            chosen = PRECISIONS[precision]
            integer, unit = round_net(
                self.floating, self.features, columns, self.head, chosen, self.bounds
            )
        parts = Parts(integer, self.floating, precision, unit, {})
        if self.aware_epochs <= 0:
            return parts
        from lakeml.models.aware import tune

        fixed = as_fixed(columns, integer.inputs.decimals)
        scores = self.floating.scores(as_floats(columns))
        labels = None if labels is None else labels[rows]
        return replace(parts, integer=tune(integer, unit, fixed, scores, labels, self.aware_epochs))


def check_precision(precision: str) -> None:
    if precision not in (known := ["auto", *PRECISIONS]):
        raise LakemlError(f"there is no precision {precision!r}: {suggest(precision, known)}")


def agreement_of(head: int, found: np.ndarray, wanted: np.ndarray) -> float:
    """The share of decisions that are the float model's."""
    if head != Head.REGRESSION:
        return float(np.mean(found == wanted))
    span = np.ptp(np.percentile(wanted, [10, 90])) or np.abs(wanted).max()
    return float(np.mean(np.abs(found - wanted) <= REGRESSION_TOLERANCE * span))


def agreement(parts: Parts, columns: Columns) -> float:
    model, rows = Model(parts), as_fixed(columns, parts.integer.inputs.decimals)
    wanted = reference.decide(parts.integer.head, parts.floating.scores(as_floats(columns)))
    return agreement_of(parts.integer.head, model._decisions(model._net.infer(rows)[:, 0]), wanted)


def _feature_names(rows: Rows, features: Sequence[str] | None) -> list[str]:
    steps, width = (1, *np.shape(rows)[1:])[-2:] if np.ndim(rows) > 1 else (1, np.size(rows))
    if features is None:
        features = getattr(rows, "columns", [f"x{index}" for index in range(width)])
    names = [str(name) for name in features]
    if steps > 1 and len(names) == width:
        names = [f"{name}_t{step}" for step in range(steps) for name in names]
    if isinstance(features, str) or len(set(names)) < len(names):
        raise LakemlError("features must be a list of distinct names")
    if not 1 <= len(names) <= abi.MAX_WIDTH:
        raise LakemlError(f"a model may have 1 to {abi.MAX_WIDTH} inputs, not {len(names)}")
    return names


def _float_model(module: Any, sample: Floats, head: str | None) -> tuple[FloatModel, str | None]:
    # Whoever holds one of their objects has imported the library already.
    if (torch := sys.modules.get("torch")) and isinstance(module, torch.nn.Module):
        from lakeml.models.from_torch import from_torch

        return from_torch(module, sample, keep_head=head == "regression"), head
    if (base := sys.modules.get("sklearn.base")) and isinstance(module, base.BaseEstimator):
        from lakeml.models.from_sklearn import from_sklearn

        floating, own = from_sklearn(module, sample.reshape(len(sample), -1))
        return floating, head or own
    raise LakemlError(
        f"cannot quantize a {type(module).__name__}: "
        "pass a torch.nn.Module or a scikit-learn estimator"
    )


def _check_limits(net: FloatNet) -> None:
    if len(net.layers) > abi.MAX_LAYERS or any(len(x.bias) > abi.MAX_WIDTH for x in net.layers):
        raise LakemlError(
            f"a model may have {abi.MAX_LAYERS} layers, each {abi.MAX_WIDTH} wide, "
            f"or {abi.MAX_WIDTH // 4} for an LSTM"
        )
    if any(
        isinstance(x, FloatLstm) and x.sequence and x.hidden * x.steps >= 2**16 for x in net.layers
    ):
        raise LakemlError("an LSTM may pass on 65,535 values: use fewer steps or units")
    if sum(layer.weights.size for layer in net.layers) > abi.MAX_IMAGE:
        raise LakemlError(f"a model may have {abi.MAX_IMAGE:,} weights: make it smaller")
    arrays = [net.offset, net.scale, *(a for x in net.layers for a in (x.weights, x.bias))]
    if not all(np.isfinite(array).all() for array in arrays):
        raise LakemlError("the network holds NaN or infinity: train it again, at a lower rate")


def _head(name: str | None, outputs: int) -> Head:
    known = {head.name.lower(): head for head in Head}
    if name is None:
        return Head.BINARY if outputs == 1 else Head.MULTICLASS
    if name not in known:
        raise LakemlError(f"there is no head {name!r}: {suggest(name, known)}")
    if (known[name] == Head.MULTICLASS) != (outputs > 1):
        raise LakemlError(f"a {name} head does not fit a network with {outputs} outputs")
    return known[name]


def _spaced(columns: Columns, most: int) -> Floats:
    return as_floats([column[:: len(column) // most + 1] for column in columns])


def _sample(columns: Columns, rows: np.ndarray) -> np.ndarray:
    """A seeded sample of ``rows`` that keeps those with each feature's extremes."""
    if len(rows) <= _CALIBRATION_ROWS:
        return rows
    extremes = [rows[find(column[rows])] for column in columns for find in (np.argmin, np.argmax)]
    return np.union1d(np.random.default_rng(0).choice(rows, _CALIBRATION_ROWS, False), extremes)
