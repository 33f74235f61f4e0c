"""Lets one client own a slot, so that no other command changes the model that a run is measuring.

A claim is a lock on a file. It therefore ends with its client, however that client ends.
"""

import errno
import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

from lakeml.errors import LakemlError
from lakeml.runner.call import Call

_FOLDER = Path("/run/lakeml/claims")
# A claim waits this long for another client's change to finish.
_ATTEMPTS, _PAUSE_S = 40, 0.05


@contextmanager
def _locked(slot: str, kind: int, attempts: int) -> Iterator[None]:
    _FOLDER.mkdir(0o700, parents=True, exist_ok=True)
    with (_FOLDER / f"{quote(slot, safe='')}.lock").open("w") as file:
        for attempt in range(1, attempts + 1):
            try:
                fcntl.flock(file, kind | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if attempt == attempts:
                    raise LakemlError(
                        f"a run is measuring slot {slot}: wait for it to end, or stop it",
                        errno=errno.EBUSY,
                    ) from None
                time.sleep(_PAUSE_S)
        yield


def claim(call: Call, slot: str) -> bool:
    """Own a slot until ``release``, or until the client leaves. Return whether the claim is new."""
    if slot in call.claims:
        return False
    held = ExitStack()
    held.enter_context(_locked(slot, fcntl.LOCK_EX, _ATTEMPTS))
    call.claims[slot] = held
    call.cleanup.callback(release, call, slot)
    return True


def release(call: Call, slot: str) -> None:
    call.claims.pop(slot, ExitStack()).close()


@contextmanager
def changing(call: Call, slot: str) -> Iterator[None]:
    """Raise if another client owns the slot, and keep others from claiming it in a `with` block."""
    with ExitStack() if slot in call.claims else _locked(slot, fcntl.LOCK_SH, 1):
        yield
