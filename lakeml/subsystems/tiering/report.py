"""The report of experiment=kleio."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from lakeml import lab
from lakeml.data.trace import TraceInfo
from lakeml.models.model import Model
from lakeml.report.plots import PALETTE
from lakeml.subsystems.tiering.accesses import Accesses
from lakeml.subsystems.tiering.live import Outcome
from lakeml.subsystems.tiering.params import TiersConfig

__all__ = ["HEADLINE", "page"]

HEADLINE = ["hit_rate", "gap_closed", "migrations", "run_time", "scans"]
_MAX_CELLS = 400
_HIT_RATE = "hit rate (fraction of accesses)"


def _heat_map(accesses: Accesses, options: TiersConfig) -> Figure:
    """Draw the accesses by epoch and page. Neighbouring epochs and pages may share a cell."""
    pages, touched = accesses.pages, np.zeros(len(accesses.pages), bool)
    for epoch in accesses.epochs():
        touched[: len(epoch.last)] = epoch.last >= 0
    rows, columns = min(_MAX_CELLS, accesses.touched), min(_MAX_CELLS, options.epochs)
    row = np.searchsorted(np.sort(pages[touched]), pages) * rows // accesses.touched
    grid = np.zeros((rows, columns))
    for epoch in accesses.epochs():
        sums = np.bincount(row[: len(epoch.counts)], epoch.counts, rows)
        grid[:, epoch.number * columns // options.epochs] += sums[:rows]

    caption = "Accesses to each page over time. The epochs to the right of the line are scored."
    drawing = lab.figure(9, 4.2, TraceInfo.from_attrs(accesses.attrs).results_source, caption)
    panel = drawing.subplots()
    extent, norm = (0, options.epochs, 0, accesses.touched), LogNorm(1, max(grid.max(), 2))
    image = panel.imshow(
        grid, aspect="auto", origin="lower", norm=norm, extent=extent, interpolation="nearest"
    )
    panel.axvline(options.training_epochs, color=PALETTE[3])
    panel.set(xlabel="time (epochs)", ylabel="page (rank by address)")
    drawing.colorbar(image, label="accesses (count)")
    return drawing


def _sweeps(results: lab.Results) -> Figure:
    by_pages = results.sweep("learned_pages", "hit_rate").drop_duplicates("x")
    caption = "Hit rate by the size of the fast tier, with the models trained for the default size."
    caption += " On the right, Kleio's by its number of LSTMs." * bool(len(by_pages))
    drawing = lab.figure(10, 3.8, lab.SIMULATED, caption)
    panels = drawing.subplots(1, 1 + bool(len(by_pages)), sharey=True, squeeze=False)[0]
    by_size = results.sweep("fast_share", "hit_rate")
    lab.draw_sweep(panels[0], by_size, "fast tier (fraction of pages)", _HIT_RATE)
    panels[0].set_ylim(0, 1.02)
    drawing.legend(loc="outside right upper", frameon=False)
    for panel in panels[1:]:
        panel.set_prop_cycle(color=["#555555"])
        lab.draw_sweep(panel, by_pages, "pages with an LSTM in kleio (count)", "")
    return drawing


def _timeline(live: Mapping[tuple[str, str], Sequence[Outcome]], source: str) -> Figure:
    caption = "The share of the workload's writes that went to the fast node, with the first seed."
    drawing = lab.figure(9, 3.2, source, caption)
    panel = drawing.subplots()
    for ((_, name), (outcome, *_)), style in zip(
        reversed([*live.items()]), ("-", "--", "-.", ":"), strict=False
    ):
        seconds = np.arange(len(outcome.fast_shares)) / outcome.ticks_a_second
        panel.plot(seconds, outcome.fast_shares, style, label=name)
    panel.set(xlabel="time (s)", ylabel=_HIT_RATE, ylim=(0, 1))
    drawing.legend(loc="outside right upper", frameon=False)
    return drawing


def _verdict(
    results: lab.Results, workload: str, names: list[str], models: Mapping[int, Model]
) -> Iterator[str]:
    mean = partial(results.mean, workload)
    rules = [name for name in ("history", "moving-average") if name in names]
    rule = max(rules, key=lambda name: mean(name, "hit_rate"))
    shown = [name for name in ("lakeml", "kleio", "sol", rule, "oracle") if name in names]
    rates = ", ".join(f"{name} {mean(name, 'hit_rate'):.3f}" for name in shown)
    yield f"The fast tier serves this share of the accesses in the scored epochs: {rates}."
    if models:
        yield (
            "lakeml may promote an untouched page that lies next to used ones. Without that, its "
            f"hit rate is {mean('lakeml-touched', 'hit_rate'):.3f}."
        )
    for seed, model in models.items():
        if (chosen := model.provenance["tiering"]["chosen"]) != "network":
            yield (
                f"With seed {seed}, the rule {chosen} beat the network on the validation epochs. "
                "That rule was saved and scored as lakeml, so model.* and quantize do not show."
            )
    deployable = [name for name in names if name != "oracle"]
    fastest = min(deployable, key=lambda name: mean(name, "run_time"))
    yield f"With the cost of migrations, the fastest policy other than the oracle is {fastest}."


def page(
    results: lab.Results,
    workload: str,
    accesses: Accesses,
    options: TiersConfig,
    models: Mapping[int, Model],
    live: Mapping[tuple[str, str], Sequence[Outcome]],
) -> lab.Page:
    """Return the report, given each seed's model and the outcomes of any live runs."""
    frame, names = results.frame(), options.names
    method = (
        f"The trace has {accesses.bounds[-1]:,} accesses to {accesses.touched:,} pages, and the "
        f"fast tier holds {accesses.capacity(options.fast_share):,} of them. Policies learn from "
        f"the first {options.training_epochs} of {options.epochs} epochs, and are scored on the "
        f"rest. run_time charges {options.fast_ns:g} ns for a fast access, {options.slow_ns:g} ns "
        f"for a slow one, {options.migration_ns:g} ns per migration and {options.epoch_ns:g} ns "
        "per epoch. Inference time is not charged. gap_closed is how far a policy's hit rate gets "
        "from history's (0) to the oracle's (1)."
    )
    sampling = {key: str(value) for key, value in accesses.sampling.items()}
    simulated = frame[frame.policy.isin(names) & (frame.source == lab.SIMULATED)]
    bars = {"policies": lab.policy_bars(simulated, ["hit_rate"])}
    verdict = [*_verdict(results, workload, names, models)]
    sections = [
        lab.Section("Policies", [method], results.table(HEADLINE, names), sampling, bars),
        lab.Section("The trace", figures={"heat": _heat_map(accesses, options)}),
        lab.Section("Sweeps", figures={"sweeps": _sweeps(results)}),
    ]
    if results.values(workload, "kleio-paper", "hit_rate"):
        text = (
            "kleio-paper chooses its pages from the whole trace, and is scored on epochs that its "
            "LSTMs were trained on. kleio-coeus follows the public simulator, which gives the "
            "chosen pages their true next counts. Neither could be deployed. The paper reports "
            "the gap in run time."
        )
        protocols = ["kleio", "kleio-paper", "kleio-coeus"]
        table = results.table(["hit_rate", "gap_closed", "time_gap_closed"], protocols)
        sections.append(lab.Section("Kleio's own protocol", [text], table))
    if live:
        text = (
            "The module samples, scores and moves the pages. The workload looks up the node of "
            "each page that it writes to, and found all of its data intact at the end."
        )
        source = frame.source[frame.workload == next(iter(live))[0]].iloc[0]
        sections.insert(1, lab.Section("Live", [text], figures={"live": _timeline(live, source)}))
        rates = ", ".join(f"{key[1]} {results.mean(*key, 'hit_rate'):.3f}" for key in live)
        verdict.append(f"In the live runs, the fast node served this share of accesses: {rates}.")
    sections.append(lab.Section("Every run", table=results.table([*HEADLINE, "time_gap_closed"])))
    return lab.Page("Kleio and SOL: pages in tiered memory", verdict, sections)
