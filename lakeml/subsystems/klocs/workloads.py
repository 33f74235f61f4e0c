"""The workloads of experiment=klocs: RocksDB, Redis and a file server."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from lakeml.collect.recorder import fixed_workload
from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig
from lakeml.data.trace import TraceInfo
from lakeml.subsystems.klocs.params import WORKLOADS, KobjectsConfig
from lakeml.target.folders import open_folder
from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin

# The name of each job's first process, by which the module selects it and its children.
PROCESS = "lakeml-job"
_ROCKSDB = """db_bench --db=. --benchmarks=fillseq,readrandom,overwrite,readseq --seed={seed} \
--num={count} --reads={reads} --value_size=8000 --compression_type=none --cache_size=1048576 \
--write_buffer_size=1048576 --target_file_size_base=1048576 --max_bytes_for_level_base=4194304 \
--benchmark_write_rate_limit={rate}"""
# Debian's redis-tools has the server under another name; its own package would start a service.
_REDIS = """ln -s "$(command -v redis-check-rdb)" redis-server
./redis-server --bind 127.0.0.1 --port {port} --save '' --rdbcompression no --unixsocket ready >&2 &
server=$!; trap 'kill $server' EXIT
until test -S ready; do kill -0 $server; sleep 0.1; done
load='redis-benchmark -q -p {port} -c 8 -d 16000 -r {count}'
for round in 1 2 3 4 5 6; do
    $load -t set -n $(({count} * 3 / 8)); $load -t get -n $(({count} / 8))
    redis-cli -p {port} bgsave schedule; sleep 1
done"""


def job(
    kernel: Kernel, name: str, options: KobjectsConfig, folder: str, seed: int
) -> WorkloadConfig:
    """Return the job that runs a workload once, in a folder on the target."""
    if name == "rocksdb":
        kernel.programs.require("rocksdb")
        count = round(2000 * options.scale)
        script = _ROCKSDB.format(seed=seed + 1, count=count, reads=3 * count, rate=2000 * count)
    elif name == "redis":
        kernel.programs.require("redis")
        script = _REDIS.format(port=options.port, count=round(800 * options.scale))
    else:
        program = kernel.files.compile(Path(__file__).with_name("fileserver.c"))
        script = shlex.join([program, str(round(400 * options.scale)), str(seed)])
    return tracked_job(name, folder, script)


def tracked_job(name: str, folder: str, script: str) -> WorkloadConfig:
    """Return a job that runs a script's programs as children of a shell named ``PROCESS``."""
    script = f'printf {PROCESS} > /proc/self/comm; cd "$0"\n{script}\ntrue'
    return WorkloadConfig.running(name, ["sh", "-ec", script, folder])


@contextmanager
def new_folder(kernel: Kernel, options: KobjectsConfig) -> Iterator[tuple[str, str]]:
    """Yield a new folder for a workload, and the `source` column of results measured in it."""
    disk = Standin(round(200 + 100 * options.scale))
    with open_folder(kernel, options.folder, disk, "ext4") as opened:
        yield opened


@contextmanager
def collected(kernel: Kernel, settings: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Prepare a workload for recording, in a new folder."""
    workload = fixed_workload(settings, WORKLOADS, "kobjects.scale")
    options = loading.section(settings, "kobjects", KobjectsConfig)
    with new_folder(kernel, options) as (folder, info.source):
        info.config |= {"kobjects": asdict(options), "seed": settings.seed}
        yield job(kernel, workload.name, options, folder, settings.seed)
