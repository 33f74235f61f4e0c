"""The model file: safetensors, with the structure as JSON in its metadata.

The JSON mirrors the dataclasses below, and names a tensor wherever they hold an array.
"""

import hashlib
import json
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from lakeml.errors import LakemlError
from lakeml.models import floating
from lakeml.models.floating import FloatDense, FloatForest, FloatLstm, FloatModel, FloatNet
from lakeml.models.integer import (
    Dense,
    Fallback,
    Fills,
    Forest,
    Graph,
    Inputs,
    IntegerNet,
    Lstm,
    Operator,
)
from lakeml.system.files import PathLike, replacing

FORMAT = 2
MAX_BYTES = 512 << 20


@dataclass(frozen=True)
class Parts:
    """Everything that a model file holds."""

    integer: IntegerNet
    floating: FloatModel
    precision: str
    score_unit: float
    provenance: dict[str, Any]


# These names, and the names of the classes' members, are part of the format.
_KINDS: dict[str, type] = {
    "model": Parts,
    "integer_net": IntegerNet,
    "inputs": Inputs,
    "dense": Dense,
    "lstm": Lstm,
    "forest": Forest,
    "fallback": Fallback,
    "fills": Fills,
    "float_lstm": FloatLstm,
    "float_forest": FloatForest,
    "float_net": FloatNet,
    "float_dense": FloatDense,
    "graph": Graph,
    "operator": Operator,
    "float_graph": floating.FloatGraph,
    "float_operator": floating.FloatOperator,
    "float_gru": floating.FloatGru,
    "float_norm": floating.FloatNorm,
    "float_pool": floating.FloatPool,
    "float_embedding": floating.FloatEmbedding,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


def _flatten(value: Any, path: str, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        tensors[path] = np.ascontiguousarray(value)
        return {"kind": "tensor", "name": path}
    if isinstance(value, list):
        return [_flatten(item, f"{path}.{index}", tensors) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {"kind": "json", "value": value}
    if is_dataclass(value):
        members = {
            k: _flatten(v, f"{path}.{k}".lstrip("."), tensors) for k, v in vars(value).items()
        }
        return {"kind": _NAMES[type(value)], **members}
    return value


def _rebuild(value: Any, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_rebuild(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value.pop("kind")
    if kind == "tensor":
        return tensors[value["name"]]
    if kind == "json":
        return value["value"]
    return _KINDS[kind](**{key: _rebuild(item, tensors) for key, item in value.items()})


def _checksum(tree: str, tensors: dict[str, np.ndarray]) -> str:
    """Return the SHA-256 of the JSON and the tensors, since safetensors has no checksum."""
    hasher = hashlib.sha256(tree.encode())
    for name in sorted(tensors):
        hasher.update(tensors[name].tobytes())
    return hasher.hexdigest()


def write(parts: Parts, path: PathLike) -> None:
    """Write a model file atomically."""
    tensors: dict[str, np.ndarray] = {}
    metadata = {"lakeml.format": str(FORMAT), "lakeml": json.dumps(_flatten(parts, "", tensors))}
    metadata["lakeml.sha256"] = _checksum(metadata["lakeml"], tensors)
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, metadata))


def read(path: PathLike) -> Parts:
    """Read a model file. Raise if it is oversized, damaged, or of a newer format."""
    with Path(path).open("rb") as raw:
        if raw.seek(0, 2) > MAX_BYTES:
            raise LakemlError(f"it is oversized: the limit is {MAX_BYTES >> 20} MiB")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "lakeml" not in metadata:
                raise LakemlError("lakeml did not write it: make one with lakeml.quantize()")
            if int(metadata["lakeml.format"]) > FORMAT:
                raise LakemlError(f"format {metadata['lakeml.format']} needs a newer lakeml")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise LakemlError(
            f"it is truncated, or is not a model file ({error}): copy or save it again"
        ) from error
    if metadata.get("lakeml.sha256") not in (None, _checksum(metadata["lakeml"], tensors)):
        raise LakemlError("it is damaged, as its checksum shows: copy or save it again")
    parts: Parts = _rebuild(json.loads(metadata["lakeml"]), tensors)
    return parts
