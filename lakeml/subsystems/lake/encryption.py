"""Times an encrypted volume under each cipher: LAKE's figures 14 and 15."""

import json
import sys
from dataclasses import dataclass

import pandas as pd

from lakeml.offload import services
from lakeml.offload.caller import Caller
from lakeml.report.page import Page, Section
from lakeml.report.plots import figure
from lakeml.report.results import Results
from lakeml.subsystems.lake import transfer, volume
from lakeml.target.kernel import Kernel

CIPHERS = {
    "kernel": "gcm(aes)",
    "generic": "gcm_base(ctr(aes-generic),ghash-generic)",
    "worker": volume.CIPHER,
    "worker+kernel": volume.CIPHER,
}
HEADLINE = ["read_mbps", "write_mbps", "kernel_cpus", "worker_cpus", "worker_share"]
# Under eCryptfs, with a GPU: the peak MB/s of reads and of writes.
PUBLISHED = {"generic": (142, 136), "kernel": (670, 560), "worker": (840, 836)}


@dataclass(frozen=True)
class Timed:
    # By the block's KiB.
    speeds: pd.DataFrame
    # Running totals through one read of the volume.
    samples: pd.DataFrame
    worker_share: float

    def record(self, results: Results, policy: str, source: str) -> None:
        figures = {f"{way}_mbps": self.speeds[way].max() for way in self.speeds}
        for way in self.speeds:
            figures |= {f"{way}_mbps_{kib}k": mbps for kib, mbps in self.speeds[way].items()}
        results.add("volume", policy, figures, "MB/s", source)
        spent = self.samples.iloc[-1] - self.samples.iloc[0]
        cpus = {f"{who}_cpus": spent[who] / spent.seconds for who in ("kernel", "worker")}
        results.add("volume", policy, cpus, "CPUs", source)
        results.add("volume", policy, {"worker_share": self.worker_share}, "fraction", source)


def timed(kernel: Kernel, path: str, mib: int, block_kib: list[int], is_written: bool) -> Timed:
    worker, before = services.status(kernel)
    arguments = map(str, [path, worker.pid, is_written, *(kib << 10 for kib in block_kib)])
    answer = json.loads(kernel.programs.run(sys.executable, "-P", transfer.__file__, *arguments))
    sectors = (mib << 8) * (2 * len(block_kib) + 2)
    there = services.named(kernel, volume.SERVICE).rows["worker"]
    return Timed(
        pd.DataFrame(answer["speeds"], block_kib, ["write", "read"]),
        pd.DataFrame(answer["samples"], columns=["seconds", "kernel", "worker", "gpu"]),
        (there - before[volume.SERVICE].rows["worker"]) / sectors,
    )


def page(runs: dict[str, Timed], results: Results, caller: Caller, source: str) -> Page:
    speeds, usage = figure(9, 3.3, source), figure(1.5 + 2.8 * len(runs), 3, source)
    for panel, way in zip(speeds.subplots(1, 2, sharey=True), ("read", "write"), strict=True):
        for policy, it in runs.items():
            panel.semilogx(it.speeds[way], marker=".", label=policy if way == "read" else None)
        panel.set(title=way, xlabel="KiB a block", ylabel="MB/s", ylim=(0, None))
    panels = usage.subplots(1, len(runs), sharey=True, squeeze=False)[0]
    for panel, (policy, it) in zip(panels, runs.items(), strict=True):
        steps, edges = it.samples.diff()[1:], it.samples.seconds - it.samples.seconds[0]
        shares = {who: steps[who] / steps.seconds for who in ("kernel", "worker")}
        for who, values in (
            shares | ({"GPU": it.samples.gpu[1:]} if caller.has_gpu else {})
        ).items():
            panel.stairs(values, edges, label=who if panel is panels[0] else None)
        panel.set(title=policy, xlabel="seconds", ylabel="processors in use")
    for drawing in (speeds, usage):
        drawing.legend(loc="outside right upper", frameon=False)

    best = ", ".join(f"{it.speeds.read.max():,.0f} by `{name}`" for name, it in runs.items())
    verdict = [f"The volume is read at up to these MB/s: {best}. Each read what the last wrote."]
    if not caller.has_gpu:
        verdict.append(f"No GPU was measured: the worker ran OpenSSL on {caller.device}.")
    if source == "emulated":
        verdict.append("The processor is emulated, so these times show behaviour and not speed.")
    text = (
        "dm-crypt over dm-integrity, in memory, by direct I/O. `kernel` is the kernel's best "
        "AES-GCM, `generic` its plain C, and `worker+kernel` gives each side half of the sectors."
    )
    sections = [Section("Throughput", [text], results.table(HEADLINE), figures={"speed": speeds})]
    sections.append(Section("One read in the largest blocks", figures={"usage": usage}))
    return Page("LAKE: an encrypted volume", verdict, sections)
