"""Enclaves and agents, from the side that has the target."""

import json
import sys
from typing import Any

from lakeml.errors import LakemlError
from lakeml.target.kernel import Kernel

SLOT = "wave"
# In ms: the paper's for threads; for memory, Python has to score every page.
_WATCHDOG_MS = {"threads": 20, "memory": 2000}
# How much longer things are allowed to take under emulation.
_EMULATED = {"threads": 50, "memory": 10}


def command(verb: str, **given: Any) -> list[str]:
    return [sys.executable, "-P", "-m", "lakeml.subsystems.wave", verb, json.dumps(given)]


def ask(kernel: Kernel, verb: str, **given: Any) -> str:
    kernel.programs.check_has_lakeml("an enclave")
    try:
        return kernel.programs.run(*command(verb, **given)).decode()
    except LakemlError as error:
        # It has said who it is already.
        error.args = (str(error).removeprefix("lakeml: "),)
        raise


def watchdog_ms(kernel: Kernel, subsystem: str) -> int:
    is_emulated = kernel.machine.source == "emulated"
    return _WATCHDOG_MS[subsystem] * (_EMULATED[subsystem] if is_emulated else 1)


def create(kernel: Kernel, name: str, subsystem: str, **given: Any) -> None:
    given["watchdog_ms"] = given.get("watchdog_ms") or watchdog_ms(kernel, subsystem)
    given["starve_ms"] = given.get("starve_ms") or round(min(250 * given["watchdog_ms"], 600_000))
    ask(kernel, "create", name=name, subsystem=subsystem, **given)


def listed(kernel: Kernel) -> dict[str, dict[str, Any]]:
    return {each["name"]: each for each in json.loads(ask(kernel, "list"))}
