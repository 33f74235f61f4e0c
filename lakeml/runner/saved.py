"""What was asked to last, for the next boot: slots, and the modules' parameters.

The kernel does not give a model back, so this is written as things are pushed and set. It lies in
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
from lakeml.files import locked, write_text
from lakeml.runner import machine, settings
from lakeml.runner.call import Call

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


@contextmanager
def _changing(name: str) -> Iterator[dict[str, Any]]:
    """An emptied record is deleted."""
    path = (ON_DISK if ON_DISK.exists() else IN_MEMORY) / name
    with locked(IN_MEMORY):
        values = read(path) if path.exists() else {}
        yield values
        if values:
            write_text(path, json.dumps(values | {"format": _FORMAT}))
            path.chmod(0o600)
        else:
            path.unlink(missing_ok=True)


def slot(
    call: Call, slot: str, pushed: str | None, probe: dict[str, Any] | None, change: str | None
) -> bool:
    """Note a slot as it is now. The payload is the image of the model with the id ``pushed``.

    Returns whether a boot would lose a model that serves, although lakeml is installed.
    """
    with _changing(f"slots/{quote(slot, safe='')}.json") as record:
        now = next((each for each in machine.status(call) if each["slot"] == slot), None)
        known, mode = record.get("models", []), record.get("mode")
        record.clear()
        if not now or not now["model"]:
            return False

        def take(key: str) -> list[dict[str, Any]]:
            found = [index for index, each in enumerate(known) if each["id"] == now[key]]
            return [known.pop(index) for index in found[-1:]]

        if change == "rollback":
            known.reverse()
        serving = [] if pushed else take("model")
        previous = take("previous")
        if pushed:
            # Without a probe, a model has the fields of the one that it replaced.
            probe = probe or next((each["probe"] for each in previous), None)
            image = base64.b64encode(call.payload).decode()
            serving = [{"id": pushed, "image": image, "probe": probe}]
        if not serving:
            return ON_DISK.exists()
        # An experiment may have the hook in another mode for now.
        if change == "mode" or not mode or (now["trip"] and mode == "enforce"):
            mode = now["mode"]
        needed = settings.declared(settings.hook_owner(slot))
        record.update(slot=slot, models=previous + serving, mode=mode)
        record.update(guard=now["guard"], settings=needed)
        return False


def parameters(call: Call, values: dict[str, str | None]) -> None:
    """None is for one that is not to be set again."""
    with _changing(PARAMETERS) as record:
        merged = record.get("values", {}) | values
        record["values"] = {path: value for path, value in merged.items() if value is not None}
