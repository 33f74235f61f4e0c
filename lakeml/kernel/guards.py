"""A slot's guards: their limits, the metrics that they measure, and why one has tripped."""

from dataclasses import dataclass

from lakeml.kernel import abi

# The fixed-point scale of each figure in the kernel.
_UNITS = {"disagreement": 10**6, "inference_ns": 1, "health_ns": 1, "health_ratio": 10**6}


def figure_names(health_is_ratio: bool) -> tuple[str, str, str]:
    """Return the names of the metrics that a guard watches, in the order of enum lakeml_figure."""
    return "disagreement", "inference_ns", "health_ratio" if health_is_ratio else "health_ns"


def _figure(name: str, value: int) -> float | None:
    if value == abi.NO_FIGURE:
        return None
    return value / _UNITS[name] if _UNITS[name] > 1 else value


def format_figure(name: str, value: float | None) -> str:
    if value is None:
        return "unknown"
    if name == "health_ratio":
        return f"{value:,.2f}"
    return f"{value:.2%}" if name == "disagreement" else f"{value:,} ns"


@dataclass
class Guard:
    """The limits beyond which a hook returns to shadow, and the last window's metrics, by name."""

    window_ms: int
    min_calls: int
    limits: dict[str, float]
    figures: dict[str, float]

    @classmethod
    def unpack(cls, data: bytes, names: tuple[str, ...]) -> "Guard":
        window_ms, min_calls, *values = abi.GUARD.unpack(data)
        limits, figures = (
            {
                name: figure
                for name, value in zip(names, part, strict=True)
                if (figure := _figure(name, value)) is not None
            }
            for part in (values[: abi.FIGURES], values[abi.FIGURES :])
        )
        return cls(window_ms, min_calls, limits, figures)

    def pack(self) -> bytes:
        limits = (
            round(self.limits[name] * _UNITS[name]) if name in self.limits else abi.NO_FIGURE
            for name in figure_names("health_ratio" in self.limits)
        )
        return abi.LIMITS.pack(self.window_ms, self.min_calls, *limits)


@dataclass
class DefaultGuard:
    """The health metric under the kernel's heuristic, its limit, and its value in the last window.

    ``checks`` counts the times that the guard has let the heuristic decide, to renew the baseline.
    """

    baseline: float | None
    limit: float | None
    figure: float | None
    checks: int
    is_checking: bool

    @classmethod
    def unpack(cls, data: bytes, names: tuple[str, ...]) -> "DefaultGuard":
        *values, checks, is_checking = abi.DEFAULT_GUARD.unpack(data)
        baseline, limit, figure = (_figure(names[-1], value) for value in values)
        return cls(baseline, limit, figure, checks, bool(is_checking))


@dataclass
class Trip:
    """Why a hook returned to shadow. ``figure`` is a metric's name, or "fault" (a safety check)."""

    figure: str
    value: float
    limit: float
    time: int

    @classmethod
    def unpack(cls, data: bytes, names: tuple[str, ...]) -> "Trip":
        index, value, limit, time = abi.TRIP.unpack(data)
        if index == abi.TRIP_FAULT:
            return cls("fault", 0, 0, time)
        name = names[index]
        return cls(name, _figure(name, value) or 0, _figure(name, limit) or 0, time)
