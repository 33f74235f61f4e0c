"""The front end that PyTorch and ONNX share: it follows one row through a network's operations.

Layers with weights go to the builder at once. Any other operation waits until its result is
needed, because it may be part of a formula, such as GELU's, that only makes sense as a whole.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import GATED_ACTIVATIONS, FloatNetwork, activate, sigmoid
from lakeml.models.graph import formulas
from lakeml.models.graph.builder import GraphBuilder
from lakeml.models.graph.refusals import check_size, unsupported

# These are monotonic, so dropping one from the end of a network changes no decision.
HEADS: dict[str, Callable[[Floats], Floats]] = {
    "sigmoid": sigmoid,
    "logsigmoid": special.log_expit,
    "softmax": partial(special.softmax, axis=-1),
    "logsoftmax": partial(special.log_softmax, axis=-1),
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
}
_ACTIVATIONS = ("relu", "sigmoid", "tanh", "leaky_relu", *GATED_ACTIVATIONS)
# These can only be quantized as parts of a formula.
PARTS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "and": np.logical_and,
    "clip": np.clip,
    "equal": np.equal,
    "erf": special.erf,
    "erfc": special.erfc,
    "exp": np.exp,
    "greater": np.greater,
    "greaterorequal": np.greater_equal,
    "less": np.less,
    "lessorequal": np.less_equal,
    "log": np.log,
    "max": np.maximum,
    "min": np.minimum,
    "not": np.logical_not,
    "or": np.logical_or,
    "pow": np.power,
    "prelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": np.sign,
    "sqrt": np.sqrt,
    "square": np.square,
    "where": np.where,
}
ELEMENTWISE = {*_ARITHMETIC, *_ACTIVATIONS, *PARTS, "neg", "log1p"}
# The most operations that a formula may have, and the most values that its probes may take in all.
_FORMULA_SIZE = 32
_PROBE_BUDGET = 2**28


@dataclass(eq=False)
class Value:
    """A tensor that depends on the row. Its batch axis, if it has one, has a size of 1."""

    name: str
    shape: tuple[int, ...]
    # Returns the builder's tensor, or raises.
    build: Callable[[], Ints]
    arguments: Sequence["Value | np.ndarray"] = ()
    # The same operation on arrays of numbers. A layer with weights has none.
    compute: Callable[..., Any] | None = None
    result: Ints | LakemlError | None = None

    @classmethod
    def of(cls, elements: Ints) -> "Value":
        """Wrap a tensor of the builder."""
        return cls("layer", elements.shape, lambda: elements)

    @classmethod
    def refused(cls, name: str, shape: tuple[int, ...], error: LakemlError) -> "Value":
        """Return a tensor that raises an error if the network needs it."""

        def fail() -> Ints:
            raise error

        return cls(name, shape, fail)


Operand = Value | np.ndarray


@dataclass(frozen=True)
class Traced:
    """A converted network, and the function that was dropped from its end, if any."""

    net: FloatNetwork
    head: str | None
    has_log1p: bool

    def differs_from(self, rows: Floats, expected: np.ndarray) -> bool:
        """Return whether the original's outputs for the rows are not this network's."""
        actual = self.net.scores(rows)
        actual = HEADS[self.head](actual) if self.head else actual
        if actual.shape != expected.shape:
            return True
        return bool(np.abs(actual - expected).max() > 0.02 * np.abs(expected).max() + 1e-5)

    def decisions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the classes that the original's outputs stand for."""
        if self.net.outputs > 1:
            return np.asarray(outputs.argmax(axis=1), np.int16)
        tie = HEADS[self.head](np.zeros(1)).astype(outputs.dtype) if self.head else 0
        return np.asarray(outputs[:, 0] > tie, np.int16)


class _ReadsMoreError(Exception):
    """A formula depends on more than the tensor that is being probed."""


def along(x: Ints, axes: Sequence[int]) -> Ints:
    """Return a tensor with the given axes joined into its last one."""
    moved = np.moveaxis(x, tuple(axes), tuple(range(-len(axes), 0)))
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], -1)


