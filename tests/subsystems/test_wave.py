import math
import subprocess
import sys

import numpy as np
import pytest

from experiment_checks import (
    assert_model_keys_apply,
    assert_refused,
    first_saved_model,
    run_experiment,
)
from lakeml import LakemlError, lab, read_results
from lakeml.config import loading
from lakeml.subsystems.tiering.agent import Code
from lakeml.subsystems.wave import costs, timing, workloads
from lakeml.subsystems.wave._native import lib
from lakeml.subsystems.wave.params import LinkConfig, WaveConfig
from lakeml.subsystems.wave.policies import Scheduler
from lakeml.subsystems.wave.simulator import Machine, Requests, simulate
from support import ROOT, above

OPTIONS = WaveConfig(requests=6000)
WAVE = Machine(16, costs.over_pcie(LinkConfig()))


def mixed(name="mixed", seed=0):
    return workloads.requests(name, OPTIONS, np.random.default_rng(seed))


@pytest.mark.parametrize(("cpus", "load"), [(1, 0.5), (4, 0.7), (16, 0.8)])
def test_without_costs_it_is_an_mmk_queue(cpus, load):
    rng, count, service_us = np.random.default_rng(0), 300_000, 100
    gaps, times = rng.exponential(size=(2, count))
    requests = Requests(gaps, times * service_us * 1000, np.zeros((count, 4), np.int64))
    machine, fifo = Machine(cpus, costs.Costs(), 700), Scheduler("fifo", 0, prestage=False)
    outcome = simulate(machine, fifo, requests, load * cpus * 1e6 / service_us)
    full = (load * cpus) ** cpus / math.factorial(cpus) / (1 - load)
    waits = full / (full + sum((load * cpus) ** n / math.factorial(n) for n in range(cpus)))
    theory = service_us * (1 + waits / (cpus * (1 - load)))
    print(outcome.latency_us.mean() / theory)
    assert outcome.latency_us.mean() == pytest.approx(theory, rel=0.03)


def test_the_ladder_rises_and_a_scheduler_belongs_beside_the_rpc_stack(tmp_path):
    few = "wave.requests=6000", "wave.parts=[ladder,rpc]", "seeds=1"
    results = run_experiment("wave", tmp_path, *few).results
    rows = results.frame().query("metric == 'saturation' and source == 'simulated'")
    most = rows.set_index(["workload", "policy"]).value
    assert (np.diff(most["ladder"]) > 0).all()
    near, split, far = most["rpc-multi-queue"]
    assert far == pytest.approx(near, rel=0.15) and split < 0.9 * min(near, far)


def test_slices_save_the_short_requests_and_batch_threads_get_the_rest():
    few, requests = Machine(2, WAVE.costs), mixed()
    fifo, shinjuku = (
        simulate(few, Scheduler(name, 30_000), requests, 15_000) for name in ("fifo", "shinjuku")
    )
    assert not fifo.preemptions and shinjuku.p99_us() < fifo.p99_us() / 10
    shared = Machine(2, WAVE.costs, batch_threads=2)
    quiet, busy = (
        simulate(shared, Scheduler("shenango", 30_000), requests, rate) for rate in (3000, 15_000)
    )
    assert quiet.batch_share > 0.8 and 0.2 < busy.batch_share < 0.55
    assert busy.p99_us() < 2 * shinjuku.p99_us()


def test_the_rule_with_the_models_inputs_also_puts_short_requests_first():
    requests, one = mixed("varied"), Machine(1, WAVE.costs)
    rule = workloads.shortest_first("varied", OPTIONS, 1)
    assert rule.base_ns + rule.ns_a_key == pytest.approx(1000 * OPTIONS.get_us, rel=0.05)
    in_turn, shortest = (
        simulate(one, Scheduler(policy, 30_000), requests, 12_000) for policy in ("shinjuku", rule)
    )
    assert shortest.p99_us() < in_turn.p99_us()


def test_a_model_puts_short_requests_first(tmp_path):
    run = lab.Run(loading.compose(["experiment=wave"]), tmp_path)
    model = lab.fit(run, workloads.service_times("varied", OPTIONS, 1), 1)
    requests, one = mixed("varied"), Machine(1, WAVE.costs)
    rule, learned = (
        simulate(one, Scheduler(name, 30_000, model=model), requests, 12_000)
        for name in ("shinjuku", "lakeml")
    )
    assert learned.p99_us() < rule.p99_us()
    with pytest.raises(LakemlError, match="a regression of ns"):
        Scheduler("lakeml", 1, model=above("op", 1))


def test_policies_in_c_and_python_decide_alike(tmp_path):
    folder = ROOT / "examples/agents"
    c, python = (
        simulate(WAVE, Scheduler(f"{folder}/deadline.{form}", 0), mixed(), 2e5)
        for form in ("c", "py:Deadline")
    )
    assert c.preemptions and np.array_equal(c.latency_us, python.latency_us)

    class Failing:
        def place(self, thread):
            thread.key = -1

    with pytest.raises(LakemlError, match="the policy failed: OverflowError"):
        simulate(WAVE, Scheduler(Failing(), 0), mixed(), 1e4)
    (tmp_path / "empty.c").write_text("int other;")
    for spec, why in ((f"{tmp_path}/empty.c", "must define"), ("shinjuk", "did you mean shinjuku")):
        with pytest.raises(LakemlError, match=why):
            Scheduler(spec, 0)


def test_the_timed_host_waits_for_the_link():
    assert timing.decision_ns(False, [5000, 0, 5000, 0], count=20) > 9000
    assert timing.message_ns(False, [0, 100, 0, 0], count=300) > 1200


@pytest.mark.slow
def test_the_experiment_puts_each_figure_beside_the_papers(tmp_path):
    few = ["wave.requests=2000", "wave.loads=[0.3]", "wave.sol_gib=0.1", "seeds=2"]
    run_experiment("wave", tmp_path, *few)
    rows = read_results(tmp_path).groupby(["workload", "policy", "metric"]).source.agg(set)
    assert rows["ladder", "prestage", "saturation"] == {"simulated", "published"}
    assert {"published"} not in rows.tolist()
    with pytest.raises(LakemlError, match=r"wave\.link\.read_ns is -1"):
        run_experiment("wave", tmp_path, "wave.link.read_ns=-1")


def test_the_model_keys_reach_the_schedulers_model(tmp_path):
    few = "wave.parts=[learned]", "wave.requests=1000", "wave.range_share=0.2", "seeds=1"
    assert_model_keys_apply("wave", tmp_path, *few, "model.kind=network", "model.max_epochs=1")
    stump = first_saved_model("wave", tmp_path, *few, "model.max_depth=1")
    assert len(set(stump.predict(mixed("varied").tags))) == 2


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.hidden=[3]"],
        ["quantize=int8"],
        ["wave.parts=[ladder]", "model.max_depth=2"],
        ["wave.memory_precision=int8"],
        ["trace=t.parquet"],
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, overrides):
    assert_refused("wave", tmp_path, *overrides)


def test_the_memory_agent_has_the_headers_numbers():
    assert [*Code] == [getattr(lib, f"LAKEML_{code.name}") for code in Code]


def test_the_memory_agent_starts_without_pandas():
    """Importing it takes minutes in an emulated guest."""
    check = "import sys, lakeml.subsystems.tiering.agent; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
