"""KML's readahead network (Akgun et al., 2021): its inputs, published weights, and made-up rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.models.floating import FloatDense, FloatNet
from lakeml.models.published import Published, read_dense, read_vector

FEATURES = ["events", "index_variance", "index_sample_variance", "mean_step", "readahead"]


def read_weights(path: Path) -> Published:
    """linear0_w.csv, linear0_bias.csv and so on, with mean.csv and stddev.csv, in one folder."""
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
    """Windows of random reads, random reads and writes, a scan, and a backward scan."""
    label = rng.integers(4, size=count)
    sectors = rng.choice([8, 16, 64, 256, 512, 1024], count)
    events = np.array([14_000, 10_000, 26_000, 21_000])[label] * (sectors / 256) ** 0.1
    events = np.round(events * rng.lognormal(0, 0.25, count))
    variance = rng.normal(np.array([515, 470, 520, 500])[label], 25)
    step = np.array([720, 560, 3, 9])[label] * rng.lognormal(0, np.where(label < 2, 0.12, 0.5))
    columns = [events, variance, variance * events / (events - 1), step, sectors / 1024]
    return pd.DataFrame(dict(zip(FEATURES, columns, strict=True))).assign(label=label)
