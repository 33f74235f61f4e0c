"""Records a probe under a workload, straight into a trace file."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from lakeml.collect.program import bcc_program
from lakeml.collect.resolve import resolve_on
from lakeml.collect.table import Field, FieldTable
from lakeml.data.trace import TraceInfo, TraceWriter
from lakeml.kernel import abi
from lakeml.progress import note, step
from lakeml.runner.wire import Frame
from lakeml.schema import ProbeConfig, TuningConfig, WorkloadConfig
from lakeml.target.kernel import Kernel


def decode(fields: list[Field], records: bytes) -> pa.Table:
    """Records of one 64-bit integer for each field, as columns."""
    raw = np.frombuffer(records, np.int64).reshape(-1, len(fields))
    columns = {}
    for field, values in zip(fields, raw.T, strict=True):
        missing = values == abi.MISSING
        if field.categories:
            missing |= (values < 0) | (values >= len(field.categories))
            codes = pa.array(values.astype(np.int32), mask=missing)
            columns[field.name] = pa.DictionaryArray.from_arrays(codes, list(field.categories))
        else:
            scaled = values / 10**field.decimals if field.decimals else values
            columns[field.name] = pa.array(scaled, mask=missing)
    return pa.table(columns)


def record(
    kernel: Kernel,
    probe: ProbeConfig,
    workload: WorkloadConfig,
    tuning: TuningConfig | None,
    out: Path,
) -> TraceInfo:
    """Ctrl-C keeps the rows so far in ``out``. A failure keeps them beside it."""
    table = resolve_on(kernel, probe)
    tuned = kernel.allowed_tuning(tuning)
    info = TraceInfo(
        kind=probe.name,
        kernel=kernel.machine.release,
        cpu=kernel.machine.cpu,
        cpus=kernel.machine.cpus,
        source=kernel.machine.source,
        emulated=kernel.machine.source == "emulated",
        workload=workload.name,
        sample_rate=probe.sample_rate,
        settings=probe.settings | tuned,
        recorded=datetime.now(UTC).isoformat(timespec="seconds"),
        config={"probe": asdict(probe), "workload": asdict(workload)},
        complete=False,
    )
    writer = TraceWriter(out, decode(table.fields, b"").schema)
    destination = out
    try:
        with kernel.settings(info.settings):
            _stream(kernel, table, probe, workload, writer, info)
        info.complete = True
    except Exception:
        destination = out.with_suffix(f".partial{out.suffix}")
        raise
    finally:
        if info.complete or writer.rows:
            writer.commit(info, destination)
            note(f"Wrote {writer.rows:,} rows to {destination}; {info.lost:,} events were lost")
        else:
            writer.discard()
    if info.lost:
        note("To lose none, lower probe.sample_rate or raise probe.buffer_mib")
    return info


def _stream(
    kernel: Kernel,
    table: FieldTable,
    probe: ProbeConfig,
    workload: WorkloadConfig,
    writer: TraceWriter,
    info: TraceInfo,
) -> None:
    program = bcc_program(table, probe.sample_rate, probe.buffer_mib)
    with step(f"Recording {probe.function} under {workload.name}") as show:

        def on_event(event: Frame) -> None:
            if event.kind == "records":
                writer.append(decode(table.fields, event.payload))
            else:
                info.seconds, info.lost = event.values["seconds"], event.values["lost"]
                show(f"{info.seconds:.0f} s, {writer.rows:,} rows, {info.lost:,} lost")

        show("compiling the probe")
        kernel.run_workload(workload, on_event, {"program": program, "function": probe.function})
