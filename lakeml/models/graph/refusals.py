"""The errors for networks that cannot be converted."""

import math
from collections.abc import Sequence

import numpy as np

from lakeml.errors import LakemlError

# The most values that a tensor may hold for one row. The engine holds fewer in all.
_MAX_SIZE = 2**20

# What to use in place of each unsupported operation, by its name in lower case without underscores.
_INSTEAD = {
    "ReLU": "clamp clip relu6 threshold thresholdedrelu max min maximum minimum where",
    "LeakyReLU": "prelu rrelu elu selu celu",
    "SiLU or GELU": "mish softplus hardswish glu erf",
    "Tanh": "hardtanh softsign",
    "Sigmoid": "hardsigmoid",
    "a whole LSTM or GRU layer": "rnn lstmcell grucell rnncell",
    "GRU or Conv1d": "transformerencoder transformerencoderlayer multiheadattention attention",
    "LayerNorm or BatchNorm1d": "groupnorm rmsnorm instancenorm1d normalize groupnormalization "
    "rmsnormalization instancenormalization lpnormalization lrn",
    "Conv1d": "conv2d conv3d convtranspose convtranspose1d",
    "Linear": "matmul bmm bilinear einsum gemm",
    "Embedding and a mean": "embeddingbag",
    "the scores": "argmax topk",
    "lakeml.LogInput": "log log2 log10",
    "the float model": "quantizelinear dequantizelinear dynamicquantizelinear matmulinteger",
    "the estimator itself": "treeensemble treeensembleclassifier treeensembleregressor "
    "linearclassifier linearregressor svmclassifier scaler",
}
_SUPPORTED = (
    "Linear, Conv1d, Embedding, LSTM, GRU, LayerNorm, BatchNorm1d, pooling, sums, concatenation, "
    "ReLU, LeakyReLU, GELU, SiLU, Sigmoid or Tanh"
)


def unsupported(shown: str) -> LakemlError:
    """Return the error for an operation, which says what to use in its place."""
    name = shown.lower().replace("_", "")
    instead = next((key for key, names in _INSTEAD.items() if name in names.split()), _SUPPORTED)
    return LakemlError(f"cannot quantize {shown}: use {instead} in its place")


def check_size(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the shape of a tensor of one row. Raise if it is far too large."""
    if (size := math.prod(map(int, shape))) > _MAX_SIZE:
        raise LakemlError(f"the network is oversized: one row takes a tensor of {size:,} values")
    return tuple(shape)


def check_finite(*arrays: np.ndarray) -> None:
    """Raise unless all of a network's numbers are finite."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise LakemlError("the network holds NaN or infinity: train it at a lower learning rate")
