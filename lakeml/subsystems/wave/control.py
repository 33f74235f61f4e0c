"""Controls enclaves and agents on a target, by running this package there."""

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


def command(verb: str, **arguments: Any) -> list[str]:
    """Return the command line that runs a subcommand of __main__.py on the target."""
    return [sys.executable, "-P", "-m", "lakeml.subsystems.wave", verb, json.dumps(arguments)]


def ask(kernel: Kernel, verb: str, **arguments: Any) -> str:
    """Run a subcommand of __main__.py on the target, and return its output."""
    kernel.programs.check_has_lakeml("an enclave")
    try:
        return kernel.programs.run(*command(verb, **arguments)).decode()
    except LakemlError as error:
        # The target's message has the prefix already, and it would be printed twice.
        error.args = (str(error).removeprefix("lakeml: "),)
        raise


def watchdog_ms(kernel: Kernel, subsystem: str) -> int:
    """Return the watchdog's default limit on this kernel."""
    is_emulated = kernel.machine.source == "emulated"
    return _WATCHDOG_MS[subsystem] * (_EMULATED[subsystem] if is_emulated else 1)


def create(kernel: Kernel, name: str, subsystem: str, **arguments: Any) -> None:
    """Create an enclave, with default limits that suit the kernel."""
    arguments["watchdog_ms"] = arguments.get("watchdog_ms") or watchdog_ms(kernel, subsystem)
    arguments["starve_ms"] = arguments.get("starve_ms") or round(
        min(250 * arguments["watchdog_ms"], 600_000)
    )
    ask(kernel, "create", name=name, subsystem=subsystem, **arguments)


def listed(kernel: Kernel) -> dict[str, dict[str, Any]]:
    """Return the status of each enclave, by name."""
    return {status["name"]: status for status in json.loads(ask(kernel, "list"))}
