"""The table of results: one row for each workload, policy and metric, averaged over seeds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import stats

from lakeml.data.trace import SOURCES
from lakeml.system.files import write_text

COLUMNS = ["experiment", "workload", "policy", "metric", "value", "unit", "source"]
SWEEP_PREFIX = "sweep."
SEED_COLUMNS = ["workload", "policy", "metric", "unit", "source"]
MODEL = "lakeml"
BEST_RULE = "best-rule"


class Metric(NamedTuple):
    """One measured value, with its name and its unit."""

    name: str
    value: float
    unit: str


def metrics(unit: str, **values: float) -> list[Metric]:
    """Return metrics that share a unit, as in ``metrics("us", mean=12, p99=80)``."""
    return [Metric(name, value, unit) for name, value in values.items()]


class Variant(str):
    """The name of a policy or a workload at one point of a parameter sweep.

    ``Variant("lru-fast10", of="lru", fast_share=0.1)`` goes wherever a name does. Its rows get the
    columns ``base_policy`` or ``base_workload``, and ``sweep.fast_share``.
    """

    base: str
    parameters: dict[str, float]

    def __new__(cls, name: str, of: str = "", **parameters: float) -> Self:
        variant = super().__new__(cls, name)
        variant.base, variant.parameters = of or name, parameters
        return variant


def confidence_interval(values: Sequence[float]) -> tuple[float, float]:
    """Return Student's 95% confidence interval of the mean, or NaN for a single value."""
    if len(values) < 2:
        return math.nan, math.nan
    if np.ptp(values) == 0:
        return values[0], values[0]
    mean, half = np.mean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return mean - half, mean + half


def _clamped_interval(values: Sequence[float], metric: str, unit: str) -> tuple[float, float]:
    """Return the confidence interval, clamped to the metric's valid range."""
    low, high = confidence_interval(values)
    if not low < high or metric.endswith("_difference"):
        return low, high
    if unit == "fraction":
        return max(low, 0), min(high, 1)
    return max(low, 0) if min(values) >= 0 else low, high


def escape_formula(cell: object) -> object:
    """Put a quote before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def unescape_formula(cell: str) -> str:
    """Remove the quote that ``escape_formula`` has added."""
    return cell[1:] if cell[:1] == "'" and escape_formula(cell[1:]) == cell else cell


def save_frame(frame: pd.DataFrame, path: Path) -> None:
    """Write a frame as CSV that is safe to open in a spreadsheet."""
    write_text(path, frame.map(escape_formula).to_csv(index=False))


def best_rule_beside_model(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the rows in an order in which each workload's ``best-rule`` follows its ``lakeml``."""
    position = pd.Series(np.arange(len(frame), dtype=float), frame.index)
    first_of_model = position[frame.policy == MODEL].groupby(frame.workload).min()
    moved = frame.workload.map(first_of_model).astype(float).where(frame.policy == BEST_RULE) + 0.5
    return frame.iloc[np.argsort(moved.fillna(position).to_numpy(), kind="stable")]


def wide_table(frame: pd.DataFrame, metrics: Sequence[str], keys: Sequence[str]) -> pd.DataFrame:
    """Format results as text, with a row for each value of ``keys`` and a column for each metric.

    Reports and the console read each column's unit from the table's ``attrs["units"]``.
    """
    cells: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    units = {metric: rows.unique() for metric, rows in frame.groupby("metric").unit}
    for row in frame.to_dict("records"):
        # A ratio needs its decimals to show whether its interval includes 1.
        needs_decimals = row["unit"] == "fraction" or row["metric"].endswith("_ratio")
        style = ".4f" if needs_decimals else ",.0f" if abs(row["value"]) >= 100 else ".3g"
        text = f"{row['value']:{style}}"
        if row["high"] > row["low"]:
            text += f" ({row['low']:{style}} to {row['high']:{style}})"
        if len(units[row["metric"]]) > 1:
            text += f" {row['unit']}"
        cells[tuple(row[key] for key in (*keys, "source"))][row["metric"]] = text
    shown = [metric for metric in metrics if metric in units]
    rows = [
        [*key, *(texts.get(metric, "") for metric in shown), source]
        for (*key, source), texts in cells.items()
    ]
    table = pd.DataFrame(rows, columns=[*keys, *shown, "source"])
    table.attrs["units"] = {metric: units[metric][0] for metric in shown if len(units[metric]) == 1}
    return table


