"""The commands `lakeml readahead` and `lakeml prefetch`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from lakeml.errors import LakemlError, check_known
from lakeml.kernel.abi import Mode
from lakeml.plugins.options import with_options
from lakeml.subsystems.readahead.params import ReadaheadParameters
from lakeml.subsystems.readahead.prefetch.params import SLOT, PrefetchParameters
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


@app.command()
@with_options(PrefetchParameters)
def prefetch(
    parameters: PrefetchParameters,
    model: Annotated[
        Path | None, typer.Option(help="The model to push. An empty slot gets the bundled one.")
    ] = None,
    mode: Annotated[
        str | None, typer.Option(help="off, shadow or enforce, which is the default with a scope.")
    ] = None,
    no_guard: Annotated[
        bool, typer.Option("--no-guard", help="Enforce without the default guard.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    target: Target = "guest",
) -> None:
    """Turn on the learned prefetcher, and show its used, late and wasted pages.

    Its scope is a device, a cgroup or a process. If several are given, a read must match them all.
    Without options, the command only shows the settings and the statistics.
    """
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.readahead.prefetch.control import set_up

    modes = {member.name.lower(): member for member in Mode}
    if mode is not None:
        check_known("mode", mode, modes)
    with open_kernel(target, "the prefetcher's settings") as kernel:
        if parameters.given() or model or mode or no_guard:
            set_up(kernel, parameters, model, modes[mode] if mode else None, guard=not no_guard)
        elif not kernel.files.exists(parameters.path("policy")):
            kernel.modules.check_not_missing(parameters.module)
            raise LakemlError("the prefetcher is not set up: give --device, --cgroup or --pid")
        state, status = PrefetchParameters.read(kernel), kernel.slots.status(SLOT)
    if as_json:
        hook = {"mode": status.mode, "model": status.model, "event": status.event}
        print(json.dumps(hook | state.as_dict()))
        return
    print(
        format_facts({"mode": str(status.mode), "model": status.model or "none"} | state.as_text())
    )
    if status.event:
        print(f"\n{status.event}")
