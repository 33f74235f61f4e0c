"""Imports MLLB's CSV files: those of raw calls, and those of the features derived from them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lakeml.data.cells import Rows, Table
from lakeml.data.classify import plain_name
from lakeml.data.importing import Imported
from lakeml.data.kinds import Check, Kind, flags, negative
from lakeml.data.table import find_column
from lakeml.data.text import Text
from lakeml.errors import LakemlError

NAME = "mllb"
_MIGRATION_COST_NS = 500_000  # MLLB assumes the default.
_IDLE = ["cpu_idle", "cpu_not_idle", "cpu_newly_idle"]
_COPIED = [*_IDLE, "same_node", "prefer_src", "prefer_dst", "buddy_hot", "dst_len", "can_migrate"]
_SCALED = ["src_load", "dst_load", "delta_faults"]
PROCESSED = [*_COPIED, *_SCALED, "src_len", "src_non_pref_nr", "delta_hot", "extra_fails"]
_RAW = [*_COPIED, *_SCALED, "src_len", "ts", "src_preferred_len", "delta", "total_faults"]
_RAW += ["nr_fails", "cache_nice_tries", "throttled", "p_running"]
_OPTIONAL = ["curr_pid", "pid", "src_cpu", "dst_cpu", "imbalance", "src_numa_len"]
_OPTIONAL += ["test_aggressive", "pc_0", "pc_1"]
# Raw values get the sched probe's names, because MLLB reuses some of its own for the features.
_RENAMED = {
    "ts": "ts_ns",
    "delta": "delta_ns",
    "src_len": "src_rq_nr_running",
    "src_numa_len": "src_rq_nr_numa_running",
    "src_preferred_len": "src_rq_nr_preferred_running",
    "src_load": "src_rq_load_avg",
    "dst_load": "dst_rq_load_avg",
    "delta_faults": "fault_difference",
    "nr_fails": "sd_nr_balance_failed",
    "cache_nice_tries": "sd_cache_nice_tries",
    "can_migrate": "migration",
}


def _raw(rows: Rows, places: dict[str, int]) -> dict[str, object]:
    raw = {name: rows.integers(place) for name, place in places.items()}
    passed = (raw["throttled"] == 0) & (raw["p_running"] == 0) & (raw.get("test_aggressive") != 0)
    tests = {
        "src_non_pref_nr": raw["src_len"] > raw["src_preferred_len"],
        "delta_hot": raw["delta"] < _MIGRATION_COST_NS,
        "extra_fails": raw["nr_fails"] > raw["cache_nice_tries"],
        "judged": passed,
    }
    return {
        **{_RENAMED.get(name, name): values for name, values in raw.items()},
        "src_len": raw["src_len"] - 2,
        "src_load": raw["src_load"] / 1000,
        "dst_load": raw["dst_load"] / 1000,
        "delta_faults": raw["delta_faults"] / np.where(raw["total_faults"], raw["total_faults"], 1),
        **{name: values.astype(np.int64) for name, values in tests.items()},
    }


def _processed(rows: Rows, places: dict[str, int]) -> dict[str, object]:
    columns: dict[str, object] = {
        name: rows.floats(place) if name in _SCALED else rows.optional(place)
        for name, place in places.items()
    }
    columns["migration"] = columns.pop("can_migrate")
    return columns | {"judged": np.ones(len(rows), np.int64)}


def _tables(text: Text) -> Iterator[pa.Table]:
    table = Table(text, names=_IDLE)
    header = [plain_name(name) for name in table.header]
    needed, convert = (PROCESSED, _processed) if "delta_hot" in header else (_RAW, _raw)
    if absent := [name for name in needed if name not in header]:
        what = f"no column {', '.join(absent[:5])}" if header else "no header"
        raise LakemlError(
            f"{text.path}: has {what}: give MLLB's raw or processed CSV, with its header"
        )
    known = needed + (_OPTIONAL if needed is _RAW else [])
    places = {name: find_column(table, name) for name in header if name in known}
    for rows in table:
        yield rows.keep(convert(rows, places))


def read(text: Text) -> Imported:
    """Import either kind of file as a trace with MLLB's features."""
    return Imported(NAME, _tables(text))


KIND = Kind(
    [
        *negative(
            "delta_ns", "src_rq_nr_running", "dst_len", "src_load", "dst_load", "total_faults"
        ),
        *flags(*_IDLE, "same_node", "prefer_src", "prefer_dst", "buddy_hot", "migration"),
        *flags("src_non_pref_nr", "delta_hot", "extra_fails"),
        *flags("throttled", "p_running", "test_aggressive"),
        Check(
            "the CPU is not in exactly one idle state", _IDLE, lambda *s: abs(np.sum(s, 0) - 1) > 0
        ),
        Check("delta_faults is past the task's total", ["delta_faults"], lambda x: abs(x) > 1),
        Check("src_len is below that of an empty queue", ["src_len"], lambda count: count < -2),
        Check(
            "src_load is 0 with over 100 tasks waiting",
            ["src_load", "src_len"],
            lambda load, count: (load == 0) & (count > 100),
        ),
        Check(
            "more tasks prefer the source's node than prefer any",
            ["src_rq_nr_preferred_running", "src_rq_nr_numa_running"],
            np.greater,
        ),
        Check(
            "a throttled or running task was allowed to move",
            ["throttled", "p_running", "migration"],
            lambda throttled, running, moved: (throttled + running > 0) & (moved == 1),
        ),
    ]
)
