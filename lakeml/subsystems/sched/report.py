"""The report of the MLLB experiment."""

import pandas as pd
from matplotlib.figure import Figure

from lakeml import lab
from lakeml.data.datasets import Dataset
from lakeml.data.summary import describe_metadata

__all__ = ["mllb_page"]

_SCORES = ("accuracy", "precision", "recall")
_OUTCOMES = {
    "refused_hard": ("refused by a hard check", "#999999"),
    "refused_hot": ("refused as cache-hot", lab.PALETTE[1]),
    "moved": ("moved", lab.PALETTE[0]),
    "moved_active": ("moved by active balancing", lab.PALETTE[2]),
    "forced": ("forced though cache-hot", lab.PALETTE[4]),
}


def _outcomes(trace: pd.DataFrame) -> Figure:
    counts = pd.crosstab((trace.ts_ns - trace.ts_ns.min()) // 10**9, trace.outcome.astype(str))
    caption = "The calls of can_migrate_task in each second, by outcome, with totals in the legend."
    drawing = lab.figure(9, 3.2, lab.source_of(trace), caption)
    panel, bottom = drawing.subplots(), pd.Series(0, counts.index)
    for outcome in filter(counts.__contains__, _OUTCOMES):
        label, color = _OUTCOMES[outcome]
        label = f"{label} ({counts[outcome].sum():,})"
        panel.bar(counts.index, counts[outcome], 1, bottom, color=color, label=label)
        bottom += counts[outcome]
    panel.set(xlabel="time (s)", ylabel="calls per second")
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    return drawing


def _verdict(results: lab.Results, live: lab.Counters | None) -> list[str]:
    accuracy = results.frame().query("metric == 'accuracy'").set_index("policy").value
    text = f"The quantized model matched the kernel on {accuracy['lakeml']:.2%} of unseen calls"
    if live:
        text += f", and on {live.agreement:.2%} of {live.scored:,} calls live in the kernel"
    return [
        f"{text}. The best rule without a model matched {accuracy[lab.BEST_RULE]:.2%}, a decision "
        f"tree of depth 3 {accuracy['tree']:.2%}, and always predicting the majority class "
        f"{accuracy['majority']:.2%}.",
        "This shows imitation, not gain. The label is the kernel's own decision, and MLLB's "
        "features are the operands of the kernel's own rule. At best the model repeats the "
        "heuristic; nothing here says that it schedules better.",
    ]


def _live(results: lab.Results, live: lab.Counters | None) -> lab.Section:
    title = "Live, beside the kernel's heuristic"
    if not live:
        return lab.Section(title, ["There was no live run, because the target was none."])
    text = (
        "The model with the best validation score ran in shadow, so the kernel still decided, and "
        f"the workload ran again. Of {live.calls:,} calls, the model was scored on the "
        f"{live.scored:,} that the cache-hotness test decided; {live.missing:,} more had a value "
        f"that could not be read. It refused {live.labelled[1] - live.matched[1]:,} moves that the "
        f"kernel allowed, and allowed {live.labelled[0] - live.matched[0]:,} that it refused."
    )
    return lab.Section(title, [text], results.table(["live_agreement", "live_move_share"]))


def _recording(trace: pd.DataFrame, data: Dataset) -> lab.Section:
    info, used = data.trace_info, len(data.train) + len(data.validation) + len(data.test)
    text = [
        f"Of {len(trace):,} recorded calls, {used:,} are used. The others were refused by a hard "
        "check (affinity, throttling, a running task), or came from active balancing or an SMT "
        "domain, which MLLB's features cannot show."
    ]
    if set(info.settings) - set(info.config.get("probe", {}).get("settings", {})):
        text.append(
            "The scheduler was tuned with the kernel settings below. They change the heuristic "
            "that is being learned: tuning=none records the default one."
        )
    figures = {"outcomes": _outcomes(trace)} if {"outcome", "ts_ns"} <= set(trace) else {}
    return lab.Section("The trace", text, facts=describe_metadata(info), figures=figures)


def mllb_page(
    run: lab.Run, trace: pd.DataFrame, data: Dataset, live: lab.Counters | None
) -> lab.Page:
    """Return the report, given the trace, its dataset, and the counters of any live run."""
    results = run.results
    text = (
        f"Rows are split by time: the first {len(data.train):,} are for training, the next "
        f"{len(data.validation):,} for early stopping and for tuning the baselines, and the last "
        f"{len(data.test):,} are scored here. The kernel allowed {data.test.y.mean():.1%} of "
        "those, and an allowed move is the positive class. Values are means over "
        f"{len(run.seeds)} seeds, with 95% confidence intervals where the seeds differ. MLLB's "
        "published figure comes from a random split on its own machine."
    )
    bars = {"policies": lab.policy_bars(results.frame(), _SCORES)}
    offline = lab.Section("On later, unseen calls", [text], results.table(_SCORES), figures=bars)
    text = (
        "The table shows how often the integer model predicts as the float one does on the test "
        "rows, and the accuracy that it loses. Below it is the best model, which a live run uses."
    )
    table = results.table(["float_agreement", "quantization_loss"])
    best = {
        key: text for key, text in run.best_model().summary().items() if key in ("model", "cost")
    }
    quantization = lab.Section("What quantization cost", [text], table, best)
    sections = [offline, _live(results, live), quantization, _recording(trace, data)]
    return lab.Page("MLLB: imitating can_migrate_task", _verdict(results, live), sections)
