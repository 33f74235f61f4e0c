"""Generates the access patterns on which models are trained and rules are tuned."""

import math

import numpy as np

from lakeml.subsystems.readahead.accesses import Accesses
from lakeml.subsystems.readahead.params import EVENTS
from lakeml.subsystems.readahead.programs import Phase
from lakeml.subsystems.readahead.simulator import Scenario

# The most accesses in one phase, which bounds the time that training takes.
_MAX_ACCESSES = 8000


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(np.log(low), np.log(high))))


def _scan(rng: np.random.Generator, file_pages: int) -> np.ndarray:
    """Return the pages of one or more interleaved scans, forward or backward, with a stride."""
    stride = 1 if rng.random() < 0.6 else _log_uniform(rng, 2, 128)
    streams = rng.choice([1, 1, 1, 2, 4])
    steps = min(max(file_pages // stride, 500), _MAX_ACCESSES) // streams
    starts = rng.integers(file_pages) + np.arange(streams) * (file_pages // streams)
    direction = -1 if rng.random() < 0.3 else 1
    return np.ravel(direction * stride * np.arange(steps)[:, None] + starts)


def _places(rng: np.random.Generator, file_pages: int, count: int) -> np.ndarray:
    """Return where lookups start: anywhere in the file, or mostly in a few hot regions."""
    anywhere = rng.integers(file_pages, size=count)
    if rng.random() < 0.65:
        return anywhere
    regions = rng.integers(file_pages, size=_log_uniform(rng, 1, 32))
    width = max(file_pages // _log_uniform(rng, 4, 64) // len(regions), 1)
    hot = rng.choice(regions, count) + rng.integers(width, size=count)
    return np.where(rng.random(count) < rng.uniform(0.6, 1), hot, anywhere)


def _lengths(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return how many pages each lookup reads. A share of them may be of another length."""
    usual = 1 if rng.random() < 0.3 else _log_uniform(rng, 1, 256)
    means = np.full(count, usual)
    if rng.random() < 0.3:
        means[rng.random(count) < rng.uniform(0.02, 0.5)] = _log_uniform(rng, 1, 256)
    if rng.random() < 0.3:
        return np.asarray(rng.geometric(1 / means))
    # A record that is not aligned reaches into one more page.
    lengths: np.ndarray = means + (rng.random(count) < rng.choice([0, rng.random()]))
    return lengths


def _lookups(rng: np.random.Generator, file_pages: int) -> np.ndarray:
    """Return the pages of lookups, each of which reads a run or a cluster of pages."""
    lengths = _lengths(rng, _log_uniform(rng, 500, 2500))
    lengths = lengths[: max(np.cumsum(lengths).searchsorted(_MAX_ACCESSES), 1)]
    firsts = np.cumsum(lengths) - lengths
    offsets = np.arange(lengths.sum()) - np.repeat(firsts, lengths)
    order = rng.choice(["forward", "backward", "scattered"], p=[0.6, 0.2, 0.2])
    if order == "scattered":
        offsets = rng.integers(np.repeat(lengths, lengths) * _log_uniform(rng, 1, 8))
    places = _places(rng, file_pages, len(lengths))
    pages = np.repeat(places, lengths) + (-offsets if order == "backward" else offsets)
    if rng.random() < 0.3:
        # Each lookup first reads a page of an index, which lies at the end of the file.
        pages = np.insert(pages, firsts, -1 - places // _log_uniform(rng, 64, 512))
    return np.asarray(pages)


def generate(rng: np.random.Generator) -> Scenario:
    """Return a random pattern of one or two phases in one file, with a random size of cache."""
    file_pages = _log_uniform(rng, 1 << 10, 1 << 18)
    parts = [
        (_scan if rng.random() < 0.3 else _lookups)(rng, file_pages) % file_pages
        for _ in range(1 + (rng.random() < 0.25))
    ]
    ends, pages = np.cumsum([len(part) for part in parts]), np.concatenate(parts)
    accesses = Accesses(
        ts_ns=np.arange(len(pages)),
        event=np.full(len(pages), EVENTS.index("read" if rng.random() < 0.25 else "fault")),
        page_index=pages,
        pages=np.ones_like(pages),
        file=np.zeros_like(pages),
        file_pages=np.array([file_pages]),
        device=np.array([0]),
        inode=np.array([1]),
        phases=[
            Phase("pattern", end - len(part), end, len(part))
            for part, end in zip(parts, ends, strict=True)
        ],
    )
    return Scenario(accesses, _log_uniform(rng, 4, 64), int(rng.integers(1 << 32)))
