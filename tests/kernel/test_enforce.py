import dataclasses
import json
import os
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import lakeml as api
from lakeml import LakemlError
from lakeml.collect.capture import Capture
from lakeml.collect.resolve import resolve_on
from lakeml.config.schema import ModelConfig, QuantizeConfig, WorkloadConfig
from lakeml.deploy.probes import own_probe
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.kernel.guards import Guard
from lakeml.live.shadow import run_in_shadow
from lakeml.models.training import train
from support import inside, lakeml, start_until, until_long_enough

pytestmark = pytest.mark.kernel

SECONDS = float(os.environ.get("LAKEML_TEST_ENFORCE_SECONDS", 4))
ANSWERS = {"yes": "1", "no": "0", "random": "now() * 2654435761 >> 24 & 1"}


@pytest.fixture
def answering(kernel, sched):
    """Return a function that pushes a model whose prediction, on every call, is an expression."""
    x = pd.DataFrame({"coin": [0, 1] * 10})
    image = api.quantize(DecisionTreeClassifier().fit(x, x.coin), x).image

    def push(answer):
        kept = ("active_balance", "smt_domain", "_hot_before", "_forced_before")
        fields = {name: sched.probe.fields[name] for name in kept} | {"coin": ANSWERS[answer]}
        probe = dataclasses.replace(sched.probe, fields=fields, decimals={}, scored="1")
        table = resolve_on(kernel, probe)
        kernel.slots.push("sched", image, table.pack())
        return table

    with kernel.settings.applied(sched.probe.settings | sched.tuning.settings):
        yield push


def guard(kernel, **limits):
    kernel.slots.ioctl(Ioctl.GUARD, "sched", Guard(200, 20, limits, {}).pack())


@pytest.fixture
def throttled(kernel):
    """A cgroup with a quota, set while the guest is idle, as that patches the kernel's code."""
    script = """cd /sys/fs/cgroup; mountpoint -q . || mount -t cgroup2 none .; cd "$PWD"
        echo +cpu > cgroup.subtree_control; mkdir -p slow; echo 5000 20000 > slow/cpu.max"""
    kernel.programs.run("sh", "-ec", script)
    return "/sys/fs/cgroup/slow"


@pytest.mark.every_kernel
def test_any_model_is_safe_among_pinned_tasks_throttling_and_hotplug(
    kernel, answering, throttled, compiled
):
    def throttlings():
        words = kernel.programs.run("cat", f"{throttled}/cpu.stat").split()
        return int(words[words.index(b"nr_throttled") + 1])

    online = "/sys/devices/system/cpu/cpu3/online"
    hogs = (
        "stress-ng -q --cpu 4 --cpu-method loop --cpu-load 60 --cpu-load-slice 1 --temp-path /tmp"
    )
    loops = [
        [str(compiled("pinned"))],
        ["sh", "-c", f"echo $$ > {throttled}/cgroup.procs; exec {hogs}"],
        ["sh", "-c", f"exec {hogs}"],
        ["sh", "-c", f"sleep 1; echo 0 > {online}; sleep 0.3; echo 1 > {online}"],
    ]

    def is_exercised(answer, seconds):
        capture, before = Capture(kernel, "sched", answering(answer)), throttlings()
        guard(kernel, disagreement=1, inference_ns=10**9, health_ns=100 * 10**9)
        capture.start()
        kernel.slots.set_mode("sched", Mode.ENFORCE)
        with kernel.programs.finally_running("sh", "-c", f"echo 1 > {online}"):
            kernel.programs.run_workload(WorkloadConfig("mix", loops, seconds=seconds))
        assert kernel.slots.status("sched").mode == "enforce"
        kernel.slots.set_mode("sched", Mode.OFF)

        calls, counters = capture.drain(), kernel.slots.status("sched").counters
        allowed = (calls.decision == 1) & (calls.outcome == "refused_hot")
        refused = (calls.decision == 0) & (calls.migration == 1)
        assert len(calls) == counters.asked
        # On each CPU, one call may be under way as the mode ends.
        assert 0 <= allowed.sum() + refused.sum() - counters.overridden <= kernel.machine.cpus
        assert not (allowed.any() and answer == "no") and not (refused.any() and answer == "yes")
        print(answer, len(calls), "calls,", allowed.sum(), "allowed,", refused.sum(), "refused")
        return (
            (allowed.any(), refused.any()) == (answer != "no", answer != "yes")
            and (calls.outcome == "refused_hard").sum() > 50
            and throttlings() > before
        )

    for answer in ANSWERS:
        until_long_enough(partial(is_exercised, answer), SECONDS)


