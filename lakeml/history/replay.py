"""Runs a compiled history over arrays of events, with the C code that the module runs."""

from collections.abc import Sequence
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
    """The history fields and labels of the predicting events, and the counts of what did not fit."""

    columns: dict[str, Ints]
    evicted: int
    unlabelled: int


def replay(program: Program, columns: Sequence[Ints], end_ns: int) -> Replayed:
    """Run the events, which must be in order of time. ``columns`` has the time and the type first.

    A missing value is abi.MISSING, here and in the result. The recording has lasted until ``end_ns``.
    """
    columns = [np.ascontiguousarray(column, np.int64) for column in columns]
    rows, predictions = len(columns[0]), np.count_nonzero(columns[1] == program.predicting)
    assert len(columns) == program.columns_end and {len(column) for column in columns} == {rows}
    names = [column.name for column in program.fields[program.columns_end :]]
    results = [np.empty(predictions, np.int64) for _ in names]
    table = np.frombuffer(EventTable.for_replay(program).pack(), np.int64).copy()
    inputs, outputs = (
        [ffi.from_buffer("int64_t[]", array) for array in arrays] for arrays in (columns, results)
    )
    counts = ffi.new("struct replay_counts *")
    why = lib.replay(
        ffi.from_buffer(table), table.nbytes, inputs, rows, outputs, predictions, end_ns, counts
    )
    if why:
        raise LakemlError(f"cannot replay probe {program.probe.name}: {ffi.string(why).decode()}")
    return Replayed(dict(zip(names, results, strict=True)), counts.evicted, counts.unlabelled)
