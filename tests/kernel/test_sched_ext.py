"""The scheduler of experiment=sched_ext under the worst models, and the experiment itself."""

import os
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from experiment_checks import run_experiment
from lakeml import LakemlError, lab, quantize, read_trace
from lakeml.config import loading
from lakeml.subsystems.sched_ext.params import POLICIES, SchedExtConfig
from lakeml.subsystems.sched_ext.policies import SLOT, SOURCE
from lakeml.subsystems.sched_ext.workloads import WORKLOAD, measure, redis_and_batch
from support import until_long_enough

pytestmark = pytest.mark.kernel
# Of the guests' kernels, only this one has sched_ext.
on_latest = pytest.mark.parametrize("guest", ["latest"], indirect=True)

SECONDS = float(os.environ.get("LAKEML_TEST_SCHEDULE_SECONDS", 2))
HIGHEST_NS = 40_000_000
ANSWERS = ("zero", "maximum", "random")
# On CPUs 0 and 1, each of eight pairs of tasks passes its number back and forth through pipes.
# The output has a pair's number for each of its turns, from when all have started.
PAIRS_THAT_WAKE_EACH_OTHER = """
cd "$(mktemp -d)"
for pair in $(seq 8); do
    mkfifo there$pair back$pair
    taskset -c 0,1 tee -a turns <>there$pair 1<>back$pair &
    tasks="$tasks $!"
    taskset -c 0,1 cat <>back$pair 1<>there$pair &
    tasks="$tasks $!"
    echo $pair >there$pair
done
until [ "$(sort -u turns | wc -l)" = 8 ]; do sleep 0.1; done
: >turns
until [ "$(wc -l <turns)" -ge 10000 ]; do sleep 0.1; done
kill $tasks
head -n 10000 turns
rm -r "$PWD"
"""


def answering(answer):
    """A tree with that answer. The random one hashes the last wait and sleep, which never recur."""
    random = np.random.default_rng(0)
    times = 10 ** random.uniform(3, 9, (4000, 2))
    rows = pd.DataFrame(times.astype(int), columns=["last_wait_ns", "sleep_ns"])
    low, high = {"zero": (0, 0), "maximum": (HIGHEST_NS,) * 2, "random": (0, HIGHEST_NS)}[answer]
    tree = DecisionTreeRegressor(splitter="random", max_depth=32, random_state=0)
    return quantize(tree.fit(rows, random.uniform(low, high, len(rows))), rows)


def workload(kernel, seconds):
    """The experiment's workload, on as many CPUs as it has by default."""
    config = loading.compose(["experiment=sched_ext", "sched_ext.jobs_per_cpu=1"])
    whole = redis_and_batch(
        kernel, loading.section(config, "sched_ext", SchedExtConfig), seconds, 0
    )
    return replace(whole, command=whole.command.replace("exec", "exec taskset -c 0,1", 1))


@pytest.fixture
def scheduling(kernel):
    @contextmanager
    def attach():
        with lab.bpf_policy(kernel, SOURCE) as policy:
            yield policy
            assert policy.failure() is None

    return attach


@pytest.mark.one_kernel
def test_kernel_without_sched_ext_is_refused(guest, kernel):
    if guest.series == "latest":
        pytest.xfail("this kernel has sched_ext")
    with pytest.raises(LakemlError, match=r"guest\.kernel=latest"), lab.bpf_policy(kernel, SOURCE):
        pass


@on_latest
@pytest.mark.live_on("latest")
def test_no_model_starves_a_task(kernel, scheduling):
    def has_every_job_run(answer, seconds):
        model = answering(answer)
        with lab.hook_session(kernel, SLOT, model, mode="enforce", guard=False) as session:
            measured, status = measure(kernel, workload(kernel, seconds)), session.status()
        counters, longest_wait_ms = status.counters, policy.read("longest_wait_ns") / 1e6
        print(answer, measured.metrics(), counters.calls, "calls,", longest_wait_ms, "ms")
        assert status.mode == "enforce" and status.declaration.highest == HIGHEST_NS
        assert counters.overridden > counters.calls / 2 and 0 < longest_wait_ms < 3000
        assert not counters.out_of_bounds + counters.mismatched + counters.without_model
        return all(measured.bytes_per_second) and counters.calls > 200

    with scheduling() as policy:
        for answer in ANSWERS:
            until_long_enough(partial(has_every_job_run, answer), SECONDS)


@on_latest
@pytest.mark.live_on("latest")
def test_tasks_that_wake_each_other_take_turns_with_the_queue(kernel, scheduling):
    """While other CPUs are idle, the kernel's default would let one pair keep each busy CPU."""
    assert kernel.machine.cpus > 2
    with scheduling():
        turns = kernel.programs.run("sh", "-ec", PAIRS_THAT_WAKE_EACH_OTHER).split()
    pairs_in_100_turns = [len(set(some)) for some in np.reshape(turns, (-1, 100))]
    print("pairs in 100 turns:", np.bincount(pairs_in_100_turns))
    assert np.median(pairs_in_100_turns) > 3


@on_latest
@pytest.mark.parametrize(
    "answer",
    [
        pytest.param("maximum", marks=pytest.mark.live_on("latest")),
        pytest.param("random", marks=pytest.mark.slow),
    ],
)
def test_default_guard_stops_a_model_that_makes_short_runs_wait(kernel, scheduling, answer):
    model = answering(answer)
    with (
        scheduling(),
        lab.hook_session(kernel, SLOT, model) as session,
        kernel.programs.in_background(workload(kernel, 300)) as has_ended,
    ):
        session.set_mode("enforce")
        while not (status := session.status()).trip and not has_ended():
            time.sleep(0.5)
    print(answer, status.event)
    assert status.trip and status.mode != "enforce"


@on_latest
@pytest.mark.slow
def test_experiment_measures_every_policy_in_each_repetition(kernel, scheduling, tmp_path):
    keys = ("seeds=2", "sched_ext.seconds=1", "sched_ext.record_seconds=4")
    guest = f"guest.cpus={kernel.machine.cpus}"
    results = run_experiment("sched_ext", tmp_path, guest, *keys).results
    for policy in POLICIES:
        for metric in ("p99_latency", "batch_throughput"):
            assert [value > 0 for value in results.values(WORKLOAD, policy, metric)] == [True] * 2
    assert results.mean(WORKLOAD, "lakeml", "r2") > 0
    assert read_trace(tmp_path / "trace.parquet").outcome.notna().mean() > 0.9