@pytest.mark.slow
@pytest.mark.debug_too
@pytest.mark.live_on("latest")
def test_refusals_take_effect_in_enforce_alone_and_each_limit_trips(kernel, answering, compiled):
    def cpus_used(mode, *options):
        kernel.slots.set_mode("sched", mode, guard=False)
        return int(inside(kernel, compiled("crowd"), *options)[1])

    answering("no")
    assert cpus_used(Mode.ENFORCE) == 1
    guard(kernel, disagreement=0)
    assert cpus_used(Mode.SHADOW, "patient") > 1 and not kernel.slots.status("sched").trip

    follower = start_until("Waiting", "status", "--follow", "--json")
    for figure, limit in (("disagreement", 0.01), ("inference_ns", 1), ("health_ns", 10**6)):
        guard(kernel, **{figure: limit})
        assert cpus_used(Mode.ENFORCE, "patient") > 1
        slot, event = kernel.slots.status("sched"), json.loads(follower.stdout.readline())
        assert slot.mode == event["mode"] == "shadow" and slot.reason == event["reason"]
        assert (slot.trip.figure, slot.trip.limit) == (figure, limit) and slot.trip.value > limit
    follower.send_signal(signal.SIGINT)
    follower.communicate()

    assert "run-queue wait was" in lakeml("status").stdout
    lakeml("guard", "--slot=sched", "--disagreement=0.25")
    assert kernel.slots.status("sched").guard.limits == {"disagreement": 0.25}
    kernel.slots.set_mode("sched", Mode.OFF)
    assert not kernel.slots.status("sched").trip
    with pytest.raises(LakemlError, match="needs no guard"):
        kernel.slots.ioctl(Ioctl.GUARD, "scratch")


@pytest.mark.one_kernel
def test_a_model_of_another_label_never_decides(kernel, model, trace_path):
    data = api.dataset(trace_path, "forced_now")
    watcher = train(data, ModelConfig(hidden=[2], max_epochs=1), QuantizeConfig(), 0)
    api.push(watcher, "sched")
    assert not kernel.slots.status("sched").can_enforce
    with pytest.raises(LakemlError, match="something other than the decision"):
        kernel.slots.set_mode("sched", Mode.ENFORCE)
    api.push(model, "sched")
    kernel.slots.set_mode("sched", Mode.ENFORCE, keep=True)
    with pytest.raises(LakemlError, match="something other than the decision"):
        kernel.slots.rollback("sched")
    kernel.slots.set_mode("sched", Mode.OFF, keep=True)

    job = WorkloadConfig("busy", command="hackbench -g 1 -f 10 -T -l 50")
    assert run_in_shadow(kernel, watcher, own_probe(watcher), job, None).scored
    assert (kernel.slots.status("sched").model, kernel.slots.status("sched").previous) == (
        model.id,
        watcher.id,
    )


@pytest.mark.one_kernel
@pytest.mark.slow
def test_early_migration_is_learned_then_enforced_and_compared(guest, tmp_path):
    options = [
        "experiment=forced_migrations",
        "task=forced_later",
        "workload=spin-sleep",
        "seeds=1",
    ]
    options += [
        f"trace={api.bundled_trace('sched-6.12')}",
        "model.max_epochs=20",
        "forced.seconds=8",
    ]
    options += ["ab.rounds=2", "ab.seconds=0", "workload.job=hackbench -g 1 -f 10 -T -l 20"]
    lakeml("run", *options, f"hydra.run.dir={tmp_path}")
    results = pd.read_csv(tmp_path / "results.csv").query("source != 'published'")
    value = results.set_index(["policy", "metric"]).value
    assert 0.5 < value["lakeml", "live_balanced_accuracy"] <= 1
    assert all(value[name, "job_time"] > 0 for name in ("default", "best-rule", "lakeml"))
    assert value["default", "early_moves"] == 0
    assert value["off", "overridden"] == value["shadow", "overridden"] == 0
    for metric in ("hackbench_time", "run_time", "migrations", "latency_p50", "latency_p99"):
        assert (value[:, metric][["off", "shadow", "enforce"]] > 0).all()
    parts = [value["shadow", f"cost_{part}"] for part in ("probe", "features", "inference")]
    assert min(parts) > 0 and np.isclose(sum(parts), value["shadow", "cost_total"])
    assert api.load_model(tmp_path / "model.safetensors").provenance["hook"] == {
        "scored": "outcome == 1"
    }
