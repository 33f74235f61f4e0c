from pathlib import Path
from typing import Annotated

import typer

from lakeml.errors import LakemlError, suggest
from lakeml.files import check_writable
from lakeml.report.text import format_facts, format_frame


def import_(
    path: Path,
    format: Annotated[str, typer.Option(help="linnos-weights, kml-weights or mllb-weights.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")],
    rows: Annotated[
        Path | None, typer.Option(help="Rows to calibrate on, if not those beside the weights.")
    ] = None,
    quantize: Annotated[str, typer.Option(help="auto, int8 or int16.")] = "auto",
) -> None:
    """Turn published weights into a model file."""
    from lakeml.models.published import convert
    from lakeml.subsystems.catalog import WEIGHT_FORMATS

    if format not in WEIGHT_FORMATS:
        raise LakemlError(f"there is no format {format!r}: {suggest(format, WEIGHT_FORMATS)}")
    path.stat()
    published = WEIGHT_FORMATS[format](path)
    rows = rows or published.rows
    check_writable(out, inputs=[path, rows])
    model = convert(published, rows, quantize)
    model.provenance["imported"] = {
        "format": format,
        "source": path.resolve().name,
        "rows": rows.name,
    }
    model.save(out)
    print(f"Wrote model {model.id} to {out}")


def inspect(file: Path) -> None:
    """Summarise a trace or a model."""
    from lakeml.data import summary
    from lakeml.data.rows import is_parquet
    from lakeml.data.trace import TraceInfo, read_trace
    from lakeml.models.model import load_model

    if not is_parquet(file) and file.suffix != ".parquet":
        print(format_facts(load_model(file)._facts()))
        return
    trace = read_trace(file)
    print(format_facts({"rows": f"{len(trace):,}"} | summary.facts(TraceInfo.of(trace))))
    print(f"\n{format_frame(summary.columns(trace))}")


def predict(model: Path, rows: Path) -> None:
    """Print one decision for each row of a trace or a text table."""
    from lakeml.data.rows import read_rows
    from lakeml.models.model import load_model

    loaded = load_model(model)
    for batch in read_rows(rows, loaded.features):
        try:
            print("\n".join(map(str, loaded.predict(batch).tolist())))
        except LakemlError as error:
            raise LakemlError(f"{rows}: {error}") from error
