"""Loads the worker's models from a lakeml model file, or from code and weights. Never pickle."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import safetensors.torch
import torch

from lakeml.config import projects
from lakeml.config.schema import check_names
from lakeml.errors import LakemlError, describe
from lakeml.kernel.abi import MISSING, Head
from lakeml.offload.options import split_source


@dataclass(frozen=True)
class ServedModel:
    """A model that the worker runs, and how to feed it and read its output."""

    forward: Callable[[torch.Tensor], torch.Tensor]
    dtype: torch.dtype
    # With None, the model takes all of the caller's columns in their order.
    features: Sequence[str] | None
    head: Head | None
    # The value of one integer step in a regression's output.
    unit: float = 1e-6
    # What the model takes in place of each missing feature, if it takes any.
    fills: torch.Tensor | None = None
    # For some features, the only values that their embeddings have rows for.
    allowed: Sequence[tuple[int, torch.Tensor]] = ()

    def inputs(self, rows: torch.Tensor, scales: torch.Tensor | float | None) -> torch.Tensor:
        """Return the caller's numbers, divided by any scales, as ``forward`` takes them."""
        numbers = rows if scales is None else rows.double() / scales
        if self.fills is not None:
            numbers = torch.where(rows == MISSING, self.fills, numbers)
        return numbers.to(self.dtype)

    def replace_unknown(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        """Overwrite the values that have no embedding, and return masks of the rows with such."""
        masks = []
        for feature, values in self.allowed:
            masks.append(~torch.isin(inputs[:, feature], values))
            inputs[masks[-1], feature] = values[0]
        return masks


def _from_model_file(path: str, device: torch.device) -> ServedModel:
    from lakeml.models.floating import FloatGraph, FloatNetwork
    from lakeml.models.missing import fill_values
    from lakeml.models.model import load_model

    model = load_model(path)
    floating = model.parts.floating

    def trees(rows: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(floating.scores(rows.cpu().numpy()))

    forward = model.to_torch().to(device).eval() if isinstance(floating, FloatNetwork) else trees
    head = Head[model.head.upper()]
    integer = model.parts.integer
    fills = torch.tensor(fill_values(integer), device=device) if integer.fills else None
    allowed = [
        (feature, torch.tensor(table.keys, dtype=torch.float64, device=device))
        for feature, table in (floating.embeddings() if isinstance(floating, FloatGraph) else ())
        if not table.has_other_row
    ]
    unit = model.parts.score_unit
    return ServedModel(forward, torch.float64, model.features, head, unit, fills, allowed)


def _from_code(code: str, name: str, weights: str | None, device: torch.device) -> ServedModel:
    arguments = {}
    if weights:
        with safetensors.safe_open(weights, "pt") as file:
            arguments = json.loads((file.metadata() or {}).get("arguments", "{}"))
    module = projects.member(code, name)(**arguments)
    if not isinstance(module, torch.nn.Module):
        raise LakemlError(f"{name} returns a {type(module).__name__}, and not a torch.nn.Module")
    if weights:
        safetensors.torch.load_model(module, weights)
    if head := getattr(module, "lakeml_head", None):
        check_names("lakeml_head", [head], [kind.name.lower() for kind in Head])
    return ServedModel(
        module.to(device).eval(),
        getattr(module, "lakeml_dtype", torch.float32),
        getattr(module, "lakeml_features", None),
        Head[head.upper()] if head else None,
    )


def load(source: str, device: torch.device) -> ServedModel:
    """Load a model file, or CODE:NAME[@WEIGHTS], onto a device."""
    if not (parts := split_source(source)):
        return _from_model_file(source, device)
    try:
        return _from_code(*parts, device)
    except safetensors.SafetensorError as error:
        raise LakemlError(
            f"{parts[2]}: is not a safetensors file ({error}), and the worker reads no pickle: "
            "write it with safetensors.torch.save_model"
        ) from error
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        raise LakemlError(f"{source}: {describe(error)}") from error
