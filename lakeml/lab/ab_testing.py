"""The A/B step of an experiment: does a job run better when the model decides?"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig

from lakeml.bpf.compiler import compile_policy
from lakeml.bpf.objects import BpfObject
from lakeml.bpf.policy import attached, check_bpf_policy, declared_slots
from lakeml.collect.recorder import prepare_workload
from lakeml.config import loading
from lakeml.config.schema import ProbeConfig, WorkloadConfig
from lakeml.deploy.bpf_slots import declaration_of
from lakeml.errors import LakemlError
from lakeml.history.points import hooked_symbol
from lakeml.lab.run import Run
from lakeml.live import ab, ab_report
from lakeml.live.output_metrics import OutputMetric
from lakeml.live.session import hook_session
from lakeml.live.shadow import probe_and_tuning
from lakeml.models.model import Model
from lakeml.report.page import Section
from lakeml.system.files import PathLike
from lakeml.target.kernel import Kernel


@dataclass(frozen=True)
class AbResult:
    """The parts of a report on an A/B test.

    Attributes:
        function: The kernel function that was hooked, or "BPF" for the slot of a BPF program.
        verdict: Paragraphs that say how each mode differs from off.
        sections: The tables and figures, the main result first.
        headline: The metrics to print. The main one is first, and its ratio to off second.
    """

    function: str
    verdict: list[str]
    sections: list[Section]
    headline: list[str]


def _config_dir() -> Path | None:
    sources = HydraConfig.get().runtime.config_sources if HydraConfig.initialized() else []
    return next((Path(entry.path) for entry in sources if entry.provider == "command-line"), None)


def _module_folder(options: ab.AbConfig, probe: ProbeConfig) -> Path | None:
    """Return the folder of the module that has a probe's hook, if that is not one of lakeml's.

    A model file only gives the probe's name. The code comes from a folder that the user has named
    or installed, so that a model from elsewhere cannot have a module loaded.
    """
    if options.module == "none":
        return None
    if options.module:
        if not Path(options.module, "Kbuild").is_file():
            raise LakemlError(f"ab.module: {options.module} has no Kbuild: name a project's kmod/")
        return Path(options.module).resolve()
    if path := loading.files("probe", _config_dir()).get(probe.name):
        folder = path.resolve().parents[2] / "kmod"
        return folder if path.parents[1] != loading.CONF and (folder / "Kbuild").exists() else None
    return None


def _bpf_slot(model: Model, policy: BpfObject | None = None) -> str | None:
    """Return the slot of a BPF program that a model is for, or None if it is for another hook."""
    name = own.name if (own := declaration_of(model)) else None
    if not policy:
        return name
    declared = [declaration.name for declaration in policy.declarations]
    if name in declared or (not name and len(declared) == 1):
        return name or declared[0]
    raise LakemlError(
        f"{policy.source}: declares {', '.join(declared) or 'no slot'}, and the model is for "
        f"{f'slot {name}' if name else 'none of them'}: train one on this program's decisions"
    )


def check_ab_test(
    run: Run,
    model: Model | Sequence[str] | None = None,
    workloads: Sequence[WorkloadConfig] = (),
    *,
    bpf: PathLike | None = None,
) -> None:
    """Raise if ``ab_test`` would refuse the config. Call it before a guest boots.

    The arguments are those of ``ab_test``. Leave ``model`` out if the run has yet to train it.
    """
    options = run.params("ab", ab.AbConfig)
    for workload in workloads or [run.workload]:
        ab.Job.of(workload, options)
    if model is None:
        run.refuse("ab.model", "ab.slots", because="this experiment tests the model that it trains")
    if bpf:
        run.refuse("ab.bpf", because="this experiment attaches its own BPF program")
    if (bpf := bpf or options.bpf) or (isinstance(model, Model) and _bpf_slot(model)):
        run.refuse("ab.module", "probe", because="a BPF program computes this model's features")
        if bpf:
            check_bpf_policy(run.config, bpf)
    elif model is None:
        ab.check_is_function(hooked_symbol(run.probe))
        _module_folder(options, run.probe)
    elif isinstance(model, Model):
        probe = probe_and_tuning(run.config, model)[0]
        ab.check_is_function(hooked_symbol(probe))
        _module_folder(options, probe)
    else:
        run.refuse("ab.module", "probe", because="the slots of ab.slots have their hooks already")


def ab_test(
    run: Run,
    kernel: Kernel,
    model: Model | Sequence[str],
    workloads: Sequence[WorkloadConfig] = (),
    *,
    metrics: Sequence[OutputMetric] = (),
    enforce: bool = True,
    bpf: PathLike | None = None,
    probe: ProbeConfig | None = None,
) -> AbResult:
    """Run a job with a hook off, in shadow and enforcing, and compare the modes.

    The keys ``ab.*`` set it up. It loads the module of ``ab.module``, or else that of the project
    which defines the probe. Each mode becomes a policy in the run's results.

    Args:
        run: The run, for its config and its results.
        kernel: The kernel to use.
        model: The model to test, or the names of slots that hold their models already.
        workloads: The workloads whose jobs to run. By default, the config's.
        metrics: Metrics to read from the job's output, before those of ``ab.metrics``. The first
            of all is the main result. Without any, that is the run time.
        enforce: False leaves out the mode enforce.
        bpf: The .bpf.c file that declares the model's slot; by default, that of ``ab.bpf``. It is
            attached afresh for each timed run, and the policy ``default`` is a run without it.
        probe: The probe that computes the model's features, in place of the config's.
    """
    config, options, comparisons = run.config, run.params("ab", ab.AbConfig), []
    program = bpf or options.bpf
    policy = compile_policy(program, kernel.btf) if program else None
    if isinstance(model, Model) and (slot := _bpf_slot(model, policy)):
        openers = [hook_session(kernel, slot, model, tuning=config.tuning)]
    elif isinstance(model, Model):
        probe, tuning = probe_and_tuning(replace(config, probe=probe or config.probe), model)
        if folder := _module_folder(options, probe):
            kernel.modules.load_project(folder)
            if options.module and not kernel.slots.find(probe.name):
                raise LakemlError(f"ab.module: {folder} has no hook named {probe.name}")
        openers = [hook_session(kernel, probe, model, tuning=tuning)]
    else:
        openers = [hook_session(kernel, slot, tuning=config.tuning) for slot in model]
    with ExitStack() as stack:
        if policy:
            stack.enter_context(declared_slots(kernel, policy))
        attach = partial(attached, kernel, policy) if policy else None
        sessions = [stack.enter_context(opener) for opener in openers]
        for workload in workloads or [run.workload]:
            with prepare_workload(kernel, replace(config, workload=workload)) as (ready, source):
                job = ab.Job.of(replace(ready, script=None), options, metrics)
                comparisons.append(ab.compare(sessions, job, options, source, enforce, attach))
            comparisons[-1].add_to(run.results)

    first = comparisons[0]
    main, *others = (name for name in first.compared if name not in ab.LATENCIES[1:])
    return AbResult(
        first.function,
        [paragraph for result in comparisons for paragraph in ab_report.verdict(result)],
        ab_report.sections(run.results, comparisons),
        [main, first.paired_metrics("shadow", main)[0].name, *others, "overridden"],
    )
