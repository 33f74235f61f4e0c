"""What a hook session asks of the runner, and how a model stores its hook's definition."""

from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from lakeml import LakemlError
from lakeml.kernel.abi import Ioctl
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.kernel.status import SlotStatus
from lakeml.live.session import hook_session
from lakeml.subsystems.tiering.params import TieringParameters
from lakeml.target.kernel import Kernel
from lakeml.target.session import Session

MODEL = SimpleNamespace(image=b"", provenance={"tiering": {"scan_ms": 50, "scans": 2}})


class FakeRunner(Session):
    """Lists the changes that it is asked for."""

    is_usable = True

    def __init__(self, **status):
        self.changes, self.settings = [], {}
        self._results = {
            "info": dict.fromkeys(("release", "cpu", "cpus", "source", "python")),
            "status": [asdict(SlotStatus("tiering", 1, **{"mode": "off"} | status))],
            "unload_stale": ([], False),
            "load_installed": True,
            "claim": True,
        }

    def send(self, call, payload=b""):
        if call.name == "ioctl":
            self.changes.append(f"{Ioctl(call.arguments['command']).name} {call.arguments['arg']}")
        elif call.name in ("claim", "apply", "restore", "release"):
            self.changes.append(call.name)
        elif call.name == "declare":
            self.settings = {Path(key).name: text for key, text in call.arguments["values"].items()}
        return self._results.get(call.name, {}), b""


def test_a_session_undoes_everything_after_an_error():
    kernel = Kernel(runner := FakeRunner(), Path(), is_guest=True)
    options = {"mode": "enforce", "parameters": TieringParameters(scans=4)}
    with pytest.raises(InterruptedError), hook_session(kernel, "tiering", MODEL, **options):
        assert runner.changes == ["claim", "BORROW 0", "apply", "MODE 2"]
        assert runner.settings.items() > {
            ("scan_ms", "50"),
            ("scans", "4"),
            ("numa_balancing", "0"),
        }
        raise InterruptedError
    assert runner.changes[4:] == ["MODE 0", "restore", "GIVE_BACK 0", "release"]


@pytest.mark.parametrize("status", [{"mode": "shadow"}, {"model": "theirs"}])
def test_a_slot_that_is_in_use_is_left_alone(status):
    kernel = Kernel(runner := FakeRunner(**status), Path(), is_guest=True)
    session = hook_session(kernel, "tiering", require_empty=True)
    with pytest.raises(LakemlError, match="is in use"), session:
        pass
    assert runner.changes == ["claim", "release"]


def test_a_hooks_definition_is_stored_as_it_was_read(model):
    stored = HookDefinition.from_provenance(model.provenance).to_provenance()
    assert stored["probe"]["function"] == "can_migrate_task"
    assert stored == {key: model.provenance[key] for key in stored}


@pytest.mark.parametrize(
    "provenance",
    [
        {"probe": "sched"},
        {"probe": {"name": "p"}},
        {"probe": {"name": "p", "function": "f", "label": "ret", "fields": {"a": 1}}},
        {"hook": {"label": 1}},
        {"settings": ["a"]},
    ],
)
def test_a_damaged_definition_names_its_entry(provenance):
    with pytest.raises(LakemlError, match=f"damaged: `{next(iter(provenance))}"):
        HookDefinition.from_provenance(provenance)
