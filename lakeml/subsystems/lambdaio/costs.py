"""Measures CPU times on this machine: of each mode of an application, and of the safety checks."""

import mmap
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from lakeml import lab
from lakeml.subsystems.lambdaio import compiler, tpch
from lakeml.subsystems.lambdaio.abi import Checks
from lakeml.subsystems.lambdaio.applications import PAGE, Application, generate
from lakeml.subsystems.lambdaio.machine import Machine
from lakeml.subsystems.lambdaio.modes import native_function
from lakeml.subsystems.lambdaio.program import read_program
from lakeml.subsystems.lambdaio.simulator import Cost

__all__ = ["add_check_overheads"]

_CHUNK = 2 << 20
_ALIGNMENTS, _REPEATS, _CHECKED_BYTES = 64, 5, 512 << 10
_VARIANTS = {
    "unchecked": Checks.UNCHECKED,
    "loops": Checks.LOOPS,
    "helpers": Checks.HELPERS,
    "in-place": Checks.IN_PLACE,
    "lakeml": Checks.ALL,
}


def image_of(app: Application) -> bytes:
    """Return the sBPF image of an application's program, with its constants set."""
    return read_program(compiler.bundled(app.name)[0]).image(app.constants)


def _cpu_time(work: Callable[[], object]) -> float:
    started = time.thread_time()
    work()
    return time.thread_time() - started


def _compute_times(app: Application, seed: int) -> dict[str, float]:
    """Return the compute time per byte of the file in ns, for each variant of the checks.

    A loop's alignment in its cache line changes its time by more than the checks do, and the
    kernel's JIT does not align code. So this is the mean over all 64 alignments of a median.
    """
    image, rng, output = image_of(app), np.random.default_rng(seed), bytearray(_CHECKED_BYTES)
    times = np.zeros((_ALIGNMENTS, _REPEATS, len(_VARIANTS)))
    for shift in range(_ALIGNMENTS):
        machines = [Machine(image, checks, shift) for checks in _VARIANTS.values()]
        input = app.input(shift % 4 * _CHECKED_BYTES, _CHECKED_BYTES)
        for row in times[shift]:
            for index in rng.permutation(len(machines)):
                row[index] = machines[index].run(output, input).compute_ns
    means = np.median(times, axis=1).mean(axis=0) / _CHECKED_BYTES
    return dict(zip(_VARIANTS, means.tolist(), strict=True))


def add_check_overheads(results: lab.Results, applications: Sequence[str], seed: int) -> None:
    """Time the applications under each variant of the safety checks, and add the metrics."""
    for name in applications:
        with lab.step(f"Timing the safety checks in {name}"):
            times = _compute_times(generate(name, 4 * _CHECKED_BYTES, seed), seed)
        for variant, ns in times.items():
            values = [lab.Metric("compute_time", ns, "ns/byte")]
            if variant != "unchecked":
                values += lab.metrics("ratio", check_overhead=ns / times["unchecked"] - 1)
            results.add_metrics(name, variant, values, lab.source_of(None))


def _copy_and_map_times(path: Path, offsets: range) -> tuple[np.ndarray, np.ndarray]:
    """Return the CPU times to copy each chunk out of the page cache, and to map it."""
    buffer = bytearray(b"\1" * _CHUNK)

    def touch(offset: int) -> None:
        with mmap.mmap(file.fileno(), _CHUNK, access=mmap.ACCESS_READ, offset=offset) as mapping:
            mapping[::PAGE]

    with path.open("rb") as file:
        copies = [_cpu_time(partial(os.preadv, file.fileno(), [buffer], at)) for at in offsets]
        return np.array(copies), np.array([_cpu_time(partial(touch, at)) for at in offsets])


def measure(app: Application, size: int, path: Path) -> Cost:
    """Measure an application's CPU times for the simulator, on a cached file of ``size`` bytes."""
    offsets, image = range(0, size - _CHUNK + 1, _CHUNK), image_of(app)
    inputs, output = [app.input(at, _CHUNK) for at in offsets], bytearray(b"\1" * _CHUNK)
    native = native_function(str(compiler.bundled(app.name)[1]), app.constants)
    machines = [Machine(image, shift=11 * index % 64) for index in range(len(inputs))]
    runs = [machine.run(output, input) for machine, input in zip(machines, inputs, strict=True)]
    jit = np.array([run.compute_ns / 1e9 for run in runs])
    compiled = np.array([_cpu_time(partial(native, output, input)) for input in inputs])
    copying, mapping = _copy_and_map_times(path, offsets)

    host = {"buffered": compiled + copying, "direct": compiled, "mmap": compiled + mapping}
    host["kernel"] = jit + (copying if app.pages else mapping)
    after = 0.0
    if app.name == tpch.NAME:
        in_pandas = [_cpu_time(partial(tpch.filtered, bytes(input))) for input in inputs]
        host["pandas"] = copying + np.array(in_pandas)
        after = _cpu_time(partial(tpch.revenue, app.expected_output(app.data))) / size
    link_bytes = sum(map(len, inputs)) if app.pages else sum(run.r0 for run in runs)
    rates = {name: (times / _CHUNK).tolist() for name, times in host.items()}
    link_ratio = link_bytes / _CHUNK / len(inputs)
    return Cost(rates, (jit / _CHUNK).tolist(), link_ratio, bool(app.pages), after)
