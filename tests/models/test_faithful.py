"""A model decides as the user's own object does, or quantize() refuses."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from sklearn import ensemble, linear_model, neural_network, preprocessing, svm, tree
from sklearn.base import is_regressor
from sklearn.pipeline import make_pipeline
from torch import nn

import lakeml
from lakeml import LakemlError
from lakeml.models.agreement import percent

TREES = {
    "tree": lambda: tree.DecisionTreeClassifier(),
    "tree regressor": lambda: tree.DecisionTreeRegressor(max_depth=6),
    "forest": lambda: ensemble.RandomForestClassifier(4),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(3, min_samples_leaf=3),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=4, learning_rate=0.5),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=4, learning_rate=0.5),
    "histogram regressor": lambda: ensemble.HistGradientBoostingRegressor(max_iter=4),
}
NETWORKS = {
    "logistic": lambda: linear_model.LogisticRegression(C=100, max_iter=30),
    "ridge": lambda: linear_model.RidgeClassifier(class_weight="balanced"),
    "linear regressor": lambda: linear_model.LinearRegression(),
    "relu": lambda: neural_network.MLPClassifier([6, 4], solver="lbfgs", max_iter=15),
    "tanh": lambda: neural_network.MLPClassifier([5], "tanh", solver="lbfgs", max_iter=15),
    "relu regressor": lambda: neural_network.MLPRegressor(
        hidden_layer_sizes=[5], solver="lbfgs", max_iter=15
    ),
}
STEPS = {
    "log": lambda: preprocessing.FunctionTransformer(np.log1p),
    "standard": preprocessing.StandardScaler,
    "min-max": preprocessing.MinMaxScaler,
    "max-abs": preprocessing.MaxAbsScaler,
    "robust": preprocessing.RobustScaler,
}
DTYPES = ["bool", "uint8", "int16", "int32", "int64", "uint64", "float32", "float64"]


def typed(values, dtype):
    if dtype == "bool":
        return values > np.median(values)
    if dtype.startswith("float"):
        return values.astype(dtype)
    return np.minimum(values, min(np.iinfo(dtype).max, 2**62)).astype(dtype)


def table(rng, dtypes, size, count=1500):
    values = rng.lognormal(0, 1, (len(dtypes), count))
    x = pd.DataFrame({f"f{i}": typed(values[i] * size, dtype) for i, dtype in enumerate(dtypes)})
    return x, np.log(values).sum(axis=0) + rng.normal(0, 0.3, count)


def lowest_agreement(estimator, actual, expected):
    """Worked out here, and not by the code under test."""
    if is_regressor(estimator):
        distance = np.abs(expected - np.median(expected))
        spread = np.ptp(np.percentile(expected, [10, 90]))
        spread = spread or (
            np.median(distance[distance > 0]) if distance.any() else abs(expected[0])
        )
        allowed = 0.01 * spread + 1e-5 * distance + 4 * np.spacing(np.abs(expected))
        return np.mean(np.abs(actual - expected) <= allowed)
    return min(
        np.sum((actual == c) & (expected == c)) / max(np.sum(actual == c), np.sum(expected == c))
        for c in np.union1d(actual, expected)
    )


@settings(max_examples=80, derandomize=True)
@given(
    kind=st.sampled_from([*TREES, *NETWORKS]),
    log=st.booleans(),
    scalers=st.lists(st.sampled_from(list(STEPS)[1:]), max_size=2),
    dtypes=st.lists(st.sampled_from(DTYPES), min_size=1, max_size=4),
    size=st.sampled_from([1e-3, 3, 1e4, 1e9, 1e16]),
    shares=st.sampled_from([[0.5], [0.95], [0.997], [0.3, 0.6], [0.01, 0.99]]),
    outlier=st.booleans(),
    growth=st.sampled_from([0.01, 10, 100]),
    seed=st.integers(0, 2**16),
)
@example("histogram", True, ["standard"], ["uint8", "float32"], 3, [0.5], False, 10, 0)
@example("tree", False, [], ["int64"], 1e16, [0.5], True, 10, 0)
def test_a_model_decides_as_its_estimator_does(
    kind, log, scalers, dtypes, size, shares, outlier, growth, seed
):
    rng = np.random.default_rng(seed)
    x, signal = table(rng, dtypes, size)
    estimator = make_pipeline(
        *(STEPS[name]() for name in ["log"] * log + scalers), (TREES | NETWORKS)[kind]()
    )
    y = signal if is_regressor(estimator) else np.digitize(signal, np.quantile(signal, shares))
    if outlier:
        x.iloc[-1, 0] = typed(np.array([0, 1e18]), dtypes[0])[1]
    far = table(rng, dtypes, size * growth)[0]
    np.random.seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            estimator.fit(x[:-1], y[:-1])
            expected, expected_far = estimator.predict(x), estimator.predict(far)
        except ValueError:  # Some of these tables overflow scikit-learn's 16-bit floats.
            assume(False)
        try:
            model = lakeml.quantize(estimator, x)
        except LakemlError as error:
            # Only tied votes, leaves that have diverged, and arithmetic in 16 or 32 bits excuse it.
            is_coarse = bool({"bool", "uint8", "int16", "float32"} & set(dtypes))
            excused = {"forest": "tied votes", "extra trees": "tied votes"}
            excused |= dict.fromkeys(["boosting", "histogram"], "the leaves' values")
            excused |= dict.fromkeys(NETWORKS if is_coarse else [], "64 bits")
            assert kind in excused and excused[kind] in str(error), error
            return

    actual = model.predict(x)
    assert lowest_agreement(estimator, actual, expected) >= 0.999
    if not is_regressor(estimator):
        recorded = model.provenance["quantization"]["agreement"][model.precision]
        assert recorded == pytest.approx(np.mean(actual == expected))

    # Rows that quantize() never saw: trees are exact on all, and networks outside their range.
    judged = model.out_of_range(far).any(axis=1).to_numpy() | (kind in TREES)
    allowed = 1e-6 if kind in TREES else 0.01
    allowed *= np.maximum(np.abs(expected).max(), np.abs(expected_far)) * is_regressor(estimator)
    differing = (np.abs(model.predict(far) - expected_far) > allowed) & judged
    # The original itself rounds: a vote may be tied, and a narrow type has few digits.
    assert differing.sum() <= (0 if kind in TREES and kind != "extra trees" else 3)


RNG = np.random.default_rng(0)
PAIRS = pd.DataFrame(RNG.integers(0, 1000, (4000, 2)), columns=["a", "b"])


def rule(weights, bias, dtype=torch.float64):
    layer = nn.Linear(len(weights), 1, dtype=dtype)
    layer.weight.data[0] = torch.tensor(weights, dtype=dtype)
    layer.bias.data[0] = bias
    return layer


def test_a_rare_class_is_kept_although_the_other_rows_agree(capsys):
    rows = np.round(RNG.lognormal(8, 0.5, (30_000, 1)))
    expected = rows[:, 0] < (limit := np.sort(rows[:, 0])[9] + 0.5)
    model = lakeml.quantize(rule([-1], limit), rows)
    nearby = np.arange(limit - 50.5, limit + 50)[:, None]
    assert np.array_equal(model.predict(rows), expected)
    assert np.array_equal(model.predict(nearby), nearby[:, 0] < limit)
    assert "Chose mixed: it agrees with the original on 100.00% of 30,000 rows" in (
        capsys.readouterr().err
    )


def test_an_explicit_precision_is_honoured_and_says_what_it_loses(capsys):
    model = lakeml.quantize(rule([1, -1], -0.5), PAIRS[:1000], precision="int8", validation=PAIRS)
    both = pd.concat([PAIRS[:1000], PAIRS])
    differing = np.sum(model.predict(both) != (both.a > both.b))
    assert model.precision == "int8" and differing > 0
    assert f"of 5,000 rows ({differing} differ)" in capsys.readouterr().err
    assert model.provenance["quantization"]["agreement"] == {"int8": (5000 - differing) / 5000}


def test_a_share_is_never_rounded_up_to_all_rows():
    assert [percent(share) for share in (0.999999, 1, 0.29)] == ["99.99%", "100.00%", "29.00%"]


def test_a_regression_that_needs_32_bits_gets_them():
    # The answer is the small difference of two features that span a wide range.
    start = RNG.integers(0, 10**7, 3000)
    rows = np.column_stack([start, start + RNG.integers(0, 1000, 3000)])
    model = lakeml.quantize(rule([-1, 1], 0), rows, head="regression")
    assert model.precision == "int32"
    assert np.abs(model.predict(rows) - np.diff(rows)[:, 0]).max() < 1


def test_auto_refuses_when_no_precision_agrees():
    # In 32 bits the module cannot tell the closest of these timestamps apart.
    rows = 2**40 + RNG.integers(0, 2**25, (4000, 2))
    with pytest.raises(LakemlError, match=r"no precision agrees.*The widest, int32"):
        lakeml.quantize(rule([1, -1], 0, torch.float32), rows)


def test_a_row_that_a_hook_changes_is_noticed_wherever_it_is():
    module = rule([1, 0], -2000)
    module.register_forward_hook(lambda _, x, y: torch.where(x[0][:, 1:] < 0, -y, y))
    rows = PAIRS.copy()
    rows.loc[1, "b"] = -1
    with pytest.raises(LakemlError, match=r"no precision agrees.*keeps 0 of 1 rows"):
        lakeml.quantize(module, rows)


@pytest.mark.parametrize("outlier", [2**32 - 1, 2**63 - 1, -(2**40)])
@pytest.mark.parametrize("others", [PAIRS, PAIRS.assign(b=500)], ids=["varying", "constant"])
def test_an_outlier_costs_the_other_rows_nothing(others, outlier):
    rows = others.copy()
    rows.loc[7, "b"] = outlier
    model = lakeml.quantize(rule([1, -1], -0.5), rows, precision="int16")
    assert np.array_equal(model.predict(rows), rows.a > rows.b)
    assert list(np.flatnonzero(model.out_of_range(rows).b)) == [7]


@pytest.mark.parametrize("precision", ["int8", "int16", "mixed", "int32"])
def test_rows_out_of_range_get_the_float_decision(precision):
    model = lakeml.quantize(rule([1, -1], 0), PAIRS.assign(b=500), precision=precision)
    for rows in (PAIRS[PAIRS.b != 500], PAIRS * 10 + 1000, PAIRS * -(10**12) - 1, PAIRS / 1001):
        assert np.array_equal(model.predict(rows), rows.a > rows.b)


@pytest.mark.parametrize("original", [rule([1, -1], 0), tree.DecisionTreeClassifier()])
def test_the_features_out_of_range_are_named(original):
    if not isinstance(original, nn.Module):
        original.fit(PAIRS, PAIRS.a > PAIRS.b)
    rows = pd.DataFrame({"b": [0, 999, 5, -1, 5], "a": [0, 999, 1000, 5, 2.5]}, list("vwxyz"))
    expected = pd.DataFrame({"a": [0, 0, 1, 0, 1], "b": [0, 0, 0, 1, 0]}, list("vwxyz"))
    actual = lakeml.quantize(original, PAIRS).out_of_range(rows)
    pd.testing.assert_frame_equal(actual, expected.astype(bool))


def test_trees_compare_large_integers_as_the_estimator_does():
    rows = pd.DataFrame({"address": 2**60 + np.arange(40) * 2**38})
    for estimator in (
        tree.DecisionTreeClassifier(),
        ensemble.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=1),
    ):
        model = lakeml.quantize(estimator.fit(rows, np.arange(40) >= 20), rows)
        split = model.parts.integer.layers[0].threshold[0]
        edge = pd.DataFrame({"address": [split, split + 1]})
        assert model.predict(edge).tolist() == estimator.predict(edge).tolist() == [0, 1]


def test_a_single_class_is_the_first():
    estimator = ensemble.RandomForestClassifier(2).fit(PAIRS, np.zeros(len(PAIRS), int))
    assert not lakeml.quantize(estimator, PAIRS).predict(PAIRS).any()


FEW = PAIRS[:200] / 100
CLASSES, NUMBERS = (FEW.a // 3.4).astype(int), FEW.a + 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "rows", "y", "reason"),
    [
        (
            ensemble.GradientBoostingClassifier(
                n_estimators=2, init=linear_model.LogisticRegression()
            ),
            FEW,
            CLASSES,
            "init=LogisticRegression",
        ),
        (ensemble.HistGradientBoostingRegressor("gamma", max_iter=2), FEW, NUMBERS, "loss='gamma'"),
        (
            ensemble.HistGradientBoostingClassifier(max_iter=2, categorical_features=["b"]),
            FEW.round() + 0.5,
            CLASSES,
            "the category '0.5'",
        ),
        (neural_network.MLPRegressor("poisson", max_iter=2), FEW, NUMBERS, "loss='poisson'"),
        (linear_model.TweedieRegressor(power=1), FEW, NUMBERS, "link='log'"),
        (svm.SVC(), FEW, CLASSES > 0, "kernel='rbf'"),
        (svm.SVC(kernel="linear"), FEW, CLASSES, "one-versus-one"),
        (linear_model.SGDOneClassSVM(), FEW, None, "SGDOneClassSVM: use a classifier"),
        (make_pipeline(STEPS["log"](), linear_model.Ridge()), FEW - 0.9, NUMBERS, "negative"),
        (
            tree.DecisionTreeClassifier(),
            PAIRS[:200].astype("uint64") * 2**45 + 2**63,
            CLASSES,
            "feature a reaches .* signed 64-bit",
        ),
    ],
)
def test_a_setting_that_cannot_be_reproduced_is_refused_by_name(estimator, rows, y, reason):
    with pytest.raises(LakemlError, match=reason):
        lakeml.quantize(estimator.fit(rows, y), rows, precision="int16")


@pytest.mark.parametrize("base", [linear_model.RidgeClassifier, tree.DecisionTreeClassifier])
def test_a_misread_estimator_is_refused_for_a_single_row(base):
    class Overruling(base):
        def predict(self, x):
            return super().predict(x) ^ (x.b.to_numpy() < 0)

    rows = PAIRS.copy()
    rows.loc[1] = 900, -1
    with pytest.raises(LakemlError, match=r"predict\(\) is"):
        lakeml.quantize(Overruling().fit(PAIRS, PAIRS.a > 500), rows, precision="int16")
