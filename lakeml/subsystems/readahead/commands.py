"""The command `lakeml readahead`."""

from dataclasses import replace

import typer

from lakeml.plugins.options import with_options
from lakeml.subsystems.readahead.params import ReadaheadParameters
from lakeml.ui.options import Target
from lakeml.ui.tables import format_facts

app = typer.Typer(rich_markup_mode=None)


@app.command()
@with_options(ReadaheadParameters)
def readahead(parameters: ReadaheadParameters, target: Target = "guest") -> None:
    """Set the readahead hooks' parameters, and show them with their statistics."""
    from lakeml.deploy.modes import set_parameters
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.readahead.control import device_of

    with open_kernel(target, "readahead's settings") as kernel:
        ReadaheadParameters.read(kernel)  # It raises if the module is not loaded.
        device, at_boot = parameters.device, {}
        if device and device != "all" and (number := device_of(kernel, device)) != device:
            # A device may have another number after a boot, so its path is saved.
            at_boot = ReadaheadParameters(device=kernel.files.absolute(device)).sysfs()
            parameters = replace(parameters, device=number)
        set_parameters(kernel, "readahead", parameters, at_boot)
        print(format_facts(ReadaheadParameters.read(kernel).as_text()))
