"""Reads a slot's log, and joins each decision with the outcome that followed it."""

import time
from collections.abc import Iterable
from dataclasses import asdict

import numpy as np
import pandas as pd

from lakeml.collect.recorder import new_trace_info
from lakeml.collect.records import decode
from lakeml.config.schema import ProbeConfig
from lakeml.data.decision_task import probe_columns
from lakeml.data.trace import to_frame
from lakeml.errors import LakemlError
from lakeml.history.points import Column
from lakeml.kernel import abi
from lakeml.kernel.abi import MISSING, Ioctl, LogKind
from lakeml.target.kernel import Kernel

# How often a log should be polled, in seconds.
POLL_S = 0.5
_BUFFER_BYTES = 8 << 20
# Without outcomes of its own, a decision is rewarded by the hook's health for this long after it.
_HEALTH_NS = 100_000_000
_HEADER = ("ts_ns", "kind", "key", "value", "prediction", "usual", "action", "exploring")
COLUMNS = (
    *("ts_ns", "fallback", "prediction", "usual_action", "action", "exploration", "probability"),
    *("outcome", "label_ns"),
)


class DecisionLog:
    """The log of one slot, from its creation until ``finish``. Call ``poll`` every second or so.

    ``probe`` defines the slot's fields, and ``settings`` names the kernel settings that its model
    depends on. By default, both are those that `lakeml push` has saved.
    """

    def __init__(
        self,
        kernel: Kernel,
        slot: str,
        probe: ProbeConfig | None = None,
        settings: Iterable[str] = (),
    ) -> None:
        self._kernel, self._slot = kernel, slot
        status = kernel.slots.status(slot)
        size, data = kernel.slots.ioctl(Ioctl.FEATURES, slot, out_size=4096 * abi.FIELD.size)
        fields = list(abi.FIELD.iter_unpack(data[:size]))
        self._features = [Column(abi.decode_name(name), decimals) for name, _, decimals in fields]
        self._declaration = status.declaration
        # A BPF slot counts its named features as fields, but all are known when it decides.
        # Only a probe's fields have nodes. A module's own features are all known at the decision.
        self._has_fields = any(node for _, node, _ in fields)
        self._probe = probe or kernel.slots.saved_probe(slot, status.model)
        saved = kernel.slots.saved_conditions(slot, status.model).get("settings", ())
        self._info = new_trace_info(kernel, "decisions")
        if self._probe:
            values = kernel.settings.read([*settings] or [*saved])
            self._info.config = {"probe": asdict(self._probe), "kernel_settings": values}
        for name in {*(self._declaration.features if self._declaration else ())} & {*COLUMNS}:
            raise LakemlError(f"the log of slot {slot} has a column {name}: rename that feature")
        self._width = len(_HEADER) + len(self._features)
        self._capacity = _BUFFER_BYTES // (8 * self._width)
        self._parts: list[bytes] = []
        kernel.slots.ioctl(Ioctl.LOG, slot, arg=self._capacity, undo=0)

    def _swap(self, capacity: int) -> None:
        size = 8 * self._width * (self._capacity + 1)
        try:
            swapped = self._kernel.slots.ioctl(Ioctl.LOG, self._slot, arg=capacity, out_size=size)
        except KeyboardInterrupt:
            # The kernel has handed its buffer over, and nobody knows how many rows that held.
            loss = np.zeros(self._width, np.int64)
            loss[[1, 3]] = LogKind.END, 1
            self._parts.append(loss.tobytes())
            raise
        self._parts.append(swapped[1])

    def poll(self) -> None:
        """Fetch the rows so far, so that the kernel's buffer does not fill."""
        self._swap(self._capacity)

    def poll_for(self, seconds: float) -> None:
        """Wait for this long, and keep fetching the rows."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, POLL_S))
            self.poll()

    def finish(self) -> None:
        """Fetch the last rows, and stop logging."""
        self._swap(0)

    def _rows_of(self, data: bytes) -> np.ndarray:
        return np.frombuffer(data, np.int64).reshape(-1, self._width)

    def keep_last(self, decisions: int) -> None:
        """Free the oldest buffers, as far as the others hold this many decisions."""
        counts = [np.sum(self._rows_of(part)[:, 1] == LogKind.DECISION) for part in self._parts]
        del self._parts[: -1 - int(np.searchsorted(np.cumsum(counts[::-1]), decisions))]

    def decisions(self) -> pd.DataFrame:
        """Return a trace of the decisions that have been fetched, with the slot's features.

        ``action`` was taken with ``probability``. ``outcome`` is its label or its reward, which
        became known at ``label_ns``, and is null if none has come. ``attrs["decisions"]`` has the
        ``slot``, its ``features``, a probe's fields that are known only ``later``, the kind of
        ``outcome``, the number of ``actions`` that it explored, and a BPF ``declaration``.
        """
        raw = self._rows_of(b"".join(self._parts))
        # A buffer's last row says how many did not fit. Its time is after the next buffer's start.
        losses = np.cumsum((raw[:, 1] == LogKind.END) & (raw[:, 3] > 0))
        order = raw[:, 0].argsort(kind="stable")
        raw = raw[order]
        rows = pd.DataFrame(raw[:, : len(_HEADER)], columns=list(_HEADER))
        rows["losses"] = losses[order]
        is_decision = (rows["kind"] == LogKind.DECISION).to_numpy()
        has_outcomes = bool(self._declaration) or (rows["kind"] == LogKind.OUTCOME).any()
        outcome, known_ns = (_reported_outcomes if has_outcomes else _health_rewards)(rows)
        if not has_outcomes and (is_sample := rows["kind"] == LogKind.HEALTH).any():
            # No reward can be worked out for a decision before the first sample.
            is_decision = is_decision & is_sample.cummax().to_numpy()
        is_decision = is_decision & ~_is_just_before_a_loss(rows, known_ns)

        chosen = rows[is_decision]
        exploration = (chosen["exploring"] & 0xFFFFFFFF).to_numpy() / abi.RATIO_ONE
        actions = chosen["exploring"].to_numpy() >> 32
        is_usual = (chosen["action"] == chosen["usual"]).to_numpy()
        integers = [chosen[name] for name in ("ts_ns", "value", "prediction", "usual", "action")]
        names = [*COLUMNS[:5], *COLUMNS[7:]]
        table = np.column_stack([*integers, outcome[is_decision], known_ns[is_decision]])
        frame = to_frame(decode([*map(Column, names)], table.tobytes()), {})
        frame["exploration"] = exploration
        frame["probability"] = exploration / np.maximum(actions, 1) + (1 - exploration) * is_usual
        features = to_frame(decode(self._features, raw[is_decision, len(_HEADER) :].tobytes()), {})
        features = features.drop(columns=[name for name in features if name in COLUMNS])

        trace = pd.concat([frame[["ts_ns"]], features, frame[list(COLUMNS[1:])]], axis="columns")
        self._info.lost = int(rows.loc[rows["kind"] == LogKind.END, "value"].sum())
        known: list[str] = [] if self._has_fields else list(features.columns)
        later: list[str] = []
        if self._probe:
            known, later = probe_columns(self._probe, features)
        trace.attrs.update(self._info.attrs())
        trace.attrs["decisions"] = {
            "slot": self._slot,
            "features": known,
            "later": later,
            "outcome": self._declaration.outcome if self._declaration else "reward",
            "actions": int(actions.max(initial=0)),
            "declaration": self._declaration and asdict(self._declaration),
        }
        return trace


def _reported_outcomes(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, the value and time of its key's next row, if that is an outcome."""
    # Where rows were lost, the next one might be the outcome of a decision that is not in the log.
    keyed = rows[rows["kind"].isin([LogKind.DECISION, LogKind.OUTCOME])]
    following = keyed.groupby(["key", "losses"])[["kind", "value", "ts_ns"]]
    after = following.shift(-1, fill_value=MISSING)
    after = after[after["kind"] == LogKind.OUTCOME].reindex(rows.index, fill_value=MISSING)
    return after["value"].to_numpy(), after["ts_ns"].to_numpy()


