import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import lakeml as api
from lakeml import LakemlError
from lakeml.bench.measure import measure
from lakeml.bench.stopwatch import PortableRuntime, TimingPlan
from lakeml.bench.workloads import from_files
from lakeml.kernel.abi import Subject
from lakeml.plugins.catalog import BENCH_WORKLOADS
from lakeml.target.none import NoKernel
from support import lakeml, rows_in_range

POLICIES = {"lakeml", "lakeml-int16", "lakeml-scalar", "dense-int64", "onnxruntime", "torch"}
FOREST_POLICIES = {"lakeml", "lakeml-scalar", "lleaves", "tl2cgen", "emlearn"}


@pytest.mark.slow
def test_every_runtime_runs_the_same_network(tmp_path):
    shown = lakeml("bench", "kml", "linnos", "--rounds", 1, "--out", tmp_path).stdout
    results = pd.read_csv(tmp_path / "results.csv")
    table = results.pivot(index=["workload", "policy"], columns="metric", values="value")
    assert set(table.index) == {(name, policy) for name in ("kml", "linnos") for policy in POLICIES}
    assert (table[["ns_batch1", "ns_batch1024", "ns_cold", "ns_p99"]] > 0).all(axis=None)
    # Whichever of its variants was fastest stands for ONNX Runtime, and its int8 ones are coarse.
    assert table.agreement.drop("onnxruntime", level="policy").min() > 0.98
    assert table.agreement.min() > 0.9
    assert 0.2 < table.zero_activations["linnos", "lakeml"] < 0.9
    assert "zero activations" in shown and (tmp_path / "figures/bench.png").exists()


@pytest.mark.parametrize("name", ["mllb", "kml", "linnos"])
def test_generated_rows_are_seeded_and_have_several_classes(name):
    first, second = (BENCH_WORKLOADS[name](500, np.random.default_rng(0)) for _ in range(2))
    assert first.equals(second) and first.label.value_counts(normalize=True).max() < 0.95


torch.manual_seed(0)
ROWS = np.random.default_rng(0).normal(size=(400, 4))
TANH = nn.Sequential(api.LogInput(), nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


@pytest.mark.parametrize(
    ("own", "head", "policies"),
    [
        (DecisionTreeClassifier().fit(ROWS, ROWS[:, 0] > 0), None, FOREST_POLICIES),
        (TANH, None, POLICIES),
        (nn.Linear(4, 1), "regression", POLICIES - {"dense-int64"}),
    ],
)
def test_a_users_model_meets_the_peers_that_can_run_it(own, head, policies, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEML_CACHE", str(tmp_path / "cache"))
    api.quantize(own, ROWS, head=head).save(tmp_path / "own.safetensors")
    np.savetxt(tmp_path / "rows.txt", ROWS)
    workload = from_files(tmp_path / "own.safetensors", tmp_path / "rows.txt")
    outcome = measure(NoKernel(), workload, 1, True, print)
    assert set(outcome.nanoseconds) == policies
    assert set(outcome.decision_ns) == {"ns_decision", "ns_decision_cold"}
    assert 150 < len(workload.in_range) <= 200
    assert (outcome.fallback_ns is None) == (policies == FOREST_POLICIES)
    # Seven-bit inputs often move a regression by more than its tolerance.
    least = 0.75 if head else 0.9
    assert all(share > least for name, share in outcome.agreement.items() if name != "onnxruntime")
    assert outcome.agreement.get("lakeml-int16", 1) > 0.97
    assert outcome.agreement.get("dense-int64", 1) > 0.99


def test_a_whole_decision_is_the_engines(model):
    rows = rows_in_range(model.parts.integer, 0, 300)
    decided = PortableRuntime(NoKernel(), Subject.DECISION, rows, model.image).decide(
        np.arange(300)
    )
    assert np.array_equal(decided, model.engine.infer(rows)[:, 0]) and len(set(decided)) > 1


def test_an_inconsistent_job_is_refused(model):
    rows = np.zeros((4, 15), np.int64)
    for subject, inputs, plan, reason in [
        (Subject.ENGINE, rows, TimingPlan(np.arange(4), batch=5), "inconsistent"),
        (Subject.ENGINE, rows[:, :3], TimingPlan(np.arange(4)), "do not fit"),
        (Subject.INT64, rows, TimingPlan(np.arange(4)), "baseline's model"),
    ]:
        with pytest.raises(LakemlError, match=reason):
            PortableRuntime(NoKernel(), subject, inputs, model.image).time(plan)
