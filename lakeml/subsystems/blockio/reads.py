"""Turns a block trace into training rows: each read's feature vector, and whether it was slow."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lakeml.config.loading import typed
from lakeml.config.schema import TaskConfig
from lakeml.data.datasets import MIN_ROWS
from lakeml.data.task_columns import reads_columns
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError, suggest
from lakeml.subsystems.blockio import clock, tracker
from lakeml.subsystems.blockio.labels import label_reads
from lakeml.subsystems.blockio.params import LabelConfig
from lakeml.subsystems.blockio.schema import SCHEMA
from lakeml.ui.progress import note

_HOUR_NS = 3600 * 10**9
# A value outside these ranges cannot be a measurement, and could overflow the tracker's sums.
_POSSIBLE = {
    "submit_ns": (-(2**62), 2**62),
    "offset_bytes": (0, 2**62),
    "size_bytes": (1, 2**32),
    "is_read": (0, 1),
}


def _check_columns(trace: pd.DataFrame) -> None:
    if not TraceInfo.of(trace).has_times:
        raise LakemlError("has no times or latencies to learn from: use a trace that has both")
    for name in SCHEMA.names:
        if name == "latency_ns" and (
            name not in trace or 0 < len(trace) == trace[name].isna().sum()
        ):
            raise LakemlError(
                "has no latencies to learn from: `lakeml run experiment=linnos trace=FILE` "
                "takes such a trace"
            )
        if name not in trace:
            raise LakemlError(
                f"is not a block trace, as it has no column {name!r}: "
                "make one with `lakeml import` or `lakeml collect probe=blockio`"
            )
        if name != "device" and not pd.api.types.is_numeric_dtype(trace[name]):
            raise LakemlError(f"column {name!r} holds {trace[name].dtype}: convert it to numbers")


def _within(column: pd.Series, low: int, high: int) -> np.ndarray:
    values = column.to_numpy(np.float64, na_value=np.nan)
    return np.asarray((values >= low) & (values <= high))


def _valid_requests(trace: pd.DataFrame, device: str | None) -> pd.DataFrame:
    """Return the valid requests, indexed by their row in the trace. An unknown latency is -1."""
    _check_columns(trace)
    if "failed" in trace:
        trace = trace.assign(latency_ns=trace.latency_ns.mask(_within(trace.failed, 1, 1), -1))
    trace = trace[SCHEMA.names].reset_index(drop=True)
    trace.attrs = {}
    if device is not None:
        known = {str(name): name for name in trace.device.dropna().unique()}
        if device not in known:
            raise LakemlError(f"has no device {device!r}: {suggest(device, known)}")
        trace = trace[trace.device.isin([known[device]])]
    possible = np.all([_within(trace[name], *span) for name, span in _POSSIBLE.items()], axis=0)
    if not possible.all():
        note(
            f"Leaving out {np.sum(~possible):,} requests with a missing or impossible time, "
            f"offset, size or direction; the first is row {trace.index[possible.argmin()] + 1:,}"
        )
        trace = trace[possible]
    timed = _within(trace.latency_ns, 1, _HOUR_NS)
    if not timed.all():
        note(
            f"Requests that failed, or with no latency or an impossible one: {np.sum(~timed):,}. "
            "Each loads the drive for a second, and is not scored"
        )
    latency = trace.latency_ns.astype(np.float64).where(timed, -1).astype(np.int64)
    usable: pd.DataFrame = trace.astype({"submit_ns": np.int64, "is_read": bool})
    submit = clock.spread_over_ticks(usable.submit_ns.to_numpy(), latency.to_numpy())
    return usable.assign(submit_ns=submit, latency_ns=latency)


def labelled_reads(
    trace: pd.DataFrame, names: Sequence[str], rule: LabelConfig, test_share: float
) -> pd.DataFrame:
    """Return the reads by time, with these features, submit_ns, device, latency_ns and slow.

    The index is each read's row in the trace. The threshold is set without the last ``test_share``.
    """
    for name in sorted(set(names) - set(tracker.FEATURES)):
        raise LakemlError(f"the tracker has no feature {name!r}: {suggest(name, tracker.FEATURES)}")
    requests = _valid_requests(trace, rule.device)
    chosen = (requests.is_read & (requests.latency_ns >= 0)).to_numpy(copy=True)
    reads = requests[chosen].sort_values("submit_ns", kind="stable")
    if len(reads) > rule.max_reads:
        note(f"Sampling {rule.max_reads:,} of {len(reads):,} reads; max_reads sets how many")
        sample = np.random.default_rng(0).choice(np.flatnonzero(chosen), rule.max_reads, False)
        chosen[:] = False
        chosen[sample] = True
    x = tracker.features(requests, names, chosen)
    if len(x) < MIN_ROWS:
        raise LakemlError(
            f"too few reads: {len(x)} of {len(trace):,} requests are reads with a latency and "
            f"four finished reads before them, and {MIN_ROWS} are needed: use a longer trace"
        )
    is_kept = reads.index.isin(x.index)
    kept = reads[is_kept]
    slow, limit = label_reads(reads, kept.iloc[: int(len(kept) * (1 - test_share))], rule)
    if slow.all() or not slow.any():
        raise LakemlError(
            f"{'every' if slow.all() else 'no'} read is slow by the label {rule.label}, whose "
            f"limit is {limit / 1e3:,.0f} µs: choose another label or percentile"
        )
    rows = x.loc[kept.index].join(kept[["submit_ns", "device", "latency_ns"]])
    rows = rows.assign(slow=slow[is_kept])
    rows.attrs = {**trace.attrs, "slow_ns": limit, "requests": len(requests), "reads": len(reads)}
    return rows


@reads_columns(*SCHEMA.names, "failed")
def derive(trace: pd.DataFrame, task: TaskConfig) -> pd.DataFrame:
    """Compute a task's features and its label ``slow`` from a block trace."""
    rule = typed(task.options, LabelConfig, "task.options")
    return labelled_reads(trace, task.features, rule, task.test_share)
