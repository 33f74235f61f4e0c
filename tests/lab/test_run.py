"""Run's rule for the best model, lab.compare, and the source of a figure."""

from dataclasses import dataclass
from types import SimpleNamespace

import pandas as pd
import pytest

import lakeml
from lakeml import LakemlError, lab
from lakeml.config.schema import Config, ExperimentConfig, TargetConfig
from lakeml.data.trace import SOURCES


@pytest.fixture
def run(tmp_path):
    config = Config(ExperimentConfig("mine", "unused"), TargetConfig("none"), seed=5, seeds=2)
    return lab.Run(config, tmp_path)


class LabelledModel:
    """Has what Run asks of a model, and saves its label as the file's text."""

    def __init__(self, label, score=None, loss=None):
        self.label, self.provenance = label, {}
        if score is not None:
            self.provenance["validation"] = {"score": score}
        if loss is not None:
            self.provenance["training"] = {"validation_loss": loss}

    def save(self, path):
        path.parent.mkdir(exist_ok=True)
        path.write_text(self.label)


@pytest.mark.parametrize(
    ("scores_and_losses", "best"),
    [
        ([(0.7, 0.1), (0.9, 0.5), (0.8, 0.2)], 1),
        ([(0.9, 0.5), (0.9, 0.6), (0.9, 0.4)], 2),
        ([(0.9, 0.5), (0.9, 0.5)], 0),
        ([(None, None), (-3.0, None)], 1),
        ([(None, None), (None, None)], 0),
        ([(float("nan"), 0.1), (0.5, 0.2)], 1),
    ],
    ids=["score", "then loss", "then seed", "negative", "unscored", "NaN"],
)
def test_the_best_model(run, scores_and_losses, best):
    for seed, figures in enumerate(scores_and_losses):
        run.save_model(LabelledModel(str(seed), *figures), seed)
        assert (run.folder / f"models/seed{seed}.safetensors").read_text() == str(seed)
    assert run.best_model().label == (run.folder / "model.safetensors").read_text() == str(best)


def test_named_models_are_ranked_apart(run):
    run.save_model(LabelledModel("main", 0.5), 0)
    run.save_model(LabelledModel("better", 0.9), 0, "tree")
    run.save_model(LabelledModel("worse", 0.8), 1, "tree")
    assert {path.stem: path.read_text() for path in run.folder.rglob("*.safetensors")} == {
        "model": "main",
        "seed0": "main",
        "tree": "better",
        "tree-seed0": "better",
        "tree-seed1": "worse",
    }
    with pytest.raises(LakemlError, match="has not trained the model forest"):
        run.best_model("forest")


def test_without_a_kernel(run):
    with run.kernel() as kernel:
        assert kernel is None
    with pytest.raises(LakemlError, match="mine needs a kernel"), run.required_kernel():
        pass


@dataclass
class Latency:
    us: float

    def metrics(self):
        return lab.metrics("us", latency=self.us)


class Adder:
    source = lab.SIMULATED

    def run(self, workload, policy, seed):
        return Latency(workload + policy + seed)


def test_compare_pairs_the_seeds(run):
    outcomes = lab.compare(run, Adder(), {"a": 100, "b": 200}, {"fast": 10, "slow": 30})
    assert outcomes["b", "slow"] == [Latency(235), Latency(236)] and len(outcomes) == 4
    assert run.results.difference("a", "latency", "slow", "fast") == (20, 20)
    rows = run.results.frame()
    assert rows.value.tolist() == [115.5, 135.5, 215.5, 235.5]
    assert {*zip(rows.n, rows.unit, rows.source, strict=True)} == {(2, "us", "simulated")}


def test_compare_makes_policies_for_each_workload_and_seed(run):
    def policies(workload, seed):
        return {"trained": workload * seed}

    lab.compare(run, Adder(), {"a": 100, "b": 200}, policies, seeds=iter([1, 2]))
    assert run.results.values("b", "trained", "latency") == [401, 602]


def test_sweep_columns_come_back_through_read_results(run, capsys):
    variants = {lab.Variant(f"lru-{size}", of="lru", size=size): size for size in (20, 4)}
    lab.compare(run, Adder(), {"a": 100}, {**variants, "plain": 0})
    curve = run.results.sweep("size", "latency")
    assert curve[["policy", "x", "value"]].to_numpy().tolist() == [
        ["lru", 4, 109.5],
        ["lru", 20, 125.5],
    ]
    run.finish(lab.Page("Title", [], []), ["latency"])
    assert "latency (µs)" in capsys.readouterr().out
    stored = lakeml.read_results(run.folder).set_index("policy")
    assert stored.base_policy.to_dict() == {"lru-20": "lru", "lru-4": "lru", "plain": "plain"}
    assert stored["sweep.size"].dropna().to_dict() == {"lru-20": 20, "lru-4": 4}


@pytest.mark.parametrize(
    ("source", "with_standin"), [("measured", "virtualized"), ("emulated", "emulated")]
)
def test_a_standin_is_never_measured(source, with_standin):
    kernel = SimpleNamespace(machine=SimpleNamespace(source=source))
    assert lab.source_of(kernel) == source
    assert lab.source_of(kernel, standin=True) == with_standin


def test_a_dataset_has_its_traces_source():
    trace = pd.DataFrame({"ts_ns": range(200), "x": range(200), "y": [0, 1] * 100})
    trace.attrs = {"source": "emulated"}
    data = lakeml.dataset(trace, features=["x"], label="y")
    assert lab.source_of(data) == lab.source_of(trace) == "emulated"
    assert lab.source_of(None) in SOURCES
