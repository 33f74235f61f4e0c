"""`lakeml import` of the model files that other libraries save."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from lakeml.data.text import Hints
from lakeml.errors import LakemlError

if TYPE_CHECKING:
    from lakeml.models.model import Model

# How the files of each format start.
MODEL_FORMATS = {
    "lightgbm": re.compile(rb"tree\r?\nversion="),
    # The version of the format, and then the producer, the graph or another text.
    "onnx": re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]"),
    "xgboost": re.compile(rb"\s*\{.{0,64}learner", re.DOTALL),
}
_PICKLE = re.compile(rb"\x80[\x02-\x05]")


def detect_format(path: Path) -> str:
    """Return the format of a model file. Raise if the file is anything else."""
    path.stat()
    start = b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(256)
    if _PICKLE.match(start):
        raise LakemlError(
            f"{path}: is a pickle, which lakeml never loads: save the model in its library's own "
            "format, or pass the object to lakeml.quantize"
        )
    for format, pattern in MODEL_FORMATS.items():
        if pattern.match(start):
            return format
    if path.suffix.lower() == ".onnx":
        return "onnx"
    raise LakemlError(f"{path}: name its format with --format: `lakeml import --help` lists them")


def import_model(
    path: Path,
    format: str,
    names: list[str] | None,
    rows: Path | None,
    precision: str,
    hints: Hints,
    head: str | None = None,
) -> "Model":
    """Quantize a saved model. ``names`` replace the names of its features."""
    if format == "onnx":
        from lakeml.models.from_onnx import import_onnx

        model = import_onnx(path, names, rows, precision, head, hints)
    else:
        from lakeml.models.booster_files import import_booster

        if precision not in ("auto", "exact"):
            raise LakemlError("--quantize is for networks: trees are always exact")
        model = import_booster(path, format, names, rows, hints)
    origin = {"format": format, "source": path.resolve().name}
    model.provenance["imported"] = origin | ({"rows": rows.name} if rows else {})
    return model
