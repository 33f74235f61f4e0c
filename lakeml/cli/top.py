"""`lakeml top`: each hook's rates since the last frame."""

import itertools
import sys
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import datetime
from typing import Annotated

import typer

from lakeml.cli.slots import gather_alerts
from lakeml.kernel.status import (
    FALLBACKS,
    HISTORY_LOSSES,
    Counters,
    SlotStatus,
    format_score,
    score_names,
)
from lakeml.ui.options import Target
from lakeml.ui.tables import format_table

_EVENTS = 8


def _increase(slot: SlotStatus, before: SlotStatus | None) -> Counters | None:
    """Return how much a slot's counters have grown. They restart from 0 with each new model."""
    if not slot.counters or not before or not before.counters:
        return None
    same = before.generation == slot.generation and before.counters.calls <= slot.counters.calls
    return slot.counters - before.counters if same else slot.counters


def _table(slots: Sequence[SlotStatus], before: dict[str, SlotStatus], seconds: float) -> str:
    """Format a row for each slot. A rate of rarer events has a column once there are any."""
    totals = [slot.counters for slot in slots if slot.counters]
    rates = ["calls", "scored", "overridden"]
    rarer = "explored", *FALLBACKS, *HISTORY_LOSSES
    rates += [name for name in rarer if any(getattr(total, name) for total in totals)]
    scores = score_names(totals)
    columns = [*(f"{name}/s" for name in rates), *scores, "inference_ns", "feature_ns"]
    rows = [["slot", "mode", "model", *columns, "guard"]]
    for slot in slots:
        figures = ["-"] * len(columns)
        if new := _increase(slot, before.get(slot.slot)):
            figures = [f"{getattr(new, name) / seconds:,.0f}" for name in rates]
            figures += [format_score(new, name) for name in scores]
            times = (new.inference_ns, new.timed_decisions), (new.feature_ns, new.timed_calls)
            figures += [f"{ns / count:,.0f}" if count else "-" for ns, count in times]
        guard = "tripped" if slot.trip else "on" if slot.guarded_figures else "-"
        mode = f"{slot.mode}, exploring {slot.exploration:g}" if slot.exploration else slot.mode
        rows.append([slot.slot, mode or "-", slot.model or "-", *figures, guard])
    return format_table(rows)


class Screen:
    """Formats each frame from the slots' statuses and those of the frame before."""

    def __init__(self, slots: Sequence[SlotStatus], now: float) -> None:
        self._events: dict[str, None] = {}
        self._keep(slots, now)

    def _keep(self, slots: Sequence[SlotStatus], now: float) -> None:
        self._slots, self._then = {slot.slot: slot for slot in slots}, now
        self._events |= {slot.event: None for slot in slots if slot.event}

    def next(self, slots: Sequence[SlotStatus], now: float) -> str:
        """Return the text of the frame at time ``now``."""
        table = _table(slots, self._slots, now - self._then) if slots else "lakeml.ko is not loaded"
        self._keep(slots, now)
        events = format_table([event] for event in list(self._events)[-_EVENTS:])
        return f"{table}\n\n{events}".rstrip()


def _frames(target: str, interval: float) -> Generator[str, None, None]:
    from lakeml.deploy.targets import open_kernel

    with open_kernel(target, "slots") as kernel:
        screen = Screen(kernel.slots.statuses(), time.monotonic())
        while True:
            time.sleep(interval)
            slots = kernel.slots.statuses()
            frame = f"{datetime.now():%X}\n{screen.next(slots, time.monotonic())}"
            alerts = format_table([alert["message"]] for alert in gather_alerts(kernel, slots))
            yield f"{frame}\n\n{alerts}".rstrip()


def top(
    interval: Annotated[float, typer.Option(min=0.05, max=3600, help="Seconds per frame.")] = 1,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many frames.")] = None,
    target: Target = "guest",
) -> None:
    """Show each slot's call rates, score, inference time and guard events, until Ctrl-C."""
    with closing(_frames(target, interval)) as frames:
        for frame in itertools.islice(frames, count):
            print("\033[H\033[J" * sys.stdout.isatty() + frame, end="\n\n", flush=True)
