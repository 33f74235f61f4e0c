"""Writes a run folder's results, and reads those of many back into one table."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from lakeml.errors import LakemlError
from lakeml.report.page import Page
from lakeml.report.results import COLUMNS, SWEEP_PREFIX, Results, unescape_formula
from lakeml.system.files import PathLike, check_writable, read_record, write_text
from lakeml.ui.progress import note
from lakeml.ui.tables import format_frame

RUN_FORMAT = 1
SETTING = "config."
_NUMBERS = ["value", "low", "high", "n"]


def finish(
    folder: Path,
    results: Results,
    page: Page,
    headline: Sequence[str],
    policies: Sequence[str] = (),
    workloads: Sequence[str] = (),
    **record: object,
) -> None:
    """Write the results and the report, and print ``headline`` metrics: of all, or these."""
    record = {"format": RUN_FORMAT, "headline": list(headline), **record}
    write_text(folder / "run.json", json.dumps(record, indent=2))
    results.save(folder / "results.csv")
    report = page.save(folder)
    print(f"\n{format_frame(results.table(headline, policies, workloads))}\n")
    print(f"Report: {report}")


def check_own(folder: Path, mark: str = "") -> None:
    """A command writes its report again only where it has left ``mark``."""
    check_writable(folder / "report.html")
    for name in ("results.csv", "report.html", "model.safetensors"):
        if (folder / name).exists() and not (mark and (folder / mark).exists()):
            raise LakemlError(f"{folder}: holds a {name} that would be lost: name another folder")


def _files(path: Path) -> list[Path]:
    path.stat()
    # The file at the top of a reproduction only repeats those of its runs.
    found = [it for it in (path, path / "results.csv") if it.is_file()]
    if not found or (path / "reproduce.json").exists():
        for each in sorted(path.rglob("config.yaml")):
            if each.with_name(".hydra").exists() and not each.with_name("results.csv").exists():
                note(f"Leaving out {each.parent}, which has no results")
        found = [
            it for it in path.rglob("results.csv") if not it.with_name("reproduce.json").exists()
        ]
    if not found:
        raise LakemlError(f"{path}: has no results.csv: name a run that has finished")
    # A sweep's jobs are numbered.
    return sorted(found, key=lambda file: [part.zfill(9) for part in file.parts])


def record_of(file: Path) -> dict[str, Any]:
    """The run.json beside a results file, if there is one."""
    path = file.with_name("run.json")
    return read_record(path, path.read_bytes(), "run", RUN_FORMAT) if path.exists() else {}


def _overrides(file: Path) -> dict[str, str]:
    path = file.with_name(".hydra") / "overrides.yaml"
    try:
        listed = (path.exists() and yaml.safe_load(path.read_bytes())) or ()
        pairs = [each.partition("=") for each in listed]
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


def result_files(runs: Iterable[PathLike | Iterable[PathLike]]) -> list[Path]:
    groups = ([each] if isinstance(each, str | os.PathLike) else each for each in runs)
    files = {it.resolve(): it for group in groups for path in group for it in _files(Path(path))}
    if not files:
        raise LakemlError("name at least one run folder")
    return list(files.values())


def read_results(*runs: PathLike | Iterable[PathLike]) -> pd.DataFrame:
    """The figures of run folders, of folders that hold runs, or of results files.

    ``run`` says which each row is from, and ``config.KEY`` holds each override that they differ in.
    """
    files = result_files(runs)
    settings = pd.DataFrame([_overrides(file) for file in files], range(len(files)), dtype=object)
    settings = settings.loc[:, settings.nunique(dropna=False) > 1].add_prefix(SETTING)
    frames = []
    for index, file in enumerate(files):
        frame = _read(file)
        if "run" not in frame:  # A comparison's rows keep theirs.
            frame["run"] = str(file.parent if file.name == "results.csv" else file)
        elif file.name == "results.csv":
            frame["run"] = [str(file.parent / name) for name in frame.run]
        frames.append(frame.assign(**{str(key): settings[key][index] for key in settings}))
    return pd.concat(frames, ignore_index=True)
