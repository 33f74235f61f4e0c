"""The agents' main loops."""

import os
from collections import ChainMap
from pathlib import Path
from typing import TYPE_CHECKING

from lakeml.errors import LakemlError
from lakeml.plugins.discovery import subsystem_modules
from lakeml.subsystems.wave._native import lib
from lakeml.subsystems.wave.enclave import REPLACED, Agent, Enclave, checked
from lakeml.subsystems.wave.params import AgentOptions
from lakeml.subsystems.wave.policies import Scheduler

if TYPE_CHECKING:
    from lakeml.models.model import Model

# The C loop returns this often, so that Python can handle signals.
_SIGNAL_CHECK_S = 0.1


def _model(path: str | None) -> "Model | None":
    if not path:
        return None
    from lakeml.models.model import load_model

    return load_model(path)


def _started(options: AgentOptions, dma: bool) -> Agent:
    """Attach as the enclave's agent. This starts the watchdog, so do all setup before it."""
    agent = Agent(options.enclave, dma, options.replace)
    facts = agent.facts()
    slot = "wave" if facts["subsystem"] == "threads" else "tiering"
    remark = "" if facts["in_charge"] else f", after `lakeml mode enforce --slot {slot}`"
    print(f"{options.policy} decides for enclave {options.enclave}{remark}", flush=True)
    return agent


def _schedule(options: AgentOptions, slice_ns: int) -> None:
    scheduler = Scheduler(options.policy, slice_ns, options.prestage, _model(options.model))
    if options.store:
        from lakeml.subsystems.wave import rpc, store

        links = store.connect(Path(options.store), options.replace)
    with _started(options, options.dma) as agent:
        steering = rpc.Steering(links, options.port, agent) if options.store else None
        turn = (scheduler.c, agent.handle, 1000 * options.spin_us, int(1e9 * _SIGNAL_CHECK_S))
        while True:
            progress = lib.scheduler_step(*turn[:2]) if steering else lib.scheduler_serve(*turn)
            scheduler.check()
            checked(progress, f"continue in enclave {options.enclave!r}", REPLACED)
            if steering:
                steering.step(0 if progress else _SIGNAL_CHECK_S)


def _run_plugin(options: AgentOptions, subsystem: str) -> None:
    """Run the agent that another subsystem offers for this kind of enclave, in its agent.py."""
    offered = ChainMap(*(module.AGENTS for module in subsystem_modules("agent")))
    policy = offered[subsystem](options.policy, _model(options.model), options.page_out)
    with _started(options, dma=True) as agent:
        while True:
            policy.step(agent, _SIGNAL_CHECK_S)


def serve(options: AgentOptions) -> None:
    """Run an agent until it is interrupted or replaced."""
    with Enclave(options.enclave) as enclave:
        facts = enclave.facts()
    own = set(options.cpus) or os.sched_getaffinity(0) - set(facts["cpus"])
    try:
        os.sched_setaffinity(0, own or os.sched_getaffinity(0))
    except (OSError, OverflowError):
        raise LakemlError(f"the agent cannot run on CPUs {sorted(own)}: name others") from None
    is_memory = facts["subsystem"] == "memory"
    options.policy = options.policy or ("sol" if is_memory else "shinjuku")
    if options.store if is_memory else options.page_out:
        raise LakemlError(
            "--store needs an enclave of threads, and --page-out an enclave of memory"
        )
    if is_memory:
        _run_plugin(options, facts["subsystem"])
    else:
        # The default slice scales with the watchdog's limit, from the paper's 30 µs at 20 ms.
        _schedule(options, round(1000 * (options.slice_us or 1.5 * facts["watchdog_ms"])))
