"""LightGBM and XGBoost models, against their own libraries."""

import json
import pickle
import re

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import xgboost
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mixed_tables import CALLS, classes, edge_rows, table
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import lakeml
from lakeml import LakemlError
from lakeml.cli import files
from lakeml.data.text import NO_HINTS
from lakeml.kernel import abi
from lakeml.models import boosters, from_treelite, ubjson
from lakeml.models.importing import detect_format, import_model

SEEDS = st.integers(0, 2**31 - 1)
LIGHT = {"n_estimators": 6, "num_leaves": 12, "min_child_samples": 3, "n_jobs": 1, "verbose": -1}
LIGHT |= {"min_data_per_group": 3, "cat_smooth": 1}
EXTREME = {"n_estimators": 6, "max_depth": 4, "n_jobs": 1, "enable_categorical": True}
ROWS, SIGNAL = table(0)


def as_fitted(rows, ordered=False):
    """The rows as the libraries take them: `call` is a pandas categorical of the known values."""
    known = rows.call.where(rows.call.isin(CALLS))
    return rows.assign(call=pd.Categorical(known, pd.Index(CALLS).sort_values(), ordered))


def assert_same(model, rows, margins, rounding=1e-7):
    """The engine itself, and no float model in its place, gives the library's raw scores."""
    scores = model.engine.infer(model.fixed_point(rows))[:, 1:] * model.parts.score_unit
    assert scores == pytest.approx(np.reshape(margins, scores.shape), abs=rounding)


def imported(path, rows=None, names=None):
    return import_model(path, detect_format(path), names, rows, "auto", NO_HINTS)


@settings(max_examples=12, deadline=None, phases=[Phase.generate])
@given(
    seed=SEEDS,
    count=st.sampled_from([2, 3]),
    options=st.sampled_from(
        [{}, {"zero_as_missing": True}, {"use_missing": False}, {"boosting_type": "dart"}]
    ),
    gaps=st.sampled_from([0.15, 0]),
)
def test_lightgbm_decides_as_its_library_does(seed, count, options, gaps):
    rows, signal = table(seed, gaps=gaps)
    fitted = lightgbm.LGBMClassifier(**LIGHT, **options)
    fitted.fit(as_fitted(rows), classes(signal, count), categorical_feature=["call", "cpu"])
    model = lakeml.quantize(fitted, as_fitted(rows))
    edges = edge_rows(model, rows, seed)
    assert model.may_be_missing == list(rows)
    assert_same(model, edges, fitted.predict(as_fitted(edges), raw_score=True))
    assert np.array_equal(model.predict(edges), fitted.predict(as_fitted(edges)))


@settings(max_examples=12, deadline=None, phases=[Phase.generate])
@given(
    seed=SEEDS,
    count=st.sampled_from([2, 3]),
    options=st.sampled_from(
        [{}, {"missing": 0}, {"missing": -1}, {"booster": "dart", "rate_drop": 0.3}]
    ),
    one_hot=st.sampled_from([1, 99]),
)
def test_xgboost_decides_as_its_library_does(seed, count, options, one_hot):
    rows, signal = table(seed)
    fitted = xgboost.XGBClassifier(**EXTREME, **options, max_cat_to_onehot=one_hot)
    model = lakeml.quantize(fitted.fit(as_fitted(rows), classes(signal, count)), rows)
    edges = edge_rows(model, rows, seed)
    assert_same(model, edges, fitted.predict(as_fitted(edges), output_margin=True), 1e-5)
    assert np.array_equal(model.predict(edges), fitted.predict(as_fitted(edges)))


@pytest.mark.parametrize("as_table", [np.asarray, pd.DataFrame])
def test_large_integers_are_rounded_as_each_library_rounds_them(as_table):
    x = 2**30 + np.arange(600)[:, None]
    rows, y = as_table(x), x[:, 0] // 7 % 5
    for fitted in (lightgbm.LGBMRegressor(**LIGHT), xgboost.XGBRegressor(**EXTREME)):
        model = lakeml.quantize(
            fitted.fit(rows, y), rows[:2], ["address"] if as_table is np.asarray else ["0"]
        )
        assert_same(model, x, fitted.predict(rows), 1e-5)


