"""Builds and runs the fuzzers: `fuzzers.py SECONDS [NAME...]`. A finding is kept in build/fuzz."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuzz import seeds
from support import ROOT

HERE = Path(__file__).parent
_LAMBDA, _SUBSYSTEMS = "lakeml/subsystems/lambdaio/native", "lakeml/subsystems"
# The sources of each one in C. Their folders are searched for headers.
IN_C = {
    "image": ["kmod/portable/*.c"],
    "table": ["kmod/portable/table.c"],
    "events": [f"kmod/portable/{name}.c" for name in ("history/*", "table", "user")],
    "sbpf": ["kmod/lambdaio/portable/*.c", f"{_LAMBDA}/machine.c", f"{_LAMBDA}/jit.c"],
    "ring": [f"kmod/remote/portable/{it}.c" for it in ("calls", "region", "relay")],
    "gate": ["kmod/wave/portable/gate.c"],
    "prefetch": [
        f"kmod/readahead/portable/{name}.c"
        for name in ("prefetch", "candidates", "chance", "ledger")
    ],
    "text": ["lakeml/data/native/scan.c", f"{_SUBSYSTEMS}/blockio/native/blkparse.c"],
}
IN_C["ring"].append("kmod/portable/user.c")
IN_C["text"].append(f"{_SUBSYSTEMS}/tiering/native/lines.c")
NAMES = [*IN_C, "stream", "netlink", "importers", "model_file", "booster_file", "program_file"]


def _command(name, folder):
    if name not in IN_C:
        return [sys.executable, HERE / "python_targets.py", name]
    sources = [path for pattern in IN_C[name] for path in ROOT.glob(pattern)]
    flags = ["-std=gnu11", "-g1", "-fno-strict-aliasing", "-Wall", "-Wno-pass-failed"]
    # Unrolled and instrumented, the vector paths would take minutes to optimize.
    flags += ["-O0" if name == "image" else "-O1", *{f"-I{path.parent}" for path in sources}]
    flags += ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    # That check reads a signature before each function, and code from the JIT has none.
    flags += ["-fno-sanitize=function"] * (name == "sbpf")
    subprocess.run(["clang", *flags, *sources, HERE / f"{name}.c", "-o", folder / name], check=True)
    # Without address randomization, which this sanitizer's shadow memory can collide with.
    return ["setarch", "-R", folder / name]


def prepare(name, folder):
    (corpus := folder / f"{name}-corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(getattr(seeds, name)()):
        (corpus / f"seed{number}").write_bytes(seed)


def run(name, folder, *flags):
    """Gives the inputs that it tried, the edges that they reached, and in C all edges."""
    limits = ["-timeout=20", "-max_len=8192", "-rss_limit_mb=4096", "-malloc_limit_mb=1024"]
    command = [*_command(name, folder), *flags, *limits, f"-artifact_prefix={folder}/{name}-"]
    done = subprocess.run([*command, folder / f"{name}-corpus"], capture_output=True)
    log = done.stderr.decode(errors="replace")
    assert done.returncode == 0, (
        f"{name}: {done.stdout.decode(errors='replace')[-2000:]}{log[-3000:]}"
    )
    tried, reached = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", log)[-1]
    return int(tried), int(reached), sum(map(int, re.findall(r"\((\d+) inline 8-bit", log)))


def _report(name):
    try:
        tried, reached, edges = run(name, ROOT / "build/fuzz", f"-max_total_time={sys.argv[1]}")
    except AssertionError as finding:
        print(finding, flush=True)
        return False
    print(
        f"{name}: {tried:,} inputs reached {reached:,}{f' of {edges:,}' * bool(edges)} edges",
        flush=True,
    )
    return True


if __name__ == "__main__":
    for each in (names := sys.argv[2:] or NAMES):
        prepare(each, ROOT / "build/fuzz")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(not all(list(pool.map(_report, names))))
