"""A live figure is about the model, the calls and the label that it claims to be about."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import lakeml as api
from lakeml import LakemlError
from lakeml.collect.capture import Capture
from lakeml.config.schema import ProbeConfig, WorkloadConfig
from lakeml.deploy.modes import set_mode
from lakeml.kernel.abi import Mode
from lakeml.live.session import hook_session
from lakeml.live.shadow import run_in_shadow
from lakeml.target.connect import connect_kernel
from support import above, inside, lakeml, refusal

pytestmark = [pytest.mark.kernel, pytest.mark.one_kernel]

ONE_BYTE = ProbeConfig("reads", "vfs_read", {"size": "count"}, label="ret > 0", scored="size == 1")


def models_in(kernel, slot):
    status = kernel.slots.status(slot)
    return status.model, status.generation, status.previous, status.mode


def test_a_run_owns_its_slot_and_leaves_it_as_it_was(kernel, model, sched, model_path):
    busy = WorkloadConfig("busy", command="hackbench -g 1 -f 10 -T -l 50")
    assert run_in_shadow(kernel, model, sched.probe, busy, sched.tuning).scored
    assert models_in(kernel, "sched") == (None, None, None, "off")

    for limit in (1, 2):
        api.push(above("delta_ns", limit), "sched")
    before = models_in(kernel, "sched")
    with hook_session(kernel, sched.probe, model):
        assert "a run is measuring slot sched" in refusal("push", model_path, "--slot=sched")
        with (
            pytest.raises(LakemlError, match="a run is measuring"),
            connect_kernel("guest") as other,
        ):
            set_mode(other, "sched", Mode.SHADOW)
        assert kernel.slots.status("sched").model == model.id
    assert models_in(kernel, "sched") == before
    api.push(model, "sched")


@pytest.mark.slow
def test_concurrent_pushes_each_get_their_own_generation(kernel):
    models = [above("delta_ns", limit) for limit in range(3)]
    with ThreadPoolExecutor(3) as pool:
        generations = list(pool.map(lambda model: api.push(model, "sched", probe="sched"), models))
    status = kernel.slots.status("sched")
    assert sorted(generations) == [1, 2, 3]
    assert models[generations.index(status.generation)].id == status.model


@pytest.mark.slow
def test_every_call_is_either_scored_or_counted_as_dropped(kernel, compiled):
    with hook_session(kernel, ONE_BYTE, above("size", 0)):
        kernel.slots.set_mode("reads", Mode.SHADOW)
        assert inside(kernel, compiled("sleepers"), 1000)[0] == 0
        first = kernel.slots.status("reads").counters
        assert first.scored >= 1000
        assert inside(kernel, compiled("sleepers"), 4500)[0] == 0
        second = kernel.slots.status("reads").counters - first
        assert second.dropped > 0 and second.scored + second.dropped >= 4500
        assert "calls were dropped" in lakeml("status").stdout


def test_rows_out_of_range_get_the_float_models_decision_and_are_counted_by_feature(kernel):
    x = pd.DataFrame(
        np.random.default_rng(0).integers(100, 200, (400, 2)), columns=["size", "half"]
    )
    estimator = LogisticRegression().fit(x, 3 * x["half"] - x["size"] > 300)
    fields = {"size": "count", "half": "150"}
    probe = ProbeConfig("reads", "vfs_read", fields, label="ret > 0", scored="size % 1000 == 111")
    reads = "for size in 111 1111 9111; do dd if=/dev/zero of=/dev/null bs=$size count=10; done"
    with hook_session(kernel, probe, api.quantize(estimator, x)) as session:
        capture = Capture(kernel, "reads", session.table)
        capture.start()
        kernel.slots.set_mode("reads", Mode.SHADOW)
        kernel.programs.run("sh", "-c", reads)
        calls, counters = (
            capture.drain().dropna(subset="decision"),
            kernel.slots.status("reads").counters,
        )
        assert "calibrated on: size 66.67%" in lakeml("status").stdout
    assert (counters.out_of_range, counters.out_of_range_by_feature) == (20, {"size": 20})
    assert len(calls) == 30 and (calls.decision == estimator.predict(calls[x.columns])).all()
