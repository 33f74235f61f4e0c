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
from lakeml.kernel.status import Counters, SlotStatus
from lakeml.ui.options import Target
from lakeml.ui.tables import format_table

_HEADER = "slot mode model calls/s scored/s overridden/s agreement inference_ns feature_ns guard"
_EVENTS = 8


def _increase(slot: SlotStatus, before: SlotStatus | None) -> Counters | None:
    """Return how much a slot's counters have grown. They restart from 0 with each new model."""
    if not slot.counters or not before or not before.counters:
        return None
    same = before.generation == slot.generation and before.counters.calls <= slot.counters.calls
    return slot.counters - before.counters if same else slot.counters


def _row(slot: SlotStatus, before: SlotStatus | None, seconds: float) -> list[str]:
    figures = ["-"] * 6
    if new := _increase(slot, before):
        figures = [f"{count / seconds:,.0f}" for count in (new.calls, new.scored, new.overridden)]
        figures.append("-" if new.agreement is None else f"{new.agreement:.4f}")
        for ns, count in (new.inference_ns, new.timed_decisions), (new.feature_ns, new.timed_calls):
            figures.append(f"{ns / count:,.0f}" if count else "-")
    guard = "tripped" if slot.trip else "on" if slot.guarded_figures else "-"
    return [slot.slot, slot.mode or "-", slot.model or "-", *figures, guard]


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
        rows = [_row(slot, self._slots.get(slot.slot), now - self._then) for slot in slots]
        self._keep(slots, now)
        table = format_table([_HEADER.split(), *rows]) if rows else "lakeml.ko is not loaded"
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
    """Show each slot's call rates, agreement, inference time and guard events, until Ctrl-C."""
    with closing(_frames(target, interval)) as frames:
        for frame in itertools.islice(frames, count):
            print("\033[H\033[J" * sys.stdout.isatty() + frame, end="\n\n", flush=True)
