import json

import pandas as pd
import pytest

from lakeml import LakemlError, read_results
from lakeml.report.results import Results, Variant
from lakeml.workbench.compare import compare
from support import lakeml, refusal

ODD = "=NA <b>$\\x{$"
EVERY = {"metric": None, "policy": None, "workload": None}


def stored(folder, width, workload="NA"):
    results = Results("mine")
    for seed in range(3):
        results.add(workload, "lakeml", {"gain": width + seed, "other": 1}, "ratio", "simulated")
    results.save(folder / "results.csv")
    (folder / "run.json").write_text(json.dumps({"format": 1, "headline": ["gain"]}))
    (folder / ".hydra").mkdir()
    overrides = ["experiment=mine", "seeds=3", f"+model.width={width}"]
    (folder / ".hydra/overrides.yaml").write_text(json.dumps(overrides))
    return folder


def test_a_sweep_is_one_table_with_the_overrides_that_differ(tmp_path):
    for job in (10, 2, 1):
        stored(tmp_path / str(job), job)
    frame = read_results(tmp_path, [tmp_path / "2"]).query("metric == 'gain'")
    assert frame["config.model.width"].tolist() == ["1", "2", "10"]
    assert frame.value.tolist() == [2, 3, 11] and (frame.low < frame.value).all()
    assert set(frame.workload) == {"NA"} and "config.seeds" not in frame


def test_results_that_a_spreadsheet_saved_again_read_the_same(tmp_path):
    clean = stored(tmp_path / "run", 1, ODD) / "results.csv"
    (saved := tmp_path / "saved.csv").write_text(clean.read_text(), "utf-8-sig", newline="\r\n")
    frames = [read_results(file).drop(columns="run") for file in (clean, saved)]
    assert frames[0].equals(frames[1]) and set(frames[0].workload) == {ODD}
    saved.write_text(clean.read_text().replace(",", ";"))
    with pytest.raises(LakemlError, match="between commas"):
        read_results(saved)


def test_compare_shows_the_headline_by_run_and_keeps_names_as_text(tmp_path):
    runs = [stored(tmp_path / "a", 1), stored(tmp_path / "b", 5, ODD)]
    shown = lakeml("compare", *runs, "-o", out := tmp_path / "out").stdout.splitlines()
    assert shown[0].split() == ["workload", "policy", "run", "gain", "source"]
    assert "model.width=5" in shown[2] and "6 (3.52 to 8.48)" in shown[2]
    assert "&lt;b&gt;" in (out / "report.html").read_text()
    assert f"'{ODD}" in set(pd.read_csv(out / "comparison.csv").workload)
    assert read_results(out / "comparison.csv").equals(read_results(runs))
    assert "did you mean gain" in refusal("compare", *runs, "--metric", "gian", cwd=tmp_path)


def test_what_is_no_run_is_refused_and_no_run_is_written_over(tmp_path):
    with pytest.raises(LakemlError, match="has no results"):
        read_results(tmp_path)
    run = stored(tmp_path / "run", 1)
    with pytest.raises(LakemlError, match="would be lost"):
        compare([tmp_path], run, EVERY)
    (run / "run.json").write_text('{"format": 2}')
    with pytest.raises(LakemlError, match="newer lakeml"):
        read_results(run)


def test_a_swept_policy_is_chosen_by_its_base_name_and_shown_with_units(tmp_path):
    results = Results("mine")
    for policy in (
        "other",
        Variant("lru-10", of="lru", size=10),
        Variant("lru-20", "lru", size=20),
    ):
        results.add("w", policy, {"p99": 5}, "us", "simulated")
    results.save(tmp_path / "swept/results.csv")
    runs = [tmp_path / "swept", stored(tmp_path / "plain", 1)]
    chosen = EVERY | {"policy": ["lru", "lakeml"], "metric": ["p99", "gain"]}
    table, report = compare(runs, tmp_path / "out", chosen)
    assert table.policy.tolist() == ["lru-10", "lru-20", "lakeml"]
    assert "p99 (µs)" in report.read_text()
    assert read_results(tmp_path / "out/comparison.csv")["sweep.size"].dropna().tolist() == [10, 20]
