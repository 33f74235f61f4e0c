"""The command `lakeml tier`."""

from dataclasses import replace

import typer

from lakeml.plugins.options import with_options
from lakeml.subsystems.tiering.params import SLOT, TieringParameters
from lakeml.target import numa
from lakeml.ui.options import Target
from lakeml.ui.tables import format_facts

app = typer.Typer(rich_markup_mode=None)


@app.command()
@with_options(TieringParameters)
def tier(parameters: TieringParameters, target: Target = "guest") -> None:
    """Set the tiering hook's parameters, and show them with its statistics."""
    from lakeml.deploy.modes import set_parameters
    from lakeml.deploy.targets import open_kernel

    with open_kernel(target, "tiering's settings") as kernel:
        if parameters.given():
            merged = replace(TieringParameters.read(kernel), **parameters.given())
            numa.check_nodes(kernel, merged.fast_node or 0, merged.slow_node or 0)
            numa.check_process(kernel, process := parameters.process or "")
            # A process id would name another process after a reboot, so it is not saved.
            at_boot = {parameters.path("process"): None} if process.isdigit() else {}
            set_parameters(kernel, SLOT, parameters, at_boot)
        print(format_facts(TieringParameters.read(kernel).as_text()))
