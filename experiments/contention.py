"""LAKE's figures 1 and 13: does the policy leave the worker's device to a program that needs it?"""

from lakeml.config.loading import section
from lakeml.lab import Run, main
from lakeml.offload.caller import started
from lakeml.offload.options import Settings, WorkerConfig
from lakeml.subsystems.lake import applications, contention
from lakeml.subsystems.lake.params import ContentionConfig, refuse_files
from lakeml.ui.progress import note, step


def run(run: Run) -> None:
    options = section(run.config, "contention", ContentionConfig)
    worker = section(run.config, "worker", WorkerConfig)
    refuse_files(run.config)
    Settings(threshold=options.threshold, busy_percent=options.busy_percent)
    name, phase_ns = options.application, round(options.phase_seconds * 1e9)
    first: dict[str, contention.Stream] = {}

    with run.kernel() as kernel, started(kernel, worker) as caller:
        run.versions["worker"] = caller.device
        if caller.cpu is None and not caller.has_gpu:
            note("The caller has no CPU of its own, so the competitor loses under every policy")
        shape = (run.folder / "models", options.batch, options.references)
        contest = applications.prepared(name, caller, *shape).contest
        with contention.competing(kernel, caller, worker, phase_ns) as pieces:
            for seed in run.seeds:
                with step(f"Timing the competitor alone, seed {seed}"):
                    rate = contention.alone(pieces, options)
                for policy in contention.POLICIES:
                    with step(f"Running {name} under {policy} beside it"):
                        stream = contention.stream(contest, caller, policy, options, pieces, rate)
                    first.setdefault(policy, stream)
                    for figures, unit in stream.figures():
                        run.results.add(name, policy, figures, unit, caller.source)

    published = {"competitor_share": contention.PUBLISHED_SHARE}
    run.results.add("paper", "worker", published, "ratio", "published")
    run.finish(contention.page(first, run.results, caller, name), contention.HEADLINE)


if __name__ == "__main__":
    main("contention")
