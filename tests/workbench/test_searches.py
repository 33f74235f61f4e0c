import copy

import numpy as np
import pandas as pd
import pytest

import lakeml as api
from lakeml.config import loading
from lakeml.config.schema import ModelConfig, QuantizeConfig
from lakeml.models.training import train
from lakeml.target.none import NoKernel
from lakeml.workbench import evaluate, tune
from support import lakeml, refusal

TASK = "name: sign\nfeatures: [a, b]\nlabel: y\n"


@pytest.fixture
def folder(tmp_path):
    """In one trace the class is the sign of a, and in the other its opposite."""
    a, b = np.random.default_rng(0).integers(-50, 50, (2, 1000))
    for name, y in {"plus": a > 0, "minus": a <= 0}.items():
        rows = pd.DataFrame({"ts_ns": range(1000), "a": a, "b": b, "y": y.astype(int)})
        api.write_trace(rows, tmp_path / f"{name}.parquet")
    (tmp_path / "sign.yaml").write_text(TASK)
    return tmp_path


def test_a_model_is_scored_on_other_traces_and_the_matrix_shows_what_transfers(folder):
    data = api.dataset(folder / "plus.parquet", folder / "sign.yaml")
    train(data, ModelConfig(learning_rate=0.1), QuantizeConfig(), 0).save(folder / "m")
    command = ["evaluate", "m", "plus.parquet", "minus.parquet"]
    lakeml(*command, "--matrix", "--seeds", "1", "-o", "out", cwd=folder)
    frame = api.read_results(folder / "out").query("metric == 'balanced_accuracy'")
    grid = frame.pivot(index="policy", columns="workload", values="value").round(1)
    assert grid[["plus", "minus"]].T.to_dict("list") == {
        "lakeml": [1, 0],
        "majority": [0.5, 0.5],
        "from plus": [1, 0],
        "from minus": [0, 1],
    }
    assert (folder / "out/figures/transfer.png").exists()


def test_a_model_brings_its_tasks_keys_but_no_code(model):
    model = copy.deepcopy(model)
    model.provenance["task_keys"]["test_share"] = 0.1
    task = evaluate.task_of(model, ["task.validation_share=0.3"], None)
    assert (task.test_share, task.validation_share) == (0.1, 0.3)
    model.provenance["task_keys"]["derive"] = "os.system"
    assert evaluate.task_of(model, [], None).derive is None


def test_the_search_keeps_the_best_model_within_the_budget(folder, monkeypatch):
    monkeypatch.setattr(tune.Search, "_time", lambda _, model: float(model.engine.cost))
    data = api.dataset(folder / "plus.parquet", folder / "sign.yaml")
    settings = loading.compose(["model.max_epochs=2"])
    search = tune.Search(data, settings, tune.TuneConfig(100, trials=14), NoKernel())
    search.run(folder)
    trials, best = pd.read_csv(folder / "trials.csv"), api.load_model(folder / "model.safetensors")
    assert set(trials.kind) == {"network", "trees"} and trials.ns.max() > 100 >= best.engine.cost
    expected = trials.query("ns <= 100").quality.max()
    assert best.provenance["validation"]["balanced_accuracy"] == pytest.approx(expected)


def test_tune_reports_its_choice_or_says_that_nothing_fits(folder):
    command = [
        "tune",
        "task=sign.yaml",
        "trace=plus.parquet",
        "tune.trials=2",
        "tune.kinds=[trees]",
    ]
    lakeml(*command, "tune.budget_ns=1e9", "out=out", cwd=folder)
    value = api.read_results(folder / "out").set_index("metric").value
    assert value.balanced_accuracy > 0.9 and value.ns_batch1 > 0
    assert (folder / "out/figures/tuning.png").exists()
    assert "None of 2 models" in refusal(*command, "tune.budget_ns=1", cwd=folder)
