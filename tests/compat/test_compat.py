"""The two promises. The files in v1/ were written by that version, and are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import lakeml
from compat import surface
from lakeml.data import trace
from lakeml.models import store
from lakeml.report import runs
from lakeml.subsystems.lambdaio.program import read_program

HERE = Path(__file__).parent
VERSIONS = sorted(HERE.glob("v[0-9]*"))


def test_all_that_a_release_documented_is_still_there():
    broken = sorted(surface.promised() - surface.now())
    assert not broken, "this breaks programs that were written for a release"


def test_every_format_version_has_its_files():
    assert len(VERSIONS) == max(trace.FORMAT, store.FORMAT, runs.RUN_FORMAT)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_files_open_whole(folder):
    expected = json.loads((folder / "expected.json").read_text())
    frame = lakeml.read_trace(folder / "trace.parquet")
    assert frame.to_csv(index=False) == expected["trace"]
    assert expected["attrs"].items() <= frame.attrs.items()
    for name in ("network", "forest"):
        model = lakeml.load_model(folder / f"{name}.safetensors")
        scores = np.asarray(model.scores(pd.DataFrame(expected["rows"])))
        assert (model.id, scores.tolist()) == (expected[name]["id"], expected[name]["scores"])
    stored = pd.read_csv(folder / "run/results.csv")
    pd.testing.assert_frame_equal(
        lakeml.read_results(folder / "run")[[*stored]], stored, check_dtype=False
    )
    assert read_program(folder / "program.sbpf").image() == (folder / "program.sbpf").read_bytes()


def test_a_newer_version_is_named(tmp_path):
    old = shutil.copytree(HERE / "v1", tmp_path / "v")
    table = pq.read_table(old / "trace.parquet").replace_schema_metadata(
        {"lakeml": '{"format": 9}'}
    )
    pq.write_table(table, old / "trace.parquet")
    for name, before, after in (
        ("forest.safetensors", b'format":"1"', b'format":"9"'),
        ("run/run.json", b'"format": 1', b'"format": 9'),
        ("program.sbpf", b"\1\0\0\0", b"\x09\0\0\0"),
    ):
        (old / name).write_bytes((old / name).read_bytes().replace(before, after, 1))
    for read, name in (
        (lakeml.read_trace, "trace.parquet"),
        (lakeml.load_model, "forest.safetensors"),
        (lakeml.read_results, "run"),
        (read_program, "program.sbpf"),
    ):
        with pytest.raises(lakeml.LakemlError, match=r"9 needs a newer lakeml|9: upgrade lakeml"):
            read(old / name)