PLAIN = ROWS.drop(columns="call").astype(float)
COUNTS, THREE = np.exp(SIGNAL / 2), classes(SIGNAL, 3)
BAGGING = {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7}


@pytest.mark.parametrize(
    ("options", "y", "head"),
    [
        ({"objective": "regression_l1"}, SIGNAL, "regression"),
        ({"objective": "gamma"}, COUNTS, "regression"),
        ({"objective": "poisson", **BAGGING}, COUNTS, "regression"),
        ({"objective": "lambdarank"}, THREE, "regression"),
        ({"objective": lambda f, data: (f - SIGNAL, 1 + 0 * f)}, SIGNAL, "regression"),
        ({"objective": "cross_entropy"}, THREE / 2, "binary"),
        ({"objective": "binary", "sigmoid": 2, **BAGGING}, THREE > 0, "binary"),
        ({"objective": "multiclassova", "num_class": 3}, THREE, "multiclass"),
        ({"objective": "multiclass", "num_class": 3, **BAGGING}, THREE, "multiclass"),
        ({"objective": "regression", "min_data_in_leaf": 999}, SIGNAL, "regression"),
    ],
)
def test_a_lightgbm_booster_keeps_its_objective(options, y, head):
    data = lightgbm.Dataset(PLAIN, y, group=[len(y)])
    booster = lightgbm.train({"verbose": -1, "num_threads": 1, **options}, data, 4)
    check_objective(lakeml.quantize(booster, PLAIN[:50]), booster.predict(PLAIN), head)


def check_objective(model, expected, head):
    assert (model.head, model.features) == (head, list(PLAIN))
    if head != "regression":
        expected = expected > 0.5 if head == "binary" else expected.argmax(axis=1)
    assert model.to_label_units(model.predict(PLAIN)) == pytest.approx(1 * expected, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "y", "head"),
    [
        ({"objective": "reg:squarederror", "base_score": 7}, SIGNAL, "regression"),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.9}, SIGNAL, "regression"),
        ({"objective": "count:poisson"}, COUNTS, "regression"),
        ({"objective": "reg:tweedie"}, COUNTS, "regression"),
        ({"objective": "survival:cox"}, COUNTS, "regression"),
        ({"objective": "rank:ndcg"}, THREE, "regression"),
        ({"objective": "binary:logistic", "base_score": 0.9}, THREE > 0, "binary"),
        ({"objective": "binary:hinge"}, THREE > 0, "binary"),
        ({"num_class": 3, "num_parallel_tree": 3, "subsample": 0.7}, THREE, "multiclass"),
        ({"num_class": 3, "multi_strategy": "multi_output_tree"}, THREE, "multiclass"),
    ],
)
def test_an_xgboost_booster_keeps_its_objective(options, y, head):
    data = xgboost.DMatrix(PLAIN, y)
    booster = xgboost.train({"nthread": 1, "objective": "multi:softprob", **options}, data, 4)
    check_objective(lakeml.quantize(booster, PLAIN[:50]), booster.predict(data), head)


def test_a_hook_learns_that_the_score_is_a_logarithm():
    fitted = lightgbm.LGBMRegressor(**LIGHT, objective="tweedie").fit(PLAIN, COUNTS)
    assert abi.OUTPUT.unpack(lakeml.quantize(fitted, PLAIN).image[-abi.OUTPUT.size :])[2] == 1


def test_early_stopping_ends_where_the_library_does(tmp_path, capsys):
    split = {"X": PLAIN[:200], "y": SIGNAL[:200]}
    light = lightgbm.LGBMRegressor(**LIGHT | {"n_estimators": 99}, learning_rate=0.9)
    stop = [lightgbm.early_stopping(3, verbose=False)]
    light.fit(**split, eval_X=PLAIN[200:], eval_y=SIGNAL[200:], callbacks=stop)
    extreme = xgboost.XGBRegressor(n_jobs=1, learning_rate=0.9, early_stopping_rounds=3)
    extreme.fit(**split, eval_set=[(PLAIN[200:], SIGNAL[200:])], verbose=False)
    extreme.save_model(tmp_path / "m.ubj")
    for fitted in (light, extreme):
        assert_same(lakeml.quantize(fitted, PLAIN), PLAIN, fitted.predict(PLAIN), 1e-5)
    assert_same(imported(tmp_path / "m.ubj"), PLAIN, extreme.predict(PLAIN), 1e-5)
    whole = extreme.get_booster()
    assert_same(lakeml.quantize(whole, PLAIN), PLAIN, whole.inplace_predict(PLAIN), 1e-5)
    assert f"booster[:{extreme.best_iteration + 1}]" in capsys.readouterr().err


