"""LAKE's figures 14 and 15: an encrypted volume whose cipher the worker serves."""

import os
from dataclasses import replace

from lakeml.config.loading import section
from lakeml.errors import LakemlError
from lakeml.lab import Run, main
from lakeml.offload import cuda, services
from lakeml.offload.caller import started
from lakeml.offload.options import Settings, WorkerConfig
from lakeml.subsystems.lake import encryption, volume
from lakeml.subsystems.lake.params import EncryptionConfig, refuse_files
from lakeml.target.standins import standin_source
from lakeml.ui.progress import step


def run(run: Run) -> None:
    options = section(run.config, "encryption", EncryptionConfig)
    worker = section(run.config, "worker", WorkerConfig)
    refuse_files(run.config)
    # Only a GPU's cipher needs PyTorch, and a guest has none.
    if worker.device == "cpu" or (worker.device == "auto" and not cuda.exists()):
        worker = replace(worker, torch=False)
    sizes, key = sorted(set(options.block_kib)), os.urandom(32)
    first: dict[str, encryption.Timed] = {}

    with run.kernel() as kernel:
        if not kernel:
            raise LakemlError("a volume needs a kernel: use target=guest or target=local")
        source = standin_source(kernel)
        mib = options.mib or (4 if source == "emulated" else 256)
        with (
            started(kernel, worker) as caller,
            services.configured(
                kernel, volume.SERVICE, Settings("worker", batch=options.batch, deadline_us=10**7)
            ),
            volume.tagged_disk(kernel, mib) as disk,
        ):
            run.versions["worker"] = caller.device
            for seed in run.seeds:
                for policy in (it for it in encryption.CIPHERS if it in options.policies):
                    share = {volume.KERNEL_PERCENT: "50" if policy == "worker+kernel" else "0"}
                    with (
                        step(f"Writing and reading under {policy}, seed {seed}"),
                        kernel.settings.applied(share),
                        volume.opened(kernel, disk, mib, encryption.CIPHERS[policy], key) as path,
                    ):
                        timed = encryption.timed(kernel, path, mib, sizes, is_written=bool(first))
                    timed.record(run.results, policy, source)
                    first.setdefault(policy, timed)

    for policy, (read, write) in encryption.PUBLISHED.items():
        figures = {"read_mbps": float(read), "write_mbps": float(write)}
        run.results.add("paper", policy, figures, "MB/s", "published")
    run.finish(encryption.page(first, run.results, caller, source), encryption.HEADLINE)


if __name__ == "__main__":
    main("encryption")
