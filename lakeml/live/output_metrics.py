"""Reads metrics, such as throughput or tail latency, from what a workload's job prints."""

import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from lakeml.errors import LakemlError, suggest

_SHOWN_CHARACTERS = 2000


@dataclass(frozen=True)
class OutputMetric:
    """A metric that a function reads from a job's standard output.

    Attributes:
        name: The metric's name in the results.
        read: A function that takes the text that one run of the job printed, and returns a number.
        unit: The metric's unit, such as "ops/s" or "us".
        higher_is_better: If set, the verdict calls a difference better or worse.
    """

    name: str
    read: Callable[[str], float]
    unit: str = ""
    higher_is_better: bool | None = None

    def mean(self, outputs: Sequence[str]) -> float:
        """Return the metric's mean over several outputs. Raise if one of them does not have it."""
        values = []
        for output in outputs:
            try:
                values.append(float(self.read(output)))
                if not math.isfinite(values[-1]):
                    raise ValueError(f"its value is {values[-1]}")
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                hint = "The output's end is above" if output.strip() else "The job printed nothing"
                raise LakemlError(
                    f"cannot read the metric {self.name} from the job's output: {error}. {hint}. "
                    "If the job reports on stderr, add 2>&1 to its command",
                    log=output[-_SHOWN_CHARACTERS:],
                ) from error
        return sum(values) / len(values)


def _read_regex(pattern: re.Pattern[str], output: str) -> float:
    if not (matches := pattern.findall(output)):
        raise ValueError(f"nothing matches `{pattern.pattern}`")
    return float(matches[-1])


def _read_json(path: str, output: str) -> float:
    """Return the number at a path in the last JSON document that starts a line of the output."""
    value, end = None, 0
    for start in re.finditer(r"^[{\[]", output, re.MULTILINE):
        if start.start() >= end:
            with suppress(json.JSONDecodeError):
                value, end = json.JSONDecoder().raw_decode(output, start.start())
    if value is None:
        raise ValueError("it holds no JSON")
    for key in path.strip("/").split("/"):
        if isinstance(value, list):
            value = {str(index): entry for index, entry in enumerate(value)}
        if not isinstance(value, dict) or key not in value:
            hint = f": {suggest(key, value)}" if isinstance(value, dict) and value else ""
            raise ValueError(f"its JSON has no {key!r} on the path {path}{hint}")
        value = value[key]
    return float(value)


@dataclass
class MetricConfig:
    """One entry of ``ab.metrics``. conf/ab.yaml describes its keys."""

    regex: str | None = None
    json: str | None = None
    unit: str = ""
    higher_is_better: bool | None = None

    def compiled(self, name: str) -> OutputMetric:
        """Return the metric that these keys describe. Raise if they cannot work."""
        if bool(self.regex) == bool(self.json):
            raise LakemlError(f"the metric {name} needs either the key regex or the key json")
        read = partial(_read_json, self.json or "")
        if self.regex:
            try:
                pattern = re.compile(self.regex, re.MULTILINE)
            except re.error as error:
                raise LakemlError(f"the regex of the metric {name} is invalid: {error}") from error
            if pattern.groups != 1:
                raise LakemlError(
                    f"the regex of the metric {name} has {pattern.groups} groups: put parentheses "
                    "around the number alone, as in `p99=([0-9.]+)`, and write others as (?:...)"
                )
            read = partial(_read_regex, pattern)
        return OutputMetric(name, read, self.unit, self.higher_is_better)