class Tracer:
    """Turns operations on Values and constant arrays into a network. ``inputs`` is a flat row."""

    def __init__(self, inputs: int) -> None:
        self.builder = GraphBuilder(inputs)
        self.inputs = self.builder.inputs
        self._has_log1p, self._probed = False, 0

    def elements(self, x: Operand) -> Ints:
        """Return the builder's tensor for a value or a constant."""
        if not isinstance(x, Value):
            return self.builder.constant(x)
        if x.result is None:
            try:
                x.result = x.build()
            except LakemlError as error:
                x.result = error
                if (found := self._recognize(x)) is not None:
                    x.result = found
        if isinstance(x.result, LakemlError):
            raise x.result
        return x.result

    def move(self, function: Callable[..., Any], *operands: Operand) -> Value:
        """Apply a function that only selects, repeats or rearranges its operands' entries."""

        def build() -> Ints:
            tensors = (self.elements(x).astype(np.float64) for x in operands)
            return np.asarray(function(*tensors)).astype(np.int64)

        shape = np.shape(function(*(np.zeros(x.shape) for x in operands)))
        return Value("move", check_size(shape), build, operands, function)

    def apply(self, name: str, shown: str, *operands: Operand, slope: float = 0.0) -> Value:
        """Apply one of ELEMENTWISE. ``shown`` is the user's name for it."""
        shape = check_size(np.broadcast_shapes(*(x.shape for x in operands)))
        first = operands[0]
        if name == "neg":
            return self.apply("mul", shown, first, np.array(-1.0))
        if name in _ARITHMETIC:
            build = partial(self._arithmetic, name, *operands)
            return Value(name, shape, build, operands, _ARITHMETIC[name])
        if name == "log1p":
            return Value(name, shape, lambda: self._log(self.elements(first)), operands, np.log1p)
        if name in PARTS:
            refused = Value.refused(name, shape, unsupported(shown))
            return replace(refused, arguments=operands, compute=PARTS[name])

        def build_activation() -> Ints:
            return self.builder.activate(self.elements(first), name, slope)

        compute = partial(activate, activation=name, slope=slope)
        return Value(name, shape, build_activation, operands, compute)

    def head(self, name: str, x: Value) -> Value:
        """Apply one of HEADS, other than the sigmoid."""
        error = LakemlError(
            f"cannot quantize {name} before the last layer or in a regression: use ReLU"
        )
        return replace(Value.refused(name, x.shape, error), arguments=[x])

    def reduce(self, name: str, x: Value, axes: Sequence[int], keep_axes: bool) -> Value:
        """Take the "mean", "sum" or "max" along axes."""
        compute = partial(getattr(np, name), axis=tuple(axes), keepdims=keep_axes)
        shape = np.shape(compute(np.zeros(x.shape)))

        def build() -> Ints:
            windows = along(self.elements(x), axes)
            pooled = self.builder.pool(windows, name == "max").reshape(shape)
            return self.builder.affine(pooled, windows.shape[-1] if name == "sum" else 1, 0)

        return Value(f"reduce_{name}", shape, build, [x], compute)

    def linear(self, x: Value, weights: Floats, bias: Floats | None = None) -> Value:
        """Apply a dense layer, whose weights are [outputs, inputs], along the last axis."""
        bias = np.zeros(len(weights)) if bias is None else bias
        return Value.of(self.builder.linear(self.elements(x), weights, bias))

    def matmul(self, left: Operand, right: Operand) -> Value:
        """Multiply matrices, of which one is constant."""
        if isinstance(left, Value) and not isinstance(right, Value) and right.ndim <= 2:
            product = self.linear(left, np.atleast_2d(right.T))
            return product if right.ndim == 2 else self.move(lambda x: x[..., 0], product)
        if isinstance(right, Value) and not isinstance(left, Value) and left.ndim == 2:
            return self.move(lambda x: x.mT, self.linear(self.move(lambda x: x.mT, right), left))
        raise unsupported("MatMul")

    def normalize(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        """Standardize along axes, as LayerNorm does before its weights."""
        elements = self.elements(x)
        places = along(np.arange(elements.size).reshape(x.shape), axes)
        results = self.builder.norm(elements.ravel()[places], epsilon)
        return Value.of(results.ravel()[places.ravel().argsort()].reshape(x.shape))

    def batch_norm(
        self, x: Value, mean: Floats, variance: Floats, gain: Floats, shift: Floats
    ) -> Value:
        """Standardize each channel, along axis 1, with constants. The variance includes epsilon."""
        shape, elements = (-1, *[1] * (len(x.shape) - 2)), self.elements(x)
        for factor, addend in ((1.0, -mean), (1 / np.sqrt(variance), 0.0), (gain, shift)):
            elements = self.builder.affine(
                elements, np.reshape(factor, shape), np.reshape(addend, shape)
            )
        return Value.of(elements)

    def embed(self, x: Value, table: Floats) -> Value:
        """Return the rows of a table that the values index."""
        flat = table.reshape(len(table), -1)
        try:
            rows = self.builder.embed(self.elements(x), flat)
        except LakemlError:
            # Exporters wrap or clamp an index that is outside the table. lakeml abstains on those.
            bases = [base for base in self._bases(x) if self._keeps_indices(x, base, len(table))]
            if not bases:
                raise
            rows = self.builder.embed(self.elements(bases[-1]), flat)
        return Value.of(rows.reshape(*x.shape, *table.shape[1:]))

    def one_hot(self, x: Value, classes: int) -> Value:
        """Return a one-hot vector for each value, along a new last axis."""
        if not 1 <= classes <= abi.MAX_WIDTH:
            raise LakemlError(f"one_hot must be given 1 to {abi.MAX_WIDTH} classes: use Embedding")
        return self.embed(x, np.eye(classes))

    def finish(self, output: Value, keep_head: bool) -> Traced:
        """Return the network. Unless ``keep_head``, a final sigmoid or softmax is dropped."""
        steps, last = [], output
        while last.name in ("move", *_ARITHMETIC):
            variables = [x for x in last.arguments if isinstance(x, Value)]
            if len(variables) > 1:
                break
            steps.append(last)
            last = variables[0]
        head = last.name if last.name in HEADS and not keep_head else None
        if head:
            if any(step.name != "move" or len(step.arguments) > 1 for step in steps):
                raise LakemlError(
                    f"cannot quantize arithmetic on a {head} as a decision: "
                    f'end with the {head} or before it, or pass head="regression"'
                )
            if "softmax" in head and math.prod(output.shape) != math.prod(last.shape):
                raise LakemlError("cannot quantize one column of a softmax: return all its columns")
            assert isinstance(last.arguments[0], Value)
            output = last.arguments[0]
            for step in reversed(steps):
                assert step.compute
                output = self.move(step.compute, output)
        return Traced(self.builder.finish(self.elements(output)), head, self._has_log1p)

    def _log(self, x: Ints, chosen: Any = True, is_signed: bool = False) -> Ints:
        self._has_log1p |= not is_signed
        return self.builder.log(x, chosen)

    def _arithmetic(self, name: str, left: Operand, right: Operand) -> Ints:
        sign = -1.0 if name == "sub" else 1.0
        if isinstance(left, Value) and isinstance(right, Value):
            if name not in ("add", "sub"):
                raise unsupported(
                    "a product of two tensors" if name == "mul" else "a ratio of tensors"
                )
            first, second = self.elements(left), self.elements(right)
            return self.builder.add(first, self.builder.affine(second, sign, 0.0))
        x, constant = (left, right) if isinstance(left, Value) else (right, left)
        assert not isinstance(constant, Value)
        if name == "div" and not (x is left and constant.all()):
            raise LakemlError("the network divides by zero or by its input: scale by constants")
        if name in ("mul", "div"):
            return self.builder.affine(
                self.elements(x), constant if name == "mul" else 1 / constant, 0.0
            )
        gain, shift = (1.0, sign * constant) if x is left else (sign, constant)
        return self.builder.affine(self.elements(x), gain, shift)

    def _evaluate(self, x: Operand, known: dict[Value, Any]) -> Any:
        if not isinstance(x, Value):
            return x
        if x not in known:
            self._probed += math.prod(x.shape) + 1000
            if not x.compute or self._probed > _PROBE_BUDGET:
                raise _ReadsMoreError
            arguments = [self._evaluate(argument, known) for argument in x.arguments]
            known[x] = np.asarray(x.compute(*arguments), np.float64)
        return known[x]

    @staticmethod
    def _bases(x: Value) -> list[Value]:
        """Return the earlier values that ``x`` could be a formula of, the nearest first."""
        earlier = [x]
        for value in earlier:
            more = (arg for arg in value.arguments if isinstance(arg, Value) and arg not in earlier)
            earlier += dict.fromkeys(more) if len(earlier) < _FORMULA_SIZE else ()
        alike = (base for base in earlier[1:] if math.prod(base.shape) == math.prod(x.shape))
        return [base for base in alike if not isinstance(base.result, LakemlError)]

    def _keeps_indices(self, x: Value, base: Value, count: int) -> bool:
        """Return whether ``x`` equals ``base`` wherever that is an index below ``count``."""
        size = math.prod(base.shape)
        try:
            for first in range(0, count, size):
                probe = (first + np.arange(size, dtype=np.float64)) % count
                if (np.ravel(self._evaluate(x, {base: probe.reshape(base.shape)})) != probe).any():
                    return False
        except _ReadsMoreError:
            return False
        return True

    def _recognize(self, x: Value) -> Ints | None:
        """Build a value that is a known function of one earlier value, or return None."""
        for base in self._bases(x):
            try:
                with np.errstate(all="ignore"):
                    found = self._identify(x, base)
            except _ReadsMoreError:
                continue
            if found:
                return self._build_formula(found, base).reshape(x.shape)
        return None

    def _identify(
        self, x: Value, base: Value
    ) -> formulas.Elementwise | formulas.Normalization | None:
        def formula(probe: Floats) -> Floats:
            return np.ravel(self._evaluate(x, {base: probe}))

        return formulas.as_elementwise(formula, base.shape) or formulas.as_normalization(
            formula, base.shape
        )

    def _build_formula(
        self, found: formulas.Elementwise | formulas.Normalization, base: Value
    ) -> Ints:
        if isinstance(found, formulas.Normalization):
            results = self.elements(self.normalize(base, found.axes, found.epsilon))
        elif found.function in ("log", "log1p"):
            results = self._log(self.elements(base).ravel(), found.chosen, found.function == "log")
        else:
            results = self.builder.activate(self.elements(base), found.function, found.slope)
        # Probes leave rounding errors, which would make one channel's gains differ over time.
        gain, shift = (np.float32(x).astype(np.float64) for x in (found.gain, found.shift))
        return self.builder.affine(results.ravel(), gain, np.where(abs(shift) < 1e-12, 0, shift))
