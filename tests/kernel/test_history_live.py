"""Probes of events in a kernel: what bcc records, and what the module computes from the same."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

import lakeml
from lakeml.collect.capture import Capture
from lakeml.collect.recorder import record
from lakeml.collect.resolve import resolve_on
from lakeml.config import loading
from lakeml.config.schema import Config, ProbeConfig, WorkloadConfig
from lakeml.kernel.abi import Ioctl
from lakeml.live.session import hook_session
from support import above

pytestmark = pytest.mark.kernel

# Threads that read files, and talk over loopback, on all CPUs.
_BUSY = """
import fcntl, os, socket, struct, threading, time
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # Bring loopback up.
server = socket.create_server(("127.0.0.1", 0))
def work(number):
    for turn in range(6):
        with socket.create_connection(server.getsockname()) as near, server.accept()[0] as far:
            with open(f"/tmp/history-{number}-{turn % 2}", "w+b", 0) as file:
                for step in range(8):
                    near.send(b"x"); far.send(b"y"); os.pread(file.fileno(), 1 + step, 0)
                    time.sleep(0.002 * step)
threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
[thread.start() for thread in threads]; [thread.join() for thread in threads]
# However fast all that was, one file is read again at once, and one only after its deadline.
with open("/tmp/history-0-0", "rb", 0) as file:
    for pause in (0, 0, 0.15, 0):
        os.pread(file.fileno(), 1, 0); time.sleep(pause)
