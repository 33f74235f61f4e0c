"""The reports of LAKE's five experiments."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lakeml import lab
from lakeml.offload.caller import Caller
from lakeml.report.plots import OTHERS, OURS
from lakeml.subsystems.lake.channels import PAYLOAD_BYTES
from lakeml.subsystems.lake.contention import Stream
from lakeml.subsystems.lake.crossover import POLICIES, crossover_batch
from lakeml.subsystems.lake.detection import recorded_counters
from lakeml.subsystems.lake.encryption import EncryptedVolume, Transfers

__all__ = [
    "report_channels",
    "report_contention",
    "report_crossover",
    "report_encryption",
    "report_malware",
]

_EMULATED = "The processor is emulated, so these times show behaviour and not speed."
_BINS_PER_PHASE = 20


def _curves(
    panels: Mapping[str, pd.DataFrame], xlabel: str, ylabel: str, source: str, caption: str
) -> Figure:
    """Draw a log-log panel for each frame, with a curve for each of its columns."""
    columns = min(len(panels), 4)
    rows = -(-len(panels) // columns)
    drawing = lab.figure(3.2 * columns + 2, 2.7 * rows + 0.3, source, caption)
    for index, (title, frame) in enumerate(panels.items()):
        panel = drawing.add_subplot(rows, columns, index + 1)
        for column, style in zip(frame, ("o-", "s-", "D--", "^:", "v-."), strict=False):
            panel.loglog(frame[column], style, ms=4, label=None if index else column)
        panel.set(title=title, xlabel=xlabel, ylabel=ylabel)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:,.0f}")
    drawing.legend(loc="outside right upper", frameon=False)
    return drawing


def report_channels(run: lab.Run) -> None:
    """Write the results and the report of ``experiment=channels``."""
    frame, metrics = run.results.frame(), ["call_ns", "latency_ns", "round_trip_ns", "speedup"]
    text = (
        "call_ns is the time until the caller's stub returns, and latency_ns the time until the "
        "worker has the command. The ring polls before it sleeps, as the paper's mmap channel does."
    )
    sections = [lab.Section("Time per ping", [text], run.results.table(metrics))]
    sized = frame[frame.metric.str.startswith("ns_bytes")]
    if len(sized):
        us = {name: rows.value.to_numpy() / 1000 for name, rows in sized.groupby("policy")}
        labels = "payload each way (bytes)", "round trip (µs)", ", ".join(sized.source.unique())
        caption = "The round-trip time of a ping through a socket, by the size of its payload."
        drawing = _curves({"": pd.DataFrame(us, PAYLOAD_BYTES)}, *labels, caption)
        sections.append(lab.Section("Larger messages", figures={"sizes": drawing}))
    verdict = [
        f"{'Between two processes' if row['workload'] == 'native' else 'From the kernel'}, a round "
        f"trip by the ring is {row['value']:.1f} times as fast as by a socket ({row['source']})."
        for row in frame[frame.metric == "speedup"].to_dict("records")
    ]
    run.finish(lab.Page("LAKE: channels to the worker", verdict, sections), metrics)


def report_contention(
    run: lab.Run, caller: Caller, outcomes: Mapping[tuple[str, str], Sequence[Stream]]
) -> None:
    """Write the results and the report of ``experiment=contention``."""
    name = next(iter(outcomes))[0]
    streams = {policy: seeds[0] for (_, policy), seeds in outcomes.items()}
    caption = f"The throughput of {name} and of the competitor under each policy, for one seed."
    drawing = lab.figure(11, 3.4, caller.source, caption)
    peak = max((1e9 * one.laps.calls / one.laps.ns).quantile(0.9) for one in streams.values())
    panels = drawing.subplots(1, len(streams), sharey=True)
    for panel, (policy, stream) in zip(panels, streams.items(), strict=True):
        laps, tasks, phase_ns = stream.laps, stream.tasks, stream.phase_ns
        width, origin = phase_ns / _BINS_PER_PHASE, (tasks.phase.min() - 0.5) * phase_ns
        edges = np.arange(origin, (tasks.phase.max() + 2) * phase_ns, width)
        theirs = np.histogram(tasks.ended, edges)[0] / stream.solo_rate
        ours = np.histogram(laps.start_ns, edges, weights=laps.calls)[0] / peak
        for values, color, label in [(theirs, OTHERS, "competitor"), (ours, OURS, name)]:
            shown = label if policy == "auto" else None
            panel.stairs(values * 1e9 / width, (edges - origin) / 1e9, color=color, label=shown)
        panel.set(title=policy, xlabel="time (s)")
    panels[0].set_ylabel("throughput (share of its peak)")
    drawing.legend(loc="outside right upper", frameon=False)

    kept = {policy: run.results.mean(name, policy, "competitor_share") for policy in streams}
    leave, back = (run.results.mean(name, "auto", metric) for metric in ("leave_ms", "return_ms"))
    verdict = [
        f"With every call on the worker ({caller.device}), the competitor keeps "
        f"{kept['worker']:.0%} of its throughput; in the paper, 32%. It keeps {kept['auto']:.0%} "
        f"under the policy auto, and {kept['engine']:.0%} with every call on the engine.",
        "The policy auto did not both leave the worker and return to it. If the engine is faster "
        "here, it never chose the worker: contention.threshold=1 makes it do so."
        if np.isnan(back)
        else f"The policy auto leaves the worker {leave:.0f} ms after the competitor starts, and "
        f"returns {back:.0f} ms after it ends.",
    ]
    if not caller.has_gpu:
        verdict.append("No GPU was measured: the worker and the competitor shared a core.")
    metrics = [
        "competitor_share",
        "leave_ms",
        "return_ms",
        "worker_share_busy",
        "worker_share_free",
    ]
    section = lab.Section("Throughput", [], run.results.table(metrics), {}, {"contention": drawing})
    run.finish(lab.Page("LAKE: contention for the worker's device", verdict, [section]), metrics)


def report_crossover(
    run: lab.Run,
    caller: Caller,
    times: Mapping[str, pd.DataFrame],
    multiply_adds: Mapping[str, int | None],
    queries: int,
) -> None:
    """Write the results and the report of ``experiment=crossover``.

    ``times`` holds what ``time_application`` returned for each application, and ``queries`` is
    the batch size of the sweep over features.
    """
    wins = {name: batch for name, ns in times.items() if (batch := crossover_batch(ns, "worker"))}
    sizes = [size for name in wins if name != "knn" and (size := multiply_adds[name])]
    from_size = f"from {min(sizes):,} multiply-adds per row" if sizes else "at none of these sizes"
    where = ", ".join(f"{name} from a batch of {batch}" for name, batch in wins.items())
    worst = run.results.frame().query("metric == 'worst_overhead'").value.max()
    verdict = [
        f"The {caller.device} runs a model faster than the in-kernel engine {from_size}."
        if caller.has_gpu
        else "No GPU was measured, so this run cannot say from which model size and batch size an "
        f"accelerator is faster. The worker ran PyTorch on {caller.device}.",
        f"In batches of up to {max(ns.index.max() for ns in times.values()):,}, and with the copy "
        f"of its input, the worker is faster than the engine for {where or 'no application'}.",
        f"The policy auto, which chooses a side, is at worst {worst:.1%} slower than the best one.",
        *[_EMULATED] * (caller.source == "emulated"),
    ]
    table = pd.DataFrame(
        {
            "application": name,
            "multiply-adds": f"{multiply_adds[name]:,}" if multiply_adds[name] else "",
            "engine, batch 1 (µs)": f"{ns.engine.iloc[0] / 1000:,.2f}",
            "worker, batch 1 (µs)": f"{ns.worker.iloc[0] / 1000:,.1f}",
            "crossover batch": wins.get(name, "never"),
            "without the copy": crossover_batch(ns, "worker-nocopy") or "never",
            "in the paper": "".join(
                map("{:g}".format, run.results.values(name, "paper", "crossover"))
            ),
            "same outputs": f"{run.results.mean(name, 'worker', 'agreement'):.1%}",
        }
        for name, ns in times.items()
    )
    text = (
        "The crossover is the batch size from which the worker always beats the engine; the paper "
        "compares a GPU with its own CPU code. The engine runs a model quantized to 8 bits, and "
        "the worker the float model, so a few outputs differ. kleio and the wide networks have "
        "random weights. Without the copy, the input is on the worker's device beforehand. "
        "Without a kernel, OpenSSL called from Python stands in for the kernel's cipher."
    )
    sections = [lab.Section(f"Where the worker on {caller.device} is faster", [text], table)]
    sweeps = {"batch size": times}
    if len(rows := run.results.sweep("features", f"ns_batch{queries}")):
        sweeps["features"] = {f"knn, {queries:,} queries": rows.pivot_table("value", "x", "policy")}
    for label, frames in sweeps.items():
        us = {title: ns[list(POLICIES)] / 1000 for title, ns in frames.items()}
        caption = f"The median time of a call under each policy, by {label}."
        figures = {label.replace(" ", "-"): _curves(us, label, "time (µs)", caller.source, caption)}
        sections.append(lab.Section(f"Time by {label}", figures=figures))
    page = lab.Page("LAKE: when is the worker faster?", verdict, sections)
    metrics = ["ns_batch1", "ns_batch32", "ns_batch1024", "crossover", "worst_overhead"]
    run.finish(page, metrics, ["engine", "worker", "auto"], list(times))


def report_encryption(
    run: lab.Run, volume: EncryptedVolume, outcomes: Mapping[tuple[str, str], Sequence[Transfers]]
) -> None:
    """Write the results and the report of ``experiment=encryption``."""
    first = {policy: seeds[0] for (_, policy), seeds in outcomes.items()}
    frames = {
        direction: pd.DataFrame({policy: one.speeds[direction] for policy, one in first.items()})
        for direction in ("read", "write")
    }
    caption = "The volume's throughput under each cipher, by block size, for one seed."
    speeds = _curves(frames, "block size (KiB)", "throughput (MB/s)", volume.source, caption)
    caption = "The processors in use during one read of the volume, in the largest blocks."
    usage = lab.figure(1.5 + 2.8 * len(first), 3, volume.source, caption)
    panels = usage.subplots(1, len(first), sharey=True, squeeze=False)[0]
    for panel, (policy, outcome) in zip(panels, first.items(), strict=True):
        steps, edges = outcome.usage.diff()[1:], outcome.usage.seconds - outcome.usage.seconds[0]
        shares = {side: steps[side] / steps.seconds for side in ("kernel", "worker")}
        shares |= {"GPU": outcome.usage.gpu[1:]} if volume.caller.has_gpu else {}
        for label, values in shares.items():
            panel.stairs(values, edges, label=label if panel is panels[0] else None)
        panel.set(title=policy, xlabel="time (s)", ylabel="processors in use")
    usage.legend(loc="outside right upper", frameon=False)

    peaks = ", ".join(f"{mbps:,.0f} MB/s by {name}" for name, mbps in frames["read"].max().items())
    verdict = [f"Reads peak at {peaks}. Each cipher read correctly what the previous one wrote."]
    if not volume.caller.has_gpu:
        verdict.append(f"No GPU was measured: the worker ran OpenSSL on {volume.caller.device}.")
    verdict += [_EMULATED] * (volume.source == "emulated")
    text = (
        "The volume is dm-crypt over dm-integrity, in memory, with direct I/O. The cipher kernel "
        "is the kernel's fastest AES-GCM, and generic its plain C. Under worker+kernel, the worker "
        "and the kernel each get half of the sectors."
    )
    metrics = ["read_mbps", "write_mbps", "kernel_cpus", "worker_cpus", "worker_share"]
    figures = {"speed": speeds, "usage": usage}
    section = lab.Section("Throughput", [text], run.results.table(metrics), figures=figures)
    run.finish(lab.Page("LAKE: an encrypted volume", verdict, [section]), metrics)


def report_malware(
    run: lab.Run, windows: pd.DataFrame, predictions: pd.DataFrame, sides: Sequence[str]
) -> None:
    """Write the results and the report of ``experiment=malware``, given one seed's predictions."""
    # The other rule, the majority, has a balanced accuracy of one half on any rows.
    run.results.repeat_as_best_rule("threshold")
    frame, metrics = run.results.frame(), ["balanced_accuracy", "recall", "false_positive_rate"]
    verdict = [
        "There is no malware here. The classes are ordinary programs, and harmless scripted ones "
        "that each have one odd behaviour. This shows the mechanism, not that attacks are caught."
    ]
    sections = []
    for name, title in {"seen": "later runs of known programs", "unseen": "new programs"}.items():
        score = frame[(frame.workload == name) & (frame.metric == metrics[0])].set_index("policy")
        verdict.append(
            f"On {title}, nearest neighbours have a balanced accuracy of {score.value.lakeml:.3f}, "
            f"a logistic regression {score.value.logistic:.3f}, and a threshold on one feature "
            f"{score.value.threshold:.3f}."
        )
        bars = lab.policy_bars(frame[frame.workload == name], metrics)
        sections.append(lab.Section(title.capitalize(), figures={name: bars}))
    flagged = predictions.pivot_table("lakeml", "program", "protocol").map(
        "{:.0%}".format, "ignore"
    )
    table = flagged.fillna("").rename_axis(columns=None).reset_index()
    setup = {
        "windows": f"{len(windows):,}, of {windows.pid.nunique():,} processes",
        "performance counters": ", ".join(recorded_counters(windows)) or "none",
        "neighbours found by": " and, identically, ".join(f"the {side}" for side in sides),
    }
    sections.append(lab.Section("Windows classified as odd, for one seed", [], table, setup))
    page = lab.Page("LAKE: unusual processes, by their system calls", verdict, sections)
    leads = [
        lab.lead(run.results, metrics[0], [name], higher_is_better=True)
        for name in ("unseen", "seen")
    ]
    run.finish(page, metrics, leads=leads)
