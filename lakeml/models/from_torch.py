"""Reads a user's nn.Module as a float network, by tracing its forward()."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from lakeml.errors import LakemlError
from lakeml.models.arrays import Floats
from lakeml.models.floating import FloatDense, FloatNet

# Steps by their lower-case name, whether module, function or method.
_IGNORED = {"identity", "flatten", "squeeze", "view", "reshape", "contiguous", "float", "double"}
_IGNORED |= {"to", "dropout"}
# These keep the order of the scores, so the decision needs none of them.
_HEADS = {"sigmoid", "softmax", "logsoftmax", "logsigmoid"}
_ARITHMETIC = {"add", "sub", "mul", "truediv", "div"}


def _array(value: Any) -> Floats:
    return np.asarray(torch.as_tensor(value, dtype=torch.float64).detach().numpy())


class _Builder:
    """Elementwise scaling waits in ``gain`` and ``shift`` until a layer can absorb it."""

    def __init__(self, inputs: int) -> None:
        self.layers: list[FloatDense] = []
        self.offset, self.scale = np.zeros(inputs), np.ones(inputs)
        self.gain, self.shift = np.ones(inputs), np.zeros(inputs)
        self.head: str | None = None

    def affine(self, gain: Floats | float, shift: Floats | float) -> None:
        self.gain, self.shift = self.gain * np.ravel(gain), self.shift * np.ravel(gain)
        self.shift = self.shift + np.ravel(shift)

    def linear(self, weights: Floats, bias: Floats) -> None:
        if weights.shape[1] != len(self.gain):
            raise LakemlError(f"a layer takes {weights.shape[1]} inputs, and gets {len(self.gain)}")
        if not self.layers and self.gain.all():
            self.offset, self.scale = -self.shift / self.gain, 1 / self.gain
        else:
            weights, bias = weights * self.gain, bias + weights @ self.shift
        if self.layers and self.layers[-1].activation == "none":
            before = self.layers.pop()
            weights, bias = weights @ before.weights, bias + weights @ before.bias
        self.layers.append(FloatDense(weights, bias))
        self.gain, self.shift = np.ones(len(bias)), np.zeros(len(bias))

    def activate(self, activation: str) -> None:
        is_plain = (self.gain == 1).all() and not self.shift.any()
        if not (is_plain and self.layers and self.layers[-1].activation == "none"):
            self.linear(np.eye(len(self.gain)), np.zeros(len(self.gain)))
        self.layers[-1] = replace(self.layers[-1], activation=activation)

    def finish(self) -> FloatNet:
        self.activate("none")
        return FloatNet(self.offset, self.scale, self.layers)


def _apply(builder: _Builder, name: str, module: nn.Module | None, operands: list[Any]) -> None:
    """In ``operands``, None stands for the rows and anything else is a constant."""
    if name in _IGNORED:
        return
    if builder.head:
        raise LakemlError(f"cannot quantize {builder.head} before the last layer: use ReLU")
    if isinstance(module, nn.Linear):
        bias = np.zeros(module.out_features) if module.bias is None else _array(module.bias)
        builder.linear(_array(module.weight), bias)
    elif name == "relu":
        builder.activate(name)
    elif name in _HEADS:
        builder.head = name
    elif name in _ARITHMETIC and len(operands) == 2 and sum(o is None for o in operands) == 1:
        _arithmetic(builder, name, *operands)
    else:
        shown = type(module).__name__ if module else name
        raise LakemlError(f"cannot quantize {shown}: build the network from Linear and ReLU")


def _arithmetic(builder: _Builder, name: str, left: Any, right: Any) -> None:
    constant = _array(right if left is None else left)
    if name == "add":
        builder.affine(1.0, constant)
    elif name == "sub":
        builder.affine(*((1.0, -constant) if left is None else (-1.0, constant)))
    elif name == "mul":
        builder.affine(constant, 0.0)
    elif left is None and constant.all():
        builder.affine(1 / constant, 0.0)
    else:
        raise LakemlError(
            "the network divides by zero or by its input: scale by non-zero constants"
        )


def _trace(module: nn.Module) -> fx.GraphModule:
    try:
        return fx.symbolic_trace(nn.Sequential(module))
    except Exception as error:  # Whatever the user's forward() raises on a symbolic input.
        raise LakemlError(
            f"cannot trace {type(module).__name__}.forward ({error}): "
            "write it without control flow that depends on its input"
        ) from error


def _walk(traced: fx.GraphModule, inputs: int) -> FloatNet:
    builder = _Builder(inputs)
    interpreter = fx.Interpreter(traced)
    constants: dict[fx.Node, Any] = {}
    shapes: set[fx.Node] = set()
    current = None
    for node in traced.graph.nodes:
        module = traced.get_submodule(node.target) if node.op == "call_module" else None
        name = type(module).__name__ if module else getattr(node.target, "__name__", node.target)
        name = name.lower().replace("_", "")
        sources = [source for source in node.all_input_nodes if source not in constants]
        if node.op == "placeholder":
            current = node
        elif not sources:
            interpreter.env = constants
            constants[node] = interpreter.run_node(node)
        elif name in ("size", "getattr") or shapes.issuperset(sources):
            shapes.add(node)
        elif [source for source in sources if source not in shapes] != [current]:
            raise LakemlError(
                f"cannot quantize a network that branches (at {node.name}): "
                "make it one chain of layers, without skip connections"
            )
        elif node.op != "output":
            operands = [None if arg is current else constants.get(arg, arg) for arg in node.args]
            _apply(builder, name, module, operands)
            current = node
    return builder.finish()


def from_torch(module: nn.Module, inputs: int) -> FloatNet:
    """The user's module is left as it is, in its own mode and on its own device."""
    return _walk(_trace(copy.deepcopy(module).cpu().eval()), inputs)
