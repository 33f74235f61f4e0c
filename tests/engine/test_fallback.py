"""What the engine does, and reports, for rows that its quantized layers cannot answer."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import lakeml
from lakeml import LakemlError
from lakeml.engine._native import ffi, lib
from lakeml.engine.net import Net, Outcome, paths
from lakeml.kernel import abi
from lakeml.models import reference, store
from support import cases, random_net, with_fallback

V1 = Path(__file__).parents[1] / "compat/v1"
ROWS = np.random.default_rng(0).integers(0, 100, (500, 6))
INSIDE, OUTSIDE = ROWS[:1], ROWS[:1] * [1, 1, -1, 1, 1, 1] - [0, 0, 1, 0, 0, 0]


def outcome(net, rows):
    return net.run(rows)[1] & ~Outcome.RAN_VECTOR


@settings(max_examples=30)
@given(cases())
def test_every_path_reports_the_rows_and_features_out_of_range(case):
    net, rows, _ = case
    expected = reference.out_of_range(net.inputs, rows)
    if net.fills:
        expected &= ~((rows == abi.MISSING) & net.fills.is_taken)
    for path in paths():
        loaded = Net(net.image(), path)
        expected &= loaded.has_range
        inside = rows[~expected.any(axis=1)]
        assert Outcome.OUT_OF_RANGE not in outcome(loaded, inside)
        for row, outside in zip(rows[:8], expected, strict=False):
            for batch in (row[None], np.vstack([inside, row])):
                assert (Outcome.OUT_OF_RANGE in outcome(loaded, batch)) == outside.any()
    view = ffi.addressof(loaded.handle, "net")
    actual = [lib.lakeml_is_out_of_range(view, *pair) for pair in enumerate(rows[-1].tolist())]
    assert actual == expected[-1].tolist()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(2, 5, 2, batch_first=True), nn.Linear(5, 3)

    def forward(self, x):
        return self.out(self.lstm(x.reshape(-1, 3, 2) / 50)[0][:, -1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(6, 9), nn.ReLU(), nn.Linear(9, 3)),
        lambda: nn.Sequential(
            *(lakeml.LogInput([0, 1, 2, 3, 4, 5]), nn.Linear(6, 9), nn.Tanh()),
            *(nn.Linear(9, 9), nn.Sigmoid(), nn.Linear(9, 3)),
        ),
        Recurrent,
    ],
    ids=["relu", "curves", "lstm"],
)
def test_the_fallback_is_the_float_network_to_six_digits(make):
    torch.manual_seed(0)
    module = make().double()
    model = lakeml.quantize(module, ROWS, precision="int16")
    for rows in (ROWS + 100, -1 - ROWS, ROWS * 10**3 + 100):
        expected = module(torch.tensor(rows).double()).detach().numpy()
        answers = model.engine.infer(rows)
        error = np.abs(answers[:, 1:] * model.parts.score_unit - expected)
        assert (error.max(axis=1) < 1e-6 * np.maximum(np.abs(expected).max(axis=1), 1)).all()
        assert np.array_equal(answers[:, 0], expected.argmax(axis=1))
    farthest = ROWS * 10**15 + 100
    expected = module(torch.tensor(farthest).double()).detach().numpy()
    assert np.array_equal(model.engine.infer(farthest)[:, 0], expected.argmax(axis=1))
    assert np.allclose(model.scores(farthest), expected, atol=1e-6 * np.abs(expected).max())


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 9), nn.ReLU(), nn.Linear(9, 2))


def test_a_slot_that_cannot_afford_the_fallback_learns_so(module):
    model = lakeml.quantize(module, ROWS, precision="int16")
    assert outcome(model.engine, OUTSIDE) == Outcome.OUT_OF_RANGE
    tight = Net(model.image, max_cost=model.engine.cost)
    assert not outcome(tight, INSIDE)
    assert outcome(tight, OUTSIDE) == Outcome.OUT_OF_RANGE | Outcome.UNRELIABLE


def test_a_model_that_always_takes_the_fallback_pays_for_it(module):
    cheap, wide = (lakeml.quantize(module, ROWS, precision=name) for name in ("int16", "int32"))
    with pytest.raises(LakemlError, match="costs too much"):
        Net(wide.image, max_cost=4 * cheap.engine.cost)


def test_a_feature_without_weights_needs_no_fallback():
    layer = nn.Linear(6, 1)
    layer.weight.data[0, 2] = 0
    model = lakeml.quantize(layer, ROWS, precision="int16")
    tight = Net(model.image, max_cost=model.engine.cost)
    assert outcome(tight, OUTSIDE) == Outcome.OUT_OF_RANGE
    assert np.array_equal(tight.infer(OUTSIDE), tight.infer(INSIDE))


def test_trees_report_their_range_and_are_never_unreliable():
    model = lakeml.quantize(DecisionTreeClassifier().fit(ROWS, ROWS[:, 0] > 50), ROWS)
    assert not outcome(model.engine, ROWS)
    assert outcome(model.engine, OUTSIDE) == Outcome.OUT_OF_RANGE


def test_a_network_too_large_for_a_fallback_is_still_right_in_python(module, monkeypatch):
    monkeypatch.setattr(abi, "MAX_IMAGE", 1200)
    model = lakeml.quantize(module, ROWS, precision="int8")
    assert Outcome.UNRELIABLE in outcome(model.engine, OUTSIDE)
    expected = module(torch.tensor(ROWS + 100).float()).detach().numpy()
    assert np.allclose(model.scores(ROWS + 100), expected, atol=1e-3)
    with pytest.raises(LakemlError, match="too large for precision int32"):
        lakeml.quantize(module, ROWS, precision="int32")


def test_format_1_keeps_its_answers_in_range_and_its_file_gains_a_fallback(tmp_path):
    old = store.read(V1 / "network.safetensors").integer
    image, inputs = Net(old.image()), old.inputs
    rows = np.random.default_rng(0).integers(0, [1000, 10 ** inputs.decimals[1]], (500, 2))
    rows = rows[~reference.out_of_range(inputs, rows).any(axis=1)]
    assert len(rows) > 400
    lakeml.load_model(V1 / "network.safetensors").save(tmp_path / "m.safetensors")
    model = lakeml.load_model(tmp_path / "m.safetensors")
    assert model.id == image.id
    assert np.array_equal(model.engine.infer(rows), image.infer(rows))

    far = rows + np.array([0, 10 * inputs.high[1]])
    assert outcome(image, far) == Outcome.OUT_OF_RANGE | Outcome.UNRELIABLE
    expected = model.parts.floating.scores(far / 10.0**inputs.decimals)
    assert np.allclose(model.engine.infer(far)[:, 1:] * model.parts.score_unit, expected, atol=1e-5)
    assert not outcome(lakeml.load_model(V1 / "forest.safetensors").engine, far)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"margin": -1}, "out of range"),
        ({"score_gain": np.int32([1, abi.MAX_EXPONENT + 1])}, "out of range"),
        ({"layers": []}, "size does not match"),
    ],
)
def test_an_inconsistent_fallback_is_refused(change, reason):
    net = with_fallback(random_net(0, [3, 4, 2]), 0)
    net = dataclasses.replace(net, fallback=dataclasses.replace(net.fallback, **change))
    with pytest.raises(LakemlError, match=reason):
        Net(net.image())
