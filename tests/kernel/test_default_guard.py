"""What `enforce` does when the user sets nothing: the default guard, and a model's conditions."""

import json
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

import lakeml as api
from lakeml import LakemlError, lab
from lakeml.config.schema import ModelConfig, QuantizeConfig, WorkloadConfig
from lakeml.deploy.modes import set_mode
from lakeml.deploy.pushing import rollback
from lakeml.kernel.abi import Mode
from lakeml.live.shadow import run_enforcing
from lakeml.models.training import train
from lakeml.subsystems.readahead.params import PagecacheConfig, ReadaheadParameters
from lakeml.subsystems.readahead.workloads import open_files
from lakeml.subsystems.tiering import learning
from lakeml.subsystems.tiering import live as tiering_live
from lakeml.subsystems.tiering.params import HotsetConfig, TieringParameters
from support import above, inside, lakeml, refusal, until

pytestmark = pytest.mark.kernel

MIGRATION_COST = "/sys/kernel/debug/sched/migration_cost_ns"


def trained(trace_path, task):
    config = ModelConfig(hidden=[10], learning_rate=0.01, max_epochs=3)
    return train(api.dataset(trace_path, task), config, QuantizeConfig(), 0)


def always(answer, feature):
    """A tree that gives one class for every value that the feature can take."""
    x = pd.DataFrame({feature: [-2.125, -1.125] * 10})
    return api.quantize(DecisionTreeClassifier().fit(x, (x[feature] > -2) == answer), x)


@pytest.mark.slow
@pytest.mark.live_on("6.12")
def test_a_model_that_refuses_every_move_is_stopped_by_default(kernel, compiled):
    def fullest_cpu(seconds):
        waited_ms, threads = map(int, inside(kernel, compiled("spinners"), seconds)[1].split())
        print(f"{threads} threads on the fullest CPU after {waited_ms} ms")
        return threads

    def guarded_burst():
        api.push(always(0, "src_rq_nr_running"), "sched")
        set_mode(kernel, "sched", Mode.ENFORCE)
        started = time.time()
        assert fullest_cpu(60) <= 6
        status = kernel.slots.status("sched")
        set_mode(kernel, "sched", Mode.OFF)
        kernel.programs.run("rmmod", "lakeml_sched")
        print(
            status.default_guard, status.trip and f"within {status.trip.time + 1 - started:.1f} s"
        )
        return status

    api.push(always(0, "src_rq_nr_running"), "sched")
    lakeml("mode", "enforce", "--slot=sched", "--no-guard")
    assert fullest_cpu(3) > 6 and "without a guard" in lakeml("status").stdout
    set_mode(kernel, "sched", Mode.OFF)

    # A host that stalls the guest's CPUs during the check makes the heuristic look as bad.
    # The threads have spread by then, so the guard needs another burst to judge the model by.
    status = until(lambda: (status := guarded_burst()).trip and status)
    assert status.mode == "shadow" and "run-queue wait was" in status.reason


@pytest.mark.one_kernel
@pytest.mark.slow
@pytest.mark.parametrize("task", ["mllb", "decision", "forced_later"])
def test_the_bundled_scheduler_models_keep_enforcing_under_load(kernel, sched, trace_path, task):
    model = trained(trace_path, task)
    workload = replace(sched.workload, seconds=15)
    status = run_enforcing(kernel, model, sched.probe, workload, sched.tuning)
    print(status.default_guard, status.reason)
    assert status.mode == "enforce" and status.counters.asked > 1000


@pytest.mark.one_kernel
@pytest.mark.slow
def test_only_a_placement_that_is_worse_than_chance_trips(kernel):
    x = pd.DataFrame({learning.RULES["history"]: np.arange(5)})
    coldest_first = api.quantize(LinearRegression().fit(x, 9.0 - x.iloc[:, 0]), x)
    settings = TieringParameters(
        fast_pages=1024, scan_ms=30, scans=2, process=tiering_live.NAME
    ).sysfs()
    hotset = HotsetConfig(pages=2048, fast_share=0.5)
    # The hot pages move every two seconds, and the guard waits while a model seems to catch up.
    cases = (learning.rule_model("history"), "enforce", 10), (coldest_first, "shadow", 24)
    for model, mode, seconds in cases:
        kernel.slots.borrow("tiering", model.image)
        with kernel.settings.applied(settings):
            kernel.slots.set_mode("tiering", Mode.ENFORCE)
            kernel.programs.run_workload(
                tiering_live.job(kernel, hotset, "/run/hotset", seconds, 1)
            )
            status = kernel.slots.status("tiering")
        print(status.default_guard, status.reason)
        assert status.mode == mode and status.counters.overridden
        kernel.slots.give_back("tiering")


