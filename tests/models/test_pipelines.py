"""scikit-learn's pipelines, categories and missing values, against the estimators themselves."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from mixed_tables import classes, edge_rows, table
from sklearn import ensemble, linear_model, neural_network, svm, tree
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

import lakeml
from lakeml import LakemlError
from lakeml.config.schema import ModelConfig, QuantizeConfig
from lakeml.engine.net import Outcome
from lakeml.kernel.abi import MISSING
from lakeml.models.baselines import fit_baselines
from lakeml.models.scoring import score_split
from lakeml.models.training import train
from lakeml.offload import served
from lakeml.workbench.evaluate import task_of

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def float_table(seed, **options):
    """scikit-learn makes doubles of a column with missing values, so its integers must fit one."""
    rows, signal = table(seed, **options)
    return rows.astype(float).clip(upper=2.0**52), signal


ROWS, SIGNAL = float_table(0)
LOG = FunctionTransformer(np.log1p)


def mixed_steps():
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=11), ["call"]),
        (make_pipeline(ordinal, MinMaxScaler()), ["cpu"]),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["depth", "share"]),
        (SimpleImputer(strategy="constant", fill_value=4), ["depth", "call"]),
        ("drop", ["address"]),
    )


TREES = {
    "forest": lambda: ensemble.RandomForestClassifier(5, random_state=0),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(
        max_iter=4, min_samples_leaf=3, categorical_features=["call", "cpu"]
    ),
    "steps": lambda: make_pipeline(
        mixed_steps(), ensemble.GradientBoostingClassifier(n_estimators=6, max_depth=4)
    ),
    "one versus rest": lambda: OneVsRestClassifier(
        ensemble.ExtraTreesClassifier(3, max_depth=5, random_state=0)
    ),
}


@pytest.mark.parametrize("kind", TREES)
@pytest.mark.parametrize(("seed", "count"), [(111602, 3), (1, 2)])
def test_trees_decide_as_the_estimator_does(kind, seed, count):
    rows, signal = float_table(seed)
    np.random.seed(0)
    fitted = TREES[kind]().fit(rows, classes(signal, count))
    model = lakeml.quantize(fitted, rows, missing=True, precision="exact")
    edges = edge_rows(model, rows, seed).astype(float).clip(-(2.0**52), 2.0**52)
    decisions = model.engine.infer(model.fixed_point(edges))[:, 0]
    # scikit-learn breaks a tied vote by its own rounding errors.
    second, first = np.sort(fitted.predict_proba(edges))[:, -2:].T
    is_clear = first - second > 1e-9
    assert is_clear.mean() > 0.5
    assert np.array_equal(decisions[is_clear], fitted.predict(edges)[is_clear])


def test_trees_take_the_missing_values_that_they_have_learnt():
    fitted = tree.DecisionTreeRegressor(max_depth=4).fit(ROWS, SIGNAL)
    model = lakeml.quantize(fitted, ROWS)
    assert model.may_be_missing == ["depth", "call", "share"]
    with pytest.raises(LakemlError, match="cpu is missing or infinite in row 0"):
        model.predict(ROWS.assign(cpu=np.nan))
    with pytest.raises(LakemlError, match="depth is infinite in row 0"):
        model.predict(ROWS.assign(depth=np.inf))
    complete = lakeml.quantize(fitted, ROWS.dropna())
    assert not complete.may_be_missing and complete.parts.integer.layers[0].flags is None
    assert lakeml.quantize(fitted, ROWS.dropna(), missing=["cpu"]).may_be_missing == ["cpu"]

    expected = fitted.predict(pd.DataFrame([[np.nan, 3, 5, 1, np.nan]], columns=ROWS.columns))
    for absent in (np.nan, None, pd.NA):
        row = [[absent, 3, 5, 1, absent]]
        for form in (row, pd.DataFrame(row, columns=ROWS.columns).convert_dtypes()):
            assert model.predict(form) == pytest.approx(expected)
            assert not model.out_of_range(form)[["depth", "share"]].any(axis=None)


def imputing_steps():
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["depth"]),
        (make_pipeline(LOG, StandardScaler(), SimpleImputer(strategy="median")), ["address"]),
        (SimpleImputer(strategy="constant", fill_value=-30), ["share"]),
        (MinMaxScaler(), ["cpu"]),
        ("passthrough", ["cpu"]),
    )


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        OneVsRestClassifier(svm.LinearSVC()),
        OneVsRestClassifier(neural_network.MLPClassifier(4, "tanh", max_iter=20, random_state=0)),
    ],
    ids=["linear", "one versus rest", "networks"],
)
def test_a_network_fills_in_what_its_imputers_do(estimator, tmp_path):
    fitted = make_pipeline(imputing_steps(), estimator).fit(ROWS, classes(SIGNAL, 3))
    # No calibration row has a missing value, and one of the fill values is far from all of them.
    lakeml.quantize(fitted, ROWS.dropna()).save(tmp_path / "m")
    model = lakeml.load_model(tmp_path / "m")
    assert model.features == ["depth", "address", "cpu", "share"]
    assert model.may_be_missing == ["depth", "address", "share"]
    rows = ROWS[model.features].assign(address=np.nan)
    rows = rows[~model.out_of_range(rows).any(axis=1)]
    answers, outcome = model.engine.run(fixed := model.fixed_point(rows))
    assert len(rows) > 390 and Outcome.OUT_OF_RANGE not in outcome

    model.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    worker = served.load(str(tmp_path / "m"), torch.device("cpu"))
    scales = torch.tensor(10.0**model.parts.integer.inputs.decimals)
    for decisions in (
        answers[:, 0],
        model.predict_float(rows),
        session.run(None, {"features": rows.to_numpy()})[0],
        worker.forward(worker.inputs(torch.tensor(fixed), scales)).argmax(1),
    ):
        assert np.array_equal(decisions, fitted.predict(rows))


@pytest.mark.parametrize(
    "estimator",
    [linear_model.Ridge(), neural_network.MLPRegressor(hidden_layer_sizes=12, max_iter=20)],
    ids=["linear", "network"],
)
@pytest.mark.parametrize(
    "first",
    ["passthrough", SimpleImputer(strategy="most_frequent")],
    ids=["a missing value is a category", "imputed"],
)
def test_a_network_looks_its_categories_up(estimator, first):
    steps = make_column_transformer(
        (make_pipeline(first, OneHotEncoder(handle_unknown="ignore")), ["call", "cpu"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), ["depth"]),
    )
    np.random.seed(0)
    fitted = make_pipeline(steps, estimator).fit(ROWS, SIGNAL)
    model = lakeml.quantize(fitted, ROWS, precision="int16")
    unseen = ROWS.assign(call=ROWS.call + 1, cpu=ROWS.cpu.where(ROWS.cpu > 3) * 2)
    for rows in (ROWS, unseen):
        scores = model.engine.infer(model.fixed_point(rows))[:, 1] * model.parts.score_unit
        assert scores == pytest.approx(fitted.predict(rows), abs=0.01)


COMPLETE = ROWS.fillna(1)


@pytest.mark.parametrize(
    ("encoder", "rows", "may_be_missing"),
    [
        (OneHotEncoder(), COMPLETE, []),
        (OneHotEncoder(drop="first"), ROWS, ["call"]),
        (make_pipeline(SimpleImputer(strategy="median"), OrdinalEncoder()), ROWS, ["call", "cpu"]),
    ],
    ids=["complete", "a missing value is a category", "imputed"],
)
def test_a_network_abstains_on_what_its_encoder_refuses(encoder, rows, may_be_missing):
    rows = rows[["call", "cpu"]].astype("Int64")
    fitted = make_pipeline(clone(encoder), linear_model.Ridge()).fit(rows.astype(float), SIGNAL)
    model = lakeml.quantize(fitted, rows, precision="int16")
    assert model.may_be_missing == may_be_missing
    assert model.predict(rows) == pytest.approx(fitted.predict(rows.astype(float)), abs=0.01)
    unseen = rows.assign(cpu=1000)
    assert (model.engine.infer(model.fixed_point(unseen))[:, 0] == MISSING).all()
    with pytest.raises(LakemlError, match="cpu has the value 1000"):
        model.predict(unseen)


def test_trees_need_an_encoder_that_takes_unknown_categories():
    rows = COMPLETE[["cpu"]]
    fitted = make_pipeline(OneHotEncoder(), tree.DecisionTreeRegressor()).fit(rows, SIGNAL)
    with pytest.raises(LakemlError, match="handle_unknown='ignore'"):
        lakeml.quantize(fitted, rows)


@pytest.mark.parametrize(
    ("step", "options", "reason"),
    [
        (OneHotEncoder(handle_unknown="ignore"), {}, "the category '-"),
        (SimpleImputer(missing_values=-1), {}, "missing_values=-1"),
        (make_column_transformer((PCA(1), ["cpu"])), {}, "PCA in a pipeline"),
        (
            make_column_transformer((LOG, ["cpu"]), remainder="passthrough"),
            {"missing": True},
            "not take a missing value in depth",
        ),
        (make_column_transformer((LOG, ["cpu"]), ("passthrough", ["cpu"])), {}, "with and without"),
        (StandardScaler(), {"missing": ["cpus"]}, "no feature 'cpus'"),
    ],
)
def test_what_a_pipeline_cannot_do_is_named(step, options, reason):
    fitted = make_pipeline(clone(step), linear_model.LinearRegression()).fit(COMPLETE, SIGNAL)
    with pytest.raises(LakemlError, match=reason):
        lakeml.quantize(fitted, COMPLETE, **options)


def test_a_missing_value_that_a_model_cannot_take_is_refused():
    indicated = make_pipeline(SimpleImputer(add_indicator=True), linear_model.LinearRegression())
    with pytest.raises(LakemlError, match="add_indicator"):
        lakeml.quantize(indicated.fit(ROWS, SIGNAL), ROWS)
    with pytest.raises(LakemlError, match="depth is missing or infinite in row"):
        lakeml.quantize(ensemble.GradientBoostingRegressor().fit(COMPLETE[:9], SIGNAL[:9]), ROWS)


@pytest.mark.parametrize("kind", ["tree", "network"])
def test_training_and_evaluation_keep_the_rows_that_a_hook_would_predict_on(kind):
    rows = table(0)[0][["depth", "cpu", "share"]]
    trace = rows.assign(label=(rows.depth.fillna(9) > 2) * 1, ts_ns=range(len(rows)))
    data = lakeml.dataset(trace, features=list(rows), label="label", may_be_missing=["depth"])
    assert len(data.train) + len(data.validation) + len(data.test) == rows.share.notna().sum()
    model = train(data, ModelConfig(kind=kind, hidden=[4], max_epochs=2), QuantizeConfig(), 0)
    assert model.may_be_missing == task_of(model, [], None).may_be_missing == ["depth"]
    scores = {name: score_split(data, it) for name, it in fit_baselines(data, 0).items()}
    assert scores["tree"]["accuracy"] == 1 > scores["logistic"]["accuracy"]
    if kind == "tree":
        assert score_split(data, model)["accuracy"] == 1
    else:
        filled = data.test.x.fillna(data.train.x.depth.quantile(0.5, interpolation="higher"))
        assert np.array_equal(model.scores(data.test.x), model.scores(filled))
