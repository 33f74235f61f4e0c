"""Tables with categories and missing values, and rows that test a model's every threshold."""

import numpy as np
import pandas as pd

from lakeml.kernel import abi

# System calls, error numbers, and identifiers that fit in no bit set.
CALLS = [0, 1, 3, 63, 64, 202, 435, -2, -22, 5000, 10**6, 10**6 + 1, 2**53 + 1, 2**62 + 5]
UNSEEN = [2, 65, 436, -1, -23, 4999, 10**6 + 2, 2**53, 2**62 + 4, 2**63 - 1, 1 - 2**63]


def table(seed, count=400, gaps=0.15):
    """Features of every kind, and a signal that depends on each, and on whether it is missing."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "depth": rng.integers(-3, 6, count),
            "call": rng.choice(CALLS, count),
            "address": 2 ** int(rng.choice([25, 40, 61])) + rng.integers(0, 2**24, count) ** 2,
            "cpu": rng.integers(0, 9, count),
            "share": np.round(rng.normal(size=count), 2) * (rng.random(count) < 0.8),
        }
    )
    effects = dict(zip(CALLS, rng.normal(size=len(CALLS)), strict=True))
    signal = rows.call.map(effects) + rng.normal(size=9)[rows.cpu] + np.sin(rows.depth) + rows.share
    signal += np.sin(rows.address.rank() / 30) + (rows.depth == 0) + (rows.share == 0)
    for name in ("depth", "call", "share") if gaps else ():
        is_missing = rng.random(count) < gaps
        rows[name] = rows[name].astype(float if name == "share" else "Int64").mask(is_missing)
        signal += is_missing * rng.normal()
    return rows, signal.to_numpy()


def classes(signal, count):
    return np.argsort(np.argsort(signal)) * count // len(signal)


def edge_rows(model, rows, seed, missing=None):
    """Rows of the table, with values at and next to thresholds, unseen, huge or missing."""
    rng, forest = np.random.default_rng(seed), model.parts.integer.layers[0]
    flags = 0 * forest.left if forest.flags is None else forest.flags
    is_numeric = (forest.height > 0) & (flags & abi.BRANCH_CATEGORICAL == 0)
    is_numeric &= np.abs(forest.threshold.astype(float)) < 2**63 - 1024
    edges = rows.sample(1500, replace=True, random_state=seed % 2**32).reset_index(drop=True)
    for index, name in enumerate(model.features):
        if model.parts.integer.inputs.decimals[index]:
            values = np.append(rows[name].dropna(), [0, 1e-9, -1e-9, 77, -77])
            column = pd.Series(rng.choice(values, len(edges)))
        else:
            near = forest.threshold[is_numeric & (forest.input == index)][:, None] + [-1, 0, 1, 2]
            values = np.concatenate([near.ravel(), CALLS, UNSEEN, np.arange(12)])
            column = pd.Series(rng.choice(values, len(edges)), dtype="Int64")
        if name in (model.may_be_missing if missing is None else missing):
            column = column.mask(rng.random(len(edges)) < 0.2)
        edges[name] = edges[name].astype(column.dtype).mask(rng.random(len(edges)) < 0.5, column)
    return edges
