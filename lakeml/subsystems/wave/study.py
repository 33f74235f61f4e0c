"""Each part of experiment=wave that needs no kernel, for one seed."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from lakeml.models.model import Model
from lakeml.report.results import Results
from lakeml.runner.machine import processor
from lakeml.subsystems.tiering import accesses
from lakeml.subsystems.tiering.sol import Sol
from lakeml.subsystems.wave import costs, timing, workloads
from lakeml.subsystems.wave.costs import Costs
from lakeml.subsystems.wave.params import WaveConfig
from lakeml.subsystems.wave.policies import Scheduler
from lakeml.subsystems.wave.simulator import Machine, Requests, saturation, simulate
from lakeml.system.files import bundled_trace

RATE = "requests/s"
HOST_GHZ, AGENT_GHZ = 3.5, (3, 2.5, 2)
VM_CPUS, VM_ACTIVE, VM_QUANTUM_NS, TICK_EVERY_NS = 128, (1, 31, 128), 5_000_000, 1_000_000
SOL_GIB, SOL_CPUS, SOL_EPOCHS = 100, (1, 2, 4, 8, 16), 20
# The paper finds that 16 of the IPU's cores do the work of 8 of the host's. Its link has 200 Gb/s.
_IPU_SLOWDOWN, _LINK_BYTES_A_MS, _BYTES_A_BATCH = 2, 25e6, 32


@cache
def _memory_trace() -> accesses.Accesses:
    return accesses.load(bundled_trace("memory-graph"), SOL_EPOCHS)


@dataclass
class Study:
    options: WaveConfig
    results: Results
    seed: int
    _requests: dict[str, Requests] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)

    def requests(self, name: str) -> Requests:
        if name not in self._requests:
            rng = np.random.default_rng([self.seed, 1])
            self._requests[name] = workloads.requests(name, self.options, rng)
        return self._requests[name]

    def _add(self, workload: str, policy: str, unit: str, **metrics: float) -> None:
        self.results.add(workload, policy, metrics, unit, "simulated")

    def _machine(self, cpus: int, paid: Costs) -> Machine:
        return Machine(cpus, paid, self.options.workers)

    def _set_up(self, policy: str, workload: str, machine: Machine) -> tuple[Machine, Scheduler]:
        """A model learns from other requests than it is tried on, and its agent pays for it."""
        if policy == "lakeml":
            past = workloads.requests(workload, self.options, np.random.default_rng([self.seed, 0]))
            if workload not in self.models:
                self.models[workload] = workloads.train(past.tags, past.service_ns)
            thinking = timing.prediction_ns(self.models[workload], past.tags)
            machine = replace(machine, costs=replace(machine.costs, agent_request=thinking))
        if policy == "shenango":
            machine = replace(machine, batch_threads=machine.cpus)
        spec, slice_ns = self.options.custom.get(policy, policy), 1000 * self.options.slice_us
        return machine, Scheduler(spec, round(slice_ns), model=self.models.get(workload))

    def _saturation(self, machine: Machine, policy: str, workload: str) -> float:
        ready = self._set_up(policy, workload, machine)
        return saturation(*ready, self.requests(workload), self.options.tail_us)

    def _rate(self, load: float, workload: str) -> float:
        """A share of what the CPUs could serve if scheduling were free."""
        usual = self.requests("gets" if workload == "gets" else "mixed")
        return float(load * self.options.cpus * 1e9 / usual.service_ns.mean())

    @cached_property
    def _wave(self) -> Costs:
        return costs.over_pcie(self.options.link)

    def micro(self) -> None:
        links = {"coherent": [0] * 4, "pcie": self.options.link.live()}
        for name, link in links.items():
            source = "virtualized" if any(link) else processor()[1]
            for policy, dma in (("mmio", False), ("dma", True)):
                figures = {"message_ns": timing.message_ns(dma, link)}
                self.results.add(f"queue-{name}", policy, figures, "ns", source)
            ask, staged = (timing.decision_ns(prestage, link) for prestage in (False, True))
            for policy, ns in (("ask", ask), ("prestage", staged)):
                self.results.add(f"decision-{name}", policy, {"host_ns": ns}, "ns", source)
            saving = {"speedup": ask / max(staged, 1)}
            self.results.add(f"decision-{name}", "prestage", saving, "ratio", source)

    def ladder(self) -> None:
        link, requests = self.options.link, self.requests("gets")
        steps = {
            "baseline": costs.over_pcie(link, agent_cached=False, host_cached=False),
            "agent-wb": costs.over_pcie(link, host_cached=False),
            "host-wc": self._wave,
            "prestage": self._wave,
        }
        for name, paid in steps.items():
            scheduler = Scheduler("fifo", 0, prestage=name == "prestage")
            machine = self._machine(self.options.cpus, paid)
            most = saturation(machine, scheduler, requests, self.options.tail_us)
            self._add("ladder", name, RATE, saturation=most)
            alone = simulate(self._machine(1, paid), scheduler, requests, 1e9)
            self._add("ladder", name, "ns", switch_ns=alone.switch_ns)

    def tails(self) -> None:
        cpus, options = self.options.cpus, self.options
        places = {
            "on-host": self._machine(cpus - 1, costs.on_host()),
            f"wave-{cpus - 1}": self._machine(cpus - 1, self._wave),
            f"wave-{cpus}": self._machine(cpus, self._wave),
        }
        for policy in (*options.policies, *options.custom):
            workload, most = "gets" if policy == "fifo" else "mixed", {}
            for place, machine in places.items():
                most[place] = self._saturation(machine, policy, workload)
                self._add(place, policy, RATE, saturation=most[place])
                if most["on-host"]:
                    self._add(place, policy, "ratio", over_on_host=most[place] / most["on-host"])
                ready = self._set_up(policy, workload, machine)
                for load in options.loads:
                    rate, name = self._rate(load, workload), f"{policy}-load{100 * load:g}"
                    outcome = simulate(*ready, self.requests(workload), rate)
                    self._add(place, name, RATE, offered=rate)
                    self._add(place, name, "us", get_p99=outcome.p99_us())
                    if policy == "shenango":
                        self._add(place, name, "fraction", batch_share=outcome.batch_share)

    def learned(self) -> None:
        machine = self._machine(self.options.cpus, self._wave)
        for workload in ("mixed", "varied"):
            rate = self._rate(self.options.equal_load, workload)
            for policy in ("shinjuku", "multi-queue", "lakeml", *self.options.custom):
                ready = self._set_up(policy, workload, machine)
                outcome = simulate(*ready, self.requests(workload), rate)
                tails = {"get_p99": outcome.p99_us(), "range_p99": outcome.p99_us(of_gets=False)}
                self._add(workload, policy, "us", **tails, mean=float(outcome.latency_us.mean()))

    @cached_property
    def _placements(self) -> dict[str, Machine]:
        """Where the RPC stack is on the IPU, whatever the host reads of a request is uncached."""
        cpus, link, words = self.options.cpus, self.options.link, self.options.payload_words
        reading, serving = words * link.read_ns, words * (link.read_ns + link.write_ns)
        near = replace(costs.on_host(), agent_request=reading, host_request=serving)
        return {
            "onhost-all": self._machine(cpus - 1, costs.on_host()),
            "onhost-scheduler": self._machine(cpus - 1, near),
            "offload-all": self._machine(cpus, replace(self._wave, host_request=serving)),
        }

    def _beside_on_host(self, workload: str, policy: str, machines: dict[str, Machine]) -> None:
        most = {name: self._saturation(each, policy, "mixed") for name, each in machines.items()}
        for name, rate in most.items():
            self._add(workload, name, RATE, saturation=rate)
            if most["onhost-all"]:
                self._add(workload, name, "ratio", over_on_host=rate / most["onhost-all"])

    def rpc(self) -> None:
        for policy in ("shinjuku", "multi-queue"):
            self._beside_on_host(f"rpc-{policy}", policy, self._placements)

    def links(self) -> None:
        """With as many workers' CPUs as on the host, so that only the link differs."""
        near, line_ns = self._placements["onhost-all"], self.options.coherent_ns
        far = replace(self._placements["offload-all"], cpus=near.cpus)
        machines = {"onhost-all": near, "pcie": far}
        for ghz in AGENT_GHZ:
            lines = 2 * -(-self.options.payload_words // 8)
            paid = replace(costs.coherent(line_ns, HOST_GHZ / ghz), host_request=lines * line_ns)
            machines[f"coherent-{ghz:g}ghz"] = replace(near, costs=paid)
        self._beside_on_host("links", "multi-queue", machines)

    def vms(self) -> None:
        """Two VMs' busy vCPUs take turns. On the host every CPU has a tick, and its agent runs."""
        tick = timing.tick_ns()
        self.results.add("vms", "on-host", {"tick_ns": tick}, "ns", processor()[1])
        left = 1 - (tick + costs.on_host().commit) / TICK_EVERY_NS
        none = Requests(np.zeros(0), np.zeros(0), np.zeros((0, 4), np.int64))
        for active in VM_ACTIVE:
            near, far = (
                simulate(
                    Machine(VM_CPUS, paid, 0, batch_threads=2 * active),
                    Scheduler("shinjuku", VM_QUANTUM_NS, prestage=False),
                    *(none, 1, 100 * VM_QUANTUM_NS),
                ).batch_share
                for paid in (costs.on_host(), self._wave)
            )
            self._add("vms", f"wave-active{active}", "ratio", over_on_host=far / (near * left))

    def sol(self) -> None:
        """Batches are independent, so each CPU's share is timed alone, and then scaled."""
        pages = int(self.options.sol_gib * 2**18)
        transfer_ms = SOL_GIB * 2**12 * _BYTES_A_BATCH / _LINK_BYTES_A_MS
        for cpus in SOL_CPUS:
            near = timing.sol_loop_ms(pages // cpus, self.seed) * SOL_GIB / self.options.sol_gib
            self._add("sol", f"on-host-cpus{cpus}", "ms", loop_ms=near)
            self._add(
                "sol", f"offload-cpus{cpus}", "ms", loop_ms=_IPU_SLOWDOWN * near + transfer_ms
            )
        sol, cold, outs, faults = Sol(), np.zeros(0, bool), [], []
        sol.fit((), self.seed)
        for epoch, _ in _memory_trace().replay():
            exists = epoch.last >= 0
            faults.append(np.count_nonzero(epoch.counts[: len(cold)][cold]) / exists.sum())
            cold = exists & (sol.predict(epoch) <= 0)
            outs.append(cold.sum() / exists.sum())
        shares = {"paged_out": float(np.mean(outs[2:])), "faulted_in": float(np.mean(faults[3:]))}
        self._add("sol", "sol", "fraction", **shares)
