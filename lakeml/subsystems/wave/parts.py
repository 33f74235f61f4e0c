"""The parts of experiment=wave that need no kernel: simulated trials, and native timings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lakeml import lab
from lakeml.models.model import Model
from lakeml.subsystems.wave import costs, timing, workloads
from lakeml.subsystems.wave.params import WaveConfig
from lakeml.subsystems.wave.policies import Scheduler
from lakeml.subsystems.wave.simulator import Machine, Requests, saturation, simulate

__all__ = ["Simulator", "add_sol_times", "add_timings", "add_vm_gains", "trials"]

RATE = "requests/s"
# The policies without a model that the part `learned` compares.
_RULES = ("shinjuku", "multi-queue", "shortest-first")
HOST_GHZ, AGENT_GHZ = 3.5, (3, 2.5, 2)
VM_CPUS, VM_ACTIVE, VM_QUANTUM_NS, TICK_EVERY_NS = 128, (1, 31, 128), 5_000_000, 1_000_000
SOL_GIB, SOL_CPUS = 100, (1, 2, 4, 8, 16)
# The paper finds that 16 of the IPU's cores do the work of 8 of the host's. Its link has 200 Gb/s.
_IPU_SLOWDOWN, _LINK_BYTES_PER_MS, _BYTES_PER_BATCH = 2, 25e6, 32


@dataclass(frozen=True)
class Trial:
    """One policy on one simulated machine, with one kind of requests.

    ``measure`` is "saturation", "ladder" (which adds the time of a switch), or at a ``load``
    "latency" or "curve". A saturation is also given as a ratio to that on the machine ``on_host``.
    """

    policy: str
    machine: Machine
    requests: str = "mixed"
    measure: str = "saturation"
    load: float = 0
    on_host: Machine | None = None
    prestage: bool = True
    part: int = workloads.SCORED


# By the names of the workload and the policy in the results.
Trials = dict[str, dict[str, Trial]]


def _machine(options: WaveConfig, paid: costs.Costs | None = None, spare: int = 0) -> Machine:
    """Return a machine with ``spare`` CPUs set aside, and by default an agent across PCIe."""
    return Machine(options.cpus - spare, paid or costs.over_pcie(options.link), options.workers)


def _ladder(options: WaveConfig) -> Trials:
    steps = {
        "baseline": costs.over_pcie(options.link, agent_cached=False, host_cached=False),
        "agent-wb": costs.over_pcie(options.link, host_cached=False),
        "host-wc": None,
        "prestage": None,
    }
    ladder = {
        name: Trial("fifo", _machine(options, paid), "gets", "ladder", prestage=name == "prestage")
        for name, paid in steps.items()
    }
    return {"ladder": ladder}


def _tails(options: WaveConfig) -> Trials:
    on_host, tables = _machine(options, costs.on_host(), spare=1), Trials()
    offloaded = [_machine(options, spare=1), _machine(options)]
    for place, machine in {"on-host": on_host, **{f"wave-{m.cpus}": m for m in offloaded}}.items():
        table = tables[place] = {}
        for policy in (*options.policies, *options.custom):
            requests = "gets" if policy == "fifo" else "mixed"
            table[policy] = Trial(policy, machine, requests, on_host=on_host)
            for load in options.loads:
                point = lab.Variant(f"{policy}-load{100 * load:g}", of=policy, load=load)
                table[point] = Trial(policy, machine, requests, "curve", load)
    return tables


def _learned(options: WaveConfig) -> Trials:
    machine, load = _machine(options), options.equal_load
    policies = (*_RULES, "lakeml", *options.custom)
    return {
        kind: {policy: Trial(policy, machine, kind, "latency", load) for policy in policies}
        for kind in ("mixed", "varied")
    }


def _placements(options: WaveConfig) -> dict[str, Machine]:
    """Return a machine for each place of the RPC stack and the scheduler."""
    link, words = options.link, options.payload_words
    # With the RPC stack on the IPU, the host reads each word of a request uncached.
    reading, serving = words * link.read_ns, words * (link.read_ns + link.write_ns)
    split = replace(costs.on_host(), agent_request=reading, host_request=serving)
    return {
        "onhost-all": _machine(options, costs.on_host(), spare=1),
        "onhost-scheduler": _machine(options, split, spare=1),
        "offload-all": _machine(options, replace(costs.over_pcie(link), host_request=serving)),
    }


def _against_host(policy: str, machines: dict[str, Machine]) -> dict[str, Trial]:
    on_host = machines["onhost-all"]
    return {name: Trial(policy, machine, on_host=on_host) for name, machine in machines.items()}


def _rpc(options: WaveConfig) -> Trials:
    policies = ("shinjuku", "multi-queue")
    return {f"rpc-{policy}": _against_host(policy, _placements(options)) for policy in policies}


def _links(options: WaveConfig) -> Trials:
    """Compare PCIe with coherent links, on equally many CPUs so that only the link differs."""
    near, _, far = _placements(options).values()
    machines = {"onhost-all": near, "pcie": replace(far, cpus=near.cpus)}
    request_ns = 2 * -(-options.payload_words // 8) * options.coherent_ns
    for ghz in AGENT_GHZ:
        paid = replace(costs.coherent(options.coherent_ns, HOST_GHZ / ghz), host_request=request_ns)
        point = lab.Variant(f"coherent-{ghz:g}ghz", of="coherent", agent_ghz=ghz)
        machines[point] = replace(near, costs=paid)
    return {"links": _against_host("multi-queue", machines)}


def trials(options: WaveConfig) -> Trials:
    """Return the simulated trials of ``wave.parts``, by the names of workload and policy."""
    parts = {"ladder": _ladder, "tails": _tails, "learned": _learned, "rpc": _rpc, "links": _links}
    chosen = (parts[part](options) for part in options.parts if part in parts)
    return {workload: table for tables in chosen for workload, table in tables.items()}


class Measured(list[lab.Metric]):
    """The outcome of a trial."""

    def metrics(self) -> list[lab.Metric]:
        return self


class Simulator:
    """Runs trials in the event simulator. ``models`` are by kind of requests and seed."""

    source = lab.SIMULATED

    def __init__(self, options: WaveConfig, models: Mapping[tuple[str, int], Model]) -> None:
        self._options, self._models = options, models
        self._saturation = cache(self._find_saturation)

    def _set_up(self, trial: Trial, seed: int) -> tuple[Machine, Scheduler, Requests]:
        options, machine, model = self._options, trial.machine, None
        rng = np.random.default_rng([seed, trial.part])
        requests = workloads.requests(trial.requests, options, rng)
        if trial.policy == "lakeml":
            model = self._models[trial.requests, seed]
            inference_ns = timing.prediction_ns(model, requests.tags)
            machine = replace(machine, costs=replace(machine.costs, agent_request=inference_ns))
        if trial.policy == "shenango":
            machine = replace(machine, batch_threads=machine.cpus)
        policy: object = options.custom.get(trial.policy, trial.policy)
        if policy == "shortest-first":
            policy = workloads.shortest_first(trial.requests, options, seed)
        scheduler = Scheduler(policy, round(1000 * options.slice_us), trial.prestage, model)
        return machine, scheduler, requests

    def _find_saturation(self, trial: Trial, seed: int) -> float:
        return saturation(*self._set_up(trial, seed), self._options.tail_us)

    def with_best_rule(self, run: lab.Run, table: dict[str, Trial], seed: int) -> dict[str, Trial]:
        """Add to a table of the part `learned` the rule with the lowest validation ``get_p99``."""
        if not all(rule in table and table[rule].measure == "latency" for rule in _RULES):
            return table

        def cost(trial: Trial) -> float:
            measured = self.run(None, replace(trial, part=workloads.VALIDATION), seed)
            return next(metric.value for metric in measured if metric.name == "get_p99")

        rules = {rule: table[rule] for rule in _RULES}
        return table | {lab.BEST_RULE: lab.best_rule(run, table["lakeml"].requests, rules, cost)}

    def run(self, workload: object, trial: Trial, seed: int) -> Measured:
        """Run one trial, and return its metrics."""
        if trial.load:
            rate = trial.load * workloads.ideal_rate(trial.requests, self._options)
            outcome = simulate(*self._set_up(trial, seed), rate)
            if trial.measure == "latency":
                return Measured(outcome.metrics())
            point = lab.metrics(RATE, offered=rate) + lab.metrics("us", get_p99=outcome.p99_us())
            if trial.policy == "shenango":
                point += lab.metrics("fraction", batch_share=outcome.batch_share)
            return Measured(point)
        measured = Measured(lab.metrics(RATE, saturation=(rate := self._saturation(trial, seed))))
        if trial.on_host and (
            base := self._saturation(replace(trial, machine=trial.on_host), seed)
        ):
            measured += lab.metrics("ratio", over_on_host=rate / base)
        if trial.measure == "ladder":
            one_cpu = replace(trial, machine=replace(trial.machine, cpus=1))
            backlogged = simulate(*self._set_up(one_cpu, seed), rate=1e9)
            measured += lab.metrics("ns", switch_ns=backlogged.switch_ns)
        return measured


def add_timings(results: lab.Results, options: WaveConfig) -> None:
    """Time a message and a decision between two threads, with and without the link's costs."""
    for name, link in {"coherent": [0] * 4, "pcie": options.link.live()}.items():
        source = "virtualized" if any(link) else lab.source_of(None)
        for policy, dma in (("mmio", False), ("dma", True)):
            message = {"message_ns": timing.message_ns(dma, link)}
            results.add(f"queue-{name}", policy, message, "ns", source)
        ask, staged = (timing.decision_ns(prestage, link) for prestage in (False, True))
        for policy, ns in (("ask", ask), ("prestage", staged)):
            results.add(f"decision-{name}", policy, {"host_ns": ns}, "ns", source)
        speedup = {"speedup": ask / max(staged, 1)}
        results.add(f"decision-{name}", "prestage", speedup, "ratio", source)


