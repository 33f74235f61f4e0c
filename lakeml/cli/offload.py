import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from lakeml.errors import LakemlError
from lakeml.offload.options import WorkerConfig
from lakeml.ui.options import Target

app = typer.Typer(rich_markup_mode=None, help="See and set what the worker is used for.")

_SOURCE = "a model file, or FILE.py:FACTORY[@WEIGHTS.safetensors]"


def worker(
    model: Annotated[list[str] | None, typer.Option(help=f"NAME=SOURCE: {_SOURCE}.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    channel: Annotated[str, typer.Option(help="ring, netlink or signal.")] = "ring",
    poll_us: Annotated[int, typer.Option(help="Before it sleeps.")] = WorkerConfig.poll_us,
    region_mib: int = WorkerConfig.region_mib,
    cpu: Annotated[list[int] | None, typer.Option(help="To run on; else the last.")] = None,
    torch: Annotated[bool, typer.Option(help="Without it, only AES-GCM and CUDA.")] = True,
    target: Target = "guest",
) -> None:
    """Serve the kernel's calls to PyTorch, CUDA and AES-GCM, until Ctrl-C."""
    pairs = [each.partition("=")[::2] for each in model or []]
    if not all(source for _, source in pairs) or len(dict(pairs)) < len(pairs):
        raise LakemlError("each --model takes NAME=SOURCE, with a name of its own")
    options = WorkerConfig(device, channel, poll_us, region_mib, cpu or [], torch, dict(pairs))

    from lakeml.deploy.targets import open_kernel
    from lakeml.kernel.build import WORKER
    from lakeml.offload.caller import command
    from lakeml.target.terminal import run_attached

    with open_kernel(target, "workers") as kernel:
        kernel.programs.check_has_lakeml("the worker")
        kernel.modules.load(keep=True)
        kernel.modules.check_not_missing(WORKER)
        code = run_attached(kernel, command(options))
    raise typer.Exit(code)


@app.command()
def register(
    name: str,
    source: Annotated[str, typer.Argument(help=f"It is {_SOURCE}.")],
    target: Target = "guest",
) -> None:
    """Give the running worker a model, or replace the one of that name."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.offload.caller import KernelCaller

    with open_kernel(target, "workers") as kernel:
        KernelCaller(kernel).register(name, source)
    print(f"The worker has {name}")


@app.command()
def status(
    as_json: Annotated[bool, typer.Option("--json")] = False, target: Target = "guest"
) -> None:
    """Show the worker, and each service."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.offload import services

    with open_kernel(target, "services") as kernel:
        link, found = services.status(kernel)
    if as_json:
        print(json.dumps({"worker": asdict(link), "services": list(map(asdict, found.values()))}))
        return
    print(f"worker: {link.device}, by {link.channel}" if link.device else "worker: none")
    print(f"  {link.calls:,} calls, {link.timeouts:,} timed out, {link.in_flight} in flight")
    print(f"  {link.used:,} of {link.region:,} bytes used")
    for each in found.values():
        program = f", eBPF program {each.program}" if each.program else ""
        paused = "" if each.uses_model else ", without the model for now"
        print(f"{each.name}: {each.settings.policy}{program}{paused}")
        rows = ", ".join(f"{count:,} {side}" for side, count in each.rows.items())
        print(f"  threshold {each.threshold or 'none'}; rows: {rows}; {each.fallbacks:,} fell back")


@app.command("set")
def set_(
    service: str,
    policy: Annotated[str | None, typer.Option(help="auto, engine, worker or none.")] = None,
    threshold: Annotated[int | None, typer.Option(help="0 measures it.")] = None,
    busy_percent: int | None = None,
    batch: int | None = None,
    wait_us: int | None = None,
    deadline_us: int | None = None,
    window: Annotated[int | None, typer.Option(help="Of a trial without the model.")] = None,
    period: int | None = None,
    program: Annotated[Path | None, typer.Option(help="A policy in eBPF: C or an object.")] = None,
    no_program: Annotated[bool, typer.Option("--no-program", help="Remove it.")] = False,
    target: Target = "guest",
) -> None:
    """Change a service's policy or its batching. What it has measured is measured again."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.offload import services
    from lakeml.offload.options import Settings

    if program and no_program:
        raise LakemlError("give --program or --no-program, and not both")
    given = (policy, threshold, busy_percent, batch, wait_us, deadline_us, window, period)
    pairs = zip(asdict(Settings()), given, strict=True)
    changes = {key: value for key, value in pairs if value is not None}
    Settings(**changes)  # type: ignore[arg-type]
    with open_kernel(target, "services") as kernel:
        settings = replace(services.named(kernel, service).settings, **changes)  # type: ignore[arg-type]
        if program or no_program:
            services.install(kernel, service, program)
        services.configure(kernel, service, settings)
    print(f"{service}: {', '.join(f'{key} {value}' for key, value in asdict(settings).items())}")
