"""The model that a user's task gets when it names none."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import lakeml
from lakeml.cli import research
from lakeml.config import loading
from lakeml.config.schema import ModelConfig, QuantizeConfig
from lakeml.data.trace import write_trace
from lakeml.models.scoring import score_split
from lakeml.models.training import train

GENERAL = replace(loading.load("model", "general", ModelConfig), max_epochs=15)


def table(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    gap = np.exp(rng.normal(12, 3, rows)).astype(np.int64)
    unseen = rng.random(rows) < 0.6
    columns = {
        "gap_ns": gap,
        "steady_ns": np.where(unseen, -1, rng.integers(9000, 11000, rows)),
        "flag": rng.integers(2, size=rows),
        "is_soon": (gap < 1000).astype(int),
    }
    return pd.DataFrame({"ts_ns": np.arange(rows), **columns})


def test_a_task_file_learns_a_rare_class_from_a_heavy_tail(tmp_path):
    write_trace(table(), trace := tmp_path / "t.parquet")
    (task := tmp_path / "my.yaml").write_text(
        "name: mine\nfeatures: [gap_ns, steady_ns, flag]\nlabel: is_soon\n"
    )
    out = tmp_path / "m.safetensors"
    research.train([f"task={task}", f"trace={trace}", f"out={out}", "model.max_epochs=15"])
    model = lakeml.load_model(out)
    training = model.provenance["training"]
    assert training["log_features"] == ["gap_ns"] and training["balanced"] is True
    assert score_split(lakeml.dataset(trace, task), model)["balanced_accuracy"] > 0.95
    later = table(seed=1)
    assert not model.out_of_range(later.assign(gap_ns=later.gap_ns * 2)).gap_ns.any()


@pytest.mark.parametrize(
    "task", sorted({*loading.choices("task")} - {"probe", "regression", "decisions"})
)
def test_a_bundled_task_keeps_its_model(task):
    assert loading.compose([f"task={task}"]).model == loading.load("model", task, ModelConfig)


def test_outliers_in_a_label_do_not_derail_a_regression():
    rows = table()
    rows["clean"] = 100 * np.log(rows.gap_ns + 1) + 300 * rows.flag
    rows["spiky"] = np.where(rows.ts_ns % 250 == 7, 10**6, rows.clean)
    clean, spiky = (
        lakeml.dataset(rows, features=["gap_ns", "flag"], label=label, regression=True)
        for label in ("clean", "spiky")
    )
    first = train(clean, GENERAL, QuantizeConfig(), 0)
    assert first.provenance["training"]["loss"] == "squared"
    for init in (None, first):
        model = train(spiky, GENERAL, QuantizeConfig(), 0, init)
        assert model.provenance["training"]["loss"] == "huber"
        assert score_split(clean, model.predict(clean.test.x))["r2"] > 0.95
    squared = train(spiky, replace(GENERAL, loss="squared"), QuantizeConfig(), 0)
    assert score_split(clean, squared)["r2"] < 0
