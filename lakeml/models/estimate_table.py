"""Formats the off-policy estimates that a bandit's model stores."""

from collections.abc import Mapping
from typing import Any

from lakeml.errors import LakemlError
from lakeml.ui.tables import format_table


def _number(value: float, sign: str) -> str:
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"


def _with_interval(value: float, low: float | None, high: float | None, sign: str = "") -> str:
    if low is None or high is None:
        return f"{_number(value, sign)} [unbounded]"
    return f"{_number(value, sign)} [{_number(low, sign)}, {_number(high, sign)}]"


def table_rows(stored: Mapping[str, Any]) -> list[list[str]]:
    """Return a header, and a row for each policy."""
    against = stored["against"]
    rows = [["policy", "reward [95% interval]", f"gain over {against}", "matched"]]
    for name, row in stored["policies"].items():
        reward = _with_interval(row["reward"], row["low"], row["high"])
        gain = _with_interval(row["gain"], row["gain_low"], row["gain_high"], "+")
        rows.append([name, reward, "-" if name == against else gain, f"{row['matched']:,}"])
    return rows


def format_estimates(stored: Mapping[str, Any]) -> str:
    """Return the estimates as a table, under a line on their data and above any caveats."""
    try:
        title = f"Off-policy estimates from {stored['rows']:,} decisions:"
        blocks = [[title]], table_rows(stored), *([[caveat]] for caveat in stored["caveats"])
        return "\n".join(map(format_table, blocks))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise LakemlError("the model's off-policy estimates are damaged: train it again") from error
