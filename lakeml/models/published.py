"""Reads the weights that other projects have published as text, and quantizes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lakeml.data.rows import read_numbers, read_rows
from lakeml.data.text import NO_HINTS, Hints
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.arrays import Columns, Floats, as_floats, columns_of
from lakeml.models.floating import FloatDense, FloatNet
from lakeml.models.model import Model
from lakeml.models.original import Original
from lakeml.models.precision_search import Quantization, check_precision

# Calibration and timing gain nothing from more.
_MAX_ROWS = 1_000_000


@dataclass(frozen=True)
class Published:
    """A published network, with its feature names and the default file of calibration rows."""

    net: FloatNet
    features: list[str]
    rows: Path
    bounds: Floats | None = None


def read_vector(path: Path, size: int | None = None) -> Floats:
    """Read a vector that is stored as one row or one column of numbers."""
    lines = read_numbers(path)
    vector = np.array([number for line in lines for number in line], np.float64)
    if len(lines) not in (1, len(vector)) or len(vector) != (size or len(vector) or 1):
        expected = f"{size} numbers" if size else "numbers"
        raise LakemlError(
            f"{path}: has {len(vector)} numbers on {len(lines)} lines, "
            f"and should have one row or one column of {expected}"
        )
    return vector


def read_dense(
    weights: Path, bias: Path, inputs: int, by_input: bool, activation: str
) -> FloatDense:
    """Read a dense layer. With ``by_input``, ``weights`` has a line per input, not per output."""
    vector = read_vector(bias)
    shape = (inputs, len(vector)) if by_input else (len(vector), inputs)
    if 1 in shape:
        matrix = read_vector(weights, inputs * len(vector)).reshape(shape)
    else:
        lines = read_numbers(weights)
        if len(lines) != shape[0] or any(len(line) != shape[1] for line in lines):
            raise LakemlError(
                f"{weights}: should have {shape[0]} lines of {shape[1]} numbers, "
                f"to fit the layer's {inputs} inputs and the {len(vector)} biases of {bias.name}"
            )
        matrix = np.array(lines, np.float64)
    return FloatDense(matrix.T if by_input else matrix, vector, activation)


def read_columns(
    path: Path, features: list[str], hints: Hints = NO_HINTS, may_be_missing: Sequence[str] = ()
) -> Columns:
    """Read the features of about the first million rows of a trace or a text table."""
    batches, count = [], 0
    for batch in read_rows(path, features, hints, may_be_missing):
        try:
            batches.append(columns_of(batch, features, np.isin(features, may_be_missing)))
        except LakemlError as error:
            raise LakemlError(f"{path}: {error}") from error
        if (count := count + len(batch)) >= _MAX_ROWS:
            break
    if count < 2:
        raise LakemlError(f"{path}: has {count} rows, and calibration should have thousands")
    return [_joined(parts) for parts in zip(*batches, strict=True)]


def _joined(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    if any(part.dtype.kind == "f" for part in parts):
        return np.concatenate([p if p.dtype.kind == "f" else as_floats([p])[:, 0] for p in parts])
    return np.concatenate(parts)


def convert(published: Published, rows: Path, precision: str, hints: Hints = NO_HINTS) -> Model:
    """Quantize a published network. The rows both calibrate it and choose its precision."""
    check_precision(precision)
    if not rows.exists():
        raise LakemlError(f"{rows}: there are no rows to calibrate on: give some with --rows FILE")
    columns = read_columns(rows, published.features, hints)
    head = Head.BINARY if published.net.outputs == 1 else Head.MULTICLASS
    search = Quantization(
        Original.of(published.net, head), published.features, bounds=published.bounds
    )
    return search.run(columns, precision)
