import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import lakeml
from lakeml import LakemlError
from lakeml.engine.net import Net
from lakeml.models import reference
from lakeml.models.arrays import as_fixed


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


ROWS = np.random.default_rng(0).normal(size=(3000, 6))


def float_scores(module, rows):
    with torch.no_grad():
        return module.eval()(torch.tensor(rows).float()).reshape(len(rows), -1).numpy()


def error_of(model, module, rows=ROWS):
    expected = float_scores(module, rows)
    return np.abs(model.scores(rows) - expected).max() / np.ptp(expected)


@pytest.mark.parametrize(("precision", "bound"), [("int8", 0.04), ("int16", 0.001)])
def test_scores_follow_the_float_network(precision, bound):
    module = nn.Sequential(
        nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 9), nn.ReLU(), nn.Linear(9, 3)
    )
    model = lakeml.quantize(module, ROWS, precision=precision)
    assert (model.precision, model.head) == (precision, "multiclass")
    assert error_of(model, module) < bound


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.arange(6.0))
        self.register_buffer("variance", torch.arange(1.0, 7))
        self.a, self.b, self.c = nn.Linear(6, 8, bias=False), nn.Linear(8, 8), nn.Linear(8, 1)

    def forward(self, x):
        x = (x.view(x.size(0), -1) - self.mean) / self.variance.sqrt()
        x = nn.functional.relu(self.b(1 - 2 * self.a(x)))
        return self.c(x * 3).squeeze(-1)


def test_a_users_forward_is_followed_and_the_module_is_left_alone():
    module = Own().train()
    model = lakeml.quantize(module, ROWS, precision="int16")
    assert module.training
    assert error_of(model, module) < 0.001
    assert np.allclose(float_scores(model.to_torch(), ROWS), float_scores(module, ROWS), atol=1e-5)


def test_a_final_sigmoid_decides_at_one_half():
    module = nn.Sequential(nn.Linear(6, 1), nn.Sigmoid())
    decisions = lakeml.quantize(module, ROWS, precision="int16").predict(ROWS)
    assert (decisions == (float_scores(module, ROWS)[:, 0] > 0.5)).mean() > 0.999


def test_features_of_very_different_sizes_survive():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"ts": 10**18 + rng.integers(0, 10**6, 2000), "p": rng.random(2000) * 1e-9}
    )
    module = nn.Linear(2, 1).double()
    module.load_state_dict({"weight": torch.tensor([[2.0**-20, -1e9]]), "bias": torch.zeros(1)})
    module.bias.data[0] = -(10**18) * 2.0**-20
    expected = (frame.ts - 10**18) * 2.0**-20 > frame.p * 1e9
    model = lakeml.quantize(module, frame, precision="int16")
    assert model.features == ["ts", "p"]
    assert (model.predict(frame[["p", "ts"]]) == expected).mean() > 0.995


@settings(max_examples=60)
@given(
    st.lists(st.integers(1, 40), min_size=2, max_size=4),
    st.sampled_from(["int8", "int16"]),
    st.sampled_from([0, 1e-12, 1, 1e15]),
    st.sampled_from([0, 1e-6, 1, 1e6]),
)
def test_any_network_gives_an_image_that_the_engine_accepts(widths, precision, size, gain):
    layers = [x for a, b in itertools.pairwise(widths) for x in (nn.Linear(a, b), nn.ReLU())]
    module = nn.Sequential(*layers[:-1])
    module[0].weight.data *= gain
    rows = np.random.default_rng(0).normal(size=(50, widths[0])) * size
    model = lakeml.quantize(module, rows, precision=precision)
    fixed = model.fixed_point(rows)
    expected = reference.evaluate(model.parts.integer, fixed)
    assert np.array_equal(Net(model.image).infer(fixed), expected)


def test_fixed_point_rounds_half_away_from_zero_and_saturates():
    floats, ints = np.array([0.25, -0.25, 0.24, 1e300]), np.array([2**62, -(2**62), 3, 0])
    fixed = as_fixed([floats, ints], np.array([1, 1]))
    assert fixed[:3].tolist() == [[3, 2**63 - 1], [-3, 1 - 2**63], [2, 30]]
    assert fixed[3, 0] > 2**62


def broken():
    module = nn.Linear(6, 1)
    module.weight.data[0, 0] = float("nan")
    return module


@pytest.mark.parametrize(
    ("module", "rows", "options", "reason"),
    [
        (nn.Sequential(nn.Linear(6, 4), nn.ELU(), nn.Linear(4, 1)), ROWS, {}, "ELU: use LeakyReLU"),
        (broken(), ROWS, {}, "NaN"),
        (nn.Linear(5, 1), ROWS, {}, "takes 5 inputs, and gets 6"),
        (nn.Linear(6, 1), ROWS * np.nan, {}, "x0 is missing"),
        (nn.Linear(6, 1), ROWS[:0], {}, "at least two rows"),
        (nn.Linear(6, 1), ROWS, {"precision": "int4"}, "no precision 'int4'"),
        (nn.Linear(6, 2), ROWS, {"head": "binary"}, "does not fit"),
        (nn.Linear(6, 1), ROWS, {"features": list("aabcde")}, "distinct"),
        (nn.Linear(6, 1), ROWS, {"features": ["é" * 32, *"abcde"]}, "63 bytes"),
        ("network", ROWS, {}, "cannot quantize a str"),
    ],
)
def test_bad_input_is_named(module, rows, options, reason):
    with pytest.raises(LakemlError, match=reason):
        lakeml.quantize(module, rows, **options)
