"""Runs an experiment script under Hydra, and writes its run folder."""

import os
import platform
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, metadata
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from lakeml import config, projects
from lakeml.collect.recorder import record
from lakeml.collect.shared import record_once
from lakeml.errors import LakemlError, reported
from lakeml.files import write_text
from lakeml.report.page import Page
from lakeml.report.results import Results
from lakeml.report.runs import finish
from lakeml.schema import Config
from lakeml.target.connect import connect_configured
from lakeml.target.kernel import Kernel

_PACKAGES = ("lakeml-linux", "torch", "numpy", "pandas", "pyarrow", "scikit-learn", "hydra-core")


class Run:
    """What an experiment script's ``run`` function is given."""

    def __init__(self, settings: Config, folder: Path, sweep: Path | None = None) -> None:
        self._sweep = sweep
        self.config = settings
        self.folder = folder
        self.experiment = config.need(settings.experiment, "experiment")
        self.results = Results(self.experiment.name)
        self.seeds = range(settings.seed, settings.seed + settings.seeds)
        self.versions = {"python": platform.python_version()}
        self.versions |= {name: metadata.version(name) for name in _PACKAGES}

    @contextmanager
    def kernel(self) -> Iterator[Kernel | None]:
        """The target's kernel, or None with target=none. One boot serves the whole block."""
        if self.config.target.name == "none":
            yield None
            return
        with connect_configured(self.config) as kernel:
            self.versions["kernel"] = kernel.machine.release
            yield kernel

    def record(self, kernel: Kernel, path: Path, settings: Config | None = None) -> None:
        """Record a trace into this run's folder. The jobs of a sweep share one where they can."""
        settings = settings or self.config
        if self._sweep:
            name = str(path.relative_to(self.folder))
            record_once(kernel, settings, path, self._sweep / "traces", name)
        else:
            record(kernel, settings, path)

    def finish(
        self,
        page: Page,
        headline: Sequence[str],
        policies: Sequence[str] = (),
        workloads: Sequence[str] = (),
    ) -> None:
        """Write the results and the report, and print ``headline`` metrics: of all, or these."""
        shown = (headline, policies, workloads)
        finish(self.folder, self.results, page, *shown, seeds=[*self.seeds], versions=self.versions)


def _job(raw: DictConfig) -> None:
    job, sweep = HydraConfig.get(), None
    if job.mode == RunMode.MULTIRUN:
        sweep = Path(job.runtime.cwd, job.sweep.dir)
        if job.runtime.choices["hydra/launcher"] != "basic":
            # Jobs that run side by side cannot share the guest that is kept.
            os.environ["LAKEML_GUEST"] = f"job-{uuid.uuid4().hex}"
            # A cluster's process may have started elsewhere.
            os.chdir(job.runtime.cwd)
    for source in job.runtime.config_sources:
        if source.provider == "command-line":
            projects.make_importable(Path(source.path))
    run = Run(config.checked(raw), Path(job.runtime.output_dir), sweep)
    # In a folder that is used again, a run that fails must not pass for the one before it.
    for name in ("results.csv", "report.html"):
        if (old := run.folder / name).exists():
            old.replace(old.with_stem(f"{old.stem}.previous"))
    write_text(run.folder / "config.yaml", OmegaConf.to_yaml(raw, resolve=True))
    import_module(run.experiment.script).run(run)


def launch(arguments: Sequence[str]) -> None:
    """``arguments`` are Hydra's: overrides, and flags such as -m."""
    if not any(argument.startswith(("experiment=", "--help", "-h")) for argument in arguments):
        names = ", ".join(config.choices("experiment"))
        raise LakemlError(f"name an experiment: add experiment=NAME, one of {names}")
    sweeping = "-m" in arguments or "--multirun" in arguments
    # Hydra's parser wants the overrides in one run, with no flag among them.
    overrides = [each for each in arguments if "=" in each and not each.startswith("-")]
    flags = [each for each in arguments if each not in overrides]
    sys.argv[1:] = [*flags, *config.literal(config.with_files(overrides), sweeping)]
    # Without it Hydra prints a traceback of its own, and exits.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    failures: list[LakemlError | OSError] = []

    def alone(raw: DictConfig) -> None:
        """Hydra would put a line about which job failed before the error's own."""
        try:
            _job(raw)
        except (LakemlError, OSError) as error:
            failures.append(error)

    with config.composing():
        hydra.main(str(config.CONF), "config", version_base="1.3")(_job if sweeping else alone)()
    if failures:
        raise failures[0]


def main(experiment: str) -> None:
    """For `python experiments/NAME.py`."""
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    with reported("--debug" in sys.argv):
        launch([f"experiment={experiment}", *arguments])
