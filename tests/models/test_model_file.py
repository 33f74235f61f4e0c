import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch

import lakeml
from lakeml import LakemlError


def test_a_model_survives_its_file(model, model_path, data):
    loaded = lakeml.load_model(model_path)
    assert (loaded.id, loaded.features) == (model.id, data.features)
    assert loaded.provenance == model.provenance
    assert loaded.provenance["trace"]["kernel"].startswith("6.12")
    assert np.array_equal(loaded.scores(data.test.x), model.scores(data.test.x))
    rows = torch.tensor(data.test.x.to_numpy())
    assert torch.equal(loaded.to_torch()(rows), model.to_torch()(rows))
    assert pickle.loads(pickle.dumps(model)).id == model.id


def rewritten(source, path, change):
    with safetensors.safe_open(source, "numpy") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(source)
    # As a file from before there were checksums, so that the checks behind that one are met.
    del metadata["lakeml.sha256"]
    change(tensors, metadata)
    safetensors.numpy.save_file(tensors, path, metadata)
    return path


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda t, m: m.update({"lakeml.format": "99"}), "needs a newer lakeml"),
        (lambda t, m: m.pop("lakeml"), "lakeml did not write it"),
        (lambda t, m: m.update(lakeml="[1"), "inconsistent"),
        (lambda t, m: t.pop("integer.layers.0.bias"), "inconsistent"),
        (lambda t, m: t.update({"floating.offset": np.zeros(3)}), "inconsistent"),
        (lambda t, m: t.update({"integer.layers.1.weights": np.ones((1, 3), np.int8)}), "match"),
        (lambda t, m: t.update({"integer.layers.0.bias": np.ones(10, np.float32)}), "inconsistent"),
    ],
)
def test_a_damaged_file_is_named(model_path, tmp_path, change, reason):
    with pytest.raises(LakemlError, match=f"bad.safetensors.*{reason}"):
        lakeml.load_model(rewritten(model_path, tmp_path / "bad.safetensors", change))


@pytest.mark.parametrize("size", [0, 7, 100, -1])
def test_a_truncated_file_is_named(model_path, tmp_path, size):
    (path := tmp_path / "cut.safetensors").write_bytes(model_path.read_bytes()[:size])
    with pytest.raises(LakemlError, match=r"cut.safetensors.*truncated"):
        lakeml.load_model(path)


def test_a_failed_save_keeps_the_old_file(model_path, tmp_path):
    (path := tmp_path / "m.safetensors").write_text("old")
    model = lakeml.load_model(model_path)
    model.provenance["odd"] = object()
    with pytest.raises(TypeError):
        model.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
