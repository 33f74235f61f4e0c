"""The db_bench, fio or sqlite3 command of each workload, and a parser for their output."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.params import CHANGING, FIO, PAGE_KIB, SQLITE, PagecacheConfig

_FIO_FILES = ("scanned", "probed")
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
# For each range query: how many keys follow a seek, whether it goes backward, and how many of
# pagecache.operations it counts for.
_RANGES = {"fwdrange": (10, 0, 1), "revrange": (10, 1, 1), "longrange": (100, 0, 4)}
# Rows of the size of sysbench's, of which about this many fill a MiB.
_ROW_BYTES, _ROWS_PER_MIB = 184, 5376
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


def program_of(name: str) -> str:
    """Return the package of the program that runs a workload."""
    return "fio" if name in FIO else "sqlite" if name == SQLITE else "rocksdb"


def fill_script(name: str, options: PagecacheConfig) -> str:
    """Return the shell commands that write a workload's data into the working directory."""
    if name in FIO:
        size = f"bs=1M count={options.data_mib}"
        # Load fio now, or the first run's cgroup would be charged for its pages.
        zeros = [f"dd if=/dev/zero of={file} {size}" for file in _FIO_FILES]
        return " && ".join([*zeros, "fio --version"])
    if name == SQLITE:
        fill = f"""pragma journal_mode = off; create table t(id integer primary key, c);
            insert into t select value, zeroblob({_ROW_BYTES})
            from generate_series(1, {options.data_mib * _ROWS_PER_MIB})"""
        return shlex.join(["sqlite3", "db", fill])
    return shlex.join(_db_bench(options, db=".", benchmarks="fillseq,flush", disable_wal=1, seed=1))


def _rocksdb(name: str, options: PagecacheConfig, seed: int, advise_random: bool) -> list[str]:
    # RocksDB's own default is to advise the kernel of random access, which turns readahead off.
    reading = {"mmap_read": 1, "advise_random_on_open": int(advise_random), "cache_size": 0}
    count = -1 if name in ("readseq", "readreverse") else options.operations
    phases = f"readrandom,{_WHOLE_SCAN},readrandom" if name == CHANGING else name
    if name in _RANGES:
        nexts, is_backward, weight = _RANGES[name]
        reading |= {"seek_nexts": nexts, "reverse_iterator": is_backward}
        phases, count = "seekrandom", max(count // weight, 1)
    flags = _flags(db=".", use_existing_db=1, benchmarks=phases, reads=count, writes=count)
    # Each phase adds one to the seed, and 0 would mean the time.
    flags += _flags(seed=100 * (seed + 1), **(_MIXGRAPH if name == "mixgraph" else {}))
    return [*_db_bench(options, **reading), *flags]


def _sqlite(options: PagecacheConfig, seed: int) -> list[str]:
    """Query a mapped database: ten single rows, four ranges of 100 rows, and so on in turn."""
    rows, modulus = options.data_mib * _ROWS_PER_MIB, 2**31 - 1
    # SQLite's random() takes no seed, so the keys come from a Lehmer generator.
    script = f"""pragma mmap_size = {options.data_mib << 21}; pragma temp_store = memory;
        create temp table began as select julianday('now') as day;
        create temp table done as with recursive query(n, key) as (
            select 0, {pow(16807, seed + 2, modulus)} union all
            select n + 1, key * 48271 % {modulus} from query where n + 1 < {options.operations})
        select count(*) as queries, sum((select sum(length(c)) from t
            where id between key % {rows} and key % {rows} + 99 * (n % 14 >= 10))) from query;
        select printf('oltp : took %.3f seconds %d operations',
            (julianday('now') - day) * 86400, queries) from began, done"""
    return ["sqlite3", "-readonly", "db", script]


def _fio(name: str, options: PagecacheConfig, seed: int, advise_random: bool) -> list[str]:
    pages = options.data_mib * 1024 // PAGE_KIB
    common = ["fio", "--readonly", "--minimal", "--norandommap", "--group_reporting"]
    common += _flags(bs=f"{PAGE_KIB}k", invalidate=0, fadvise_hint=0, randseed=seed + 1)
    common += _flags(ioengine="mmap" if name == "mix" else options.engine)
    scan = _flags(name="scan", filename=_FIO_FILES[0])
    probe = _flags(name="probe", filename=_FIO_FILES[1], rw="randread")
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
    if name == SQLITE:
        return _sqlite(options, seed)
    return _rocksdb(name, options, seed, advise_random)


def parse_phases(name: str, lines: Sequence[tuple[int, str]]) -> list[Phase]:
    """Find the phases in timestamped output. Each program prints a phase's result as it ends."""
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
