"""The input of a placement policy: the accesses of one epoch."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Epoch:
    """What is known when an epoch has ended. Each array has an entry for each known page.

    A page becomes known when it is used, or lies near used ones. New pages are added at the end.

    Attributes:
        number: The epoch's number, from 0.
        pages: The page's address divided by 4,096.
        counts: Its accesses in this epoch.
        last: The row of the trace that last used it, or -1.
        slots: A mask whose bit i is set if it was used in the i-th 64th of the epoch.
    """

    number: int
    pages: np.ndarray
    counts: np.ndarray
    last: np.ndarray
    slots: np.ndarray


def padded(values: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    """Return an array extended to ``length``, for the pages that have become known since."""
    more = np.full((max(length - len(values), 0), *values.shape[1:]), fill, values.dtype)
    return np.concatenate([values, more]) if len(more) else values
