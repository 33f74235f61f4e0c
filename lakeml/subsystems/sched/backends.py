"""The live run of the forced-migration experiment."""

import numpy as np

from lakeml import lab
from lakeml.collect.capture import Capture
from lakeml.subsystems.sched import forced
from lakeml.subsystems.sched.policies import ALL, MIN_CLASS

__all__ = ["score_live"]


def _count_by_class(
    session: lab.HookSession, workload: lab.WorkloadConfig, task: lab.TaskConfig
) -> np.ndarray:
    """Run a workload in shadow. Return each class's correct predictions, and its calls."""
    if not task.foresees:
        counters = session.measure(workload)
        return np.array([counters.matched[:2], counters.labelled[:2]])
    # The module cannot know this label during a call, so its predictions are scored afterwards.
    assert session.table
    capture = Capture(session.kernel, session.slot, session.table)
    capture.start()
    total, captured = session.measure(workload).calls, capture.drain()
    if len(captured) < 0.99 * total:
        lab.note(f"The live score covers the first {len(captured):,} of {total:,} calls")
    calls = forced.labelled(captured).dropna(subset="decision")
    hits = (calls.decision == calls[task.label]).groupby(calls[task.label])
    return hits.agg(["sum", "size"]).reindex([0, 1], fill_value=0).to_numpy().T


def score_live(run: lab.Run, kernel: lab.Kernel, workloads: list[lab.WorkloadConfig]) -> None:
    """Run each workload with the run's best model in shadow, and add its live balanced accuracy."""
    model, tuning, source = run.best_model(), run.config.tuning, lab.source_of(kernel)
    with lab.hook_session(kernel, run.probe, model, tuning=tuning, scored="1") as session:
        counts = {load.name: _count_by_class(session, load, run.task) for load in workloads}
    if len(counts) > 1:
        counts[ALL] = np.sum(list(counts.values()), axis=0)
    for name, (correct, calls) in counts.items():
        run.results.add(name, "lakeml", {"live_positives": calls[1]}, "count", source)
        if calls.min() >= MIN_CLASS:
            accuracy = {"live_balanced_accuracy": float(np.mean(correct / calls))}
            run.results.add(name, "lakeml", accuracy, "fraction", source)
