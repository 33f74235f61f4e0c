"""`lakeml import M.onnx`: files of PyTorch's exporter, of other spellings, and damaged ones."""

import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from architectures import ARCHITECTURES, CALLS, MIXED, ROWS, STEPS, as_tensor, make, mlp
from onnx import TensorProto, helper
from torch import nn

from lakeml import LakemlError, LogInput, load_model, quantize
from lakeml.data.text import NO_HINTS
from lakeml.models.from_onnx import import_onnx
from lakeml.models.graph.tracer import HEADS
from lakeml.models.onnx_file import OnnxFile
from lakeml.models.to_onnx import Graph
from support import lakeml

RNG = np.random.default_rng(0)


def imported(folder, rows, names=None, precision="int32", head=None):
    np.savetxt(folder / "rows.csv", rows.reshape(len(rows), -1)[:100], "%.17g", ",")
    return import_onnx(folder / "m.onnx", names, folder / "rows.csv", precision, head, NO_HINTS)


def export(module, rows, folder, opset=17):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (as_tensor(rows[:1]),)
        torch.onnx.export(module, example, folder / "m.onnx", dynamo=False, opset_version=opset)


def write(folder, build, shape=(6,), edit=lambda model: None):
    """Save the graph that ``build`` makes of a Graph and its input."""
    graph = Graph()
    ends = [
        [("x", TensorProto.FLOAT, ["rows", *shape])],
        [(build(graph, "x"), TensorProto.FLOAT, None)],
    ]
    model = graph.model(*ends)
    edit(model)
    (folder / "m.onnx").write_bytes(model.SerializeToString())


def weights(*shape):
    return np.float32(RNG.normal(size=shape) / 2)


def dense(g, x, inputs=6, outputs=2):
    return g("Add", g("MatMul", x, weights(inputs, outputs)), weights(outputs))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_pytorchs_exports_keep_their_scores(name, tmp_path):
    module, rows, expected = make(name)
    # Before opset 17, LayerNorm and GELU are written out as formulas.
    export(module, rows, tmp_path, 20 if len(name) % 2 else 14)
    assert imported(tmp_path, rows).scores(rows) == pytest.approx(expected, abs=1e-4)


def keras_norm(g, x):
    mean = g("ReduceMean", x, axes=[-1])
    away = g("Sub", x, mean)
    variance = g("Add", g("ReduceMean", g("Mul", away, away), axes=[-1]), np.float32(1e-3))
    gain = g("Mul", g("Reciprocal", g("Sqrt", variance)), weights(6))
    return dense(g, g("Add", g("Mul", x, gain), g("Sub", weights(6), g("Mul", mean, gain))))


def jax_leaky(g, x):
    is_above = g("GreaterOrEqual", x, np.float32(0))
    return dense(g, g("Where", is_above, x, g("Mul", x, np.float32(0.1))))


def gru(**options):
    def build(g, x):
        steps, count = g("Transpose", x, perm=[1, 0, 2]), 1 + ("direction" in options)
        arrays = weights(count, 12, 3), weights(count, 12, 4), weights(count, 24)
        states = g(
            "Transpose", g("GRU", steps, *arrays, hidden_size=4, **options), perm=[2, 0, 1, 3]
        )
        shape = g("Concat", g("Slice", g("Shape", x), [0], [1]), [-1], axis=0)
        return dense(g, g("Reshape", states, shape), 32 * count)

    return build


def keras_conv(g, x):
    image = g("Unsqueeze", g("Transpose", x, perm=[0, 2, 1]), [2])
    image = g("Conv", image, weights(4, 3, 1, 3), strides=[1, 2], auto_pad="SAME_UPPER")
    image = g("AveragePool", g("Relu", image), kernel_shape=[1, 2], pads=[0, 0, 0, 1])
    return g("Gemm", g("Flatten", g("GlobalMaxPool", image)), weights(2, 4), transB=1, alpha=2.0)


GRU_CELL = """cell (float[1, 4] h, float[1, 3] step) => (float[1, 4] next, float[1, 4] kept) {
    joined = Concat<axis = 1>(step, h)
    sums = MatMul(joined, %s)
    gates = Sigmoid(sums)
    update, reset = Split<axis = 1>(gates)
    gated = Mul(reset, h)
    again = Concat<axis = 1>(step, gated)
    sum = MatMul(again, %s)
    new = Tanh(sum)
    away = Sub(new, h)
    moved = Mul(update, away)
    next = Add(h, moved)
    kept = Identity(next)
}"""


