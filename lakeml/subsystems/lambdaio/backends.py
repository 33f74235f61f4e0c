"""Runs the comparisons of experiment=sbpf, in the simulator or on a live kernel.

Both take all cases at once, because a live run does them in one process, whose start is slow.
"""

import hashlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from lakeml import lab
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.runner.wire import Frame
from lakeml.subsystems.lambdaio import abi, compiler, costs, modes, policies
from lakeml.subsystems.lambdaio.applications import Application, generate
from lakeml.subsystems.lambdaio.params import MODES, Case, SbpfConfig, Stream, StreamResult
from lakeml.subsystems.lambdaio.plan import Comparison, Outcomes
from lakeml.subsystems.lambdaio.simulator import Simulation
from lakeml.system.files import cache_dir, temporary_folder
from lakeml.target.folders import open_folder
from lakeml.target.standins import Standin, standin_slowdown

__all__ = ["run_live", "simulate"]

# The sizes of the file and of a request when a mode's output is checked.
_CHECKED_SIZE, _CHECKED_BUFFER = 2 << 20, 128 << 10
_SPARE_MIB = 64


def _stage(app: Application, folder: Path, data_folder: str | Path) -> modes.StagedApp:
    """Write an application's program and data into ``folder``, for any process to load."""
    image, source = folder / f"{app.name}.sbpf", folder / f"{app.name}.data"
    image.write_bytes(costs.image_of(app))
    source.write_bytes(app.data)
    constants = {name: value.hex() for name, value in app.constants.items()}
    paths = str(image), str(compiler.bundled(app.name)[1]), str(source), f"{data_folder}/{app.name}"
    return modes.StagedApp(*paths, constants, app.output_ratio, app.pages)


def _output_cases(options: SbpfConfig) -> list[Case]:
    """List a small case for each application and mode, on a file with unflushed writes."""
    settings = ("dirty", _CHECKED_SIZE, _CHECKED_BUFFER, 2, abi.PERIOD, abi.LENGTH)
    streams = (Stream(name, mode, *settings) for name in options.programs for mode in MODES)
    return [Case((stream,), options.drive.speed) for stream in streams]


def _check_outputs(
    results: lab.Results, apps: Mapping[str, Application], outcomes: Outcomes, source: str
) -> None:
    """Raise unless every output equals NumPy's, and add the metric ``identical_output``."""

    @cache
    def expected_digest(name: str, size: int, buffer: int) -> str:
        inputs = (bytes(apps[name].input(offset, buffer)) for offset in range(0, size, buffer))
        return hashlib.sha256(b"".join(map(apps[name].expected_output, inputs))).hexdigest()

    checked = []
    for case, outcome in outcomes.items():
        for stream, (*_, digest) in zip(case.streams, outcome, strict=True):
            name, mode = stream.application, stream.policy
            if digest and digest != expected_digest(name, stream.size, stream.buffer):
                raise LakemlError(f"{name} gave a wrong output in mode {mode}: this is a bug")
            checked += [(name, mode)] if digest else []
    for name, mode in dict.fromkeys(checked):
        results.add(name, mode, {"identical_output": 1}, "fraction", source)


