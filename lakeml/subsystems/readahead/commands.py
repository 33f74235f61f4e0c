"""`lakeml readahead`."""

from typing import Annotated

import typer

from lakeml.ui.options import Target
from lakeml.ui.tables import format_facts

app = typer.Typer(rich_markup_mode=None)


@app.command()
def readahead(
    kib: Annotated[
        list[int] | None, typer.Argument(metavar="[KIB]...", help="The readahead of each class.")
    ] = None,
    window_ms: Annotated[int | None, typer.Option(min=10, max=60_000)] = None,
    device: Annotated[
        str | None, typer.Option(help="A block device, a path on one, MAJOR:MINOR, or all.")
    ] = None,
    target: Target = "guest",
) -> None:
    """Set the readahead hooks up, and show what they hold."""
    from lakeml.deploy import open_kernel
    from lakeml.subsystems.readahead import control, params

    if kib:
        params.check_sizes("readahead", kib)
    with open_kernel(target, "readahead's settings") as kernel:
        control.facts(kernel)
        number = control.device_of(kernel, device) if device and device != "all" else device
        path = kernel.absolute(str(device)) if number != device else None
        kernel.write(control.settings(window_ms, kib or (), number), control.settings(device=path))
        print(format_facts(control.facts(kernel)))
