"""A quantized model, together with the float network that it came from."""

import itertools
import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lakeml.engine.net import Net, Outcome
from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.abi import Head
from lakeml.models import arrays, reference, store
from lakeml.models.arrays import Columns, Floats, Ints, Rows, as_fixed, as_floats, columns_of
from lakeml.models.estimate_table import format_estimates
from lakeml.models.fallback import make_fallback
from lakeml.models.floating import FloatGraph, FloatNet, FloatNetwork
from lakeml.models.graph.calibrate import check_indices
from lakeml.models.integer import Forest
from lakeml.models.missing import fill_values
from lakeml.system.files import PathLike, replacing
from lakeml.ui.notebook import as_html

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

# Under these losses, a network's score is the logarithm of the label's expected value.
LOGARITHMIC_LOSSES = ("poisson", "gamma")
_INCONSISTENT = (AttributeError, LookupError, RecursionError, TypeError, ValueError, struct.error)


class Model:
    """A quantized model with its float original, as ``quantize`` and ``load_model`` return it.

    Methods take rows as a DataFrame, whose columns are found by name, or as an array whose
    columns are in the order of ``features``.
    """

    def __init__(self, parts: store.Parts) -> None:
        self.parts = parts
        self._image = parts.integer.image()
        self.engine = Net(self._image)

    def __repr__(self) -> str:
        layers = "-".join(layer.describe() for layer in self.parts.integer.layers)
        return f"<Model {self.id}: {self.engine.inputs}-{layers}, {self.precision}, {self.head}>"

    def _repr_html_(self) -> str:
        return as_html([self.summary()])

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.parts,)

    @property
    def image(self) -> bytes:
        """The binary form that is pushed. That of a regression also says what its scores mean."""
        if self.head != "regression":
            return self._image
        unit = self.parts.score_unit * (2**32 / math.log(2) if self._predicts_logarithm else 1000)
        shift = max(0, min(63, 62 - math.frexp(unit)[1]))
        multiplier = min(round(unit * 2**shift), 2**63 - 1)
        return self._image + abi.OUTPUT.pack(
            abi.OUTPUT_MAGIC, shift, self._predicts_logarithm, multiplier
        )

    @property
    def _predicts_logarithm(self) -> bool:
        training = self.provenance.get("training")
        if isinstance(training, dict) and training.get("loss") in LOGARITHMIC_LOSSES:
            return True
        return self.provenance.get("log_link") is True

    @property
    def id(self) -> str:
        """A digest of the integer model, which `lakeml status` shows too."""
        return self.engine.id

    @property
    def features(self) -> list[str]:
        """The names of the input features, in order."""
        return list(self.parts.integer.features)

    @property
    def may_be_missing(self) -> list[str]:
        """The features in which the model takes a missing value: NaN, None or ``pd.NA``."""
        return list(itertools.compress(self.features, self._takes_missing))

    @property
    def _takes_missing(self) -> np.ndarray:
        fills = self.parts.integer.fills
        return fills.is_taken if fills else np.zeros(self.engine.inputs, bool)

    @property
    def precision(self) -> str:
        """The precision: ``int8``, ``int16``, ``mixed``, ``int32``, or ``exact`` for trees."""
        return self.parts.precision

    @property
    def head(self) -> str:
        """The kind of output: ``binary``, ``multiclass`` or ``regression``."""
        return Head(self.parts.integer.head).name.lower()

    @property
    def provenance(self) -> dict[str, Any]:
        """How the model was made. Any JSON value that you add is saved with the model."""
        return self.parts.provenance

    def predict(self, rows: Rows) -> np.ndarray:
        """Return the kernel's prediction for each row: a class index, or a regression's value.

        With the Poisson or gamma loss, that value is a logarithm: see ``to_label_units``.
        """
        return np.concatenate([self.outputs(part)[0] for part in self._inputs(rows)])

    def scores(self, rows: Rows) -> Floats:
        """Return the quantized model's logits for each row, on the float model's scale."""
        return np.concatenate([self.outputs(part)[1] for part in self._inputs(rows)])

    def to_label_units(self, predictions: np.ndarray) -> np.ndarray:
        """Exponentiate predictions if the model has a logarithmic link, as the Poisson loss has."""
        # The limit keeps the square of an error finite.
        return np.exp(np.clip(predictions, -300, 300)) if self._predicts_logarithm else predictions

    def out_of_range(self, rows: Rows) -> "pd.DataFrame":
        """Return, for each row and feature, whether the value is outside the calibrated range.

        A fraction is out of range in a feature that held only integers during calibration.
        """
        import pandas as pd

        outside = np.concatenate([self._outside(part) for part in self._chunks(rows)])
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        return pd.DataFrame(outside, index, self.features)

    def save(self, path: PathLike) -> None:
        """Write the model to a safetensors file, which ``load_model`` reads."""
        store.write(self.parts, path)

    def export(self, path: PathLike) -> None:
        """Write the float model to a ``.onnx`` file, or the integer one to a C header, ``.h``."""
        path = Path(path)
        if path.suffix.lower() == ".onnx":
            from lakeml.models.to_onnx import to_onnx

            data = to_onnx(self.parts)
        elif path.suffix.lower() == ".h":
            from lakeml.models.to_c import to_c

            data = to_c(self.parts.integer, self.parts.score_unit, self.id, path.stem).encode()
        else:
            raise LakemlError(f"{path}: the suffix selects the format: choose .onnx or .h")
        with replacing(path) as temporary:
            temporary.write_bytes(data)

    def to_torch(self) -> "nn.Module":
        """Return the float network as a PyTorch module that maps raw features to logits."""
        from lakeml.models.networks import to_torch

        return to_torch(self.float_network())

    def float_network(self) -> FloatNetwork:
        """Return the float network. Raise if the model is made of trees."""
        if not isinstance(self.parts.floating, FloatNetwork):
            raise LakemlError(f"model {self.id} is made of trees, and has no network: fit it again")
        return self.parts.floating

    def _columns(self, rows: Rows) -> Columns:
        return columns_of(rows, self.features, self._takes_missing)

    def _chunks(self, rows: Rows) -> Iterator[Columns]:
        return arrays.chunks(self._columns(rows))

    def _floats(self, columns: Columns) -> Floats:
        """Return rows as the float model takes them, which for a network is with fill values."""
        rows = as_floats(columns)
        return np.where(np.isnan(rows), fill_values(self.parts.integer), rows)

    def _inputs(self, rows: Rows) -> Iterator[Columns]:
        """Return the rows in chunks. Raise if a feature under log1p is negative."""
        columns = self._columns(rows)
        if self.provenance.get("log1p") is True:
            arrays.check_log1p(columns, self.features, self.parts.integer.inputs.log > 0)
        if isinstance(self.parts.floating, FloatGraph):
            check_indices(self.parts.floating, columns, self.features)
        return arrays.chunks(columns)

    def _outside(self, columns: Columns) -> np.ndarray:
        inputs = self.parts.integer.inputs
        outside = arrays.unrepresentable(columns, inputs.decimals)
        if self.engine.has_range:
            fixed = as_fixed(columns, inputs.decimals)
            outside |= reference.out_of_range(inputs, fixed) & (fixed != abi.MISSING)
        return outside

    def engine_outputs(self, columns: Columns) -> tuple[np.ndarray, Floats, np.ndarray]:
        """Return the engine's decisions and scores, and a mask of the rows without valid scores.

        Those are out of range in an image without a fallback, or so far out that scores saturate.
        """
        integer, unit = self.parts.integer, self.parts.score_unit
        results, outcome = self.engine.run(as_fixed(columns, integer.inputs.decimals))
        scores = results[:, 1:].astype(np.float64) * unit
        decisions = scores[:, 0].copy() if self.head == "regression" else results[:, 0].copy()
        unscored = (np.abs(results[:, 1:]) == np.iinfo(np.int64).max).any(axis=1)
        if Outcome.UNRELIABLE in outcome:
            unscored |= self._outside(columns).any(axis=1)
        return decisions, scores, unscored

    def outputs(self, columns: Columns) -> tuple[np.ndarray, Floats]:
        """Return a chunk's decisions and scores.

        The float model takes over for rows without valid scores, and for values that the engine's
        integers cannot represent. A hook in the kernel abstains on the latter.
        """
        integer = self.parts.integer
        decisions, scores, beyond = self.engine_outputs(columns)
        beyond |= arrays.unrepresentable(columns, integer.inputs.decimals).any(axis=1)
        if beyond.any():
            scores[beyond] = self.parts.floating.scores(self._floats(columns)[beyond])
            decisions[beyond] = reference.decide(integer.head, scores[beyond])
        return decisions, scores

    def fixed_point(self, rows: Rows) -> Ints:
        """Return the rows as the fixed-point integers that the engine takes."""
        return as_fixed(self._columns(rows), self.parts.integer.inputs.decimals)

    def predict_float(self, rows: Rows) -> np.ndarray:
        """Return the prediction of the float model, before quantization, for each row."""
        head, scores = self.parts.integer.head, self.parts.floating.scores
        parts = (self._floats(part) for part in self._inputs(rows))
        return np.concatenate([reference.decide(head, scores(part)) for part in parts])

    def _special_features(self) -> dict[str, list[str]]:
        first, categorical = self.parts.integer.layers[0], []
        if isinstance(first, Forest) and first.flags is not None:
            tested = np.unique(first.input[first.flags & abi.BRANCH_CATEGORICAL > 0])
            categorical = [self.features[index] for index in tested]
        if isinstance(net := self.parts.floating, FloatGraph):
            categorical = [self.features[index] for index in sorted(dict(net.embeddings()))]
        return {"categorical": categorical, "may be missing": self.may_be_missing}

    def summary(self) -> dict[str, str]:
        """Return the model's shape, cost, features and provenance as labelled text."""
        probe = stored if isinstance(stored := self.provenance.get("probe"), dict) else None
        estimates = self.provenance.get("off_policy")
        return {
            "model": repr(self).strip("<>").removeprefix("Model "),
            "cost": f"{self.engine.cost:,} multiply-adds; an image of {len(self.image):,} bytes",
            "features": ", ".join(self.features),
            **{key: ", ".join(names) for key, names in self._special_features().items() if names},
            **{key: _flat(value) for key, value in self.provenance.items() if key != "task_keys"},
            **({"off_policy": format_estimates(estimates)} if estimates else {}),
        } | ({"probe": f"{probe.get('name')}, on {_probed(probe)}"} if probe else {})


