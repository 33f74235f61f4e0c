"""The command `lakeml bench`."""

from pathlib import Path
from typing import Annotated

import typer

from lakeml.cli.workbench import run_folder
from lakeml.config.schema import GuestConfig
from lakeml.errors import LakemlError, suggest
from lakeml.system.files import check_writable
from lakeml.ui.progress import note


def bench(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(help="Bundled models, such as mllb, linnos+1 or forest; all by default."),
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
    """Time inference by lakeml's engine, plain integer C and other runtimes."""
    if (model is None) != (rows is None):
        raise LakemlError("--model and --rows go together: give both")
    out = run_folder(out, "bench")
    check_writable(out / "results.csv")

    from lakeml.bench import run
    from lakeml.bench.forests import BOOSTED, can_fit_boosted, fit_boosted, fitted_forest
    from lakeml.bench.workloads import from_files, generated
    from lakeml.plugins.catalog import BENCH_FORESTS, BENCH_WORKLOADS
    from lakeml.target.connect import check_target

    check_target(target)
    forests = {BOOSTED: fit_boosted} | BENCH_FORESTS
    known = [*BENCH_WORKLOADS, *forests]
    names = dict.fromkeys(workloads or ([] if model else known))
    for name in names.keys() - set(known):
        hint = f"{suggest(name, known)} (a file of your own goes after --model)"
        raise LakemlError(f"there is no workload {name!r}: {hint}")
    if model and model.stem in names:
        raise LakemlError(f"{model}: has the name of a workload that is timed too: rename it")
    if BOOSTED in names and not can_fit_boosted():
        remedy = "needs LightGBM and Treelite: install lakeml with its `bench` extra"
        if workloads:
            raise LakemlError(f"the workload {BOOSTED} {remedy}")
        note(f"Leaving out the workload {BOOSTED}, which {remedy}")
        del names[BOOSTED]
    chosen = [from_files(model, rows)] if model and rows else []
    for name in names:
        if name in forests:
            chosen.append(fitted_forest(name, forests[name]))
        else:
            chosen.append(generated(name, BENCH_WORKLOADS[name]))
    run.run(chosen, target, GuestConfig(kernel), rounds, out)
