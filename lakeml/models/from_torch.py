"""Converts a user's nn.Module to a float network, by tracing its forward().

The traced graph runs on one dummy row in which each value is its own index. After any reshape,
slice or transpose, the indices show which values the next layer gets, and in what order.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.arrays import Columns, Floats, as_floats
from lakeml.models.floating import FloatNet
from lakeml.models.net_builder import NetBuilder
from lakeml.models.networks import LogInput
from lakeml.models.original import Original

# Modules, functions and methods are known by their names, in lower case without underscores.
_RESHAPES = {"identity", "flatten", "unflatten", "squeeze", "unsqueeze", "view", "reshape"}
_RESHAPES |= {"transpose", "permute", "select", "contiguous", "clone", "float", "double", "to"}
_RESHAPES |= {"getitem", "dropout", "alphadropout", "dropout1d"}
_CONSTANTS = {"size", "dim", "getattr", "newzeros", "zeroslike"}
_ARITHMETIC = {"add", "sub", "mul", "truediv", "div"}
# These are monotonic, so dropping one from the end of a network changes no decision.
_HEADS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "sigmoid": torch.sigmoid,
    "logsigmoid": nn.functional.logsigmoid,
    "softmax": lambda x: x.softmax(-1),
    "logsoftmax": lambda x: x.log_softmax(-1),
}
# For error messages: what to use in place of each unsupported operation.
_INSTEAD = {
    "ReLU": "clamp leakyrelu prelu rrelu relu6 elu selu celu gelu silu mish softplus hardswish",
    "Tanh": "hardtanh softsign",
    "Sigmoid": "hardsigmoid",
    "LSTM": "gru rnn lstmcell grucell rnncell transformerencoder multiheadattention",
    "BatchNorm1d": "layernorm groupnorm rmsnorm instancenorm1d",
    "Linear on the flattened input": "conv1d conv2d conv3d maxpool1d avgpool1d matmul bilinear",
    "Linear on one-hot inputs": "embedding embeddingbag",
    "nn.Linear": "linear",
    "the scores": "argmax",
    "lakeml.LogInput": "log log2 log10",
}


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, LogInput) or super().is_leaf_module(module, name)


def _array(value: Any) -> Floats:
    return np.asarray(torch.as_tensor(value, dtype=torch.float64).detach().numpy())


def _positions(*shape: int) -> torch.Tensor:
    return torch.arange(int(np.prod(shape)), dtype=torch.float64).reshape(shape)


class _GraphConverter(fx.Interpreter):
    """Runs a traced graph, and adds each of its operations to a NetBuilder."""

    def __init__(self, module: nn.Module, graph: fx.Graph, inputs: int, keep_head: bool) -> None:
        super().__init__(module, graph=graph)
        self.extra_traceback = False
        self.has_log1p = False
        self.builder = NetBuilder(inputs)
        self.head: str | None = None
        self._keep_head = keep_head
        # The nodes that hold the current values, and those that held earlier ones.
        self._current: set[fx.Node] = set()
        self._consumed: set[fx.Node] = set()

    def run_node(self, node: fx.Node) -> Any:
        module = self.fetch_attr(str(node.target)) if node.op == "call_module" else None
        shown = getattr(type(module) if module else node.target, "__name__", str(node.target))
        name = shown.lower().replace("_", "")
        sources = [*(self._current | self._consumed).intersection(node.all_input_nodes)]
        if node.op != "placeholder" and (not sources or name in _CONSTANTS):
            return super().run_node(node)
        if len(sources) > 1 or self._consumed.intersection(sources):
            raise LakemlError(
                f"cannot quantize a network that branches (at {node.name}): "
                "make it one chain of layers, without skip connections"
            )
        if node.op == "placeholder" or name in _RESHAPES:
            self._current.add(node)
            return super().run_node(node)

        x = self.env[sources[0]]
        if not isinstance(x, torch.Tensor) or x.min() < 0:
            raise LakemlError(
                "cannot quantize a network that gives several results, or reads an LSTM's cell "
                "or inner layers: give one tensor, and use the LSTM's output"
            )
        if self.head in ("softmax", "logsoftmax") and x.numel() != self.builder.size:
            raise LakemlError("cannot quantize one column of a softmax: return all its columns")
        self.builder.pick(x.flatten().long().numpy())
        self._consumed |= self._current
        self._current = {node}
        return None if node.op == "output" else self._step(node, name, shown, module, x)

    def _step(self, node: fx.Node, name: str, shown: str, module: Any, x: torch.Tensor) -> Any:
        if self.head not in (None, "sigmoid"):
            raise LakemlError(f"cannot quantize {self.head} before the last layer: use ReLU")
        if self.head and name in _ARITHMETIC:
            raise LakemlError(
                "cannot quantize arithmetic on a sigmoid as a decision: "
                'end with the sigmoid or before it, or pass head="regression"'
            )
        if self.head:
            self.builder.activate("sigmoid")
            self.head = None
        arguments, keywords = self.fetch_args_kwargs_from_env(node)

        if isinstance(module, nn.LSTM):
            return self._lstm(module, x, [*arguments[1:], *keywords.values()])
        if isinstance(module, nn.Linear):
            bias = np.zeros(module.out_features) if module.bias is None else _array(module.bias)
            self.builder.linear(_array(module.weight), bias)
            return _positions(*x.shape[:-1], len(bias))
        if isinstance(module, nn.BatchNorm1d):
            self._batch_norm(module, x)
        elif isinstance(module, LogInput) or name == "log1p":
            self.builder.log((module or LogInput()).chosen(x).expand(x.shape).flatten().numpy())
            self.has_log1p |= name == "log1p"
        elif name in ("relu", "tanh") or (name == "sigmoid" and self._keep_head):
            self.builder.activate(name)
        elif name in _HEADS and not self._keep_head:
            self.head = name
        elif name == "neg":
            self.builder.affine(-1.0, 0.0)
        elif name in _ARITHMETIC and not keywords and sum(arg is x for arg in arguments) == 1:
            self._arithmetic(name, x, *arguments)
        else:
            instead = [key for key, names in _INSTEAD.items() if name in names.split()]
            instead.append("Linear, ReLU, Sigmoid, Tanh, BatchNorm1d, Dropout and LSTM")
            raise LakemlError(f"cannot quantize {shown}: use {instead[0]} in its place")
        return _positions(*x.shape)

    def _arithmetic(self, name: str, x: torch.Tensor, left: Any, right: Any) -> None:
        constant = np.broadcast_to(_array(right if left is x else left), x.shape).ravel()
        if name == "add":
            self.builder.affine(1.0, constant)
        elif name == "sub":
            self.builder.affine(*((1.0, -constant) if left is x else (-1.0, constant)))
        elif name == "mul":
            self.builder.affine(constant, 0.0)
        elif left is x and constant.all():
            self.builder.affine(1 / constant, 0.0)
        else:
            raise LakemlError("the network divides by zero or by its input: scale by constants")

    def _batch_norm(self, module: nn.BatchNorm1d, x: torch.Tensor) -> None:
        if module.running_var is None:
            raise LakemlError("cannot quantize this BatchNorm1d: set track_running_stats=True")

        def spread(values: Any) -> Floats:
            return np.repeat(_array(values), x.numel() // module.num_features)

        self.builder.affine(1.0, -spread(module.running_mean))
        self.builder.affine(1 / np.sqrt(spread(module.running_var) + module.eps), 0.0)
        if module.affine:
            self.builder.affine(spread(module.weight), spread(module.bias))

    def _lstm(self, module: nn.LSTM, x: torch.Tensor, initial: list[Any]) -> Any:
        if module.bidirectional or module.proj_size:
            raise LakemlError("cannot quantize a bidirectional or projected LSTM: use a plain one")
        if any(state.any() for states in initial if states for state in states):
            raise LakemlError("cannot quantize an LSTM with an initial state: start it from zeros")
        for weights in module.all_weights:
            on_inputs, on_state, *biases = map(_array, weights)
            bias = sum(biases, np.zeros(len(on_inputs)))
            self.builder.lstm(np.hstack([on_inputs, on_state]), bias, x.numel() // x.shape[-1])
        states = _positions(*x.shape[:-1], module.hidden_size)
        # Of the final states only the last layer's is among the outputs; -1 marks the others.
        unknown = -torch.ones(module.num_layers, 1, module.hidden_size, dtype=torch.float64)
        final = torch.cat([unknown[1:], states.flatten()[-module.hidden_size :].view(1, 1, -1)])
        return states, (final, unknown)


def _check_trace(module: nn.Module, net: FloatNet, head: str | None, rows: torch.Tensor) -> None:
    """Raise if the traced network differs from the module, as a PyTorch forward hook can cause."""
    with torch.no_grad():
        expected = module(rows).reshape(len(rows), -1).double()
    actual = torch.tensor(net.scores(_array(rows).reshape(len(rows), -1)))
    actual = _HEADS[head](actual) if head else actual
    if (
        actual.shape != expected.shape
        or (actual - expected).abs().max() > 0.02 * expected.abs().max() + 1e-5
    ):
        raise LakemlError(
            "the traced network does not compute what the module does: "
            "remove its hooks, dropout that stays on, and any step that mixes a batch's rows"
        )


def _input_type(module: nn.Module, sample: Floats) -> torch.dtype:
    """Return float64 if the module accepts it, and otherwise the dtype of its parameters."""
    try:
        with torch.no_grad():
            module(torch.tensor(sample))
    except (RuntimeError, ValueError):
        return next((weights.dtype for weights in module.parameters()), torch.float32)
    return torch.float64


def from_torch(module: nn.Module, sample: Floats, keep_head: bool) -> Original:
    """Convert a module without changing it. ``sample`` is a few rows in its input shape."""
    # Pruning and cached activations leave tensors behind that deepcopy refuses.
    held = (value for part in module.modules() for value in vars(part).values())
    computed = {id(t): t.detach() for t in held if isinstance(t, torch.Tensor) and not t.is_leaf}
    copied = nn.Sequential(copy.deepcopy(module, computed)).cpu().eval()
    try:
        converter = _GraphConverter(copied, _Tracer().trace(copied), sample[0].size, keep_head)
        with torch.no_grad():
            converter.run(_positions(1, *sample.shape[1:]))
        net = converter.builder.finish()
        dtype = _input_type(copied, sample)
        _check_trace(copied, net, converter.head, torch.tensor(sample, dtype=dtype))
    except LakemlError:
        raise
    except Exception as error:  # Whatever the user's forward() raises.
        raise LakemlError(
            f"cannot trace {type(module).__name__} on rows of shape {sample.shape[1:]} ({error}): "
            "check the shape, and write forward() without control flow that depends on its input"
        ) from error
    tie = float(_HEADS[converter.head](torch.zeros(1))) if converter.head else 0.0

    def decide(columns: Columns) -> np.ndarray:
        rows = torch.tensor(as_floats(columns), dtype=dtype).reshape(-1, *sample.shape[1:])
        with torch.no_grad():
            result = copied(rows)
        outputs = _array(result).reshape(len(rows), -1)
        if keep_head:
            return outputs[:, 0].astype(np.float64 if result.dtype == torch.float64 else np.float32)
        return (outputs.argmax(axis=1) if net.outputs > 1 else outputs[:, 0] > tie).astype(np.int16)

    head = Head.MULTICLASS if net.outputs > 1 else Head.BINARY
    head = Head.REGRESSION if keep_head else head
    return Original(net, head, decide, has_log1p=converter.has_log1p)