@pytest.mark.parametrize("sparse", [0, 1])
@pytest.mark.parametrize(
    "fitted", [lightgbm.LGBMRegressor(**LIGHT), xgboost.XGBRegressor(**EXTREME)], ids=["l", "x"]
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_booster_may_end_a_pipeline(fitted, sparse):
    encoder = OneHotEncoder(handle_unknown="ignore"), ["cpu"]
    scaler = StandardScaler(with_mean=False), ["depth", "share"]
    steps = make_column_transformer(encoder, scaler, sparse_threshold=sparse)
    pipeline = make_pipeline(steps, fitted).fit(PLAIN, SIGNAL)
    model = lakeml.quantize(pipeline, PLAIN)
    edges = edge_rows(model, PLAIN, 0)
    assert model.features == ["depth", "cpu", "share"]
    assert_same(model, edges, pipeline.predict(edges.astype(float)), 1e-5)


def test_ordered_categories_and_names_with_spaces_survive():
    fitted_on = as_fitted(ROWS, ordered=True).rename(columns={"cpu": "last cpu"})
    fitted = lightgbm.LGBMRegressor(**LIGHT).fit(fitted_on, SIGNAL)
    model = lakeml.quantize(fitted, fitted_on)
    assert_same(model, fitted_on, fitted.predict(fitted_on))
    with pytest.raises(LakemlError, match="which of its columns were pandas categoricals"):
        lakeml.quantize(fitted, fitted_on.astype({"call": "Int64"}))


@pytest.mark.parametrize(
    ("fitted", "y", "reason"),
    [
        (lightgbm.LGBMRegressor(**LIGHT, linear_tree=True), SIGNAL, "linear_tree=False"),
        (lightgbm.LGBMRegressor(**LIGHT, reg_sqrt=True), SIGNAL, "reg_sqrt"),
        (
            lightgbm.LGBMRegressor(**LIGHT, objective="xentlambda"),
            THREE / 2,
            "entropy_lambda': use",
        ),
        (xgboost.XGBRegressor(n_estimators=2, booster="gblinear"), SIGNAL, "'gblinear': use"),
        (xgboost.XGBRegressor(**EXTREME), np.c_[SIGNAL, SIGNAL], "several targets"),
        (xgboost.XGBRegressor(**EXTREME, objective="reg:logistic"), THREE / 2, "of a classifier"),
        (xgboost.XGBClassifier(), None, "fit it first"),
        (lightgbm.LGBMClassifier(), None, "fit it first"),
        (xgboost.Booster(), None, "fit it first"),
    ],
)
def test_what_cannot_be_reproduced_is_named(fitted, y, reason):
    with pytest.raises(LakemlError, match=reason):
        lakeml.quantize(fitted if y is None else fitted.fit(PLAIN, y), PLAIN)


def test_categories_of_text_are_refused():
    rows = PLAIN.assign(cpu=pd.Categorical("cpu" + ROWS.cpu.astype(str)))
    for fitted in (lightgbm.LGBMRegressor(**LIGHT), xgboost.XGBRegressor(**EXTREME)):
        with pytest.raises(LakemlError, match="the category 'cpu0'"):
            lakeml.quantize(fitted.fit(rows, SIGNAL), PLAIN)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder of saved models, and each file's estimator."""
    folder = tmp_path_factory.mktemp("boosters")
    light = lightgbm.LGBMClassifier(**LIGHT).fit(as_fitted(ROWS), THREE)
    extreme = xgboost.XGBClassifier(**EXTREME).fit(as_fitted(ROWS), THREE)
    light.booster_.save_model(folder / "m.txt")
    extreme.save_model(folder / "m.json")
    extreme.save_model(folder / "m.ubj")
    return folder, {"m.txt": light, "m.json": extreme, "m.ubj": extreme}


@pytest.mark.parametrize("name", ["m.txt", "m.json", "m.ubj"])
def test_a_saved_file_needs_no_rows(saved, name):
    model = imported(saved[0] / name)
    edges = edge_rows(model, ROWS, 1)
    assert np.array_equal(model.predict(edges), saved[1][name].predict(as_fitted(edges)))
    assert not model.out_of_range(edges).any(axis=None)
    assert (model.parts.integer.inputs.decimals > 0).tolist() == [name == "share" for name in ROWS]


def test_the_commands_import_inspect_predict_and_export(saved, tmp_path, capsys):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    files.import_(saved[0] / "m.txt", tmp_path / "m", rows=tmp_path / "rows.csv")
    files.predict(tmp_path / "m", tmp_path / "rows.csv")
    wrote, printed = capsys.readouterr().out.split("\n", 1)
    assert wrote.startswith("Wrote model")
    assert np.array_equal(
        np.array(printed.split(), int), saved[1]["m.txt"].predict(as_fitted(ROWS))
    )
    model = lakeml.load_model(tmp_path / "m")
    assert model.summary()["categorical"] == "call"
    assert model.summary()["may be missing"] == ", ".join(ROWS)
    model.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    edges = edge_rows(model, ROWS, 2)
    edges = edges[edges[["call", "address"]].abs().max(axis=1) < 2**53]
    scores = session.run(None, {"features": edges.to_numpy(float, na_value=np.nan)})[1]
    assert_same(model, edges, scores)


def first_tree(change):
    def damage(data):
        document = json.loads(data)
        change(document["learner"]["gradient_booster"]["model"]["trees"][0])
        return json.dumps(document).encode()

    return damage


@pytest.mark.parametrize(
    ("name", "damage", "reason"),
    [
        ("m.txt", lambda data: data[: len(data) // 2], "truncated"),
        ("m.txt", lambda data: re.sub(rb"leaf_value=\S+ ", b"leaf_value=", data), "leaf_value"),
        ("m.txt", lambda data: re.sub(rb"left_child=\S+", b"left_child=0", data), "damaged"),
        ("m.txt", lambda data: re.sub(rb"left_child=\S+", b"left_child=99999999", data), "damaged"),
        ("m.txt", lambda data: pickle.dumps(data), "a pickle"),
        ("m.json", lambda data: data[:-9], "damaged"),
        ("m.json", first_tree(lambda tree: tree["split_indices"].__setitem__(0, 9)), "lacks"),
        ("m.json", first_tree(lambda tree: tree["left_children"].__setitem__(1, 0)), "circle"),
        ("m.json", lambda data: b'{"learner":' + b"[" * 10**5, "damaged"),
        ("m.ubj", lambda data: data[:-9], "ends inside"),
        ("m.ubj", lambda data: data.replace(b"#L\0\0", b"#L\1\0", 1), "wrong length"),
    ],
)
def test_a_damaged_file_gets_one_line(saved, name, damage, reason, tmp_path, capfd):
    (path := tmp_path / name).write_bytes(damage((saved[0] / name).read_bytes()))
    with pytest.raises(LakemlError, match=reason) as raised:
        imported(path)
    assert str(raised.value).startswith(str(path)) and "\n" not in str(raised.value)
    assert capfd.readouterr() == ("", "")


def test_an_oversized_file_and_a_missing_treelite_get_one_line(saved, monkeypatch):
    monkeypatch.setattr(from_treelite, "find_spec", lambda name: None)
    with pytest.raises(LakemlError, match="its `forests` extra"):
        imported(saved[0] / "m.txt")
    monkeypatch.setattr(boosters, "MAX_BYTES", 100)
    with pytest.raises(LakemlError, match="oversized"):
        imported(saved[0] / "m.txt")


def test_ubjson_reads_what_json_does(saved):
    binary = ubjson.loads((saved[0] / "m.ubj").read_bytes())
    text = json.loads((saved[0] / "m.json").read_bytes(), parse_float=np.float32)
    assert binary == text
