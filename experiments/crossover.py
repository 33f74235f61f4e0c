"""LAKE (Fingler et al., ASPLOS 2023): from which model size and batch does the worker pay?"""

from lakeml.config.loading import section
from lakeml.lab import Run, main
from lakeml.offload.caller import started
from lakeml.offload.options import WorkerConfig
from lakeml.subsystems.lake import applications, crossover
from lakeml.subsystems.lake.params import CrossoverConfig, refuse_files
from lakeml.ui.progress import step


def run(run: Run) -> None:
    options = section(run.config, "crossover", CrossoverConfig)
    worker = section(run.config, "worker", WorkerConfig)
    refuse_files(run.config)

    with run.kernel() as kernel, started(kernel, worker) as caller:
        run.versions["worker"] = caller.device
        emulated = caller.source == "emulated"
        largest = options.max_batch or (16 if emulated else 1024)
        references = options.references or (256 if emulated else 16384)
        queries = options.queries or (16 if emulated else 256)
        samples = options.samples or (1 if emulated else 21)

        def timed(name: str, it: applications.Application, batches: list[int]) -> crossover.Timed:
            with step(f"Timing {name}"):
                same = crossover.agreement(it.contest, caller, batches[-1])
                runs = [crossover.times(it.contest, caller, batches, samples, s) for s in run.seeds]
            result = crossover.Timed(name, it.multiply_adds, same, runs)
            result.record(run.results, caller.source)
            return result

        batches, folder = [1 << n for n in range(largest.bit_length())], run.folder / "models"
        by_batch = [
            timed(name, applications.prepared(name, caller, folder, largest, references), batches)
            for name in dict.fromkeys(options.applications)
        ]
        by_features = {
            n: timed(f"knn-features{n}", applications.search(n, references, queries), [queries])
            for n in dict.fromkeys(options.features if "knn" in options.applications else [])
        }

    page = crossover.page(by_batch, by_features, caller)
    run.finish(page, crossover.HEADLINE, ["engine", "worker", "auto"], options.applications)


if __name__ == "__main__":
    main("crossover")
