"""Networks that are no plain chain, from PyTorch and back out again."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from architectures import ARCHITECTURES, CALLS, MIXED, ROWS, STEPS, Net, make, mlp, skip
from torch import nn

import lakeml
from lakeml import LakemlError
from lakeml.config.schema import ModelConfig, QuantizeConfig, TaskConfig
from lakeml.models import reference
from lakeml.models.floating import FloatNet
from lakeml.models.training import train


def error(actual, expected):
    return np.abs(actual - expected).max() / np.ptp(expected, axis=0).max()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_network_keeps_its_scores_in_every_form(name, tmp_path):
    module, rows, expected = make(name)
    flat = rows.reshape(len(rows), -1).astype(float)
    for precision, bound in {"int8": 0.08, "int16": 0.003, "int32": 1e-5}.items():
        model = lakeml.quantize(module, rows, precision=precision)
        assert error(model.scores(rows), expected) < bound
    model.save(tmp_path / "m.safetensors")
    model = lakeml.load_model(tmp_path / "m.safetensors")
    fixed = model.fixed_point(rows[:10])
    assert np.array_equal(model.engine.infer(fixed), reference.evaluate(model.parts.integer, fixed))

    assert error(model.to_torch()(torch.tensor(flat)).detach().numpy(), expected) < 1e-5
    model.export(path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert error(session.run(["scores"], {"features": flat})[0], expected) < 1e-5


@pytest.mark.parametrize("name", ["residual", "gru", "convolution"])
def test_rows_out_of_range_get_the_float_models_scores(name):
    module, rows, _ = make(name)
    model, far = lakeml.quantize(module, rows, precision="int8"), rows[:50] * 30
    assert model.out_of_range(far).any(axis=1).all()
    assert error(model.scores(far), module(torch.tensor(far).float()).detach().numpy()) < 1e-5


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("residual", "16, norm(16), 24, 16, norm(16), 24, 16, norm(16), 3"),
        ("wide and deep", "16, 1"),
        ("embedding, gru", "embedding(3 x 8), gru(8 x 8), 2"),
        # Only the steps that the last one depends on are computed.
        ("temporal convolution", "dense(8 x 7), dense(8 x 3), dense(8 x 3), 8, 2"),
    ],
)
def test_sums_and_activations_cost_no_layer_of_their_own(name, shape):
    assert f"graph({shape})" in repr(lakeml.quantize(*make(name)[:2], precision="int8"))


def test_a_network_that_reduces_to_a_chain_is_one():
    short = lakeml.quantize(mlp(skip(nn.Linear(16, 16)), nn.ReLU()), ROWS, precision="int8")
    assert isinstance(short.parts.floating, FloatNet) and "6-16-3" in repr(short)
    deep = mlp(*(layer for _ in range(20) for layer in (nn.Tanh(), nn.Linear(16, 16))))
    assert "graph" in repr(lakeml.quantize(deep, ROWS, precision="int16"))


def test_an_index_outside_the_table_is_refused():
    module, rows, _ = make("embedding")
    model = lakeml.quantize(module, rows[rows[:, 0] < 5], ["call", "a", "b"], precision="int16")
    assert not model.out_of_range(rows)["call"].any()
    assert model.summary()["categorical"] == "call"
    for index in (20, -1, 1.5):
        with pytest.raises(LakemlError, match=f"call has the value {index}.* from 0 to 19"):
            model.predict([[index, 1, 1]])
    with pytest.raises(LakemlError, match="x0 has the value 20"):
        lakeml.quantize(module, np.vstack([rows, [20, 1, 1]]))


def test_fields_may_share_a_table_at_offsets():
    table, offsets = nn.Embedding(40, 1), torch.tensor([0, 20])
    module = Net(lambda m, x: m.table(x + offsets).sum(1), table=table)
    model = lakeml.quantize(module, CALLS[:, :2], precision="int16", head="regression")
    assert (
        error(model.scores(CALLS[:, :2]), module(torch.tensor(CALLS[:, :2])).detach().numpy())
        < 1e-3
    )
    with pytest.raises(LakemlError, match="x1 has the value 20"):
        model.predict([[20, 20]])


@pytest.mark.parametrize("is_regression", [False, True])
def test_a_graph_can_be_fine_tuned(is_regression):
    module, rows, _ = make("embedding")
    module.top[-1] = nn.Linear(16, 1)
    frame = pd.DataFrame(np.int64(rows), columns=["call", "a", "b"])
    start = lakeml.quantize(module, frame, head="regression" if is_regression else None)
    frame = frame.assign(ts_ns=frame.index, y=frame.call % 2 * (100 if is_regression else 1))
    data = lakeml.dataset(frame, TaskConfig("made", start.features, "y", regression=is_regression))
    config = ModelConfig(learning_rate=0.03, batch_size=64, max_epochs=20)
    tuned = train(data, config, QuantizeConfig(), 0, start)
    assert np.abs(tuned.predict(data.test.x) - data.test.y).mean() < 0.1 * frame.y.max()


@pytest.mark.parametrize(
    ("function", "rows", "reason"),
    [
        (lambda m, x: m.a(x) * m.a(x).tanh(), ROWS, "a product of two tensors"),
        (lambda m, x: m.a(x).clamp(0, 6), ROWS, "clamp: use ReLU"),
        (lambda m, x: m.a(x).clamp(0, 1e9), ROWS, "clamp: use ReLU"),
        (lambda m, x: m.a(x.exp()), ROWS, "cannot quantize exp"),
        (lambda m, x: m.a(x) / (m.a(x).var(-1, keepdim=True) + 1), ROWS, "ratio"),
        (lambda m, x: x.mT @ x, STEPS, "MatMul: use Linear"),
        (lambda m, x: m.table((x[:, 0] / 2).long()), MIXED, "computed index"),
        (lambda m, x: x + x.log1p(), MIXED, "both with and without a logarithm"),
        (lambda m, x: m.gru(x, torch.ones(1, 1, 2))[0], STEPS, "initial state"),
        (lambda m, x: m.a(x - x.mean(0)), ROWS, "mixes a batch's rows"),
    ],
)
def test_what_a_graph_cannot_hold_is_named(function, rows, reason):
    parts = {
        "a": nn.Linear(6, 2),
        "table": nn.Embedding(20, 2),
        "gru": nn.GRU(3, 2, batch_first=True),
    }
    with pytest.raises(LakemlError, match=reason):
        lakeml.quantize(Net(function, **parts), rows)


def test_aware_training_is_refused():
    with pytest.raises(LakemlError, match="plain chains"):
        lakeml.quantize(*make("residual")[:2], precision="int8", aware_epochs=1)
