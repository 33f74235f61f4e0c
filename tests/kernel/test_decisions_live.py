"""Recording, exploring and adapting, on a BPF program's slots and on the load balancer's."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from unittest import mock

import pandas as pd
import pytest
from simulated_logs import simulated_log

import lakeml
from lakeml import lab
from lakeml.config import loading
from lakeml.config.schema import WorkloadConfig
from lakeml.deploy import boot, modes
from lakeml.kernel.abi import Mode
from lakeml.kernel.bpf_slot import Declaration
from lakeml.live import adapt, shadow, versions
from lakeml.models import training
from lakeml.runner import saved
from support import ROOT, refusal, until, until_long_enough
from support import lakeml as command

CALLS = "while :; do kill -0 $$; done"
# The program decides at most once a millisecond, so this brings about at least 200 decisions.
SPACED_CALLS = """bash -c 'exec 3<> <(:)
    for call in {1..200}; do kill -0 $$; read -t 0.002 -u 3; done; true'"""


@pytest.fixture
def program(guest, kernel):
    if guest.series == "6.1":
        pytest.xfail("BPF programs can call the module from Linux 6.12")
    with (
        lab.bpf_policy(kernel, ROOT / "tests/kernel/two_slots.bpf.c"),
        kernel.programs.in_background(WorkloadConfig("calls", command=CALLS)),
    ):
        yield kernel


def trained(log, task, *keys):
    config = loading.compose([f"task={task}", *keys])
    return training.train(lakeml.dataset(log, task), config.model, config.quantize, 0)


def recorded(folder, *options):
    """Return a log from `lakeml record` that has at least 600 decisions."""

    def record(seconds):
        command("record", *options, "--seconds", seconds, "-o", out := folder / "log.parquet")
        return len(lakeml.read_trace(out)) >= 600

    until_long_enough(record, 2)
    return lakeml.read_trace(folder / "log.parquet")


def adapted(model, folder):
    """Adapt until a candidate is promoted, and return the model that then serves."""
    model.save(init := folder / "init.safetensors")
    keys = [f"init={init}", f"out={folder}/out", "adapt.window_s=0.3", "adapt.patience=2"]
    config = loading.compose(["+adapt=default", *keys, "adapt.min_calls=500", "adapt.seconds=300"])
    log = versions.Versions.log

    def log_until_promoted(self, window):
        log(self, window)
        if window.event == "promoted":
            raise KeyboardInterrupt

    with (
        mock.patch.object(versions.Versions, "log", log_until_promoted),
        suppress(KeyboardInterrupt),
    ):
        adapt.run(config)
    assert "promoted" in {*pd.read_csv(folder / "out/history.csv").event}
    return lakeml.load_model(folder / "out/serving.safetensors")


@pytest.mark.one_kernel
def test_a_slot_with_labels_is_recorded_scored_and_adapted(program, tmp_path):
    log = recorded(tmp_path, "--slot", "guess").dropna(subset="outcome")
    assert (log.outcome == (log["size"] >= 50)).all() and program.slots.status(
        "guess"
    ).mode == "off"
    fast = "model.learning_rate=0.03", "model.batch_size=32", "model.max_epochs=20"
    wrong = trained(log.assign(outcome=1 - log.outcome), "decisions", *fast)
    calls = WorkloadConfig("calls", command=SPACED_CALLS)
    assert shadow.run_in_bpf_slot(program, wrong, "guess", calls, None).agreement < 0.2

    model = adapted(wrong, tmp_path)
    assert model.predict(pd.DataFrame({"size": [10, 90]})).tolist() == [0, 1]
    assert program.slots.status("guess").model == model.id


@pytest.mark.one_kernel
def test_a_slot_with_rewards_explores_only_when_asked_and_is_adapted(program, tmp_path):
    assert "while it enforces" in refusal("explore", "--slot", "pick", "--probability", 0.5)
    log = recorded(tmp_path, "--slot", "pick", "--explore", 0.5)
    assert {*log.probability} == {0.25, 0.75} and 0.15 < log.action.mean() < 0.35
    assert not program.slots.status("pick").exploration

    modes.set_mode(program, "pick", Mode.ENFORCE)
    command("explore", "--slot", "pick", "--probability", 0.5)
    model = adapted(
        trained(log.assign(outcome=-log.outcome), "bandit", "model.kind=tree"), tmp_path
    )
    assert model.predict(pd.DataFrame({"size": [10, 90]})).tolist() == [0, 1]
    status = command("status").stdout
    assert "explores with probability 0.5" in status and "mean_reward" in status
    print(status, command("top", "--count", 1).stdout)


def test_a_push_makes_the_slot_and_a_boot_restores_it_without_exploration(kernel):
    declaration = Declaration("pick", "rtt_us, loss", "wait", 0, 0, 2, "reward", 0)
    log = simulated_log(0, 400)
    log.attrs["decisions"]["declaration"] = asdict(declaration)
    lakeml.push(model := trained(log, "bandit", "model.kind=tree"), "pick")
    modes.set_mode(kernel, "pick", Mode.ENFORCE)
    kernel.slots.explore("pick", 0.5, keep=True)
    record = json.loads(kernel.programs.run("cat", str(saved.IN_MEMORY / "slots/pick.json")))
    modes.unhook("pick", "guest")
    boot._restore_slot(kernel, record)
    status = kernel.slots.status("pick")
    assert (status.model, status.mode, status.exploration) == (model.id, "enforce", 0)
    assert status.declaration == declaration


def test_the_load_balancer_learns_from_its_health(kernel, sched):
    data = lakeml.dataset(ROOT / "traces/sched-6.12.parquet", "mllb")
    config = replace(sched.model, kind="tree")
    teacher = training.train(data, config, sched.quantize, 0)
    with lab.hook_session(kernel, "sched", teacher, mode="enforce", tuning=sched.tuning) as session:
        session.explore(0.2)
        logs = []

        def has_enough(seconds):
            logs.append(session.record(replace(sched.workload, seconds=seconds)))
            if len(logs[-1]) < 300 or logs[-1].outcome.notna().mean() <= 0.8:
                return False
            # A short log cannot be split if most of its decisions came in one burst.
            with suppress(lakeml.LakemlError):
                return lakeml.dataset(logs[-1], "bandit")

        until_long_enough(has_enough, 6)
    log = logs[-1]
    assert {*log.action} == {0, 1}
    model = trained(log, "bandit", "model.kind=tree")
    assert "delta_ns" in model.features and "migration" not in model.features
    with (
        lab.hook_session(kernel, "sched", model, mode="enforce", tuning=sched.tuning) as session,
        kernel.programs.in_background(replace(sched.workload, seconds=300)),
    ):
        until(lambda: session.counters().scored)
