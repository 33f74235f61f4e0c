"""Gathers what the subsystems report as needing the user's attention, for `status` and `top`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from lakeml.kernel.status import SlotStatus
from lakeml.plugins.discovery import subsystem_modules

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel


def gather_alerts(kernel: "Kernel", slots: Sequence[SlotStatus]) -> list[dict[str, Any]]:
    """Return the fields and the ``message`` of what each subsystem's ``alerts.alerts`` finds."""
    return [
        asdict(alert) | {"message": alert.message}
        for part in subsystem_modules("alerts")
        for alert in part.alerts(kernel, slots)
    ]
