"""Converts a user's nn.Module to a float network, by tracing its forward() on one row."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import fx, nn
from torch.fx.node import map_aggregate
from torch.nn.utils import parametrize

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.arrays import Columns, Floats, as_floats
from lakeml.models.floating import FloatGraph
from lakeml.models.graph import sequences
from lakeml.models.graph.calibrate import check_indices
from lakeml.models.graph.refusals import unsupported
from lakeml.models.graph.sequences import Window
from lakeml.models.graph.to_torch import TorchGraph
from lakeml.models.graph.tracer import ELEMENTWISE, HEADS, Operand, Traced, Tracer, Value
from lakeml.models.networks import LogInput
from lakeml.models.original import Original

# Modules, functions and methods are known by their names, in lower case without underscores.
_IDENTITIES = {"identity", "contiguous", "clone", "detach", "float", "double", "long", "int", "to"}
_IDENTITIES |= {"type", "typeas", "dropout", "alphadropout", "dropout1d"}
_JOINS = {"cat", "concat", "concatenate", "stack", "hstack"}
_MOVES = {"flatten", "unflatten", "squeeze", "unsqueeze", "view", "reshape", "transpose", "permute"}
_MOVES |= {"getitem", "select", "narrow", "split", "chunk", "unbind", "indexselect", "flip", "t"}
_MOVES |= {
    "expand",
    "repeat",
    "movedim",
    "swapaxes",
    "reflectionpad1d",
    "replicationpad1d",
    *_JOINS,
}
_CONSTANTS = {"size", "dim", "getattr", "newzeros", "zeroslike"}
_ALIASES = {"truediv": "div", "maximum": "max", "minimum": "min", "gt": "greater", "lt": "less"}
_ALIASES |= {"ge": "greaterorequal", "le": "lessorequal"}
# What a module of each name passes to its function, after the input.
_SETTINGS = {
    "linear": "weight bias",
    "conv1d": "weight bias stride padding dilation groups padding_mode",
    "embedding": "weight padding_idx max_norm",
    "layernorm": "normalized_shape weight bias eps",
    "leakyrelu": "negative_slope",
    "prelu": "weight",
    "gelu": "approximate",
    "maxpool1d": "kernel_size stride padding dilation ceil_mode",
    "avgpool1d": "kernel_size stride padding ceil_mode count_include_pad",
    "adaptivemaxpool1d": "output_size",
    "adaptiveavgpool1d": "output_size",
}


class _FxTracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, LogInput) or super().is_leaf_module(module, name)


class _Maximum(NamedTuple):
    values: Value
    indices: Value


def _array(value: Any) -> Floats:
    return np.asarray(torch.as_tensor(value, dtype=torch.float64).detach().numpy())


def _operand(value: Any) -> Operand:
    return value if isinstance(value, Value) else _array(value)


def _leaves(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(tree, leaves.append)
    return leaves


def _axes(x: Value, dim: Any) -> list[int]:
    return list(range(len(x.shape))) if dim is None else np.ravel(dim).tolist()


class _Functions:
    """The operations that have settings, each with the parameters of its PyTorch function."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._builder, self._elements = tracer, tracer.builder, tracer.elements

    def linear(self, x: Value, weight: Any, bias: Any = None) -> Value:
        return self._tracer.linear(x, _array(weight), None if bias is None else _array(bias))

    def matmul(self, left: Any, right: Any) -> Value:
        return self._tracer.matmul(_operand(left), _operand(right))

    def embedding(
        self, x: Value, weight: Any, padding_idx: Any = None, max_norm: Any = None, **_: Any
    ) -> Value:
        if max_norm is not None:
            raise LakemlError("cannot quantize an Embedding with max_norm: set it to None")
        return self._tracer.embed(x, _array(weight))

    def onehot(self, x: Value, num_classes: int = -1) -> Value:
        return self._tracer.one_hot(x, num_classes)

    def layernorm(
        self,
        x: Value,
        normalized_shape: Any,
        weight: Any = None,
        bias: Any = None,
        eps: float = 1e-5,
    ) -> Value:
        results = self._tracer.normalize(x, range(-len(normalized_shape), 0), eps)
        gain, shift = _array(1 if weight is None else weight), _array(0 if bias is None else bias)
        return Value.of(self._builder.affine(self._elements(results), gain, shift))

    def leakyrelu(self, x: Value, negative_slope: float = 0.01, inplace: bool = False) -> Value:
        return self._tracer.apply("leaky_relu", "LeakyReLU", x, slope=float(negative_slope))

    def prelu(self, x: Value, weight: Any) -> Value:
        if weight.numel() > 1:
            raise unsupported("PReLU")
        return self.leakyrelu(x, float(weight))

    def gelu(self, x: Value, approximate: str = "none") -> Value:
        return self._tracer.apply("gelu_tanh" if approximate == "tanh" else "gelu", "GELU", x)

    def clamp(self, x: Value, min: Any = None, max: Any = None) -> Value:
        limits = (-np.inf if min is None else min, np.inf if max is None else max)
        return self._tracer.apply("clip", "clamp", x, *map(_operand, limits))

    def pad(self, x: Value, pad: Any, mode: str = "constant", value: float | None = None) -> Value:
        def function(array: Floats, fill: Floats) -> Floats:
            filling = float(fill) if mode == "constant" else None
            return _array(nn.functional.pad(torch.tensor(array), pad, mode, filling))

        return self._tracer.move(function, x, np.array(value or 0.0))

    def conv1d(
        self, x: Value, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0,
        dilation: Any = 1, groups: int = 1, padding_mode: str = "zeros",
    ) -> Value:  # fmt: skip
        size, gap = weight.shape[-1], int(np.ravel(dilation)[0])
        total = (
            {"valid": 0, "same": gap * (size - 1)}[padding]
            if isinstance(padding, str)
            else 2 * int(np.ravel(padding)[0])
        )
        mode = "constant" if padding_mode == "zeros" else padding_mode
        padded = self._elements(self.pad(x, (total // 2, total - total // 2), mode))
        window = Window([size], np.ravel(stride).tolist(), [gap], [0], [0])
        arrays = _array(weight), None if bias is None else _array(bias)
        return Value.of(sequences.convolve(self._builder, padded, *arrays, window, groups))

    @staticmethod
    def _window(size: Any, stride: Any, padding: Any, dilation: Any) -> Window:
        settings = size, stride or size, dilation, padding, padding
        return Window(*(np.ravel(setting).tolist() for setting in settings))

    def maxpool1d(
        self, x: Value, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
        ceil_mode: bool = False, return_indices: bool = False,
    ) -> Value:  # fmt: skip
        window = self._window(kernel_size, stride, padding, dilation)
        return Value.of(sequences.max_pool(self._builder, self._elements(x), window, ceil_mode))

    def avgpool1d(
        self, x: Value, kernel_size: Any, stride: Any = None, padding: Any = 0,
        ceil_mode: bool = False, count_include_pad: bool = True,
    ) -> Value:  # fmt: skip
        window, elements = self._window(kernel_size, stride, padding, 1), self._elements(x)
        return Value.of(
            sequences.mean_pool(self._builder, elements, window, ceil_mode, count_include_pad)
        )

    @staticmethod
    def _adaptive_size(x: Value, output_size: Any) -> int:
        size, rest = divmod(x.shape[-1], int(np.ravel(output_size)[0]))
        if rest:
            raise LakemlError(
                "cannot quantize uneven adaptive pooling: make its size divide the steps"
            )
        return size

    def adaptivemaxpool1d(self, x: Value, output_size: Any, return_indices: bool = False) -> Value:
        return self.maxpool1d(x, self._adaptive_size(x, output_size))

    def adaptiveavgpool1d(self, x: Value, output_size: Any) -> Value:
        return self.avgpool1d(x, self._adaptive_size(x, output_size))

    def mean(self, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
        return self._tracer.reduce("mean", x, _axes(x, dim), keepdim)

    def sum(self, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
        return self._tracer.reduce("sum", x, _axes(x, dim), keepdim)

    def amax(self, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
        return self._tracer.reduce("max", x, _axes(x, dim), keepdim)

    def max(self, x: Value, dim: Any = None, keepdim: bool = False) -> Value | _Maximum:
        if not isinstance(dim, int):
            return (
                self.amax(x) if dim is None else self._tracer.apply("max", "max", x, _operand(dim))
            )
        values = self.amax(x, dim, keepdim)
        return _Maximum(values, Value.refused("argmax", values.shape, unsupported("argmax")))

    def var(
        self,
        x: Value,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        correction: int | None = None,
    ) -> Value:
        def compute(array: Floats) -> Any:
            lost = int(unbiased) if correction is None else correction
            return array.var(tuple(_axes(x, dim)), ddof=lost, keepdims=keepdim)

        value = Value.refused("var", np.shape(compute(np.zeros(x.shape))), unsupported("var"))
        value.arguments, value.compute = [x], compute
        return value


class _Converter(fx.Interpreter):
    """Runs a traced graph, in which each tensor that depends on the row is a Value."""

    def __init__(self, module: nn.Module, graph: fx.Graph, tracer: Tracer) -> None:
        super().__init__(module, graph=graph)
        self.extra_traceback = False
        self._tracer, self._functions = tracer, _Functions(tracer)

    def run_node(self, node: fx.Node) -> Any:
        arguments, keywords = self.fetch_args_kwargs_from_env(node)
        values = [leaf for leaf in _leaves((arguments, keywords)) if isinstance(leaf, Value)]
        if not values or node.op == "output":
            return super().run_node(node)
        module = self.fetch_attr(str(node.target)) if node.op == "call_module" else None
        kind = node.target if module is None else parametrize.type_before_parametrizations(module)
        shown = getattr(kind, "__name__", str(kind))
        name = shown.lower().replace("_", "")
        name, x = _ALIASES.get(name, name), arguments[0] if arguments else values[0]

        if name in ("getitem", "getattr") and isinstance(x, tuple | list):
            return super().run_node(node)
        if name in _IDENTITIES:
            return x
        if name == "getitem" and isinstance(x, torch.Tensor) and isinstance(arguments[1], Value):
            return self._tracer.embed(arguments[1], _array(x))
        if name in _MOVES or (name == "getattr" and arguments[1] in ("T", "mT")):
            if name not in _JOINS and values != [x]:
                raise LakemlError(
                    f"cannot quantize {shown} with an index from the row: use Embedding"
                )
            return self._move(node, name, (arguments, keywords))
        if name in _CONSTANTS:
            return self._call(
                node, (arguments, keywords), {id(x): np.zeros(x.shape) for x in values}
            )
        if module is not None and (
            result := self._module(module, name, x, (arguments[1:], keywords))
        ):
            return result
        if hasattr(_Functions, name):
            return getattr(self._functions, name)(*arguments, **keywords)
        if name in HEADS and name != "sigmoid":
            return self._tracer.head(name, x)
        if name in ELEMENTWISE and keywords.keys() <= {"inplace"}:
            return self._tracer.apply(name, shown, *map(_operand, arguments))
        raise unsupported(shown)

    def _call(self, node: fx.Node, given: Any, arrays: dict[int, Floats]) -> Any:
        """Run a node in PyTorch, with arrays in place of the arguments that have their ids."""
        filled = map_aggregate(
            given, lambda x: torch.tensor(arrays[id(x)]) if id(x) in arrays else x
        )
        return getattr(self, node.op)(node.target, *filled)

    def _move(self, node: fx.Node, name: str, given: Any) -> Any:
        kinds = (Value, torch.Tensor) if name in _JOINS else (Value,)
        moved = [leaf for leaf in _leaves(given) if isinstance(leaf, kinds)]

        def run(*arrays: Floats) -> Any:
            return self._call(node, given, dict(zip(map(id, moved), arrays, strict=True)))

        def part(index: int | None) -> Value:
            def function(*arrays: Floats) -> Floats:
                return _array(run(*arrays) if index is None else run(*arrays)[index])

            return self._tracer.move(function, *map(_operand, moved))

        result = run(*(np.zeros(leaf.shape) for leaf in moved))
        return (
            part(None) if isinstance(result, torch.Tensor) else tuple(map(part, range(len(result))))
        )

    def _module(self, module: Any, name: str, x: Value, rest: Any) -> Any:
        """Apply a module that has weights or settings. Return None for any other."""
        if name in _SETTINGS:
            # These hooks compute a pruned or normalized weight.
            for hook in module._forward_pre_hooks.values():
                if type(hook).__module__.startswith("torch.nn.utils"):
                    hook(module, ())
            settings = [getattr(module, setting) for setting in _SETTINGS[name].split()]
            return getattr(self._functions, name)(x, *settings)
        if isinstance(module, nn.ConstantPad1d):
            return self._functions.pad(x, module.padding, value=module.value)
        if isinstance(module, LogInput):
            chosen = module.chosen(torch.zeros(x.shape)).numpy()
            return Value.of(self._tracer.builder.log(self._tracer.elements(x), chosen))
        if isinstance(module, nn.BatchNorm1d):
            if module.running_var is None:
                raise LakemlError("cannot quantize this BatchNorm1d: set track_running_stats=True")
            gain, shift = (module.weight, module.bias) if module.affine else (1, 0)
            mean, variance = _array(module.running_mean), _array(module.running_var) + module.eps
            return self._tracer.batch_norm(x, mean, variance, _array(gain), _array(shift))
        if isinstance(module, nn.LSTM | nn.GRU):
            if any(
                isinstance(state, Value) or (state is not None and state.any())
                for state in _leaves(rest)
            ):
                raise sequences.initial_state_error()
            return self._recurrent(module, x)
        return None

    def _recurrent(self, module: nn.LSTM | nn.GRU, x: Value) -> Any:
        if module.proj_size:
            raise LakemlError("cannot quantize a projected LSTM: use a plain one")
        builder, directions = self._tracer.builder, 1 + module.bidirectional
        states, finals = self._tracer.elements(x).reshape(-1, x.shape[-1]), []
        for first in range(0, len(module.all_weights), directions):
            runs = [
                sequences.recur(builder, states, [*map(_array, weights)], is_reversed=bool(index))
                for index, weights in enumerate(module.all_weights[first : first + directions])
            ]
            finals += [run[0 if index else -1] for index, run in enumerate(runs)]
            states = np.hstack(runs)
        final = Value.of(np.stack(finals)[:, None])
        cell = Value.refused("cell", final.shape, sequences.cell_error())
        outputs = Value.of(states.reshape(*x.shape[:-1], -1))
        return outputs, (final, cell) if isinstance(module, nn.LSTM) else final


def _trace(module: nn.Sequential, shape: tuple[int, ...], keep_head: bool) -> Traced:
    own = module[0]
    if isinstance(own, nn.Sequential) and [*map(type, own)] == [nn.Identity, TorchGraph]:
        return Traced(cast(TorchGraph, own[1]).to_float(), None, False)
    tracer = Tracer(int(np.prod(shape)))
    converter = _Converter(module, _FxTracer().trace(module), tracer)
    with torch.no_grad():
        output = converter.run(Value.of(tracer.inputs.reshape(1, *shape)))
    if not isinstance(output, Value):
        raise LakemlError(
            "cannot quantize a network that gives several results, or none that depends on its "
            "input: give one tensor"
        )
    return tracer.finish(output, keep_head)


def _input_type(module: nn.Module, sample: Floats) -> torch.dtype:
    """Return the first dtype that the module accepts: float64, that of its parameters, or int64."""
    own = next((weights.dtype for weights in module.parameters()), torch.float32)
    for dtype in (torch.float64, own, torch.int64):
        try:
            with torch.no_grad():
                module(torch.tensor(sample, dtype=dtype))
        except (RuntimeError, ValueError, IndexError):
            continue
        return dtype
    return own


def from_torch(
    module: nn.Module, sample: Floats, features: Sequence[str], keep_head: bool
) -> Original:
    """Convert a module without changing it. ``sample`` is a few rows in its input shape."""
    # Pruning and cached activations leave tensors behind that deepcopy refuses.
    held = (value for part in module.modules() for value in vars(part).values())
    computed = {id(t): t.detach() for t in held if isinstance(t, torch.Tensor) and not t.is_leaf}
    copied = nn.Sequential(copy.deepcopy(module, computed)).cpu().eval()

    def run(rows: Floats) -> torch.Tensor:
        with torch.no_grad():
            result: torch.Tensor = copied(
                torch.tensor(rows, dtype=dtype).reshape(-1, *sample.shape[1:])
            )
        return result.reshape(len(rows), -1)

    try:
        traced, rows = _trace(copied, sample.shape[1:], keep_head), sample.reshape(len(sample), -1)
        if isinstance(traced.net, FloatGraph):
            check_indices(traced.net, list(rows.T), features)
        dtype = _input_type(copied, sample)
        # A PyTorch forward hook, for one, is not traced.
        if traced.differs_from(_array(torch.tensor(rows, dtype=dtype)), _array(run(rows))):
            raise LakemlError(
                "the traced network does not compute what the module does: remove its hooks, "
                "dropout that stays on, and any step that mixes a batch's rows or works in place"
            )
    except LakemlError:
        raise
    except Exception as error:  # Whatever the user's forward() raises.
        raise LakemlError(
            f"cannot trace {type(module).__name__} on rows of shape {sample.shape[1:]} ({error}): "
            "check the shape, and write a forward() that takes one tensor, without control flow "
            "that depends on it"
        ) from error

    def decide(columns: Columns) -> np.ndarray:
        result = run(as_floats(columns))
        outputs = _array(result).astype(np.float64 if result.dtype == torch.float64 else np.float32)
        return outputs[:, 0] if keep_head else traced.decisions(outputs)

    head = Head.MULTICLASS if traced.net.outputs > 1 else Head.BINARY
    head = Head.REGRESSION if keep_head else head
    return Original(traced.net, head, decide, has_log1p=traced.has_log1p)
