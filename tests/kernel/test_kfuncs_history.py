"""BPF programs read a probe's keyed history."""

from dataclasses import asdict

import pandas as pd
import pytest
import yaml
from bpf_cases import VALUES, Case, loaded_cases, need_kfuncs

from lakeml import features, lab
from lakeml.collect.capture import Capture
from lakeml.config.schema import ProbeConfig
from lakeml.kernel.abi import MISSING, Mode
from support import lakeml

pytestmark = [pytest.mark.kernel, pytest.mark.one_kernel]

FOUND, NEW_KEY, NOT_RUNNING, NO_KEY, NO_FIELD, BAD_SIZE, NO_OBJECT, BUSY = range(1, -7, -1)
KEYS = {
    Case.OF_TASK: "pid",
    Case.OF_INODE: "inode",
    Case.OF_ADDRESS: "space",
    Case.OF_NUMBER: "number",
}
FUNCTIONS = {"count": "count()", "gap": "since()", "mean": "average(size)"}
PAST = {
    "name": "past",
    "points": {
        "event": {
            "tracepoint": "raw_syscalls:sys_enter",
            "filter": f"regs.orig_ax == 9999 and regs.di == {Case.EVENT:d}",
            "fields": {
                "pid": "current.pid",
                "inode": "id(current.mm.exe_file.f_inode)",
                "space": "id(current.mm)",
                "number": "regs.si % 3",
                "size": "regs.si * regs.dx % 101",
            },
        },
        "freed": {"function": "__mmdrop", "fields": {"space": "id(mm)"}, "ends": ["space"]},
    },
    "history": {
        **{
            f"{key}_{name}": f"{key}.{FUNCTIONS[name]}"
            for key in KEYS.values()
            for name in FUNCTIONS
        },
        "total": "all.count()",
        "growth": "size - pid.last(size)",
    },
}


@pytest.mark.live_on("latest")
def test_a_program_reads_what_the_next_event_would_get_in_python(core, guest, compiled):
    need_kfuncs(core, guest)
    probe = ProbeConfig(**PAST)
    with loaded_cases(core, compiled) as cases, lab.keeping_history(core, probe) as session:
        capture = Capture(core, "past", session.table)
        capture.start(events=True)
        calls = [(case, 0, 37) for case in (*KEYS, Case.EVENT)]
        rows = pd.concat([cases.run(*calls, repeats=5) for _ in range(2)], ignore_index=True)
        events = capture.drain()
        assert session.counters().decisions == 0
    events = events[events["generation"] == 0].iloc[:, : session.table.program.columns_end]
    events = events.sort_values("ts_ns")
    own = events[events["point"] == "event"]
    assert len(own) == 10

    for index, read in rows[rows["case"] != Case.EVENT].iterrows():
        # The event that follows a read has the same keys. Replay it at the time of the read.
        ts_ns, *values = read[VALUES]
        imagined = own.iloc[[index // len(calls)]].assign(ts_ns=ts_ns)
        trace = pd.concat([events[events["ts_ns"] < ts_ns], imagined], ignore_index=True)
        trace.attrs = {"config": {"probe": asdict(probe)}}
        row, key = features(trace).iloc[-1], KEYS[read["case"]]
        count, gap, mean = (row[f"{key}_{name}"] for name in FUNCTIONS)
        assert values == [count, gap, round(1000 * mean), row["total"]]
        assert read["result"] == (FOUND if count else NEW_KEY)
    # The second process is a new task in a new address space, and runs the same file.
    assert rows["value_1"][25:29].tolist() == [0, 5, 0, 2]


def test_a_read_that_fails_says_why_and_gives_missing_values(core, guest, compiled, tmp_path):
    need_kfuncs(core, guest)
    (path := tmp_path / "past.yaml").write_text(yaml.safe_dump(PAST, sort_keys=False))
    failures = {
        Case.NO_KEY: NO_KEY,
        Case.OTHER_KEY: NO_FIELD,
        Case.NEEDS_EVENT: NO_FIELD,
        Case.NO_OBJECT: NO_OBJECT,
        Case.TOO_FEW: BAD_SIZE,
    }
    with loaded_cases(core, compiled, NESTED='"lakeml_history_add"') as cases:
        assert cases.results((Case.OF_TASK, 0, 0)) == [NOT_RUNNING]
        lakeml("keep-history", path)
        rows = cases.run(*((case, 0, 0) for case in failures))
        assert rows["result"].tolist() == list(failures.values())
        assert (rows["value_0"] == MISSING).all()

        assert cases.results((Case.EVENT, 0, 0), (Case.OF_TASK, 0, 0))[1] == FOUND
        assert cases.nested()[1] == BUSY
        core.slots.set_mode("past", Mode.OFF)
        assert cases.results((Case.OF_TASK, 0, 0)) == [NOT_RUNNING]
