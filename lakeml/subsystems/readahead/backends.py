"""Runs a workload under a readahead policy, in the simulator or on a live kernel."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from lakeml import lab
from lakeml.config.schema import check_names
from lakeml.data.datasets import errors_prefixed_with, read_parquet_trace
from lakeml.deploy.registries import drain_from
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.accesses import Accesses, bundled_accesses
from lakeml.subsystems.readahead.params import (
    LIVE_ONLY,
    ROCKSDB,
    SCANS,
    SLOTS,
    WORKLOADS,
    KmlConfig,
    PagecacheConfig,
    ReadaheadParameters,
)
from lakeml.subsystems.readahead.runs import Outcome, Policy
from lakeml.subsystems.readahead.simulator import DEFAULT_KIB, Scenario, simulate
from lakeml.subsystems.readahead.workloads import Files, open_files

__all__ = ["SimulatedBackend", "choose_workloads", "open_backend", "read_given_trace"]


@dataclass
class SimulatedBackend:
    """Replays recorded page accesses, bundled or the user's, through a simulated page cache."""

    files: PagecacheConfig
    options: KmlConfig
    source: str = lab.SIMULATED
    user_traces: dict[str, Accesses] = field(default_factory=dict)

    @property
    def default_kib(self) -> int:
        """The device's readahead when no policy changes it."""
        return DEFAULT_KIB if self.files.readahead_kib is None else self.files.readahead_kib

    def can_replay(self, workload: str) -> bool:
        """Return whether a recording of this workload, with these settings, is bundled."""
        return self.files.matches_bundled_traces and workload not in LIVE_ONLY

    def run(self, workload: str, policy: Policy, seed: int, training: bool = False) -> Outcome:
        """Replay a workload from a cold cache. Training runs read other keys than scored ones."""
        # A scan touches the same pages with every seed, so it has only one recording.
        name = f"{workload}-train" if training and workload not in SCANS else workload
        accesses = self.user_traces.get(workload) or bundled_accesses(name)
        # With a user's trace, pagecache.cache_mib is meant for that trace and not for training.
        is_configured = workload in self.user_traces or not self.user_traces
        cache_mib = self.files.cache_mib if is_configured else PagecacheConfig.cache_mib
        if policy.fixed_kib is None:
            policy = replace(policy, fixed_kib=self.default_kib)
        is_advised = policy.advise_random and (workload in ROCKSDB or accesses.is_random)
        scenario = Scenario(accesses, cache_mib, 2 * seed + training, is_advised)
        return simulate(scenario, policy, self.options)


@dataclass
class LiveBackend:
    """Runs the real programs on a kernel, while lakeml_readahead.ko sets their readahead."""

    files: Files
    options: KmlConfig
    source: str
    default_kib: int

    def run(self, workload: str, policy: Policy, seed: int, training: bool = False) -> Outcome:
        """Run a workload from a cold cache. Training runs read other keys than scored ones."""
        files, kernel = self.files, self.files.kernel
        job = files.job(workload, 2 * seed + (not training), policy.advise_random)
        window_ms = self.options.window_on(self.source)
        parameters = ReadaheadParameters(window_ms, [*policy.class_kib] or None, files.device)
        kib = self.default_kib if policy.fixed_kib is None else policy.fixed_kib
        with kernel.settings.applied(files.readahead(kib)), ExitStack() as stack:
            # Both hooks are on in every run, so that all policies pay the same for the probes.
            # They need no guard: they affect only this disk, and poor policies are measured too.
            sessions = {}
            for scope, slot in SLOTS.items():
                model = policy.model if scope == policy.scope else None
                sessions[scope] = stack.enter_context(
                    lab.hook_session(kernel, slot, model, guard=False, parameters=parameters)
                )
            for scope, session in sessions.items():
                session.set_mode("enforce" if policy.model and scope == policy.scope else "shadow")
                drain_from(kernel, session.slot, "readahead")
            kernel.programs.run_workload(job)
            for session in sessions.values():
                session.turn_off()
            windows = {
                scope: drain_from(kernel, slot, "readahead") for scope, slot in SLOTS.items()
            }
        requests, size, phases = files.read_last_job(workload)
        cost = self.options.cost_seconds(requests, size)
        return Outcome(policy, requests, size, cost, phases, windows)


Backend = SimulatedBackend | LiveBackend


@contextmanager
def open_live(
    kernel: lab.Kernel, pagecache: PagecacheConfig, options: KmlConfig, seed: int
) -> Iterator[LiveBackend]:
    """Reserve both readahead slots, and set up the workloads' file system, for a `with` block."""
    kernel.modules.load(ReadaheadParameters.module)
    for slot in SLOTS.values():
        lab.reserve_slot(kernel, slot)
    with open_files(kernel, pagecache, seed) as files:
        if (default_kib := pagecache.readahead_kib) is None:
            default_kib = int(kernel.programs.run("cat", files.readahead_path))
        yield LiveBackend(files, options, files.source, default_kib)


@contextmanager
def open_backend(run: lab.Run, simulator: SimulatedBackend) -> Iterator[Backend]:
    """Yield a live backend with the simulator's settings, or the simulator with ``target=none``."""
    if run.has_kernel:
        settings = simulator.files, simulator.options, run.config.seed
        with run.required_kernel() as kernel, open_live(kernel, *settings) as backend:
            yield backend
    elif simulator.files.matches_bundled_traces:
        yield simulator
    else:
        raise LakemlError(
            "the bundled recordings were made with the default pagecache.data_mib, .operations "
            "and .engine: leave those keys out, or add target=guest"
        )


def read_given_trace(run: lab.Run) -> pd.DataFrame | None:
    """Return the trace that ``trace=`` names, if any. It needs ``target=none``."""
    if run.config.trace and run.has_kernel:
        raise LakemlError(f"{run.config.trace}: a trace is studied offline: add target=none")
    return read_parquet_trace(run.config.trace) if run.config.trace else None


def choose_workloads(
    run: lab.Run, simulator: SimulatedBackend, trace: pd.DataFrame | None
) -> dict[str, str]:
    """Return the workloads to compare on. A user's trace is the only one, if it is given."""
    names = simulator.options.workloads
    if trace is not None:
        run.refuse("workload", "kml.workloads", because="trace= is the workload")
        path = Path(str(run.config.trace))
        names = [path.name if path.stem in WORKLOADS else path.stem]
        with errors_prefixed_with(path):
            simulator.user_traces[names[0]] = Accesses.of(trace)
    elif workload := run.config.workload:
        unused = [f"workload.{key}" for key in vars(workload) if key != "name"]
        run.refuse("kml.workloads", *unused, because="workload= names the one workload to run")
        check_names("workload", names := [workload.name], WORKLOADS)
    if not run.has_kernel and (left_out := [name for name in names if name in LIVE_ONLY]):
        problem = f"no recording of {', '.join(left_out)} is bundled"
        if not (names := [name for name in names if name not in left_out]):
            raise LakemlError(f"{problem}: add target=guest")
        lab.note(f"Leaving out workloads that need a kernel, since {problem}")
    return {name: name for name in names}
