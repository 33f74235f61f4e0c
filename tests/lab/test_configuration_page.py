"""The examples in docs/reference/configuration.md, as far as they run without a kernel."""

import re
import struct
import sys
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest

from lakeml.config import loading
from lakeml.data.trace import TraceInfo
from support import ROOT, commands_in, lakeml

PAGE = "docs/reference/configuration.md"
TEXT = (ROOT / PAGE).read_text()


@pytest.fixture
def conf(tmp_path, monkeypatch):
    files = re.findall(r"```\w+\n# (mine/\S+)\n(.*?)```", TEXT, re.S)
    for name, text in [*files, ("mine/__init__.py", "")]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "mine/conf"
    for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
        del sys.modules[name]


def test_the_experiment_and_its_derive_print_what_the_page_shows(conf, tmp_path):
    (words,) = (words for (words,) in commands_in(PAGE) if "experiment=hot" in words)
    shown = re.search(r"experiment=hot .*?```text\n(.*?)```", TEXT, re.S)[1]
    assert shown in lakeml(*words, cwd=tmp_path).stdout


def test_the_workloads_script(conf):
    config, info = loading.compose(["workload=hogs"], conf), TraceInfo()
    kernel = SimpleNamespace(machine=SimpleNamespace(cpus=3))
    with resolve_name(config.workload.script)(kernel, config, info) as workload:
        assert (len(workload.loops), workload.seconds, info.config["hogs"]) == (6, 10, 6)


def test_the_probes_script(conf):
    config = loading.compose(["probe=opens"], conf)
    source = resolve_name(config.probe.script)(None, config)
    assert "BPF_RINGBUF_OUTPUT(records" in source.program
    assert source.decode(b"").column_names == ["ts_ns", "pid"]
    assert source.decode(struct.pack("4q", 1, 2, 3, 4))["pid"].to_pylist() == [2, 4]
