"""The block workloads of `lakeml collect`. Each sets up its disk, and yields what to run on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig
from lakeml.data.trace import TraceInfo, read_trace
from lakeml.errors import LakemlError
from lakeml.subsystems.blockio import replayer
from lakeml.subsystems.blockio.clock import require_times
from lakeml.subsystems.blockio.disks import Disks, open_disks
from lakeml.subsystems.blockio.generate import generate
from lakeml.subsystems.blockio.params import DiskConfig, FioConfig
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note

_REQUEST = ["submit_ns", "offset_bytes", "size_bytes", "is_read"]


@contextmanager
def _open_disk(
    kernel: Kernel, config: Config, info: TraceInfo
) -> Iterator[tuple[Disks, DiskConfig]]:
    options = loading.section(config, "disk", DiskConfig)
    with open_disks(kernel, options, 1, config.seed) as disks:
        info.source = disks.source
        info.config["disk"] = vars(options) | {"paths": disks.paths, "slowdown": disks.slowdown}
        yield disks, options


def _replay(
    kernel: Kernel, requests: pd.DataFrame, disks: Disks, info: TraceInfo
) -> Iterator[WorkloadConfig]:
    name = str(info.workload)
    if not disks.writable and not requests.is_read.all():
        raise LakemlError(
            f"workload {name} writes, which destroys the data on {disks.paths[0]}: "
            "allow that with disk.write=true"
        )
    requests = requests.assign(submit_ns=requests.submit_ns * disks.slowdown)
    requests = replayer.fit_to_disk(requests, disks.capacity)
    with replayer.prepared(kernel, name, requests, disks.paths[0], disks.writable) as replay:
        yield replay.workload
        late = info.config["replayer_us"] = replayer.lateness_us(replay.results())
    note(
        f"The replayer was late by {late['mean_lateness']:,.0f} us on average, "
        f"and by {late['p99_lateness']:,.0f} us at the 99th percentile"
    )


@contextmanager
def generated(kernel: Kernel, config: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Replay one of LAKE's generated streams, with fewer requests if the disk is slowed down."""
    workload = loading.need(config.workload, "workload")
    with _open_disk(kernel, config, info) as (disks, options):
        seconds = loading.need(workload.seconds, "workload.seconds") / disks.slowdown
        requests = generate(workload.name, seconds, config.seed, options.rerate, disks.capacity)
        yield from _replay(kernel, requests, disks, info)


@contextmanager
def recorded(kernel: Kernel, config: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Replay the requests of `trace=` on one disk, whichever device they first went to."""
    path = loading.need(config.trace, "trace")
    trace = read_trace(path)
    require_times(path, TraceInfo.of(trace))
    if (
        trace.empty
        or not set(_REQUEST) <= set(trace.columns)
        or trace[_REQUEST].isna().any(axis=None)
    ):
        raise LakemlError(f"{path}: a replay needs {', '.join(_REQUEST)} in every row")
    with _open_disk(kernel, config, info) as (disks, options):
        due = ((trace.submit_ns - trace.submit_ns.min()) / options.rerate).astype("int64")
        seconds = loading.need(config.workload, "workload").seconds or float("inf")
        requests = trace[_REQUEST].assign(submit_ns=due)[due <= seconds * 1e9 / disks.slowdown]
        yield from _replay(kernel, requests, disks, info)


@contextmanager
def fio(kernel: Kernel, config: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Run fio with the user's job file, or else with one job made of the keys `fio.*`."""
    job = loading.section(config, "fio", FioConfig)
    seconds = loading.need(config.workload, "workload").seconds
    with _open_disk(kernel, config, info) as (disks, _):
        info.config["fio"] = vars(job)
        if not job.job and not disks.writable and job.rw not in ("read", "randread"):
            raise LakemlError(
                f"fio.rw={job.rw} writes, which destroys the data on {disks.paths[0]}: "
                "allow that with disk.write=true, or choose fio.rw=randread"
            )
        # A colon would separate two files.
        argv = ["fio", "--filename=" + disks.paths[0].replace(":", r"\:"), "--direct=1"]
        argv += [] if disks.writable else ["--readonly"]
        argv += [f"--runtime={round(seconds * 1000)}ms"] if seconds else []
        if job.job:
            argv.append(kernel.files.upload(Path(job.job).resolve(strict=True)))
        else:
            argv += ["--name=lakeml", "--ioengine=libaio", "--norandommap", f"--rw={job.rw}"]
            argv += [f"--bs={job.bs}", f"--iodepth={job.iodepth}", f"--randseed={config.seed}"]
            argv += ["--time_based"] if seconds else []
        yield WorkloadConfig.running(str(info.workload), argv)
