"""What the report of the MLLB experiment says."""

import pandas as pd
from matplotlib.figure import Figure

from lakeml.data.datasets import Dataset
from lakeml.data.summary import facts
from lakeml.data.trace import TraceInfo
from lakeml.kernel.status import Counters
from lakeml.models.model import Model
from lakeml.report import plots
from lakeml.report.page import Page, Section
from lakeml.report.results import Results

OFFLINE = ("accuracy", "precision", "recall")
_OUTCOMES = {
    "refused_hard": ("refused by a hard check", "#c9d0d6"),
    "refused_hot": ("refused as hot", "#d9822b"),
    "moved": ("moved", plots.OURS),
    "moved_active": ("moved by active balancing", "#5aa469"),
    "forced": ("forced though hot", "#a23b72"),
}


def live_metrics(counters: Counters) -> dict[str, dict[str, float]]:
    """By policy. The kernel has no agreement of its own: it is what the model agrees with."""
    return {
        "lakeml": {
            "live_agreement": counters.agreed / counters.scored,
            "live_move_share": counters.predicted[1] / counters.scored,
        },
        "kernel": {"live_move_share": counters.labelled[1] / counters.scored},
    }


def _outcomes(trace: pd.DataFrame, source: str) -> Figure:
    second = (trace.ts_ns - trace.ts_ns.min()) // 10**9
    counts = pd.crosstab(second, trace.outcome.astype(str))
    drawing = plots.figure(9, 3.2, source)
    panel = drawing.subplots()
    bottom = pd.Series(0, counts.index)
    for outcome, (label, color) in _OUTCOMES.items():
        if outcome in counts:
            label = f"{label} ({counts[outcome].sum():,})"
            panel.bar(counts.index, counts[outcome], 1, bottom, color=color, label=label)
            bottom += counts[outcome]
    panel.set(xlabel="second of the trace", ylabel="calls")
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    panel.spines[["top", "right"]].set_visible(False)
    return drawing


def _verdict(results: Results, counters: Counters | None) -> list[str]:
    frame = results.frame()
    accuracy = frame[frame.metric == "accuracy"].set_index("policy").value
    found = f"The quantized network matched the kernel on {accuracy['lakeml']:.2%} of unseen calls"
    if counters:
        found += (
            f", and on {counters.agreement:.2%} of {counters.scored:,} calls live in the kernel"
        )
    return [
        f"{found}. A tree of depth 3 matched {accuracy['tree']:.2%}, and always giving the "
        f"commoner answer {accuracy['majority']:.2%}.",
        "This shows imitation, not gain. The label is the kernel's own decision, and MLLB's "
        "inputs are the operands of the kernel's own rule. At best the model repeats the "
        "heuristic; nothing here says that it schedules better.",
    ]


def _live(results: Results, counters: Counters | None) -> Section:
    title = "Live, beside the kernel's heuristic"
    if not counters:
        return Section(title, ["There was no live run, because the target was none."])
    text = (
        "The model with the lowest validation loss was pushed into lakeml.ko, and the workload "
        f"ran again. In shadow mode the kernel still decides. Of {counters.calls:,} calls the "
        f"model was asked about the {counters.scored:,} that the test of hotness decided; "
        f"{counters.missing:,} more had a value that could not be read. It refused "
        f"{counters.labelled[1] - counters.matched[1]:,} moves that the kernel allowed, and "
        f"allowed {counters.labelled[0] - counters.matched[0]:,} that the kernel refused."
    )
    return Section(title, [text], results.table(["live_agreement", "live_move_share"]))


def _quantization(results: Results, model: Model) -> Section:
    text = (
        "How often the integer network decides as the float one does on the test rows, and the "
        "accuracy that it loses by that. Below is the model that a live run uses."
    )
    table = results.table(["float_agreement", "quantization_loss"])
    shown = {key: value for key, value in model.summary().items() if key in ("model", "cost")}
    return Section("What quantization cost", [text], table, shown)


def _recording(trace: pd.DataFrame, data: Dataset, source: str) -> Section:
    info = TraceInfo.of(trace)
    used = len(data.train) + len(data.validation) + len(data.test)
    text = [
        f"Of {len(trace):,} recorded calls, {used:,} are used. The others were refused by a hard "
        "check (affinity, throttling, a running task), or came from active balancing or an SMT "
        "domain, which MLLB's inputs cannot show."
    ]
    if set(info.settings) - set(info.config.get("probe", {}).get("settings", {})):
        text.append(
            "The scheduler was tuned with the kernel settings below. They change the heuristic "
            "that is being learned: tuning=none records the default one."
        )
    drawn = {"outcome", "ts_ns"} <= set(trace.columns)
    figures = {"outcomes": _outcomes(trace, source)} if drawn else {}
    return Section("The trace", text, facts=facts(info), figures=figures)


def page(
    results: Results, trace: pd.DataFrame, data: Dataset, model: Model, counters: Counters | None
) -> Page:
    frame = results.frame()
    offline = Section(
        "On later, unseen calls",
        [
            f"Rows are split by time: the first {len(data.train):,} train, the next "
            f"{len(data.validation):,} stop the training and tune the baselines, and the last "
            f"{len(data.test):,} are scored here. The kernel allowed {data.test.y.mean():.1%} of "
            f"those; precision and recall are of allowed moves. Figures are means over "
            f"{frame.n.max()} seeds, with 95% intervals where the seeds differ. MLLB's published "
            "figure comes from a random split on its own machine."
        ],
        results.table(OFFLINE),
        figures={"policies": plots.policy_bars(frame, OFFLINE)},
    )
    recording = _recording(trace, data, frame.source[0])
    sections = [offline, _live(results, counters), _quantization(results, model), recording]
    return Page("MLLB: imitating can_migrate_task", _verdict(results, counters), sections)