def backward_scan(g, x):
    body = onnx.parser.parse_graph(
        GRU_CELL % (g.constant(weights(7, 8)), g.constant(weights(7, 4)))
    )
    start, steps = np.zeros((1, 4), np.float32), g("Transpose", x, perm=[1, 0, 2])
    g("Scan", start, steps, body=body, num_scan_inputs=1, scan_input_directions=[1])
    g._nodes[-1].output.append("states")
    return dense(g, g("Reshape", "states", [1, 32]), 32)


SPELLINGS = {
    "scan": (backward_scan, STEPS, "graph(gru(4 x 8), 2)"),
    "moments": (keras_norm, ROWS, "graph(norm(6), 2)"),
    "where": (jax_leaky, ROWS, "graph(6, 2)"),
    "reset before": (gru(linear_before_reset=0), STEPS, "graph(gru(4 x 8), 2)"),
    "two-way": (gru(linear_before_reset=1, direction="bidirectional"), STEPS, "gru(4 x 8), gru"),
    "flat image": (keras_conv, STEPS, "dense(4 x 4), mean(16 of 2)"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_exporters_spellings_give_the_files_own_results(name, tmp_path):
    build, rows, shape = SPELLINGS[name]
    write(tmp_path, build, rows.shape[1:])
    flat = rows.reshape(len(rows), -1)[:100]
    expected = OnnxFile(tmp_path / "m.onnx").runner()(flat)
    for precision, bound in (("int16", 0.01), ("int32", 1e-4)):
        model = imported(tmp_path, rows, precision=precision)
        assert shape in repr(model) and model.scores(flat) == pytest.approx(expected, abs=bound)
    model.export(tmp_path / "m.onnx")
    assert imported(tmp_path, rows).scores(flat) == pytest.approx(expected, abs=1e-4)


# Real exports of small networks with random weights: see onnx/README.md.
EXPORTS = {
    "keras_res": (ROWS, "16, norm(16), 16, 16, 8, 3"),
    "keras_emb": (MIXED / [1, 1e5, 1e5], "embedding(4), 8, 1"),
    "keras_conv": (STEPS, "dense(6 x 8), max(24 of 2), dense(6 x 2)"),
    "keras_gru": (CALLS, "embedding(3 x 8), gru(5 x 8), gru(4 x 8), 2"),
    "jax_res": (ROWS, "16, norm(16), 16, 16, 16, norm(16), 3"),
    "jax_conv": (CALLS, "embedding(3 x 8), dense(6 x 8), mean(6 of 8), 2"),
    "jax_gru": (STEPS, "gru(6 x 8), mean(6 of 8), 2"),
    "jax_lstm": (STEPS, "24-lstm(6 x 8)-2"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_of_keras_and_jax_give_their_own_results(name, tmp_path):
    rows, shape = EXPORTS[name]
    path = shutil.copy(Path(__file__).parent / f"onnx/{name}.onnx", tmp_path / "m.onnx")
    model, flat = imported(tmp_path, rows), rows.reshape(len(rows), -1)[:100]
    head = {"keras_res": "softmax", "keras_emb": "sigmoid"}.get(name)
    actual = HEADS[head](model.scores(flat)) if head else model.scores(flat)
    assert shape in repr(model) and actual == pytest.approx(OnnxFile(path).runner()(flat), abs=1e-5)


def test_a_loop_that_is_no_recurrent_layer_is_refused(tmp_path):
    model = onnx.load(Path(__file__).parent / "onnx/keras_gru.onnx")
    body = next(node for node in model.graph.node if node.op_type == "Loop").attribute[0].g
    next(node for node in body.node if node.op_type == "Sub").op_type = "Add"
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(LakemlError, match="unless it is a plain LSTM or GRU"):
        imported(tmp_path, CALLS)


def test_lakemls_own_export_comes_back_as_the_same_chain(tmp_path):
    model = quantize(nn.Sequential(LogInput([1]), mlp(nn.Tanh())), ROWS * 9, list("abcdef"))
    model.export(tmp_path / "m.onnx")
    again = imported(tmp_path, ROWS * 9)
    assert "6-16-3" in repr(again) and again.features == model.features
    assert np.array_equal(again.predict(ROWS), model.predict_float(ROWS))


def test_the_reference_evaluator_stands_in_for_onnxruntime(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lakeml.models.onnx_file.find_spec", lambda name: None)
    module, rows, expected = make("embedding, gru")
    export(module, rows, tmp_path)
    assert imported(tmp_path, rows).scores(rows) == pytest.approx(expected, abs=1e-4)
    assert "onnxruntime is not installed" in capsys.readouterr().err


def test_a_conversion_that_differs_from_the_file_is_refused(tmp_path):
    write(tmp_path, lambda g, x: dense(g, g("Cast", g("Cast", x, to=7), to=1)))
    with pytest.raises(LakemlError, match="does not compute what the file does"):
        imported(tmp_path, ROWS)


def test_the_command_imports_a_regression_by_its_columns_names(tmp_path):
    export(module := mlp(nn.SiLU(), inputs=2, outputs=1), ROWS[:, :2], tmp_path)
    np.savetxt(tmp_path / "rows.csv", ROWS[:, :3], delimiter=",", header="b,a,c", comments="")
    command = ["import", "m.onnx", "-o", "m.safetensors", "--features", "a,b"]
    with pytest.raises(LakemlError, match="needs calibration rows"):
        import_onnx(tmp_path / "m.onnx", None, None, "auto", None, NO_HINTS)
    lakeml(*command, "--rows", "rows.csv", "--head", "regression", cwd=tmp_path)
    model, rows = load_model(tmp_path / "m.safetensors"), ROWS[:, [1, 0]]
    assert model.provenance["imported"]["format"] == "onnx"
    assert model.predict(rows) == pytest.approx(module(as_tensor(rows)).detach()[:, 0], abs=0.01)


def external(location):
    def edit(model):
        tensor = model.graph.initializer[0]
        onnx.external_data_helper.set_external_data(tensor, location)
        tensor.ClearField("raw_data")

    return edit


def claiming(*dims):
    def edit(model):
        model.graph.initializer[0].dims[:] = dims

    return edit


def unsized(model):
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "steps"


def second_output(model):
    model.graph.output.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, None))


def doubled(g, x):
    for _ in range(40):
        x = g("Concat", x, x, axis=1)
    return x


@pytest.mark.parametrize(
    ("build", "edit", "reason"),
    [
        (lambda g, x: g("Elu", x), None, "cannot quantize Elu: use LeakyReLU"),
        (lambda g, x: g("Erf", x), None, "cannot quantize Erf: use SiLU or GELU"),
        (lambda g, x: g("Add", x, g("RandomNormal", shape=[6])), None, "RandomNormal"),
        (lambda g, x: g("Add", x, g("ConstantOfShape", [2**20, 2**20])), None, "oversized"),
        (lambda g, x: g("Add", x, g("Range", 0, 2**40, 1)), None, "oversized"),
        (lambda g, x: g("Tile", x, [1, 2**40]), None, "oversized"),
        (lambda g, x: g("Pad", x, [0, 0, 0, 2**40]), None, "oversized"),
        (lambda g, x: g("Add", x, np.zeros((2**18, 1), np.float32)), None, "oversized"),
        (doubled, None, "oversized"),
        (lambda g, x: g("Relu", "absent"), None, "it is damaged"),
        (lambda g, x: dense(g, x, 5), None, "takes 5 inputs, and gets 6"),
        (lambda g, x: g("Mul", dense(g, x), np.float32("nan")), None, "NaN"),
        (dense, claiming(2**20, 2**20), "oversized"),
        (dense, claiming(6, 3), "it is damaged"),
        (dense, claiming(-6, -2), "negative size"),
        (dense, external("../outside.bin"), "outside its folder"),
        (dense, external("link.bin"), "outside its folder"),
        (dense, external("absent.bin"), "not beside it"),
        (dense, external("pipe"), "not beside it"),
        (dense, external("short.bin"), "truncated"),
        (dense, unsized, "axes of a fixed size"),
        (dense, second_output, "2 outputs"),
    ],
)
def test_a_bad_file_gets_one_line(build, edit, reason, tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside.bin").write_bytes(bytes(48))
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "short.bin").write_bytes(bytes(47))
    os.mkfifo(folder / "pipe")
    write(folder, build, edit=edit or (lambda model: None))
    with pytest.raises(LakemlError, match=reason) as caught:
        imported(folder, ROWS)
    assert "\n" not in str(caught.value)


def test_external_data_beside_the_file_is_read(tmp_path):
    write(tmp_path, lambda g, x: g("MatMul", x, weights(6, 2)), edit=external("data.bin"))
    (tmp_path / "data.bin").write_bytes(np.eye(6, 2, dtype=np.float32).tobytes())
    assert imported(tmp_path, ROWS).scores(ROWS) == pytest.approx(ROWS[:, :2], abs=1e-6)


def test_every_truncation_and_an_oversized_file_are_refused(tmp_path):
    write(tmp_path, dense)
    data = (path := tmp_path / "m.onnx").read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(LakemlError, match="truncated"):
            OnnxFile(path)
    os.truncate(path, 2**30)
    with pytest.raises(LakemlError, match="oversized"):
        OnnxFile(path)
