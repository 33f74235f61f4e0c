"""Times an application on the engine and on the worker, at each batch size: LAKE's table 3."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lakeml import LakemlError, lab
from lakeml.offload import abi
from lakeml.offload.caller import Caller
from lakeml.offload.options import ServiceSettings
from lakeml.offload.timing import LONG_DEADLINE, Round, TimingJob

__all__ = ["time_application"]

FIXED_POLICIES = ("engine", "worker", "worker-nocopy")
# Each automatic policy, and the fixed ones between which it chooses.
AUTO_POLICIES = {"auto": ["engine", "worker"], "auto-nocopy": ["engine", "worker-nocopy"]}
POLICIES = (*FIXED_POLICIES, *AUTO_POLICIES)
_LAP_NS, _SLOW_CALL_NS, _NOISE_NS = 2e6, 2e7, 50
_MIN_SAMPLES = 3
# An automatic policy first times seven calls on each side.
_TRIAL_CALLS = 14


def _round(policy: str, batch: int, calls: int = 1) -> Round:
    return Round(policy.removesuffix("-nocopy"), batch, calls, policy.endswith("-nocopy"))


def _sample(
    job: TimingJob, caller: Caller, settings: ServiceSettings, rounds: list[Round], skip: int = 0
) -> pd.DataFrame:
    """Return the ns per call, with a row per batch size and sample, and a column per policy."""
    laps = job.run(caller, rounds, settings)[0][skip:]
    laps = laps.assign(policy=laps.policy + np.where(laps.staged, "-nocopy", ""))
    laps["sample"] = laps.groupby(["batch", "policy"]).cumcount()
    return laps.assign(ns=laps.ns / laps.calls).pivot_table("ns", ["batch", "sample"], "policy")


def _median_times(
    job: TimingJob,
    caller: Caller,
    settings: ServiceSettings,
    batches: Sequence[int],
    samples: int,
    seed: int,
) -> pd.DataFrame:
    """Return the median ns per call, by batch size and policy. Policies take turns at random."""
    # Estimate each time first, to know how many calls fill a lap.
    pilot = [_round(policy, batch) for batch in batches for policy in FIXED_POLICIES]
    estimate = _sample(job, caller, settings, pilot).droplevel("sample")
    if quick := [trial for trial in pilot if estimate.engine[trial.batch] < _SLOW_CALL_NS]:
        again = _sample(job, caller, settings, quick).droplevel("sample")
        estimate = pd.concat([estimate, again]).groupby("batch").min()
    for policy, sides in AUTO_POLICIES.items():
        estimate[policy] = estimate[sides].min(axis=1)

    trials = [_round(policy, batch, _TRIAL_CALLS) for batch in batches for policy in AUTO_POLICIES]
    rounds, rng = [], np.random.default_rng(seed)
    for batch in batches:
        for sample in range(samples):
            for policy in rng.permutation(POLICIES).tolist():
                ns = estimate[policy][batch]
                # Few samples are enough for a slow side that loses by far.
                if sample < _MIN_SAMPLES or ns < max(_SLOW_CALL_NS, 2 * estimate.auto[batch]):
                    rounds.append(_round(policy, batch, int(np.ceil(_LAP_NS / ns))))
    times = _sample(job, caller, settings, trials + rounds, skip=len(trials))

    # A machine's speed drifts, so an automatic policy is paired with the faster side's samples.
    medians = times.groupby("batch").median()
    for policy, sides in AUTO_POLICIES.items():
        for size, side in medians[sides].idxmin(axis=1).items():
            laps = times.loc[[size]]
            medians.at[size, policy] = (laps[policy] / laps[side]).median() * laps[side].median()
    return medians


def _agreement(job: TimingJob, caller: Caller, batch: int) -> float:
    """Return the share of items for which the engine and the worker give the same output."""
    outputs = [job.run(caller, [Round(side, batch)])[1] for side in POLICIES[:2]]
    engine, worker = (np.frombuffer(output, np.uint8).reshape(batch, -1) for output in outputs)
    share = float((engine == worker).all(1).mean())
    if share < 1 and job.kind != abi.Job.MODEL:
        raise LakemlError("the engine and the worker gave different answers: this is a bug")
    return share


def crossover_batch(ns: pd.DataFrame, policy: str) -> int | None:
    """Return the batch size from which a policy is always faster than the engine, if any."""
    wins = (ns[policy] < ns.engine)[::-1].cummin()
    return int(wins.index[wins].min()) if wins.any() else None


def time_application(
    run: lab.Run,
    caller: Caller,
    name: str,
    job: TimingJob,
    batches: Sequence[int],
    samples: int,
    busy_percent: int = 101,
) -> pd.DataFrame:
    """Time a job under each policy with each seed, and add the results as the workload ``name``.

    Return the mean ns per call, with a row for each batch size and a column for each policy.
    `auto` avoids the worker while others use ``busy_percent`` of its device; with 101, never.
    """
    settings = replace(LONG_DEADLINE, busy_percent=busy_percent)
    with lab.step(f"Timing {name}"):
        agreement = _agreement(job, caller, batches[-1])
        by_seed = [
            _median_times(job, caller, settings, batches, samples, seed) for seed in run.seeds
        ]
    ns = pd.concat(by_seed).groupby(level=0).mean()
    for policy in POLICIES:
        pairs = (pair for times in by_seed for pair in times[policy].items())
        metrics = [lab.Metric(f"ns_batch{batch}", value, "ns") for batch, value in pairs]
        if policy in AUTO_POLICIES:
            best = ns[AUTO_POLICIES[policy]].min(axis=1)
            overhead = (ns[policy] / best - 1).where(ns[policy] > best + _NOISE_NS, 0)
            metrics += lab.metrics("ratio", worst_overhead=overhead.max())
        elif len(ns) > 1 and (batch := crossover_batch(ns, policy)):
            metrics += lab.metrics("items", crossover=batch)
        run.results.add_metrics(name, policy, metrics, caller.source)
    run.results.add(name, "worker", {"agreement": agreement}, "fraction", caller.source)
    return ns
