"""The paper's five applications and the TPC-H filter: their input data, and NumPy versions."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lakeml.subsystems.lambdaio import tpch

PAGE = 4096
_PATTERN = b"connection reset by peer"
_WORDS = (
    "the to of in request for from user connection with error client cache closed completed "
    "commit config failed timeout session reset by peer connected checksum GET POST /api/v1/items "
    "200 404 503 INFO WARN ms bytes retry queue worker disk replica token upstream"
)


@dataclass(frozen=True)
class Application:
    """A benchmark application: its input data, and a function that gives the right output."""

    name: str
    data: bytes
    expected_output: Callable[[bytes], bytes]
    # The most bytes of output for each byte of the file.
    output_ratio: float
    constants: dict[str, bytes] = field(default_factory=dict)
    # If it writes its file: the offset in ``data`` of each page's input, and of the last one's end.
    pages: list[int] = field(default_factory=list)

    def input(self, offset: int, size: int) -> memoryview:
        """Return the program's input for this range of the application's file."""
        end = offset + size
        if self.pages:
            offset, end = self.pages[offset // PAGE], self.pages[end // PAGE]
        return memoryview(self.data)[offset:end]


def _stats(name: str, size: int, rng: np.random.Generator) -> Application:
    """Generate a random walk with heavy-tailed noise, so that new extremes keep appearing."""
    dtype = np.dtype(name.replace("stats", "int"))
    count, scale = size // dtype.itemsize, 2.0 ** (5 * dtype.itemsize - 8)
    values = scale * (rng.normal(size=count).cumsum() + 30 * rng.standard_t(3, count))
    values = values.clip(np.iinfo(dtype).min / 2, np.iinfo(dtype).max / 2)

    def in_numpy(data: bytes) -> bytes:
        part = np.frombuffer(data, dtype)
        return np.array([part.max(), part.min(), part.sum(dtype=dtype)], dtype).tobytes()

    return Application(name, values.astype(dtype).tobytes(), in_numpy, 0)


def _knn(name: str, size: int, rng: np.random.Generator) -> Application:
    """Generate clustered vectors, whose distances to a query the program computes."""
    count, centres = size // 2048, rng.integers(-(2**20), 2**20, (64, 256))
    rows = centres[rng.integers(64, size=count)] + rng.integers(-(2**17), 2**17, (count, 256))
    rows[:, 0], query = rng.permutation(count), centres[0, 1:]

    def in_numpy(data: bytes) -> bytes:
        part = np.frombuffer(data, np.int64).reshape(-1, 256)
        return np.column_stack([part[:, 0], np.abs(part[:, 1:] - query).sum(axis=1)]).tobytes()

    return Application(name, rows.tobytes(), in_numpy, 1 / 128, {"query": query.tobytes()})


def _grep(name: str, size: int, rng: np.random.Generator) -> Application:
    """Generate a log with many near matches. A third of its rows contain the pattern."""
    words = np.array([*_WORDS.split(), *map(str, rng.integers(10**6, size=200))])
    weights = 1 / np.arange(2, len(words) + 2)
    text = " ".join(rng.choice(words, 400_000, p=weights / weights.sum())).encode()
    starts = rng.integers(len(text) - PAGE, size=size // PAGE)
    rows = bytearray().join(text[start : start + PAGE] for start in starts)
    for row in np.flatnonzero(rng.random(len(starts)) < 1 / 3):
        at = PAGE * row + rng.integers(PAGE - len(_PATTERN), endpoint=True)
        rows[at : at + len(_PATTERN)] = _PATTERN

    def in_numpy(data: bytes) -> bytes:
        positions = [data[at : at + PAGE].find(_PATTERN) for at in range(0, len(data), PAGE)]
        return np.array(positions, np.int64).tobytes()

    return Application(name, bytes(rows), in_numpy, 1 / 512, {"pattern": _PATTERN})


def _bitmap(name: str, size: int, rng: np.random.Generator) -> Application:
    """Generate run-length codes: long runs of equal bits and short mixed ones, within pages."""
    is_long = rng.random(size // 30) < 0.6
    lengths = np.where(
        is_long, rng.integers(16, 256, len(is_long)), rng.geometric(0.4, len(is_long))
    )
    ends, page_ends = lengths.clip(max=255).cumsum(), np.arange(PAGE, size + 1, PAGE)
    ends = np.union1d(ends[ends < size], page_ends)
    counts = np.diff(ends, prepend=0)
    plain, mixed = 255 * rng.integers(2, size=len(ends)), rng.integers(256, size=len(ends))
    pairs = np.column_stack([counts, np.where(counts >= 16, plain, mixed)]).astype(np.uint8)

    def in_numpy(data: bytes) -> bytes:
        part = np.frombuffer(data, np.uint8)
        return np.repeat(part[1::2], part[::2]).tobytes()

    pages = [0, *(2 * (np.searchsorted(ends, page_ends) + 1)).tolist()]
    return Application(name, pairs.tobytes(), in_numpy, 1, pages=pages)


def _q6(name: str, size: int, rng: np.random.Generator) -> Application:
    def in_numpy(data: bytes) -> bytes:
        return tpch.filtered(data).to_numpy(np.int64).tobytes()

    items = tpch.line_items(size // tpch.ITEM.itemsize, rng)
    return Application(name, items.tobytes(), in_numpy, 1 / 8, {"bounds": tpch.BOUNDS.tobytes()})


_MAKERS = {"stats64": _stats, "stats32": _stats, "knn": _knn, "grep": _grep, "bitmap": _bitmap}


def generate(name: str, size: int, seed: int) -> Application:
    """Return the named application, with random data for a file of ``size`` bytes."""
    return (_MAKERS | {tpch.NAME: _q6})[name](name, size, np.random.default_rng(seed))
