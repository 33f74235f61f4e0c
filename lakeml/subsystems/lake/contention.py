"""Runs a stream of calls beside a competitor for the worker's device: LAKE's figures 1 and 13."""

import io
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.offload.caller import Caller
from lakeml.offload.contest import Contest, Round
from lakeml.offload.options import Settings, WorkerConfig
from lakeml.report.page import Page, Section
from lakeml.report.plots import OTHERS, OURS, figure
from lakeml.report.results import Results
from lakeml.runner import process
from lakeml.subsystems.lake import competitor
from lakeml.subsystems.lake.params import ContentionConfig
from lakeml.system.files import temporary_folder
from lakeml.target.kernel import Kernel

POLICIES = ("engine", "worker", "auto")
HEADLINE = ["competitor_share", "leave_ms", "return_ms", "worker_share_busy", "worker_share_free"]
PUBLISHED_SHARE = 1 - 0.68
_LAP_NS = 1e6
_STARTING_S = 300
_BINS = 20


@contextmanager
def competing(
    kernel: Kernel | None, caller: Caller, worker: WorkerConfig, phase_ns: int
) -> Iterator[Callable[[], pd.DataFrame]]:
    """Yields what reads its pieces of work so far, each with its phase."""
    places = caller.device.removeprefix("CPU ").split(",")
    places = [worker.device.replace("auto", "cuda")] if caller.has_gpu else places
    with ExitStack() as stack:
        log = str(stack.enter_context(temporary_folder()) / "log")
        Path(log).touch()
        argv = [sys.executable, "-P", competitor.__file__, log, str(phase_ns), *places]
        if kernel:
            argv[3] = log = stack.enter_context(kernel.files.scratch())
            kernel.programs.run("touch", log)
            stack.enter_context(
                kernel.programs.in_background(WorkloadConfig.running("competitor", argv))
            )
        else:
            stack.callback(process.stop, subprocess.Popen(argv, start_new_session=True))

        def pieces() -> pd.DataFrame:
            text = kernel.programs.run("cat", log) if kernel else Path(log).read_bytes()
            whole = io.BytesIO(text[: text.rfind(b"\n") + 1])
            rows = pd.read_csv(whole, sep=" ", names=["began", "ended"], dtype=np.int64)
            return rows.assign(phase=rows.began // phase_ns)

        yield pieces


def _rate(pieces: pd.DataFrame) -> float:
    """Pieces a second, while the competitor runs."""
    return len(pieces) / float((pieces.ended - pieces.began).sum()) * 1e9


def alone(pieces: Callable[[], pd.DataFrame], options: ContentionConfig) -> float:
    """Its rate in phases that begin from now on, with no stream."""
    known, deadline = pieces().phase.nunique(), time.monotonic() + _STARTING_S
    while (rows := pieces()).phase.nunique() <= known + options.cycles:
        if time.monotonic() > deadline:
            raise LakemlError("the competitor did no work: raise contention.phase_seconds")
        time.sleep(options.phase_seconds)
    return _rate(rows[rows.phase.isin(rows.phase.unique()[known + 1 :])])


@dataclass(frozen=True)
class Stream:
    laps: pd.DataFrame
    # Of the phases that the stream covers whole, with the pause after each.
    pieces: pd.DataFrame
    phase_ns: int
    alone: float

    def figures(self) -> Iterator[tuple[dict[str, float], str]]:
        laps, spans = self.laps, self.pieces.groupby("phase").agg({"began": "min", "ended": "max"})
        yield {"competitor_share": _rate(self.pieces) / self.alone}, "ratio"
        for phase, began, ended in spans.reset_index().to_numpy():
            # A GPU's competitor is seen once it has a context, which is before it works.
            before = laps[laps.start_ns < phase * self.phase_ns]
            busy = laps[laps.start_ns.between(began, ended)]
            free = laps[laps.start_ns.between(ended, ended + self.phase_ns)]
            for name, part in {"busy": busy, "free": free}.items():
                if len(part):
                    share = np.average(part.on_worker / part.calls, weights=part.ns)
                    yield {f"worker_share_{name}": share}, "fraction"
                    yield {f"calls_per_s_{name}": part.calls.sum() / part.ns.sum() * 1e9}, "1/s"
            left, back = busy.start_ns[busy.on_worker == 0], free.start_ns[free.on_worker > 0]
            if before.on_worker.iloc[-1] and len(left):
                yield {"leave_ms": max(left.min() - began, 0) / 1e6}, "ms"
                if len(back):
                    yield {"return_ms": (back.min() - ended) / 1e6}, "ms"


def stream(
    contest: Contest,
    caller: Caller,
    policy: str,
    options: ContentionConfig,
    pieces: Callable[[], pd.DataFrame],
    rate: float,
) -> Stream:
    settings = Settings("auto", options.threshold, options.busy_percent, deadline_us=10**7)
    phase_ns, seconds = round(options.phase_seconds * 1e9), options.phase_seconds
    seconds *= 2 * options.cycles + 2.5
    sides = [Round(side, options.batch) for side in POLICIES[:2]] * 5
    shortest = contest.run(caller, sides, settings)[0].ns.min()
    calls = int(np.ceil(_LAP_NS / shortest))
    rounds = [Round(policy, options.batch, calls)] * int(4e9 * seconds / (calls * shortest) + 1)
    laps = contest.run(caller, rounds, settings, seconds)[0]
    rows = pieces()
    first, last = laps.start_ns.min() + phase_ns // 2, laps.start_ns.max() - 2 * phase_ns
    rows = rows[(rows.phase * phase_ns).between(first, last)]
    if rows.empty:
        raise LakemlError("the calls outlast the phases: raise contention.phase_seconds")
    return Stream(laps, rows, phase_ns, rate)


def page(streams: dict[str, Stream], results: Results, caller: Caller, name: str) -> Page:
    drawing = figure(11, 3.4, caller.source)
    peak = max((1e9 * it.laps.calls / it.laps.ns).quantile(0.9) for it in streams.values())
    panels = drawing.subplots(1, len(streams), sharey=True)
    for panel, (policy, it) in zip(panels, streams.items(), strict=True):
        width = it.phase_ns / _BINS
        origin = (it.pieces.phase.min() - 0.5) * it.phase_ns
        edges = np.arange(origin, (it.pieces.phase.max() + 2) * it.phase_ns, width)
        theirs = np.histogram(it.pieces.ended, edges)[0] / it.alone
        ours = np.histogram(it.laps.start_ns, edges, weights=it.laps.calls)[0] / peak
        for values, color, label in [(theirs, OTHERS, "the competitor"), (ours, OURS, name)]:
            shown = label if policy == "auto" else None
            panel.stairs(values * 1e9 / width, (edges - origin) / 1e9, color=color, label=shown)
        panel.set(title=policy, xlabel="seconds")
    panels[0].set_ylabel("throughput, of its peak")
    drawing.legend(loc="outside right upper", frameon=False)

    frame = results.frame()
    value = frame[frame.source != "published"].set_index(["policy", "metric"]).value
    verdict = [
        f"With every call on the worker ({caller.device}), the competitor keeps "
        f"{value['worker', 'competitor_share']:.0%} of its throughput; in the paper, 32%. Under "
        f"the policy it keeps {value['auto', 'competitor_share']:.0%}, and with every call on the "
        f"engine {value['engine', 'competitor_share']:.0%}."
    ]
    if ("auto", "return_ms") in value:
        verdict.append(
            f"The policy moves off {value['auto', 'leave_ms']:.0f} ms after the competitor starts, "
            f"and returns {value['auto', 'return_ms']:.0f} ms after it ends."
        )
    else:
        verdict.append(
            "The policy did not both leave the worker and return. If the engine is faster here, it "
            "had no reason to: contention.threshold=1 gives it one."
        )
    if not caller.has_gpu:
        verdict.append("No GPU was measured: the worker and the competitor shared a core.")
    section = Section("Throughput", table=results.table(HEADLINE), figures={"contention": drawing})
    return Page("LAKE: contention for the worker's device", verdict, [section])
