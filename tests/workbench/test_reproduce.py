import json
import os
import signal
import time
from types import SimpleNamespace

import pandas as pd
import pytest

import lakeml as api
from lakeml.collect import shared
from lakeml.config import loading
from lakeml.workbench.claims import SIMULATED_ONLY
from lakeml.workbench.recipes import recipes
from support import lakeml, refusal, start_until

SCRIPT = """
import time
from pathlib import Path
from lakeml.errors import LakemlError
from lakeml.report.page import Page

def run(run):
    name = run.experiment.name
    with open("runs.txt", "a") as file:
        print(name, file=file)
    while Path(f"{name}.waits").exists():
        time.sleep(0.1)
    if Path(f"{name}.fails").exists():
        raise LakemlError("it <b>broke</b>")
    run.results.add("w", "lakeml", {"gain": 2 + run.config.seed}, "ratio", "simulated")
    if name == "one":
        run.results.add("w", "best-rule", {"gain": 4}, "ratio", "simulated")
        run.results.add("w", "default", {"gain": 1}, "ratio", "simulated")
    run.finish(Page(name, [], []), ["gain"])
"""
CLAIM = """
claims: [{paper: P, says: It gains., ours: gain, figure: {policy: lakeml}, at_least: 2}]
scoreboard: [{decision: What to do, metric: gain, higher_is_better: true}]
"""


@pytest.fixture
def project(tmp_path):
    files = {"__init__.py": "", "script.py": SCRIPT, "conf/reproduce/one.yaml": CLAIM}
    for name in ("one", "two"):
        text = f"# @package _global_\nexperiment: {{name: {name}, script: toy.script}}"
        files[f"conf/experiment/{name}.yaml"] = text
    for name, text in files.items():
        (path := tmp_path / "toy" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path


def test_a_failure_stops_nothing_else_and_an_interrupted_run_resumes(project):
    def ran():
        return (project / "runs.txt").read_text().split()

    command = ["reproduce", "one", "two", "-o", "out", "--config-dir", "toy/conf"]
    (project / "one.fails").touch()
    assert "one failed" in refusal(*command, cwd=project)
    assert "it &lt;b&gt;broke" in (project / "out/report.html").read_text()
    assert api.read_results(project / "out").experiment.tolist() == ["two"]

    (project / "one.fails").rename(project / "one.waits")
    child = start_until("Running one", *command, cwd=project)
    while len(ran()) < 3:
        time.sleep(0.1)
    child.send_signal(signal.SIGINT)
    assert child.communicate() and child.returncode == 130

    (project / "one.waits").unlink()
    lakeml(*command, cwd=project)
    assert ran() == ["one", "two", "one", "one"]
    assert pd.read_csv(project / "out/claims.csv").verdict.tolist() == [SIMULATED_ONLY]
    board = pd.read_csv(project / "out/scoreboard.csv", dtype=str).iloc[0]
    assert board[["kernel's default", "best rule", "model"]].tolist() == ["1", "4", "2"]
    page = (project / "out/report.html").read_text()
    assert page.index("<h2>") == page.index("<h2>Scoreboard")
    assert pd.read_csv(project / "out/results.csv").run.unique().tolist() == ["one", "two"]
    assert "holds full runs" in refusal(*command, "--quick", cwd=project)


def test_every_experiment_has_a_recipe_that_composes():
    found = recipes(None)
    assert set(loading.choices("experiment")) <= set(found)
    assert list(found).index("mllb") < list(found).index("ab")
    for name, recipe in found.items():
        overrides = [f"experiment={recipe.experiment or name}", *recipe.always, *recipe.quick]
        assert loading.compose(overrides).experiment


def test_a_sweep_runs_under_submitit(project):
    sweep = ["experiment=one", "seed=0,5", "hydra/launcher=submitit_local", "hydra.sweep.dir=sweep"]
    lakeml("run", "-m", *sweep, "--config-dir", "toy/conf", cwd=project)
    frame = api.read_results(project / "sweep").query("policy == 'lakeml'")
    assert frame[["config.seed", "value"]].to_numpy().tolist() == [["0", 2], ["5", 7]]


def test_a_sweep_records_again_only_if_the_recording_would_differ(tmp_path, monkeypatch):
    def record(kernel, settings, out):
        settings.sections.get("pages", {})
        out.write_bytes(os.urandom(8))

    def recorded(*overrides, role="trace"):
        settings, out = loading.compose(["experiment=kleio", *overrides]), tmp_path / "out"
        shared.record_once(SimpleNamespace(machine=None), settings, out, tmp_path / "all", role)
        return out.read_bytes()

    monkeypatch.setattr(shared, "record", record)
    first = recorded()
    assert recorded("tiers.fast_share=0.5", "model.trees=3") == first
    others = [recorded("pages.method=faults"), recorded("workload=xz"), recorded(role="test")]
    assert len({first, *others}) == 4 and recorded() == first


def test_each_experiment_gets_only_the_overrides_that_it_uses(project):
    config = project / "toy/conf/experiment/two.yaml"
    config.write_text(config.read_text().replace("toy.script", "toy.script, uses: [quantize]"))
    options = ["--quick", "-o", "out", "--config-dir", "toy/conf"]
    assert "none of these experiments uses seed" in refusal(
        "reproduce", "two", "seed=5", *options, cwd=project
    )
    lakeml("reproduce", "one", "two", "seed=5", *options, cwd=project)
    assert api.read_results(project / "out").query("policy == 'lakeml'").value.tolist() == [7, 2]
    assert json.loads((project / "out/two/done.json").read_text())["overrides"] == [
        "experiment=two"
    ]
