import dataclasses
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import lakeml as api
from lakeml import LakemlError
from lakeml.collect.capture import Capture
from lakeml.collect.recorder import record
from lakeml.collect.resolve import resolve_on
from lakeml.config.schema import Config, ProbeConfig, WorkloadConfig
from lakeml.kernel.abi import Mode
from lakeml.live.shadow import run_in_shadow
from lakeml.models import reference
from lakeml.models.training import train
from lakeml.target.connect import connect_kernel
from support import inside, random_rows, start_until, until, until_long_enough

pytestmark = pytest.mark.kernel

# The call holds only the source queue's lock, so other CPUs can change these between two probes.
UNLOCKED = ["dst_rq_load", "dst_rq_load_avg", "dst_rq_util_avg", "dst_rq_nr_running", "dst_len"]
UNLOCKED += ["dst_load", "buddy_hot"]


def capturing(kernel, probe, image):
    """Push an image, turn the hook on, and keep the calls that the module then sees."""
    table = resolve_on(kernel, probe)
    kernel.slots.push("sched", image, table.pack())
    kernel.slots.set_mode("sched", Mode.SHADOW, keep=True)
    capture = Capture(kernel, "sched", table)
    capture.start()
    return capture


def record_decisions(kernel, sched, model, path, count):
    """Run the workload for that many decisions. Return it as the probe and as the module saw it."""

    def end_after_count():
        def has_enough():
            time.sleep(1)
            return recording.done() or other.slots.status("sched").counters.decisions >= count

        with other.programs.finally_running("touch", flag):
            until(has_enough, seconds=900)

    capture = capturing(kernel, sched.probe, model.image)
    with connect_kernel("guest") as other, other.files.scratch() as flag:
        wait = f"until [ -e {flag} ]; do sleep 0.5; done"
        workload = dataclasses.replace(sched.workload, command=wait, seconds=900)
        with ThreadPoolExecutor(1) as pool:
            config = dataclasses.replace(sched, workload=workload)
            recording = pool.submit(record, kernel, config, path)
            end_after_count()
        recording.result()
    captured = capture.drain()
    kernel.slots.set_mode("sched", Mode.OFF, keep=True)
    return api.read_trace(path), captured


