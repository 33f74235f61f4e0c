import copy

import numpy as np
import pandas as pd
import pytest

import lakeml as api
from experiment_checks import figure_faults
from lakeml.cli import research, workbench
from lakeml.config import loading
from lakeml.config.schema import ModelConfig, QuantizeConfig
from lakeml.models.training import train
from lakeml.report.page import Page
from lakeml.target.none import NoKernel
from lakeml.workbench import evaluate, tune
from support import ROOT, lakeml, refusal

TASK = "name: sign\nfeatures: [a, b]\nlabel: y\n"


@pytest.fixture
def folder(tmp_path):
    """In one trace the class is the sign of a, and in the other its opposite."""
    a, b = np.random.default_rng(0).integers(-50, 50, (2, 1000))
    for name, y in {"plus": a > 0, "minus": a <= 0}.items():
        rows = pd.DataFrame({"ts_ns": range(1000), "a": a, "b": b, "y": y.astype(int)})
        rows = rows.assign(size=3 * a + 200, noisy=np.where(b > 0, y, ~y), weight=(b > 0) * 1.0)
        api.write_trace(rows.astype({"noisy": int}), tmp_path / f"{name}.parquet")
    (tmp_path / "sign.yaml").write_text(TASK)
    return tmp_path


@pytest.fixture
def inside(folder, monkeypatch):
    """Work in that folder, and require that each report's figures are fit for a paper."""
    save = Page.save

    def check_and_save(page, out):
        for section in page.sections:
            assert not any(map(figure_faults, section.figures.values()))
        return save(page, out)

    monkeypatch.chdir(folder)
    monkeypatch.setattr(Page, "save", check_and_save)


def values_in(run):
    return api.read_results(run).set_index(["workload", "policy", "metric"]).value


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


REGRESSION = ["task=sign.yaml", "task.label=size", "task.regression=true"]
# The label `noisy` is right on the rows of weight 1, and inverted on those of weight 0.
WEIGHTED = ["task=sign.yaml", "task.label=noisy", "task.weight=weight"]
QUICK = ["model.learning_rate=0.05", "model.max_epochs=10"]


@pytest.mark.parametrize("keys", [["model.kind=forest"], ["model.loss=poisson", *QUICK]])
def test_a_regression_is_trained_and_evaluated_in_the_labels_units(inside, capsys, keys):
    research.train([*REGRESSION, *keys, "trace=plus.parquet", "out=m"])
    assert "rmse (label units)" in capsys.readouterr().out
    traces = ["plus.parquet", "minus.parquet"]
    workbench.evaluate("m", traces, matrix=True, all_rows=True, seeds=1, out="out")
    value = values_in("out")
    assert value["minus", "lakeml", "r2"] > 0.9 and value["minus", "from plus", "r2"] > 0.9
    assert value["plus", "lakeml", "rmse"] < 30 < value["plus", "mean", "rmse"]
    with pytest.raises(api.LakemlError, match="is a regression, and task sign is a class"):
        workbench.evaluate("m", ["plus.parquet", "task=sign.yaml"])


def test_sample_weights_count_in_training_evaluation_and_tuning(inside):
    research.train([*WEIGHTED, "model.kind=tree", "trace=plus.parquet", "out=m"])
    workbench.evaluate("m", ["plus.parquet"], out="weighted")
    workbench.evaluate("m", ["plus.parquet", "task.weight=null"], out="plain")
    assert values_in("weighted")["plus", "lakeml", "accuracy"] > 0.98
    assert values_in("plain")["plus", "lakeml", "accuracy"] < 0.6
    search = ["model.kind=tree", "tune.trials=2", "tune.budget_ns=1e9", "out=tuned"]
    workbench.tune([*WEIGHTED, "trace=plus.parquet", *search])
    assert values_in("tuned")["sign", "lakeml", "accuracy"] > 0.98
    assert set(pd.read_csv("tuned/trials.csv").trees) == {1}


def test_tune_searches_a_regression_and_refuses_what_it_would_ignore(inside):
    keys = [*REGRESSION, "trace=plus.parquet", "tune.trials=3", "tune.budget_ns=1e9"]
    workbench.tune([*keys, "model.kind=forest", "out=out"])
    assert values_in("out")["sign", "lakeml", "r2"] > 0.9
    for extra, reason in [
        (["tune.metric=accuracy"], "tune.metric: there is no 'accuracy'"),
        (["model.hidden=[3]"], "searches for its value"),
        (["tune.kinds=[trees]", "quantize=int8"], "quantize would have no effect"),
        (["tune.kinds=[network]", "model.kind=tree"], "tune.kinds would have no effect"),
        (["init=m"], "init would have no effect"),
    ]:
        with pytest.raises(api.LakemlError, match=reason):
            workbench.tune([*keys, *extra])


@pytest.mark.parametrize("name", ["v1/network", "v1/forest", "v2/network", "v2/forest"])
def test_a_model_of_an_earlier_format_is_evaluated(inside, folder, name):
    model = api.load_model(path := ROOT / f"tests/compat/{name}.safetensors")
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"count": rng.integers(0, 1000, 400), "share": rng.random(400).round(2)})
    # The test rows have the model's own predictions, and the training rows have two classes.
    labels = [0, 1, *model.predict(rows)[2:]]
    api.write_trace(rows.assign(ts_ns=range(400), y=labels), "old.parquet")
    workbench.evaluate(path, ["old.parquet", "task=sign.yaml"], out="out")
    assert values_in("out")["old", "lakeml", "accuracy"] == 1


def test_a_model_with_the_first_releases_provenance_is_evaluated_and_retrained(inside):
    research.train(["task=sign.yaml", *QUICK, "trace=plus.parquet", "out=m"])
    model = api.load_model("m")
    newer = {"task_keys": ["regression", "weight"], "training": ["kind"], "validation": ["score"]}
    for section, keys in newer.items():
        for key in keys:
            del model.provenance[section][key]
    model.save("old")
    workbench.evaluate("old", ["plus.parquet", "minus.parquet"], matrix=True, seeds=1, out="out")
    value = values_in("out")
    assert value["plus", "lakeml", "accuracy"] == value["plus", "from plus", "accuracy"] > 0.9