@pytest.mark.one_kernel
@pytest.mark.slow
def test_only_a_readahead_that_wastes_the_device_trips(kernel):
    """A tiny readahead harms a scan on every kernel. 7.3 shields random reads by itself."""

    def trip_reason(kib, scans):
        model, parameters = always(0, "jumps"), ReadaheadParameters(200, [kib], files.device)
        with lab.hook_session(kernel, "readahead.file", model, parameters=parameters) as session:
            session.set_mode("enforce")
            for _ in range(scans):
                session.run_workload(files.job("readseq", 0))
                print(kib, (status := session.status()).default_guard)
                if status.reason:
                    break
        return status.reason

    with open_files(kernel, PagecacheConfig(), 0) as files:
        assert not trip_reason(512, scans=2)
        assert "device time for each page used" in trip_reason(4, scans=10)


@pytest.mark.one_kernel
def test_a_model_enforces_only_under_the_settings_of_its_training(kernel, model, trace_path):
    decision = trained(trace_path, "decision")
    assert decision.provenance["settings"] == {MIGRATION_COST: "20000000"}
    api.push(decision, "sched")
    try:
        said = refusal("mode", "enforce", "--slot=sched")
        assert f"{MIGRATION_COST} was 20000000 and is now 500000" in said
        with kernel.settings.applied({MIGRATION_COST: "20000000"}):
            set_mode(kernel, "sched", Mode.ENFORCE)

        # MLLB's inputs account for the migration cost, so its model may enforce under any.
        api.push(model, "sched")
        with pytest.raises(LakemlError, match="other kernel settings"):
            rollback("sched", "guest")
        with pytest.raises(LakemlError, match="other kernel settings"):
            api.push(decision, "sched")
        assert (kernel.slots.status("sched").model, kernel.slots.status("sched").mode) == (
            model.id,
            "enforce",
        )
    finally:
        set_mode(kernel, "sched", Mode.OFF)


@pytest.mark.one_kernel
def test_a_push_sets_the_hooks_own_parameters(kernel):
    def parameters():
        facts = ReadaheadParameters.read(kernel).as_text()
        return facts["class_kib"], facts["window_ms"]

    first, second, broken = (above("jumps", limit) for limit in (1, 2, 3))
    first.provenance["readahead"] = {"kib": [8, 512], "window_ms": 200}
    second.provenance["readahead"] = {"kib": [16, 64], "window_ms": 50}
    broken.provenance["readahead"] = {"kib": [4, 4], "window_ms": 1}
    api.push(first, "readahead.file")
    api.push(second, "readahead.file")
    assert parameters() == ("16,64", "50")
    rollback("readahead.file", "guest")
    assert parameters() == ("8,512", "200")

    with pytest.raises(LakemlError):
        api.push(broken, "readahead.file")
    assert (
        parameters() == ("8,512", "200") and kernel.slots.status("readahead.file").model == first.id
    )
    api.push(second, "readahead")
    set_mode(kernel, "readahead.file", Mode.SHADOW)
    assert parameters() == ("8,512", "200")
    with pytest.raises(LakemlError, match="turn that slot off first"):
        api.push(second, "readahead")


@pytest.mark.one_kernel
@pytest.mark.slow
def test_the_module_template_enforces_and_its_guard_trips(kernel, tmp_path):
    lakeml("new", "mine", "--module", cwd=tmp_path)
    kernel.modules.load_project(tmp_path / "mine/mine/kmod")
    api.push(always(1, "last_cpu"), "mine", probe=tmp_path / "mine/mine/conf/probe/mine.yaml")
    busy = WorkloadConfig("busy", command="hackbench -g 1 -f 10 -T -l 100")
    kernel.slots.set_mode("mine", Mode.ENFORCE, guard=False)
    kernel.programs.run_workload(busy)
    counters = kernel.slots.status("mine").counters
    assert counters.overridden == counters.differed > 0

    lakeml("guard", "--slot=mine", "--disagreement=0", "--min-calls=1", "--window-ms=50")
    kernel.programs.run_workload(busy)
    slots = json.loads(lakeml("status", "--json").stdout)["slots"]
    assert "disagreement was" in next(slot["reason"] for slot in slots if slot["slot"] == "mine")
    kernel.programs.run("rmmod", "mine_hook")
