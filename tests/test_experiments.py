import ast
import json
import re
import subprocess
import sys
from importlib import import_module

import nbclient
import nbformat
import pandas as pd
import pytest
import yaml

import lakeml as api
from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml.config import loading
from lakeml.workbench.projects import create
from support import ROOT, commands_in, lakeml

QUICK = ["target=none", "model.max_epochs=3", "model.learning_rate=0.01"]


def test_mllb_writes_its_run_folder_without_a_kernel(tmp_path):
    script = [sys.executable, ROOT / "experiments/mllb.py"]
    shown = subprocess.check_output(
        [*script, *QUICK, "seeds=2", f"hydra.run.dir={tmp_path}"], text=True
    )
    assert shown.splitlines()[-1] == f"Report: {tmp_path}/report.html"

    results = pd.read_csv(tmp_path / "results.csv")
    ours = results[results.source == "emulated"].pivot(
        index="policy", columns="metric", values="value"
    )
    assert set(ours.index) == {"lakeml", "best-rule", "float", "logistic", "tree", "majority"}
    assert ours[["accuracy", "precision", "recall"]].notna().all(axis=None)
    assert ours.accuracy["lakeml"] >= 0.99 > ours.accuracy["majority"]
    assert "live_agreement" not in ours

    html = (tmp_path / "report.html").read_text()
    assert "imitation, not gain" in html and "migration_cost_ns" in html
    assert html.count("data:image/png") == len(list(tmp_path.glob("figures/*.png"))) == 2
    assert json.loads((tmp_path / "run.json").read_text())["seeds"] == [0, 1]
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["model"]["max_epochs"] == 3
    assert len(api.load_model(tmp_path / "model.safetensors").features) == 15


def test_mllb_applies_the_model_keys_and_draws_figures_for_a_paper(tmp_path):
    assert_refused("mllb", tmp_path, "target=none", "workload=zstd")
    assert_model_keys_apply("mllb", tmp_path, *QUICK)
    run = run_experiment("mllb", tmp_path, "target=none", "seeds=1", "model.kind=tree")
    assert run.results.mean("spin-sleep", "lakeml", "accuracy") > 0.99


def private_uses(source):
    """List a script's imports from lakeml that are in no ``__all__``, and its private accesses."""
    faults, modules = [], {}
    nodes = list(ast.walk(ast.parse(source)))
    for node in nodes:
        if isinstance(node, ast.Import):
            faults += [alias.name for alias in node.names if alias.name.startswith("lakeml.")]
            modules |= {a.asname or a.name: api for a in node.names if a.name == "lakeml"}
        elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("lakeml")):
            public = () if node.level else getattr(import_module(node.module), "__all__", ())
            for alias in node.names:
                if (node.module, alias.name) == ("lakeml", "lab"):
                    modules[alias.asname or alias.name] = import_module("lakeml.lab")
                elif alias.name not in public:
                    faults.append(f"{node.module}.{alias.name}")
    for node in (node for node in nodes if isinstance(node, ast.Attribute)):
        module = modules.get(ast.unparse(node.value))
        is_private = node.attr.startswith("_") and not node.attr.endswith("__")
        if is_private or (module and node.attr not in module.__all__):
            faults.append(ast.unparse(node))
    return faults


def test_the_check_of_scripts_finds_each_kind_of_private_use():
    source = "import lakeml.live\nfrom lakeml import lab, live\nlab.Run, lab.hooks, run._best"
    assert private_uses(source) == ["lakeml.live", "lakeml.live", "lab.hooks", "run._best"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/[!_]*.py")), ids=lambda p: p.stem)
def test_a_bundled_experiment_uses_only_public_names_and_declares_its_keys(path):
    assert not private_uses(path.read_text())
    experiment = loading.compose([f"experiment={path.stem}"]).experiment
    assert experiment.script == f"lakeml.experiments.{path.stem}" and experiment.uses


@pytest.mark.parametrize("module", [False, True])
def test_a_new_projects_script_is_short_and_uses_only_public_names(module, tmp_path):
    create(tmp_path / "brief", module)
    script = (tmp_path / "brief/brief/experiment.py").read_text()
    assert not private_uses(script) and len(script.splitlines()) < 60
    config = yaml.safe_load((tmp_path / "brief/brief/conf/experiment/brief.yaml").read_text())
    assert "model" in config["experiment"]["uses"]


def test_the_offline_examples_of_the_guide_run(tmp_path):
    page = "docs/how-to/write-an-experiment.md"
    pattern = r"`(study/\S+)`:\n\n```\w+\n(.*?)```"
    for name, text in [
        ("study/__init__.py", ""),
        *re.findall(pattern, (ROOT / page).read_text(), re.S),
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        assert not name.endswith(".py") or not private_uses(text)
    commands = [words for block in commands_in(page) for words in block if "target=none" in words]
    first, second = (lakeml(*words, cwd=tmp_path).stdout for words in commands)
    assert "majority" in first and "fifo-200" in second
    assert set(api.read_results(tmp_path / "runs/caches")["sweep.pages"]) == {50, 100, 200}


def test_a_sweep_gives_a_folder_for_each_job(tmp_path):
    trace = f"trace={api.bundled_trace('sched-6.1')}"
    lakeml(
        "run",
        "experiment=mllb",
        "-m",
        *QUICK,
        "seeds=1",
        trace,
        "quantize=int8,int16",
        cwd=tmp_path,
    )
    models = sorted(tmp_path.glob("runs/mllb/*/*/model.safetensors"))
    assert [api.load_model(path).precision for path in models] == ["int8", "int16"]


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_runs_and_plots(path, tmp_path):
    notebook = nbformat.read(path, 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    if path.stem == "sched":
        assert api.load_model(tmp_path / "balancer.safetensors").features
