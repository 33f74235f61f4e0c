"""Does a hook change how a job runs? Interleaved runs with it off, in shadow and enforcing."""

from contextlib import ExitStack

from lakeml.config.loading import need, section
from lakeml.errors import LakemlError
from lakeml.lab import Run, hook_session, main, prepare_workload, probe_and_tuning
from lakeml.live import ab, ab_report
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
        if model:
            probe, tuning = probe_and_tuning(config, model)
            opening = [hook_session(kernel, probe, model, tuning=tuning)]
        else:
            opening = [hook_session(kernel, slot, tuning=config.tuning) for slot in options.slots]
        sessions = [stack.enter_context(session) for session in opening]
        workload, source = stack.enter_context(prepare_workload(kernel, config))
        found = ab.compare(sessions, workload, options, run.results, source=source)

    verdict = ab_report.verdict(run.results, found)
    print("", *verdict, sep="\n")
    page = Page(f"A/B: {found.function}", verdict, ab_report.sections(run.results, [found]))
    run.finish(page, [*found.metrics[:-2], "overridden"])


if __name__ == "__main__":
    main("ab")
