"""Draws the paper's requests, and makes datasets of their service times."""

import numpy as np
import pandas as pd

from lakeml.data.datasets import Dataset, Split
from lakeml.subsystems.wave.params import WaveConfig
from lakeml.subsystems.wave.policies import FEATURES, ShortestFirst
from lakeml.subsystems.wave.simulator import GET, RANGE, Requests

__all__ = ["service_times"]

# A request's SLO is this many times its kind's usual service time.
SLO_FACTOR = 10
_RANGE_KEYS, _REQUEST_BYTES = 5000, 64
# The log-normal sigmas in `varied`: of a RANGE's length, and of noise that no feature explains.
_LENGTH_SPREAD, _NOISE = 1.0, 0.3
# Each seed draws three independent sets of requests.
TRAINING, SCORED, VALIDATION = range(3)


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
    generators = (np.random.default_rng([seed, part]) for part in (TRAINING, VALIDATION))
    drawn = (requests(name, options, rng) for rng in generators)
    splits = (as_split(served.tags, served.service_ns) for served in drawn)
    return Dataset.from_splits(name, *splits, classes=0)


def shortest_first(name: str, options: WaveConfig, seed: int) -> ShortestFirst:
    """Return the rule that takes a GET's mean time, and a RANGE's for each key, from training."""
    served = requests(name, options, np.random.default_rng([seed, TRAINING]))
    is_range, keys = ~served.is_get, served.tags[:, FEATURES.index("count")]
    ns_a_key = served.service_ns[is_range].sum() / keys[is_range].sum()
    return ShortestFirst(served.service_ns[served.is_get].mean() - ns_a_key, ns_a_key)
