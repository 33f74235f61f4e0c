"""The commands that change and show a kernel's slots and feature registries."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lakeml.cli.files import ModelFile
from lakeml.errors import check_known
from lakeml.kernel.abi import Mode
from lakeml.kernel.status import SlotStatus, format_score, score_names
from lakeml.plugins.discovery import subsystem_modules
from lakeml.ui.options import Slot, Target
from lakeml.ui.progress import note
from lakeml.ui.tables import format_frame, format_table

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel

_COUNTS = ("calls", "scored", "missing", "overridden")


def push(
    model: ModelFile,
    slot: Slot,
    target: Target = "guest",
    probe: Annotated[
        str | None, typer.Option(help="The probe, or YAML file, that defines the features.")
    ] = None,
) -> None:
    """Swap a model into a slot atomically. This loads the modules if they are not loaded."""
    from lakeml.deploy import pushing

    generation = pushing.push(model, slot, target, probe=probe)
    if target == "none":
        print(f"The engine accepts {model}; with no kernel, nothing keeps it")
    else:
        print(f"Slot {slot} serves {model} as generation {generation}")


def rollback(slot: Slot, target: Target = "guest") -> None:
    """Bring back a slot's previous model. A second rollback undoes the first."""
    from lakeml.deploy import pushing

    print(f"Slot {slot} serves generation {pushing.rollback(slot, target)} again")


def mode(
    mode: Annotated[str, typer.Argument(help="off, shadow or enforce.")],
    slot: Slot,
    target: Target = "guest",
    no_guard: Annotated[
        bool, typer.Option("--no-guard", help="Enforce without the default guard.")
    ] = False,
) -> None:
    """Set the mode of a slot's hook.

    In shadow the model predicts and the kernel's heuristic decides. In enforce the model decides.
    """
    from lakeml.deploy.modes import set_mode
    from lakeml.deploy.targets import open_kernel

    modes = {member.name.lower(): member for member in Mode}
    check_known("mode", mode, modes)
    with open_kernel(target, "hooks") as kernel:
        kernel.slots.status(slot)
        set_mode(kernel, slot, modes[mode], guard=not no_guard)
    print(f"Slot {slot} is in mode {mode}")


def _row(slot: SlotStatus, scores: list[str]) -> list[object]:
    cells: list[object] = [slot.slot, slot.function, slot.mode, slot.model, slot.generation]
    cells += [getattr(slot.counters, name, None) for name in _COUNTS]
    cells += [format_score(slot.counters, name) for name in scores]
    return ["-" if cell is None else cell for cell in cells]


def _json(slot: SlotStatus) -> dict[str, object]:
    counters = slot.counters
    return asdict(slot) | {
        "agreement": counters and counters.agreement,
        "balanced_accuracy": counters and counters.balanced_accuracy,
        "mae": counters and counters.mae,
        "r2": counters and counters.r2,
        "mean_reward": counters and counters.mean_reward,
        "reason": slot.reason,
    }


def _remarks(slot: SlotStatus) -> Iterator[str]:
    if slot.event:
        yield slot.event
    if slot.guarded_figures:
        yield f"{slot.slot}: guarded; in the last window, {', '.join(slot.guarded_figures)}"
    elif slot.mode == "enforce":
        yield f"{slot.slot}: enforces without a guard"
    if slot.exploration and slot.counters:
        yield (
            f"{slot.slot}: explores with probability {slot.exploration:g}, which has changed "
            f"{slot.counters.explored:,} actions"
        )
    if slot.default_guard and slot.default_guard.is_checking:
        yield f"{slot.slot}: the guard is letting the kernel's heuristic decide, to measure it"
    for remark in slot.counters.remarks if slot.counters else ():
        yield f"{slot.slot}: {remark}"
    if tried := slot.trial_counters:
        score = f"{tried.agreed:,} of {tried.scored:,} agree"
        if tried.regressed:
            score = f"mae {format_score(tried, 'mae')}, r2 {format_score(tried, 'r2')}"
        yield f"{slot.slot}: {slot.trial} is on trial: {score}"


def gather_alerts(kernel: "Kernel", slots: list[SlotStatus]) -> list[dict[str, Any]]:
    """Return the fields and the ``message`` of every alert that a subsystem raises."""
    alerts = (alert for part in subsystem_modules("alerts") for alert in part.alerts(kernel, slots))
    return [asdict(alert) | {"message": alert.message} for alert in alerts]


def _follow(target: str, as_json: bool) -> None:
    from lakeml.deploy.targets import open_kernel

    def show(slot: SlotStatus | None) -> None:
        if slot:
            print(json.dumps(_json(slot)) if as_json else slot.event, flush=True)
        else:
            note("Waiting for a guard to trip; Ctrl-C ends")

    with open_kernel(target, "events") as kernel:
        kernel.slots.follow_trips(show)


def status(
    target: Target = "guest",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and not a table.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Wait, and print each guard that trips.")
    ] = False,
) -> None:
    """Show each slot's model, mode, counters and guard."""
    from lakeml.deploy.targets import open_slots
    from lakeml.kernel import kfuncs

    if follow:
        _follow(target, as_json)
        return
    with open_slots(target) as opened:
        slots, missing = opened.statuses(), opened.kernel.modules.missing() if opened.kernel else {}
        alerts = gather_alerts(opened.kernel, slots) if opened.kernel else []
        lost = opened.kernel.settings.read(kfuncs.LOST_CALLS) if opened.kernel else {}
    if as_json:
        absent = {"missing_modules": missing} if missing else {}
        urgent = {"alerts": alerts} if alerts else {}
        counts = {Path(path).name: int(count) for path, count in lost.items() if int(count)}
        print(json.dumps({"slots": [_json(slot) for slot in slots], **absent, **urgent, **counts}))
        return
    if slots:
        scores = score_names(slot.counters for slot in slots)
        header = ["slot", "hook", "mode", "model", "generation", *_COUNTS, *scores]
        print(format_table([header, *(_row(slot, scores) for slot in slots)]))
    else:
        print("There are no slots:", "no kernel" if target == "none" else "lakeml.ko is not loaded")
    lines = [remark for slot in slots for remark in _remarks(slot)]
    lines += [alert["message"] for alert in alerts] + kfuncs.describe_lost_calls(lost)
    for line in lines + [f"{module} is missing: {reason}" for module, reason in missing.items()]:
        print(format_table([[line]]))


def registries(target: Target = "guest") -> None:
    """List the feature registries, with their counts of vectors."""
    import lakeml

    frame = lakeml.registries(target)
    frame["keys"] = frame["keys"].map(len)
    print(format_frame(frame) if len(frame) else "There are no registries")


def drain(
    name: Annotated[str, typer.Argument(help="The registry's name.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The trace to write.")],
    sys: Annotated[str | None, typer.Option(help="Its subsystem, if the name is shared.")] = None,
    target: Target = "guest",
) -> None:
    """Move the feature vectors out of a registry, into a trace."""
    import lakeml
    from lakeml.data.trace import write_trace
    from lakeml.system.files import check_writable

    check_writable(out)
    vectors = lakeml.drain(name, sys, target)
    write_trace(vectors, out)
    print(f"Wrote {len(vectors):,} rows to {out}; {vectors.attrs['lost']:,} have been lost so far")
