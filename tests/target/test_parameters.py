"""A module's declaration, and the commands that are made from one, against an imitated sysfs."""

import json
from contextlib import nullcontext
from unittest import mock

import pytest
from typer.testing import CliRunner

from lakeml import LakemlError
from lakeml.cli.main import app
from lakeml.deploy.conditions import Conditions
from lakeml.models.model import load_model
from lakeml.subsystems.klocs.params import KlocsParameters
from lakeml.subsystems.readahead.params import ReadaheadParameters
from lakeml.subsystems.readahead.prefetch.control import GENERAL_MODEL
from lakeml.subsystems.tiering.params import TieringParameters

OUTPUTS = {"cat": b"0-1\n", "head": b"device name\n", "stat": b"drwxr-xr-x 0:0 8:1\n"}


@pytest.fixture
def kernel(monkeypatch):
    files = {}
    for declaration in (TieringParameters, KlocsParameters, ReadaheadParameters):
        files |= dict.fromkeys(map(declaration.path, declaration.declared()), "0")
        count = len(declaration().as_dict()) - len(declaration.declared())
        files[declaration.path(declaration.statistics_file)] = " ".join(map(str, range(count)))
    kernel = mock.Mock()
    kernel.settings.read = lambda paths: {path: files[path] for path in paths}
    kernel.settings.write.side_effect = lambda values, at_boot: files.update(values)
    kernel.programs.run = lambda program, *arguments: OUTPUTS[program]
    kernel.files.absolute = lambda path: f"/{path}"
    monkeypatch.setattr("lakeml.deploy.targets.open_kernel", lambda *_: nullcontext(kernel))
    return kernel


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_a_command_writes_only_what_is_given_and_the_process_last(kernel):
    shown = run("tier", "42", "--fast-mib=1.5", "--slow-node=1").stdout
    values, at_boot = kernel.settings.write.call_args.args
    written = [(path.rpartition("/")[2], text) for path, text in values.items()]
    assert written == [("slow_node", "1"), ("fast_pages", "384"), ("process", "42")]
    assert at_boot == {"/sys/module/lakeml_tiering/parameters/process": None}
    assert dict(map(str.split, shown.splitlines()))["failed"] == "8"


def test_lists_and_choices_are_read_back_as_they_were_given(kernel):
    shown = json.loads(run("kloc", "/mine", "db", "--policy=naive", "--json").stdout)
    assert (shown["enabled"], shown["policy"], shown["fast"]) == (["/mine", "db"], "naive", 1)
    assert kernel.settings.write.call_args.args[1] == {KlocsParameters.path("enabled"): "db"}

    shown = run("readahead", "8", "512", "--device=data").stdout
    assert "8,512" in shown and "8:1" in shown and "crowded out" in shown
    assert kernel.settings.write.call_args.args[1] == {ReadaheadParameters.path("device"): "/data"}


def test_a_bad_value_is_refused_before_anything_is_written(kernel):
    assert run("tier", "--scan-ms=1").exit_code == run("tier", "--fast-mib=nan").exit_code == 2
    for *arguments, reason in (
        ("kloc", "--policy=naiv", "did you mean naive"),
        ("readahead", "6", "multiples of 4"),
    ):
        with pytest.raises(LakemlError, match=reason):
            run(*arguments)
    assert not kernel.settings.write.called


def test_a_model_carries_only_the_parameters_that_it_may_set():
    ReadaheadParameters(200, [8, 16], "8:1").record_in(provenance := {})
    assert provenance == {"readahead": {"window_ms": 200, "kib": [8, 16]}}
    expected = ReadaheadParameters(200, [8, 16]).sysfs()
    assert Conditions.of(provenance, "readahead.file").parameters == expected


def test_a_push_of_the_bundled_prefetching_model_sets_its_terms():
    provenance = load_model(GENERAL_MODEL).provenance
    assert Conditions.of(provenance, "prefetch").parameters == {
        f"/sys/module/lakeml_prefetch/parameters/{key}": str(provenance["prefetch"][key])
        for key in ("price", "allowance", "table_kib")
    }
