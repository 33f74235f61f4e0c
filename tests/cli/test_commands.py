import json
import os
import subprocess
import sys

import pytest
import typer

import lakeml as api
from lakeml.cli.main import app
from lakeml.config import loading
from lakeml.system import packages
from lakeml.target.doctor import examine
from support import lakeml, refusal


def test_importing_lakeml_is_light():
    code = "import lakeml, lakeml.cli.main, sys; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert all(callable(getattr(api, name)) for name in api.__all__)


def test_the_commands_and_their_parameters_have_help():
    root = typer.main.get_command(app)
    commands = [root, *root.commands.values(), *root.commands["guest"].commands.values()]
    own = [c for c in commands if c.callback and c.callback.__module__.startswith("lakeml.cli")]
    assert len(own) > 30 and all(command.help for command in own)
    assert not [(c.name, param.name) for c in own for param in c.params if not param.help]


def test_train_retrain_inspect_predict(trace_path, tmp_path):
    first, second = tmp_path / "it's a, b.safetensors", tmp_path / "second.safetensors"
    common = ["train", "task=mllb", f"trace={trace_path}", "model.max_epochs=2"]
    assert "accuracy" in lakeml(*common, f"out={first}", "model.hidden=[6,4]").stdout
    lakeml(*common, f"out={second}", f"init={first}", "quantize=int16")
    shown = lakeml("inspect", second).stdout
    assert "15-6-4-1, int16" in shown and api.load_model(first).id in shown

    model, trace = api.load_model(second), api.read_trace(trace_path)
    expected = [str(decision) for decision in model.predict(trace)]
    assert lakeml("predict", second, trace_path).stdout.split() == expected
    trace[model.features].to_csv(rows := tmp_path / "rows.txt", sep=" ", header=False, index=False)
    assert lakeml("predict", second, rows).stdout.split() == expected
    flags = ["--header", "--separator=space"]
    assert lakeml("predict", second, rows, *flags).stdout.split() == expected[1:]


def test_inspect_shows_a_traces_provenance(trace_path):
    shown = lakeml("inspect", trace_path).stdout
    assert all(word in shown for word in ("emulated", "lost events", "busy_factor", "refused_hot"))


def test_the_none_target_checks_a_model(model_path):
    assert "accepts" in lakeml("push", model_path, "--slot", "a", "--target", "none").stdout
    assert json.loads(lakeml("status", "--json", "--target", "none").stdout) == {"slots": []}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("frobnicate", "No such command"),
        ("push m.safetensors", "--slot"),
        ("inspect nothing.safetensors", "nothing.safetensors: No such file"),
        ("run", "experiment=NAME, one of"),
        ("run experiment=mlb", "did you mean mllb"),
        ("run experiment=mllb sed=1", "sed"),
        ("run experiment=mllb seeds=many", "many"),
        ("run experiment=mllb guest.kernel=5.4", "needs 6.1 or later"),
        ("run experiment=mllb trace=gone.parquet", "gone.parquet: No such file"),
        ("run experiment=forced_migrations init=gone", "gone: No such file"),
        ("collect probe=blockio workload=fio fio.job=gone out=t", "gone: No such file"),
        ("collect probe=sched out=t.parquet", "workload is not set"),
        ("collect probe=sched workload=command out=t.parquet", "or workload.command"),
        ("collect probe=sched workload=hackbench out=.", "is a folder"),
        ("collect probe=sched workload=hackbench out=t probe.sample_rate=2", "sample_rate"),
        ("collect probe=sched workload=hackbench out=t target=none", "needs a kernel"),
        ("train task=mllb trace=t.parquet out=t.parquet", "would replace an input"),
        ("train task=mllb trace=t out=m workload=xz", "workload would have no effect"),
        ("collect probe=sched workload=xz out=t model.hidden=[3]", "`lakeml collect` does not"),
        ("collect probe=sched workload=xz out=t target=none guest.cpus=2", "and not guest"),
        ("shadow m.safetensors workload=xz quantize=int8", "quantize would have no effect"),
        ("adapt out=a seeds=2", "seeds would have no effect"),
        ("mode enforcing --slot sched", "no mode 'enforcing'"),
        ("bench linos", "did you mean linnos"),
        ("bench --model m.safetensors", "give both"),
        ("import . --format pickle -o m", "no format 'pickle'"),
        ("import gone --format kml-weights -o m", "gone: No such file"),
        ("status --target moon", "no target 'moon'"),
    ],
)
def test_a_mistake_is_one_line(arguments, reason, tmp_path):
    done = lakeml(*arguments.split(), cwd=tmp_path, check=False)
    line = done.stderr.splitlines()[-1]
    assert done.returncode and line.startswith("lakeml: ") and reason in line
    assert "Booting" not in done.stderr and "Traceback" not in done.stderr


def test_a_misspelt_path_gets_the_nearest(trace_path):
    wrong = str(trace_path).replace("traces/", "tarces/")
    assert refusal("inspect", wrong).endswith(f"did you mean {trace_path}?")


def test_debug_shows_the_traceback():
    assert "Traceback" in lakeml("inspect", "nothing", "--debug", check=False).stderr


def test_doctor_names_what_is_missing_and_the_fix(tmp_path):
    done = lakeml("doctor", check=False, env=os.environ | {"LAKEML_CACHE": str(tmp_path)})
    assert "absent  guest kernel latest: lakeml setup --kernel latest" in done.stdout


def test_doctor_names_a_package_for_each_package_manager(monkeypatch):
    monkeypatch.setattr(packages, "search_path", lambda: "/nonexistent")
    (gpgv,) = (finding for finding in examine() if finding.subject.startswith("gpgv"))
    assert gpgv.needed and not gpgv.present
    assert gpgv.remedy.split(" | ") == [
        "sudo apt-get install gpgv",
        "sudo dnf install gnupg2",
        "sudo pacman -S gnupg",
    ]


@pytest.mark.parametrize(
    "text", ["a; b > c, d=e", "echo ${HOME} $(x) \\${y}", 'it\'s "so"', "tr '\\n' \\", "[1]"]
)
def test_a_shell_command_reaches_the_config_as_typed(text):
    assert (
        loading.compose(["workload=command", f"workload.command={text}"]).workload.command == text
    )


@pytest.mark.parametrize("group", ["probe", "workload", "tuning", "task", "model", "quantize"])
def test_every_bundled_config_composes(group):
    for name in loading.choices(group):
        extra = ["workload.command=true"] if name == "command" else []
        assert getattr(loading.compose([f"{group}={name}", *extra]), group)
