"""The report of the experiment `tcp`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lakeml import lab
from lakeml.subsystems.tcp.params import ALGORITHMS
from lakeml.subsystems.tcp.policies import Rule
from lakeml.subsystems.tcp.scores import LEAD, WORKLOAD
from lakeml.subsystems.tcp.testbed import LEAST_UTILIZATION

__all__ = ["HEADLINE", "page"]

HEADLINE = ["reward", LEAD, f"estimated_{LEAD}"]


def _live(results: lab.Results, metric: str) -> pd.DataFrame:
    """Return a metric's value and interval by policy."""
    frame = results.frame()
    return frame[frame.metric == metric].set_index("policy")[["value", "low", "high"]]


def _estimated(results: lab.Results, metric: str) -> pd.DataFrame:
    """Return the same for its off-policy estimate. An infinite bound is NaN."""
    suffixes = {"value": "", "low": "_low", "high": "_high"}
    columns = {end: f"estimated_{metric}{suffix}" for end, suffix in suffixes.items()}
    return pd.DataFrame({end: _live(results, name).value for end, name in columns.items()})


def _texts(rows: pd.DataFrame) -> "pd.Series[str]":
    def text(row: "pd.Series[float]") -> str:
        interval = "unbounded" if row.isna().any() else f"{row.low:.3f} to {row.high:.3f}"
        return f"{row.value:.3f} ({interval})"

    return rows.apply(text, axis="columns")


def _verdict(results: lab.Results, rule: Rule) -> list[str]:
    leads = _live(results, LEAD)
    texts, fixed = _texts(leads), leads.loc[list(ALGORITHMS)]
    best, unbeaten = str(fixed.value.idxmin()), fixed.index[~(fixed.low > 0)]
    finding = "lakeml earns a higher reward than every fixed algorithm."
    if len(better := fixed.index[fixed.high < 0]):
        finding = f"lakeml earns a lower reward than {', '.join(better)}."
    elif len(unbeaten):
        finding = f"This run does not show that lakeml earns more than {', '.join(unbeaten)}."
    verdict = [
        f"{finding} On the same links, its reward minus that of {best}, the best of them, is "
        f"{texts[best]}. Against best-rule ({rule}), the difference is {texts['best-rule']}."
    ]
    if (lowest := results.mean(WORKLOAD, "control", "control_utilization")) < LEAST_UTILIZATION:
        verdict.append(
            f"In one round, a clean link carried only {lowest:.0%} of its rate, so the CPU may "
            "have limited the connections: lower tcp.parallel or tcp.links.rate_mbit."
        )
        lab.note(verdict[-1].removesuffix("."))
    return verdict


def _lead_figure(results: lab.Results, source: str) -> Figure:
    caption = "How much more reward lakeml earns than each policy, with 95% confidence intervals."
    drawing = lab.figure(6, 3.4, source, caption)
    panel, live = drawing.subplots(), _live(results, LEAD)
    estimated = _estimated(results, LEAD).reindex(live.index)
    for label, rows, shift in (("live", live, -0.15), ("off-policy estimate", estimated, 0.15)):
        errors = np.nan_to_num([rows.value - rows.low, rows.high - rows.value]).clip(min=0)
        panel.errorbar(rows.value, np.arange(len(rows)) + shift, xerr=errors, fmt="o", label=label)
    panel.axvline(0, color="black", linewidth=0.8)
    panel.set_yticks(range(len(live)), live.index)
    panel.set(xlabel="lakeml's reward minus the policy's", ylabel="policy")
    panel.invert_yaxis()
    panel.legend()
    return drawing


def page(results: lab.Results, connections: pd.DataFrame, rule: Rule, source: str) -> lab.Page:
    """Return the report, from the results and the scored connections."""
    columns = {
        "live reward": _live(results, "reward"),
        "estimated reward": _estimated(results, "reward"),
        "lakeml's lead, live": _live(results, LEAD),
        "lakeml's lead, estimated": _estimated(results, LEAD),
    }
    policies = pd.Index(connections.policy.unique(), name="policy")
    rewards = pd.DataFrame({name: _texts(rows) for name, rows in columns.items()}, policies)
    taken = connections.action.map(dict(enumerate(ALGORITHMS)))
    shares = pd.crosstab(connections.policy, taken, normalize="index").map("{:.0%}".format)
    sections = [
        lab.Section(
            "Rewards",
            [
                "A connection's reward is log2(goodput in kbit/s) - 0.5 log2(mean RTT / minimum "
                "RTT) - 5 times its retransmitted share. So 0.1 is worth 7% of goodput.",
                f"Every policy ran on the same {connections.link.nunique()} links, which training "
                "never saw. The 95% intervals count each link as one sample. Links differ far more "
                "than policies do, so compare policies by the lead, which is paired.",
                "The estimates are doubly robust, and come from the log's test rows, which are of "
                "other links. hindsight has each link's best fixed algorithm, cross-validated over "
                "the link's connections.",
            ],
            rewards.fillna("").reset_index().assign(source=source),
            figures={"lead": _lead_figure(results, source)},
        ),
        lab.Section(
            "What the senders saw",
            [
                "A clean control link carried a connection of its own throughout. Its utilization "
                "is its goodput as a share of its capacity, in the worst round."
            ],
            results.table(["goodput", "queueing_delay", "retransmitted", "control_utilization"]),
        ),
        lab.Section(
            "The algorithms that each policy chose",
            table=shares.loc[["best-rule", "lakeml", "hindsight"]].reset_index(),
        ),
    ]
    return lab.Page("Choosing TCP's congestion control", _verdict(results, rule), sections)
