"""`lakeml reproduce`: runs each experiment in a process of its own, and reports on them all."""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lakeml.config.loading import compose
from lakeml.config.overrides import is_used, overridden_keys
from lakeml.config.schema import check_names
from lakeml.errors import LakemlError
from lakeml.report.runs import check_own
from lakeml.system.files import PACKAGE, digest, locked, write_text
from lakeml.ui.progress import note, step
from lakeml.workbench.recipes import Recipe, recipes
from lakeml.workbench.reproduce_report import Attempt, write_report

_SOURCES = ("*.py", "*.[ch]", "*.yaml")


@dataclass
class _Job:
    """One experiment's run, in a folder under ``out``."""

    name: str
    recipe: Recipe
    out: Path
    overrides: list[str]
    # The digest of the code and the configs that the experiment runs.
    sources: str
    failure: str = "it has not been run"

    @property
    def folder(self) -> Path:
        return self.out / self.name

    @property
    def _mark(self) -> dict[str, object]:
        return {"overrides": self.overrides, "sources": self.sources}

    @property
    def is_done(self) -> bool:
        mark = self.folder / "done.json"
        return mark.exists() and json.loads(mark.read_bytes()) == self._mark

    def run(self, config_dir: Path | None) -> None:
        """Run the experiment, and mark it as done or record why it has failed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "done.json").unlink(missing_ok=True)
        argv = [sys.executable, "-m", "lakeml", "run", f"hydra.run.dir={self.folder}"]
        argv += [override.replace("{out}", str(self.out)) for override in self.overrides]
        argv += ["--config-dir", str(config_dir)] if config_dir else []
        log = self.folder / "log.txt"
        with log.open("wb") as file:
            # In its own session it gets one signal after Ctrl-C, and not two, so it cleans up.
            child = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
        try:
            status = child.wait()
        except KeyboardInterrupt:
            child.send_signal(signal.SIGTERM)
            child.wait()
            raise
        if not status and (self.folder / "results.csv").exists():
            write_text(self.folder / "done.json", json.dumps(self._mark))
            return
        errors = re.findall(r"^lakeml:.?(.*)", log.read_text(errors="replace"), re.MULTILINE)
        self.failure = errors[-1] if errors else f"it ended with status {status}, and no results"
        note(f"{self.name} failed: {self.failure}")

    @property
    def attempt(self) -> Attempt:
        failure = "" if self.is_done else self.failure
        return Attempt(self.name, self.recipe, self.folder, self.overrides, failure)


def _sources(config_dir: Path | None) -> str:
    """Return a digest of lakeml, and of the project that has this conf folder."""
    folders = [PACKAGE, *(PACKAGE / name for name in ("conf", "experiments", "kmod"))]
    files = {path for folder in folders for kind in _SOURCES for path in folder.rglob(kind)}
    if config_dir:
        project = config_dir.resolve().parent
        files |= {path for kind in _SOURCES for path in config_dir.rglob(kind)}
        files |= {*project.glob("*.py"), *project.glob("kmod/*.[ch]")}
    return digest({path.resolve() for path in files})


def _overrides(
    name: str, recipe: Recipe, optional: list[str], config_dir: Path | None
) -> list[str]:
    """Return an experiment's overrides: its recipe's, and the optional ones that it uses."""
    required = [f"experiment={recipe.experiment or name}", *recipe.always]
    targets = [word for word in optional if word.startswith(("target=", "target."))]
    # An experiment whose config is broken fails in its own process, and stops no other.
    with suppress(LakemlError):
        if optional:
            config = compose([*required, *targets], config_dir)
            keys = {word: overridden_keys([word]) for word in optional}
            optional = [word for word in optional if all(is_used(config, k) for k in keys[word])]
    return required + optional


def reproduce(words: Sequence[str], quick: bool, out: Path, config_dir: Path | None) -> None:
    """Run the experiments that ``words`` name, or all. A word with `=` is an override."""
    known, overrides = recipes(config_dir), [word for word in words if "=" in word]
    names = [word for word in words if "=" not in word] or list(known)
    check_names("lakeml reproduce", names, known)
    chosen, sources = {*names, *(known[name].after for name in names)}, _sources(config_dir)
    jobs = []
    for name, recipe in known.items():
        if name in chosen or (out / name / "done.json").exists():
            optional = [*(recipe.quick if quick else []), *overrides]
            own = _overrides(name, recipe, optional, config_dir)
            jobs.append(_Job(name, recipe, out, own, sources))
    used = {word for job in jobs if job.name in chosen for word in job.overrides}
    for word in overrides:
        if word.startswith(("experiment=", "hydra")):
            raise LakemlError(f"{word}: give an experiment by its name alone, and a folder with -o")
        if word not in used:
            raise LakemlError(f"none of these experiments uses {word.split('=')[0]}: leave it out")
    check_own(out, "reproduce.json")
    mode = out / "reproduce.json"
    if mode.exists() and json.loads(mode.read_bytes())["quick"] != quick:
        raise LakemlError(f"{out}: holds {'full' if quick else 'quick'} runs: name another folder")
    write_text(mode, json.dumps({"quick": quick}))
    # The report also keeps the experiments that an earlier command has finished.
    jobs = [job for job in jobs if job.name in chosen or job.is_done]
    with locked(out / "results.csv"):
        try:
            for number, job in enumerate(jobs, 1):
                if not job.is_done:
                    with step(f"Running {job.name}, {number} of {len(jobs)}"):
                        job.run(config_dir)
        finally:
            summary = write_report([job.attempt for job in jobs], out, quick)
    print(summary)
    if failed := [job.name for job in jobs if not job.is_done]:
        raise LakemlError(
            f"{', '.join(failed)} failed: see log.txt in each folder, and run this again"
        )