class Results:
    """The metrics of a run. A metric that is added once for each seed becomes their mean."""

    def __init__(self, experiment: str) -> None:
        self._experiment = experiment
        # By workload, policy, metric, unit and source.
        self._values: defaultdict[tuple[str, ...], list[float]] = defaultdict(list)
        self._sweep_columns: defaultdict[tuple[str, ...], dict[str, object]] = defaultdict(dict)
        # By workload, in the order in which they were chosen.
        self._best_rules: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def add(
        self, workload: str, policy: str, metrics: Mapping[str, float], unit: str, source: str
    ) -> None:
        """Add one seed's values of metrics that share a unit."""
        self.add_metrics(
            workload, policy, [Metric(*pair, unit) for pair in metrics.items()], source
        )

    def add_metrics(
        self, workload: str, policy: str, metrics: Iterable[Metric], source: str
    ) -> None:
        """Add one seed's metrics. ``source`` says how they were obtained: see ``source_of``."""
        if source not in SOURCES:
            raise ValueError(f"unknown source {source!r}: choose from {', '.join(SOURCES)}")
        names = str(workload), str(policy)
        for name, value, unit in metrics:
            self._values[*names, name, unit, source].append(float(value))
        for column, name in (("base_workload", workload), ("base_policy", policy)):
            if isinstance(name, Variant):
                parameters = {SWEEP_PREFIX + key: value for key, value in name.parameters.items()}
                self._sweep_columns[names] |= {column: name.base, **parameters}

    def add_published(self, workload: str, policy: str, unit: str, **values: float) -> None:
        """Add a paper's published values, to be shown beside the run's own."""
        self.add(workload, policy, values, unit, "published")

    def name_best_rule(self, workload: str, rule: str) -> None:
        """Record which rule the policy ``best-rule`` stands for on a workload."""
        self._best_rules[str(workload)][rule] = None

    def repeat_as_best_rule(self, policy: str, rule: str = "") -> None:
        """Repeat a policy's results under ``best-rule``, once validation has chosen that policy.

        ``rule`` describes it, if its name does not say all.
        """
        for (workload, name, *rest), values in list(self._values.items()):
            if name == policy and rest[-1] != "published":
                self._values[workload, BEST_RULE, *rest] = list(values)
                self.name_best_rule(workload, rule or policy)

    def best_rules(self, workload: str) -> list[str]:
        """Return the rules that ``best-rule`` has stood for on a workload, for any seed."""
        return list(self._best_rules.get(workload, ()))

    def workloads(self) -> list[str]:
        """Return the names of the workloads that have a result of the run's own."""
        return list(dict.fromkeys(key[0] for key in self._values if key[4] != "published"))

    def unit_and_source(self, workload: str, policy: str, metric: str) -> tuple[str, str]:
        """Return the unit and the source of a metric that has been added."""
        return next(
            (key[3], key[4]) for key in self._values if key[:3] == (workload, policy, metric)
        )

    def values(self, workload: str, policy: str, metric: str) -> list[float]:
        """Return each seed's value of a metric, or an empty list if it was not measured."""
        names = workload, policy, metric
        return next((list(seeds) for key, seeds in self._values.items() if key[:3] == names), [])

    def mean(self, workload: str, policy: str, metric: str) -> float:
        """Return a metric's mean over the seeds, or NaN if it was not measured."""
        return float(np.mean(self.values(workload, policy, metric) or math.nan))

    def difference(self, workload: str, metric: str, one: str, other: str) -> tuple[float, float]:
        """Return the 95% confidence interval of one policy's metric minus another's, paired."""
        gaps = np.subtract(self.values(workload, one, metric), self.values(workload, other, metric))
        return confidence_interval(gaps.tolist())

    def frame(self) -> pd.DataFrame:
        """Return the rows of results.csv: means, with 95% confidence intervals."""
        rows, sweeps = [], []
        for (workload, policy, metric, unit, source), values in self._values.items():
            mean = (self._experiment, workload, policy, metric, np.mean(values), unit, source)
            rows.append((*mean, *_clamped_interval(values, metric, unit), len(values)))
            bases = {"base_workload": workload, "base_policy": policy}
            sweeps.append(bases | self._sweep_columns.get((workload, policy), {}))
        frame = pd.DataFrame(rows, columns=[*COLUMNS, "low", "high", "n"])
        if self._sweep_columns:
            frame = frame.join(pd.DataFrame(sweeps))
        if self._best_rules:
            rules = frame.workload.map(lambda workload: "; ".join(self.best_rules(workload)))
            frame["rule"] = rules.where(frame.policy == BEST_RULE, "")
        return frame

    def seed_frame(self) -> pd.DataFrame:
        """Return the rows of seeds.csv: each value as it was added, before the mean is taken."""
        rows = [(*key, value) for key, values in self._values.items() for value in values]
        return pd.DataFrame(rows, columns=[*SEED_COLUMNS, "value"])

    def sweep(self, parameter: str, metric: str) -> pd.DataFrame:
        """Return a metric's rows along a swept parameter, in the order of its column ``x``.

        ``workload`` and ``policy`` hold the base names, so each of their pairs is one curve.
        """
        frame, column = self.frame(), SWEEP_PREFIX + parameter
        if column not in frame:
            return frame.iloc[:0].assign(x=0.0)
        rows = frame[(frame.metric == metric) & frame[column].notna()]
        rows = rows.assign(workload=rows.base_workload, policy=rows.base_policy, x=rows[column])
        return rows.sort_values("x", kind="stable")

    def table(
        self, metrics: Sequence[str], policies: Sequence[str] = (), workloads: Sequence[str] = ()
    ) -> pd.DataFrame:
        """Format these metrics for a report, for all policies and workloads or the given ones.

        Wherever ``lakeml`` is shown, ``best-rule`` is in the next row.
        """
        frame = self.frame()
        policies = [*policies, BEST_RULE] if MODEL in policies else policies
        frame = frame[frame.metric.isin(metrics) & frame.policy.isin(policies or frame.policy)]
        frame = best_rule_beside_model(frame[frame.workload.isin(workloads or frame.workload)])
        keys = ["workload", "policy"] if frame.workload.nunique() > 1 else ["policy"]
        return wide_table(frame, metrics, keys)

    def save(self, path: Path) -> None:
        """Write results.csv."""
        save_frame(self.frame(), path)
