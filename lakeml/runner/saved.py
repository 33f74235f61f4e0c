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


def slot(call: Call, slot: str, pushed: str | None, probe: dict[str, Any] | None) -> None:
    """Note a slot as it is now. The payload is the image of the model with the id ``pushed``."""
    with _changing(f"slots/{quote(slot, safe='')}.json") as record:
        now = next((each for each in machine.status(call) if each["slot"] == slot), None)
        known = record.get("models", [])
        if pushed and now:
            # Without a probe, a model has the fields of the one that it replaced.
            probe = probe or next(
                (it["probe"] for it in known if it["id"] == now["previous"]), None
            )
            image = base64.b64encode(call.payload).decode()
            known = [*known[-1:], {"id": pushed, "image": image, "probe": probe}]
        models = {each["id"]: each for each in known}
        record.clear()
        if now and now["model"] in models:
            record.update(
                slot=slot,
                models=[models[now[key]] for key in ("previous", "model") if now[key] in models],
                mode=now["mode"],
                guard=now["guard"],
                settings=settings.declared(settings.hook_owner(slot)),
            )


def parameters(call: Call, values: dict[str, str | None]) -> None:
    """None is for one that is not to be set again."""
    with _changing(PARAMETERS) as record:
        merged = record.get("values", {}) | values
        record["values"] = {path: value for path, value in merged.items() if value is not None}