@pytest.fixture(scope="module")
def recorded(guest, sched, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "t.parquet"
    with connect_kernel("guest") as kernel:
        kernel.modules.load(keep=True)
        both = record_decisions(kernel, sched, model, path, 6000)
        kernel.modules.unload()
    return both


@pytest.mark.slow
def test_a_trace_trains_a_model_that_agrees_live(kernel, sched, model, tmp_path):
    trace, _ = record_decisions(kernel, sched, model, tmp_path / "t.parquet", 12_000)
    assert trace.judged.sum() >= 5000
    assert {"refused_hard", "refused_hot", "moved", "forced"} <= set(trace.outcome)
    assert trace.attrs["kernel"] == kernel.machine.release and trace.attrs["lost"] <= 4
    assert (trace.migration_cost_ns == 20_000_000).all()

    data = api.dataset(trace, "mllb")
    model = train(data, dataclasses.replace(sched.model, max_epochs=15), sched.quantize, 0)
    assert (model.predict(data.test.x) == data.test.y).mean() >= 0.99

    workload = dataclasses.replace(sched.workload, seconds=8)
    counters = run_in_shadow(kernel, model, sched.probe, workload, sched.tuning)
    assert counters.agreement >= 0.98 and min(counters.labelled[:2]) > 50


@pytest.mark.slow
def test_outcomes_follow_the_kernels_rule(recorded):
    calls = recorded[0].query("judged == 1")
    hot = (calls.delta_hot | calls.buddy_hot) == 1
    rule = np.where(hot, np.where(calls.extra_fails, "forced", "refused_hot"), "moved")
    assert (calls.outcome == rule).mean() >= 0.995


def test_the_modules_features_equal_the_probes(recorded, model):
    trace, captured = recorded
    # The source queue's clock is fixed under its lock, so these name a call; ties are in order.
    key = ["pid", "src_cpu", "dst_cpu", "start_runtime_ns", "delta_ns"]
    frames = [frame.assign(nth=frame.groupby(key).cumcount()) for frame in (trace, captured)]
    both = pd.merge(*frames, on=[*key, "nth"], suffixes=("", "_module"))
    assert len(both) >= len(trace) - 4

    for name in trace.columns.difference([*key, "ts_ns"]):
        same = (both[name] == both[f"{name}_module"]).mean()
        assert same >= (0.97 if name in UNLOCKED else 0.9995), name
    assert (both.ts_ns - both.ts_ns_module).abs().median() < 1_000_000

    scored = captured.dropna(subset="decision")
    assert len(scored) >= 5000
    assert np.array_equal(scored.decision, model.predict(scored))


@pytest.mark.one_kernel
@pytest.mark.slow
@pytest.mark.debug_too
def test_a_thousand_pushes_under_inference_on_every_cpu(kernel, model, sched, compiled, tmp_path):
    first = model.parts.integer
    last = first.layers[-1]
    opposite = dataclasses.replace(last, weights=-last.weights, bias=1 - last.bias)
    *hidden, numbers = first.fallback.layers
    fallback = dataclasses.replace(first.fallback, layers=[*hidden, numbers * np.int32([-1, 1])])
    layers = [*first.layers[:-1], opposite]
    nets = [first, dataclasses.replace(first, layers=layers, fallback=fallback)]
    rows = random_rows(first, 0, 200)
    blobs = [rows.tobytes()]
    for net in nets:
        blobs += [net.image(), reference.evaluate(net, rows).tobytes()]
    files = [tmp_path / str(index) for index in range(len(blobs))]
    for file, blob in zip(files, blobs, strict=True):
        file.write_bytes(blob)

    capture = capturing(kernel, sched.probe, nets[1].image())
    busy = "stress-ng -q --cpu 3 --cpu-load 50 --cpu-load-slice 1 --temp-path /tmp"
    busy += ' & trap "kill $!; wait" EXIT'
    with kernel.settings.applied(sched.probe.settings | sched.tuning.settings):
        status, output = inside(
            kernel, "sh", "-c", f'{busy}; "$@"', "-", compiled("swap"), "sched", 1000, *files
        )
    assert status == 0, output
    counts = np.array(output.split(), int)
    assert len(counts) == 2 * kernel.machine.cpus and counts.min() > 0
    assert kernel.slots.status("sched").generation == 1001

    calls = capture.drain().dropna(subset="decision")
    assert calls.generation.nunique() > 50
    assert np.array_equal(calls.decision, model.predict(calls) ^ calls.generation % 2)


def test_vector_registers_survive_inference_in_interrupts(kernel, sched, data, compiled):
    torch.manual_seed(0)
    layers = [nn.Linear(15, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 2)]
    # The slot has no room for this network's fallback, so its range must cover any load.
    rows = pd.concat([data.train.x, data.train.x * 1000 + 1, -data.train.x - 2])
    model = api.quantize(nn.Sequential(*layers), rows, precision="int16")

    def has_inferred_on_spinners(seconds):
        capture, spinners = capturing(kernel, sched.probe, model.image), 3 * kernel.machine.cpus + 1
        with kernel.settings.applied(sched.probe.settings | sched.tuning.settings):
            status, output = inside(kernel, compiled("registers"), spinners, seconds)
        assert status == 0, output
        kernel.slots.set_mode("sched", Mode.OFF, keep=True)

        calls = capture.drain().dropna(subset="decision")
        counters = kernel.slots.status("sched").counters
        assert np.array_equal(calls.decision, model.predict(calls))
        # A CPU that balances while it is busy does so in the tick's softirq, on top of a spinner.
        return calls.cpu_not_idle.sum() - (counters.decisions - counters.vectorized) > 20

    until_long_enough(has_inferred_on_spinners, 6)


@pytest.mark.slow
def test_active_balancing_is_kept_apart(kernel, sched, model, compiled):
    capture = capturing(kernel, sched.probe, model.image)
    with kernel.settings.applied(sched.probe.settings | sched.tuning.settings):
        kernel.programs.run_workload(
            WorkloadConfig.running("active", [str(compiled("crowd")), "active"])
        )
    active = capture.drain().query("outcome == 'moved_active'")
    assert len(active) and not active.judged.any() and active.decision.isna().all()


@pytest.mark.one_kernel
@pytest.mark.slow
def test_every_call_is_recorded_or_counted_as_lost(kernel, tmp_path):
    fields = {f"count{index}": "count" for index in range(127)}
    probe = ProbeConfig("writes", "ksys_write", fields, label="ret", buffer_mib=1)
    workload = WorkloadConfig("dd", command="dd if=/dev/zero of=/dev/null bs=777 count=30000")
    info = record(kernel, Config(probe=probe, workload=workload), tmp_path / "t.parquet")
    seen = (api.read_trace(tmp_path / "t.parquet").count0 == 777).sum()
    # Other writers add a few calls.
    assert info.lost > 0 and 30_000 <= seen + info.lost < 30_300


@pytest.mark.one_kernel
@pytest.mark.slow
def test_ctrl_c_keeps_the_sampled_rows_and_undoes_the_rest(kernel, recorded, tmp_path):
    def state():
        script = "cd /sys/kernel/debug; cat kprobes/list sched/verbose sched/migration_cost_ns"
        script += "; cat /proc/sys/kernel/sched_schedstats; grep -cs 'stress\\|hackb' /proc/*/comm"
        return inside(kernel, "sh", "-c", f"({script}) | grep -v comm:0")[1]

    before = state()
    out = tmp_path / "t.parquet"
    arguments = [
        "probe=sched",
        "workload=spin-sleep",
        "workload.seconds=600",
        "probe.sample_rate=0.1",
    ]
    child = start_until(" rows, ", "collect", *arguments, f"out={out}")
    assert " rows, " in child.stdout.readline()
    child.send_signal(signal.SIGINT)
    assert child.communicate()[0].endswith("lakeml: interrupted\n") and child.returncode == 130
    assert state() == before

    trace, full = api.read_trace(out), recorded[0]
    assert not trace.attrs["complete"] and list(tmp_path.iterdir()) == [out]
    # Against the same kernel's calls a second, which leaves a wide band around the tenth.
    share = len(trace) / trace.attrs["seconds"] / (len(full) / full.attrs["seconds"])
    assert 0 < share < 0.5


def test_what_this_kernel_lacks_is_explained(kernel, sched):
    with pytest.raises(LakemlError, match="no function task_has_idle_policy: it was inlined"):
        resolve_on(kernel, dataclasses.replace(sched.probe, function="task_has_idle_policy"))
    with pytest.raises(LakemlError, match=r"sched_entity has no member 'vruntme'.*vruntime"):
        resolve_on(kernel, dataclasses.replace(sched.probe, fields={"x": "p.se.vruntme"}))


@pytest.mark.one_kernel
def test_leaving_a_session_unloads_what_it_loaded(kernel):
    kernel.modules.unload()
    with connect_kernel("guest") as other:
        other.modules.load()
        other.slots.set_mode("sched", Mode.SHADOW)
        assert kernel.slots.status("sched").mode == "shadow"
    assert kernel.slots.statuses() == []
