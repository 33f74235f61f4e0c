"""A quantized model's parts, and their packing into the image that the engine takes."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.kernel import abi
from lakeml.models.arrays import Ints


@dataclass(frozen=True)
class Inputs:
    """One entry for each feature: the members of struct lakeml_input."""

    low: Ints
    high: Ints
    multiplier: Ints
    drop: Ints
    shift: Ints
    decimals: Ints


@dataclass(frozen=True)
class Dense:
    weights: NDArray[np.int8] | NDArray[np.int16]
    bias: NDArray[np.int32]
    scale: NDArray[np.int32]
    activation: int
    top: int

    def pack(self) -> bytes:
        outputs, inputs = self.weights.shape
        arrays = _padded(self.weights) + _padded(self.bias, self.scale, dtype=np.int32)
        header = (abi.LayerKind.DENSE, self.activation, self.weights.itemsize, inputs, outputs)
        return abi.LAYER.pack(*header, self.top, abi.LAYER.size + len(arrays)) + arrays


@dataclass(frozen=True)
class IntegerNet:
    features: list[str]
    inputs: Inputs
    layers: list[Dense]
    head: int

    def image(self) -> bytes:
        names = [abi.encode_name(name, abi.NAME_LEN, "feature") for name in self.features]
        members = (array.tolist() for array in vars(self.inputs).values())
        body = b"".join(abi.INPUT.pack(*each) for each in zip(names, *members, strict=True))
        body += b"".join(layer.pack() for layer in self.layers)
        name = hashlib.sha256(bytes([self.head]) + body).hexdigest()[:12].encode()
        shape = (abi.IMAGE.size + len(body), len(names), len(self.layers), self.head)
        return abi.IMAGE.pack(abi.IMAGE_MAGIC, abi.ABI_VERSION, *shape, name) + body


def _padded(*arrays: NDArray[Any], dtype: type = np.signedinteger) -> bytes:
    if not all(np.issubdtype(array.dtype, dtype) for array in arrays):
        raise TypeError("a tensor has the wrong type")
    return b"".join(array.tobytes() + bytes(-array.nbytes % 8) for array in arrays)
