"""Does a hook change how a job runs? Interleaved runs with it off, in shadow and enforcing."""

from contextlib import ExitStack

from lakeml.collect.recorder import info_of, prepared
from lakeml.config.loading import need, section
from lakeml.deploy import hook_settings
from lakeml.errors import LakemlError
from lakeml.lab import Run, main
from lakeml.live import ab, ab_report
from lakeml.live.shadow import serving, setup_of, take_over
from lakeml.models.model import load_model
from lakeml.report.page import Page


def run(run: Run) -> None:
    config, options = run.config, section(run.config, "ab", ab.AbConfig)
    if bool(options.model) == bool(options.slots):
        raise LakemlError("give either ab.model=M.safetensors, or ab.slots=[NAME] that hold models")
    if not need(config.workload, "workload").script:
        ab.timed_job(need(config.workload, "workload"))
    model = load_model(options.model) if options.model else None

    with run.kernel() as kernel, ExitStack() as stack:
        if not kernel:
            raise LakemlError("a comparison needs a kernel: use target=guest or target=local")
        slots, info = options.slots, info_of(kernel, "ab")
        if model:
            probe, tuning = setup_of(config, model)
            stack.enter_context(serving(kernel, model, probe, tuning))
            slots = [probe.name]
        else:
            for slot in slots:
                take_over(kernel, slot)
            stack.enter_context(hook_settings(kernel, slots))
            stack.enter_context(kernel.settings(kernel.allowed_tuning(config.tuning)))
        workload = stack.enter_context(prepared(kernel, config, info))
        found = ab.compare(
            kernel, slots, workload, options, run.results, source=info.source, borrower=model
        )

    verdict = ab_report.verdict(run.results, found)
    print("", *verdict, sep="\n")
    page = Page(f"A/B: {found.function}", verdict, ab_report.sections(run.results, [found]))
    run.finish(page, [*found.metrics[:-2], "overridden"])


if __name__ == "__main__":
    main("ab")
