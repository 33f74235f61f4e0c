"""The commands `lakeml enclave`, `lakeml agent` and `lakeml store`."""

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

_Cpus = Annotated[list[int] | None, typer.Option(help="A CPU's number. Repeat it for more.")]
_Name = Annotated[str, typer.Argument(help="The enclave's name.")]
_Ids = Annotated[list[int], typer.Argument(help="The ids of processes on the target.")]
_Alone = Annotated[bool, typer.Option("--thread", help="The ids are of threads, not processes.")]
_POLICY = (
    "For threads: shinjuku (the default), fifo, multi-queue, shenango, lakeml, FILE.c or "
    "FILE.py:CLASS. For memory: sol (the default) or lakeml."
)


def _ask(target: str, verb: str, **arguments: Any) -> str:
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.wave import control

    with open_kernel(target, "enclaves") as kernel:
        return control.ask(kernel, verb, **arguments)


def _attach(target: str, verb: str, **arguments: Any) -> None:
    from lakeml.debian import toolsets
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.wave import control
    from lakeml.target.terminal import run_attached

    with open_kernel(target, f"{verb}s") as kernel:
        kernel.programs.check_has_lakeml(f"the {verb}")
        if verb == "store":
            toolsets.rocksdb_library()  # A guest cannot fetch it.
        code = run_attached(kernel, control.command(verb, **arguments))
    raise typer.Exit(code)


@enclave.command()
def create(
    name: _Name,
    cpu: _Cpus = None,
    memory: Annotated[
        bool, typer.Option("--memory", help="Manage the pages of the process of `lakeml tier`.")
    ] = False,
    watchdog_ms: Annotated[
        float | None, typer.Option(min=1, max=600_000, help="Drop an agent that is this late.")
    ] = None,
    starve_ms: Annotated[
        int | None, typer.Option(min=1, max=600_000, help="Drop one that starves a thread.")
    ] = None,
    link: Annotated[str, typer.Option(help="coherent, or pcie to add PCIe's delays.")] = "coherent",
    target: Target = "guest",
) -> None:
    """Create an enclave of threads on some CPUs, or the enclave of memory."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.subsystems.wave import control

    check_names("--link", [link], ("coherent", "pcie"))
    if memory == bool(cpu):
        raise LakemlError("an enclave has either CPUs or memory: give --cpu N, or --memory")
    arguments: dict[str, Any] = {"watchdog_ms": watchdog_ms, "starve_ms": starve_ms}
    arguments |= {"link": LinkConfig().live()} if link == "pcie" else {}
    with open_kernel(target, "enclaves") as kernel:
        kernel.modules.load("lakeml_tiering" if memory else "lakeml_wave", keep=True)
        control.create(kernel, name, "memory" if memory else "threads", cpus=cpu or [], **arguments)
    print(f"Enclave {name} is ready for `lakeml agent`")


@enclave.command()
def join(name: _Name, ids: _Ids, alone: _Alone = False, target: Target = "guest") -> None:
    """Add the current threads of these processes to an enclave."""
    print(_ask(target, "join", name=name, ids=ids, alone=alone), end="")


@enclave.command()
def leave(name: _Name, ids: _Ids, alone: _Alone = False, target: Target = "guest") -> None:
    """Give the threads of these processes back to the kernel's scheduler."""
    print(_ask(target, "leave", name=name, ids=ids, alone=alone), end="")


@enclave.command()
def destroy(name: _Name, target: Target = "guest") -> None:
    """Destroy an enclave, which ends its agent and gives its threads back to the kernel."""
    _ask(target, "destroy", name=name)
    print(f"Enclave {name} is gone")


@enclave.command("list")
def list_(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    target: Target = "guest",
) -> None:
    """Show each enclave, its agent, and how its transactions ended."""
    enclaves = json.loads(text := _ask(target, "list"))
    if as_json or not enclaves:
        print(text.strip() if as_json else "There are no enclaves")
        return
    for status in enclaves:
        status["cpus"] = ",".join(map(str, status["cpus"])) or "-"
        status["outcomes"] = ", ".join(f"{key} {n}" for key, n in status["outcomes"].items()) or "-"
    print(format_table([list(enclaves[0]), *(list(status.values()) for status in enclaves)]))


@app.command()
def agent(
    name: _Name,
    policy: Annotated[str, typer.Option(help=_POLICY)] = "",
    model: Annotated[str | None, typer.Option(help="The model file of policy lakeml.")] = None,
    slice_us: Annotated[float | None, typer.Option(help="The time slice, in µs.")] = None,
    prestage: Annotated[bool, typer.Option(help="Decide before a CPU is free.")] = True,
    dma: Annotated[bool, typer.Option("--dma", help="Move messages in batches.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a running agent.")] = False,
    cpu: _Cpus = None,
    spin_us: Annotated[int, typer.Option(help="The µs to poll before sleeping.")] = 1000,
    store: Annotated[str | None, typer.Option(help="The folder of a `lakeml store`.")] = None,
    port: Annotated[int, typer.Option(help="The loopback port for its requests.")] = PORT,
    page_out: Annotated[bool, typer.Option("--page-out", help="Swap cold pages out.")] = False,
    target: Target = "guest",
) -> None:
    """Run an agent that makes an enclave's decisions, until Ctrl-C."""
    if model:
        os.stat(model)
    chosen = (prestage, dma, replace, cpu or [], spin_us, store, port, page_out)
    _attach(target, "agent", **asdict(AgentOptions(name, policy, model, slice_us, *chosen)))


@app.command()
def store(
    folder: Annotated[str, typer.Argument(help="The database's folder on the target.")],
    threads: Annotated[int, typer.Option(min=1, max=512, help="The worker threads.")] = 32,
    keys: Annotated[int, typer.Option(min=0, max=10**8, help="Keys to fill it with.")] = 0,
    target: Target = "guest",
) -> None:
    """Serve a RocksDB database to an agent that steers requests, until Ctrl-C."""
    _attach(target, "store", folder=folder, threads=threads, keys=keys)
