"""`lakeml mirror`."""

from typing import Annotated

import typer

from lakeml.options import Target

app = typer.Typer(
    name="mirror", rich_markup_mode=None, help="Mirror disks, and let models move their reads."
)


@app.command()
def up(
    name: str,
    devices: Annotated[
        list[str] | None, typer.Argument(help="2 to 8 with the same data; else three stand-ins.")
    ] = None,
    slow_us: Annotated[
        int | None, typer.Option(min=1, max=2**31, help="What the counters take for a slow read.")
    ] = None,
    target: Target = "guest",
) -> None:
    """Make /dev/mapper/NAME, with a slot and a registry for each replica."""
    from lakeml.deploy import open_kernel
    from lakeml.subsystems.blockio import mirror

    with open_kernel(target, "mirrors") as kernel:
        made = mirror.up(kernel, name, devices or [], slow_us)
    print(f"{made.path} mirrors {', '.join(made.replicas)}; its slots are {', '.join(made.slots)}")


@app.command()
def down(name: str, target: Target = "guest") -> None:
    """Remove a mirror, and its stand-in disks with their data."""
    from lakeml.deploy import open_kernel
    from lakeml.subsystems.blockio import mirror

    with open_kernel(target, "mirrors") as kernel:
        mirror.down(kernel, name)
    print(f"Mirror {name} is down")
