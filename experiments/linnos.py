"""LinnOS in a closed loop, as in LAKE: does moving the reads predicted slow cut their latency?"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from lakeml.config.loading import section
from lakeml.errors import LakemlError
from lakeml.lab import Run, main
from lakeml.models.job import check_precision
from lakeml.offload.caller import started
from lakeml.offload.options import Settings, WorkerConfig
from lakeml.subsystems.blockio import loop_report as report
from lakeml.subsystems.blockio.live import LiveRig
from lakeml.subsystems.blockio.params import LoopConfig
from lakeml.subsystems.blockio.policies import Trainer, save_models
from lakeml.subsystems.blockio.rig import Policy, Rig
from lakeml.subsystems.blockio.scenarios import check_workload, scenarios
from lakeml.subsystems.blockio.scores import Scores
from lakeml.subsystems.blockio.simulator import Simulator
from lakeml.ui.progress import note, step


@contextmanager
def _rig(run: Run, options: LoopConfig) -> Iterator[Rig]:
    """The target picks the drives here. Nothing else knows which they are."""
    offload = section(run.config, "offload", Settings)
    worker = section(run.config, "worker", WorkerConfig)
    with run.kernel() as kernel, ExitStack() as stack:
        if not kernel:
            if offload.policy != "engine" or offload.window:
                raise LakemlError("offload.* sets a real mirror's policy: add target=guest")
            yield Simulator(options.inference_ns)
            return
        rig = replace(LiveRig.on(kernel, run.config), offload=offload)
        if offload.policy in ("worker", "auto"):
            rig.worker = stack.enter_context(started(kernel, worker))
            run.versions["worker"] = rig.worker.device
        yield rig


def run(run: Run) -> None:
    config, options = run.config, section(run.config, "loop", LoopConfig)
    check_precision(config.quantize.precision)
    check_workload(config)
    if config.init:
        raise LakemlError("this experiment trains from scratch: give init= to `lakeml train`")

    with _rig(run, options) as rig:
        scores = Scores(run.results, rig.source)
        # Every policy is compared with the baseline, so that one always runs.
        wanted = dict.fromkeys(["baseline", *options.policies])
        if absent := [name for name in wanted if name not in rig.policies]:
            note(f"This target cannot run {', '.join(absent)}")
        cases = scenarios(config, options, rig)
        for case in cases:
            # Learn from an unrouted run. Every model picks one of four candidates on its end.
            with step(f"Replaying {case.name} to learn from"):
                seen = rig.replay(case.training(config.seed), Policy("baseline"), 2 * config.seed)
            trainer = Trainer(case.name, seen.trace, options, config.quantize, config.seed)
            fits = [trainer.tuned(name) for name in wanted if name not in absent]

            # Score on other requests, and on drives in another state.
            for seed in run.seeds:
                requests = case.scored(seed)
                for policy in (fit(seed) for fit in fits):
                    if seed == config.seed:
                        save_models(policy, run.folder / "models" / case.name)
                    with step(f"Replaying {case.name} under {policy.name}, seed {seed}"):
                        replay = rig.replay(requests, policy, 2 * seed + 1)
                    scores.add(case.name, policy.name, requests, replay)
            if case.is_published:
                scores.add_published(case.name)

    run.finish(report.page(scores, cases), report.HEADLINE)


if __name__ == "__main__":
    main("linnos")
