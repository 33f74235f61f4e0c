"""The commands that import, inspect, export and apply traces and models."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from lakeml.errors import LakemlError
from lakeml.system.files import check_writable
from lakeml.ui.progress import note

if TYPE_CHECKING:  # It loads Arrow.
    from lakeml.data.text import Hints

_COLUMN = (
    "For --format table: FIELD=COLUMN[:UNIT], with the column's name or position, such as "
    "submit=Time:ms. The fields are submit, size, op, offset, device, and latency or complete. "
    "Any other name keeps the column as it is."
)
_ID_UNIT = (
    "For --format oracleGeneral: whether object ids are addresses in bytes, sectors or pages, "
    "or are keys. By default it is detected from the first requests."
)
_FORMAT = "One of the formats below; table is for your own traces. A model's is detected."
_FEATURES = "For a model: the names of its features, in order and separated by commas."
_HEAD = "For ONNX: binary (the default for one output), multiclass (for more) or regression."
Texts = list[str] | None
ModelFile = Annotated[Path, typer.Argument(help="A model file.")]
Separator = Annotated[
    str | None,
    typer.Option(
        help="The separator of a text table's columns: comma, semicolon, tab, bar, space, or the "
        "character itself. By default it is detected from the first lines."
    ),
]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header",
        help="Whether a text table's first line names its columns. By default it is detected.",
    ),
]


class ListingFormats(TyperCommand):
    """A command whose help lists the formats. Only then is the catalog, with pandas, imported."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from lakeml.models.importing import MODEL_FORMATS
        from lakeml.plugins.catalog import TRACE_FORMATS, WEIGHT_FORMATS

        kinds = {
            "Traces": [*TRACE_FORMATS],
            "Models": [*MODEL_FORMATS],
            "Weights": [*WEIGHT_FORMATS],
        }
        self.epilog = "\n\n".join(f"{kind}: {', '.join(names)}." for kind, names in kinds.items())
        super().format_epilog(ctx, formatter)


def import_(
    path: Annotated[Path, typer.Argument(help="The trace, model or published weights to convert.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")],
    format: Annotated[str | None, typer.Option(help=_FORMAT)] = None,
    skip_malformed: Annotated[
        bool, typer.Option("--skip-malformed", help="Count and skip malformed lines.")
    ] = False,
    column: Annotated[Texts, typer.Option("--column", "-c", metavar="<str>", help=_COLUMN)] = None,
    read: Annotated[Texts, typer.Option(metavar="<str>", help="A table's op for a read.")] = None,
    write: Annotated[Texts, typer.Option(metavar="<str>", help="A table's op for a write.")] = None,
    rows: Annotated[
        Path | None, typer.Option(help="For a model or weights: the calibration rows.")
    ] = None,
    quantize: Annotated[
        str, typer.Option(help="For a network: the precision, auto, int8, int16, mixed or int32.")
    ] = "auto",
    features: Annotated[str | None, typer.Option(help=_FEATURES)] = None,
    head: Annotated[str | None, typer.Option(help=_HEAD)] = None,
    separator: Separator = None,
    header: Header = None,
    id_unit: Annotated[str | None, typer.Option(help=_ID_UNIT)] = None,
) -> None:
    """Convert a trace to a trace file, or another library's model or weights to a model file."""
    from lakeml.data.importing import import_trace
    from lakeml.data.text import Hints, Text
    from lakeml.models.importing import MODEL_FORMATS, detect_format, import_model
    from lakeml.plugins.catalog import TRACE_FORMATS, TRACE_KINDS, WEIGHT_FORMATS

    format = detect_format(path) if format is None else format.lower()
    known = [*TRACE_FORMATS, *MODEL_FORMATS, *WEIGHT_FORMATS]
    if format not in known:
        raise LakemlError(f"there is no format {format!r}: choose from {', '.join(known)}")
    given = {"columns": column, "reads": read, "writes": write}
    options: dict[str, Any] = {key: value for key, value in given.items() if value}
    if options and format != "table":
        raise LakemlError(f"--column, --read and --write go with --format table, not {format}")
    if id_unit is not None:
        if format != "oraclegeneral":
            raise LakemlError(f"--id-unit goes with --format oracleGeneral, not {format}")
        options["id_unit"] = id_unit
    hints = Hints.parse(separator, header)
    path.stat()
    if skip_malformed and format not in TRACE_FORMATS:
        raise LakemlError("--skip-malformed is for traces: no weight can be left out")
    if head and format != "onnx":
        raise LakemlError(f"--head goes with --format onnx, not {format}")
    if format in MODEL_FORMATS:
        check_writable(out, inputs=[path, rows or path])
        names = [name.strip() for name in features.split(",")] if features else None
        model = import_model(path, format, names, rows, quantize, hints, head)
        model.save(out)
        print(f"Wrote model {model.id} to {out}")
        return
    if features:
        raise LakemlError(f"--features is for models, and {format} has names of its own")
    if format in WEIGHT_FORMATS:
        _import_weights(path, format, out, rows, quantize, hints)
        return
    if rows or quantize != "auto":
        raise LakemlError(f"--rows and --quantize are for weights, and {format} is a trace")
    text = Text(path, skip_malformed, hints)
    audit = import_trace(text, format, partial(TRACE_FORMATS[format], **options), out, TRACE_KINDS)
    for finding in audit.findings():
        note(f"Impossible: {finding}")
    for advice in audit.advice():
        note(advice)
    if text.skipped:
        lines = f"{text.skipped:,} malformed {text.item}{'s' * (text.skipped > 1)}"
        print(f"Skipped {lines}, first {text.first_skipped}")
    print(f"Wrote {audit.rows:,} rows to {out}")


def _import_weights(
    path: Path, format: str, out: Path, rows: Path | None, quantize: str, hints: "Hints"
) -> None:
    from lakeml.models.published import convert
    from lakeml.plugins.catalog import WEIGHT_FORMATS

    published = WEIGHT_FORMATS[format](path)
    rows = rows or published.rows
    check_writable(out, inputs=[path, rows])
    model = convert(published, rows, quantize, hints)
    source = path.resolve().name
    model.provenance["imported"] = {"format": format, "source": source, "rows": rows.name}
    model.save(out)
    print(f"Wrote model {model.id} to {out}")


def inspect(file: Annotated[Path, typer.Argument(help="A trace or a model file.")]) -> None:
    """Print a summary of a trace or a model."""
    from lakeml.workbench.inspection import inspect

    print(inspect(file))


def export(
    model: ModelFile,
    out: Annotated[Path, typer.Option("--out", "-o", help="The file: NAME.onnx or NAME.h.")],
) -> None:
    """Write a model as ONNX, in floats, or as a C header that predicts exactly as the kernel."""
    from lakeml.models.model import load_model

    check_writable(out, inputs=[model])
    load_model(model).export(out)
    print(f"Wrote {out}")


def predict(
    model: ModelFile,
    rows: Annotated[Path, typer.Argument(help="A trace or a text table with its features.")],
    separator: Separator = None,
    header: Header = None,
) -> None:
    """Print a model's prediction for each row of a trace or a text table."""
    from lakeml.data.rows import read_rows
    from lakeml.data.text import Hints
    from lakeml.models.model import load_model

    hints = Hints.parse(separator, header)
    loaded = load_model(model)
    for batch in read_rows(rows, loaded.features, hints, loaded.may_be_missing):
        try:
            print("\n".join(map(str, loaded.predict(batch).tolist())))
        except LakemlError as error:
            raise LakemlError(f"{rows}: {error}") from error
