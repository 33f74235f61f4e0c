"""The runner on other distributions: Python 3.10, either libbpf, and tracefs not yet mounted."""

import errno
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from lakeml import LakemlError
from lakeml.runner import libbpf, policy, probe
from lakeml.runner.call import Call
from lakeml.runner.execute import execute
from lakeml.target.bundle import runner_bundle

OLDEST_PYTHON = "3.10"


@pytest.fixture(scope="module")
def bundled():
    with zipfile.ZipFile(runner_bundle()) as bundle:
        names = [name for name in bundle.namelist() if Path(name).match("*.py")]
        return {name: bundle.read(name) for name in names if name.startswith("lakeml/")}


def test_the_bundle_uses_nothing_newer_than_the_oldest_python(bundled, tmp_path):
    # What mypy says of this file shows that it holds the others to the old standard library.
    canary = b"import termios\nimport tomllib\ntermios.tcsetwinsize(0, (1, 1))\n"
    for name, source in (bundled | {"lakeml/canary.py": canary}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(source)
    # lakeml's own modules may be named in annotations, and left out of the bundle.
    elsewhere = "bcc.*,pyroute2.*,rich.*,lakeml.*"
    (tmp_path / "mypy.ini").write_text(f"[mypy]\n[mypy-{elsewhere}]\nignore_missing_imports=true\n")
    command = [sys.executable, "-m", "mypy", f"--python-version={OLDEST_PYTHON}", "lakeml"]
    command += ["--no-site-packages", "--check-untyped-defs"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    places = [line.split(": ")[0] for line in output.stdout.splitlines() if ": error: " in line]
    assert places == ["lakeml/canary.py:2", "lakeml/canary.py:3"], output.stdout + output.stderr


def test_a_terminal_gets_the_clients_size():
    call, shown = Call(None, b"", ExitStack()), []
    call.emit = lambda kind, payload=b"": shown.append(payload)
    assert execute(call, ["stty", "size"], dict(os.environ), "/", [31, 97]) == 0
    assert b"".join(shown).split() == [b"31", b"97"]


def test_the_bundle_holds_all_that_it_imports(bundled):
    """LAKEML_TEST_PYTHON names another interpreter to try."""
    modules = [name[:-3].removesuffix("/__init__").replace("/", ".") for name in bundled]
    script = f"import sys; sys.path.insert(0, sys.argv[1]); import {', '.join(modules)}"
    python = os.environ.get("LAKEML_TEST_PYTHON", sys.executable)
    subprocess.run([python, "-I", "-S", "-c", script, runner_bundle()], check=True)


@pytest.fixture(params=[0, 1], ids=["libbpf0", "libbpf1"])
def install(request, tmp_path, monkeypatch):
    """Install a policy through a stand-in for libbpf, and return the ioctls that it made."""
    library, source = tmp_path / "libbpf.so", Path(__file__).with_name("fake_libbpf.c")
    command = ["gcc", "-shared", "-fPIC", f"-DMAJOR={request.param}", source, "-o", library]
    subprocess.run(command, check=True)
    made = []
    monkeypatch.setattr(libbpf, "_LIBRARIES", (str(tmp_path / "absent.so"), str(library)))
    monkeypatch.setattr(policy.device, "ioctl", lambda *arguments: made.append(arguments[1:]))
    return lambda image: policy.install(Call(None, image, ExitStack()), "example") or made


def test_a_policy_is_loaded_or_refused_with_either_libbpf(install):
    for image, reason in {b"text": "no object file", b"0": "one function", b"2": "one fun"}.items():
        with pytest.raises(LakemlError, match=reason):
            install(image)
    with pytest.raises(LakemlError, match=r"refused it \(error -4007\)") as refused:
        install(b"1 wild")
    assert refused.value.log.endswith("invalid bpf_context access off=96\n")
    assert len(refused.value.log) <= 4000
    assert install(b"1") == [("example", 42)]


def test_without_libbpf_its_package_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(libbpf, "_LIBRARIES", (str(tmp_path / "absent.so"),))
    with pytest.raises(LakemlError, match="libbpf is missing: install it with"):
        policy.install(Call(None, b"", ExitStack()), "example")


class FakeMachine:
    """Stands in for mount(2) and for bcc, and lists what was asked of them."""

    KPROBE = RAW_TRACEPOINT = 0

    def __init__(self, root, monkeypatch):
        self.root, self.steps, self.refuses = root, [], None
        self.bcc = SimpleNamespace(BPF=lambda **options: self)
        monkeypatch.setitem(sys.modules, "bcc", self.bcc)
        monkeypatch.setattr(probe, "check_headers", lambda *arguments: None)
        monkeypatch.setattr(probe, "_DEBUGFS", root / "debug")
        monkeypatch.setattr(probe, "system_call", lambda name, *rest: getattr(self, name)(*rest))

    def step(self, name):
        if name == self.refuses:
            raise OSError(errno.EPERM, "not permitted")
        self.steps.append(name)

    def mount(self, source, place, kind, flags, options):
        self.step(f"mount {kind.decode()}")
        folder = Path(os.fsdecode(place), "tracing" if kind == b"debugfs" else "")
        folder.mkdir(parents=True)
        if self.refuses != "kprobe_events":
            (folder / "kprobe_events").touch()

    def umount(self, place):
        self.step("umount")
        shutil.rmtree(place)

    def __getitem__(self, table):
        return SimpleNamespace(open_ring_buffer=lambda callback: None)

    def __getattr__(self, name):
        return lambda *arguments, **options: name == "load_func" or self.step(name)

    def record(self, tracefs="tracing", kind="kretprobe"):
        self.bcc.TRACEFS = str(self.root / tracefs)
        with probe.Probe(Call(None, b"", ExitStack()), "", [[kind, "vfs_read", "on_call"]], {}):
            pass
        return self.steps


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return FakeMachine(tmp_path, monkeypatch)


@pytest.mark.parametrize(("folder", "kind"), [("tracing", "tracefs"), ("debug/tracing", "debugfs")])
def test_tracefs_is_mounted_where_bcc_looks_until_it_has_detached(machine, folder, kind):
    assert machine.record(folder) == [f"mount {kind}", "attach_kretprobe", "cleanup", "umount"]


def test_a_mounted_tracefs_is_left_alone(machine):
    (machine.root / "tracing").mkdir()
    (machine.root / "tracing/kprobe_events").touch()
    assert machine.record() == ["attach_kretprobe", "cleanup"]


def test_a_raw_tracepoint_needs_no_tracefs(machine):
    assert machine.record(kind="tracepoint") == ["attach_raw_tracepoint", "cleanup"]


@pytest.mark.parametrize(
    ("refused", "reason", "steps"),
    [
        ("mount tracefs", "cannot be mounted .*not permitted", ["cleanup"]),
        ("kprobe_events", "CONFIG_KPROBE_EVENTS", ["mount tracefs", "umount", "cleanup"]),
        ("attach_kretprobe", "refused a probe on vfs_read", ["mount tracefs", "cleanup", "umount"]),
    ],
)
def test_a_probe_that_fails_says_why_and_leaves_no_mount(machine, refused, reason, steps):
    machine.refuses = refused
    with pytest.raises(LakemlError, match=reason):
        machine.record()
    assert machine.steps == steps
