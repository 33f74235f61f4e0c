"""`probe=pages`: the pages that one process touches, by its accessed bits or by its faults."""

import os
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from lakeml.collect.btf import Btf
from lakeml.collect.program import defines, prelude, process_filter, sample_threshold
from lakeml.collect.recorder import Source
from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig
from lakeml.deploy.registries import drain_from
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.live.session import reserve_slot
from lakeml.runner.wire import Frame
from lakeml.subsystems.tiering.accesses import PAGE_SHIFT
from lakeml.subsystems.tiering.params import SLOT, PagesConfig, TieringParameters
from lakeml.target.kernel import Kernel

_DRAIN_S = 0.5
_WRAPPERS = ("bash", "env", "nice", "nohup", "numactl", "sh", "sudo", "taskset", "time", "timeout")
_PROGRAM = """
struct record { s64 ts, pid, address, is_read; };
/* The first process that matches. */
BPF_ARRAY(followed, u64, 1);

int on_fault(struct pt_regs *ctx)
{
    struct record record = { 0, bpf_get_current_pid_tgid() >> 32, PT_REGS_PARM2(ctx) };
    u64 flags = PT_REGS_PARM3(ctx);
    int zero = 0;
    u64 *pid = followed.lookup(&zero);

    if (!pid || flags & NOT_ITS_OWN)
        return 0;
    if (!*pid && process_wanted())
        *pid = record.pid;
    if (*pid != record.pid || bpf_get_prandom_u32() > THRESHOLD)
        return 0;
    count(ENTERED);
    record.ts = bpf_ktime_get_ns();
    record.is_read = !(flags & IS_WRITE);
    count(records.ringbuf_output(&record, sizeof(record), BPF_RB_NO_WAKEUP) ? DROPPED : RECORDED);
    return 0;
}
"""
# Clearing the soft-dirty bits write-protects every page. $0 is the process, and $1 the seconds.
_REARM = """
exec 3<> <(:)
while read -rt "$1" -u 3 || :; do
    [[ $0 =~ ^[0-9]+$ ]] && pid=$0
    [[ $pid && -e /proc/$pid ]] || for entry in /proc/[0-9]*; do
        read -r name < $entry/comm && [[ $name = "${0:0:15}" ]] && pid=${entry#/proc/} && break
    done
    [[ $pid ]] && echo 4 > /proc/$pid/clear_refs
done 2>/dev/null
"""


def _process_to_record(kernel: Kernel, options: PagesConfig, workload: WorkloadConfig) -> str:
    """Return the process to record: ``pages.process``, or the program of a simple command."""
    if options.process:
        return options.process
    command = workload.command or ""
    words = [] if set(command) & set("|;&\n$`(") else command.split()
    name = PurePath(next((word for word in words if "=" not in word and word != "exec"), "")).name
    if not re.fullmatch(r"[\w.+-]+", name) or name in _WRAPPERS:
        raise LakemlError("say which process to record: add pages.process=NAME, or its id")
    running = kernel.programs.run("sh", "-c", "cat /proc/[0-9]*/comm; :").splitlines()
    if os.fsencode(name)[:15] in running:
        raise LakemlError(
            f"a process named {name} runs already, and would be the one recorded: "
            "run the program through a link with another name"
        )
    return name


def _decode_faults(records: bytes) -> pa.Table:
    ts, pid, address, is_read = np.frombuffer(records, np.int64).reshape(-1, 4).T
    columns = {"ts_ns": ts, "pid": pid, "address": address.astype(np.uint64)}
    return pa.table(columns | {"is_read": is_read > 0})


def _decode_bits(records: bytes) -> pa.Table:
    """Expand records of 64 accessed bits into a row for each accessed page."""
    raw = np.frombuffer(records, np.int64).reshape(-1, 5)
    masks = np.ascontiguousarray(raw[:, 4:]).view(np.uint8)
    row, page = np.nonzero(np.unpackbits(masks, axis=1, bitorder="little"))
    ts, scan, pid, first, _ = raw[row].T
    address = (first + page).astype(np.uint64) << np.uint64(PAGE_SHIFT)
    return pa.table({"ts_ns": ts, "pid": pid, "address": address, "scan": scan})


def _sample(
    kernel: Kernel,
    process: str,
    scan_ms: int,
    workload: WorkloadConfig,
    emit: Callable[[Frame], None],
) -> None:
    """Run the workload with the tiering hook in shadow, and emit the bits of its scans."""
    kernel.modules.load("lakeml_tiering")
    reserve_slot(kernel, SLOT)
    with kernel.settings.applied(TieringParameters(process=process, scan_ms=scan_ms).sysfs()):
        kernel.slots.set_mode(SLOT, Mode.SHADOW)
        kernel.slots.set_mode(SLOT, Mode.OFF)
        lost, started = drain_from(kernel, SLOT).attrs["lost"], time.monotonic()

        def drain() -> None:
            vectors = drain_from(kernel, SLOT)
            columns = ["ts_end", "scan", "pid", "first_page", "accessed"]
            emit(Frame("records", {}, vectors[columns].to_numpy(np.int64).tobytes()))
            progress = {"seconds": time.monotonic() - started, "lost": vectors.attrs["lost"] - lost}
            emit(Frame("progress", progress))

        kernel.slots.set_mode(SLOT, Mode.SHADOW)
        with kernel.programs.in_background(workload) as has_ended:
            while not has_ended():
                time.sleep(_DRAIN_S)
                if refusal := kernel.slots.status(SLOT).refusal:
                    raise LakemlError(f"{refusal}: choose another pages.process")
                drain()
        kernel.slots.set_mode(SLOT, Mode.OFF)
        drain()
        if not TieringParameters.read(kernel).scans_done:
            raise LakemlError(f"no process {process!r} lived for a scan: check pages.process")


def source(kernel: Kernel, config: Config) -> Source:
    """Return the source of a recording: the module's scans, or a probe on page faults."""
    probe = loading.need(config.probe, "probe")
    options = loading.section(config, "pages", PagesConfig)
    process = _process_to_record(kernel, options, loading.need(config.workload, "workload"))
    sampling = {"method": options.method, "process": process, "scan_ms": options.scan_ms}
    if options.method == "bits":
        if probe.sample_rate < 1:
            raise LakemlError("accessed bits have no probe.sample_rate: raise pages.scan_ms")
        sampling["sees"] = "each anonymous page that was used since the last scan, once"
        sampler = partial(_sample, kernel, process, options.scan_ms)
        return Source("accessed bits", "", (), _decode_bits, sampling=sampling, sampler=sampler)
    btf = Btf(kernel.btf)
    flags = {name: btf.enumerators[f"FAULT_FLAG_{name}"] for name in ("TRIED", "REMOTE", "WRITE")}
    program = prelude(probe.buffer_mib) + process_filter(btf, [process])
    program += defines(
        NOT_ITS_OWN=f"({flags['TRIED']} | {flags['REMOTE']})",
        IS_WRITE=flags["WRITE"],
        THRESHOLD=f"{sample_threshold(probe.sample_rate)}U",
    )
    sampling["sees"] = "each page's first touch, and its first write after each scan"
    rearm = ["bash", "-c", _REARM, process, str(options.scan_ms / 1000)]
    points = [("kprobe", "handle_mm_fault", "on_fault")]
    return Source(
        "page faults", program + _PROGRAM, points, _decode_faults, sampling=sampling, loops=[rearm]
    )
