"""What is kept for the next boot, with a stand-in for the kernel's status."""

from contextlib import ExitStack

import pytest

from lakeml import LakemlError
from lakeml.runner import machine, saved, settings
from lakeml.runner.call import Call


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Takes the slot's status, and returns its record."""
    monkeypatch.setattr(saved, "ON_DISK", tmp_path)
    monkeypatch.setattr(saved, "IN_MEMORY", tmp_path / "memory")
    monkeypatch.setattr(settings, "_FILE", tmp_path / "settings.json")

    def note(model, previous=None, mode="off", trip=None, pushed=False, probe=None, change=None):
        now = {"slot": "a/b", "model": model, "previous": previous, "mode": mode, "trip": trip}
        monkeypatch.setattr(
            machine, "status", lambda call: [now | {"guard": None, "default_guard": None}]
        )
        call = Call(None, b"image", ExitStack())
        is_lost = saved.slot(call, "a/b", model if pushed else None, probe, change)
        return None if is_lost else saved.read(tmp_path / "slots/a%2Fb.json")

    return note


def probes(record):
    return [model["probe"] for model in record["models"]]


def test_a_model_keeps_its_own_fields_through_a_rollback(save):
    save("m", pushed=True, probe="first")
    assert probes(save("m", "m", pushed=True, probe="second")) == ["first", "second"]
    assert probes(save("m", "m", change="rollback")) == ["second", "first"]
    assert probes(save("n", "m", pushed=True)) == ["first", "first"]
    assert save("an experiment's", "n", change="rollback") is None


def test_a_push_that_is_saved_late_does_not_take_the_place_of_a_later_one(save, tmp_path):
    save("later", "late", pushed=True)
    assert not saved.slot(Call(None, b"image", ExitStack()), "a/b", "late", None, None)
    models = saved.read(tmp_path / "slots/a%2Fb.json")["models"]
    assert [model["id"] for model in models] == ["late", "later"]


def test_only_a_mode_that_was_asked_for_or_a_trip_lasts(save):
    save("m", pushed=True)
    assert save("m", mode="enforce")["mode"] == "off"
    assert save("m", mode="enforce", change="mode")["mode"] == "enforce"
    assert save("m", mode="shadow", trip={"figure": "health_ns"})["mode"] == "shadow"


@pytest.mark.parametrize(("text", "reason"), [("{", "damaged"), ('{"format": 2}', "upgrade")])
def test_a_record_that_cannot_be_read_says_so(text, reason, tmp_path):
    (tmp_path / "record").write_text(text)
    with pytest.raises(LakemlError, match=reason):
        saved.read(tmp_path / "record")
