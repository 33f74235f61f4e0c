"""LinnOS's network (Hao et al., OSDI 2020): its inputs, its weight files, and synthetic rows."""

import heapq
from collections import deque
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.models.arrays import Ints
from lakeml.models.floating import FloatDense, FloatNet
from lakeml.models.published import Published, read_dense

HISTORY = 4
# The pending pages at the last four reads and now, then those reads' latencies in µs. The oldest
# comes first, and each is given as its decimal digits.
_VALUES = [(f"pending{i}", 3) for i in range(HISTORY + 1)]
_VALUES += [(f"latency{i}", 4) for i in range(HISTORY)]
FEATURES = [f"{name}_{10**power}s" for name, size in _VALUES for power in reversed(range(size))]


def digits(values: Ints) -> Ints:
    """Turn rows of LinnOS's nine values into the network's 31 decimal digits."""
    return np.column_stack(
        [
            np.minimum(column, 10**size - 1) // 10**power % 10
            for column, (_, size) in zip(values.T, _VALUES, strict=True)
            for power in reversed(range(size))
        ]
    )


def read_weights(path: Path) -> Published:
    """Read ROWS.weight_0.csv, ROWS.bias_0.csv and so on, given their folder or one of them."""
    if path.is_dir():
        matches = sorted(path.glob("*.weight_0.csv"))
        if len(matches) != 1:
            names = ", ".join(match.name for match in matches) or "none"
            raise LakemlError(f"{path}: should hold one *.weight_0.csv, and has {names}: name one")
        path = matches[0]
    rows = path.with_name(path.name.split(".weight_")[0].split(".bias_")[0])

    def part(kind: str, index: int) -> Path:
        return rows.with_name(f"{rows.name}.{kind}_{index}.csv")

    layers: list[FloatDense] = []
    inputs = len(FEATURES)
    while not layers or layers[-1].activation != "none":
        index = len(layers)
        is_last = index > 0 and not (
            part("weight", index + 1).exists() or part("bias", index + 1).exists()
        )
        activation = "none" if is_last else "relu"
        layers.append(
            read_dense(part("weight", index), part("bias", index), inputs, True, activation)
        )
        inputs = len(layers[-1].bias)
    if inputs != 2:
        raise LakemlError(
            f"{part('weight', len(layers))}: is missing: the last layer has 2 outputs"
        )
    return Published(
        FloatNet.plain(layers), FEATURES, rows, np.outer([0, 9], np.ones(len(FEATURES)))
    )


def synthesize(count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Generate labelled reads of a drive with eight channels, which writes sometimes stall."""
    free = np.zeros(8)
    in_flight: list[tuple[float, int, int, int]] = []
    history: deque[tuple[int, int]] = deque(maxlen=HISTORY)
    rows: list[list[int]] = []
    now, pending = 0.0, 0
    while len(rows) < count:
        now += rng.exponential(60)
        while in_flight and in_flight[0][0] <= now:
            _, pages, pending_then, latency = heapq.heappop(in_flight)
            pending -= pages
            history.extend([(pending_then, latency)] if latency else [])
        pages = int(rng.lognormal(1.4, 0.8)) + 1
        is_read, channel = rng.random() < 0.6, rng.integers(8)
        pending += pages
        if not is_read and rng.random() < 0.006:
            free = np.maximum(free, now) + rng.uniform(300, 2500) * (rng.random(8) < 0.6)
        free[channel] = max(free[channel], now) + rng.normal(80, 8) + 9 * pages
        latency = int(free[channel] - now) if is_read else 0
        heapq.heappush(in_flight, (free[channel], pages, pending, latency))
        if is_read and len(history) == HISTORY:
            past_pending, past_latency = zip(*history, strict=True)
            rows.append([*past_pending, pending, *past_latency, latency])
    values = np.array(rows)
    slow = values[:, -1] >= np.percentile(values[:, -1], 90)
    return pd.DataFrame(digits(values[:, :-1]), columns=FEATURES).assign(label=slow)
