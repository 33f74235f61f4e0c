"""Processor times on this machine: of each way to run an application, and of the checks."""

import mmap
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from lakeml.subsystems.lambdaio import compiler, tpch
from lakeml.subsystems.lambdaio.abi import Checks
from lakeml.subsystems.lambdaio.applications import PAGE, Application
from lakeml.subsystems.lambdaio.machine import Machine
from lakeml.subsystems.lambdaio.modes import native_function
from lakeml.subsystems.lambdaio.program import read_program
from lakeml.subsystems.lambdaio.simulator import Cost

_CHUNK = 2 << 20
_PLACES, _REPEATS, _CHECKED_BYTES = 64, 5, 512 << 10
VARIANTS = {
    "unchecked": Checks.UNCHECKED,
    "loops": Checks.LOOPS,
    "helpers": Checks.HELPERS,
    "in-place": Checks.IN_PLACE,
    "lakeml": Checks.ALL,
}


def image_of(app: Application) -> bytes:
    return read_program(compiler.bundled(app.name)[0]).image(app.constants)


def _seconds(work: Callable[[], object]) -> float:
    started = time.thread_time()
    work()
    return time.thread_time() - started


def compute_times(app: Application, seed: int) -> dict[str, float]:
    """Nanoseconds for a byte of the file, under each variant of the checks.

    Where a loop lies in its cache line changes its time by more than the checks do, and the
    kernel's JIT puts code anywhere. So this is the mean over all 64 places of a median of runs.
    """
    image, rng, output = image_of(app), np.random.default_rng(seed), bytearray(_CHECKED_BYTES)
    times = np.zeros((_PLACES, _REPEATS, len(VARIANTS)))
    for place in range(_PLACES):
        machines = [Machine(image, checks, place) for checks in VARIANTS.values()]
        input = app.input(place % 4 * _CHECKED_BYTES, _CHECKED_BYTES)
        for row in times[place]:
            for index in rng.permutation(len(machines)):
                row[index] = machines[index].run(output, input).compute_ns
    means = np.median(times, axis=1).mean(axis=0) / _CHECKED_BYTES
    return dict(zip(VARIANTS, means.tolist(), strict=True))


def _moving(path: Path, offsets: range) -> tuple[np.ndarray, np.ndarray]:
    """What it takes to copy each chunk out of the page cache, and to map it."""
    buffer = bytearray(b"\1" * _CHUNK)

    def touch(offset: int) -> None:
        with mmap.mmap(file.fileno(), _CHUNK, access=mmap.ACCESS_READ, offset=offset) as mapping:
            mapping[::PAGE]

    with path.open("rb") as file:
        copies = [_seconds(partial(os.preadv, file.fileno(), [buffer], at)) for at in offsets]
        return np.array(copies), np.array([_seconds(partial(touch, at)) for at in offsets])


def measure(app: Application, size: int, path: Path) -> Cost:
    """``path`` is a cached file of that size."""
    offsets, image = range(0, size - _CHUNK + 1, _CHUNK), image_of(app)
    inputs, output = [app.input(at, _CHUNK) for at in offsets], bytearray(b"\1" * _CHUNK)
    native = native_function(str(compiler.bundled(app.name)[1]), app.constants)
    machines = [Machine(image, shift=11 * index % 64) for index in range(len(inputs))]
    runs = [machine.run(output, input) for machine, input in zip(machines, inputs, strict=True)]
    jit = np.array([run.compute_ns / 1e9 for run in runs])
    compiled = np.array([_seconds(partial(native, output, input)) for input in inputs])
    copying, mapping = _moving(path, offsets)

    host = {"buffered": compiled + copying, "direct": compiled, "mmap": compiled + mapping}
    host["kernel"] = jit + (copying if app.pages else mapping)
    after = 0.0
    if app.name == tpch.NAME:
        in_pandas = [_seconds(partial(tpch.filtered, bytes(input))) for input in inputs]
        host["pandas"] = copying + np.array(in_pandas)
        after = _seconds(partial(tpch.revenue, app.answer(app.data))) / size
    moved = sum(map(len, inputs)) if app.pages else sum(run.r0 for run in runs)
    rates = {name: (times / _CHUNK).tolist() for name, times in host.items()}
    return Cost(
        rates, (jit / _CHUNK).tolist(), moved / _CHUNK / len(inputs), bool(app.pages), after
    )
