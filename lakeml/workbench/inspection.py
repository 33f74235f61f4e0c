"""The summary of a trace or a model that `lakeml inspect` and `lakeml.inspect` show."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from lakeml.data import summary
from lakeml.data.kinds import Audit, kind_of
from lakeml.data.rows import is_parquet
from lakeml.data.trace import TraceInfo, open_trace, write_trace
from lakeml.errors import LakemlError
from lakeml.models.model import Model, load_model
from lakeml.plugins.catalog import TRACE_KINDS
from lakeml.system.files import PathLike, temporary_folder
from lakeml.ui.notebook import Table, as_html
from lakeml.ui.tables import format_facts, format_table


class Summary:
    """Tables and remarks, shown as text in a terminal and as HTML in a notebook."""

    def __init__(self, tables: Sequence[Table], remarks: Sequence[str] = ()) -> None:
        self._tables, self._remarks = tables, remarks

    def __repr__(self) -> str:
        texts = (
            format_facts(table) if isinstance(table, Mapping) else format_table(table)
            for table in self._tables
        )
        return "\n\n".join([*texts, *self._remarks])

    def _repr_html_(self) -> str:
        return as_html(self._tables, self._remarks)


def _summarize_trace(file: Path) -> Summary:
    with open_trace(file) as (parquet, attrs):
        info = TraceInfo.from_attrs(attrs)
        kind = kind_of(info.kind, parquet.schema_arrow.names, TRACE_KINDS)
        audit = Audit(kind, info.has_times)
        grids = [summary.columns(parquet, audit), *kind.overview(parquet)]
    metadata = {"rows": f"{audit.rows:,}"} | summary.describe_metadata(info)
    findings = (
        [{"impossible": "\n".join(audit.findings()) or "nothing found"}] if kind.checks else []
    )
    return Summary([metadata, *grids, *findings], audit.advice())


def inspect(subject: PathLike | pd.DataFrame | Model) -> Summary:
    """Summarize a trace or a model, or the file of one. A notebook shows the result as tables."""
    if isinstance(subject, Model):
        return Summary([subject.summary()])
    if isinstance(subject, pd.DataFrame):
        with temporary_folder() as folder:
            write_trace(subject, file := Path(folder, "trace"))
            return _summarize_trace(file)
    if is_parquet(file := Path(subject)) or file.suffix == ".parquet":
        return _summarize_trace(file)
    with file.open("rb") as start:  # In safetensors, JSON follows its length.
        if file.suffix != ".safetensors" and start.read(9)[8:] != b"{":
            raise LakemlError(
                f"{file}: is neither a trace file nor a model: convert it with "
                "`lakeml import FILE --format NAME -o T.parquet`"
            )
    return inspect(load_model(file))
