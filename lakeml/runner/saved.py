"""Saves slots and module parameters, so that an installation can restore them at boot.

A model cannot be read back from the kernel, so it is saved when it is pushed. The files are in
memory until lakeml is installed, and on disk after that.
"""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lakeml.errors import LakemlError
from lakeml.runner import machine, settings
from lakeml.runner.call import Call
from lakeml.system.files import locked, write_text

ON_DISK, IN_MEMORY = Path("/var/lib/lakeml"), Path("/run/lakeml/saved")
PARAMETERS = "parameters.json"
_FORMAT = 1


def read(path: Path) -> dict[str, Any]:
    try:
        values: dict[str, Any] = json.loads(path.read_text())
        version = values["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise LakemlError(f"{path}: is damaged: delete it, and push again") from error
    if version != _FORMAT:
        raise LakemlError(f"{path}: has format {version}: upgrade lakeml, and install again")
    return values


def _folder() -> Path:
    return ON_DISK if ON_DISK.exists() else IN_MEMORY


@contextmanager
def _changing(name: str) -> Iterator[dict[str, Any]]:
    """Yield a stored record to edit, and then write it back, or delete its file if it is empty."""
    path = _folder() / name
    with locked(IN_MEMORY):
        values = read(path) if path.exists() else {}
        yield values
        if values:
            write_text(path, json.dumps(values | {"format": _FORMAT}))
            path.chmod(0o600)
        else:
            path.unlink(missing_ok=True)


def _slot_file(slot: str) -> str:
    return f"slots/{quote(slot, safe='')}.json"


def conditions(call: Call, slot: str, model: str | None) -> dict[str, Any]:
    """Return the conditions that were saved with one of a slot's models, if any."""
    path = _folder() / _slot_file(slot)
    known = read(path)["models"] if path.exists() else []
    by_id = {entry["id"]: entry.get("conditions", {}) for entry in known}
    return dict(by_id.get(model, {}))


def probe(call: Call, slot: str, model: str | None) -> dict[str, Any] | None:
    """Return the probe that was saved with one of a slot's models, if any."""
    path = _folder() / _slot_file(slot)
    known = read(path)["models"] if path.exists() else []
    return next((entry["probe"] for entry in reversed(known) if entry["id"] == model), None)


def slot(
    call: Call,
    slot: str,
    pushed: str | None,
    probe: dict[str, Any] | None,
    change: str | None,
    conditions: dict[str, Any] | None = None,
) -> bool:
    """Save a slot's current state. The payload is the image of the model with the id ``pushed``.

    Return whether a boot would lose the serving model, although lakeml is installed.
    """
    with _changing(_slot_file(slot)) as record:
        now = next((status for status in machine.status(call) if status["slot"] == slot), None)
        known, mode = [*record.get("models", [])], record.get("mode")
        is_unguarded = record.get("no_default_guard", False)
        if not now or not now["model"]:
            record.clear()
            return False

        def take(key: str) -> list[dict[str, Any]]:
            matches = [index for index, stored in enumerate(known) if stored["id"] == now[key]]
            return [known.pop(index) for index in matches[-1:]]

        if change == "rollback":
            known.reverse()
        is_new = pushed == now["model"]
        serving = [] if is_new else take("model")
        previous = take("previous")
        if pushed:
            # Without a probe, a model has the fields of the one that it replaced.
            probe = probe or next((stored["probe"] for stored in previous), None)
            image = base64.b64encode(call.payload).decode()
            entry = {"id": pushed, "image": image, "probe": probe, "conditions": conditions or {}}
            if is_new:
                serving = [entry]
            elif pushed == now["previous"]:
                # Another push has come between this one and its saving.
                previous = [entry]
        # The record stays, as the slot's own model serves again once a run gives the slot back.
        if not serving:
            return ON_DISK.exists() and not pushed
        # An experiment may have the hook in another mode for now.
        if change == "mode" or not mode or (now["trip"] and mode == "enforce"):
            mode = now["mode"]
        if change in ("mode", "guard"):
            # A limit of the user's on health also takes the default guard's place.
            has_limit = any("health" in name for name in (now["guard"] or {}).get("limits", ()))
            is_unguarded = now["mode"] != "off" and not now["default_guard"] and not has_limit
        needed = settings.declared(call, settings.hook_owner(slot))
        record.update(slot=slot, models=previous + serving, mode=mode)
        record.update(declaration=now.get("declaration"))
        record.update(guard=now["guard"], settings=needed, no_default_guard=is_unguarded)
        return False


def parameters(call: Call, values: dict[str, str | None]) -> None:
    """Save module parameters by path. None removes one, so that a boot does not set it."""
    with _changing(PARAMETERS) as record:
        merged = record.get("values", {}) | values
        record["values"] = {path: value for path, value in merged.items() if value is not None}
