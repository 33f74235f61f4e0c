"""LAKE's figures 1 and 13: does the policy leave the worker's device to a program that needs it?"""

from lakeml import lab
from lakeml.subsystems.lake.applications import prepare_application, start_worker
from lakeml.subsystems.lake.contention import start_competitor
from lakeml.subsystems.lake.params import ContentionConfig, WorkerConfig
from lakeml.subsystems.lake.report import report_contention


def run(run: lab.Run) -> None:
    options, worker = run.params("contention", ContentionConfig), run.params("worker", WorkerConfig)
    if (name := options.application) != "knn":
        run.refuse("contention.references", because="the application is not knn")

    with run.kernel() as kernel, start_worker(run, kernel, worker) as caller:
        job = prepare_application(run, caller, name, options.batch, options.references).job
        # Call the application under each policy, while a competitor comes and goes.
        with start_competitor(kernel, caller, worker, options) as device:
            policies = {policy: policy for policy in ("engine", "worker", "auto")}
            streams = lab.compare(run, device, {name: job}, policies)

    # In the paper, the competitor loses 68% of its throughput.
    run.results.add_published("paper", "worker", "ratio", competitor_share=1 - 0.68)
    report_contention(run, caller, streams)


if __name__ == "__main__":
    lab.main("contention")
