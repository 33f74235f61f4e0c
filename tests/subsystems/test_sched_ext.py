"""experiment=sched_ext without a kernel: its rule, its metrics, its report and its refusals."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml import LakemlError, dataset, lab, write_trace
from lakeml.subsystems.sched_ext.backends import Live
from lakeml.subsystems.sched_ext.policies import SLOT, MovingAverage
from lakeml.subsystems.sched_ext.workloads import WORKLOAD, Measurement


def log_of(runs_ns):
    """The decisions that the scheduler would log for one task."""
    runs = pd.Series(runs_ns)
    averages = {
        f"average_{n}_ns": runs.ewm(alpha=1 / n, adjust=False).mean().shift(fill_value=0)
        for n in (1, 2, 4, 8, 16)
    }
    times = 1000 * np.arange(len(runs))
    log = pd.DataFrame({"ts_ns": times, **averages, "outcome": runs, "label_ns": times + 1})
    log = log.astype(int)
    about = {"slot": SLOT, "features": list(averages), "outcome": "number", "declaration": None}
    log.attrs = {"kind": "decisions", "workload": WORKLOAD, "decisions": about}
    return log


NOISE = np.random.default_rng(0).uniform(1e5, 1e6, 2000)


@pytest.fixture
def trace(tmp_path_factory):
    write_trace(log_of(NOISE), path := tmp_path_factory.mktemp("log") / "trace.parquet")
    return f"trace={path}"


@pytest.fixture
def without_guest():
    with (
        mock.patch.object(lab, "check_bpf_policy"),
        mock.patch.object(lab.Run, "required_kernel", lambda run: nullcontext()),
    ):
        yield


def test_rule_follows_a_drifting_task_and_smooths_a_noisy_one():
    assert MovingAverage.tuned(dataset(log_of(NOISE.cumsum() / 100), "decisions")).shift == 0
    assert MovingAverage.tuned(dataset(log_of(NOISE), "decisions")).shift == 4


def test_throughput_falls_if_a_job_is_neglected():
    def metrics(*rates):
        measured = Measurement(list(range(0, 101_000, 1000)), rates)
        return {metric.name: metric.value for metric in measured.metrics()}

    expected = {"p99_latency": 99, "median_latency": 50, "batch_throughput": 2}
    assert metrics(1000, 4000) == pytest.approx(expected)
    assert metrics(100, 8000)["batch_throughput"] < 1
    assert metrics(0, 8000)["batch_throughput"] == 0


def test_policies_take_turns_and_are_compared_in_pairs(tmp_path, trace, without_guest):
    order = []

    def measure(backend, params, scheduler, seed):
        rank = 0 if scheduler.model else 2 if scheduler.defines is None else 1
        order.append(rank)
        return Measurement([1000 * (1 + rank + 10 * seed)] * 100, [1000 * (2 + rank) * (1 + seed)])

    policies = "sched_ext.policies=[lakeml,moving-average,default]"
    with mock.patch.object(Live, "run", measure):
        results = run_experiment("sched_ext", tmp_path, trace, policies, "seeds=3").results
    assert order == [0, 1, 2, 1, 2, 0, 2, 0, 1]
    assert results.values(WORKLOAD, "lakeml vs default", "p99_latency_difference") == [-2] * 3
    ratio = results.mean(WORKLOAD, "lakeml vs moving-average", "batch_throughput_ratio")
    assert ratio == pytest.approx(2 / 3)
    assert lab.lead(results, "p99_latency").difference.value == pytest.approx(-1)
    assert "of default, the p99 latency is lower" in (tmp_path / "report.html").read_text()


def test_model_keys_apply_or_are_refused(tmp_path, trace, without_guest):
    assert_refused("sched_ext", tmp_path, trace, "model.hidden=[7,3]")
    assert_refused("sched_ext", tmp_path, trace, "quantize=int32")
    assert_refused("sched_ext", tmp_path, trace, "sched_ext.record_seconds=5")
    network = ("model.kind=network", "model.max_epochs=1")
    assert_model_keys_apply("sched_ext", tmp_path, trace, *network)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("target=none", "needs a kernel"),
        ("sched_ext.policies=[fifi]", "did you mean fifo"),
        ("sched_ext.policies=[fifo,fifo]", "twice"),
        ("sched_ext.jobs=[]", "list at least one"),
        ("sched_ext.requests_per_second=1", "needs 100 to"),
        ("workload=xz", "does not use workload"),
    ],
)
def test_bad_input_is_refused_before_a_guest_boots(tmp_path, override, message):
    with pytest.raises(LakemlError, match=message):
        run_experiment("sched_ext", tmp_path, override)


def test_log_of_another_slot_is_refused():
    with pytest.raises(LakemlError, match="no feature average_16_ns"):
        MovingAverage.tuned(dataset(log_of(NOISE).drop(columns="average_16_ns"), "decisions"))
