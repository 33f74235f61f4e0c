"""The commands that work on many runs, traces or models, and that start a project."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from lakeml.cli.files import ModelFile
from lakeml.cli.research import RECORDING_KEYS, ConfigDir, Overrides, compose_for, dataset_for
from lakeml.errors import LakemlError
from lakeml.system.files import PACKAGE, write_text
from lakeml.ui.tables import format_frame, format_table

Out = Annotated[
    Path | None, typer.Option("--out", "-o", help="The folder to write. By default, one in runs/.")
]
Names = Annotated[list[str] | None, typer.Option(help="Show only this one. It may be repeated.")]
_GROUPS = ("experiment", "probe", "workload", "task", "model")


def run_folder(out: str | Path | None, command: str) -> Path:
    """Return the folder that the user has named, or else a new one under runs/."""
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
    """Show the results of several runs in one table and one plot, with confidence intervals."""
    from lakeml.workbench.compare import compare

    chosen = {"metric": metric, "policy": policy, "workload": workload}
    table, report = compare(runs, run_folder(out, "compare"), chosen)
    print(f"{format_frame(table)}\n\nReport: {report}")


def evaluate(
    model: ModelFile,
    traces: Annotated[
        list[str], typer.Argument(help="Trace files, and any task=NAME or task.KEY=VALUE.")
    ],
    matrix: Annotated[
        bool, typer.Option("--matrix", help="Also retrain on each trace, and test on every one.")
    ] = False,
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Score on all rows, and not only the test rows.")
    ] = False,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="The seeds for --matrix.")] = 3,
    out: Out = None,
    config_dir: ConfigDir = None,
) -> None:
    """Score a saved model on other traces."""
    from lakeml.models.model import load_model
    from lakeml.workbench.evaluate import evaluate, task_of

    keys = [
        word for word in traces if word.startswith(("task=", "task.", "+task.")) and "=" in word
    ]
    paths = [Path(word) for word in traces if word not in keys]
    for path in (path for path in paths if "=" in path.name and not path.exists()):
        raise LakemlError(f"{path}: is not a file, and `lakeml evaluate` takes only a task's keys")
    if len(set(paths)) < 1 + matrix:
        raise LakemlError("--matrix needs two traces or more" if matrix else "name a trace")
    folder, loaded = _new_folder(out, "evaluate"), load_model(model)
    task = task_of(loaded, keys, config_dir)
    evaluate(loaded, task, paths, all_rows, range(seeds if matrix else 0), folder)


def tune(overrides: Overrides = None, config_dir: ConfigDir = None) -> None:
    """Search for the best model whose inference time is within a budget.

    Give task=NAME trace=T.parquet tune.budget_ns=N, and out=DIR to choose the folder.
    """
    from lakeml.config.loading import section
    from lakeml.runner.machine import processor
    from lakeml.target.connect import connect
    from lakeml.workbench.tune import Search, TuneConfig

    overrides = ["+tune=default", "target=none", *(overrides or [])]
    config = compose_for("tune", overrides, config_dir, "init", *RECORDING_KEYS)
    options, folder = section(config, "tune", TuneConfig), _new_folder(config.out, "tune")
    data = dataset_for(config)
    with connect(config.target.address, config.guest) as slots:
        search = Search(data, config, options, slots)
        if slots.kernel:
            slots.kernel.modules.load()
        search.run(folder)
    search.report(folder, slots.kernel.machine.source if slots.kernel else processor()[1])


def reproduce(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="The experiments to run (by default all), and any KEY=VALUE."),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Use less data and fewer seeds.")] = False,
    out: Out = None,
    config_dir: ConfigDir = None,
) -> None:
    """Run the experiments, and test the papers' claims against the results.

    Each KEY=VALUE goes to the experiments that use it. Run the same command again to resume.
    """
    from lakeml.workbench.reproduce import reproduce

    reproduce(names or [], quick, out or Path(f"runs/reproduce{'-quick' * quick}"), config_dir)


def list_(
    group: Annotated[str | None, typer.Argument(help=f"Only {', '.join(_GROUPS)}.")] = None,
    config_dir: ConfigDir = None,
) -> None:
    """List the experiments, probes, workloads, tasks and models, with a line on each."""
    from lakeml.config.loading import descriptions
    from lakeml.config.schema import check_names

    groups = [group.removesuffix("s")] if group else _GROUPS
    check_names("lakeml list", groups, _GROUPS)
    tables = []
    for kind in groups:
        described = descriptions(kind, config_dir).items()
        tables.append(format_table((f"{kind}={name}", text) for name, text in described))
    print("\n\n".join(tables))


def new(
    name: Annotated[Path, typer.Argument(help="The project's name, and its folder.")],
    module: Annotated[bool, typer.Option("--module", help="Add a kernel module.")] = False,
    bpf: Annotated[
        str | None,
        typer.Option(
            metavar="sched_ext|tcp",
            help="Write a BPF policy: a CPU scheduler, or a choice of TCP congestion control.",
        ),
    ] = None,
) -> None:
    """Create a small working project, with an experiment and a probe or a BPF policy."""
    from lakeml.workbench.projects import create

    create(name, module, bpf)
    conf = shlex.quote(str(name / name.name / "conf"))
    print(f"Wrote {name}. Try: lakeml run experiment={name.name} --config-dir {conf}")


def headers() -> None:
    """Print the folder that has lakeml.bpf.h, for the include path of your own BPF program."""
    print((PACKAGE / "kmod/uapi").resolve())


def notebooks(folder: Annotated[Path, typer.Argument(help="Where to put them.")]) -> None:
    """Copy the example notebooks into a folder. Files that exist there are kept."""
    for source in sorted((PACKAGE / "notebooks").glob("*.ipynb")):
        if (path := folder / source.name).exists():
            print(f"Kept {path}")
        else:
            write_text(path, source.read_text("utf-8"))
            print(f"Wrote {path}")
