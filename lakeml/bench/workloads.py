"""What is timed: a float model, its quantized forms, and rows that calibration never saw."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import ModelConfig, QuantizeConfig, TaskConfig
from lakeml.data.datasets import dataset
from lakeml.kernel import abi
from lakeml.kernel.abi import Head
from lakeml.models import reference
from lakeml.models.arrays import Columns, Floats, Ints, as_floats, columns_of
from lakeml.models.floating import FloatDense, FloatNet, FloatNetwork
from lakeml.models.integer import Dense
from lakeml.models.model import Model, load_model
from lakeml.models.original import Original
from lakeml.models.precision_search import Quantization
from lakeml.models.published import read_columns
from lakeml.models.training import train

# Returns that many feature vectors, with a column `label`.
Generator = Callable[[int, np.random.Generator], pd.DataFrame]

_ROWS = 32768
_EPOCHS = 5
# The vector paths skip zeros only in layers with more inputs than this.
_SKIP_FROM = 32
# The wide paths take this many outputs two rows at a time, and skip only what is zero in both.
_WIDE_TILE = 128


@dataclass(frozen=True)
class Workload:
    """A model at each precision, the columns of the rows to time, and the calibration rows."""

    name: str
    models: dict[str, Model]  # By precision.
    columns: Columns
    calibration: Floats

    @property
    def model(self) -> Model:
        return next(iter(self.models.values()))

    @property
    def net(self) -> FloatNetwork | None:
        floating = self.model.parts.floating
        return floating if isinstance(floating, FloatNetwork) else None

    @property
    def is_dense(self) -> bool:
        net = self.net
        return isinstance(net, FloatNet) and all(isinstance(x, FloatDense) for x in net.layers)

    @property
    def rows(self) -> Floats:
        return as_floats(self.columns)

    @cached_property
    def in_range(self) -> Ints:
        """Return the indices of the rows that lie within the calibrated range."""
        frame = pd.DataFrame(dict(zip(self.model.features, self.columns, strict=True)))
        return np.flatnonzero(~self.model.out_of_range(frame).any(axis=1))

    def executed_share(self, path: abi.Path) -> float:
        """Return a lower bound on the share of int8 multiply-adds that a batch does not skip."""
        net = self.model.parts.integer
        levels = reference.input_levels(net.inputs, self.model.fixed_point(self.rows[:4096]))
        skipped = 0.0
        for layer in net.layers:
            if not isinstance(layer, Dense):
                return 1.0
            if levels.shape[1] > _SKIP_FROM and len(layer.bias) > 4:
                size = 2 if path == abi.Path.AVX2 else 4
                groups = np.add.reduceat(levels, np.arange(0, levels.shape[1], size), axis=1)
                if path != abi.Path.AVX2 and len(layer.bias) % _WIDE_TILE == 0:
                    groups = groups[:-1:2] + groups[1::2]
                skipped += float(np.mean(groups == 0)) * layer.weights.size
            levels = reference.dense(layer, levels)
        return 1 - skipped / self.model.engine.cost

    def zero_share(self) -> float | None:
        """Return the share of the float network's hidden activations that are zero."""
        if not isinstance(self.net, FloatNet) or len(self.net.layers) < 2:
            return None
        x, hidden = self.net.scaled(self.rows[:4096]), []
        for layer in self.net.layers[:-1]:
            hidden.append(x := layer(x))
        return float(np.mean(np.hstack(hidden) == 0))


def _workload(name: str, model: Model, calibration: Columns, timed: Columns) -> Workload:
    models = {model.precision: model}
    if isinstance(net := model.parts.floating, FloatNetwork):
        quantization = Quantization(Original.of(net, Head[model.head.upper()]), model.features)
        models = {bits: quantization.run(calibration, bits) for bits in ("int8", "int16")}
    return Workload(name, models, timed, as_floats(calibration))


def generated(name: str, generator: Generator) -> Workload:
    """Train the model of conf/model/NAME.yaml briefly on generated rows, as a workload."""
    frame = generator(_ROWS, np.random.default_rng(0)).assign(ts_ns=range(_ROWS))
    data = dataset(frame, TaskConfig(name, list(frame.columns[:-2]), "label"))
    shape = replace(loading.load("model", name, ModelConfig), max_epochs=_EPOCHS)
    model = train(data, shape, QuantizeConfig("int16"), seed=0)
    calibration, timed = (columns_of(split.x, data.features) for split in (data.train, data.test))
    return _workload(name, model, calibration, timed)


def from_files(path: Path, rows: Path) -> Workload:
    """Load a user's model. Half of the rows calibrate both precisions, and the rest are timed."""
    model = load_model(path)
    # A network is quantized anew, from rows that have no missing values.
    missing = [] if isinstance(model.parts.floating, FloatNetwork) else model.may_be_missing
    columns = read_columns(rows, model.features, may_be_missing=missing)
    halves = (np.array_split(column, 2) for column in columns)
    calibration, timed = map(list, zip(*halves, strict=True))
    return _workload(path.stem, model, calibration, [column[:_ROWS] for column in timed])
