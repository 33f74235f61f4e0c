"""Regression, sample weights, trees and forests, and datasets that a user has split."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import lakeml
from lakeml import LakemlError, Split, lab
from lakeml.config.schema import ModelConfig, QuantizeConfig
from lakeml.data.datasets import Dataset
from lakeml.models.baselines import fit_baselines
from lakeml.models.scoring import score_split
from lakeml.models.training import train

NETWORK = ModelConfig(hidden=[16], learning_rate=0.02, batch_size=128, max_epochs=25, patience=4)
ROWS = 2000


def make_dataset(label, **task):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(0, 1000, ROWS), "b": rng.random(ROWS)})
    frame = frame.assign(ts_ns=range(ROWS), y=label(frame, rng))
    frame["w"] = np.where(frame.y > 0, 900, 100)
    return lakeml.dataset(frame, features=["a", "b"], label="y", **task)


def fit(data, init=None, **keys):
    return train(data, replace(NETWORK, **keys), QuantizeConfig(), 0, init)


def kinked(frame, rng=None):
    return 5e4 + 30 * abs(frame.a - 500) + 4000 * frame.b


def exponential_mean(frame):
    return 3 * np.exp(2 * frame.b)


def coin(frame, rng):
    return rng.random(ROWS) < 0.3


@pytest.mark.parametrize("kind", ["network", "tree", "forest"])
def test_a_known_function_is_recovered_and_survives_the_model_file(kind, tmp_path):
    data = make_dataset(kinked, regression=True)
    fit(data, kind=kind).save(tmp_path / "model.safetensors")
    model = lakeml.load_model(tmp_path / "model.safetensors")
    assert (model.head, model.provenance["training"]["kind"]) == ("regression", kind)
    assert np.abs(model.predict(data.test.x) - data.test.y).mean() < 0.15 * data.test.y.std()
    rmse = score_split(data, model, data.validation)["rmse"]
    assert model.provenance["validation"]["score"] == pytest.approx(-(rmse**2))


@pytest.mark.parametrize(("loss", "draw"), [("poisson", "poisson"), ("gamma", "exponential")])
def test_a_log_link_predicts_the_logarithm_of_the_mean(loss, draw):
    data = make_dataset(
        lambda frame, rng: getattr(rng, draw)(exponential_mean(frame)), regression=True
    )
    model = fit(data, loss=loss, hidden=[])
    means = np.exp(model.predict(data.test.x))
    # A fit to the logarithms of exponential labels would give 0.56 of the mean.
    assert means == pytest.approx(exponential_mean(data.test.x).to_numpy(), rel=0.2)
    assert score_split(data, model) == pytest.approx(score_split(data, means))
    assert score_split(data, model.predict_float) == pytest.approx(score_split(data, means), 0.02)


@pytest.mark.parametrize("loss", ["squared", "gamma"])
def test_init_continues_a_regression_whose_labels_have_changed(loss):
    data, larger = (
        make_dataset(lambda frame, rng, factor=factor: factor * kinked(frame), regression=True)
        for factor in (1, 1.2)
    )
    first = fit(data, loss=loss, max_epochs=8)
    frozen = fit(larger, first, loss=loss, learning_rate=1e-12, max_epochs=1)
    assert frozen.predict_float(data.test.x) == pytest.approx(
        first.predict_float(data.test.x), 1e-4
    )
    continued = fit(larger, first, loss=loss, learning_rate=0.005)
    assert score_split(larger, continued)["rmse"] < score_split(larger, first)["rmse"] / 4


@pytest.mark.parametrize("kind", ["network", "tree", "forest"])
def test_sample_weights_move_the_decision_and_the_mean(kind):
    for task, share in (({}, 0.3), ({"weight": "w"}, 2.7 / 3.4)):
        data = make_dataset(coin, **task)
        model = fit(data, kind=kind, hidden=[], min_samples_leaf=100)
        assert model.predict(data.test.x).mean() == pytest.approx(round(share), abs=0.05)
        model = fit(make_dataset(coin, regression=True, **task), kind=kind, min_samples_leaf=100)
        assert model.predict(data.test.x).mean() == pytest.approx(share, abs=0.06)


def test_baselines_honour_sample_weights():
    data = make_dataset(coin, weight="w")
    for baseline in fit_baselines(data, 0).values():
        assert baseline.predict(data.test.x).mean() > 0.9
    for baseline in fit_baselines(make_dataset(coin, weight="w", regression=True), 0).values():
        assert baseline.predict(data.test.x).mean() == pytest.approx(2.7 / 3.4, abs=0.05)


def test_each_regression_baseline_fits_what_it_can():
    data = make_dataset(lambda frame, rng: frame.a + 100 * frame.b, regression=True)
    r2 = {name: score_split(data, rule)["r2"] for name, rule in fit_baselines(data, 0).items()}
    assert r2 == pytest.approx({"linear": 1, "tree": 0.97, "mean": 0, "best-rule": 0.75}, abs=0.02)


@pytest.mark.parametrize("kind", ["network", "tree", "forest"])
def test_a_class_that_training_lacks_keeps_its_number(kind):
    x = pd.DataFrame({"a": np.arange(600) % 200})
    rows = Split(x, np.where(x.a < 100, 0, 2))
    model = fit(Dataset.from_splits("gap", rows, classes=4), kind=kind, balanced=True)
    assert model.engine.outputs == 4
    assert model.predict([[10], [190]]).tolist() == [0, 2]


def test_scores_match_values_worked_out_by_hand():
    x, weights = pd.DataFrame({"a": range(3)}), np.array([1.0, 1, 2])
    rows = Split(x, np.array([0, 1, 1]), weights)
    numbers, classes = (Dataset.from_splits("t", rows, test=rows, classes=n) for n in (0, 2))
    expected = {"rmse": 1.5, "mae": 1.25, "r2": 1 - 9 / 0.75}
    assert score_split(numbers, [1, 1, 3]) == pytest.approx(expected)
    expected = {"accuracy": 0.5, "precision": 1, "recall": 1 / 3, "balanced_accuracy": 2 / 3}
    assert score_split(classes, [0, 1, 0]) == pytest.approx(expected)
    with pytest.raises(LakemlError, match="3 rows, and 2 predictions"):
        score_split(classes, [0, 1])
    with pytest.raises(LakemlError, match="no rows to score"):
        score_split(classes, [], rows[:0])


def test_lab_scores_a_log_link_in_label_units_and_refuses_its_raw_predictions():
    data = make_dataset(lambda frame, rng: exponential_mean(frame), regression=True)
    model = fit(data, loss="gamma", hidden=[])
    config = SimpleNamespace(model=replace(NETWORK, loss="gamma"))
    run = SimpleNamespace(config=config, results=lab.Results("test"))
    lab.score(run, data, "lakeml", model)
    results = run.results.frame().set_index("metric")
    assert results.unit.to_dict() == {"rmse": "label units", "mae": "label units", "r2": "ratio"}
    assert results.value["r2"] > 0.98
    with pytest.raises(LakemlError, match="may hold logarithms"):
        lab.score(run, data, "lakeml", model.predict(data.test.x))


@pytest.mark.parametrize(
    ("label", "keys", "message"),
    [
        (kinked, {"outputs": 2}, "a regression has one output"),
        (kinked, {"loss": "hinge"}, "choose squared or huber or poisson or gamma"),
        (kinked, {"balanced": True}, "has no classes"),
        (kinked, {"positive_weight": 2}, "has no classes"),
        (kinked, {"kind": "tree", "loss": "poisson"}, "a tree cannot use model.loss=poisson"),
        (lambda frame, rng: frame.a - 1, {"loss": "poisson"}, "needs labels of 0 or more"),
        (lambda frame, rng: 0, {"loss": "poisson"}, "not all 0"),
        (coin, {"loss": "gamma"}, "needs labels above 0"),
    ],
)
def test_an_unsuitable_regression_is_refused(label, keys, message):
    with pytest.raises(LakemlError, match=message):
        fit(make_dataset(label, regression=True), **keys)


def test_an_unsuitable_loss_or_initial_model_is_refused():
    numbers, classes = make_dataset(kinked, regression=True), make_dataset(coin)
    regressor, classifier = fit(numbers, max_epochs=1), fit(classes, max_epochs=1)
    for data, init, keys, message in (
        (classes, None, {"loss": "squared"}, "does not suit task"),
        (classes, regressor, {}, "cannot tell 2 classes apart"),
        (classes, classifier, {"kind": "forest"}, "a forest cannot start from another model"),
        (numbers, classifier, {}, "regression with model.loss=squared"),
        (numbers, regressor, {"loss": "gamma"}, "regression with model.loss=gamma"),
    ):
        with pytest.raises(LakemlError, match=message):
            fit(data, init, **keys)


@pytest.mark.parametrize("part", ["train", "validation"])
def test_a_split_whose_weights_are_all_zero_is_refused(part):
    data = make_dataset(coin, weight="w")
    rows = getattr(data, part)
    with pytest.raises(LakemlError, match=f"the {part}.* rows .* all have the weight 0"):
        fit(replace(data, **{part: replace(rows, weights=0 * rows.weights)}))


def test_a_task_can_be_a_dict_or_keywords_and_weights_follow_their_rows():
    frame = pd.DataFrame({"a": range(200), "ts_ns": range(200, 0, -1)}).eval("y = a / 3")
    task = {"features": ["a"], "label": "y", "regression": True, "weight": "a"}
    for data in (lakeml.dataset(frame, task), lakeml.dataset(frame, **task)):
        assert data.is_regression and len(data.test) == 50
        assert data.test.weights.tolist() == [*range(49, -1, -1)]
        assert data.test.y == pytest.approx(data.test.weights / 3)
    assert len(lakeml.dataset(frame, task, test_share=0.5).test) == 100
    for keys, message in (
        ({"regression": False}, "set task.regression=true"),
        ({"weight": "absent"}, "has no column 'absent'"),
        ({"weight": "negative"}, "must not be negative"),
        ({"lable": "y"}, "lable"),
        ({"label": ""}, "name its column with task.label"),
    ):
        with pytest.raises(LakemlError, match=message):
            lakeml.dataset(frame.assign(negative=-1), task, **keys)


@pytest.mark.parametrize("dtype", [bool, np.int32, float])
def test_from_splits_takes_class_labels_of_any_type(dtype):
    x = pd.DataFrame({"a": np.arange(600) % 200}, range(1000, 1600))
    data = Dataset.from_splits("own", Split(x, (x.a > 99).astype(dtype)), classes=2)
    assert (len(data.validation), len(data.test)) == (600, 0)
    assert fit(data).predict([[10], [190]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("y", "weights", "classes", "message"),
    [
        ([0, 2], None, 2, "a class from 0 to 1"),
        ([0, 0.5], None, 2, "a class from 0 to 1"),
        ([0, 0], None, 1, "at least 2"),
        ([0, np.nan], None, 0, "finite"),
        ([0, 1, 1], None, 2, "one label"),
        ([0, 1], [1], 2, "one label"),
        ([0, 1], [1, -1], 2, "must not be negative"),
    ],
)
def test_from_splits_refuses_bad_labels_and_weights(y, weights, classes, message):
    with pytest.raises(LakemlError, match=message):
        Dataset.from_splits("own", Split(pd.DataFrame({"a": [1, 2]}), y, weights), classes=classes)
