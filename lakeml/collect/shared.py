"""Shares one recording among the jobs of a sweep that would record the same trace."""

import json
import shutil
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from lakeml.collect.recorder import record
from lakeml.config.schema import Config
from lakeml.system.files import digest, locked, replacing, write_text
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note


class _TrackedSections(dict[str, Any]):
    """A dict of a config's sections that records which ones a probe or a workload reads."""

    def __init__(self, sections: dict[str, Any]) -> None:
        super().__init__(sections)
        self.read: dict[str, Any] = {}

    def get(self, name: str, default: Any = None) -> Any:
        self.read[name] = super().get(name)
        return super().get(name, default)


def _copy(source: Path, path: Path) -> None:
    with replacing(path) as temporary:
        shutil.copyfile(source, temporary)


def record_once(kernel: Kernel, config: Config, out: Path, shared: Path, role: str) -> None:
    """Record into ``out``, or copy an equal recording from the folder ``shared``.

    Recordings of one job differ in ``role``, so that a test run is never the training run.
    """
    setting = config.probe, config.workload, config.tuning, config.guest, config.trace, config.seed
    folder = shared / digest([], role, repr(setting), repr(kernel.machine))
    with locked(folder):
        for sections in folder.glob("*.json"):
            read = json.loads(sections.read_bytes())
            if all(config.sections.get(name) == keys for name, keys in read.items()):
                note("Another job has recorded this trace already")
                _copy(sections.with_suffix(".parquet"), out)
                return
        record(
            kernel, replace(config, sections=(tracked := _TrackedSections(config.sections))), out
        )
        _copy(out, kept := folder / f"{uuid.uuid4().hex}.parquet")
        write_text(kept.with_suffix(".json"), json.dumps(tracked.read))
