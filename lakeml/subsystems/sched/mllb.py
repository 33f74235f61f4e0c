"""Reads MLLB's published weights, and makes synthetic rows for its network."""

from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import TaskConfig
from lakeml.data.rows import read_numbers
from lakeml.errors import LakemlError
from lakeml.models.floating import FloatDense, FloatNet
from lakeml.models.published import Published

_HIDDEN = 10


def _features() -> list[str]:
    return loading.load("task", "mllb", TaskConfig).features


def read_weights(path: Path) -> Published:
    """Read MLLB's weight file: the first layer's weights and biases, and then the second's."""
    if path.is_dir():
        matches = sorted(path.glob("weights*"))
        if len(matches) != 1:
            raise LakemlError(
                f"{path}: has {len(matches)} files named weights*: name the one to read"
            )
        path = matches[0]
    features = _features()
    numbers = np.array([number for line in read_numbers(path) for number in line], np.float64)
    ends = np.cumsum([len(features) * _HIDDEN, _HIDDEN, _HIDDEN, 1])
    if len(numbers) != ends[-1]:
        raise LakemlError(f"{path}: has {len(numbers)} numbers, and MLLB's network has {ends[-1]}")
    first, first_bias, second, second_bias = np.split(numbers, ends[:-1])
    hidden = FloatDense(first.reshape(-1, _HIDDEN).T, first_bias, "relu")
    rows = min(path.parent.glob("post_*.csv"), default=path.parent / "post_*.csv")
    # Most inputs are flags, and each can be set even if these rows never show it.
    bounds = np.outer([0, 1], np.ones(len(features)))
    net = FloatNet.plain([hidden, FloatDense(second[None], second_bias)])
    return Published(net, features, rows, bounds)


def synthesize(count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Generate load-balancer calls as on two NUMA nodes, labelled by the kernel's rule."""

    def chance(share: float) -> np.ndarray:
        return rng.random(count) < share

    idle, preferred = (
        rng.choice(3, count, p=[0.25, 0.35, 0.4]),
        rng.choice(3, count, p=[0.7, 0.2, 0.1]),
    )
    same_node, waiting = chance(0.7), rng.poisson(1.5, count)
    busy = np.where(idle == 1, rng.poisson(1, count) + 1, 0)
    columns = [
        *(chance(0.9), chance(0.6), idle == 0, idle == 1, idle == 2, same_node),
        *(preferred == 1, np.where(same_node, preferred == 1, preferred == 2), waiting),
        *(np.round(rng.gamma(2 + waiting, 0.4), 3), np.round(rng.gamma(0.5 + busy, 0.4), 3), busy),
        np.where(same_node | (preferred == 0), 0, np.round(rng.uniform(-1, 1, count), 3)),
        *(chance(0.1), chance(0.03) & (busy > 0)),
    ]
    rows = pd.DataFrame(dict(zip(_features(), columns, strict=True))) * 1
    hot = np.where(same_node | (preferred == 0), rows.delta_hot | rows.buddy_hot, rows.prefer_src)
    return rows.assign(label=rows.extra_fails | (1 - hot))
