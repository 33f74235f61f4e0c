"""What a policy is shown. Agents use it too, so it needs no more than NumPy."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Epoch:
    """What is known when an epoch has ended. Each array has an entry for each known page.

    Pages are only ever added, at the end. One is known once it is used, or is near used ones.
    """

    number: int
    pages: np.ndarray  # Addresses over 4,096.
    counts: np.ndarray
    last: np.ndarray  # Where in the trace it was last used, or -1.
    slots: np.ndarray  # Bit i is set if it was used in the i-th 64th of the epoch.


def padded(values: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    """A policy's own array, with room for the pages that have become known."""
    more = np.full((max(length - len(values), 0), *values.shape[1:]), fill, values.dtype)
    return np.concatenate([values, more]) if len(more) else values
