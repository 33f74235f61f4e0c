"""Exports a quantized model as a self-contained C header that matches the engine bit for bit."""

import re
import textwrap
from typing import Any

import jinja2
import numpy as np

from lakeml.kernel import abi
from lakeml.kernel.abi import Activation, Head
from lakeml.models.integer import Forest, IntegerNet, Lstm

_LOWEST = str(np.iinfo(np.int64).min)


def _values(array: Any) -> str:
    text = textwrap.fill(", ".join(map(str, np.ravel(array).astype(np.int64))), 96)
    return textwrap.indent(text.replace(_LOWEST, f"{int(_LOWEST) + 1} - 1"), "\t")


def _string(text: str) -> str:
    plain = re.sub(rb"[^\w .+\[\]-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{plain.decode()}"'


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
        # Each layer's dense part, and the LSTM that it is the gates of.
        stages=[
            (part.gates, part) if isinstance(part, Lstm) else (part, None)
            for part in net.layers
            if not forest
        ],
        widths=[layer.outputs for layer in net.layers],
        outputs=net.layers[-1].outputs,
        unit=float(score_unit),
        Activation=Activation,
        Head=Head,
        abi=abi,
    )
