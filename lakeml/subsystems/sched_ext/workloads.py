"""The workload: Redis answers a paced client, while batch jobs keep every CPU busy."""

import json
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from lakeml import lab
from lakeml.subsystems.sched_ext.params import SchedExtConfig

__all__ = ["WORKLOAD", "Measurement", "measure", "redis_and_batch"]

WORKLOAD = "redis-and-batch"


@dataclass(frozen=True)
class Measurement:
    """One run of the workload: each request's latency, and the rate at which each job has read."""

    latencies_us: list[int]
    bytes_per_second: list[int]

    def metrics(self) -> list[lab.Metric]:
        """Return two percentiles of the latency, and the geometric mean of the jobs' rates."""
        median_ms, p99_ms = np.percentile(self.latencies_us, [50, 99]) / 1000
        # A sum would reward a scheduler for favouring the fastest job.
        rates = np.array(self.bytes_per_second) / 1000
        throughput = np.exp(np.log(rates).mean()) if rates.all() else 0.0
        return [
            *lab.metrics("ms", p99_latency=p99_ms, median_latency=median_ms),
            *lab.metrics("kB/s", batch_throughput=throughput),
        ]


def redis_and_batch(
    kernel: lab.Kernel, params: SchedExtConfig, seconds: float, seed: int
) -> lab.WorkloadConfig:
    """Return the workload, whose requests the seed chooses."""
    kernel.programs.require("redis")
    program = kernel.files.compile(Path(__file__).with_name("redis_and_batch.c"))
    jobs = islice(cycle(params.jobs), params.jobs_per_cpu * kernel.machine.cpus)
    numbers = seconds, params.requests_per_second, seed
    return lab.WorkloadConfig.running(WORKLOAD, [program, *map(str, numbers), *jobs])


def measure(kernel: lab.Kernel, workload: lab.WorkloadConfig) -> Measurement:
    """Run the workload under whichever scheduler the kernel has now."""
    return Measurement(**json.loads(kernel.programs.run_for_output(workload)[1]))
