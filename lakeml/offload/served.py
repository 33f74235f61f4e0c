"""The worker's models: a lakeml model file, or code and its weights. Never pickle."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import safetensors.torch
import torch

from lakeml.config import projects
from lakeml.config.schema import check_names
from lakeml.errors import LakemlError, describe
from lakeml.kernel.abi import Head
from lakeml.offload.options import code_of


@dataclass(frozen=True)
class Served:
    forward: Callable[[torch.Tensor], torch.Tensor]
    dtype: torch.dtype
    # None takes a caller's columns as they come.
    features: Sequence[str] | None
    head: Head | None
    # What a regression's decision counts.
    unit: float = 1e-6


def _from_model_file(path: str, device: torch.device) -> Served:
    from lakeml.models.floating import FloatNet
    from lakeml.models.model import load_model

    model = load_model(path)
    floating = model.parts.floating

    def trees(rows: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(floating.scores(rows.cpu().numpy()))

    forward = model.to_torch().to(device).eval() if isinstance(floating, FloatNet) else trees
    head = Head[model.head.upper()]
    return Served(forward, torch.float64, model.features, head, model.parts.score_unit)


def _from_code(code: str, name: str, weights: str | None, device: torch.device) -> Served:
    arguments = {}
    if weights:
        with safetensors.safe_open(weights, "pt") as file:
            arguments = json.loads((file.metadata() or {}).get("arguments", "{}"))
    module = projects.member(code, name)(**arguments)
    if not isinstance(module, torch.nn.Module):
        raise LakemlError(f"{name} gives a {type(module).__name__}, and not a torch.nn.Module")
    if weights:
        safetensors.torch.load_model(module, weights)
    if head := getattr(module, "lakeml_head", None):
        check_names("lakeml_head", [head], [each.name.lower() for each in Head])
    return Served(
        module.to(device).eval(),
        getattr(module, "lakeml_dtype", torch.float32),
        getattr(module, "lakeml_features", None),
        Head[head.upper()] if head else None,
    )


def load(source: str, device: torch.device) -> Served:
    if not (parts := code_of(source)):
        return _from_model_file(source, device)
    try:
        return _from_code(*parts, device)
    except safetensors.SafetensorError as error:
        raise LakemlError(
            f"{parts[2]}: is no safetensors file ({error}), and the worker reads no pickle: "
            "write it with safetensors.torch.save_model"
        ) from error
    except (Exception, SystemExit) as error:  # It is the user's code.
        raise LakemlError(f"{source}: {describe(error)}") from error
