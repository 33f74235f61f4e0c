"""The commands `lakeml worker` and `lakeml offload`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from lakeml.errors import LakemlError
from lakeml.offload.options import WorkerConfig
from lakeml.ui.options import Target

app = typer.Typer(rich_markup_mode=None, help="Control what the kernel sends to the worker.")

_SOURCE = "a model file, or FILE.py:FACTORY[@WEIGHTS.safetensors]"


def worker(
    model: Annotated[list[str] | None, Option(help=f"NAME=SOURCE: {_SOURCE}.")] = None,
    device: Annotated[str, Option(help="The device: auto, cpu, cuda or cuda:N.")] = "auto",
    channel: Annotated[str, Option(help="The channel: ring, netlink or signal.")] = "ring",
    poll_us: Annotated[int, Option(help="µs to poll before sleeping.")] = WorkerConfig.poll_us,
    region_mib: Annotated[int, Option(help="MiB of shared memory.")] = WorkerConfig.region_mib,
    cpu: Annotated[list[int] | None, Option(help="A CPU to run on; else the last.")] = None,
    torch: Annotated[bool, Option(help="Load PyTorch, which models need.")] = True,
    target: Target = "guest",
) -> None:
    """Serve the kernel's calls to PyTorch, CUDA and AES-GCM in a worker, until Ctrl-C."""
    pairs = [pair.partition("=")[::2] for pair in model or []]
    if not all(source for _, source in pairs) or len(dict(pairs)) < len(pairs):
        raise LakemlError("each --model takes NAME=SOURCE, with a name of its own")
    options = WorkerConfig(device, channel, poll_us, region_mib, cpu or [], torch, dict(pairs))

    from lakeml.deploy.targets import open_kernel
    from lakeml.kernel.build import WORKER
    from lakeml.offload.caller import command
    from lakeml.offload.ends import DEVICE
    from lakeml.target.terminal import run_attached

    with open_kernel(target, "workers") as kernel:
        kernel.programs.check_has_lakeml("the worker")
        kernel.modules.load(keep=True)
        # The device may also be that of an earlier build, which stays loaded while it is in use.
        if not kernel.files.exists(DEVICE):
            kernel.modules.check_not_missing(WORKER)
        code = run_attached(kernel, command(options))
    raise typer.Exit(code)


@app.command()
def register(
    name: Annotated[str, typer.Argument(help="The name by which the kernel calls the model.")],
    source: Annotated[str, typer.Argument(help=f"The model: {_SOURCE}.")],
    target: Target = "guest",
) -> None:
    """Give the running worker a model, or replace the one of that name."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.offload.caller import KernelCaller

    with open_kernel(target, "workers") as kernel:
        KernelCaller(kernel).register(name, source)
    print(f"The worker has loaded {name}")


@app.command()
def status(
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False, target: Target = "guest"
) -> None:
    """Show the worker's counters, and each service's policy and rows."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.offload import services

    with open_kernel(target, "services") as kernel:
        link, by_name = services.status(kernel)
    if as_json:
        print(json.dumps({"worker": asdict(link), "services": list(map(asdict, by_name.values()))}))
        return
    print(f"worker: {link.device}, by {link.channel}" if link.device else "worker: none")
    print(f"  {link.calls:,} calls, {link.timeouts:,} timed out, {link.in_flight} in flight")
    print(f"  {link.used:,} of {link.region:,} bytes used")
    for service in by_name.values():
        program = f", eBPF program {service.program}" if service.program else ""
        paused = "" if service.uses_model else ", without the model for now"
        print(f"{service.name}: {service.settings.policy}{program}{paused}")
        rows = ", ".join(f"{count:,} {side}" for side, count in service.rows.items())
        threshold = service.threshold or "none"
        print(f"  threshold {threshold}; rows: {rows}; {service.fallbacks:,} fell back")


@app.command("set")
def set_(
    service: Annotated[str, typer.Argument(help="A name from `lakeml offload status`.")],
    policy: Annotated[str | None, Option(help="auto, engine, worker or none.")] = None,
    threshold: Annotated[
        int | None, Option(help="Batch size from which auto uses the worker; 0 measures it.")
    ] = None,
    busy_percent: Annotated[
        int | None, Option(help="Device load above which auto stays on the engine.")
    ] = None,
    batch: Annotated[int | None, Option(help="Rows at which a batch is sent.")] = None,
    wait_us: Annotated[int | None, Option(help="Age at which a batch is sent, in µs.")] = None,
    deadline_us: Annotated[int | None, Option(help="Time limit of a call, in µs.")] = None,
    window: Annotated[
        int | None,
        Option(help="Decisions per window when testing whether the model helps; 0 is off."),
    ] = None,
    period: Annotated[int | None, Option(help="One in this many windows is a trial.")] = None,
    program: Annotated[Path | None, Option(help="A policy in eBPF: C or an object.")] = None,
    no_program: Annotated[bool, Option("--no-program", help="Remove the eBPF policy.")] = False,
    target: Target = "guest",
) -> None:
    """Change a service's policy or batching. This discards the timings that `auto` has taken."""
    from lakeml.deploy.targets import open_kernel
    from lakeml.offload import services
    from lakeml.offload.options import ServiceSettings

    if program and no_program:
        raise LakemlError("give --program or --no-program, and not both")
    given = (policy, threshold, busy_percent, batch, wait_us, deadline_us, window, period)
    pairs = zip(asdict(ServiceSettings()), given, strict=True)
    changes = {key: value for key, value in pairs if value is not None}
    ServiceSettings(**changes)  # type: ignore[arg-type]
    with open_kernel(target, "services") as kernel:
        settings = replace(services.find(kernel, service).settings, **changes)  # type: ignore[arg-type]
        if program or no_program:
            services.install(kernel, service, program)
        services.configure(kernel, service, settings)
    print(f"{service}: {', '.join(f'{key} {value}' for key, value in asdict(settings).items())}")
