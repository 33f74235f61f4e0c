"""`lakeml import` of the files that LightGBM and XGBoost save."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np

from lakeml.data.text import Hints
from lakeml.errors import LakemlError
from lakeml.models import boosters
from lakeml.models.missing import choose_missing
from lakeml.models.model import Model
from lakeml.models.precision_search import Quantization
from lakeml.models.preprocessing import Preprocessing
from lakeml.models.published import read_columns
from lakeml.ui.progress import note


def _without_range(model: Model) -> Model:
    integer = model.parts.integer
    inputs = replace(integer.inputs, low=0 * integer.inputs.low, high=0 * integer.inputs.high)
    provenance = {key: value for key, value in model.provenance.items() if key != "quantization"}
    return Model(
        replace(model.parts, integer=replace(integer, inputs=inputs), provenance=provenance)
    )


def import_booster(
    path: Path, library: str, names: list[str] | None, rows: Path | None, hints: Hints
) -> Model:
    """Quantize a saved booster. ``rows`` give its features' ranges, and which have fractions."""
    booster = boosters.read_file(path, library)
    if not (names or booster.names):
        note("The model's features have no names, so they are x0, x1 and so on: see --features")
    names = names or booster.names or [f"x{index}" for index in range(booster.inputs)]
    if not len(set(names)) == len(names) == booster.inputs:
        raise LakemlError(
            f"{path}: give its {booster.inputs} features distinct names in --features"
        )
    columns = read_columns(rows, names, hints, names) if rows else boosters.stand_in_rows(booster)
    steps = Preprocessing.of([], names, len(names))
    # The kernel's integers are exact, even if a missing value has made floats of the rows' own.
    dtypes = [np.dtype(np.float64 if np.nansum(column % 1) else np.int64) for column in columns]
    original = boosters.as_original(booster, steps, dtypes)
    original = replace(original, missing=choose_missing(original.missing, names, [columns], None))
    model = Quantization(original, names).run(columns, "exact")
    if rows:
        return model
    if fractional := list(itertools.compress(names, booster.has_fractions)):
        note(f"By the model's thresholds, these features have fractions: {', '.join(fractional)}")
    return _without_range(model)
