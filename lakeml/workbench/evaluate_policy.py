"""`lakeml evaluate` for a bandit: estimates a policy's reward from other logs of decisions."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.data.datasets import Dataset
from lakeml.lab.sources import source_of
from lakeml.models.estimate_table import format_estimates, table_rows
from lakeml.models.model import Model
from lakeml.models.off_policy import estimate, to_provenance
from lakeml.report.page import Page, Section
from lakeml.report.results import Results
from lakeml.report.runs import save_run
from lakeml.ui.tables import format_table

_METRICS = {"low": "reward_low", "high": "reward_high"}


def _verdict(name: str, row: "pd.Series[float]") -> str:
    if row["gain_low"] > 0 or row["gain_high"] < 0:
        side = "more" if row["gain"] > 0 else "less"
        return f"On {name}, the model would earn {side} than the logged policy."
    return f"On {name}, no difference from the logged policy was found."


def evaluate_policy(
    model: Model, datasets: Mapping[str, Dataset], all_rows: bool, out: Path
) -> None:
    """Print the off-policy estimates for each log, and write them into a report."""
    results, verdict, sections = Results("evaluate"), [], []
    for name, data in datasets.items():
        estimates = estimate(data, {"lakeml": model}, all_rows=all_rows)
        for policy, row in estimates.drop(columns="matched").rename(columns=_METRICS).iterrows():
            finite = {str(metric): value for metric, value in row.items() if np.isfinite(value)}
            results.add(name, str(policy), finite, "reward units", source_of(data))
        stored = to_provenance(estimates)
        header, *rows = table_rows(stored)
        sections.append(Section(name, data.caveats, table=pd.DataFrame(rows, columns=header)))
        verdict.append(_verdict(name, estimates.T["lakeml"]))
        print(f"\n{format_table([[name]])}\n{format_estimates(stored)}")
    sections.append(Section("Setting", facts=model.summary()))
    page = Page(f"Off-policy estimates of model {model.id}", verdict, sections)
    print(f"\nReport: {save_run(out, results, page, ['reward', 'gain'])}")
