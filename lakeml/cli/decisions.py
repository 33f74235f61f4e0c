"""The commands that make a slot explore, and record its decisions."""

from pathlib import Path
from typing import Annotated

import typer

from lakeml.cli.research import TRAINING_KEYS, ConfigDir, Overrides, compose_for
from lakeml.errors import LakemlError
from lakeml.ui.options import Slot, Target


def explore(
    slot: Slot,
    probability: Annotated[
        float | None, typer.Option(help="The chance, up to 1, that a decision is a random action.")
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="Stop exploring.")] = False,
    target: Target = "guest",
) -> None:
    """Make an enforcing slot take a random action now and then, so that a bandit can learn.

    It needs a guard on the slot's health, and ends when the slot leaves the mode enforce.
    """
    from lakeml.config.schema import check_range
    from lakeml.deploy.targets import open_kernel

    if off == (probability is not None):
        raise LakemlError("give either --probability P or --off")
    check_range("--probability", probability, 0, 1)
    with open_kernel(target, "slots") as kernel:
        kernel.slots.status(slot)
        kernel.slots.explore(slot, probability or 0, keep=True)
    state = f"explores with probability {probability:g}" if probability else "does not explore"
    print(f"Slot {slot} {state}")


def record(
    slot: Slot,
    out: Annotated[Path, typer.Option("--out", "-o", help="The trace to write.")],
    overrides: Overrides = None,
    seconds: Annotated[float | None, typer.Option(help="Stop after this many seconds.")] = None,
    explore: Annotated[
        float, typer.Option(help="Meanwhile, take a random action with this probability.")
    ] = 0,
    target: Target = "guest",
    config_dir: ConfigDir = None,
) -> None:
    """Record a slot's decisions and their outcomes, for the tasks `decisions` and `bandit`.

    It lasts until --seconds have passed, the workload of workload=NAME has ended, or Ctrl-C.
    """
    from contextlib import nullcontext

    from lakeml.collect.recorder import prepare_workload
    from lakeml.config.schema import check_range
    from lakeml.deploy.targets import open_kernel
    from lakeml.live import recording
    from lakeml.system.files import check_writable

    check_range("--explore", explore, 0, 1)
    check_range("--seconds", seconds, 0.001, 10**9)
    unused = ("probe", "tuning", "out", "trace", "target", "guest", *TRAINING_KEYS)
    config = compose_for("record", overrides, config_dir, *unused)
    check_writable(out)
    with open_kernel(target, "decisions") as kernel:
        kernel.modules.load(keep=True)
        prepared = prepare_workload(kernel, config) if config.workload else nullcontext((None, ""))
        with prepared as (workload, _):
            recording.record(kernel, slot, out, workload, seconds, explore)
