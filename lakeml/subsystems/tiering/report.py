"""The report of experiment=kleio."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from lakeml import lab
from lakeml.data.trace import TraceInfo
from lakeml.models.model import Model
from lakeml.report.plots import PALETTE
from lakeml.subsystems.tiering.accesses import Accesses
from lakeml.subsystems.tiering.live import Outcome, Traffic
from lakeml.subsystems.tiering.params import TiersConfig
from lakeml.subsystems.tiering.placement import Settings
from lakeml.subsystems.tiering.rules import RULES
from lakeml.subsystems.tiering.tuning import first_validation_epoch

__all__ = ["HEADLINE", "page"]

HEADLINE = ["run_time", "hit_rate", "migrations", "inference_time", "placement_cost"]
_MAX_CELLS = 400
_LIVE_METRICS = ["placement_cost", "slow_accesses", "migrations", "scans_done", "hit_rate"]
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
    by_pages = results.sweep("learned_pages", "run_time").drop_duplicates("x")
    caption = "Run time by the size of the fast tier, with the settings of the default size."
    caption += " On the right, Kleio's by its number of LSTMs." * bool(len(by_pages))
    drawing = lab.figure(10, 3.8, lab.SIMULATED, caption)
    panels = drawing.subplots(1, 1 + bool(len(by_pages)), sharey=True, squeeze=False)[0]
    by_size = results.sweep("fast_share", "run_time")
    lab.draw_sweep(panels[0], by_size, "fast tier (fraction of pages)", "run time (ms)")
    drawing.legend(loc="outside right upper", frameon=False)
    for panel in panels[1:]:
        panel.set_prop_cycle(color=["#555555"])
        lab.draw_sweep(panel, by_pages, "pages with an LSTM in kleio (count)", "")
    return drawing


def _timeline(first_runs: Mapping[str, Outcome], source: str) -> Figure:
    caption = "The share of the workload's writes that went to the fast node, with the first seed."
    drawing = lab.figure(9, 3.2, source, caption)
    panel = drawing.subplots()
    styles = ("-", "--", "-.", ":")
    for (name, outcome), style in zip(reversed([*first_runs.items()]), styles, strict=False):
        seconds = np.arange(len(outcome.fast_shares)) / outcome.ticks_a_second
        panel.plot(seconds, outcome.fast_shares, style, label=name)
    panel.set(xlabel="time (s)", ylabel=_HIT_RATE, ylim=(0, 1))
    drawing.legend(loc="outside right upper", frameon=False)
    return drawing


def _verdict(results: lab.Results, workload: str, models: Mapping[int, Model]) -> Iterator[str]:
    bound, rule = (results.mean(workload, name, "run_time") for name in ("oracle", lab.BEST_RULE))
    yield f"The best rule takes {rule:.4g} ms, and no policy can take less than {bound:.4g} ms."
    for seed, model in models.items():
        facts = model.provenance["tiering"]
        if facts["chosen"] in RULES:
            yield (
                f"With seed {seed}, the model did not beat the rule {facts['chosen']} on the "
                "validation epochs. That rule was saved and scored as lakeml, so model.* and "
                "quantize do not show."
            )
        else:
            yield (
                f"With seed {seed}, lakeml is a {facts['chosen']} with "
                f"{Settings.of(model.provenance)}. An inference costs {facts['inference_ns']:g} ns."
            )


def _method(accesses: Accesses, options: TiersConfig) -> str:
    training = options.training_epochs
    return (
        f"The trace has {accesses.bounds[-1]:,} accesses to {accesses.touched:,} pages, and the "
        f"fast tier holds {accesses.capacity(options.fast_share):,} of them. Policies learn from "
        f"the first {training} of {options.epochs} epochs, are tuned on the last "
        f"{training - first_validation_epoch(training)} of those, and are scored on the rest. "
        f"run_time charges {options.fast_ns:g} ns for a fast access, {options.slow_ns:g} ns for a "
        f"slow one, {options.migration_ns:g} ns per migration, {options.epoch_ns:g} ns per epoch, "
        "and the inference time of lakeml and kleio. oracle is a lower bound on run_time. "
        "clairvoyant knows the next epoch's counts, and moves pages whatever that costs."
    ) + options.promote_untouched * (
        " In this variant every policy may promote untouched pages, which the module cannot do."
    )


def _live_section(
    results: lab.Results, live: Mapping[tuple[str, str], Sequence[Outcome | Traffic]]
) -> lab.Section:
    text = (
        "The module samples, scores and moves the pages. An access is an accessed bit that a scan "
        "has found set, under every policy alike. placement_cost is the extra time of the slow "
        "accesses plus the time of the migrations, at the simulator's prices."
    )
    workload, frame = next(iter(live))[0], results.frame()
    rows = frame[frame.workload == workload]
    figures = {"live-cost": lab.policy_bars(rows, ["placement_cost"])}
    first_runs = {name: runs[0] for (_, name), runs in live.items() if isinstance(runs[0], Outcome)}
    if first_runs:
        figures["live"] = _timeline(first_runs, rows.source.iloc[0])
    table = results.table(_LIVE_METRICS, workloads=[workload])
    return lab.Section("Live", [text], table, figures=figures)


def page(
    results: lab.Results,
    workload: str,
    accesses: Accesses,
    options: TiersConfig,
    models: Mapping[int, Model],
    live: Mapping[tuple[str, str], Sequence[Outcome | Traffic]],
) -> lab.Page:
    """Return the report, given each seed's model and the outcomes of any live runs."""
    frame, names = results.frame(), options.names
    sampling = {key: str(value) for key, value in accesses.sampling.items()}
    simulated = frame[frame.policy.isin(names) & (frame.source == lab.SIMULATED)]
    bars = {"policies": lab.policy_bars(simulated, ["run_time"])}
    table = results.table(HEADLINE, names, [workload])
    sections = [
        lab.Section("Policies", [_method(accesses, options)], table, sampling, bars),
        *([_live_section(results, live)] if live else []),
        lab.Section("The trace", figures={"heat": _heat_map(accesses, options)}),
        lab.Section("Sweeps", figures={"sweeps": _sweeps(results)}),
    ]
    gaps = ["gap_closed", "time_gap_closed"]
    if results.values(workload, "kleio-paper", "hit_rate"):
        text = (
            "These variants have the paper's terms: pages move whatever that costs, inference "
            "is free, and the gaps are those from history-paper to clairvoyant. kleio-paper is "
            "scored on epochs that its LSTMs were trained on. kleio-coeus follows the public "
            "simulator, which gives the chosen pages their true next counts. Neither could be "
            "deployed. The paper reports the gap in run time."
        )
        protocols = ["history-paper", "kleio-paper", "kleio-coeus"]
        table = results.table(["run_time", "hit_rate", *gaps], protocols)
        sections.append(lab.Section("Kleio's own protocol", [text], table))
    sections.append(lab.Section("Every run", table=results.table([*HEADLINE, *gaps, "scans"])))
    verdict = [*_verdict(results, workload, models)]
    return lab.Page("Kleio and SOL: pages in tiered memory", verdict, sections)