def _probed(probe: dict[str, Any]) -> str:
    """Return the functions and tracepoints that a stored probe names."""
    stored = probe.get("points")
    points = [probe, *(stored.values() if isinstance(stored, dict) else ())]
    names = (
        point.get(key)
        for point in points
        if isinstance(point, dict)
        for key in ("function", "tracepoint")
    )
    return ", ".join(dict.fromkeys(map(str, filter(None, names))))


def _flat(value: object) -> str:
    if isinstance(value, dict):
        nested = {k: f"({_flat(v)})" if isinstance(v, dict) else v for k, v in value.items()}
        return ", ".join(f"{key} {item}" for key, item in nested.items())
    return str(value)


def _with_fallback(model: Model, net: FloatNet) -> Model:
    """Add a fallback to a network of format 1, keeping its id and its in-range predictions."""
    parts = model.parts
    fallback = make_fallback(net, parts.integer.inputs, parts.score_unit)
    return Model(replace(parts, integer=replace(parts.integer, fallback=fallback, id=model.id)))


def load_model(path: PathLike) -> Model:
    """Load a model from a safetensors file that ``Model.save`` wrote, and check it."""
    try:
        model = Model(store.read(path))
        # The engine has checked the integer half. A walk down damaged float trees might not end.
        if isinstance(net := model.parts.floating, FloatNetwork):
            net.scores(np.zeros((1, len(model.features))))
            if isinstance(net, FloatNet) and not model.parts.integer.fallback:
                model = _with_fallback(model, net)
        elif not np.array_equal(net.left, vars(model.parts.integer.layers[0])["left"]):
            raise ValueError("the float trees are not the integer ones")
        return model
    except LakemlError as error:
        raise LakemlError(f"{path}: cannot load this model: {error}") from error
    except _INCONSISTENT as error:
        raise LakemlError(
            f"{path}: cannot load this model: its parts are inconsistent ({error!r}): save it again"
        ) from error
