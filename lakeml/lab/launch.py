"""Starts an experiment's script under Hydra, once or for each job of a sweep."""

import itertools
import os
import sys
import uuid
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from lakeml.collect.precheck import check_without_kernel
from lakeml.config import loading, projects
from lakeml.errors import LakemlError, reported
from lakeml.lab.run import Run
from lakeml.system.files import write_text


def _job(raw: DictConfig) -> None:
    """Run the experiment's script once, in the folder that Hydra has made for it."""
    job, sweep = HydraConfig.get(), None
    if job.mode == RunMode.MULTIRUN:
        sweep = Path(job.runtime.cwd, job.sweep.dir)
        if job.runtime.choices["hydra/launcher"] != "basic":
            # Parallel jobs cannot share the guest that `lakeml guest up` keeps running.
            os.environ["LAKEML_GUEST"] = f"job-{uuid.uuid4().hex}"
            # A cluster's process may have started elsewhere.
            os.chdir(job.runtime.cwd)
    config_dir = None
    for source in job.runtime.config_sources:
        if source.provider == "command-line":
            projects.make_importable(config_dir := Path(source.path))
    probe_file = loading.file_of("probe", job.runtime.choices.get("probe"), config_dir)
    config = loading.checked(raw, [*job.overrides.task, *job.overrides.hydra], probe_file)
    run = Run(config, Path(job.runtime.output_dir), sweep)
    # If the folder is reused and this run fails, the old results must not look like its own.
    for name in ("results.csv", "seeds.csv", "report.html"):
        if (old := run.folder / name).exists():
            old.replace(old.with_stem(f"{old.stem}.previous"))
    write_text(run.folder / "config.yaml", OmegaConf.to_yaml(raw, resolve=True))
    with loading.located_in(config):
        check_without_kernel(config.probe)
        import_module(run.experiment.script).run(run)


def _config_dir(flags: Sequence[str]) -> Path | None:
    """Return the folder that Hydra's flag --config-dir names, if it is given."""
    words = (word for flag in flags for word in flag.split("=", 1))
    pairs = itertools.pairwise(words)
    return next((Path(value) for flag, value in pairs if flag in ("--config-dir", "-cd")), None)


def launch(arguments: Sequence[str]) -> None:
    """Run an experiment. ``arguments`` are Hydra's overrides, and its flags such as -m."""
    if not any(argument.startswith(("experiment=", "--help", "-h")) for argument in arguments):
        names = ", ".join(loading.choices("experiment"))
        raise LakemlError(f"name an experiment: add experiment=NAME, one of {names}")
    sweeping = "-m" in arguments or "--multirun" in arguments
    # Hydra's parser wants the overrides in one run, with no flag among them.
    overrides = [word for word in arguments if "=" in word and not word.startswith("-")]
    flags = [word for word in arguments if word not in overrides]
    sys.argv[1:] = [*flags, *loading.literal(loading.with_files(overrides), sweeping)]
    # Without this variable Hydra prints a traceback of its own, and exits.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    failures: list[LakemlError | OSError] = []

    def single_job(raw: DictConfig) -> None:
        """Run the job, and defer its error so that Hydra does not print its own message first."""
        try:
            _job(raw)
        except (LakemlError, OSError) as error:
            failures.append(error)

    loading.check_folders(_config_dir(flags))
    with loading.explained(config_dir=_config_dir(flags)):
        hydra.main(str(loading.CONF), "config", version_base="1.3")(
            _job if sweeping else single_job
        )()
    if failures:
        raise failures[0]


def main(experiment: str) -> None:
    """Run an experiment with the overrides in ``sys.argv``, as `lakeml run` does."""
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    with reported("--debug" in sys.argv):
        launch([f"experiment={experiment}", *arguments])
