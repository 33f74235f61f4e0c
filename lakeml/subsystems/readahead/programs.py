"""The db_bench and fio command of each workload, and a parser for their output."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.params import CHANGING, FIO, PAGE_KIB, PagecacheConfig

FIO_FILES = ("scanned", "probed")
_STRIDE_PAGES = 4
# The model of a social graph's store in Cao et al. (FAST 2020).
_MIXGRAPH = {
    "key_dist_a": 0.002312,
    "key_dist_b": 0.3467,
    "keyrange_num": 30,
    "keyrange_dist_a": 14.18,
    "keyrange_dist_b": -2.917,
    "keyrange_dist_c": 0.0164,
    "keyrange_dist_d": -0.08082,
    "mix_get_ratio": 0.83,
    "mix_put_ratio": 0.14,
    "mix_seek_ratio": 0.03,
}
_RESULT = re.compile(r"(\w+) *: .* ([\d.]+) seconds (\d+) operations")
# db_bench's only scan that ignores --reads.
_WHOLE_SCAN = "readtocache"


@dataclass(frozen=True)
class Phase:
    """A part of a run that has one access pattern."""

    name: str
    begin_ns: int
    end_ns: int
    operations: int


def _flags(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


def _db_bench(options: PagecacheConfig, **more: object) -> list[str]:
    table = {"num": options.data_mib * 1000, "value_size": 1000, "compression_type": "none"}
    return ["db_bench", *_flags(**table, progress_reports=0, **more)]


def fill_command(options: PagecacheConfig) -> list[str]:
    """Return the command that creates the RocksDB database in the working directory."""
    return _db_bench(options, db=".", benchmarks="fillseq,flush", disable_wal=1, seed=1)


def _rocksdb(name: str, options: PagecacheConfig, seed: int) -> list[str]:
    # By default RocksDB advises the kernel of random access, which would turn readahead off.
    reading = {"mmap_read": 1, "advise_random_on_open": 0, "cache_size": 0}
    count = -1 if name in ("readseq", "readreverse") else options.operations
    phases = f"readrandom,{_WHOLE_SCAN},readrandom" if name == CHANGING else name
    flags = _flags(db=".", use_existing_db=1, benchmarks=phases, reads=count, writes=count)
    # Each phase adds one to the seed, and 0 would mean the time.
    flags += _flags(seed=100 * (seed + 1), **(_MIXGRAPH if name == "mixgraph" else {}))
    return [*_db_bench(options, **reading), *flags]


def _fio(name: str, options: PagecacheConfig, seed: int, advise_random: bool) -> list[str]:
    pages = options.data_mib * 1024 // PAGE_KIB
    common = ["fio", "--readonly", "--minimal", "--norandommap", "--group_reporting"]
    common += _flags(bs=f"{PAGE_KIB}k", invalidate=0, fadvise_hint=0, randseed=seed + 1)
    common += _flags(ioengine="mmap" if name == "mix" else options.engine)
    scan = _flags(name="scan", filename=FIO_FILES[0])
    probe = _flags(name="probe", filename=FIO_FILES[1], rw="randread")
    probe += _flags(number_ios=options.operations)
    # In the mix the two jobs keep pace, so that they end together.
    paced = [*scan, *_flags(flow=min(max(pages // options.operations, 1), 1000), flow_sleep=200)]
    paced += [
        *probe,
        *_flags(flow=1, flow_sleep=200, fadvise_hint="random" if advise_random else 0),
    ]
    skip = f"read:{(_STRIDE_PAGES - 1) * PAGE_KIB}k"
    strided = [*scan, *_flags(rw=skip, number_ios=pages // _STRIDE_PAGES)]
    return common + dict(zip(FIO, (scan, strided, probe, paced), strict=True))[name]


def command(name: str, options: PagecacheConfig, seed: int, advise_random: bool) -> list[str]:
    """Return a workload's command, which must run in the folder that has its data."""
    if name in FIO:
        return _fio(name, options, seed, advise_random)
    return _rocksdb(name, options, seed)


def parse_phases(name: str, lines: Sequence[tuple[int, str]]) -> list[Phase]:
    """Find the phases in timestamped output. Both programs print a phase's result as it ends."""
    phases = []
    for end, line in lines:
        if name in FIO and len(cells := line.split(";")) > 8:
            took, operations = int(cells[8]) * 10**6, int(cells[5]) // PAGE_KIB
            phases.append(Phase(name, end - took, end, operations))
        elif result := _RESULT.match(line):
            phase = "readseq" if result[1] == _WHOLE_SCAN else result[1]
            phases.append(Phase(phase, end - round(float(result[2]) * 1e9), end, int(result[3])))
    if not phases:
        raise LakemlError(f"workload {name} printed no known result: use RocksDB 7.8 and fio 3.33")
    return phases
