import os
from typing import Annotated

import typer

from lakeml.config.schema import GuestConfig

app = typer.Typer(rich_markup_mode=None)


@app.callback()
def _options(
    context: typer.Context,
    kernel: Annotated[
        str | None,
        typer.Option(help="6.12 (the default), 6.1, latest, host, or a build or .deb folder."),
    ] = None,
    cpus: int = GuestConfig.cpus,
    memory_mib: int = GuestConfig.memory_mib,
    kvm: Annotated[bool, typer.Option(help="Use KVM where it works.")] = True,
    slow_mib: Annotated[int, typer.Option(help="A second NUMA node.")] = 0,
    slow_cpus: Annotated[int, typer.Option(help="How many of the CPUs are on that.")] = 0,
) -> None:
    """Work in a guest that has the modules loaded."""
    context.obj = GuestConfig(kernel, cpus, memory_mib, kvm, slow_mib, slow_cpus)


@app.command(context_settings={"allow_interspersed_args": False})
def run(context: typer.Context, command: list[str]) -> None:
    """Run a command as root in the guest, and exit with its status."""
    from lakeml.debian import toolsets
    from lakeml.target.connect import connect_kernel
    from lakeml.target.guest import warn_if_unshared
    from lakeml.target.terminal import run_attached

    warn_if_unshared()
    with connect_kernel("guest", context.obj) as kernel:
        # A script or a shell may run any of them, and nothing can be fetched from inside.
        kernel.programs.provide(*toolsets.WORKLOAD_PROGRAMS)
        kernel.modules.load(keep=True)
        status = run_attached(kernel, command)
    raise typer.Exit(status)


@app.command()
def shell(context: typer.Context) -> None:
    """Open a root shell in the guest."""
    run(context, [os.environ.get("SHELL") or "bash"])


@app.command()
def up(context: typer.Context) -> None:
    """Boot a guest, and keep it for later commands."""
    from lakeml.target import guest

    print(f"A {guest.up(context.obj).series} guest is up, until `lakeml guest down`")


@app.command()
def down() -> None:
    """End the guest that is up."""
    from lakeml.target import guest

    print("The guest is down" if guest.down() else "No guest was up")
