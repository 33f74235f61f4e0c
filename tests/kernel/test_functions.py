"""Hooks on functions that no module of lakeml knows, and adapting a model in one."""

import json
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import lakeml as api
from lakeml import LakemlError, read_results
from lakeml.collect.capture import Capture
from lakeml.config import loading
from lakeml.config.schema import (
    ModelConfig,
    ProbeConfig,
    QuantizeConfig,
    TaskConfig,
    WorkloadConfig,
)
from lakeml.deploy.pushing import install
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.live.shadow import run_in_shadow
from lakeml.models.training import train
from support import above, commands_in, lakeml, refusal, start_until

pytestmark = pytest.mark.kernel

# Reads of 700 or 7,000 bytes. Is the data from /dev/zero, whose minor number is 5?
SOURCES = ProbeConfig(
    "sources",
    "vfs_read",
    {"size": "count"},
    label="(file.f_inode.i_rdev & 255) == 5",
    scored="size == 700 or size == 7000",
)


def reading(zero, full, times=200):
    dd = f"dd of=/dev/null status=none count={times}"
    return f"{dd} if=/dev/zero bs={zero}; {dd} if=/dev/full bs={full}"


@pytest.mark.one_kernel
@pytest.mark.slow
def test_the_tutorial(kernel, tmp_path):
    # test_probe_experiment_live.py has the blocks that run the experiment.
    blocks = commands_in("docs/how-to/learn-a-kernel-function.md")
    first, *others = (block for block in blocks if block[0][0] != "run")
    shown = [lakeml(*command, cwd=tmp_path).stdout for command in first]
    assert len(first) == 5 and "file.f_inode" in shown[1]
    live = dict(zip(*map(str.split, shown[-1].splitlines()), strict=True))
    assert int(live["scored"].replace(",", "")) > 100 and float(live["balanced_accuracy"]) > 0.5

    for command in (words for block in others for words in block if words != ["guest", "down"]):
        lakeml(*command, cwd=tmp_path)
        if command == ["status"]:
            assert kernel.slots.status("vfs_read").counters.scored > 100
            shown = lakeml("top", "--count", "1").stdout.splitlines()
            assert next(line for line in shown if "vfs_read" in line).split()[1] == "shadow"
    assert "vfs_read" not in {status.slot for status in kernel.slots.statuses()}


@pytest.mark.one_kernel
@pytest.mark.slow
def test_a_new_project_gets_an_ab_result_with_its_own_module(kernel, tmp_path):
    lakeml("new", "mine", "--module", cwd=tmp_path)
    options = ["seeds=1", "workload.seconds=6", "model.max_epochs=10", "hydra.run.dir=run"]
    options += ["ab.rounds=2", "ab.seconds=0"]
    lakeml("run", "experiment=mine", *options, "--config-dir", "mine/mine/conf", cwd=tmp_path)
    value = read_results(tmp_path / "run").set_index(["policy", "metric"]).value
    assert value["lakeml", "live_balanced_accuracy"] > 0.6 and value["enforce", "guard_trips"] == 0
    assert value["off", "overridden"] == value["shadow", "overridden"] == 0
    ratio = value["enforce", "throughput"] / value["off", "throughput"]
    assert value["enforce", "throughput_ratio"] == pytest.approx(ratio) and ratio > 0
    assert "mine" not in {status.slot for status in kernel.slots.statuses()}


@pytest.mark.slow
@pytest.mark.live_on("6.1")
def test_the_examples_score_calls(kernel):
    job = WorkloadConfig("files", command=loading.load("workload", "files", WorkloadConfig).job)
    for name, model in (("short_read", above("past_end", 0)), ("slow_fault", above("page", 30))):
        counters = run_in_shadow(kernel, model, loading.load("probe", name, ProbeConfig), job, None)
        assert counters.scored > 200 and not counters.missing
        if name == "short_read":
            assert min(counters.labelled[:2]) > 20 and counters.balanced_accuracy > 0.6
        assert not kernel.slots.find(name)


def test_a_model_that_takes_a_missing_value_predicts_on_a_null_pointer(kernel):
    # A read of 700 bytes has no `waiter`, and only such a read is from /dev/zero.
    waiter = "file.f_ep.first.next != 0 if count == 700 else 5"
    probe = replace(SOURCES, name="gaps", fields=SOURCES.fields | {"waiter": waiter})
    rows = pd.DataFrame({"waiter": [np.nan, 4, 5, 6] * 30})
    imputer = SimpleImputer(strategy="constant", fill_value=9.5)
    job = WorkloadConfig("dd", command=reading(700, 7000, times=20))
    for estimator in (DecisionTreeClassifier(), make_pipeline(imputer, LogisticRegression())):
        model = api.quantize(estimator.fit(rows, rows.waiter.isna()), rows)
        counters = run_in_shadow(kernel, model, probe, job, None)
        assert (counters.missing, counters.scored, counters.agreed) == (0, 40, 40)


