"""`lakeml enclave`, `lakeml agent` and `lakeml store`."""

import json
import os
from dataclasses import asdict
from typing import Annotated, Any

import typer

from lakeml.config.schema import check_names
from lakeml.errors import LakemlError
from lakeml.subsystems.wave.params import PORT, AgentOptions, LinkConfig
from lakeml.ui.options import Target
from lakeml.ui.tables import format_table

app = typer.Typer(rich_markup_mode=None)
enclave = typer.Typer(rich_markup_mode=None, help="Set CPUs, threads or memory aside for an agent.")
app.add_typer(enclave, name="enclave")

_Cpus = Annotated[list[int] | None, typer.Option(help="Once for each.")]
_Alone = Annotated[bool, typer.Option("--thread", help="The ids are of threads, not processes.")]
_POLICY = (
    "For threads: shinjuku (the default), fifo, multi-queue, shenango, lakeml, FILE.c or "
    "FILE.py:CLASS. For memory: sol (the default) or lakeml."
)


def _ask(target: str, verb: str, **given: Any) -> str:
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.wave import control

    with open_kernel(target, "enclaves") as kernel:
        return control.ask(kernel, verb, **given)


def _attach(target: str, verb: str, **given: Any) -> None:
    from lakeml.debian import toolsets
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.wave import control
    from lakeml.target.terminal import run_attached

    with open_kernel(target, f"{verb}s") as kernel:
        kernel.programs.check_has_lakeml(f"the {verb}")
        if verb == "store":
            toolsets.rocksdb_library()  # A guest cannot fetch it.
        code = run_attached(kernel, control.command(verb, **given))
    raise typer.Exit(code)


@enclave.command()
def create(
    name: str,
    cpu: _Cpus = None,
    memory: Annotated[
        bool, typer.Option("--memory", help="Of the process that `lakeml tier` names.")
    ] = False,
    watchdog_ms: Annotated[float | None, typer.Option(min=1, max=600_000)] = None,
    starve_ms: Annotated[int | None, typer.Option(min=1, max=600_000)] = None,
    link: Annotated[
        str, typer.Option(help="coherent, or pcie for the paper's costs.")
    ] = "coherent",
    target: Target = "guest",
) -> None:
    """Make one of threads, on these CPUs, or the one of memory."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.wave import control

    check_names("--link", [link], ("coherent", "pcie"))
    if memory == bool(cpu):
        raise LakemlError("an enclave has either CPUs or memory: give --cpu N, or --memory")
    given: dict[str, Any] = {"cpus": cpu or [], "watchdog_ms": watchdog_ms, "starve_ms": starve_ms}
    given |= {"link": LinkConfig().live()} if link == "pcie" else {}
    with open_kernel(target, "enclaves") as kernel:
        kernel.modules.load("lakeml_tiering" if memory else "lakeml_wave", keep=True)
        control.create(kernel, name, "memory" if memory else "threads", **given)
    print(f"Enclave {name} is ready for `lakeml agent`")


@enclave.command()
def join(name: str, ids: list[int], alone: _Alone = False, target: Target = "guest") -> None:
    """Take in the threads that these processes have now."""
    print(_ask(target, "join", name=name, ids=ids, alone=alone), end="")


@enclave.command()
def leave(name: str, ids: list[int], alone: _Alone = False, target: Target = "guest") -> None:
    """Give them back to the kernel's scheduler."""
    print(_ask(target, "leave", name=name, ids=ids, alone=alone), end="")


@enclave.command()
def destroy(name: str, target: Target = "guest") -> None:
    """End its agent's turn, and give back all that it has."""
    _ask(target, "destroy", name=name)
    print(f"Enclave {name} is gone")


@enclave.command("list")
def list_(
    as_json: Annotated[bool, typer.Option("--json")] = False, target: Target = "guest"
) -> None:
    """Show each enclave, its agent, and how its transactions ended."""
    found = json.loads(text := _ask(target, "list"))
    if as_json or not found:
        print(text.strip() if as_json else "There are no enclaves")
        return
    for each in found:
        each["cpus"] = ",".join(map(str, each["cpus"])) or "-"
        each["outcomes"] = ", ".join(f"{key} {n}" for key, n in each["outcomes"].items()) or "-"
    print(format_table([list(found[0]), *(list(each.values()) for each in found)]))


@app.command()
def agent(
    name: Annotated[str, typer.Argument(help="Its enclave.")],
    policy: Annotated[str, typer.Option(help=_POLICY)] = "",
    model: Annotated[str | None, typer.Option(help="For policy lakeml.")] = None,
    slice_us: float | None = None,
    prestage: bool = True,
    dma: Annotated[bool, typer.Option("--dma", help="Batches, in place of MMIO.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Put the last agent out.")] = False,
    cpu: _Cpus = None,
    spin_us: Annotated[int, typer.Option(help="Before it sleeps.")] = 1000,
    store: Annotated[str | None, typer.Option(help="Steer requests to the store there.")] = None,
    port: Annotated[int, typer.Option(help="For those, on loopback.")] = PORT,
    page_out: Annotated[bool, typer.Option("--page-out", help="Swap cold pages out.")] = False,
    target: Target = "guest",
) -> None:
    """Decide for an enclave, until Ctrl-C."""
    if model:
        os.stat(model)
    chosen = (prestage, dma, replace, cpu or [], spin_us, store, port, page_out)
    _attach(target, "agent", **asdict(AgentOptions(name, policy, model, slice_us, *chosen)))


@app.command()
def store(
    folder: str,
    threads: Annotated[int, typer.Option(min=1, max=512)] = 32,
    keys: Annotated[int, typer.Option(min=0, max=10**8, help="To fill a new one with.")] = 0,
    target: Target = "guest",
) -> None:
    """Serve a RocksDB database to an agent that steers requests, until Ctrl-C."""
    _attach(target, "store", folder=folder, threads=threads, keys=keys)
