"""LAKE's figures 14 and 15: how fast is an encrypted volume whose cipher runs in the worker?"""

from lakeml import lab
from lakeml.subsystems.lake.encryption import create_volume
from lakeml.subsystems.lake.params import CIPHERS, EncryptionConfig, WorkerConfig
from lakeml.subsystems.lake.report import report_encryption

# The paper's peak MB/s of reads and of writes, under eCryptfs and with a GPU.
PUBLISHED = {"generic": (142, 136), "kernel": (670, 560), "worker": (840, 836)}


def run(run: lab.Run) -> None:
    options, worker = run.params("encryption", EncryptionConfig), run.params("worker", WorkerConfig)

    # Write and read one volume under each cipher, in blocks of each size.
    with run.required_kernel() as kernel, create_volume(run, kernel, worker, options) as volume:
        ciphers = {name: name for name in CIPHERS if name in options.policies}
        outcomes = lab.compare(run, volume, {"volume": sorted(set(options.block_kib))}, ciphers)

    for policy, (read, write) in PUBLISHED.items():
        run.results.add_published("paper", policy, "MB/s", read_mbps=read, write_mbps=write)
    report_encryption(run, volume, outcomes)


if __name__ == "__main__":
    lab.main("encryption")
