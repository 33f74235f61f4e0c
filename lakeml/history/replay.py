"""Runs a compiled history over arrays of events, with the C code that the module runs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError
from lakeml.history._native import ffi, lib
from lakeml.history.program import Program
from lakeml.history.table import EventTable

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Replayed:
    """The history fields and labels of the predicting events, and counts of what did not fit."""

    columns: dict[str, Ints]
    evicted: int
    unlabelled: int


def replay(
    program: Program, columns: Sequence[Ints], end_ns: int, wanted: Collection[str] | None = None
) -> Replayed:
    """Run the events, which must be in order of time. ``columns`` has the time and the type first.

    A missing value is abi.MISSING, here and in the result. The recording has lasted until
    ``end_ns``. ``wanted`` names the fields to return, which by default are all.
    """
    columns = [np.ascontiguousarray(column, np.int64) for column in columns]
    rows, predictions = len(columns[0]), np.count_nonzero(columns[1] == program.predicting)
    assert len(columns) == program.columns_end and {len(column) for column in columns} == {rows}
    names = [column.name for column in program.fields[program.columns_end :]]
    # Large arrays all start alike within a page. Unless staggered, their rows share one cache set.
    results = {
        name: np.empty(predictions + 24 * index, np.int64)[24 * index :]
        for index, name in enumerate(names)
        if wanted is None or name in wanted
    }
    table = np.frombuffer(EventTable.for_replay(program).pack(), np.int64).copy()
    inputs = [ffi.from_buffer("int64_t[]", column) for column in columns]
    outputs = [
        ffi.from_buffer("int64_t[]", results[name]) if name in results else ffi.NULL
        for name in names
    ]
    counts = ffi.new("struct replay_counts *")
    why = lib.replay(
        ffi.from_buffer(table), table.nbytes, inputs, rows, outputs, predictions, end_ns, counts
    )
    if why:
        raise LakemlError(f"cannot replay probe {program.probe.name}: {ffi.string(why).decode()}")
    return Replayed(results, counts.evicted, counts.unlabelled)
