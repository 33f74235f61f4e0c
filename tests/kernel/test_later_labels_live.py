"""Shadow, status, the guard and adapt, with labels that arrive later and with regressions."""

import json
import time
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.tree import DecisionTreeRegressor

import lakeml as api
from lakeml import LakemlError
from lakeml.cli import slots as commands
from lakeml.collect.capture import Capture
from lakeml.config.schema import ModelConfig, ProbeConfig, QuantizeConfig, WorkloadConfig
from lakeml.deploy.modes import set_mode
from lakeml.kernel.abi import Mode
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.live.session import hook_session
from lakeml.live.shadow import run_in_shadow, summary
from lakeml.models.training import train
from support import above, lakeml, start_until, until

pytestmark = [pytest.mark.kernel, pytest.mark.one_kernel]

# Only the reads of `reading` have these sizes.
NEXT_SIZE = ProbeConfig(
    "next_size",
    "vfs_read",
    {"pid": "current.pid", "size": "count"},
    filter="count % 1000 == 777",
    history={"reads": "pid.count()"},
    label="pid.next(size)",
)


def reading(*sizes, count=50):
    return f"for size in {' '.join(map(str, sizes))}; do " + (
        f"dd if=/dev/zero of=/dev/null bs=$size count={count} status=none; done"
    )


def with_probe(model, probe):
    model.provenance.update(HookDefinition(probe).to_provenance())
    return model


def trained(labels, regression=False, **keys):
    """Train a network that gives these labels to reads of 777 and of 7777 bytes."""
    rows = pd.DataFrame({"size": np.tile([777, 7777], 300), "label": np.tile(labels, 300)})
    data = api.dataset(
        rows.assign(ts_ns=range(600)), features=["size"], label="label", regression=regression
    )
    config = ModelConfig(hidden=[4], learning_rate=0.05, max_epochs=15, **keys)
    return train(data, config, QuantizeConfig(), 0)


def test_shadow_and_status_score_a_later_label(kernel, capsys):
    probe = replace(NEXT_SIZE, label="pid.next(size) > 1000", table_size=8)
    model = with_probe(above("size", 2000), probe)
    job = WorkloadConfig("reads", command=reading(777, 1777, 7777))
    cells = summary(run_in_shadow(kernel, model, probe, job, None), probe)
    # The last read of each process has no next one, and the model is wrong about the second.
    assert [cells[key] for key in ("calls", "scored", "agreement")] == ["150", "147", "0.6667"]
    assert (cells["balanced_accuracy"], cells["no_room"]) == ("0.7500", "0")

    api.push(model, "next_size")
    set_mode(kernel, "next_size", Mode.SHADOW)
    kernel.programs.run("sh", "-c", reading(*[777] * 24, count=3))
    capsys.readouterr()
    commands.status(as_json=True)
    (slot,) = (s for s in json.loads(capsys.readouterr().out)["slots"] if s["slot"] == "next_size")
    counted = slot["counters"]
    assert (counted["scored"], slot["agreement"], slot["mae"]) == (48, 1, None)
    assert counted["evicted"] == counted["unlabelled"] > 0
    commands.status()
    assert f"{counted['unlabelled']} predictions got no label" in capsys.readouterr().out

    # A changed probe takes over the hook, unless it predicts somewhere else.
    api.push(with_probe(model, replace(probe, label="pid.within(50ms)")), "next_size")
    kernel.programs.run("sh", "-c", reading(7777, count=1))
    until(lambda: kernel.slots.status("next_size").counters.scored)
    assert kernel.slots.status("next_size").counters.labelled[:2] == [1, 0]
    with pytest.raises(LakemlError, match="lakeml unhook --slot next_size"):
        api.push(with_probe(model, replace(probe, function="vfs_write")), "next_size")


