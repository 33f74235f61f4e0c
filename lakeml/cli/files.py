from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.report.text import format_facts, format_table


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
    columns = summary.columns(trace)
    print(f"\n{format_table([list(columns.columns), *columns.to_numpy().tolist()])}")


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