"""
# Three sites with four keys, a return, counters, and a label that mixes present and future.
MIXED = ProbeConfig(
    "mixed",
    points={
        "read": {
            "function": "vfs_read",
            "filter": "current.comm == 'python3' and file.f_inode.i_mode >> 12 == 8",
            "fields": {
                "pid": "current.pid",
                "comm": "current.comm",
                "cpu": "cpu()",
                "inode": "id(file.f_inode)",
                "bytes": "count",
                "size": "log2(count)",
                "switches": "counter('context_switches')",
                "cycles": "counter('cycles')",
            },
            "returned": {"took_ns": "duration_ns"},
        },
        "switch": {
            "tracepoint": "sched:sched_switch",
            "fields": {"pid": "prev.pid", "cpu": "cpu()"},
        },
        "close": {
            "function": "security_file_free",
            "fields": {"inode": "id(file.f_inode)"},
            "ends": ["inode"],
        },
    },
    history={
        "gap_ns": "pid.since(switch)",
        "mean_took_ns": "inode.mean(took_ns)",
        "largest": "all.max(bytes)",
        "switch_rate": "cpu.rate(switch, 10ms)",
        "new_switches": "switches - cpu.last(switches)",
    },
    label="inode.next(bytes) > bytes",
)


def probe_named(name):
    return MIXED if name == "mixed" else loading.load("probe", name, ProbeConfig)


def busy(kernel):
    return WorkloadConfig.running("busy", [kernel.python, "-IS", "-c", _BUSY])


def captured(kernel, probe, workload):
    """Return the events that a hook sees, the rows that it labels, and its counters."""
    program = resolve_on(kernel, probe).program
    with hook_session(kernel, probe, above(program.history_fields[0], 1000)) as session:
        capture = Capture(kernel, probe.name, session.table)
        capture.start(events=True)
        counters = session.measure(workload)
        rows = capture.drain()
    events = rows[rows["generation"] == 0].iloc[:, : program.columns_end]
    events.attrs = {"config": {"probe": asdict(probe)}}
    return events, rows[rows["generation"] != 0], counters


@pytest.mark.slow
@pytest.mark.debug_too
@pytest.mark.live_on("latest")
@pytest.mark.parametrize("name", ["file_reuse", "run_burst", "tcp_rtt", "mixed"])
def test_the_module_computes_the_features_and_labels_that_python_does(kernel, name):
    probe = probe_named(name)
    # On a slow host, no run of an emulated task is as short as run_burst's 100 µs.
    probe = replace(probe, label=probe.label.replace("100us", "2ms"))
    events, labelled, counters = captured(kernel, probe, busy(kernel))
    replayed = lakeml.features(events)
    assert len(replayed) == counters.calls > 100
    assert counters.scored + counters.missing + counters.abstained == len(labelled)
    assert not (counters.evicted or counters.no_room)

    # The module goes on after the last event, so it has seen a few more deadlines pass.
    end_ns = replayed.attrs["history"]["end_ns"]
    labelled = labelled[labelled["label_ns"] <= end_ns]
    replayed = replayed[replayed["label"].notna()]
    assert len(labelled) > 100 and labelled["label"].nunique() > 1
    columns = ["ts_ns", *replayed.attrs["history"]["fields"], "label", "label_ns", "previous_label"]
    ours, theirs = (
        rows[columns].astype("Float64").sort_values(columns, ignore_index=True)
        for rows in (labelled, replayed)
    )
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


@pytest.mark.slow
@pytest.mark.debug_too
@pytest.mark.live_on("latest")
def test_a_recording_has_every_point_in_order_of_time(kernel, tmp_path):
    info = record(kernel, Config(probe=MIXED, workload=busy(kernel)), tmp_path / "t.parquet")
    trace = lakeml.read_trace(tmp_path / "t.parquet")
    assert trace["ts_ns"].is_monotonic_increasing and info.lost < len(trace) / 100
    assert set(trace["point"]) == {"read", "read_return", "switch", "close"}

    reads = trace[trace["point"] == "read"]
    assert set(reads["comm"]) == {"python3"}
    assert (reads["bytes"] <= 8).sum() >= 4 * 6 * 8
    assert (reads["size"] == np.log2(reads["bytes"].astype(float)).astype(int)).all()
    assert reads.groupby("cpu")["switches"].is_monotonic_increasing.all()
    assert reads["switches"].nunique() > 10
    returns = trace[trace["point"] == "read_return"].merge(reads, on="call", suffixes=("", "_in"))
    assert len(returns) >= len(reads) - 4
    assert returns["took_ns"].between(1, returns["ts_ns"] - returns["ts_ns_in"] + 10**8).all()
    assert (lakeml.features(trace)["gap_ns"] > 0).any()


def test_a_flood_of_keys_is_evicted_and_counted(kernel):
    probe = replace(probe_named("run_burst"), table_size=7)
    events, _, counters = captured(kernel, probe, busy(kernel))
    assert events["pid"].nunique() > 7 and counters.evicted > 0
    assert lakeml.features(events).attrs["history"]["evicted"] == counters.evicted


def test_a_new_file_does_not_inherit_the_history_of_its_inode_number(kernel):
    probe = ProbeConfig(
        "reuse",
        "vfs_read",
        {"number": "file.f_inode.i_ino"},
        filter="count == 12345",
        history={"reads": "number.count()"},
        label="number.within(1s)",
    )
    kernel.programs.provide("mkfs.ext4")
    script = """cd /tmp; truncate -s 8M reuse.img; mkfs.ext4 -q reuse.img; mkdir -p reuse
        mount -o loop reuse.img reuse; trap 'umount reuse; rm reuse.img' EXIT
        for file in 1 2 3; do
            echo data > reuse/file; dd if=reuse/file of=/dev/null bs=12345; rm reuse/file
        done"""
    events, _, _ = captured(kernel, probe, WorkloadConfig("reuse", command=f"set -e; {script}"))
    assert events["number"].nunique() == 1
    assert lakeml.features(events)["reads"].tolist() == [0, 1] * 3


def test_history_outlasts_a_push_of_the_same_probe_and_no_other(kernel):
    probe = ProbeConfig(
        "kept", "vfs_read", filter="count == 12345", history={"reads": "all.count()"}, label="1"
    )
    read = ("dd", "if=/dev/zero", "of=/dev/null", "bs=12345", "count=2")
    with hook_session(kernel, probe, above("reads", 1), mode="shadow") as session:
        other = replace(probe, label="0")
        counts = []
        for pushed in (probe, probe, other):
            table = resolve_on(kernel, pushed)
            kernel.slots.borrow("kept", above("reads", 2).image, table.pack())
            capture = Capture(kernel, "kept", session.table)
            capture.start()
            kernel.programs.run(*read)
            counts += capture.drain()["reads"].tolist()
    assert counts == [0, 1, 2, 3, 0, 1]


def test_a_table_whose_point_cannot_be_attached_leaves_the_hook_off(kernel):
    table = resolve_on(kernel, MIXED)
    table.sites[2] = replace(table.sites[2], symbol="no_such_function")
    kernel.slots.ioctl(Ioctl.HOOK, "broken", b"vfs_read")
    kernel.slots.push("broken", above("bytes", 1).image, table.pack())
    with pytest.raises(lakeml.LakemlError, match="no function no_such_function"):
        kernel.slots.ioctl(Ioctl.MODE, "broken", arg=1)
    assert kernel.slots.status("broken").mode == "off"
