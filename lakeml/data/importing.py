"""Turns a text file, or a folder of them, into a trace, in bounded memory."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from lakeml.data.kinds import Audit, Kind
from lakeml.data.text import Text
from lakeml.data.trace import TraceInfo, TraceWriter
from lakeml.errors import LakemlError
from lakeml.system.files import check_writable
from lakeml.ui.progress import step


@dataclass(frozen=True)
class Imported:
    """What an importer returns: the kind of trace, and its rows as a stream of tables."""

    kind: str
    tables: Iterable[pa.Table]
    optional: str | None = None  # A column that is left out if no row has a value.
    config: Mapping[str, Any] = field(default_factory=dict)  # It becomes TraceInfo.config.


Importer = Callable[[Text], Imported]


def import_trace(
    text: Text, format: str, importer: Importer, out: Path, kinds: Mapping[str, Kind]
) -> Audit:
    """Import a text file into the trace ``out``, and return the counts of impossible values."""
    check_writable(out, inputs=[text.path, *text.path.glob("*.csv")])
    writer = None
    try:
        with step(f"Importing {text.path}") as show:
            imported = importer(text)
            info = TraceInfo(imported.kind, source_file=text.path.name, source_format=format)
            info.config = dict(imported.config)
            audit = Audit(kinds.get(imported.kind, Kind()), info.has_times)
            for table in filter(len, imported.tables):
                writer = writer or TraceWriter(out, table.schema)
                writer.append(table)
                audit.add(table)
                show(f"{audit.rows:,} rows")
            if not writer:
                why = text.skipped and f" ({text.skipped:,} malformed; {text.first_skipped})"
                raise LakemlError(f"{text.path}: has no {format} rows{why or ''}: check --format")
            if imported.optional and imported.optional not in audit.filled:
                writer = writer.without(imported.optional)
            info.skipped_lines = text.skipped
            if text.left_out:
                info.extra["left_out_lines"] = text.left_out
            writer.commit(info, out)
    finally:
        if writer:
            writer.discard()
    text.report_left_out()
    return audit
