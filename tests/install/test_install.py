"""lakeml as its users install it, run outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pandas as pd
import pytest

from support import ROOT, guest_processes, need_guest


def run(*command, cwd):
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(origin, folder):
    """An environment with its own lakeml, which borrows the other packages from this one."""
    source = folder / "source"
    listed = run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0")
    for name in (name for name in listed if name and os.path.lexists(ROOT / name)):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name, follow_symlinks=False)
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "-o", folder, cwd=source)
        requirement = next(folder.glob("*.whl"))
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run(*git, *command, cwd=source)
        requirement = f"git+file://{source}"

    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    site = next(folder.glob("env/lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "env/bin/python"
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, requirement, cwd=folder)
    shutil.rmtree(source)
    assert run(python, "-c", "import lakeml; print(lakeml.__file__)", cwd=folder).startswith(
        str(site)
    )
    assert (site / "lakeml/notebooks/sched.ipynb").exists()
    assert (site / "lakeml/kmod/uapi/lakeml.bpf.h").exists()
    assert len([*site.glob("lakeml/**/*.bpf.c*")]) == len([*ROOT.glob("lakeml/**/*.bpf.c*")]) > 2
    models = "lakeml/subsystems/**/*.safetensors"
    assert len([*site.glob(models)]) == len([*ROOT.glob(models)])
    return folder / "env/bin/lakeml"


def results(command, folder, *overrides):
    quick = ["seeds=1", "model.max_epochs=10", "model.learning_rate=0.01", "hydra.run.dir=run"]
    run(command, "run", "experiment=mllb", *quick, *overrides, cwd=folder)
    frame = pd.read_csv(folder / "run/results.csv")
    return frame[frame.policy == "lakeml"].set_index("metric").value


def test_from_a_git_url_without_a_kernel(tmp_path):
    assert results(install("git", tmp_path), tmp_path, "target=none").accuracy >= 0.99


@pytest.mark.kernel
@pytest.mark.slow
def test_from_a_wheel_in_a_guest(tmp_path):
    need_guest()
    # The kernel suite records; here that would take a minute more.
    trace = f"trace={ROOT}/traces/sched-6.12.parquet"
    found = results(install("wheel", tmp_path), tmp_path, trace, "workload.seconds=6")
    assert found.accuracy >= 0.99 and found.live_agreement >= 0.98
    assert not guest_processes()
