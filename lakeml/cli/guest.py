"""The commands under `lakeml guest`."""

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
    cpus: Annotated[int, typer.Option(help="The number of CPUs.")] = GuestConfig.cpus,
    memory_mib: Annotated[int, typer.Option(help="The memory, in MiB.")] = GuestConfig.memory_mib,
    kvm: Annotated[bool, typer.Option(help="Use KVM where it works, and not emulation.")] = True,
    slow_mib: Annotated[int, typer.Option(help="The memory of a second NUMA node, in MiB.")] = 0,
    slow_cpus: Annotated[int, typer.Option(help="How many of the CPUs are on that node.")] = 0,
) -> None:
    """Start, stop and use a guest: a virtual machine that has lakeml's modules loaded."""
    context.obj = GuestConfig(kernel, cpus, memory_mib, kvm, slow_mib, slow_cpus)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(help="The program and its arguments.")],
) -> None:
    """Run a command as root in the guest, and exit with its status."""
    from lakeml.debian import toolsets
    from lakeml.target.connect import connect_kernel
    from lakeml.target.guest import warn_if_unshared
    from lakeml.target.terminal import run_attached

    warn_if_unshared()
    with connect_kernel("guest", context.obj) as kernel:
        # The command may start any workload program, and a guest has no network to fetch one.
        kernel.programs.provide(*toolsets.WORKLOAD_PROGRAMS[toolsets.WORKLOADS])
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
    """Stop the guest that `lakeml guest up` has kept."""
    from lakeml.target import guest

    print("The guest is down" if guest.down() else "No guest was up")
