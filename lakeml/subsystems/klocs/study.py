"""What experiment=klocs works out from one recording."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lakeml.data.trace import TraceInfo
from lakeml.models.model import Model
from lakeml.report.results import Results
from lakeml.subsystems.klocs import analysis
from lakeml.subsystems.klocs.events import PAGE_BYTES
from lakeml.subsystems.klocs.params import POLICIES, KlocsConfig
from lakeml.subsystems.klocs.replay import replay
from lakeml.subsystems.klocs.simulator import Outcome, Simulator

# The paper's order of adding kinds to its KLOCs.
STEPS = {
    "application": ("application",),
    "page": ("page",),
    "journal": ("journal",),
    "slab": ("inode", "dentry", "extent"),
    "skb": ("skb",),
    "bio": ("bio",),
}
_UNITS = {"objects": "objects", "mean_mib": "MiB", "_ms": "ms", "_share": "fraction"}


@dataclass
class Recording:
    name: str
    trace: analysis.Loaded
    options: KlocsConfig

    @classmethod
    def of(cls, name: str, path: Path, options: KlocsConfig) -> "Recording":
        return cls(name, analysis.load(path), options)

    @cached_property
    def whole(self) -> Simulator:
        return Simulator(replay(self.trace), self.options)

    @cached_property
    def stock(self) -> Simulator:
        """Only what a stock kernel can move."""
        return Simulator(self.whole.replay, self.options, ["page"])

    @cached_property
    def stock_pages(self) -> int:
        return int(self.options.fast_share * self.stock.peak) // PAGE_BYTES

    def characterise(self, results: Results) -> None:
        source = TraceInfo.of(self.trace.frame).results_source
        for kind, row in analysis.characterise(self.trace).query("objects > 0").iterrows():
            for metric, value in row.dropna().items():
                unit = next(unit for end, unit in _UNITS.items() if str(metric).endswith(end))
                results.add(f"{self.name}-objects", str(kind), {str(metric): value}, unit, source)
        share = {"attributed_share": analysis.attributed_share(self.trace)}
        results.add(f"{self.name}-objects", "recorded", share, "fraction", source)

    def _add(self, results: Results, workload: str, policy: str, outcome: Outcome) -> None:
        speeds = {
            "speedup": outcome.speedup(self.options.ratio),
            "speedup_paid": outcome.speedup(self.options.ratio, pays_for_moves=True),
        }
        pages = {"migrations": outcome.promoted + outcome.demoted, "born_slow": outcome.born_slow}
        results.add(workload, policy, speeds, "ratio", "simulated")
        results.add(workload, policy, {"fast_share": outcome.fast_share}, "fraction", "simulated")
        pages = {key: size // PAGE_BYTES for key, size in pages.items()}
        results.add(workload, policy, dict(pages), "pages", "simulated")

    def simulate(self, results: Results, model: Model) -> None:
        options, name, peak = self.options, self.name, self.whole.peak

        def add(workload: str, policy: str, metric: str, value: float, unit: str = "ratio") -> None:
            results.add(workload, policy, {metric: value}, unit, "simulated")

        capacity = options.fast_share * peak
        outcomes = {policy: self.whole.run(policy, capacity, model) for policy in POLICIES}
        for policy, outcome in outcomes.items():
            self._add(results, name, policy, outcome)
            for ratio in {options.ratio, *options.ratio_sweep}:
                add(f"{name}-ratio{ratio:g}", policy, "speedup", outcome.speedup(ratio))
            for share in {options.fast_share, *options.fast_sweep}:
                is_usual = share == options.fast_share
                swept = outcome if is_usual else self.whole.run(policy, share * peak, model)
                add(f"{name}-fast{share:g}", policy, "speedup", swept.speedup(options.ratio))
        for other in ("naive", "nimble"):
            ours, its = (outcomes[it].speedup(options.ratio) for it in ("klocs", other))
            add(name, "klocs", f"over_{other}", ours / its)
        kinds: list[str] = []
        for step, more in STEPS.items():
            kinds += more
            outcome = self.whole.run("klocs", capacity, tiered=kinds)
            add(f"{name}-kinds", f"with-{step}", "speedup", outcome.speedup(options.ratio))
        for policy in ("naive", "klocs", "lakeml"):
            share = self.stock.run(policy, self.stock_pages * PAGE_BYTES, model).page_share
            add(f"{name}-stock", policy, "cache_fast_share", share, "fraction")

        rows, classes = self.whole.examples
        if len(rows):
            usual = np.bincount(classes, rows.pages).argmax()
            for policy, said in (("lakeml", model.predict(rows)), ("majority", usual)):
                right = float(np.average(said == classes, weights=rows.pages))
                add(f"{name}-model", policy, "accuracy", right, "fraction")
