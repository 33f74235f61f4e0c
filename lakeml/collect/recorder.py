"""Records a probe under a workload, straight into a trace file."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import pyarrow as pa

from lakeml.collect import event_program
from lakeml.collect.program import bcc_program
from lakeml.collect.records import EventDecoder, column_of, decode
from lakeml.collect.resolve import resolve_on
from lakeml.collect.sites import check_sees_every_call
from lakeml.config.loading import choices, load, need
from lakeml.config.schema import Config, ProbeConfig, TuningConfig, WorkloadConfig, check_names
from lakeml.data.trace import TraceInfo, TraceWriter, batches, open_trace
from lakeml.errors import LakemlError
from lakeml.history.points import POINT
from lakeml.history.table import EventTable
from lakeml.runner.probe import ProbeProgram
from lakeml.runner.wire import Frame
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note, step

# Prefixes of functions that are called only from other files, so no clone can bypass a probe.
_CALLED_FROM_OTHER_FILES = (
    "security_",
    "handle_mm_fault",
    "generic_write_checks",
    "do_writepages",
    "filemap_fault",
    "filemap_map_pages",
    "filemap_splice_read",
)


@dataclass(frozen=True)
class Source:
    """What a probe records from: a bcc program that starts with the prelude, and its decoder."""

    title: str
    program: str
    # Each is a kind, an event and the program's function. The one that starts a record is last.
    points: Sequence[tuple[str, str, str]]
    decode: Callable[[bytes], pa.Table]
    # The sampling parameters to store in the trace, and programs to run beside the workload.
    sampling: Mapping[str, object] | None = None
    loops: Sequence[list[str]] = ()
    # In place of a program: a function that runs the workload, and emits `records` and `progress`.
    sampler: Callable[[WorkloadConfig, Callable[[Frame], None]], None] | None = None
    # For each perf array of the program, the type and the config of its event.
    counters: Mapping[str, tuple[int, int]] | None = None
    # The columns that only some rows have, so that a null there is not reported as a failed read.
    optional: Collection[str] = ()
    # A function that returns a note for the user about the finished trace.
    remark: Callable[[Path], str] | None = None


def check_points(kernel: Kernel, points: Sequence[tuple[str, str, str]]) -> None:
    """Raise if a kprobe at one of these attachment points would miss some calls of its function."""
    functions = sorted({name for kind, name, _ in points if kind != "tracepoint"})
    symbols = kernel.symbols(functions) if functions else {}
    for name in functions:
        if name not in symbols or not name.startswith(_CALLED_FROM_OTHER_FILES):
            check_sees_every_call(name, symbols)


def _event_source(table: EventTable, probe: ProbeConfig) -> Source:
    types = table.program.event_types
    everywhere = set.intersection(*(set(type.columns) for type in types))
    return Source(
        ", ".join(site.symbol for site in table.sites),
        event_program.bcc_program(table, probe.buffer_mib),
        event_program.attachments(table),
        EventDecoder(table),
        counters=event_program.counter_arrays(table),
        optional=[column.name for column in table.fields if column.name not in everywhere],
        remark=partial(_empty_fields, table),
    )


def _empty_fields(table: EventTable, trace: Path) -> str:
    """Return a note on the points that never fired, and on the fields that could never be read."""
    with open_trace(trace) as (parquet, _):
        counts, filled = Counter[str](), set[str]()
        for batch in batches(parquet):
            counts.update(
                {row["values"]: row["counts"] for row in batch[POINT].value_counts().to_pylist()}
            )
            filled |= {name for name in batch.schema.names if batch[name].null_count < len(batch)}
    types = table.program.event_types
    text = "Events: " + ", ".join(f"{counts[type.name]:,} of {type.name}" for type in types)
    if empty := {name for type in types if counts[type.name] for name in type.own} - filled:
        hint = ", as when the CPU lacks a counter" * bool(table.counters)
        text += f". These fields could never be read{hint}: {', '.join(sorted(empty))}"
    return text


def _source(kernel: Kernel, config: Config) -> Source:
    probe = need(config.probe, "probe")
    if probe.script:
        made: Source = resolve_name(probe.script)(kernel, config)
        check_points(kernel, made.points)
        return made
    table = resolve_on(kernel, probe)
    if isinstance(table, EventTable):
        return _event_source(table, probe)
    if not table.fields:
        raise LakemlError(f"probe {probe.name} records nothing: give it a field or a label")
    program = bcc_program(table, probe.sample_rate, probe.buffer_mib)
    points = [("kretprobe", probe.function, "on_return"), ("kprobe", probe.function, "on_entry")]
    return Source(probe.function, program, points, partial(decode, [*map(column_of, table.fields)]))


def new_trace_info(kernel: Kernel, kind: str) -> TraceInfo:
    """Return the metadata of a trace that is recorded on this kernel now."""
    return TraceInfo(
        kind=kind,
        kernel=kernel.machine.release,
        cpu=kernel.machine.cpu,
        cpus=kernel.machine.cpus,
        source=kernel.machine.source,
        emulated=kernel.machine.source == "emulated",
        recorded=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def fixed_workload(config: Config, names: Sequence[str], size_key: str) -> WorkloadConfig:
    """Return the config's workload, which must be one of ``names`` and have no time limit."""
    workload = need(config.workload, "workload")
    check_names("workload.name", [workload.name], names)
    if workload.seconds:
        raise LakemlError(f"{workload.name} does a fixed amount of work: set {size_key}")
    return workload


