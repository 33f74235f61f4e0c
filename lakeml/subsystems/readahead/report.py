"""The report of experiment=kml."""

from collections.abc import Iterator

import pandas as pd

from lakeml.report.page import Page, Section
from lakeml.subsystems.readahead import plots
from lakeml.subsystems.readahead.params import CHANGING, CLASSES, MODELS, POLICIES
from lakeml.subsystems.readahead.study import UNSEEN, Study

COUNTS = ["device_requests", "device_bytes"]
HEADLINE = ["accuracy", "throughput", *COUNTS, "device_cost"]
_TIMES = {
    "emulated": "The CPU is emulated, so throughput says little. The counts hold.",
    "simulated": "The page cache and its device are simulated, on recordings of the real programs.",
    "virtualized": "The machine or its disk is not a real one, and neither is the throughput.",
}


def _figures(study: Study) -> pd.DataFrame:
    frame = study.results.frame()
    own = frame[frame.source == study.rig.source]
    return own.pivot(index=["workload", "policy"], columns="metric", values="value")


def _against(figures: pd.DataFrame, workload: str, other: str) -> Iterator[str]:
    if {(workload, "lakeml"), (workload, other)} <= set(figures.index):
        rows = figures.xs(workload)
        requests, size = (rows[name]["lakeml"] / rows[name][other] for name in COUNTS)
        yield f"On {workload} it has {requests:.2f} of {other}'s requests, {size:.2f} of its bytes."


def _verdict(study: Study, figures: pd.DataFrame, costs: pd.DataFrame) -> Iterator[str]:
    if study.confusion:
        scores = figures.xs(UNSEEN).accuracy
        listed = ", ".join(f"{name} {scores[name]:.3f}" for name in study.confusion)
        but = " (the scans are those trained on)" * (study.rig.source == "simulated")
        yield f"Accuracy on unseen runs{but}: {listed}."
    if "lakeml" in costs:
        pairs = (("readrandom", "default"), ("readseq", "default"), ("mix", "kml"))
        sentences = [each for pair in pairs for each in _against(figures, *pair)]
        yield " ".join(["lakeml decides for each file.", *sentences])
        for other in costs.columns.difference(["lakeml", "oracle"], sort=False):
            if worse := list(costs.index[costs.lakeml > 1.02 * costs[other]]):
                yield f"{other} costs the device over 2% less than lakeml on {', '.join(worse)}."
    if study.rig.source in _TIMES:
        yield _TIMES[study.rig.source]


def _sweep(study: Study) -> Section:
    options = study.options
    cost = (
        "A size's cost is the time that its run took."
        if study.rig.source == "measured"
        else f"The cost is fixed beforehand: {options.request_us:g} µs a request, and "
        f"{options.byte_ns:g} ns a byte."
    )
    sizes = dict(zip(CLASSES, study.class_kib(), strict=True))
    sizes |= {"best-fixed": study.best_fixed().fixed_kib or 0, "default": study.rig.default_kib}
    drawing = plots.sweep({name: study.costs(name) for name in CLASSES}, study.rig.source)
    return Section(
        "Each class's readahead",
        [f"{cost} These runs choose the sizes, and train the models."],
        facts={name: f"{kib} KiB" for name, kib in sizes.items()},
        figures={"sweep": drawing},
    )


def _accuracy(study: Study) -> Iterator[Section]:
    scans = (
        "Each scan has one recording, which the models were trained on too, cut at other times."
        if study.rig.source == "simulated"
        else "A scan reads the same pages in every run; only its timing differs."
    )
    text = (
        f"Windows of {study.rig.window_ms} ms, from other runs of the four training workloads at "
        f"every size. {scans} "
        "readahead_accuracy counts a wrong class with the right size as right. threshold knows "
        "two classes. lakeml has features that KML lacks: the asks' direction, and the writes."
    )
    yield Section("Accuracy", [text], study.results.table(["accuracy", "readahead_accuracy"]))
    tables = pd.concat(study.confusion, names=["policy", "workload"])
    yield Section("Windows by the class that was chosen", table=tables.reset_index())


def _timeline(study: Study) -> Iterator[Section]:
    runs = {
        name: study.outcomes[CHANGING, name]
        for name in MODELS
        if (CHANGING, name) in study.outcomes
    }
    text = (
        "One db_bench, with its files open throughout. The line is the readahead in force, for "
        "lakeml on the busiest file. lag counts the windows that end after a change, up to the one "
        "that chooses the new size; it is one more than a phase has if none does."
    )
    if runs:
        sizes = sorted({*study.class_kib(), study.rig.default_kib} - {0})
        drawing = plots.timeline(runs, sizes, study.rig.source)
        yield Section(
            "A changing workload",
            [text],
            study.results.table(["lag"]),
            figures={"timeline": drawing},
        )


def _fidelity(study: Study) -> Iterator[Section]:
    frame = study.results.frame()
    counts = frame[frame.metric.isin(COUNTS)].set_index(["workload", "policy", "metric"])
    simulated, real = (counts.value[counts.source == s] for s in ("simulated", study.rig.source))
    if study.rig.source != "simulated" and len(simulated):
        errors = (simulated / real - 1).dropna().unstack("policy", sort=False)
        text = (
            "The simulator's counts over this kernel's, on the bundled recordings of the same "
            f"programs. The largest difference is {errors.abs().max().max():.0%}."
        )
        table = errors.map("{:+.0%}".format, na_action="ignore").fillna("").reset_index()
        yield Section("The simulator against the kernel", [text], table)


def page(study: Study) -> Page:
    figures = _figures(study)
    costs = figures.device_cost.dropna().unstack()
    order = dict.fromkeys(workload for workload, _ in study.outcomes)
    costs = costs.loc[list(order), [name for name in POLICIES if name in costs]]
    costs = costs.div(costs.default, axis=0)
    text = (
        "Every run starts from a cold cache and does the same operations. The counts are of reads. "
        "device_cost prices them, in ms, and the bars show it over the default's. The oracle has "
        "the best of the sizes in hindsight; in the mix, its random file has no readahead."
    )
    drawing = plots.relative_costs(costs, study.rig.source)
    table = study.results.table(HEADLINE[1:])
    sections = [
        Section("What the device read", [text], figures={"policies": drawing}),
        *_timeline(study),
        _sweep(study),
        *(_accuracy(study) if study.confusion else ()),
        *_fidelity(study),
        Section("Every run", table=table),
    ]
    return Page("KML: learned readahead", list(_verdict(study, figures, costs)), sections)
