"""A peer that is compiled to a shared library, and is timed from C."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lakeml.bench.stopwatch import TimingPlan
from lakeml.models.arrays import Floats, Ints
from lakeml.models.reference import decide
from lakeml.system.files import run_tool

NATIVE = Path(__file__).parent / "native"
_FLAGS = ("-O3", "-march=native", "-shared", "-fPIC", "-fno-semantic-interposition")


def compile_peer(library: Path, sources: Sequence[Path], inputs: int, outputs: int) -> None:
    """Build a peer with its stopwatch, for this CPU. The sources define ``peer_sums``."""
    flags = [*_FLAGS, "-Wl,-Bsymbolic", f"-I{NATIVE}", f"-DINPUTS={inputs}", f"-DOUTPUTS={outputs}"]
    files = [NATIVE / "peer_timing.c", *sources]
    run_tool("gcc", *flags, *files, "-lm", "-o", library, failure="its code does not compile")


class CompiledPeer:
    """A library from ``compile_peer``, with the rows to time and the forest's base scores."""

    def __init__(self, library: Path, rows: Floats, base: Floats, head: int) -> None:
        self._library = ctypes.CDLL(str(library))
        self._rows = np.array(rows, np.float64, order="C")
        self._rows.view(np.int64)[np.isnan(self._rows)] = -1
        self._base = np.ascontiguousarray(base, np.float64)
        self._head = head

    def _run(self, plan: TimingPlan) -> tuple[Ints, Floats]:
        """Return the time of each sample, and the scores of the last call."""
        scores, times = np.empty((plan.batch, len(self._base))), np.empty(plan.samples, np.int64)
        decisions, evict = np.empty(plan.batch, np.int64), np.zeros(plan.evict_kib << 10, np.uint8)
        arrays = (self._rows[plan.rows], self._base, scores, decisions, evict)
        sizes = (len(plan.rows), plan.batch, plan.calls, plan.samples, plan.evict_kib)
        # Every member of struct job is one word.
        job = np.array([*(array.ctypes.data for array in arrays), *sizes], np.uintp)
        self._library.peer_time(*(ctypes.c_void_p(part.ctypes.data) for part in (job, times)))
        return times, scores

    def time(self, plan: TimingPlan) -> Floats:
        """Return the nanoseconds of each sample."""
        return self._run(plan)[0].astype(np.float64)

    def decide(self, rows: Ints) -> np.ndarray:
        """Return the decisions for the rows with these indices."""
        return decide(self._head, self._run(TimingPlan(rows, batch=len(rows)))[1])
