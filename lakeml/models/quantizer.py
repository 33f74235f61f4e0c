"""Turns a trained PyTorch module or scikit-learn estimator into a quantized Model."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lakeml.errors import LakemlError, check_known
from lakeml.kernel import abi
from lakeml.kernel.abi import Head
from lakeml.models.arrays import Columns, Floats, Rows, as_floats, columns_of
from lakeml.models.missing import choose_missing
from lakeml.models.model import Model
from lakeml.models.original import Original, booster_library
from lakeml.models.precision_search import Quantization, check_precision
from lakeml.ui.progress import note

# The number of rows that a module is traced and checked on.
_TRACED_ROWS = 200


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
    bounds: Floats | None = None,
    missing: bool | Sequence[str] | None = None,
) -> Model:
    """Quantize a model of PyTorch, scikit-learn, LightGBM or XGBoost for the kernel.

    Args:
        module: The trained model. It must take ``rows`` as they are, with any scaling inside it.
        rows: Feature vectors for calibration. Agreement with ``module`` is measured on them too.
        features: The names of the features, in order. By default, a DataFrame's columns.
        precision: "int8", "int16", "mixed", "int32", or "auto" for the cheapest of these that
            agrees with ``module`` on 99.9% of every class. Trees are always "exact".
        head: "binary" (the default for one output), "multiclass" (for more) or "regression".
        validation: Further rows to measure the agreement on.
        aware_epochs: The number of epochs of quantization-aware training.
        labels: The targets of that training. By default, the float model's outputs.
        bounds: Rows of values that a network's calibrated ranges must include, or NaN for none.
        missing: The features that may be missing, or True or False for all or none. By default,
            those for which ``module`` has a rule, and those that ``rows`` show it has learnt.
    """
    check_precision(precision)
    try:
        shape = np.shape(rows)[1:]
    except ValueError:
        raise LakemlError("the rows differ in length") from None
    fitted_names = getattr(module, "feature_names_in_", None)
    if is_estimator := _is_estimator(module):
        from lakeml.models import from_sklearn

        fitted_names = from_sklearn.fitted_names(module, rows)
    names = _feature_names(rows, fitted_names if features is None else features)
    fitted = [] if fitted_names is None else list(fitted_names)
    if names != fitted and set(names) == set(fitted):
        raise LakemlError(f"the estimator was fitted on {', '.join(fitted)}: keep that order")
    # Only an estimator can tell which features may be missing, and it needs the columns for that.
    allowed = np.full(len(names), is_estimator)
    columns = columns_of(rows, names, allowed)
    if len(columns[0]) < 2:
        raise LakemlError("quantizing needs a table of at least two rows, ideally thousands")
    if labels is not None and np.size(labels) != len(columns[0]):
        raise LakemlError(f"there are {len(columns[0])} rows, and {np.size(labels)} labels")

    if bounds is not None:
        bounds = np.asarray(bounds, np.float64)
        if bounds.shape[1:] != (len(names),) or np.isinf(bounds).any():
            raise LakemlError(f"bounds must be rows of {len(names)} finite numbers or NaN")

    held_out = None if validation is None else columns_of(validation, names, allowed)
    if held_out is not None and not len(held_out[0]):
        raise LakemlError("there are no validation rows")

    if is_estimator:
        original = _convert_estimator(module, rows, names, columns, head)
    else:
        original = _convert(module, columns, names, shape if shape[1:] else (len(names),), head)
    tables = [columns] if held_out is None else [columns, held_out]
    rules = choose_missing(original.missing, names, tables, missing)
    original, taken = replace(original, missing=rules), rules.is_taken if rules else None
    columns = columns_of(rows, names, taken)
    held_out = None if validation is None else columns_of(validation, names, taken)
    search = Quantization(original, names, aware_epochs, bounds)
    model = search.run(columns, precision, held_out, None if labels is None else np.ravel(labels))
    if original.head == Head.BINARY and len(model.provenance["quantization"]["classes"]) == 1:
        note(
            "The model decides every row alike. A binary head tests its score against 0: "
            'end the network with logits or a sigmoid, or pass head="regression"'
        )
    return model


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


def _is_estimator(module: Any) -> bool:
    # A library that has not been imported cannot have made the object, so skip its slow import.
    base = sys.modules.get("sklearn.base")
    return bool((base and isinstance(module, base.BaseEstimator)) or booster_library(module))


def _convert_estimator(
    estimator: Any, rows: Rows, names: list[str], columns: Columns, head: str | None
) -> Original:
    from lakeml.models.from_sklearn import from_sklearn

    dtypes = {str(name): dtype for name, dtype in getattr(rows, "dtypes", {}).items()}
    categorical = [place for place, name in enumerate(names) if str(dtypes.get(name)) == "category"]
    original = from_sklearn(estimator, [column.dtype for column in columns], rows, categorical)
    if head is None or choose_head(head, original.floating.outputs) == original.head:
        return original
    return original.with_head(choose_head(head, original.floating.outputs))


def _convert(
    module: Any, columns: Columns, names: list[str], shape: tuple[int, ...], head: str | None
) -> Original:
    """Convert the user's object to a float model. ``shape`` is the shape of one input row."""
    if (torch := sys.modules.get("torch")) and isinstance(module, torch.nn.Module):
        from lakeml.models.from_torch import from_torch

        sample = as_floats([column[:: len(column) // _TRACED_ROWS + 1] for column in columns])
        original = from_torch(module, sample.reshape(-1, *shape), names, head == "regression")
        return replace(original, head=choose_head(head, original.floating.outputs))
    raise LakemlError(
        f"cannot quantize a {type(module).__name__}: "
        "pass a torch.nn.Module or a scikit-learn estimator, or a LightGBM or XGBoost model"
    )


def choose_head(name: str | None, outputs: int) -> Head:
    """Return the head of this name, or the default one. Raise if it does not fit the outputs."""
    known = {head.name.lower(): head for head in Head}
    if name is None:
        return Head.BINARY if outputs == 1 else Head.MULTICLASS
    check_known("head", name, known)
    if (known[name] == Head.MULTICLASS) != (outputs > 1):
        raise LakemlError(f"a {name} head does not fit a network with {outputs} outputs")
    return known[name]
