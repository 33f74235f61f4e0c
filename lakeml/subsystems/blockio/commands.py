"""The commands `lakeml mirror up` and `lakeml mirror down`."""

from typing import Annotated

import typer

from lakeml.errors import LakemlError
from lakeml.ui.options import Target

_MOST = 2**31 - 1

app = typer.Typer(
    name="mirror", rich_markup_mode=None, help="Mirror disks, and let models route their reads."
)


@app.command()
def up(
    name: Annotated[str, typer.Argument(help="The mirror's name.")],
    devices: Annotated[
        list[str] | None,
        typer.Argument(help="2 to 8 block devices of one size. Without any, three stand-in disks."),
    ] = None,
    sync_from: Annotated[
        str | None,
        typer.Option(metavar="DEVICE", help="Copy this device over the others, erasing them."),
    ] = None,
    assume_clean: Annotated[
        bool, typer.Option("--assume-clean", help="Skip the comparison: the devices are equal.")
    ] = False,
    slow_us: Annotated[
        int | None, typer.Option(min=1, max=2**31, help="The latency of a slow read, in µs.")
    ] = None,
    heuristic: Annotated[
        str,
        typer.Option(
            help="Where a read goes while no model decides: home, random, least-pending, "
            "least-reading, least-stalled or lowest-latency."
        ),
    ] = "least-pending",
    hedge_us: Annotated[
        int | None,
        typer.Option(
            min=-_MOST, max=_MOST, help="Send a read to a second replica too after this many µs."
        ),
    ] = None,
    hedge_us_per_mib: Annotated[
        int,
        typer.Option(
            min=-_MOST, max=_MOST, help="Add this to --hedge-us for each MiB of a read's size."
        ),
    ] = 0,
    target: Target = "guest",
) -> None:
    """Compare the devices, and mirror them as /dev/mapper/NAME if they are equal."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.blockio import mirror
    from lakeml.subsystems.blockio.params import HedgeRule

    if hedge_us is None and hedge_us_per_mib:
        raise LakemlError("--hedge-us-per-mib is added to --hedge-us: give that too")
    hedge = None if hedge_us is None else HedgeRule(hedge_us, hedge_us_per_mib)
    with open_kernel(target, "mirrors") as kernel:
        created = mirror.up(
            kernel, name, devices or [], slow_us, sync_from, assume_clean, heuristic, hedge
        )
    replicas, slots = ", ".join(created.replicas), ", ".join([*created.slots, created.hedge_slot])
    print(f"{created.path} mirrors {replicas}; its slots are {slots}")


@app.command()
def down(
    name: Annotated[str, typer.Argument(help="The mirror to remove.")], target: Target = "guest"
) -> None:
    """Remove a mirror and its stand-in disks, and name any replica that is behind."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.blockio import mirror

    with open_kernel(target, "mirrors") as kernel:
        alerts = mirror.down(kernel, name)
    print(f"Mirror {name} is down")
    for alert in alerts:
        print(alert.message_when_down)
