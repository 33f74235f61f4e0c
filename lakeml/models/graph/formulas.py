"""Recognizes an activation, a logarithm or a LayerNorm that is written out as a formula.

Every exporter spells these differently, so a formula is identified by its values on probes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lakeml.models.arrays import Floats
from lakeml.models.floating import GATED_ACTIVATIONS, activate, signed_log

# Maps an array to a flat one of the same size.
Formula = Callable[[Floats], Floats]

# The first four are the points that a gain, a shift and a slope are read from.
_POINTS = np.array(
    [0, 1, 2, -1, 0.01, -0.3, 0.6, -1.7, 2.7, -2.7, 4, -6, 50, -50, 1e5, 1e15, -1e15]
)
# Constants that were rounded to 32 bits stay within this. The two GELUs do not.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Elementwise:
    """The formula is ``function(x) * gain + shift``, where only ``chosen`` elements have one."""

    function: str  # An activation, "log" for the signed logarithm, or "log1p".
    gain: Floats
    shift: Floats
    slope: float = 0.0
    chosen: np.ndarray | bool = True


@dataclass(frozen=True)
class Normalization:
    """The formula is a LayerNorm along ``axes``, with a flat ``gain`` and ``shift``."""

    axes: tuple[int, ...]
    epsilon: float
    gain: Floats
    shift: Floats


def _fit(function: Floats, results: Floats) -> tuple[Floats, np.ndarray]:
    """Return each element's gain, and at which points the results are the scaled function."""
    gain = (results[2] - results[1]) / (function[2] - function[1])
    expected = function[:, None] * gain
    allowed = _TOLERANCE * (np.abs(expected) + np.abs(gain))
    return gain, np.abs(results - results[0] - expected) <= allowed


def as_elementwise(formula: Formula, shape: tuple[int, ...]) -> Elementwise | None:
    """Identify a formula that treats each element on its own."""
    count, size = len(_POINTS), int(np.prod(shape))
    # Elements meet the points in different orders, so a formula that mixes them fits nothing.
    order = np.random.default_rng(0).random((count, size)).argsort(axis=0)
    shuffled = np.array([formula(row.reshape(shape)) for row in _POINTS[order]])
    results = np.take_along_axis(shuffled, order.argsort(axis=0), axis=0)
    shift, slope = (
        results[0],
        float(np.median((results[0] - results[3]) / (results[1] - results[0]))),
    )

    identity_gain, is_identity = _fit(_POINTS, results)
    chosen = np.asarray(~is_identity.all(axis=0))
    gain, is_log = _fit(signed_log(_POINTS), results)
    if is_log[_POINTS >= 0][:, chosen].all():
        name = "log" if is_log[:, chosen].all() else "log1p"
        return Elementwise(name, np.where(chosen, gain, identity_gain), shift, chosen=chosen)
    for name in ("relu", *GATED_ACTIVATIONS, "leaky_relu"):
        gain, fits = _fit(activate(_POINTS, name, slope), results)
        if fits.all():
            return Elementwise(name, gain, shift, slope if name == "leaky_relu" else 0.0)
    return None


def _axes(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    wide = tuple(axis for axis, size in enumerate(shape) if size > 1)
    yield from ((axis,) for axis in reversed(wide))
    yield from (wide[first:] for first in range(len(wide) - 1))


def as_normalization(formula: Formula, shape: tuple[int, ...]) -> Normalization | None:
    """Identify a formula that standardizes along some axes."""
    probe, other = np.random.default_rng(0).normal(size=(2, *shape))
    large, small = 1e7 * probe, 1e-3 * probe
    shift = (formula(probe) + formula(-probe)) / 2

    def standardized(x: Floats, axes: tuple[int, ...], epsilon: float) -> Floats:
        spread = np.sqrt(x.var(axes, keepdims=True) + epsilon)
        return np.ravel((x - x.mean(axes, keepdims=True)) / spread)

    for axes in _axes(shape):
        # On large values epsilon has no effect, and on small ones it shrinks the results.
        gain = (formula(large) - shift) / standardized(large, axes, 0)
        shrunk = (formula(small) - shift) / (formula(large) - shift)
        variance = np.broadcast_to(small.var(axes, keepdims=True), shape).ravel()
        estimates = (variance * (shrunk**-2 - 1))[gain != 0]
        epsilon = max(float(np.median(estimates)), 0.0) if len(estimates) else 0.0
        if all(
            np.allclose(
                formula(x), standardized(x, axes, epsilon) * gain + shift, _TOLERANCE, _TOLERANCE
            )
            for x in (3 * other + 1, 0.02 * other)
        ):
            return Normalization(axes, epsilon, gain, shift)
    return None
