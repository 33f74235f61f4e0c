"""What `lakeml inspect` says of a trace."""

import pandas as pd

from lakeml.data.trace import TraceInfo


def facts(info: TraceInfo) -> dict[str, str]:
    """What is known of the recording, as labelled text."""
    known = {
        "kind": info.kind,
        "kernel": info.kernel,
        "CPU": info.cpu and f"{info.cpus} x {info.cpu}",
        "source": info.source,
        "workload": info.workload,
        "duration": info.seconds
        and f"{info.seconds:.0f} s{'' if info.complete else ', cut short'}",
        "recorded": info.recorded,
        "source file": info.source_file,
        "lost events": f"{info.lost:,}",
        "sample rate": f"{info.sample_rate:g}",
        "kernel settings": "\n".join(f"{path} = {value}" for path, value in info.settings.items()),
    }
    return {label: str(value) for label, value in known.items() if value}


def _values(column: pd.Series) -> str:
    if column.isna().all():
        return "no values"
    if not pd.api.types.is_numeric_dtype(column):
        counts = column.astype(str).value_counts()
        return ", ".join(f"{name} {count:,}" for name, count in counts.head(8).items())
    if column.min() == column.max():
        return f"always {column.min():g}"
    return f"{column.min():g} to {column.max():g}, mean {column.mean():.4g}"


def columns(frame: pd.DataFrame) -> pd.DataFrame:
    rows = [(name, int(column.isna().sum()), _values(column)) for name, column in frame.items()]
    return pd.DataFrame(rows, columns=["column", "missing", "values"])