def add_vm_gains(results: lab.Results, options: WaveConfig) -> None:
    """Simulate what two busy VMs gain if the host's CPUs need no timer tick and run no agent."""
    tick = timing.tick_ns()
    results.add("vms", "on-host", {"tick_ns": tick}, "ns", lab.source_of(None))
    left_by_ticks = 1 - (tick + costs.on_host().commit) / TICK_EVERY_NS
    none = Requests(np.zeros(0), np.zeros(0), np.zeros((0, 4), np.int64))
    for active in VM_ACTIVE:
        near, far = (
            simulate(
                Machine(VM_CPUS, paid, 0, batch_threads=2 * active),
                Scheduler("shinjuku", VM_QUANTUM_NS, prestage=False),
                *(none, 1, 100 * VM_QUANTUM_NS),
            ).batch_share
            for paid in (costs.on_host(), costs.over_pcie(options.link))
        )
        point = lab.Variant(f"wave-active{active}", of="wave", active_vcpus=active)
        results.add(
            "vms", point, {"over_on_host": far / (near * left_by_ticks)}, "ratio", lab.SIMULATED
        )


def add_sol_times(results: lab.Results, gib: float, loop_ms: Callable[[int], float]) -> None:
    """Time SOL's loop over ``gib`` GiB, scale that to 100 GiB, and add it to the results."""
    transfer_ms = SOL_GIB * 2**12 * _BYTES_PER_BATCH / _LINK_BYTES_PER_MS
    for cpus in SOL_CPUS:
        # Batches are independent, so one CPU's share of the pages can be timed alone.
        near = loop_ms(int(gib * 2**18) // cpus) * SOL_GIB / gib
        for place, ms in (("on-host", near), ("offload", _IPU_SLOWDOWN * near + transfer_ms)):
            point = lab.Variant(f"{place}-cpus{cpus}", of=place, cpus=cpus)
            results.add("sol", point, {"loop_ms": ms}, "ms", lab.SIMULATED)
