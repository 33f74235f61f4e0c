"""The verdict, the tables and the figures of an A/B test."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from lakeml.live.ab import COSTS, DEFAULT, HOOK_COUNTS, LATENCIES, Comparison
from lakeml.live.stopwatch import EDGES_NS
from lakeml.report import plots
from lakeml.report.page import Section
from lakeml.report.results import Results, confidence_interval
from lakeml.ui.tables import with_unit

_STYLES = {
    "off": {"color": plots.OTHERS, "linestyle": ":"},
    "shadow": {"color": plots.PALETTE[1], "linestyle": "--"},
    "enforce": {"color": plots.OURS, "linestyle": "-"},
    DEFAULT: {"color": plots.PALETTE[2], "linestyle": "-."},
}


def _finding(result: Comparison, mode: str, metric: str, against: str) -> str:
    """Describe how a metric differs between two modes, with the paired confidence interval."""
    changes, is_relative = result.changes(mode, metric, against)
    low, high = confidence_interval(changes.tolist())
    span = f"{low:+.1%} to {high:+.1%}" if is_relative else f"{low:+,.4g} to {high:+,.4g}"
    if low <= 0 <= high:
        return f"no difference was found in {metric} ({span})"
    text = f"{metric} was {'higher' if low > 0 else 'lower'} ({span})"
    if (higher_is_better := result.compared[metric]) is None:
        return text
    return f"{text}, which is {'better' if (low > 0) == higher_is_better else 'worse'}"


def verdict(result: Comparison) -> list[str]:
    """Return the paragraphs that say what a comparison has found, and what limits it."""
    text = []
    if reason := result.not_enforced_because:
        text.append(f"The model changed no decision, so this shows only the hook's cost: {reason}.")
    emulated = " (emulated)" if result.source == "emulated" else ""
    shown = [metric for metric in result.compared if metric not in LATENCIES[1:]]
    modes = [mode for mode in reversed(result.modes[1:]) if mode != DEFAULT]
    pairs = [(mode, "off") for mode in modes] + [(modes[0], DEFAULT)] * result.has_default
    for mode, against in pairs:
        findings = "; ".join(_finding(result, mode, metric, against) for metric in shown)
        text.append(f"Under {result.workload}{emulated}, {mode} against {against}: {findings}.")
    if result.has_default:
        text.append(
            "In off and shadow, the BPF program acts on its fallback. "
            "In default it is not attached, and the kernel decides."
        )
    models = ", ".join(f"model {model} in slot {slot}" for slot, model in result.models.items())
    text.append(
        f"The ranges are 95% confidence intervals over {len(result.rounds['off'])} paired rounds, "
        f"with {models}."
    )
    if result.guard_checks:
        heuristic = "the kernel's heuristic" if result.is_timed else "the program's fallback"
        text.append(
            f"During enforce, the default guard let {heuristic} decide "
            f"{result.guard_checks} times, for 1.5 s each. ab.guard=false turns that guard off."
        )
    if not result.inferences:
        text.append("The model never ran: no call met the condition under which it is used.")
    if result.trips:
        text.append(
            f"A guard tripped {len(result.trips)} times, so enforce was partly shadow: "
            f"{result.trips[0]}."
        )
    return text


def _main_figure(comparisons: Sequence[Comparison]) -> Figure:
    caption = (
        "Left: the main metric in each round. Right: each round's difference from the same round's "
        "run with the hook off (dots), and their mean with its 95% confidence interval."
    )
    drawing = plots.figure(9, 3.2 * len(comparisons), comparisons[0].source, caption)
    rows = drawing.subplots(len(comparisons), 2, squeeze=False, width_ratios=[2, 1])
    for (left, right), result in zip(rows, comparisons, strict=True):
        metric, modes = result.main_metric, result.modes
        label = plots.plain(with_unit(metric, result.unit(metric)))
        for mode in modes:
            values = result.values(mode, metric)
            left.plot(np.arange(len(values)) + 1, values, marker="o", label=mode, **_STYLES[mode])
        left.set(xlabel="round", ylabel=label, title=plots.plain(result.workload))
        left.xaxis.set_major_locator(MaxNLocator(integer=True))
        left.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        for x, mode in enumerate(modes[1:]):
            changes, is_relative = result.changes(mode, metric)
            changes, color = changes * (100 if is_relative else 1), _STYLES[mode]["color"]
            low, high = confidence_interval(changes.tolist())
            right.plot(np.full(len(changes), x - 0.15), changes, ".", color=color)
            right.errorbar(x, changes.mean(), (high - low) / 2, fmt="D", capsize=5, color=color)
            right.set_ylabel(f"difference from off ({'%' if is_relative else label})")
        right.axhline(0, **_STYLES["off"])
        right.set_xticks(range(len(modes) - 1), modes[1:])
        right.set(xlabel="mode", xlim=(-0.6, len(modes) - 1.4))
    return drawing


def _latency_figure(comparisons: Sequence[Comparison]) -> Figure:
    first = comparisons[0]
    caption = f"The cumulative distribution of the latency of {first.function} in each mode."
    drawing = plots.figure(max(6, 2.6 * len(comparisons)), 3.2, first.source, caption)
    panels = drawing.subplots(1, len(comparisons), sharey=True, squeeze=False)[0]
    for panel, result in zip(panels, comparisons, strict=True):
        for mode in result.modes:
            buckets = result.durations[mode].buckets
            used = slice(buckets.nonzero()[0][0], buckets.nonzero()[0][-1] + 1)
            shares = np.cumsum(buckets)[used] / buckets.sum()
            panel.plot(EDGES_NS[1:][used] / 1000, shares, label=mode, **_STYLES[mode])
        title = plots.plain(result.workload)
        panel.set(xscale="log", xlabel="latency (µs)", title=title, ylim=(0, 1.02))
        if np.divide(*panel.get_xlim()) < 0.1:
            panel.xaxis.set_minor_formatter(NullFormatter())
    panels[0].set_ylabel("share of calls")
    panels[-1].legend(frameon=False, loc="lower right")
    return drawing


def sections(results: Results, comparisons: Sequence[Comparison]) -> list[Section]:
    """Return the report's sections, the main result first."""
    compared = list(dict.fromkeys(name for result in comparisons for name in result.compared))
    of_job = [name for name in compared if name not in LATENCIES]
    paired = [f"{name}_{kind}" for name in of_job for kind in ("ratio", "difference")]
    repeats = ", ".join(f"{result.repeats} under {result.workload}" for result in comparisons)
    method = [
        "After a warm-up, each round made one timed run in each mode, in a changing order. A run "
        f"repeats the job (repeats: {repeats}). run_time is the time of the whole run, and a "
        "metric from the job's output is the mean over the repeats.",
        "A ratio is a mode's mean over that of off. Its 95% confidence interval comes from the "
        "differences within rounds, so a slow drift of the machine cancels out. An interval that "
        "includes 1 shows no difference; by chance alone, one in twenty excludes it.",
    ]
    if comparisons[0].source == "emulated":
        method.append("The CPU was emulated: counts hold, but no time in this report shows speed.")
    means = (
        "These are means over the rounds. Their intervals are not paired, so they can overlap "
        "although the modes differ. overridden counts the calls whose outcome the model changed."
    )
    latency = (
        "A second probe timed the function, with the hook. That probe slows every mode, off too. "
        "latency_ratio is the mean latency over that of off in the same round."
    )
    cost = (
        "These are the costs per call in shadow. cost_probe is that of a kretprobe with empty "
        "handlers. The module times the other two on every eighth call, clock readings included."
    )
    of_runs = [
        Section(
            "Each mode against off",
            method,
            results.table(paired),
            figures={"ab": _main_figure(comparisons)},
        ),
        Section("The runs in each mode", [means], results.table([*of_job, *HOOK_COUNTS])),
    ]
    if not comparisons[0].is_timed:
        cost = "This is the time of inference per call in shadow, clock readings included."
        return [*of_runs, Section("The model's cost", [cost], results.table(COSTS))]
    return [
        *of_runs,
        Section(
            f"The latency of {comparisons[0].function}",
            [latency],
            results.table([*LATENCIES, "latency_ratio"]),
            figures={"latency": _latency_figure(comparisons)},
        ),
        Section("The hook's cost", [cost], results.table(COSTS)),
    ]
