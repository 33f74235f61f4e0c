from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")]
ConfigDir = Annotated[
    Path | None, typer.Option(exists=True, file_okay=False, help="A conf folder of your own.")
]


def run(context: typer.Context) -> None:
    """Run an experiment: experiment=NAME [KEY=VALUE]... Hydra's flags, such as -m, work too."""
    from lakeml.lab.launch import launch

    launch(context.args)


def collect(overrides: Overrides = None, config_dir: ConfigDir = None) -> None:
    """Record a trace: probe=NAME workload=NAME out=T.parquet [target=...]"""
    from lakeml.collect.recorder import record
    from lakeml.config.loading import compose, need
    from lakeml.system.files import check_writable
    from lakeml.target.connect import connect_configured

    config = compose(overrides or [], config_dir)
    need(config.probe, "probe")
    need(config.workload, "workload")
    out = Path(need(config.out, "out"))
    check_writable(out, inputs=[config.trace] if config.trace else [])
    with connect_configured(config) as kernel:
        record(kernel, config, out)


def train(overrides: Overrides = None, config_dir: ConfigDir = None) -> None:
    """Train and quantize: task=NAME trace=T.parquet out=M.safetensors [init=OLD.safetensors]"""
    from lakeml.config.loading import compose, need
    from lakeml.data.datasets import compact_dataset
    from lakeml.models.model import load_model
    from lakeml.system.files import check_writable
    from lakeml.ui.tables import format_table

    config = compose(overrides or [], config_dir)
    task, trace = need(config.task, "task"), need(config.trace, "trace")
    out = need(config.out, "out")
    check_writable(out, inputs=[trace])
    init = load_model(config.init) if config.init else None
    data = compact_dataset(trace, task)

    from lakeml.models import baselines, training

    model = training.train(data, config.model, config.quantize, config.seed, init)
    model.save(out)
    rows: list[list[str]] = []
    for name, decide in ((model.precision, model.predict), ("float", model.predict_float)):
        metrics = baselines.classification_metrics(data.test.y, data.test.predict_in_chunks(decide))
        rows.append([name, *(f"{value:.4f}" for value in metrics.values())])
    print(format_table([[f"{len(data.test):,} test rows", *metrics], *rows]))
    print(f"Wrote model {model.id} to {out}")
