"""Measures the speed and peak memory of `lakeml import` and `lakeml inspect`, with start-up.

python benchmarks/imports.py [--rows N] [FORMAT ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakeml.subsystems.blockio import oracle_general
from lakeml.subsystems.sched import mllb_rows
from lakeml.ui.tables import format_table

BATCH = 100_000
_EVENT = "259,{device}    3 {row} {%s} 4020  %s  {letter}S {sector} + {sectors} [%s]"
# The text of one request. A format with a suffix is compressed.
LINES = {
    "lake": "{us}.125 0 {offset} {size} {is_write}",
    "heimdall": "{ms} 0 {offset} {size} {is_read}",
    "lake-replay": "{end_us},{latency_us},{is_read},{size},{offset},{us},{device}",
    "flashnet": "{ms},{latency_us},{is_read},{size},{offset},{ms},{size}",
    "flashnet.gz": "{ms},{latency_us},{is_read},{size},{offset},{ms},{size}",
    "msr": "{ticks},hm,{device},{word},{offset},{size},{latency_us}0",
    "alibaba": "{device},{letter},{offset},{size},{us}",
    "tencent": "{whole_s},{sector},{sectors},{is_write},{device}",
    "disksim": "{ns} {device} {sector} {sectors} {is_read}",
    "cloudphysics": "1,{whole_s},{opcode},{size},{sector}",
    "arc": "{sector} {sectors} 0 {row}",
    "blkparse": "\n".join(
        [*(_EVENT % ("s", action, "fio") for action in "QGID"), _EVENT % ("end_s", "C", "0")]
    ),
    "table": "{ms},sd{device},{word},{offset},{size},{latency_us}",
    "addresses": "0x{offset}",
    "ramulator": "{sectors} {offset}",
    "ucsd": "l 0x{offset} {sectors}",
    "pin": "0x{row}: {letter} 0x{offset} 8",
    "lackey": " L {offset},8",
    "kml": "{size},{ms},{ms},{sectors},{sectors}",
    "mllb": ",".join(["{is_read}"] * len(mllb_rows.PROCESSED)),
}
BINARY = ["oraclegeneral", "oraclegeneral.zst"]
HEADERS = {
    "mllb": f"{','.join(mllb_rows.PROCESSED)}\n".encode(),
    "cloudphysics": b"version,time,op,size,lbn\n",
    "table": b"submit_ms,device,op,offset,size,latency_us\n",
}


def text(values: np.ndarray) -> pa.Array:
    return pa.array(values).cast(pa.string())


def decimal(values: np.ndarray, places: int) -> pa.Array:
    whole, part = np.divmod(values, 10**places)
    return pc.binary_join_element_wise(text(whole), pc.utf8_lpad(text(part), places, "0"), ".")


def made_up(line: str, rows: np.ndarray) -> pa.Buffer:
    rng = np.random.default_rng(rows[0])
    ns = 50_000 * rows + rng.integers(50_000, size=len(rows))
    latency = rng.lognormal(np.log(200_000), 1, len(rows)).astype(np.int64) + 1000
    sector, sectors = 8 * rng.integers(2**28, size=len(rows)), 8 << rng.integers(6, size=len(rows))
    is_read = rng.integers(2, size=len(rows))
    integers = {
        "row": rows,
        "ns": ns,
        "us": ns // 1000,
        "whole_s": 1_538_323_200 + ns // 10**9,
        "ticks": 128_166_372 * 10**9 + ns // 100,
        "end_us": (ns + latency) // 1000,
        "latency_us": latency // 1000,
        "device": rng.integers(8, size=len(rows)),
        "sector": sector,
        "sectors": sectors,
        "offset": 512 * sector,
        "size": 512 * sectors,
        "is_read": is_read,
        "is_write": 1 - is_read,
    }
    decimals = {"ms": (ns // 1000, 3), "s": (ns, 9), "end_s": (ns + latency, 9)}
    words = {"letter": ["W", "R"], "word": ["Write", "Read"], "opcode": ["2a", "28"]}

    def cells(name: str) -> pa.Array:
        if name in words:
            return pa.array(words[name]).take(is_read)
        return decimal(*decimals[name]) if name in decimals else text(integers[name])

    parts = f"{line}\n".replace("}", "{").split("{")
    lines = pc.binary_join_element_wise(
        *(cells(p) if i % 2 else p for i, p in enumerate(parts)), ""
    )
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def made_up_records(rows: np.ndarray) -> bytes:
    """Return oracleGeneral records whose ids are sectors, in sequential runs of four requests."""
    records = np.zeros(len(rows), oracle_general.RECORD)
    starts = np.random.default_rng(rows[0]).integers(2**28, size=len(rows)).repeat(4)
    records["seconds"], records["id"] = rows // 20_000, 8 * (starts[: len(rows)] + rows % 4)
    records["size"], records["next_access"] = 4096, -1
    return records.tobytes()


def measure(*arguments: object) -> tuple[float, float, float]:
    """Run a command, and return its wall-clock seconds, CPU seconds and peak memory in MB."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "lakeml", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, used = os.wait4(child.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6


def run(name: str, count: int, folder: Path) -> list[str]:
    path, out = folder / name, folder / "trace.parquet"
    with pa.output_stream(path) as file:
        file.write(HEADERS.get(name, b""))
        for first in range(0, count, BATCH):
            rows = np.arange(first, min(first + BATCH, count))
            file.write(made_up_records(rows) if name in BINARY else made_up(LINES[name], rows))
    if name == "kml":
        (folder / "output.csv").write_bytes(b"1\n" * count)
        path = path.rename(folder / "input.csv")
    given = folder if name == "kml" else path
    wall, cpu, memory = measure("import", given, "--format", Path(name).stem, "-o", out)
    assert pq.read_metadata(out).num_rows == count
    _, inspect_cpu, inspect_memory = measure("inspect", out)
    return [
        *(name, f"{path.stat().st_size / 1e6:,.0f}"),
        *(f"{count / wall / 1e6:.2f}", f"{count / cpu / 1e6:.2f}", f"{memory:.0f}"),
        *(f"{count / inspect_cpu / 1e6:.2f}", f"{inspect_memory:.0f}"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*LINES, *BINARY]
    parser.add_argument("formats", nargs="*", default=known, help=", ".join(known))
    parser.add_argument("--rows", type=int, default=5_000_000)
    options = parser.parse_args()
    for name in set(options.formats) - set(known):
        parser.error(f"there is no format {name!r}")
    grid = [["format", "file MB", "M rows a second", "a CPU second", "peak MB"]]
    grid[0] += ["inspect: M rows a CPU second", "peak MB"]
    for name in options.formats:
        with tempfile.TemporaryDirectory() as folder:
            grid.append(run(name, options.rows, Path(folder)))
    print(format_table(grid))


if __name__ == "__main__":
    main()
