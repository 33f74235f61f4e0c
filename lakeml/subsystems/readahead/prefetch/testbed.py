"""Runs a command on a kernel under a prefetching policy, from a cold cache of bounded size."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from lakeml import lab
from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.control import device_of
from lakeml.subsystems.readahead.params import PAGE_KIB
from lakeml.subsystems.readahead.prefetch.params import CGROUPS, SLOT, PrefetchParameters
from lakeml.subsystems.readahead.prefetch.policies import Outcome, Policy, Rule
from lakeml.subsystems.readahead.prefetch.reads import PAGE_BYTES
from lakeml.subsystems.readahead.workloads import readahead_path
from lakeml.target.kernel import Kernel

# The kernel charges and reclaims a cgroup's memory in batches of this many pages.
MIN_CACHE_PAGES = 64
# The tables with which the module counts for a policy that has none, as in the simulator.
_FREE_TABLE_KIB = 1024
_MAKE_CGROUP = f"""cd {CGROUPS}
    grep -qw memory cgroup.subtree_control || echo +memory > cgroup.subtree_control; mkdir "$0" """
_REMOVE_CGROUP = """test -d "$0" || exit 0; echo 1 > "$0/cgroup.kill"
    while grep -q 'populated 1' "$0/cgroup.events"; do sleep 0.05; done; rmdir "$0" """


@dataclass(frozen=True)
class Job:
    """A command that pauses as bounded.py describes, and the folder with its files."""

    name: str
    argv: list[str]
    folder: str
    # Whether its other memory stays about the same, so that a limit can bound its cache.
    has_steady_memory: bool = True


@dataclass(frozen=True)
class Measurement:
    """What happened between a job's last two pauses.

    Attributes:
        outcome: The counts of the module and of the block layer.
        sleeps: The voluntary context switches of the job's first process. If that is the only
            reader, and has one thread, they count its stalls independently of the module.
        held_pages: The mean size of the page cache, by the cgroup's own count.
    """

    outcome: Outcome
    sleeps: int
    held_pages: int

    @classmethod
    def between(cls, start: dict[str, Any], end: dict[str, Any]) -> "Measurement":
        """Return the difference of two pauses, as bounded.py prints them."""
        outcome = _outcome_at(end) - _outcome_at(start)
        return cls(outcome, end["sleeps"] - start["sleeps"], end["held_bytes"] // PAGE_BYTES)


def _outcome_at(pause: dict[str, Any]) -> Outcome:
    names = [member.name for member in fields(PrefetchParameters) if "statistic" in member.metadata]
    counts = dict(zip(names, pause["statistics"], strict=True))
    device = pause["device_bytes"], pause["device_requests"]
    pages = counts["used"], counts["late"], counts["wasted"]
    return Outcome(counts["reads"], counts["stalls"], *device, *pages)


@contextmanager
def _new_cgroup(kernel: Kernel) -> Iterator[str]:
    path = f"{CGROUPS}/lakeml-{uuid.uuid4().hex}"
    with kernel.programs.finally_running("sh", "-ec", _REMOVE_CGROUP, path):
        kernel.programs.run("sh", "-ec", _MAKE_CGROUP, path)
        yield path


def _parameters(policy: Policy, device: str, cgroup: str) -> PrefetchParameters:
    return PrefetchParameters(
        policy="none" if policy.method == "linux" else policy.method,
        rule=list(Rule(*policy.rule)),
        price=policy.price,
        allowance=policy.allowance,
        table_kib=policy.table_kib or _FREE_TABLE_KIB,
        device=device,
        cgroup=cgroup.removeprefix(CGROUPS),
        pid=0,
    )


def check_runs_live(policy: Policy, cache_pages: int) -> None:
    """Raise unless a kernel can run this policy in a cache of this size."""
    if policy.method not in ("linux", "none", "rule", "model"):
        raise LakemlError(f"only the simulator has the method {policy.method}: add target=none")
    if (left := cache_pages - policy.table_kib // PAGE_KIB) < MIN_CACHE_PAGES:
        raise LakemlError(
            f"the cache has {left:,} pages beside the prefetcher's tables, and a live run needs "
            f"{MIN_CACHE_PAGES}: make it larger"
        )


def run_job(kernel: Kernel, job: Job, policy: Policy, cache_pages: int) -> dict[str, Any]:
    """Run a job once, and return the counts at its `pauses` and the other `lines` it printed."""
    device, settings = device_of(kernel, job.folder), {}
    if policy.readahead_kib is not None:
        settings[readahead_path(kernel, device, job.folder)] = str(policy.readahead_kib)
    cache_bytes = cache_pages * PAGE_BYTES - (policy.table_kib << 10)
    script = kernel.files.upload(Path(__file__).with_name("bounded.py"))
    with (
        _new_cgroup(kernel) as cgroup,
        # The hook needs no guard: it affects only this job, and poor policies are measured too.
        lab.hook_session(
            kernel,
            SLOT,
            policy.model,
            mode="shadow" if policy.method == "linux" else "enforce",
            guard=False,
            parameters=_parameters(policy, device, cgroup),
            settings=settings,
        ),
    ):
        argv = [kernel.python, "-IS", script, cgroup, job.folder, str(cache_bytes)]
        argv += ["limit" if job.has_steady_memory else "trim"]
        argv += [PrefetchParameters.path(PrefetchParameters.statistics_file), *job.argv]
        _, output = kernel.programs.run_for_output(WorkloadConfig.running(job.name, argv))
    return dict(json.loads(output))
