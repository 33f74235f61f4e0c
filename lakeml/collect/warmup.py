"""A workload script that warms the caches up before anything is measured."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lakeml.config.loading import need
from lakeml.config.schema import Config, WorkloadConfig
from lakeml.data.trace import TraceInfo
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import step


@contextmanager
def warmed_up(kernel: Kernel, config: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Run each of the workload's loops once, and then yield the workload.

    A guest's first read of a file is far slower than later ones, because the file comes from the
    host. Without a warm-up, a recording would differ from the live run that follows it.
    """
    workload = need(config.workload, "workload")
    starts = [f'{shlex.join(argv)} & set -- "$@" $!' for argv in workload.loops]
    once = "\n".join([*starts, "for job; do wait $job || exit; done"])
    with step(f"Warming up {workload.name}"):
        kernel.programs.run_workload(replace(workload, loops=[], command=once, seconds=None))
    yield workload
