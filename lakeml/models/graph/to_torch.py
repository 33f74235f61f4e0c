"""The PyTorch form of a float graph."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from lakeml.errors import LakemlError
from lakeml.models.floating import (
    FloatDense,
    FloatEmbedding,
    FloatGraph,
    FloatGru,
    FloatLayer,
    FloatLstm,
    FloatNorm,
    FloatOperator,
    FloatPool,
)

_ACTIVATIONS: dict[str, Any] = {
    "none": lambda x: x,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


class _Layer(nn.Module):
    """A float layer whose arrays are parameters. It maps [rows, windows, width] to its outputs."""

    def __init__(self, layer: FloatLayer) -> None:
        super().__init__()
        self.layer, members = layer, vars(layer)
        trained = members.keys() & {"weights", "bias", "table"}
        self.arrays = nn.ParameterDict(
            {k: torch.tensor(members[k]).float() for k in sorted(trained)}
        )
        self.parts = nn.ModuleDict(
            {k: _Layer(v) for k, v in members.items() if isinstance(v, FloatDense)}
        )

    def to_float(self) -> FloatLayer:
        members = {key: array.detach().cpu().double().numpy() for key, array in self.arrays.items()}
        parts: dict[str, Any] = dict(self.parts.items())
        return replace(
            self.layer, **members, **{key: part.to_float() for key, part in parts.items()}
        )

    def _sums(self, *parts: torch.Tensor) -> torch.Tensor:
        return functional.linear(torch.cat(parts, -1), self.arrays["weights"], self.arrays["bias"])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        layer = self.layer
        if isinstance(layer, FloatPool):
            return x.amax(-1) if layer.is_max else x.mean(-1)
        if isinstance(layer, FloatEmbedding):
            rows = layer.rows(x.detach().cpu().numpy())
            if (rows == len(layer.table)).any():
                raise LakemlError("a feature has a value for which its embedding has no row")
            return functional.embedding(torch.tensor(rows, device=x.device), self.arrays["table"])
        if isinstance(layer, FloatLstm | FloatGru):
            return self._states(layer, x)
        if isinstance(layer, FloatNorm):
            weights, bias = self.arrays["weights"], self.arrays["bias"]
            x = functional.layer_norm(x, x.shape[-1:], weights, bias, layer.epsilon)
        else:
            x = self._sums(x)
        if layer.activation == "leaky_relu":
            return functional.leaky_relu(x, layer.slope)
        return torch.as_tensor(_ACTIVATIONS[layer.activation](x))

    def _states(self, layer: FloatLstm | FloatGru, x: torch.Tensor) -> torch.Tensor:
        state = cell = x.new_zeros(len(x), layer.hidden)
        states = []
        for step in x.unbind(1):
            if isinstance(layer, FloatLstm):
                i, f, g, o = self._sums(step, state).chunk(4, -1)
                cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
                state = o.sigmoid() * cell.tanh()
            else:
                joined, candidate = torch.cat([step, state], -1), self.parts["candidate"]
                reset, keep = self.parts["gates"](joined).sigmoid().chunk(2, -1)
                if layer.resets_after:
                    direct, gated = candidate(joined).chunk(2, -1)
                    sums = direct + reset * gated
                else:
                    sums = candidate(torch.cat([step, reset * state], -1))
                state = torch.lerp(sums.tanh(), state, keep)
            states.append(state)
        return torch.stack(states, 1) if layer.sequence else state


class TorchGraph(nn.Module):
    """A graph as a trainable module, which maps raw features to scores."""

    def __init__(self, graph: FloatGraph, scaling: nn.Module) -> None:
        super().__init__()
        self.graph, self.scaling = graph, scaling
        self.layers = nn.ModuleList(_Layer(op.layer) for op in graph.operators)

    def to_float(self) -> FloatGraph:
        """Return the graph with this module's present weights."""
        layers: list[Any] = list(self.layers)
        pairs = zip(layers, self.graph.operators, strict=True)
        return replace(
            self.graph, operators=[FloatOperator(x.to_float(), op.sources) for x, op in pairs]
        )

    def last_layer(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the weights and the bias that give the scores."""
        arrays = cast(_Layer, self.layers[-1]).arrays
        return arrays["weights"], arrays["bias"]

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        # A zero in front of the values serves as padding.
        values = functional.pad(self.scaling(rows), (1, 0))
        for op, layer in zip(self.graph.operators, self.layers, strict=True):
            is_raw = isinstance(op.layer, FloatEmbedding)
            sources = torch.tensor(np.add(op.sources, not is_raw), device=rows.device)
            outputs = layer((rows if is_raw else values)[:, sources])
            values = torch.cat([values, outputs.flatten(1)], 1)
        return values[:, -self.graph.outputs :]
