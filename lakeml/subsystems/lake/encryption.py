"""Times an encrypted volume under each cipher: LAKE's figures 14 and 15."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pandas as pd

from lakeml import lab
from lakeml.offload import cuda, services
from lakeml.offload.caller import Caller
from lakeml.offload.options import ServiceSettings, WorkerConfig
from lakeml.subsystems.lake import transfer, volume
from lakeml.subsystems.lake.applications import start_worker
from lakeml.subsystems.lake.params import EncryptionConfig

__all__ = ["create_volume"]

# The other policies use the worker's cipher.
_KERNEL_CIPHERS = {"kernel": "gcm(aes)", "generic": "gcm_base(ctr(aes-generic),ghash-generic)"}


@dataclass(frozen=True)
class Transfers:
    """The outcome of writing and reading the volume under one cipher."""

    speeds: pd.DataFrame  # In MB/s, by the block size in KiB.
    usage: pd.DataFrame  # Samples of cumulative CPU time during one read of the volume.
    worker_share: float

    def metrics(self) -> Iterator[lab.Metric]:
        """Yield the throughputs, the CPUs in use, and the worker's share of the sectors."""
        for direction, speeds in self.speeds.items():
            yield lab.Metric(f"{direction}_mbps", speeds.max(), "MB/s")
            for kib, mbps in speeds.items():
                yield lab.Metric(f"{direction}_mbps_{kib}k", mbps, "MB/s")
        spent = self.usage.iloc[-1] - self.usage.iloc[0]
        for side in ("kernel", "worker"):
            yield lab.Metric(f"{side}_cpus", spent[side] / spent.seconds, "CPUs")
        yield lab.Metric("worker_share", self.worker_share, "fraction")


class EncryptedVolume:
    """The backend: one disk and one key, which each policy opens with its own cipher."""

    def __init__(self, kernel: lab.Kernel, caller: Caller, disk: str, mib: int) -> None:
        self.source, self.caller = lab.source_of(kernel, standin=True), caller
        self._kernel, self._disk, self._mib = kernel, disk, mib
        self._key, self._is_written = os.urandom(32), False

    def run(self, block_kib: list[int], policy: str, seed: int) -> Transfers:
        """Check what the previous cipher wrote, then write and read in blocks of each size."""
        kernel, cipher = self._kernel, _KERNEL_CIPHERS.get(policy, volume.CIPHER)
        share = {volume.KERNEL_PERCENT: "50" if policy == "worker+kernel" else "0"}
        with (
            kernel.settings.applied(share),
            volume.open_crypt(kernel, self._disk, self._mib, cipher, self._key) as path,
        ):
            worker, before = services.status(kernel)
            arguments = [path, worker.pid, self._is_written, *(kib << 10 for kib in block_kib)]
            argv = [sys.executable, "-P", transfer.__file__, *map(str, arguments)]
            output = json.loads(kernel.programs.run(*argv))
            after = services.find(kernel, volume.SERVICE)
        self._is_written = True
        # Each block size has two passes over the 4 KiB sectors, and there is a first and a last.
        sectors = (self._mib << 8) * (2 * len(block_kib) + 2)
        return Transfers(
            pd.DataFrame(output["speeds"], block_kib, ["write", "read"]),
            pd.DataFrame(output["samples"], columns=["seconds", "kernel", "worker", "gpu"]),
            (after.rows["worker"] - before[volume.SERVICE].rows["worker"]) / sectors,
        )


@contextmanager
def create_volume(
    run: lab.Run, kernel: lab.Kernel, worker: WorkerConfig, options: EncryptionConfig
) -> Iterator[EncryptedVolume]:
    """Start a worker, create a temporary disk in memory, and yield a backend for ``compare``.

    The backend's workload is a list of block sizes in KiB. Its policies are the ciphers' names.
    """
    # Only the cipher on a GPU needs PyTorch, which takes minutes to import in an emulated guest.
    if worker.device == "cpu" or (worker.device == "auto" and not cuda.exists()):
        worker = replace(worker, torch=False)
    mib = options.mib or (4 if kernel.machine.source == "emulated" else 256)
    settings = ServiceSettings("worker", batch=options.batch, deadline_us=10**7)
    with (
        start_worker(run, kernel, worker) as caller,
        services.configured(kernel, volume.SERVICE, settings),
        volume.create_integrity_disk(kernel, mib) as disk,
    ):
        yield EncryptedVolume(kernel, caller, disk, mib)
