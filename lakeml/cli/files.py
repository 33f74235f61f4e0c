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
    "table: FIELD=COLUMN[:UNIT], by name or position, such as submit=Time:ms. The fields are "
    "submit, size, op, offset, device, and latency or complete; any other keeps a column."
)
Separator = Annotated[
    str | None,
    typer.Option(
        help="What separates a text table's columns: comma, semicolon, tab, bar, space, or the "
        "character itself. By default, the file's first lines decide."
    ),
]
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header",
        help="Whether a text table starts with its columns' names. By default, its first lines "
        "decide.",
    ),
]


class ListingFormats(TyperCommand):
    """The catalog loads pandas, so only a request for help may pay for the list."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from lakeml.plugins.catalog import TRACE_FORMATS, WEIGHT_FORMATS

        self.epilog = (
            f"Traces: {', '.join(TRACE_FORMATS)}.\n\nWeights: {', '.join(WEIGHT_FORMATS)}."
        )
        super().format_epilog(ctx, formatter)


def import_(
    path: Path,
    format: Annotated[str, typer.Option(help="One of those below; table is for your own.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")],
    skip_malformed: Annotated[
        bool, typer.Option("--skip-malformed", help="Count malformed lines, and go on.")
    ] = False,
    column: Annotated[
        list[str] | None, typer.Option("--column", "-c", metavar="<str>", help=_COLUMN)
    ] = None,
    read: Annotated[
        list[str] | None, typer.Option(metavar="<str>", help="table: an op that means read.")
    ] = None,
    write: Annotated[
        list[str] | None, typer.Option(metavar="<str>", help="table: an op that means write.")
    ] = None,
    rows: Annotated[
        Path | None, typer.Option(help="Rows to calibrate on, if not those beside the weights.")
    ] = None,
    quantize: Annotated[
        str, typer.Option(help="For weights: auto, int8, int16, mixed or int32.")
    ] = "auto",
    separator: Separator = None,
    header: Header = None,
) -> None:
    """Turn a text trace into a trace file, or published weights into a model file."""
    from lakeml.data.importing import import_trace
    from lakeml.data.text import Hints, Text
    from lakeml.plugins.catalog import TRACE_FORMATS, TRACE_KINDS, WEIGHT_FORMATS

    format, known = format.lower(), [*TRACE_FORMATS, *WEIGHT_FORMATS]
    if format not in known:
        raise LakemlError(f"there is no format {format!r}: choose from {', '.join(known)}")
    given = {"columns": column, "reads": read, "writes": write}
    mapping = {key: value for key, value in given.items() if value}
    if mapping and format != "table":
        raise LakemlError(f"--column, --read and --write go with --format table, not {format}")
    hints = Hints.parse(separator, header)
    path.stat()
    if format in WEIGHT_FORMATS:
        if skip_malformed:
            raise LakemlError("--skip-malformed is for traces: no weight can be left out")
        _import_weights(path, format, out, rows, quantize, hints)
        return
    if rows or quantize != "auto":
        raise LakemlError(f"--rows and --quantize are for weights, and {format} is a trace")
    text = Text(path, skip_malformed, hints)
    audit = import_trace(text, format, partial(TRACE_FORMATS[format], **mapping), out, TRACE_KINDS)
    for finding in audit.findings():
        note(f"Impossible: {finding}")
    for advice in audit.advice():
        note(advice)
    if text.skipped:
        lines = f"{text.skipped:,} malformed line{'s' * (text.skipped > 1)}"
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
    model.provenance["imported"] = {
        "format": format,
        "source": path.resolve().name,
        "rows": rows.name,
    }
    model.save(out)
    print(f"Wrote model {model.id} to {out}")


def inspect(file: Path) -> None:
    """Summarise a trace or a model."""
    from lakeml.workbench.inspection import inspect

    print(inspect(file))


def export(
    model: Path, out: Annotated[Path, typer.Option("--out", "-o", help="NAME.onnx or NAME.h.")]
) -> None:
    """Write a model as ONNX, in floats, or as a C header that decides as the kernel does."""
    from lakeml.models.model import load_model

    check_writable(out, inputs=[model])
    load_model(model).export(out)
    print(f"Wrote {out}")


def predict(model: Path, rows: Path, separator: Separator = None, header: Header = None) -> None:
    """Print one decision for each row of a trace or a text table."""
    from lakeml.data.rows import read_rows
    from lakeml.data.text import Hints
    from lakeml.models.model import load_model

    hints = Hints.parse(separator, header)
    loaded = load_model(model)
    for batch in read_rows(rows, loaded.features, hints):
        try:
            print("\n".join(map(str, loaded.predict(batch).tolist())))
        except LakemlError as error:
            raise LakemlError(f"{rows}: {error}") from error
