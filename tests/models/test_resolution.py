"""Small features, small answers and late fractions are reproduced by the engine, or refused."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch import nn

import lakeml
from lakeml import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.agreement import matches

NORMAL = np.random.default_rng(0).normal(size=(2000, 2))
UNIFORM = np.random.default_rng(1).random((2000, 2))
COUNTS = np.random.default_rng(2).integers(0, 1000, (2000, 2))
SPARSE = np.where(COUNTS[:, 0] > 930, 1.0 + COUNTS[:, 1] // 250, 0)


def engine(model, rows):
    """Return the C engine's decisions, for which no float model stands in."""
    decisions = model.engine.infer(model.fixed_point(rows))[:, 0]
    return decisions * model.parts.score_unit if model.head == "regression" else decisions


def nearly_constant(scale, varying, *steps):
    live = np.abs(NORMAL) * [scale, 1]
    pipeline = make_pipeline(*steps, StandardScaler(), LogisticRegression())
    pipeline.fit(live, np.abs(NORMAL) @ [1, -1] > 0)
    rows = live.copy()
    rows[varying:, 0] = 0
    return pipeline, rows, live


@pytest.mark.parametrize("varying", [0, 10])
@pytest.mark.parametrize("scale", [1e-13, 1e-7, 1, 1e7])
def test_a_constant_feature_is_resolved_as_finely_as_its_weight_needs(scale, varying):
    pipeline, rows, live = nearly_constant(scale, varying)
    model = lakeml.quantize(pipeline, rows)
    assert np.array_equal(engine(model, live), pipeline.predict(live))
    assert model.out_of_range(live).x0.mean() > 0.99


@pytest.mark.parametrize(("scale", "steps"), [(1e-20, []), (1e-7, [FunctionTransformer(np.log1p)])])
def test_a_constant_feature_that_the_engine_cannot_resolve_is_refused(scale, steps):
    pipeline, rows, _ = nearly_constant(scale, 0, *steps)
    with pytest.raises(LakemlError, match="feature x0 is constant"):
        lakeml.quantize(pipeline, rows)


@pytest.mark.parametrize(
    ("usual", "outliers"), [(SPARSE, 1), (SPARSE, 170), (SPARSE + 7, 1), (SPARSE * 0 + 5, 1)]
)
def test_an_outlier_does_not_excuse_the_loss_of_small_answers(usual, outliers):
    y = usual.copy()
    y[np.flatnonzero(SPARSE == 0)[:outliers]] = 1e10
    with pytest.raises(LakemlError, match="clip the target's outliers"):
        lakeml.quantize(DecisionTreeRegressor().fit(COUNTS, y), COUNTS)


def test_an_outlier_among_few_rows_sets_no_tolerance():
    expected = np.array([1, 2, 3, 4, 1e10])
    assert matches(Head.REGRESSION, expected + 1, expected).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("y", [SPARSE, SPARSE + 100, 1e12 + 1000 * COUNTS[:, 0]])
@pytest.mark.parametrize(
    "trees",
    [DecisionTreeRegressor(), RandomForestRegressor(5), GradientBoostingRegressor(n_estimators=30)],
)
def test_trees_reproduce_sparse_answers_and_large_offsets(trees, y):
    model = lakeml.quantize(trees.fit(COUNTS, y), COUNTS)
    assert np.abs(engine(model, COUNTS) - trees.predict(COUNTS)).max() < 1e-5 * np.ptp(y)


@pytest.mark.parametrize("offset", [1.7e9, 1.7e12, -1e15])
def test_an_offset_does_not_excuse_coarse_answers(offset):
    y = offset + COUNTS @ [1, -0.37]
    estimator = LinearRegression().fit(COUNTS, y)
    try:
        model = lakeml.quantize(estimator, COUNTS)
    except LakemlError as error:
        assert "no precision agrees" in str(error) and abs(offset) > 1e10
    else:
        assert np.quantile(np.abs(engine(model, COUNTS) - y), 0.999) < 0.01 * np.ptp(y)


def test_rounding_errors_are_not_taken_for_a_spread():
    expected = np.where(SPARSE > 0, SPARSE, 0.002 + UNIFORM[:, 0] * 1e-15)
    assert matches(Head.REGRESSION, expected + 1e-8, expected, is_exact=True).all()
    assert not matches(Head.REGRESSION, expected + 1e-3, expected, is_exact=True).any()


def test_answers_may_miss_by_the_rounding_of_their_own_type():
    expected = 2.0**20 + np.arange(16) / 8
    assert matches(Head.REGRESSION, expected + 0.25, expected.astype(np.float32)).all()
    assert not matches(Head.REGRESSION, expected + 0.25, expected).any()


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("size", [1, 10**7])
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(), LogisticRegression()])
def test_fractions_in_validation_reach_the_engine(estimator, size, dtype):
    rows, fractions = (UNIFORM.round() * size).astype(dtype), UNIFORM * size
    pipeline = make_pipeline(StandardScaler(), estimator).fit(fractions, UNIFORM.sum(axis=1) > 0.9)
    model = lakeml.quantize(pipeline, rows, validation=fractions)
    assert np.mean(engine(model, fractions) == pipeline.predict(fractions)) >= 0.998
    assert not model.out_of_range(fractions).any(axis=None)


def test_the_agreement_is_that_of_the_engine():
    estimator, far = LogisticRegression().fit(NORMAL, NORMAL @ [1, -2] > 0), NORMAL * 1e14
    model = lakeml.quantize(estimator, NORMAL, validation=far, precision="int16")
    both = np.vstack([NORMAL, far])
    share = np.mean(engine(model, both) == estimator.predict(both))
    assert model.provenance["quantization"]["agreement"]["int16"] == share < 0.99


def test_rows_that_the_engine_cannot_answer_are_counted(capsys):
    rows = COUNTS.copy()
    rows[:3, 0] = 2**62
    lakeml.quantize(LinearRegression().fit(COUNTS, COUNTS.sum(axis=1)), rows)
    assert "The engine cannot answer 3 of the rows" in capsys.readouterr().err


class Log1p(nn.Module):
    def forward(self, x):
        return torch.log1p(x)


@pytest.mark.parametrize("library", ["scikit-learn", "torch"])
def test_log1p_of_a_negative_value_is_an_error(library, tmp_path):
    if library == "torch":
        original = nn.Sequential(Log1p(), nn.Linear(2, 1))
    else:
        original = make_pipeline(FunctionTransformer(np.log1p), LogisticRegression())
        original.fit(UNIFORM, UNIFORM.sum(axis=1) > 1)
    lakeml.quantize(original, UNIFORM).save(tmp_path / "m.safetensors")
    model, negative = lakeml.load_model(tmp_path / "m.safetensors"), [[0.5, -0.5]]
    for answer in (model.predict, model.scores):
        with pytest.raises(LakemlError, match=r"feature x1 has the negative value -0\.5"):
            answer(negative)
    with pytest.raises(LakemlError, match="negative value"):
        lakeml.quantize(original, UNIFORM, validation=negative)
    assert model.out_of_range(negative).x1.all()


def test_the_signed_logarithm_takes_negative_values():
    module = nn.Sequential(lakeml.LogInput(), nn.Linear(2, 1))
    expected = module(torch.tensor(-UNIFORM).float()).detach().numpy()
    assert np.allclose(lakeml.quantize(module, UNIFORM).scores(-UNIFORM), expected, atol=1e-3)
