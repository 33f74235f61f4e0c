"""What `lakeml reproduce` writes and prints: the scoreboard, and the verdicts on the claims."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lakeml.report.leads import number
from lakeml.report.page import Page, Section
from lakeml.report.results import COLUMNS, save_frame
from lakeml.report.runs import read_results, read_seeds, record_of
from lakeml.ui.tables import format_frame
from lakeml.workbench import scoreboard
from lakeml.workbench.claims import (
    FAILED,
    HELD,
    INCONCLUSIVE,
    SIMULATED_ONLY,
    UNRUN,
    UNTESTED,
    Verdict,
)
from lakeml.workbench.recipes import Recipe

_CLAIM_COLUMNS = [
    *("paper", "claim", "our figure", "figure", "low", "high", "workload", "bound", "source"),
    *("verdict", "reason", "run"),
]
_MEANINGS = {
    HELD: "The whole 95% confidence interval of our figure meets the claim.",
    FAILED: "The whole interval misses the claim.",
    INCONCLUSIVE: "The interval spans the claim.",
    SIMULATED_ONLY: "The figure meets the claim, but it comes from a simulator.",
    UNTESTED: "This machine or this data cannot show whether the claim is true.",
}


@dataclass(frozen=True)
class Attempt:
    """An experiment's run. ``failure`` says why it has no results, and is empty if it has them."""

    name: str
    recipe: Recipe
    folder: Path
    overrides: Sequence[str]
    failure: str


def _verdicts(attempt: Attempt) -> list[Verdict]:
    if attempt.failure:
        return [Verdict(UNRUN, attempt.failure) for _ in attempt.recipe.claims]
    device = record_of(attempt.folder / "results.csv").get("versions", {}).get("worker")
    has_gpu, results = bool(device) and not device.startswith("CPU "), read_seeds(attempt.folder)
    return [claim.judge(results, has_gpu) for claim in attempt.recipe.claims]


def _claims(attempts: Sequence[Attempt]) -> pd.DataFrame:
    rows = []
    for attempt in attempts:
        for claim, verdict in zip(attempt.recipe.claims, _verdicts(attempt), strict=True):
            row: dict[str, object] = {"paper": claim.paper, "claim": claim.says}
            row |= {"our figure": claim.ours, "bound": claim.bound, "run": attempt.name}
            if figure := verdict.figure:
                row |= dict(zip(("figure", "low", "high"), figure.estimate, strict=True))
                row |= {"workload": figure.workload, "source": figure.source}
            rows.append(row | {"verdict": verdict.name, "reason": verdict.reason})
    return pd.DataFrame(rows).reindex(columns=_CLAIM_COLUMNS)


def _scoreboard(attempts: Sequence[Attempt]) -> pd.DataFrame:
    rows = []
    for attempt in attempts:
        for entry in attempt.recipe.scoreboard:
            row = {"decision": entry.decision, "metric": entry.metric, "outcome": UNRUN}
            row |= {} if attempt.failure else entry.row(read_seeds(attempt.folder))
            rows.append(row | {"run": attempt.name})
    return pd.DataFrame(rows, dtype=object).reindex(columns=scoreboard.COLUMNS).fillna("")


def _as_text(claims: pd.DataFrame) -> pd.DataFrame:
    def text(value: float, low: float, high: float) -> str:
        interval = f" ({number(low)} to {number(high)})" if low < high else ""
        return "" if pd.isna(value) else number(value) + interval

    texts = [*map(text, claims.figure, claims.low, claims.high)]
    return claims.assign(figure=texts).astype(object).fillna("")


def _page(
    attempts: Sequence[Attempt], board: pd.DataFrame, claims: pd.DataFrame, quick: bool
) -> Page:
    outcomes, counts = board.outcome.value_counts(), claims.verdict.value_counts()
    tally = ", ".join(f"{name}: {counts.get(name, 0)}" for name in _MEANINGS)
    verdict = [f"These are the verdicts on {len(claims)} claims of papers. {tally.capitalize()}."]
    sections = []
    if len(board):
        verdict.insert(
            0,
            f"Of {len(board)} decisions, the model is shown to be better than the best rule in "
            f"{outcomes.get('better', 0)}, and worse in {outcomes.get('worse', 0)}.",
        )
        text = (
            "The best rule is the policy without a model that did best on the validation data. It "
            "has the same inputs, actions and tuning as the model. The two are compared seed by "
            "seed, with a 95% confidence interval. Over several workloads, means are geometric."
        )
        sections.append(Section("Scoreboard", [text], board.drop(columns="run")))
    if quick:
        verdict.append("These are quick runs, with less data and training, and mostly one seed.")
    if missing := {attempt.name: attempt.failure for attempt in attempts if attempt.failure}:
        verdict.append(f"There is no result from {', '.join(missing)}.")
    text = "Our figures come from lakeml's workloads, and not from the papers'."
    sections.append(Section("What the verdicts mean", [text], facts=_MEANINGS))
    for paper, rows in _as_text(claims).groupby("paper", sort=False):
        table = pd.DataFrame(
            {
                "claim": rows.claim,
                "our figure": rows.figure + "\n" + rows["our figure"],
                "to hold": rows.bound.str.replace(" ", "\N{NO-BREAK SPACE}"),
                "source": rows.source,
                "verdict": (rows.verdict + "\n" + rows.reason).str.strip(),
            }
        )
        sections.append(Section(str(paper), table=table))
    links = {
        " ".join(attempt.overrides): f"{attempt.name}/report.html"
        for attempt in attempts
        if not attempt.failure
    }
    sections.append(Section("Runs", links=links, facts=missing))
    return Page("Models, rules and the papers' claims, on this machine", verdict, sections)


def write_report(attempts: Sequence[Attempt], out: Path, quick: bool) -> str:
    """Write the report and its three tables into ``out``, and return a summary to print."""
    frames = [read_results(run.folder).assign(run=run.name) for run in attempts if not run.failure]
    save_frame(pd.concat(frames) if frames else pd.DataFrame(columns=COLUMNS), out / "results.csv")
    board, claims = _scoreboard(attempts), _claims(attempts)
    save_frame(board, out / "scoreboard.csv")
    save_frame(claims, out / "claims.csv")
    report = _page(attempts, board, claims, quick).save(out)
    short = board.assign(metric=[textwrap.shorten(text, 40) for text in board.metric])
    tables = [
        short[["run", *scoreboard.COLUMNS[1:-1]]],
        _as_text(claims)[["run", "figure", "bound", "source", "verdict", "claim"]],
    ]
    return "\n\n".join(
        [*(format_frame(table) for table in tables if len(table)), f"Report: {report}"]
    )
