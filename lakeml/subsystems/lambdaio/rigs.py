"""The two ways to run cases: on the simulator's clock, and on a kernel's."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.live.session import reserve_slot
from lakeml.models.model import Model
from lakeml.runner.wire import Frame
from lakeml.subsystems.lambdaio import abi, compiler, costs, learning, modes
from lakeml.subsystems.lambdaio.applications import Application, make
from lakeml.subsystems.lambdaio.params import MODES, Case, Finished, SbpfConfig, Stream
from lakeml.subsystems.lambdaio.simulator import Simulation
from lakeml.system.files import cache_dir, temporary_folder
from lakeml.target.folders import open_folder
from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin, standin_slowdown, standin_source
from lakeml.ui.progress import step

_COMPARED_REQUESTS, _COMPARED_BUFFER = 16, 128 << 10
_SPARE_MIB = 64


def _stage(app: Application, folder: Path, files: str) -> modes.Staged:
    image, source = folder / f"{app.name}.sbpf", folder / f"{app.name}.data"
    image.write_bytes(costs.image_of(app))
    source.write_bytes(app.data)
    constants = {name: value.hex() for name, value in app.constants.items()}
    library, path = str(compiler.bundled(app.name)[1]), f"{files}/{app.name}"
    return modes.Staged(str(image), library, constants, str(source), app.out_share, app.pages, path)


def _comparisons(names: Sequence[str], options: SbpfConfig) -> list[Case]:
    sizes = (_COMPARED_REQUESTS * _COMPARED_BUFFER, _COMPARED_BUFFER)
    return [
        Case((Stream(name, mode, "dirty", *sizes, 2, abi.PERIOD, abi.LENGTH),), options.drive.speed)
        for name in names
        for mode in MODES
    ]


class _Answers:
    """Whether each mode's output is NumPy's, in every run that has one."""

    def __init__(self, apps: dict[str, Application]) -> None:
        self._apps = apps
        self._digests: dict[tuple[str, int, int], str] = {}
        self.right: dict[tuple[str, str], bool] = {}

    def check(self, case: Case, outcomes: Sequence[Finished]) -> None:
        for stream, outcome in zip(case.streams, outcomes, strict=True):
            name, size, buffer = key = stream.application, stream.size, stream.buffer
            if not outcome.digest:
                continue
            if key not in self._digests:
                app = self._apps[name]
                parts = (app.answer(bytes(app.input(at, buffer))) for at in range(0, size, buffer))
                self._digests[key] = hashlib.sha256(b"".join(parts)).hexdigest()
            so_far = self.right.get((name, stream.policy), True)
            self.right[name, stream.policy] = so_far and outcome.digest == self._digests[key]


@contextmanager
def _scratch(parent: str | Path) -> Iterator[Path]:
    Path(parent).mkdir(parents=True, exist_ok=True)
    with temporary_folder(parent) as folder:
        yield folder


class Rig:
    source = "simulated"

    def __init__(self, options: SbpfConfig, names: Sequence[str], size: int, seed: int) -> None:
        self._options, self._seed = options, seed
        self._size = max(size, _COMPARED_REQUESTS * _COMPARED_BUFFER)
        self.apps = {name: make(name, self._size, seed) for name in names}
        self.answers = _Answers(self.apps)

    def run(self, cases: Sequence[Case], model: Model) -> list[list[Finished]]:
        raise NotImplementedError


class Simulated(Rig):
    """Every mode runs for real on a sample, for its output and its processor time."""

    def __init__(self, options: SbpfConfig, names: Sequence[str], seed: int) -> None:
        super().__init__(options, names, options.sample_mib << 20, seed)
        self._costs = {}
        with (
            _scratch(options.folder or cache_dir()) as folder,
            step("Running each mode on a sample"),
        ):
            staged = {name: _stage(app, folder, str(folder)) for name, app in self.apps.items()}
            for name, app in self.apps.items():
                staged[name].fill(self._size)
                self._costs[name] = costs.measure(app, self._size, Path(staged[name].path))
            for case in _comparisons(names, options):
                outcomes = modes.run_case(case, staged, target="none", drive=options.drive)
                self.answers.check(case, outcomes)

    def run(self, cases: Sequence[Case], model: Model) -> list[list[Finished]]:
        options, decide, outcomes = self._options, learning.decider(model), []
        cache_bytes = options.cache_share * options.sizes(live=False)[0]
        with step(f"Simulating {len(cases)} cases, seed {self._seed}") as show:
            for case in cases:
                drive = replace(options.drive, speed=case.speed)
                simulation = Simulation(drive, options.host_cores, decide)
                outcomes.append(simulation.run(case.streams, self._costs, cache_bytes, self._seed))
                show(f"{len(outcomes)} done")
        return outcomes


class Live(Rig):
    def __init__(
        self, options: SbpfConfig, names: Sequence[str], size: int, seed: int, kernel: Kernel
    ) -> None:
        super().__init__(options, names, size, seed)
        kernel.programs.check_has_lakeml("this experiment")
        self._kernel = kernel
        # The device is a stand-in, whatever the disk is.
        self.source = standin_source(kernel)

    def _execute(self, job: Path, count: int) -> list[list[Finished]]:
        streams = {"stdout": b"", "stderr": b""}
        with step(f"Running {count} cases, seed {self._seed}") as show, open(os.devnull) as nothing:

            def heard(frame: Frame) -> None:
                streams[frame.kind] += frame.payload
                show(f"{len(streams['stdout'].splitlines())} done")

            argv = [sys.executable, "-P", "-m", modes.__name__, str(job)]
            if self._kernel.programs.execute(argv, heard, nothing.fileno()):
                said = streams["stderr"].decode(errors="replace").strip().removeprefix("lakeml: ")
                raise LakemlError(said or "the applications were killed: is there enough memory?")
        return [
            [Finished(**it) for it in json.loads(line)] for line in streams["stdout"].splitlines()
        ]

    def run(self, cases: Sequence[Case], model: Model) -> list[list[Finished]]:
        kernel, options, drive = self._kernel, self._options, self._options.drive
        kernel.modules.load("lakeml_lambda")
        reserve_slot(kernel, abi.SLOT)
        kernel.slots.borrow(abi.SLOT, model.image)
        kernel.slots.set_mode(abi.SLOT, Mode.OFF)
        slowdown = options.slowdown or (1 if options.folder else standin_slowdown(kernel))
        rates = {"media_gbps": drive.media_gbps / slowdown, "link_gbps": drive.link_gbps / slowdown}
        steady = (round(1000 * drive.media_gbps), round(1000 * drive.link_gbps))
        mib = int(1.1 * len(self.apps) * self._size / 2**20) + _SPARE_MIB
        standin = Standin(mib, self._seed, slowdown, steady)
        everything = [*_comparisons(list(self.apps), options), *cases]
        with (
            open_folder(kernel, options.folder, standin, "ext4") as (files, _),
            _scratch(cache_dir()) as folder,
        ):
            job = {
                "apps": {name: vars(_stage(app, folder, files)) for name, app in self.apps.items()},
                "cases": [(list(map(asdict, it.streams)), it.speed) for it in everything],
                "drive": asdict(drive) | rates,
                "size": self._size,
                "folder": files,
                "standin": not options.folder,
            }
            (folder / "job.json").write_text(json.dumps(job))
            outcomes = self._execute(folder / "job.json", len(everything))
        for case, outcome in zip(everything, outcomes, strict=True):
            self.answers.check(case, outcome)
        return outcomes[len(everything) - len(cases) :]
