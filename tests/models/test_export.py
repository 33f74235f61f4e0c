import ctypes
import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from lakeml import LakemlError, LogInput, quantize
from lakeml.models.to_c import to_c
from lakeml.offload import served
from support import cases, lakeml

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
STRICT += ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
CALLER = """#include "my-net.h"
void run(const int64_t *rows, int count, int64_t *out)
{
    for (; count--; rows += MY_NET_INPUTS, out += 1 + MY_NET_OUTPUTS)
        *out = my_net_predict(rows, out + 1);
}
const char *name(int index) { return my_net_features[index]; }
"""


def compiled(folder):
    (folder / "caller.c").write_text(CALLER)
    subprocess.run(["gcc", *STRICT, "caller.c", "-o", "net.so"], cwd=folder, check=True)
    return ctypes.CDLL(folder / "net.so")


def answers(library, rows, outputs):
    rows, out = np.ascontiguousarray(rows), np.zeros((len(rows), 1 + outputs), np.int64)
    library.run(rows.ctypes, len(rows), out.ctypes)
    return out


@settings(max_examples=40)
@given(cases())
def test_a_c_header_equals_the_reference_bit_for_bit(tmp_path_factory, case):
    net, rows, expected = case
    folder, outputs = tmp_path_factory.mktemp("header"), expected.shape[1] - 1
    (folder / "my-net.h").write_text(to_c(net, 1.0, "id", "my-net"))
    assert np.array_equal(answers(compiled(folder), rows, outputs), expected)


def test_a_features_name_stays_text_in_a_header(tmp_path):
    x = pd.DataFrame({'a"*/\\n??/ñ': np.arange(200)})
    model = quantize(DecisionTreeClassifier().fit(x, x.iloc[:, 0] > 50), x)
    model.save(tmp_path / "m.safetensors")
    lakeml("export", "m.safetensors", "-o", "my-net.h", cwd=tmp_path)
    library = compiled(tmp_path)
    library.name.restype = ctypes.c_char_p
    assert library.name(0).decode() == x.columns[0]
    assert answers(library, [[50], [51]], model.engine.outputs)[:, 0].tolist() == [0, 1]
    with pytest.raises(LakemlError, match=r"choose \.onnx or \.h"):
        model.export(tmp_path / "m.pt")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(2, 5, 2, batch_first=True), nn.Linear(5, 3)

    def forward(self, x):
        return self.out(self.lstm(x.reshape(-1, 3, 2))[0][:, -1])


X = np.random.default_rng(0).normal(0, 3, (400, 6))
ORIGINALS = {
    "dense": lambda: nn.Sequential(LogInput([1]), nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 1)),
    "lstm": Recurrent,
    "boosted": lambda: GradientBoostingClassifier(n_estimators=9).fit(X, X[:, :3].argmax(1)),
    "forest": lambda: RandomForestRegressor(5).fit(X, X[:, 0] * X[:, 1]),
}


@pytest.mark.parametrize("kind", ORIGINALS)
def test_onnx_runtime_gives_the_float_models_answers(kind, tmp_path):
    torch.manual_seed(0)
    model = quantize(ORIGINALS[kind](), X)
    model.export(path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    rows = np.vstack([X, 10 * X])
    decision, scores = session.run(None, {"features": rows})
    assert scores == pytest.approx(model.parts.floating.scores(rows), abs=1e-5)
    assert decision == pytest.approx(model.predict_float(rows))
    assert json.loads(session.get_modelmeta().custom_metadata_map["features"]) == model.features


def test_every_form_of_a_model_decides_timestamps_out_of_range_alike(tmp_path):
    pairs = 10**15 + np.random.default_rng(0).integers(0, 10**4, (2000, 2))
    later = nn.Linear(2, 1).double()
    later.load_state_dict({"weight": torch.tensor([[1, -1]]), "bias": torch.tensor([-0.5])})
    model = quantize(later, pairs[pairs.max(axis=1) < 10**15 + 1000], precision="int8")
    rows = pairs[model.out_of_range(pairs).any(axis=1)]
    expected = rows[:, 0] > rows[:, 1]
    for name in ("my-net.h", "m.onnx"):
        model.export(tmp_path / name)
    model.save(tmp_path / "m.safetensors")

    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    worker = served.load(str(tmp_path / "m.safetensors"), torch.device("cpu"))
    assert np.array_equal(model.predict(rows), expected)
    assert np.array_equal(answers(compiled(tmp_path), rows, 1)[:, 0], expected)
    assert np.array_equal(session.run(None, {"features": rows.astype(float)})[0], expected)
    assert np.array_equal(worker.forward(torch.tensor(rows).to(worker.dtype))[:, 0] > 0, expected)
