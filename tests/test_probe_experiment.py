"""The experiment `probe`, on synthetic traces and without a kernel."""

import re
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import lakeml
from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml import LakemlError, lab
from lakeml.config import loading
from lakeml.target.links import Link
from support import ROOT, commands_in

TUTORIAL = "docs/how-to/learn-a-kernel-function.md"
QUICK = ["target=none", "seeds=1", "model.max_epochs=10", "quantize=int16"]


def reads(folder, lost=0, rows=3000):
    """Write a trace of file_reuse, in which only history tells 4 hot files from 400 cold ones."""
    rng = np.random.default_rng(0)
    is_hot = rng.random(rows) < 0.5
    inode = np.where(is_hot, rng.integers(1, 5, rows), rng.integers(5, 405, rows))
    trace = pd.DataFrame({"ts_ns": np.cumsum(rng.integers(1, 6 * 10**6, rows)), "inode": inode})
    sizes = {name: rng.integers(4096, size=rows) for name in ("bytes", "file_bytes", "left")}
    trace = trace.assign(pid=7, comm="cat", **sizes)
    probe = loading.load("probe", "file_reuse", lab.ProbeConfig)
    trace.attrs |= {"config": {"probe": asdict(probe)}, "workload": "made-up", "lost": lost}
    lakeml.write_trace(trace, path := folder / "trace.parquet")
    return f"trace={path}"


def policies(run):
    return set(run.results.frame().policy)


def test_history_is_compared_with_no_history_and_the_baselines(tmp_path):
    run = run_experiment("probe", tmp_path, *QUICK, reads(tmp_path))
    assert policies(run) == {
        "lakeml",
        "best-rule",
        "no-history",
        "logistic",
        "tree",
        "majority",
        "last",
    }
    scores = {
        name: run.results.mean("made-up", name, "balanced_accuracy") for name in policies(run)
    }
    assert scores["lakeml"] > 0.8 and scores["no-history"] < 0.6
    assert "gap_ns" in lakeml.load_model(tmp_path / "model.safetensors").features
    html = (tmp_path / "report.html").read_text()
    assert "Which features matter" in html and "unreliable" not in html


def test_another_label_is_tried_on_the_same_trace_and_lost_events_are_reported(tmp_path):
    label = "probe.label='inode.next(bytes)'"
    run = run_experiment("probe", tmp_path, *QUICK, reads(tmp_path, 500), "probe=file_reuse", label)
    assert policies(run) == {"lakeml", "best-rule", "no-history", "linear", "tree", "mean", "last"}
    # The sizes are uniform noise, from which a constant is a quarter of their range away.
    assert run.results.mean("made-up", "mean", "mae") == pytest.approx(1024, rel=0.1)
    assert run.results.mean("made-up", "lakeml", "r2") < 0.1
    assert "The history is unreliable" in (tmp_path / "report.html").read_text()


def test_a_probe_of_calls_has_no_policy_that_needs_history(tmp_path):
    calls = pd.DataFrame({"wanted": np.random.default_rng(0).integers(100, size=600)})
    probe = lab.ProbeConfig(
        "big", "vfs_read", {"wanted": "count"}, {"is_big": "ret > 50"}, label="is_big"
    )
    calls = calls.assign(ts_ns=calls.index, is_big=(calls.wanted > 50).astype(int))
    calls.attrs |= {"config": {"probe": asdict(probe)}, "sample_rate": 0.5}
    lakeml.write_trace(calls, path := tmp_path / "calls.parquet")
    run = run_experiment("probe", tmp_path, "target=none", "model.kind=tree", f"trace={path}")
    assert policies(run) == {"lakeml", "best-rule", "logistic", "tree", "majority"}
    assert lakeml.dataset(path, "probe", probe=probe).features == ["wanted"]


def test_the_model_keys_apply_and_bad_input_is_refused_before_a_guest_boots(tmp_path):
    (folder := tmp_path / "run").mkdir()
    assert_refused("probe", folder, "target=none", "workload=files")
    for overrides, message in [
        ([], "probe is not set"),
        (["probe=short_read"], "workload is not set"),
        (["probe=file_reuse", "probe.label=''"], "nothing to predict"),
        (["probe=file_reuse", "target=none"], "add trace=FILE"),
    ]:
        with pytest.raises(LakemlError, match=message):
            run_experiment("probe", folder, *overrides)
    assert_model_keys_apply("probe", folder, *QUICK[:3], reads(tmp_path))


@pytest.mark.parametrize("name", ["file_reuse", "run_burst", "tcp_rtt"])
def test_a_bundled_question_is_short_and_has_a_workload(name):
    assert len((ROOT / f"conf/probe/{name}.yaml").read_text().splitlines()) < 40
    assert loading.compose(["experiment=probe", f"probe={name}"]).workload.seconds
    chosen = loading.compose(["experiment=probe", f"probe={name}", "workload=files"])
    assert chosen.workload.name == "files" and not chosen.workload.script


def test_the_tutorial_shows_the_bundled_probe_and_its_offline_steps_run(tmp_path, monkeypatch):
    page = (ROOT / TUTORIAL).read_text()
    assert (ROOT / "conf/probe/file_reuse.yaml").read_text() in page

    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "reuse").mkdir()
    reads(folder)
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], names := {})
    assert names["rows"].process_reads.max() == 2999
    offline = next(block[0] for block in commands_in(TUTORIAL) if "target=none" in block[0])
    run = run_experiment("probe", tmp_path, *offline[2:], "seeds=1", "model.kind=tree")
    assert run.best_model().provenance["probe"]["label"] == "inode.within(1s)"


def test_a_link_without_a_buffer_is_refused():
    with pytest.raises(LakemlError, match="buffer_packets is 0"):
        Link(rate_mbit=10, delay_ms=20, buffer_packets=0)
