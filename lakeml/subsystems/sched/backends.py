"""The live runs of the forced-migration experiment."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from lakeml import lab
from lakeml.collect.capture import Capture
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.live.ab import DEFAULT, Job
from lakeml.models.model import Model
from lakeml.subsystems.sched import forced
from lakeml.subsystems.sched.recordings import ALL, HOT, MIN_CLASS

__all__ = ["probe_for", "score_live", "time_enforcing"]


def probe_for(run: lab.Run, model: Model) -> lab.ProbeConfig:
    """Return the run's probe, with the history that a model was trained on."""
    own = HookDefinition.from_provenance(model.provenance).probe
    return replace(run.probe, history=own.history) if own else run.probe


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
    if "label" in captured:
        captured = captured.assign(outcome=captured.label)
    calls = forced.hot_refusals(forced.labelled(captured)).dropna(subset="decision")
    hits = (calls.decision == calls[task.label]).groupby(calls[task.label])
    return hits.agg(["sum", "size"]).reindex([0, 1], fill_value=0).to_numpy().T


def score_live(run: lab.Run, kernel: lab.Kernel, workloads: list[lab.WorkloadConfig]) -> None:
    """Run each workload with the run's best model in shadow, and add its live balanced accuracy.

    A model that foresees forced moves is scored on the hot refusals, which are all it can change.
    """
    model, tuning, source = run.best_model(), run.config.tuning, lab.source_of(kernel)
    probe = probe_for(run, model)
    if probe.history:
        # With history, a captured row has the call's result only as its label.
        probe = replace(probe, label="outcome")
    with lab.hook_session(kernel, probe, model, tuning=tuning, scored="1") as session:
        counts = {load.name: _count_by_class(session, load, run.task) for load in workloads}
    if len(counts) > 1:
        counts[ALL] = np.sum(list(counts.values()), axis=0)
    for name, (correct, calls) in counts.items():
        workload = name + HOT * run.task.foresees
        run.results.add(workload, "lakeml", {"live_positives": calls[1]}, "count", source)
        if calls.min() >= MIN_CLASS:
            accuracy = {"live_balanced_accuracy": float(np.mean(correct / calls))}
            run.results.add(workload, "lakeml", accuracy, "fraction", source)


def time_enforcing(run: lab.Run, kernel: lab.Kernel, workloads: list[lab.WorkloadConfig]) -> None:
    """Time each workload's job while the kernel, the best rule and the best model decide.

    The policies take turns for ``ab.rounds`` rounds. Each gets ``job_time``, which includes its
    hook's cost, and ``early_moves``, the hot refusals that it overrode. Both are for one job.
    They go under the workload's hot refusals, on which the rule and the model were chosen.
    """
    options = run.params("ab", lab.AbConfig)
    models = {"lakeml": run.best_model(), lab.BEST_RULE: run.best_model(lab.BEST_RULE)}
    # The hook stays off for the kernel's default, but the kernel's settings are the same.
    models[DEFAULT] = models[lab.BEST_RULE]

    def deciding(policy: str) -> AbstractContextManager[lab.HookSession]:
        model, mode = models[policy], "off" if policy == DEFAULT else "enforce"
        probe, tuning = probe_for(run, model), run.config.tuning
        return lab.hook_session(kernel, probe, model, mode=mode, guard=options.guard, tuning=tuning)

    def measure(policy: str, job: lab.WorkloadConfig, repeats: int) -> list[lab.Metric]:
        with deciding(policy) as session:
            before = session.counters()
            seconds = np.mean([kernel.programs.run_workload(job) or 0 for _ in range(repeats)])
            moves = (session.counters() - before).overridden / repeats
            if reason := session.status().reason:
                lab.note(f"The guard stopped {policy}, so the kernel decided in part: {reason}")
        counts = lab.metrics("count", early_moves=moves, stopped_by_guard=bool(reason))
        return [lab.Metric("job_time", float(seconds), "s"), *counts]

    for workload in workloads:
        with (
            lab.prepare_workload(kernel, replace(run.config, workload=workload)) as (ready, source),
            lab.step(f"Comparing {', '.join(models)} under {workload.name}") as show,
        ):
            job = Job.of(replace(ready, script=None), options).workload
            warm_up = measure(DEFAULT, job, 1)[0]
            repeats = max(math.ceil(options.seconds / warm_up.value), 1)
            for index in range(options.rounds):
                show(f"round {index + 1} of {options.rounds}")
                # The order rotates, so that drift favours no policy.
                for policy in np.roll(list(models), index).tolist():
                    measured = measure(policy, job, repeats)
                    run.results.add_metrics(workload.name + HOT, policy, measured, source)
