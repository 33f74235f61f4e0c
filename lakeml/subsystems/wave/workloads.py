"""The paper's requests, and the model that learns how long they take."""

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from lakeml.models.model import Model
from lakeml.models.quantizer import quantize
from lakeml.subsystems.wave.params import WaveConfig
from lakeml.subsystems.wave.policies import FEATURES
from lakeml.subsystems.wave.simulator import GET, RANGE, Requests

# A request's SLO is this many times its kind's usual service time.
SLO_FACTOR = 10
_RANGE_KEYS, _REQUEST_BYTES = 5000, 64
# Of the logarithms, in `varied`: a RANGE's length, and what no feature explains.
_LENGTH_SPREAD, _NOISE = 1.0, 0.3


def requests(name: str, options: WaveConfig, rng: np.random.Generator) -> Requests:
    """`gets` alone; `mixed` with RANGEs; or `varied`, where no two take the same time."""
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


def train(tags: np.ndarray, service_ns: np.ndarray) -> Model:
    """A small tree, from requests that have been served."""
    rows = pd.DataFrame(tags, columns=FEATURES)
    tree = DecisionTreeRegressor(max_depth=6, min_samples_leaf=5, random_state=0)
    return quantize(tree.fit(rows, service_ns), rows)
