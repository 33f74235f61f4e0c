"""Draws the paper's requests, and makes datasets of their service times."""

import numpy as np
import pandas as pd

from lakeml.data.datasets import Dataset, Split
from lakeml.subsystems.wave.params import WaveConfig
from lakeml.subsystems.wave.policies import FEATURES
from lakeml.subsystems.wave.simulator import GET, RANGE, Requests

__all__ = ["service_times"]

# A request's SLO is this many times its kind's usual service time.
SLO_FACTOR = 10
_RANGE_KEYS, _REQUEST_BYTES = 5000, 64
# The log-normal sigmas in `varied`: of a RANGE's length, and of noise that no feature explains.
_LENGTH_SPREAD, _NOISE = 1.0, 0.3


def requests(name: str, options: WaveConfig, rng: np.random.Generator) -> Requests:
    """Draw requests: `gets` alone, `mixed` with RANGEs, or `varied` in length and with noise."""
    count = options.requests
    ranges = 0 if name == "gets" else max(round(count * options.range_share), 1)
    is_range = rng.permutation(count) < ranges
    usual_ns = 1000 * np.where(is_range, options.range_us, options.get_us)

    def spread(sigma: float) -> np.ndarray:
        return rng.lognormal(-(sigma**2) / 2, sigma, count) if name == "varied" else np.ones(count)

    length = np.where(is_range, spread(_LENGTH_SPREAD), 1)
    tags = (
        SLO_FACTOR * usual_ns,
        np.where(is_range, RANGE, GET),
        np.full(count, _REQUEST_BYTES),
        np.where(is_range, np.ceil(_RANGE_KEYS * length), 1),
    )
    service_ns = usual_ns * length * spread(_NOISE)
    return Requests(rng.exponential(size=count), service_ns, np.column_stack(tags).astype(np.int64))


def ideal_rate(name: str, options: WaveConfig) -> float:
    """Return the requests per second that the CPUs could serve if scheduling were free."""
    usual = requests("gets" if name == "gets" else "mixed", options, np.random.default_rng(0))
    return float(options.cpus * 1e9 / usual.service_ns.mean())


def as_split(tags: np.ndarray, service_ns: np.ndarray) -> Split:
    """Return requests as a dataset split, with their service times as the labels."""
    return Split(pd.DataFrame(tags, columns=FEATURES), service_ns)


def service_times(name: str, options: WaveConfig, seed: int) -> Dataset:
    """Return training and validation requests, drawn apart from those that are simulated."""
    drawn = (requests(name, options, np.random.default_rng([seed, stream])) for stream in (0, 2))
    splits = (as_split(served.tags, served.service_ns) for served in drawn)
    return Dataset.from_splits(name, *splits, classes=0)
