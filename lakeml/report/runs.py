"""Writes a run folder's results, and reads those of many back into one table."""

import json
import os
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from lakeml.errors import LakemlError
from lakeml.report.leads import Lead
from lakeml.report.page import Page
from lakeml.report.results import (
    COLUMNS,
    SEED_COLUMNS,
    SWEEP_PREFIX,
    Results,
    save_frame,
    unescape_formula,
)
from lakeml.system.files import PathLike, check_writable, read_record, write_text
from lakeml.ui.progress import note
from lakeml.ui.tables import format_frame

RUN_FORMAT = 1
SETTING = "config."
_NUMBERS = ["value", "low", "high", "n"]


def save_run(
    folder: Path, results: Results, page: Page, headline: Sequence[str], **record: object
) -> Path:
    """Write run.json, seeds.csv, results.csv and the report, and return the report's path."""
    record = {"format": RUN_FORMAT, "headline": list(headline), **record}
    write_text(folder / "run.json", json.dumps(record, indent=2))
    save_frame(results.seed_frame(), folder / "seeds.csv")
    results.save(folder / "results.csv")
    return page.save(folder)


def finish(
    folder: Path,
    results: Results,
    page: Page,
    headline: Sequence[str],
    policies: Sequence[str] = (),
    workloads: Sequence[str] = (),
    leads: Sequence[Lead] = (),
    **record: object,
) -> None:
    """Write the run's files, and print the ``headline`` metrics and the ``leads``."""
    sentences = [str(lead) for lead in leads]
    page = replace(page, verdict=[*sentences, *page.verdict])
    report = save_run(folder, results, page, headline, **record)
    print(f"\n{format_frame(results.table(headline, policies, workloads))}\n")
    for sentence in sentences:
        print(f"{textwrap.fill(sentence, 100)}\n")
    print(f"Report: {report}")


def check_own(folder: Path, mark: str = "") -> None:
    """Raise if writing a report here would replace another command's results.

    ``mark`` names a file that shows the folder to be this command's own, which it may overwrite.
    """
    check_writable(folder / "report.html")
    for name in ("results.csv", "report.html", "model.safetensors"):
        if (folder / name).exists() and not (mark and (folder / mark).exists()):
            raise LakemlError(f"{folder}: holds a {name} that would be lost: name another folder")


def _files(path: Path) -> list[Path]:
    """Return the results files at or under a path."""
    path.stat()
    files = [file for file in (path, path / "results.csv") if file.is_file()]
    # The file at the top of a reproduction only repeats those of its runs.
    if not files or (path / "reproduce.json").exists():
        for folder in sorted(config.parent for config in path.rglob("config.yaml")):
            if (folder / ".hydra").exists() and not (folder / "results.csv").exists():
                note(f"Leaving out {folder}, which has no results")
        nested = path.rglob("results.csv")
        files = [file for file in nested if not file.with_name("reproduce.json").exists()]
    if not files:
        raise LakemlError(f"{path}: has no results.csv: name a run that has finished")
    # A sweep's jobs are numbered.
    return sorted(files, key=lambda file: [part.zfill(9) for part in file.parts])


def record_of(file: Path) -> dict[str, Any]:
    """Return the run.json beside a results file, or an empty dict if there is none."""
    path = file.with_name("run.json")
    return read_record(path, path.read_bytes(), "run", RUN_FORMAT) if path.exists() else {}


def _overrides(file: Path) -> dict[str, str]:
    path = file.with_name(".hydra") / "overrides.yaml"
    try:
        listed = (path.exists() and yaml.safe_load(path.read_bytes())) or ()
        pairs = [override.partition("=") for override in listed]
    except (AttributeError, RecursionError, TypeError, yaml.YAMLError) as error:
        raise LakemlError(f"{path}: is damaged: delete it") from error
    return {key.lstrip("+"): value for key, _, value in pairs if key != "experiment"}


def _read(file: Path) -> pd.DataFrame:
    record_of(file)
    try:
        frame = pd.read_csv(file, dtype=str, keep_default_na=False).map(unescape_formula)
        if missing := [name for name in COLUMNS if name not in frame]:
            raise ValueError(f"it lacks {', '.join(missing)}, between commas")
        frame = frame.reindex(columns=list(dict.fromkeys([*COLUMNS, *_NUMBERS, *frame])))
        numbers = [*_NUMBERS, *(name for name in frame if str(name).startswith(SWEEP_PREFIX))]
        return frame.assign(**{str(name): pd.to_numeric(frame[name]) for name in numbers})
    except ValueError as error:
        raise LakemlError(f"{file}: is no results file: {error}") from error


def read_seeds(folder: Path) -> Results:
    """Return a run's results with each seed's value, or with the means if it has no seeds.csv."""
    results, path = Results(folder.name), folder / "seeds.csv"
    path = path if path.exists() else folder / "results.csv"
    rows = pd.read_csv(path, dtype=str, keep_default_na=False).map(unescape_formula)
    for workload, policy, metric, unit, source, value in rows[[*SEED_COLUMNS, "value"]].to_numpy():
        results.add(workload, policy, {metric: float(value or "nan")}, unit, source)
    return results


def result_files(runs: Iterable[PathLike | Iterable[PathLike]]) -> list[Path]:
    """Return the results files of these runs, each once."""
    groups = ([run] if isinstance(run, str | os.PathLike) else run for run in runs)
    paths = (Path(path) for group in groups for path in group)
    files = {file.resolve(): file for path in paths for file in _files(path)}
    if not files:
        raise LakemlError("name at least one run folder")
    return list(files.values())


def read_results(*runs: PathLike | Iterable[PathLike]) -> pd.DataFrame:
    """Read the results of run folders, of folders of runs, or of results files into one frame.

    The column ``run`` says where each row is from. There is a column ``config.KEY`` for each
    override in which the runs differ.
    """
    files = result_files(runs)
    settings = pd.DataFrame([_overrides(file) for file in files], range(len(files)), dtype=object)
    settings = settings.loc[:, settings.nunique(dropna=False) > 1].add_prefix(SETTING)
    frames = []
    for index, file in enumerate(files):
        frame = _read(file)
        if "run" not in frame:  # The output of `lakeml compare` has that column already.
            frame["run"] = str(file.parent if file.name == "results.csv" else file)
        elif file.name == "results.csv":
            frame["run"] = [str(file.parent / name) for name in frame.run]
        frames.append(frame.assign(**{str(key): settings[key][index] for key in settings}))
    return pd.concat(frames, ignore_index=True)