def _is_just_before_a_loss(rows: pd.DataFrame, known_ns: np.ndarray) -> np.ndarray:
    """Return which rows came so shortly before lost rows that their outcome may be among those.

    They all have to go: keeping those with an outcome would favour the actions that end quickly.
    """
    times, is_known = rows["ts_ns"].to_numpy(), known_ns != MISSING
    if not rows["losses"].any() or not is_known.any():
        return np.zeros(len(rows), bool)
    wait = np.percentile(known_ns[is_known] - times[is_known], 99)
    last = (
        rows["ts_ns"].where(rows["kind"] != LogKind.END, 0).groupby(rows["losses"]).transform("max")
    )
    is_cut_off = (rows["losses"] < rows["losses"].max()).to_numpy()
    return np.asarray(is_cut_off & (times > last.to_numpy() - wait))


def _health_rewards(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, minus the mean health metric after it, and when that was known."""
    samples = rows[rows["kind"] == LogKind.HEALTH]
    rewards, known_ns = np.full((2, len(rows)), MISSING)
    times, sums, counts = (samples[name].to_numpy() for name in ("ts_ns", "value", "key"))
    first = times.searchsorted(rows["ts_ns"].to_numpy()) - 1
    last = times.searchsorted(rows["ts_ns"].to_numpy() + _HEALTH_NS)
    inside = np.flatnonzero((first >= 0) & (last < len(times)))
    inside = inside[counts[last[inside]] > counts[first[inside]]]
    first, last = first[inside], last[inside]
    rewards[inside] = -((sums[last] - sums[first]) // (counts[last] - counts[first]))
    known_ns[inside] = times[last]
    return rewards, known_ns
