"""One run of an experiment: its config, seeds, target, models, results and folder."""

import math
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from lakeml.collect.precheck import connect_checked
from lakeml.collect.recorder import record
from lakeml.collect.shared import record_once
from lakeml.config import loading, overrides
from lakeml.config.schema import Config, ProbeConfig, TaskConfig, WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.models.model import Model, load_model
from lakeml.report.leads import Lead
from lakeml.report.page import Page
from lakeml.report.results import Results
from lakeml.report.runs import finish
from lakeml.target.kernel import Kernel

T = TypeVar("T")

_PACKAGES = ("lakeml-linux", "torch", "numpy", "pandas", "pyarrow", "scikit-learn", "hydra-core")


class Run:
    """What an experiment script's ``run`` function is given.

    Attributes:
        config: The checked config, with every override applied.
        folder: The run folder, for whatever the script writes.
        seeds: The seeds to repeat the experiment with, from the keys ``seed`` and ``seeds``.
        results: The metrics that become results.csv.
        versions: The versions of the software in use, which run.json records.
    """

    def __init__(self, config: Config, folder: Path, sweep_folder: Path | None = None) -> None:
        overrides.check_experiment_overrides(config)
        # A bad input file should not wait for a guest to boot.
        if config.init:
            load_model(config.init)
        if config.trace:
            Path(config.trace).stat()
        self.config = config
        self.folder = folder
        self.experiment = loading.need(config.experiment, "experiment")
        self.results = Results(self.experiment.name)
        self.seeds = range(config.seed, config.seed + config.seeds)
        self.versions = {"python": platform.python_version()}
        self.versions |= {name: metadata.version(name) for name in _PACKAGES}
        self._sweep_folder = sweep_folder
        # By name: the best model so far, after its rank.
        self._best: dict[str, tuple[tuple[float, float], Model]] = {}

    @property
    def task(self) -> TaskConfig:
        """The config's task. If it has none, the error lists the choices."""
        return loading.need(self.config.task, "task")

    @property
    def probe(self) -> ProbeConfig:
        """The config's probe. If it has none, the error lists the choices."""
        return loading.need(self.config.probe, "probe")

    @property
    def workload(self) -> WorkloadConfig:
        """The config's workload. If it has none, the error lists the choices."""
        return loading.need(self.config.workload, "workload")

    @property
    def has_kernel(self) -> bool:
        """Whether the target has a kernel, which every target but ``none`` does."""
        return self.config.target.name != "none"

    def params(self, section: str, kind: type[T]) -> T:
        """Return the config's keys ``section.*`` as an instance of your dataclass ``kind``."""
        return loading.section(self.config, section, kind)

    def refuse(self, *keys: str, because: str) -> None:
        """Raise if the command line sets one of these keys, which this run would ignore.

        Call it before any work, for what the list ``experiment.uses`` cannot express.
        """
        overrides.refuse(self.config, keys, because)

    @contextmanager
    def kernel(self) -> Iterator[Kernel | None]:
        """Connect to the target's kernel in a `with` block, or yield None with ``target=none``."""
        if not self.has_kernel:
            yield None
            return
        with self.required_kernel() as kernel:
            yield kernel

    @contextmanager
    def required_kernel(self) -> Iterator[Kernel]:
        """Connect to the target's kernel in a `with` block, and refuse ``target=none``."""
        if not self.has_kernel:
            raise LakemlError(
                f"experiment {self.experiment.name} needs a kernel: use target=guest, local or ssh"
            )
        with connect_checked(self.config) as kernel:
            self.versions["kernel"] = kernel.machine.release
            yield kernel

    def record(self, kernel: Kernel, path: Path, config: Config | None = None) -> None:
        """Record the probe under the workload, of the run's config or another, into the run folder.

        Jobs of a sweep that would make the same recording share one.
        """
        config = config or self.config
        if self._sweep_folder:
            name = str(path.relative_to(self.folder))
            record_once(kernel, config, path, self._sweep_folder / "traces", name)
        else:
            record(kernel, config, path)

    def save_model(self, model: Model, seed: int, name: str = "") -> None:
        """Save a seed's model, and keep track of the best one among the seeds.

        The run's main model goes to ``models/seedN.safetensors``, and the best one also to
        ``model.safetensors``. Other models have a name, and go to ``models/NAME-seedN.safetensors``
        and ``models/NAME.safetensors``.

        The best model has the highest ``provenance["validation"]["score"]``. Among equals, the
        lowest validation loss wins, and then the first seed. Test rows never take part.
        """
        stem = f"{name}-seed{seed}" if name else f"seed{seed}"
        model.save(self.folder / "models" / f"{stem}.safetensors")
        score = model.provenance.get("validation", {}).get("score", -math.inf)
        # NaN compares as neither better nor worse, so it would stay the best if it came first.
        score = -math.inf if math.isnan(score) else score
        rank = score, -model.provenance.get("training", {}).get("validation_loss", math.inf)
        if name not in self._best or rank > self._best[name][0]:
            self._best[name] = rank, model
            model.save(self.folder / f"{f'models/{name}' if name else 'model'}.safetensors")

    def best_model(self, name: str = "") -> Model:
        """Return the best of the models that have been trained or saved under this name."""
        if name not in self._best:
            raise LakemlError(
                f"this run has not trained {f'the model {name}' if name else 'a model'}"
            )
        return self._best[name][1]

    def finish(
        self,
        page: Page,
        headline: Sequence[str],
        policies: Sequence[str] = (),
        workloads: Sequence[str] = (),
        leads: Sequence[Lead | None] = (),
    ) -> None:
        """Write results.csv and the report, and print a table of the ``headline`` metrics.

        ``policies`` and ``workloads`` limit the printed table to those rows. ``leads`` are
        results of ``lab.lead``: the report opens with them, and they are printed under the table.
        """
        shown = (headline, policies, workloads, [lead for lead in leads if lead])
        finish(self.folder, self.results, page, *shown, seeds=[*self.seeds], versions=self.versions)
