"""`lakeml record`: logs the decisions of a slot, whichever program or module makes them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pandas as pd

from lakeml.collect.decisions import POLL_S, DecisionLog
from lakeml.config.schema import WorkloadConfig
from lakeml.data.trace import write_trace
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.kernel.status import SlotStatus
from lakeml.live.session import hook_session
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note, step


def _check_can_explore(status: SlotStatus) -> None:
    if status.exploration:
        raise LakemlError(f"slot {status.slot} explores already: leave --explore out")
    if not status.model and not (status.declaration and status.declaration.outcome == "reward"):
        raise LakemlError(f"slot {status.slot} has no actions to try: push a classifier into it")
    if status.model and status.mode != "enforce":
        raise LakemlError(
            f"exploring would let the model in slot {status.slot} decide: "
            f"allow that first, with `lakeml mode enforce --slot {status.slot}`"
        )


@contextmanager
def _deciding(kernel: Kernel, slot: str, exploration: float) -> Iterator[None]:
    """Have a slot make decisions, and explore if asked to, until the end of a `with` block."""
    slots, status = kernel.slots, kernel.slots.status(slot)
    if exploration:
        _check_can_explore(status)
    with ExitStack() as stack:
        if status.mode == "off":
            mode = "enforce" if exploration else "shadow"
            stack.enter_context(hook_session(kernel, slot, mode=mode))
        elif exploration and status.mode == "shadow":
            stack.enter_context(slots.claimed(slot))
            slots.ioctl(Ioctl.MODE, slot, arg=Mode.ENFORCE, undo=Mode.SHADOW)
            to_shadow = partial(slots.set_mode, slot, Mode.SHADOW, keep=True)
            stack.enter_context(kernel.finally_calling(to_shadow))
        if exploration:
            slots.explore(slot, exploration)
            stack.enter_context(kernel.finally_calling(partial(slots.explore, slot, 0, keep=True)))
        yield
        if (now := slots.status(slot)).trip and now.trip != status.trip:
            note(f"{now.event}. The later decisions were not explored")


def _write(trace: pd.DataFrame, out: Path) -> None:
    if trace.empty:
        raise LakemlError(
            f"slot {trace.attrs['decisions']['slot']} made no decision: record while its program "
            "or hook is being called"
        )
    write_trace(trace, out)
    note(
        f"Wrote {len(trace):,} decisions to {out}: {trace['outcome'].count():,} have an outcome, "
        f"and {(trace['exploration'] > 0).sum():,} were made while exploring; "
        f"{trace.attrs['lost']:,} rows lost"
    )


def record(
    kernel: Kernel,
    slot: str,
    out: Path,
    workload: WorkloadConfig | None,
    seconds: float | None,
    exploration: float,
) -> None:
    """Write a slot's decisions to a trace, until the workload or the time ends, or until Ctrl-C."""
    with ExitStack() as stack:
        has_ended: Callable[[], bool] = bool
        start = time.monotonic()

        def is_over() -> bool:
            return has_ended() or time.monotonic() - start > (seconds or math.inf)

        if is_late := bool(workload and not kernel.slots.find(slot)):
            # The workload may be the loader of the program that makes the slot.
            assert workload
            has_ended = stack.enter_context(kernel.programs.in_background(workload))
            with step(f"Waiting for a program to make slot {slot}"):
                while not kernel.slots.find(slot) and not is_over():
                    time.sleep(POLL_S)
        stack.enter_context(_deciding(kernel, slot, exploration))
        log, start, is_complete = DecisionLog(kernel, slot), time.monotonic(), False
        try:
            with kernel.finally_calling(log.finish), step(f"Recording slot {slot}") as show:
                if workload and not is_late:
                    has_ended = stack.enter_context(kernel.programs.in_background(workload))
                while not is_over():
                    time.sleep(POLL_S)
                    log.poll()
                    show(f"{time.monotonic() - start:.0f} s")
            is_complete = True
        except Exception:
            out = out.with_suffix(f".partial{out.suffix}")
            raise
        finally:
            trace = log.decisions()
            trace.attrs.update(
                workload=workload and workload.name,
                seconds=time.monotonic() - start,
                complete=is_complete,
            )
            if is_complete or len(trace):
                _write(trace, out)