@pytest.mark.parametrize("loss", ["squared", "gamma"])
def test_a_regressions_live_scores_are_those_of_its_captured_rows(kernel, loss, capsys):
    model = trained([1500.0, 6000.0], regression=True, loss=loss)
    with hook_session(kernel, NEXT_SIZE, model) as session:
        capture = Capture(kernel, "next_size", session.table)
        capture.start()
        counters = session.measure(WorkloadConfig("reads", command=reading(777, 3777, 7777)))
        rows = capture.drain()
        capsys.readouterr()
        commands.status()
    predicted = model.to_label_units(model.predict(rows))
    assert counters.scored == counters.regressed == len(rows) == 147
    assert counters.mae == pytest.approx(mean_absolute_error(rows.label, predicted), rel=1e-5)
    assert counters.r2 == pytest.approx(r2_score(rows.label, predicted), abs=1e-5)
    assert "agreement" not in summary(counters, NEXT_SIZE)
    assert f"{counters.r2:.4f}" in capsys.readouterr().out
    print(loss, counters.mae, mean_absolute_error(rows.label, predicted), counters.r2)


def test_a_regression_on_a_probe_of_calls_is_scored_too(kernel):
    probe = ProbeConfig("sizes", "vfs_read", {"size": "count"}, label="ret", scored="size == 777")
    model = above("size", 700, DecisionTreeRegressor)
    counters = run_in_shadow(kernel, model, probe, WorkloadConfig("w", command=reading(777)), None)
    assert (counters.scored, counters.r2) == (50, None)
    assert counters.mae == pytest.approx(777 - 720, abs=0.002)


def test_the_guard_stops_a_model_whose_later_label_proves_it_wrong(kernel):
    fields = {"pid": "p.pid", "yes": "1"}
    probe = ProbeConfig("sched", "can_migrate_task", fields, label="not pid.within(20ms)")
    api.push(with_probe(above("yes", 0), probe), "sched")
    with pytest.raises(LakemlError, match="something other than the decision"):
        set_mode(kernel, "sched", Mode.ENFORCE)

    api.push(with_probe(above("yes", 0), replace(probe, label_decides=True)), "sched")
    lakeml("guard", "--slot=sched", "--disagreement=0.05", "--window-ms=200", "--min-calls=20")
    set_mode(kernel, "sched", Mode.ENFORCE)
    busy = WorkloadConfig("busy", [["hackbench", "-g", "1", "-f", "10", "-T"]], seconds=300)
    with kernel.programs.in_background(busy) as has_ended:
        while (slot := kernel.slots.status("sched")).mode == "enforce" and not has_ended():
            time.sleep(0.2)
    assert (slot.mode, slot.trip.figure) == ("shadow", "disagreement")
    assert slot.counters.differed > 0 and slot.trip.value > 0.05
    print(slot.reason)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "stale"),
    [("pid.next(size) > 1000", [1, 0]), ("pid.next(size)", [7777.0, 777.0])],
    ids=["classes", "regression"],
)
def test_adapt_promotes_a_better_model_of_a_later_label(kernel, tmp_path, label, stale):
    first = trained(stale, regression=">" not in label)
    first.save(tmp_path / "first.safetensors")
    (tmp_path / "probe.yaml").write_text(json.dumps(asdict(replace(NEXT_SIZE, label=label))))
    options = ["init=first.safetensors", "probe=probe.yaml", "out=out", "adapt.window_s=0.5"]
    child = start_until("Watching", "adapt", *options, "adapt.patience=2", cwd=tmp_path)
    path = tmp_path / "out/history.csv"
    job = WorkloadConfig("w", [["sh", "-c", reading(777, 7777, count=200)]], seconds=120)
    try:
        with kernel.programs.in_background(job) as has_ended:
            while not (path.exists() and (seen := pd.read_csv(path)).version.max() > 1):
                assert child.poll() is None and not has_ended()
                time.sleep(0.3)
    finally:
        child.kill()
        print(child.communicate()[0])
    assert seen.quality.iloc[0] < 0.1 and seen.quality.iloc[-1] > 0.8
    promoted = api.load_model(tmp_path / "out/serving.safetensors")
    assert kernel.slots.status("next_size").model == promoted.id != first.id
    print(seen)
