"""Every kind of model that quantize() takes, against the user's own."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import ensemble, linear_model, neighbors, neural_network, preprocessing, svm, tree
from sklearn.base import is_regressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn.utils import prune

import lakeml
from lakeml import LakemlError
from lakeml.models import reference

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(2000, 6))
STEPS = RNG.normal(size=(1500, 5, 3))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def outputs(module, rows):
    with torch.no_grad():
        return module.eval()(torch.tensor(rows).float()).reshape(len(rows), -1).numpy()


def saved(model, folder, rows):
    """The model after a trip through its file, checked against the NumPy reference."""
    model.save(folder / "m.safetensors")
    model = lakeml.load_model(folder / "m.safetensors")
    fixed = model.fixed_point(rows)
    assert np.array_equal(model.engine.infer(fixed), reference.evaluate(model.parts.integer, fixed))
    return model


def with_batch_norm():
    module = nn.Sequential(
        *(nn.BatchNorm1d(6), nn.Linear(6, 40), nn.BatchNorm1d(40), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.BatchNorm1d(40, affine=False), nn.Linear(40, 3)),
    )
    nn.init.normal_(module[2].weight)
    module(3 * torch.randn(500, 6) + 1)
    return module


class Sequence(nn.Module):
    def __init__(self, read, width=8, **options):
        super().__init__()
        self.lstm = nn.LSTM(3, 8, **{"batch_first": True} | options)
        self.last = nn.Linear(width, 2)
        self.read = read

    def forward(self, x):
        return self.last(self.read(self.lstm, x))


def from_zeros(lstm, x):
    zeros = torch.zeros(2, x.size(0), 8).to(x.device)
    return lstm(x, (zeros, zeros))[0][:, -1, :]


NETWORKS = {
    "sigmoid": (lambda: nn.Sequential(nn.Linear(6, 15), nn.Sigmoid(), nn.Linear(15, 4)), ROWS),
    "tanh": (lambda: nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 1), nn.Tanh()), ROWS),
    "batch norm": (with_batch_norm, ROWS),
    "log": (lambda: nn.Sequential(lakeml.LogInput([0, 2]), nn.Linear(6, 2)), ROWS * 100),
    "last step": (lambda: Sequence(lambda lstm, x: lstm(x)[0][:, -1]), STEPS),
    "final state": (lambda: Sequence(lambda lstm, x: lstm(x)[1][0][-1], num_layers=2), STEPS),
    "all steps": (lambda: Sequence(lambda lstm, x: lstm(x)[0].flatten(1), 40), STEPS),
    "zeros": (lambda: Sequence(from_zeros, num_layers=2, bias=False), STEPS),
    "time first": (
        lambda: Sequence(
            lambda lstm, x: lstm(x.view(-1, 5, 3).transpose(0, 1) / 2)[0][-1], batch_first=False
        ),
        STEPS.reshape(-1, 15),
    ),
}


@pytest.mark.parametrize(("precision", "bound"), [("int8", 0.06), ("int16", 0.003)])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_keeps_its_scores(name, precision, bound, tmp_path):
    make, rows = NETWORKS[name]
    expected = outputs(module := make(), rows)
    model = saved(lakeml.quantize(module, rows, precision=precision), tmp_path, rows)
    # An LSTM's levels span -1 to 1, however little of that an untrained one uses.
    span = max(np.ptp(expected, axis=0).max(), 0.25)
    assert np.abs(model.scores(rows) - expected).max() < bound * span
    flat = rows.reshape(len(rows), -1)
    assert np.allclose(outputs(model.to_torch(), flat), expected, atol=1e-4)
    assert lakeml.quantize(model.to_torch(), flat, precision=precision).predict(flat).shape == (
        len(rows),
    )


def test_a_regression_keeps_its_final_sigmoid():
    module = nn.Sequential(nn.Linear(6, 1), nn.Sigmoid())
    model = lakeml.quantize(module, ROWS, head="regression")
    assert np.abs(model.predict(ROWS) - outputs(module, ROWS)[:, 0]).max() < 0.01


def test_auto_takes_the_cheapest_that_agrees_and_says_so(capsys):
    module = nn.Linear(6, 1)
    assert lakeml.quantize(module, RNG.integers(0, 2, (2000, 6))).precision == "int8"
    assert "Chose int8" in capsys.readouterr().err
    heavy = ROWS * np.where(RNG.random((2000, 1)) < 0.01, 8, 1)
    assert lakeml.quantize(module, heavy).precision == "int16"
    assert re.search(r"Chose int16: it agrees .* int8 reached", capsys.readouterr().err)


def test_nanoseconds_over_nine_decades_survive_with_or_without_the_logarithm():
    latency = np.round(10 ** RNG.uniform(1, 10, (5000, 1))).astype(np.int64)
    slow = latency[:, 0] > 3000

    def above(threshold):
        layer = nn.Linear(1, 1)
        layer.load_state_dict({"weight": torch.ones(1, 1), "bias": -torch.tensor([threshold])})
        return layer

    assert np.array_equal(lakeml.quantize(above(3000.5), latency).predict(latency), slow)
    logged = nn.Sequential(lakeml.LogInput(), above(np.log1p(3000.5)))
    model = lakeml.quantize(logged, latency, precision="int16")
    assert (model.predict(latency) == slow).mean() >= 0.999


def test_aware_training_recovers_what_rounding_lost():
    module = nn.Sequential(
        nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1)
    )
    rows = ROWS * np.where(np.arange(2000)[:, None] < 100, 10, 1)
    expected = outputs(module, rows)[:, 0]

    def error(targets, **options):
        model = lakeml.quantize(module, rows, precision="int8", head="regression", **options)
        return np.mean((model.predict(rows) - targets) ** 2)

    assert error(expected, aware_epochs=10) < error(expected)
    labels = expected + 0.05
    assert error(labels, aware_epochs=10, labels=labels) < 0.8 * error(labels)


@pytest.mark.parametrize(
    ("module", "rows", "reason"),
    [
        (nn.Sequential(nn.GRU(3, 4)), STEPS, "several results"),
        (nn.Sequential(nn.RNN(3, 4)), STEPS, "RNN: use a whole LSTM or GRU"),
        (nn.Sequential(nn.Linear(6, 4), nn.GroupNorm(2, 4)), ROWS, "GroupNorm: use LayerNorm"),
        (nn.Sequential(nn.Linear(6, 4), lakeml.LogInput()), ROWS, "take it first"),
        (nn.Sequential(nn.Softmax(1), nn.Linear(6, 1)), ROWS, "softmax before the last layer"),
        (Sequence(lambda lstm, x: lstm(x)[0][:, -1], 4, proj_size=4), STEPS, "projected"),
        (Sequence(lambda lstm, x: lstm(x)[1][1][0]), STEPS, "cell"),
        (
            neighbors.KNeighborsClassifier().fit(ROWS, ROWS[:, 0] > 0),
            ROWS,
            "KNeighborsClassifier: use",
        ),
        (tree.DecisionTreeClassifier(), ROWS, "fit it first"),
        (linear_model.PoissonRegressor().fit(ROWS, ROWS[:, 0] ** 2), ROWS, "default loss"),
        (tree.DecisionTreeRegressor().fit(ROWS, ROWS[:, :2]), ROWS, "several targets"),
    ],
)
def test_what_cannot_be_quantized_is_named(module, rows, reason):
    with pytest.raises(LakemlError, match=reason):
        lakeml.quantize(module, rows)


def test_a_pruned_network_is_taken():
    module = prune.l1_unstructured(nn.Linear(6, 2), "weight", 0.5)
    model = lakeml.quantize(module, ROWS, precision="int16")
    assert np.abs(model.scores(ROWS) - outputs(module, ROWS)).max() < 0.01


def test_misleading_results_get_a_warning(capsys):
    search = GridSearchCV(linear_model.LogisticRegression(), {"C": [1]})
    lakeml.quantize(search.fit(ROWS, np.where(ROWS[:, 0] > 0, 1, -1)), ROWS)
    assert "classes [-1, 1]" in capsys.readouterr().err
    positive = nn.Linear(6, 1)
    positive.bias.data += 100
    lakeml.quantize(positive, ROWS)
    assert "decides every row alike" in capsys.readouterr().err
    with pytest.raises(LakemlError, match="keep that order"):
        lakeml.quantize(linear_model.Ridge().fit(FRAME, SIGNAL), FRAME, list(FRAME)[::-1])
    clipped = make_pipeline(preprocessing.MinMaxScaler(clip=True), linear_model.Ridge())
    with pytest.raises(LakemlError, match="clip=False"):
        lakeml.quantize(clipped.fit(FRAME, SIGNAL), FRAME)


def test_a_hook_that_changes_the_result_is_noticed():
    module = nn.Sequential(nn.Linear(6, 2))
    module[0].register_forward_hook(lambda *call: call[-1].abs())
    with pytest.raises(LakemlError, match="hooks"):
        lakeml.quantize(module, ROWS)


FRAME = pd.DataFrame(
    {"ns": np.round(10 ** RNG.uniform(2, 12, 3000)).astype(np.int64), "share": RNG.random(3000)}
).assign(count=RNG.integers(0, 20, 3000))
SIGNAL = np.log10(FRAME.ns) / 10 + FRAME.share + FRAME["count"] / 20 + RNG.normal(0, 0.1, 3000)


def logged(estimator):
    log = preprocessing.FunctionTransformer(np.log1p)
    return make_pipeline(log, preprocessing.StandardScaler(), estimator)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("estimator", "share"),
    [
        (tree.DecisionTreeClassifier(), 1),
        (tree.DecisionTreeRegressor(), 1),
        (ensemble.RandomForestClassifier(10), 1),
        (ensemble.RandomForestRegressor(5), 1),
        (ensemble.ExtraTreesClassifier(7), 1),
        (ensemble.GradientBoostingClassifier(n_estimators=15), 1),
        (ensemble.GradientBoostingRegressor(n_estimators=15), 1),
        (ensemble.HistGradientBoostingClassifier(max_iter=15), 1),
        (ensemble.HistGradientBoostingRegressor(max_iter=15), 1),
        (logged(tree.DecisionTreeClassifier(max_depth=6)), 1),
        (logged(linear_model.LogisticRegression()), 0.995),
        (logged(svm.LinearSVC()), 0.995),
        (logged(linear_model.Ridge()), 0.995),
        (logged(neural_network.MLPClassifier(8, "tanh", learning_rate_init=0.05)), 0.995),
    ],
    ids=lambda step: type(step[-1] if hasattr(step, "steps") else step).__name__,
)
def test_an_estimator_keeps_its_answers_on_unseen_rows(estimator, share, classes, tmp_path):
    y = SIGNAL if is_regressor(estimator) else pd.qcut(SIGNAL, classes, labels=False)
    np.random.seed(0)
    estimator.fit(FRAME[:2000], y[:2000])
    unseen = FRAME[2000:]
    model = saved(
        lakeml.quantize(estimator, FRAME[:2000][["count", "share", "ns"]]), tmp_path, unseen
    )
    tolerance = 1e-6 if share == 1 else 0.03
    assert model.features == list(FRAME)
    assert (np.abs(model.predict(unseen) - estimator.predict(unseen)) < tolerance).mean() >= share
