import json
import subprocess
import sys

import nbclient
import nbformat
import pandas as pd
import pytest
import yaml

import lakeml as api
from support import ROOT, lakeml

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
    assert set(ours.index) == {"lakeml", "float", "logistic", "tree", "majority"}
    assert ours[["accuracy", "precision", "recall"]].notna().all(axis=None)
    assert ours.accuracy["lakeml"] >= 0.99 > ours.accuracy["majority"]
    assert "live_agreement" not in ours

    html = (tmp_path / "report.html").read_text()
    assert "imitation, not gain" in html and "migration_cost_ns" in html
    assert html.count("data:image/png") == len(list(tmp_path.glob("figures/*.png"))) == 2
    assert json.loads((tmp_path / "run.json").read_text())["seeds"] == [0, 1]
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["model"]["max_epochs"] == 3
    assert len(api.load_model(tmp_path / "model.safetensors").features) == 15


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
