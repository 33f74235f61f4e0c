"""The commands that run an experiment, record a trace, and train a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from lakeml.config.schema import Config
    from lakeml.data.datasets import Dataset
    from lakeml.models.model import Model

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Config keys to set, or configs to choose."),
]
ConfigDir = Annotated[
    Path | None, typer.Option(exists=True, file_okay=False, help="A conf folder of your own.")
]
RECORDING_KEYS = ("workload", "tuning", "probe.buffer_mib", "probe.sample_rate")
TRAINING_KEYS = ("task", "model", "quantize", "init")


def compose_for(
    command: str, overrides: list[str] | None, config_dir: Path | None, *unused: str
) -> "Config":
    """Compose a command's config, and refuse an override of a key that it does not read."""
    from lakeml.config.loading import compose
    from lakeml.config.overrides import refuse

    config = compose(overrides or [], config_dir)
    refuse(config, [*unused, "seeds", "test_trace"], f"`lakeml {command}` does not read it")
    if config.target.name != "guest":
        refuse(config, ["guest"], f"the target is {config.target.name}, and not guest")
    return config


def dataset_for(config: "Config") -> "Dataset":
    """Return the dataset of a config's task and trace, with its probe's history if it has one."""
    from lakeml.config.loading import located, need
    from lakeml.data.datasets import compact_dataset

    with located(config.probe_file):
        return compact_dataset(need(config.trace, "trace"), need(config.task, "task"), config.probe)


def run(context: typer.Context) -> None:
    """Run an experiment, and write its results and its report into a run folder.

    Give experiment=NAME, then any KEY=VALUE overrides. Hydra's flags work too: -m runs a sweep.
    """
    from lakeml.lab.launch import launch

    launch(context.args)


def collect(overrides: Overrides = None, config_dir: ConfigDir = None) -> None:
    """Record a trace of the kernel while a workload runs.

    Give probe=NAME workload=NAME out=T.parquet, and target= for a kernel other than a guest's.
    """
    from lakeml.collect.precheck import connect_checked
    from lakeml.collect.recorder import record
    from lakeml.config.loading import need
    from lakeml.system.files import check_writable

    config = compose_for("collect", overrides, config_dir, *TRAINING_KEYS)
    need(config.probe, "probe")
    need(config.workload, "workload")
    out = Path(need(config.out, "out"))
    check_writable(out, inputs=[config.trace] if config.trace else [])
    with connect_checked(config) as kernel:
        record(kernel, config, out)


def _test_scores(model: "Model", data: "Dataset") -> str:
    """Format the scores of the quantized and the float model, or a bandit's estimates."""
    from lakeml.models import scoring
    from lakeml.models.estimate_table import format_estimates
    from lakeml.ui.tables import format_table, with_unit

    if data.is_bandit:
        return format_estimates(model.provenance["off_policy"])
    rows: list[list[str]] = []
    for name, predict in ((model.precision, model.predict), ("float", model.predict_float)):
        scores = scoring.score_split(data, predict)
        rows.append([name, *(f"{value:.4f}" for value in scores.values())])
    header = (with_unit(metric, scoring.metric_unit(metric)) for metric in scores)
    return format_table([[f"{len(data.test):,} test rows", *header], *rows])


def train(overrides: Overrides = None, config_dir: ConfigDir = None) -> None:
    """Train a model on a trace, quantize it, and print its scores on the test rows.

    Give task=NAME trace=T.parquet out=M.safetensors. init=OLD.safetensors continues from a model.
    probe=NEW.yaml computes another history or label from the same trace.
    """
    from lakeml.config.loading import need
    from lakeml.models.model import load_model
    from lakeml.system.files import check_writable

    config = compose_for("train", overrides, config_dir, "target", "guest", *RECORDING_KEYS)
    need(config.task, "task")
    trace = need(config.trace, "trace")
    check_writable(out := need(config.out, "out"), inputs=[trace])
    init = load_model(config.init) if config.init else None
    data = dataset_for(config)

    from lakeml.models import training

    model = training.train(data, config.model, config.quantize, config.seed, init)
    model.save(out)
    print(_test_scores(model, data))
    print(f"Wrote model {model.id} to {out}")
