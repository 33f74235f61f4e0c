"""Exports a quantized model as a self-contained C header that matches the engine bit for bit."""

import re
import textwrap
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from lakeml.kernel import abi
from lakeml.kernel.abi import Activation, Head, OperatorKind
from lakeml.models.integer import Dense, Forest, Graph, IntegerNet, Lstm, Operator

_LOWEST = str(np.iinfo(np.int64).min)


def _values(array: Any) -> str:
    text = textwrap.fill(", ".join(map(str, np.ravel(array).astype(np.int64))), 96)
    return textwrap.indent(text.replace(_LOWEST, f"{int(_LOWEST) + 1} - 1"), "\t")


def _string(text: str) -> str:
    plain = re.sub(rb"[^\w .+\[\]-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{plain.decode()}"'


@dataclass(frozen=True)
class _Part:
    """A graph's operator, with the numbers that the header's arrays and functions have for it."""

    op: Operator
    start: int
    units: list[int]
    numbers: int
    is_last_step: bool
    resets_after: bool


def _network(net: IntegerNet) -> dict[str, Any]:
    """Return the dense layers, each with any LSTM that it is the gates of, and a graph's parts."""
    numbers, graph = net.fallback.layers if net.fallback else [], net.layers[0]
    if not isinstance(graph, Graph):
        layers = (layer for layer in net.layers if isinstance(layer, Dense | Lstm))
        chain = [(x.gates, x) if isinstance(x, Lstm) else (x, None) for x in layers]
        return {"stages": chain, "parts": [], "numbers": numbers}
    # As in a chain, the LSTMs are numbered first.
    order = np.argsort([op.operation != OperatorKind.LSTM for op in graph.operators], kind="stable")
    starts = np.cumsum([graph.inputs, *(op.outputs for op in graph.operators)])
    stages: list[tuple[Dense, Lstm | None]] = []
    parts = {}
    for number, index in enumerate(order, 1):
        op, units = graph.operators[index], []
        flags = bool(op.flags & abi.LAST_STEP), bool(op.flags & abi.RESET_AFTER)
        for layer in op.layers:
            lstm = Lstm(layer, len(op.sources), not flags[0], op.top)
            stages.append((layer, lstm if op.operation == OperatorKind.LSTM else None))
            units.append(len(stages))
        parts[index] = _Part(op, starts[index], units, number, *flags)
    return {
        "stages": stages,
        "parts": [parts[index] for index in sorted(parts)],
        "numbers": [numbers[index] for index in (*order + 1, 0)] if numbers else [],
    }


def to_c(net: IntegerNet, score_unit: float, model_id: str, stem: str) -> str:
    """Return the header's text. Its identifiers start with ``stem``."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lakeml.models", ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(values=_values, c_string=_string)
    name = re.sub(r"\W", "_", stem, flags=re.ASCII)
    forest = net.layers[0] if isinstance(net.layers[0], Forest) else None
    return environment.get_template("model.h.jinja").render(
        p=name if name[:1].isalpha() else f"model_{name}",
        id=model_id,
        net=net,
        forest=forest,
        fill=net.fills and np.where(net.fills.is_taken, net.fills.value, abi.MISSING),
        **_network(net),
        widths=[layer.outputs for layer in net.layers],
        outputs=net.layers[-1].outputs,
        unit=float(score_unit),
        Activation=Activation,
        Head=Head,
        Kind=OperatorKind,
        abi=abi,
    )
