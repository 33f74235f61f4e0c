"""LightGBM and XGBoost models, as objects and as saved files."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lakeml.errors import LakemlError
from lakeml.models import from_lightgbm, from_xgboost
from lakeml.models.arrays import Columns
from lakeml.models.from_treelite import Booster
from lakeml.models.original import Original
from lakeml.models.preprocessing import Preprocessing
from lakeml.models.raw_trees import on_raw_features

# The text of trees that fill the engine's 16 MiB is about half of this.
MAX_BYTES = 128 << 20
_DAMAGED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def read_object(fitted: Any, library: str, example: Any, categorical: Sequence[int]) -> Booster:
    """Read a booster that gets tables like ``example``, with pandas categoricals in some places."""
    if library == "lightgbm":
        return from_lightgbm.from_lightgbm(fitted, categorical)
    return from_xgboost.from_xgboost(fitted, example)


def read_data(data: bytes, library: str) -> Booster:
    """Read the contents of a file that ``library`` has saved."""
    name = "LightGBM" if library == "lightgbm" else "XGBoost"
    if not data.lstrip().startswith(b"tree" if library == "lightgbm" else b"{"):
        kind = "a pickle, which lakeml never loads" if data[:1] == b"\x80" else "something else"
        suffix = "txt" if library == "lightgbm" else "json"
        raise LakemlError(
            f"is not a model of {name}, but {kind}: write one with save_model('M.{suffix}')"
        )
    try:
        with np.errstate(all="ignore"):
            if library == "lightgbm":
                return from_lightgbm.read_text(data.decode(), is_trusted=False)
            return from_xgboost.read_file(data)
    except _DAMAGED as error:
        is_clear = type(error) in (ValueError, json.JSONDecodeError)
        why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        why = why if is_clear or isinstance(error, KeyError) else "its parts are inconsistent"
        raise LakemlError(
            f"is a damaged {name} model ({ascii(why)[1:-1][:200]}): copy or save it again"
        ) from error


def read_file(path: Path, library: str) -> Booster:
    """Read a file that ``library`` has saved. Raise if it is damaged or oversized."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise LakemlError(f"{path}: is oversized: the limit is {MAX_BYTES >> 20} MiB")
    try:
        return read_data(data, library)
    except LakemlError as error:
        raise LakemlError(f"{path}: {error}") from error


def as_original(booster: Booster, steps: Preprocessing, dtypes: list[np.dtype[Any]]) -> Original:
    """Convert a booster that follows some steps, for features of these dtypes."""
    if len(steps.derived) != booster.inputs:
        raise LakemlError(
            f"the booster takes {booster.inputs} inputs, and gets {len(steps.derived)}"
        )
    forest, last_left, rules = on_raw_features(booster.ensemble, steps, dtypes)
    return replace(
        Original.of(forest, booster.head),
        last_left=last_left,
        missing=rules,
        is_logarithm=booster.is_logarithm,
        rounding=booster.rounding,
    )


def stand_in_rows(booster: Booster) -> Columns:
    """Return two rows that tell quantization which features have fractions, and nothing else."""
    nodes = booster.ensemble.nodes
    is_used = np.isin(np.arange(booster.inputs), nodes.input[nodes.left >= 0])
    # A hook abstains on a value that a feature cannot hold, even if no tree reads that feature.
    return [
        np.array([0, 0.5 if has_fractions else 1] if used else [0, 1e12 + 0.5])
        for used, has_fractions in zip(is_used, booster.has_fractions, strict=True)
    ]
