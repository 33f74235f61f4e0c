"""`lakeml reproduce`: every experiment in a process of its own, and one page of their verdicts."""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lakeml.config.schema import check_names
from lakeml.errors import LakemlError
from lakeml.report.page import Page, Section
from lakeml.report.results import COLUMNS, save_frame
from lakeml.report.runs import check_own, read_results, record_of
from lakeml.system.files import PACKAGE, digest, locked, write_text
from lakeml.ui.progress import note, step
from lakeml.ui.tables import format_frame
from lakeml.workbench.claims import FAILED, HELD, UNRUN, UNTESTED, Recipe, recipes

_CLAIM = ["paper", "claim", "our figure", "figure", "bound", "source", "verdict", "reason", "run"]


@dataclass
class _Job:
    name: str
    recipe: Recipe
    out: Path
    quick: bool
    # The digest of the code and the configs that the experiment runs.
    sources: str
    failure: str = "it has not been run"

    @property
    def folder(self) -> Path:
        return self.out / self.name

    @property
    def overrides(self) -> list[str]:
        quick = self.recipe.quick if self.quick else []
        return [f"experiment={self.recipe.experiment or self.name}", *self.recipe.always, *quick]

    @property
    def _mark(self) -> dict[str, object]:
        return {"overrides": self.overrides, "sources": self.sources}

    @property
    def is_done(self) -> bool:
        mark = self.folder / "done.json"
        return mark.exists() and json.loads(mark.read_bytes()) == self._mark

    def run(self, config_dir: Path | None) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "done.json").unlink(missing_ok=True)
        argv = [sys.executable, "-m", "lakeml", "run", f"hydra.run.dir={self.folder}"]
        argv += [each.replace("{out}", str(self.out)) for each in self.overrides]
        argv += ["--config-dir", str(config_dir)] if config_dir else []
        log = self.folder / "log.txt"
        with log.open("wb") as file:
            # In a session of its own, so that it hears of Ctrl-C once, and tidies up.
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
        said = re.findall(r"^lakeml:.?(.*)", log.read_text(errors="replace"), re.MULTILINE)
        self.failure = said[-1] if said else f"it ended with status {status}, and no results"
        note(f"{self.name} failed: {self.failure}")

    def verdicts(self) -> Iterator[dict[str, object]]:
        for claim in self.recipe.claims:
            found: dict[str, object] = {"verdict": UNRUN, "reason": self.failure}
            if self.is_done:
                device = record_of(self.folder / "results.csv").get("versions", {}).get("worker")
                has_gpu = bool(device) and not device.startswith("CPU ")
                found = claim.judge(read_results(self.folder), has_gpu)
            facts = {"paper": claim.paper, "claim": claim.says, "our figure": claim.ours}
            yield facts | {"bound": claim.bound, "run": self.name} | found


def _sources(config_dir: Path | None) -> str:
    """Return a digest of lakeml, and of the project that has this conf folder."""
    folders = [PACKAGE, *(PACKAGE / name for name in ("conf", "experiments", "kmod"))]
    files = {path.resolve() for folder in folders for path in folder.rglob("*")}
    if config_dir:
        project = config_dir.resolve().parent
        files |= {*config_dir.resolve().rglob("*"), *project.glob("*.py"), *project.glob("kmod/*")}
    return digest(path for path in files if path.suffix in (".py", ".c", ".h", ".yaml"))


def _shown(claims: pd.DataFrame) -> pd.DataFrame:
    text = claims.drop(columns="figure").fillna("")
    figures = [
        "" if pd.isna(it) else f"{it:,.0f}" if it >= 1000 else f"{it:.4g}" for it in claims.figure
    ]
    return text.assign(figure=figures)


def _page(jobs: Sequence[_Job], claims: pd.DataFrame, quick: bool) -> Page:
    counts = claims.verdict.value_counts()
    verdict = [
        f"Of {len(claims)} claims, {counts.get(HELD, 0)} held, {counts.get(FAILED, 0)} did not, "
        f"and {counts.get(UNTESTED, 0)} cannot be tested on this machine. A verdict holds the mean "
        "over seeds against the paper's figure, on our workloads and not the paper's; each run's "
        "report has the intervals."
    ]
    if quick:
        verdict.append("These are quick runs, with less data and training, and mostly one seed.")
    if missing := {job.name: job.failure for job in jobs if not job.is_done}:
        verdict.append(f"There is no result from {', '.join(missing)}.")
    sections = []
    for paper, rows in _shown(claims).groupby("paper", sort=False):
        table = pd.DataFrame(
            {
                "claim": rows.claim,
                "our figure": rows.figure + "\n" + rows["our figure"],
                "to hold": rows.bound.str.replace(" ", "\N{NO-BREAK SPACE}"),
                "source": rows.source,
                "verdict": (rows.verdict + "\n" + rows.reason).str.strip(),
            }
        )
        sections.append(Section(str(paper), table=table))
    links = {" ".join(job.overrides): f"{job.name}/report.html" for job in jobs if job.is_done}
    sections.append(Section("Runs", links=links, facts=missing))
    return Page("The papers' claims, on this machine", verdict, sections)


def _write(jobs: Sequence[_Job], out: Path, quick: bool) -> pd.DataFrame:
    frames = [read_results(job.folder).assign(run=job.name) for job in jobs if job.is_done]
    save_frame(pd.concat(frames) if frames else pd.DataFrame(columns=COLUMNS), out / "results.csv")
    claims = pd.DataFrame([row for job in jobs for row in job.verdicts()]).reindex(columns=_CLAIM)
    save_frame(claims, out / "claims.csv")
    _page(jobs, claims, quick).save(out)
    return claims


def reproduce(names: Sequence[str], quick: bool, out: Path, config_dir: Path | None) -> None:
    known = recipes(config_dir)
    check_names("lakeml reproduce", names or list(known), known)
    check_own(out, "reproduce.json")
    mode = out / "reproduce.json"
    if mode.exists() and json.loads(mode.read_bytes())["quick"] != quick:
        raise LakemlError(f"{out}: holds {'full' if quick else 'quick'} runs: name another folder")
    write_text(mode, json.dumps({"quick": quick}))
    wanted = {*names, *(known[name].after for name in names)} if names else set(known)
    sources = _sources(config_dir)
    jobs = [_Job(name, recipe, out, quick, sources) for name, recipe in known.items()]
    # The page keeps what an earlier call has run.
    jobs = [job for job in jobs if job.name in wanted or job.is_done]
    with locked(out / "results.csv"):
        try:
            for number, job in enumerate(jobs, 1):
                if not job.is_done:
                    with step(f"Running {job.name}, {number} of {len(jobs)}"):
                        job.run(config_dir)
        finally:
            claims = _write(jobs, out, quick)
    print(format_frame(_shown(claims)[["run", "figure", "bound", "source", "verdict", "claim"]]))
    print(f"\nReport: {out / 'report.html'}")
    if failed := [job.name for job in jobs if not job.is_done]:
        raise LakemlError(
            f"{', '.join(failed)} failed: see log.txt in each folder, and run this again"
        )
