"""Reads the windows and weights that KML published (Akgun et al., 2021), and synthesizes more."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from lakeml.data.cells import Table
from lakeml.data.classify import plain_name
from lakeml.data.importing import Imported
from lakeml.data.kinds import Check, Kind, absent, negative
from lakeml.data.text import Hints, Text
from lakeml.errors import LakemlError
from lakeml.models.floating import FloatDense, FloatNet
from lakeml.models.published import Published, read_dense, read_vector
from lakeml.subsystems.readahead.params import CLASSES

NAME = "kml"
FEATURES = ["events", "index_variance", "index_sample_variance", "mean_step", "readahead"]


def _columns(path: Path, names: list[str], hints: Hints) -> Iterator[pa.Table]:
    table = Table(Text(path, None, hints), len(names), names)
    header = [plain_name(name) for name in table.header]
    places = [header.index(name) for name in names] if {*names} <= {*header} else range(len(names))
    for rows in table:
        columns = {}
        for name, place in zip(names, places, strict=True):
            values = columns[name] = rows.floats(place).to_numpy(zero_copy_only=False)
            rows.reject(place, ~np.isfinite(values), "is not a number")
            if name == "label":
                rows.reject(place, ~np.isin(values, range(len(CLASSES))), "is not a class, 0 to 3")
        yield rows.keep(columns)
    table.text.report_left_out()


def _windows(folder: Path, hints: Hints) -> Iterator[pa.Table]:
    # The lines of the two files are matched by position, so a malformed one cannot be skipped.
    paths = folder / "input.csv", folder / "output.csv"
    labels = pa.concat_tables(_columns(paths[1], ["label"], hints))["label"].cast(pa.int64())
    count = 0
    for table in _columns(paths[0], FEATURES, hints):
        if (count := count + len(table)) <= len(labels):
            yield table.append_column("label", labels[count - len(table) : count])
    if count != len(labels):
        raise LakemlError(
            f"{paths[0]}: has {count:,} windows, and {paths[1].name} has {len(labels):,} classes: "
            "give one class for each window"
        )


def read_windows(text: Text) -> Imported:
    """Import labelled windows from a folder that holds input.csv and output.csv."""
    if text.path.is_file() and text.path.name not in ("input.csv", "output.csv"):
        raise LakemlError(f"{text.path}: give the folder that holds input.csv and output.csv")
    folder = text.path.parent if text.path.is_file() else text.path
    return Imported(NAME, _windows(folder, text.hints))


KIND = Kind(
    [
        *absent(*FEATURES, "label"),
        *negative(*FEATURES),
        Check("the sample variance is below the variance", FEATURES[1:3], np.greater),
    ]
)


def read_weights(path: Path) -> Published:
    """Read a network from a folder of linearN_w.csv, linearN_bias.csv, mean.csv and stddev.csv."""
    folder = path.parent if path.is_file() else path
    layers: list[FloatDense] = []
    for index, activation in enumerate(("sigmoid", "sigmoid", "none")):
        files = folder / f"linear{index}_w.csv", folder / f"linear{index}_bias.csv"
        inputs = len(layers[-1].bias) if layers else len(FEATURES)
        layers.append(read_dense(*files, inputs, False, activation))
    mean, spread = (
        read_vector(folder / f"{name}.csv", len(FEATURES)) for name in ("mean", "stddev")
    )
    if spread.min() <= 0:
        raise LakemlError(f"{folder / 'stddev.csv'}: a standard deviation must be above 0")
    net = replace(FloatNet.plain(layers), offset=mean, scale=spread)
    return Published(net, FEATURES, folder / "input.csv")


def synthesize(count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return synthetic windows of KML's four classes, for benchmarks."""
    label = rng.integers(4, size=count)
    sectors = rng.choice([8, 16, 64, 256, 512, 1024], count)
    events = np.array([14_000, 10_000, 26_000, 21_000])[label] * (sectors / 256) ** 0.1
    events = np.round(events * rng.lognormal(0, 0.25, count))
    variance = rng.normal(np.array([515, 470, 520, 500])[label], 25)
    step = np.array([720, 560, 3, 9])[label] * rng.lognormal(0, np.where(label < 2, 0.12, 0.5))
    columns = [events, variance, variance * events / (events - 1), step, sectors / 1024]
    return pd.DataFrame(dict(zip(FEATURES, columns, strict=True))).assign(label=label)
