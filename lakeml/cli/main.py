"""The `lakeml` command."""

import os
import sys
from typing import Annotated

import typer

from lakeml.cli import (
    bench,
    decisions,
    files,
    guest,
    hooks,
    machine,
    offload,
    probe,
    research,
    slots,
    top,
    workbench,
)
from lakeml.errors import reported
from lakeml.plugins.discovery import subsystem_modules

_PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
) -> None:
    """Machine learning in a stock Linux kernel."""
    if version:
        from importlib import metadata

        print(f"lakeml {metadata.version('lakeml-linux')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help())


app.command(context_settings=_PASS_THROUGH)(research.run)
for command in (
    *(workbench.reproduce, machine.doctor, machine.setup, machine.install, machine.uninstall),
    *(research.collect, research.train, workbench.tune, workbench.evaluate, workbench.compare),
    *(files.inspect, files.predict, files.export, workbench.notebooks, workbench.new),
    workbench.headers,
    *(slots.push, slots.rollback, slots.mode, slots.status, top.top, bench.bench),
    *(probe.probe, hooks.shadow, hooks.guard, hooks.keep_history, hooks.unhook, hooks.adapt),
    *(decisions.explore, decisions.record),
    *(slots.registries, slots.drain, offload.worker),
):
    app.command()(command)
app.command("import", cls=files.ListingFormats)(files.import_)
app.command("list")(workbench.list_)
app.add_typer(guest.app, name="guest")
app.add_typer(offload.app, name="offload")
for commands in subsystem_modules("commands"):
    app.add_typer(commands.app)


def main() -> None:
    """Run the command in ``sys.argv``, and report an error in one line."""
    if "_LAKEML_COMPLETE" in os.environ:
        app(prog_name="lakeml")
    arguments = sys.argv[1:]
    # --debug may stand anywhere among lakeml's own arguments.
    own = arguments.index("--") if "--" in arguments else len(arguments)
    debug = "--debug" in arguments[:own]
    arguments[:own] = [argument for argument in arguments[:own] if argument != "--debug"]
    with reported(debug):
        try:
            command = typer.main.get_command(app)
            with command.make_context("lakeml", arguments) as context:
                command.invoke(context)
            sys.stdout.flush()
        except typer.Exit as stop:
            sys.exit(stop.exit_code)
        except typer.TyperException as error:
            print(f"lakeml: {error.format_message()} See `lakeml --help`.", file=sys.stderr)
            sys.exit(2)
        except BrokenPipeError:  # As under `| head`. Python would flush into it again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            sys.exit(141)
