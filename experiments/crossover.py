"""LAKE (Fingler et al., ASPLOS 2023): from which model size and batch is the worker faster?"""

from lakeml import lab
from lakeml.subsystems.lake.applications import knn_application, prepare_application, start_worker
from lakeml.subsystems.lake.crossover import time_application
from lakeml.subsystems.lake.params import CrossoverConfig, WorkerConfig
from lakeml.subsystems.lake.report import report_crossover

# LAKE's table 3 and §7.1: the batch size from which its GPU beat its own CPU code.
PUBLISHED = {"linnos": 8, "linnos+1": 3, "linnos+2": 2, "mllb": 256, "kml": 64}
PUBLISHED |= {"kleio": 1, "knn": 128}


def run(run: lab.Run) -> None:
    options, worker = run.params("crossover", CrossoverConfig), run.params("worker", WorkerConfig)
    if "knn" not in options.applications:
        keys = ("crossover.features", "crossover.references", "crossover.queries")
        run.refuse(*keys, because="knn is not among crossover.applications")
    times, multiply_adds = {}, {}

    with run.kernel() as kernel, start_worker(run, kernel, worker) as caller:
        emulated = caller.source == "emulated"
        largest = options.max_batch or (16 if emulated else 1024)
        references = options.references or (256 if emulated else 16384)
        queries = options.queries or (16 if emulated else 256)
        samples = options.samples or (1 if emulated else 21)

        # Time each application at every batch size that is a power of two.
        batches = [1 << shift for shift in range(largest.bit_length())]
        for name in dict.fromkeys(options.applications):
            application = prepare_application(run, caller, name, largest, references)
            times[name] = time_application(
                run, caller, name, application.job, batches, samples, options.busy_percent
            )
            multiply_adds[name] = application.multiply_adds
            if name in PUBLISHED:
                run.results.add_published(name, "paper", "items", crossover=PUBLISHED[name])

        # Time the nearest-neighbour search at one batch size, for each number of features.
        for count in dict.fromkeys(options.features if "knn" in times else []):
            name = lab.Variant(f"knn-features{count}", of="knn", features=count)
            job = knn_application(count, references, queries).job
            time_application(run, caller, name, job, [queries], samples, options.busy_percent)

    report_crossover(run, caller, times, multiply_adds, queries)


if __name__ == "__main__":
    lab.main("crossover")