def _prepared(
    kernel: Kernel, config: Config, info: TraceInfo
) -> AbstractContextManager[WorkloadConfig]:
    """Return a context that sets up the config's workload. Its script may add to ``info``."""
    workload = need(config.workload, "workload")
    script = workload.script
    return resolve_name(script)(kernel, config, info) if script else nullcontext(workload)


@contextmanager
def prepare_workload(kernel: Kernel, config: Config) -> Iterator[tuple[WorkloadConfig, str]]:
    """Set up what the workload needs, such as files or stand-in disks, for a `with` block.

    Yield the workload, ready to run, and the `source` of figures that are measured under it.
    """
    info = new_trace_info(kernel, "live")
    with _prepared(kernel, config, info) as workload:
        yield workload, info.source or kernel.machine.source


def tuning_of(config: Config, probe: ProbeConfig) -> TuningConfig | None:
    """Return the tuning that the config names, or else the one that is named like the probe."""
    if config.tuning or probe.name not in choices("tuning"):
        return config.tuning
    return load("tuning", probe.name, TuningConfig)


def _tunable_settings(kernel: Kernel, config: Config) -> dict[str, str]:
    """Read the settings that a tuning of this probe changes, whether or not it is applied."""
    probe = need(config.probe, "probe")
    tuning = config.tuning
    if not probe.script and not (tuning and tuning.settings):
        tuning = tuning_of(replace(config, tuning=None), probe)
    return kernel.settings.read(tuning.settings if tuning else ())


def record(kernel: Kernel, config: Config, out: Path) -> TraceInfo:
    """Record the config's probe under its workload into ``out``, and return the trace's metadata.

    After Ctrl-C the rows so far are in ``out``. After a failure they are in a `.partial` file.
    """
    probe, workload = need(config.probe, "probe"), need(config.workload, "workload")
    source = _source(kernel, config)
    info = replace(
        new_trace_info(kernel, probe.name),
        workload=workload.name,
        sample_rate=probe.sample_rate,
        settings=probe.settings | kernel.settings.allowed_tuning(config.tuning),
        config={"probe": asdict(probe), "workload": asdict(workload)},
        complete=False,
    )
    if source.sampling:
        info.config["sampling"] = dict(source.sampling)
    writer = TraceWriter(out, source.decode(b"").schema)
    destination = out
    try:
        with kernel.settings.applied(info.settings), _prepared(kernel, config, info) as ready:
            info.config["kernel_settings"] = _tunable_settings(kernel, config)
            stream(kernel, source, ready, writer, info)
        info.complete = True
    except Exception:
        destination = out.with_suffix(f".partial{out.suffix}")
        raise
    finally:
        if info.complete or (writer.rows and not writer.has_failed):
            writer.commit(info, destination)
            note(f"Wrote {writer.rows:,} rows to {destination}; {info.lost:,} lost")
        else:
            writer.discard()
    # Calls that are in progress when the probe attaches or detaches are always lost, so allow 1%.
    if info.lost > writer.rows / 100:
        fewer = "add a filter" if probe.has_events else "lower probe.sample_rate"
        note(f"To lose none, {fewer} or raise probe.buffer_mib")
    if source.remark and writer.rows:
        note(source.remark(out))
    return info


def stream(
    kernel: Kernel, source: Source, workload: WorkloadConfig, writer: TraceWriter, info: TraceInfo
) -> None:
    missing: Counter[str] = Counter()
    with step(f"Recording {source.title} under {workload.name}") as show:

        def on_event(event: Frame) -> None:
            if event.kind == "records":
                rows = source.decode(event.payload)
                writer.append(rows)
                required = (name for name in rows.column_names if name not in source.optional)
                missing.update({name: rows[name].null_count for name in required})
            else:
                info.seconds, info.lost = event.values["seconds"], event.values["lost"]
                show(f"{info.seconds:.0f} s, {writer.rows:,} rows, {info.lost:,} lost")

        if source.sampler:
            source.sampler(workload, on_event)
            return
        show("compiling the probe")
        workload = replace(workload, loops=[*source.loops, *workload.loops])
        counters = source.counters or {}
        probe = ProbeProgram(program=source.program, points=source.points, counters=counters)
        kernel.programs.run_workload(workload, on_event, probe)
    if counts := ", ".join(f"{count:,} of {name}" for name, count in missing.items() if count):
        note(f"Values that could not be read are missing: {counts}")