def test_a_null_pointer_is_counted_and_a_trial_is_scored_on_the_same_calls(kernel):
    def counted():
        kernel.slots.set_mode("sources", Mode.SHADOW, keep=True)
        kernel.programs.run_workload(WorkloadConfig("dd", command=reading(7000, 700)))
        kernel.slots.set_mode("sources", Mode.OFF, keep=True)
        return kernel.slots.status("sources")

    nowhere = replace(SOURCES, fields=SOURCES.fields | {"waiter": "file.f_ep.first.next != 0"})
    capture = Capture(
        kernel, "sources", install(kernel, "sources", above("waiter", 0), nowhere).table
    )
    capture.start()
    counters = counted().counters
    assert (counters.missing, counters.scored) == (400, 0)
    assert capture.drain().query("size == 700").waiter.isna().sum() == 200

    kernel.slots.push("sources", above("size", 1000).image)
    kernel.slots.ioctl(Ioctl.TRIAL, "sources", above("size", 100).image)
    slot = counted()
    assert slot.counters.agreed == slot.counters.scored == slot.trial_counters.scored == 400
    assert slot.trial_counters.agreed == 200
    with pytest.raises(LakemlError, match="cannot enforce"):
        kernel.slots.set_mode("sources", Mode.ENFORCE)


@pytest.mark.one_kernel
@pytest.mark.slow
def test_a_hook_past_the_limit_is_refused(kernel):
    for number in range(32):
        kernel.slots.ioctl(Ioctl.HOOK, f"own{number}", b"vfs_read")
    with pytest.raises(LakemlError, match="32"):
        kernel.slots.ioctl(Ioctl.HOOK, "own", b"vfs_read")


def test_functions_that_are_unsafe_to_hook_are_refused(kernel):
    for function, reason in [
        ("copy_from_kernel_nofault", "inference itself calls"),
        ("lakeml_hook_ask", "inference itself calls"),
        ("do_int3", "forbids probes"),
        ("vfs_raed", "has no function"),
    ]:
        with pytest.raises(LakemlError, match=reason):
            kernel.slots.ioctl(Ioctl.HOOK, "unsafe", function.encode())
    assert "unsafe" not in {status.slot for status in kernel.slots.statuses()}
    assert "did you mean vfs_read" in refusal("probe", "vfs_raed")
    assert "inference itself calls" in refusal("probe", "ktime_get_mono_fast_ns")
    assert "no hook that a push made" in refusal("unhook", "--slot=sched")


@pytest.mark.one_kernel
@pytest.mark.slow
def test_adapt_follows_a_change_of_workload_and_survives_a_kill(kernel, tmp_path):
    size = np.tile([700, 7000], 500)
    rows = pd.DataFrame({"size": size, "label": size > 1000, "ts_ns": range(1000)})
    data = api.dataset(rows, TaskConfig("sources", ["size"], "label"))
    first = train(
        data, ModelConfig(hidden=[4], learning_rate=0.05, max_epochs=15), QuantizeConfig(), 0
    )
    first.save(tmp_path / "first.safetensors")
    (tmp_path / "sources.yaml").write_text(json.dumps(vars(SOURCES)))

    def history(condition, job):
        """Run a job until adapt's history meets a condition."""
        path = tmp_path / "out/history.csv"
        with kernel.programs.in_background(
            WorkloadConfig("w", [["sh", "-c", job]], seconds=240)
        ) as ended:
            while not (path.exists() and condition(seen := pd.read_csv(path))):
                assert child.poll() is None and not ended(), child.communicate()[0]
                time.sleep(0.3)
        return seen

    options = ["init=first.safetensors", "probe=sources.yaml", "out=out", "adapt.window_s=0.5"]
    child = start_until("Watching", "adapt", *options, "adapt.patience=2", cwd=tmp_path)
    try:
        history(lambda seen: len(seen) >= 2, reading(7000, 700))
        seen = history(lambda seen: (seen.version > 1).any(), reading(700, 7000))
    finally:
        child.kill()
        child.communicate()
    assert seen.quality.iloc[0] == seen.quality.iloc[-1] == 1 and seen.quality.min() == 0

    slot, promoted = (
        kernel.slots.status("sources"),
        api.load_model(tmp_path / "out/serving.safetensors"),
    )
    assert (slot.mode, slot.model, slot.previous) == ("shadow", promoted.id, first.id)
    assert promoted.provenance["training"]["init"] == first.id
    kernel.slots.rollback("sources")
    assert (
        kernel.slots.status("sources").model
        == api.load_model(tmp_path / "out/v0001.safetensors").id
    )
