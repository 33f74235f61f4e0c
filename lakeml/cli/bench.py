"""The command `lakeml bench`."""

from pathlib import Path
from typing import Annotated

import typer

from lakeml.cli.workbench import run_folder
from lakeml.config.schema import GuestConfig
from lakeml.errors import LakemlError, suggest
from lakeml.system.files import check_writable


def bench(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(help="Bundled models, such as mllb, kml or linnos+1; all by default."),
    ] = None,
    model: Annotated[Path | None, typer.Option(help="A model file of your own to time.")] = None,
    rows: Annotated[
        Path | None, typer.Option(help="A trace or table of inputs for --model.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for the results.")] = None,
    target: Annotated[str, typer.Option(help="none, guest, local or ssh://HOST.")] = "none",
    kernel: Annotated[str | None, typer.Option(help="The kernel that the guest boots.")] = None,
    rounds: Annotated[
        int | None, typer.Option(min=1, help="Rounds of timing: 15, or 1 if emulated.")
    ] = None,
) -> None:
    """Time inference by lakeml's engine, PyTorch, ONNX Runtime and plain integer C."""
    if (model is None) != (rows is None):
        raise LakemlError("--model and --rows go together: give both")
    out = run_folder(out, "bench")
    check_writable(out / "results.csv")

    from lakeml.bench import run
    from lakeml.bench.workloads import from_files, generated
    from lakeml.plugins.catalog import BENCH_WORKLOADS
    from lakeml.target.connect import check_target

    check_target(target)
    names = dict.fromkeys(workloads or ([] if model else BENCH_WORKLOADS))
    for name in names.keys() - BENCH_WORKLOADS.keys():
        hint = f"{suggest(name, BENCH_WORKLOADS)} (a file of your own goes after --model)"
        raise LakemlError(f"there is no workload {name!r}: {hint}")
    if model and model.stem in names:
        raise LakemlError(f"{model}: has the name of a workload that is timed too: rename it")
    chosen = [from_files(model, rows)] if model and rows else []
    chosen += [generated(name, BENCH_WORKLOADS[name]) for name in names]
    run.run(chosen, target, GuestConfig(kernel), rounds, out)
