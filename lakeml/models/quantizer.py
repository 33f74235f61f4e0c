"""quantize(): from a trained network and some rows to a Model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError, suggest
from lakeml.kernel import abi
from lakeml.kernel.abi import Head
from lakeml.models import reference
from lakeml.models.arrays import Rows, as_fixed, as_floats, columns_of
from lakeml.models.floating import FloatNet
from lakeml.models.model import Model
from lakeml.models.rounding import PRECISIONS, round_net
from lakeml.models.store import Parts
from lakeml.progress import note

AUTO_AGREEMENT = 0.999
# A regression's answer agrees if it is within this share of the range of the float answers.
REGRESSION_TOLERANCE = 0.01
_CALIBRATION_ROWS = 50_000

Columns = list[NDArray[Any]]


def quantize(
    module: Any,
    rows: Rows,
    features: Sequence[str] | None = None,
    *,
    precision: str = "auto",
    head: str | None = None,
    validation: Rows | None = None,
) -> Model:
    """Quantize ``module``, which takes ``rows`` as they are, for the kernel.

    ``features`` names the inputs in order; it defaults to a DataFrame's columns. ``precision`` is
    "int8", "int16", or "auto" for the cheaper one that agrees with the float network on 99.9% of
    ``validation``, or else of the last fifth of ``rows``. ``head`` is "binary" (the default for
    one output), "multiclass" (the default for more) or "regression".
    """
    names = _feature_names(rows, features)
    columns = columns_of(rows, names)
    if len(columns[0]) < 2:
        raise LakemlError("quantizing needs at least two rows to calibrate on, and wants thousands")
    net = _float_net(module, len(names))
    kind = _head(head, len(net.layers[-1].bias))
    check_precision(precision)

    if validation is None:
        cut = len(columns[0]) * 4 // 5
        fitted, held_out = [c[:cut] for c in columns], [c[cut:] for c in columns]
    else:
        fitted, held_out = columns, columns_of(validation, names)
    tried: dict[str, float] = {}
    for choice in PRECISIONS if precision == "auto" else [precision]:
        parts = _build(net, names, fitted, kind, choice)
        tried[choice] = agreement(parts, held_out)
        if tried[choice] >= AUTO_AGREEMENT:
            break
    if fitted is not columns:
        parts = _build(net, names, columns, kind, choice)
    parts.provenance["quantization"] = {"rows": len(held_out[0]), "agreement": tried}
    if precision == "auto":
        found = ", ".join(f"{name} on {share:.2%}" for name, share in tried.items())
        note(f"Chose {choice}: of {len(held_out[0]):,} validation rows, float agrees with {found}")
    return Model(parts)


def check_precision(precision: str) -> None:
    if precision not in (known := ["auto", *PRECISIONS]):
        raise LakemlError(f"there is no precision {precision!r}: {suggest(precision, known)}")


def agreement(parts: Parts, columns: Columns) -> float:
    """The share of rows on which the integer model decides as the float one does."""
    head = parts.integer.head
    wanted = reference.decide(head, parts.floating.scores(as_floats(columns)))
    found = reference.evaluate(parts.integer, as_fixed(columns, parts.integer.inputs.decimals))[
        :, 0
    ]
    if head != Head.REGRESSION:
        return float(np.mean(found == wanted))
    tolerance = REGRESSION_TOLERANCE * (np.ptp(wanted) or np.abs(wanted).max())
    return float(np.mean(np.abs(found * parts.score_unit - wanted) <= tolerance))


def _feature_names(rows: Rows, features: Sequence[str] | None) -> list[str]:
    if features is None:
        features = getattr(rows, "columns", None)
    if features is None:
        features = [f"x{index}" for index in range(np.shape(rows)[-1])]
    names = [str(name) for name in features]
    if isinstance(features, str) or len(set(names)) < len(names):
        raise LakemlError("features must be a list of distinct names")
    if not 1 <= len(names) <= abi.MAX_WIDTH:
        raise LakemlError(f"a model may have 1 to {abi.MAX_WIDTH} inputs, not {len(names)}")
    return names


def _float_net(module: Any, inputs: int) -> FloatNet:
    from torch import nn

    from lakeml.models.from_torch import from_torch

    if not isinstance(module, nn.Module):
        raise LakemlError(f"cannot quantize a {type(module).__name__}: pass a torch.nn.Module")
    net = from_torch(module, inputs)
    if len(net.layers) > abi.MAX_LAYERS or any(len(x.bias) > abi.MAX_WIDTH for x in net.layers):
        raise LakemlError(f"a model may have {abi.MAX_LAYERS} layers, {abi.MAX_WIDTH} wide each")
    arrays = [net.offset, net.scale, *(a for x in net.layers for a in (x.weights, x.bias))]
    if not all(np.isfinite(array).all() for array in arrays):
        raise LakemlError("the network holds NaN or infinity: train it again, at a lower rate")
    return net


def _head(name: str | None, outputs: int) -> Head:
    known = {head.name.lower(): head for head in Head}
    if name is None:
        return Head.BINARY if outputs == 1 else Head.MULTICLASS
    if name not in known:
        raise LakemlError(f"there is no head {name!r}: {suggest(name, known)}")
    if (known[name] == Head.MULTICLASS) != (outputs > 1):
        raise LakemlError(f"a {name} head does not fit a network with {outputs} outputs")
    return known[name]


def _sample(columns: Columns) -> Columns:
    """A seeded sample that keeps the rows with each feature's extremes."""
    count = len(columns[0])
    if count <= _CALIBRATION_ROWS:
        return columns
    extremes = [find(column) for column in columns for find in (np.argmin, np.argmax)]
    chosen = np.random.default_rng(0).choice(count, _CALIBRATION_ROWS, replace=False)
    return [column[np.union1d(chosen, extremes)] for column in columns]


def _build(net: FloatNet, names: list[str], columns: Columns, head: Head, precision: str) -> Parts:
    integer, unit = round_net(net, names, _sample(columns), head, PRECISIONS[precision])
    return Parts(integer, net, precision, unit, {})