def simulate(
    results: lab.Results, options: SbpfConfig, plan: Sequence[Comparison], model: Model, seed: int
) -> None:
    """Simulate the planned comparisons, with ``model`` as the policy lakeml, and add the metrics.

    Every mode first runs for real on a sample, to check its output and to measure its CPU time.
    """
    size, drive, staged, cpu_times = options.sample_mib << 20, options.drive, {}, {}
    apps = {name: generate(name, size, seed) for name in options.programs}
    (parent := Path(options.folder or cache_dir())).mkdir(parents=True, exist_ok=True)
    with temporary_folder(parent) as folder, lab.step("Running each mode on a sample"):
        for name, app in apps.items():
            staged[name] = _stage(app, folder, folder)
            staged[name].fill(size)
            cpu_times[name] = costs.measure(app, size, Path(staged[name].path))
        outcomes = {
            case: modes.run_case(case, staged, target="none", drive=drive)
            for case in _output_cases(options)
        }
    _check_outputs(results, apps, outcomes, lab.source_of(None))

    decide, inference_s = policies.decider(model), policies.inference_seconds(model)
    cache_bytes = options.cache_share * options.sizes(live=False)[0]
    with lab.step(f"Simulating {len(plan)} comparisons, seed {seed}") as show:
        for done, comparison in enumerate(plan, 1):
            for case in comparison.cases():
                hardware = replace(drive, speed=case.speed), options.host_cores
                simulation = Simulation(*hardware, decide, inference_s)
                outcomes[case] = simulation.run(case.streams, cpu_times, cache_bytes, seed)
            comparison.add_metrics(results, outcomes, lab.SIMULATED)
            show(f"{done} done")


def _execute(kernel: lab.Kernel, job: Path, title: str) -> list[list[StreamResult]]:
    """Run the cases of a job file as root on the target, and return the results of each."""
    output = {"stdout": b"", "stderr": b""}
    with lab.step(title) as show, open(os.devnull) as no_input:

        def on_output(frame: Frame) -> None:
            output[frame.kind] += frame.payload
            show(f"{len(output['stdout'].splitlines())} done")

        argv = [sys.executable, "-P", "-m", modes.__name__, str(job)]
        if kernel.programs.execute(argv, on_output, no_input.fileno()):
            message = output["stderr"].decode(errors="replace").strip().removeprefix("lakeml: ")
            raise LakemlError(message or "the applications were killed: is there enough memory?")
    lines = map(json.loads, output["stdout"].splitlines())
    return [[StreamResult(*fields) for fields in line] for line in lines]


def run_live(
    kernel: lab.Kernel,
    results: lab.Results,
    options: SbpfConfig,
    plan: Sequence[Comparison],
    model: Model,
    seed: int,
) -> None:
    """Run the planned comparisons on a kernel, with ``model`` in its slot, and add the metrics."""
    kernel.programs.check_has_lakeml("this experiment")
    cases = _output_cases(options) + [case for comparison in plan for case in comparison.cases()]
    size, drive = max(stream.size for case in cases for stream in case.streams), options.drive
    apps = {name: generate(name, size, seed) for name in options.programs}
    slowdown = options.slowdown or (1 if options.folder else standin_slowdown(kernel))
    rates = {"media_gbps": drive.media_gbps / slowdown, "link_gbps": drive.link_gbps / slowdown}
    steady_mbps = (round(1000 * drive.media_gbps), round(1000 * drive.link_gbps))
    disk = Standin(int(1.1 * len(apps) * size / 2**20) + _SPARE_MIB, seed, slowdown, steady_mbps)
    cache_dir().mkdir(parents=True, exist_ok=True)
    with (
        # The job sets the mode for each case, and the session turns the hook off at the end.
        lab.hook_session(kernel, abi.SLOT, model, mode="enforce", guard=False),
        open_folder(kernel, options.folder, disk, "ext4") as (data_folder, _),
        temporary_folder(cache_dir()) as folder,
    ):
        job = {
            "apps": {name: vars(_stage(app, folder, data_folder)) for name, app in apps.items()},
            "cases": [(list(map(asdict, case.streams)), case.speed) for case in cases],
            "drive": asdict(drive) | rates,
            "size": size,
            "folder": data_folder,
            "standin": not options.folder,
        }
        (folder / "job.json").write_text(json.dumps(job))
        finished = _execute(kernel, folder / "job.json", f"Running {len(cases)} cases, seed {seed}")
    outcomes = dict(zip(cases, finished, strict=True))
    # The device is a stand-in even if the disk is real.
    source = lab.source_of(kernel, standin=True)
    _check_outputs(results, apps, outcomes, source)
    for comparison in plan:
        comparison.add_metrics(results, outcomes, source)
