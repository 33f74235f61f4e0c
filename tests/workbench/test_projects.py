import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import lakeml as api
from lakeml.target.doctor import restrictions
from lakeml.workbench.projects import create
from support import lakeml


def test_an_installed_project_is_listed_and_runs(tmp_path):
    create(tmp_path / "my_own", module=True)
    install = ["install", "--no-deps", "--no-build-isolation", "--target", "site", "./my_own"]
    subprocess.run([sys.executable, "-m", "pip", "-q", *install], cwd=tmp_path, check=True)
    assert (tmp_path / "site/my_own/kmod/Kbuild").exists()
    x = np.random.default_rng(0).integers(-99, 99, (3, 500))
    rows = pd.DataFrame(dict(zip(("is_wakeup", "utilization", "running_there"), x, strict=True)))
    api.write_trace(rows.assign(ts_ns=rows.index, stays=x[2] < 0), tmp_path / "t.parquet")

    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    there = {"env": os.environ | {"PYTHONPATH": path}, "cwd": tmp_path}
    assert "experiment=my_own" in lakeml("list", **there).stdout
    options = ["target=none", "trace=t.parquet", "seeds=1", "hydra.run.dir=run"]
    lakeml("run", "experiment=my_own", *options, **there)
    results = api.read_results(tmp_path / "run")
    assert set(results.source) == {"unknown"}
    value = results.set_index(["policy", "metric"]).value
    assert value["lakeml", "balanced_accuracy"] > 0.9 > value["majority", "balanced_accuracy"]


@pytest.mark.parametrize("name", ["My project", "9lives", "json", "mllb", "class", "no", "full"])
def test_a_name_that_would_not_work_is_refused(name, tmp_path):
    (tmp_path / "full/notes").mkdir(parents=True)
    with pytest.raises(api.LakemlError, match=name):
        create(tmp_path / name, module=False)
    assert [path.name for path in tmp_path.rglob("*")] == ["full", "notes"]


def test_doctor_explains_secure_boot_and_lockdown(tmp_path):
    def remedies(path, content):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content)
        return " ".join(check.remedy for check in restrictions(tmp_path) if not check.present)

    lockdown = "sys/kernel/security/lockdown"
    assert not remedies(lockdown, b"[none] integrity confidentiality\n")
    assert remedies(lockdown, b"none [integrity] confidentiality\n").endswith("without lockdown=")
    assert "Secure Boot off" in remedies("sys/firmware/efi/efivars/SecureBoot-8be4", b"\6\0\0\0\1")
    assert "forbids probes" in remedies(lockdown, b"none integrity [confidentiality]\n")
