"""The scoreboard: for each decision, the kernel's default, the best rule and the model."""

from dataclasses import dataclass, field

from lakeml.config.schema import REQUIRED
from lakeml.report.leads import lead, number
from lakeml.report.results import Results

COLUMNS = [
    *("decision", "metric", "kernel's default", "best rule", "model", "model against best rule"),
    *("outcome", "source", "run"),
]


@dataclass
class Decision:
    """One row of the scoreboard, as a recipe declares it."""

    decision: str = REQUIRED
    # An end-to-end metric, such as a latency or a run time, and not an accuracy.
    metric: str = REQUIRED
    # The policy that stands for the kernel's own behaviour.
    default: str = "default"
    # By default, all on which both the model and the best rule have the metric.
    workloads: list[str] = field(default_factory=list)
    higher_is_better: bool = False

    def row(self, results: Results) -> dict[str, str]:
        """Return the scoreboard's cells for a run's results, by the names in ``COLUMNS``."""
        cells = {"decision": self.decision, "metric": self.metric}
        found = lead(results, self.metric, self.workloads, higher_is_better=self.higher_is_better)
        if not found:
            return cells | {"outcome": "the run has not measured both the model and the best rule"}
        default = lead(results, self.metric, found.workloads, other=self.default)
        # A mean over other workloads, or of another kind, could not be compared with the others.
        if default and (default.workloads, default.ours) == (found.workloads, found.ours):
            cells["kernel's default"] = number(default.theirs)
        unit = f" ({found.unit})" if found.unit else ""
        where = ", ".join(found.workloads)
        return cells | {
            "metric": f"{self.metric}{unit} on {where}",
            "best rule": number(found.theirs),
            "model": number(found.ours),
            "model against best rule": found.change_text,
            "outcome": found.outcome,
            "source": found.source,
        }
