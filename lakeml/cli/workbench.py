import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from lakeml.cli.research import ConfigDir, Overrides
from lakeml.errors import LakemlError
from lakeml.system.files import PACKAGE, write_text
from lakeml.ui.tables import format_frame, format_table

Out = Annotated[Path | None, typer.Option("--out", "-o", help="A folder; else one in runs/.")]
Names = Annotated[list[str] | None, typer.Option(help="Keep only this one; may be repeated.")]
_GROUPS = ("experiment", "probe", "workload", "task", "model")


def run_folder(out: str | Path | None, command: str) -> Path:
    return Path(out or f"runs/{command}/{datetime.now():%Y-%m-%d_%H-%M-%S.%f}")


def _new_folder(out: str | Path | None, command: str) -> Path:
    from lakeml.report.runs import check_own

    check_own(folder := run_folder(out, command))
    return folder


def compare(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, or folders that hold them.")],
    metric: Names = None,
    policy: Names = None,
    workload: Names = None,
    out: Out = None,
) -> None:
    """Put runs into one table and one plot, with their intervals."""
    from lakeml.workbench.compare import compare

    chosen = {"metric": metric, "policy": policy, "workload": workload}
    table, report = compare(runs, run_folder(out, "compare"), chosen)
    print(f"{format_frame(table)}\n\nReport: {report}")


def evaluate(
    model: Path,
    traces: Annotated[list[str], typer.Argument(help="And task=NAME, if not the model's own.")],
    matrix: Annotated[
        bool, typer.Option("--matrix", help="Also train on each trace, and test on every one.")
    ] = False,
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Score the model on these, not on the latest.")
    ] = False,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Of the matrix.")] = 3,
    out: Out = None,
    config_dir: ConfigDir = None,
) -> None:
    """Score a saved model on other traces."""
    from lakeml.models.model import load_model
    from lakeml.report.results import Results
    from lakeml.report.runs import finish
    from lakeml.workbench import evaluate

    overrides = [it for it in traces if it.startswith(("task=", "task.", "+task.")) and "=" in it]
    paths = [Path(it) for it in traces if it not in overrides]
    for path in (it for it in paths if "=" in it.name and not it.exists()):
        raise LakemlError(f"{path}: is no file, and of the keys only task's are taken here")
    if len(set(paths)) < 1 + matrix:
        raise LakemlError("--matrix needs two traces or more" if matrix else "name a trace")
    folder, loaded, results = _new_folder(out, "evaluate"), load_model(model), Results("evaluate")
    task = evaluate.task_of(loaded, overrides, config_dir)
    found = evaluate.datasets(paths, task)
    evaluate.score(loaded, found, all_rows, results)
    if matrix:
        evaluate.transfer(loaded, found, range(seeds), results)
    page = evaluate.page(loaded, task, all_rows, results)
    finish(folder, results, page, evaluate.HEADLINE, seeds=list(range(seeds if matrix else 0)))


def tune(overrides: Overrides = None, config_dir: ConfigDir = None) -> None:
    """Search for the best model in a budget: task=NAME trace=T.parquet tune.budget_ns=N"""
    from lakeml.config.loading import compose, need, section
    from lakeml.data.datasets import compact_dataset
    from lakeml.report.results import Results
    from lakeml.report.runs import finish
    from lakeml.runner.machine import processor
    from lakeml.target.connect import connect
    from lakeml.workbench import tune

    config = compose(["+tune=default", "target=none", *(overrides or [])], config_dir)
    options, folder = section(config, "tune", tune.TuneConfig), _new_folder(config.out, "tune")
    if config.init:
        raise LakemlError("each trial has a shape of its own: leave init= out")
    data = compact_dataset(need(config.trace, "trace"), need(config.task, "task"))
    with connect(config.target.address, config.guest) as slots:
        source = processor()[1]
        if kernel := slots.kernel:
            kernel.modules.load()
            source = kernel.machine.source
        (search := tune.Search(data, config, options, slots)).run(folder)
    page = tune.reported(search, results := Results("tune"), source)
    if not search.best:
        raise LakemlError(f"{page.verdict[0]} Raise tune.budget_ns; see {page.save(folder)}")
    print("", *page.verdict, f"Model: {folder / 'model.safetensors'}", sep="\n")
    finish(folder, results, page, tune.HEADLINE, seeds=[config.seed])


def reproduce(
    names: Annotated[list[str] | None, typer.Argument(help="Only these; else all.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Smaller runs, and few guests.")] = False,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Else in runs/.")] = None,
    config_dir: ConfigDir = None,
) -> None:
    """Run every experiment, and hold the papers' claims against it. Run it again to resume."""
    from lakeml.workbench.reproduce import reproduce

    reproduce(names or [], quick, out or Path(f"runs/reproduce{'-quick' * quick}"), config_dir)


def list_(
    group: Annotated[str | None, typer.Argument(help=f"One of {', '.join(_GROUPS)}.")] = None,
    config_dir: ConfigDir = None,
) -> None:
    """Show the experiments, probes, workloads, tasks and models, a line each."""
    from lakeml.config.loading import descriptions
    from lakeml.config.schema import check_names

    groups = [group.removesuffix("s")] if group else _GROUPS
    check_names("lakeml list", groups, _GROUPS)
    tables = []
    for each in groups:
        described = descriptions(each, config_dir).items()
        tables.append(format_table((f"{each}={name}", text) for name, text in described))
    print("\n\n".join(tables))


def new(
    name: Annotated[Path, typer.Argument(help="The project's name, and its folder.")],
    module: Annotated[bool, typer.Option("--module", help="With a kernel module.")] = False,
) -> None:
    """Write a small working project of your own: a probe, a task and an experiment."""
    from lakeml.workbench.projects import create

    create(name, module)
    conf = shlex.quote(str(name / name.name / "conf"))
    print(f"Wrote {name}. Try: lakeml run experiment={name.name} --config-dir {conf}")


def notebooks(folder: Path) -> None:
    """Copy the notebooks into a folder. One that is there already is left as it is."""
    for source in sorted((PACKAGE / "notebooks").glob("*.ipynb")):
        if (path := folder / source.name).exists():
            print(f"Kept {path}")
        else:
            write_text(path, source.read_text("utf-8"))
            print(f"Wrote {path}")
