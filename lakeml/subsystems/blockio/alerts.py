"""Names the replicas that are behind, for `lakeml status`, `top` and `mirror down`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from lakeml.kernel.status import SlotStatus
from lakeml.subsystems.blockio.mirror_state import MirrorState, mirror_states, replica_paths
from lakeml.target.kernel import Kernel

_HOOK = "lakeml_mirror_map"


@dataclass(frozen=True)
class ReplicasBehind:
    """A mirror's replicas that have failed a write, and the ones that they can be copied from."""

    mirror: str
    behind: list[str]
    in_sync: list[str]
    # The command that repairs them, once the mirror is down.
    command: str

    @property
    def _summary(self) -> str:
        verb = "is" if len(self.behind) == 1 else "are"
        return (
            f"Mirror {self.mirror}: {' and '.join(self.behind)} {verb} behind; "
            f"copy from {' or '.join(self.in_sync)}"
        )

    @property
    def message(self) -> str:
        """The alert for a mirror that is up."""
        return f"{self._summary}: run `lakeml mirror down {self.mirror}`, then `{self.command}`"

    @property
    def message_when_down(self) -> str:
        """The alert for a mirror that has just been removed."""
        return f"{self._summary}: run `{self.command}`"


def replicas_behind(kernel: Kernel, mirror: MirrorState) -> ReplicasBehind | None:
    """Describe the replicas of a running mirror that are behind, if it has any."""
    if mirror.scanned is not None or "behind" not in mirror.states:
        return None
    if not (paths := replica_paths(kernel, mirror)):
        return None
    behind, in_sync = (
        [path for path, state in zip(paths, mirror.states, strict=True) if state == selected]
        for selected in ("behind", "ok")
    )
    command = ["lakeml", "mirror", "up", mirror.device, *paths, "--sync-from", in_sync[0]]
    return ReplicasBehind(mirror.device, behind, in_sync, shlex.join(command))


def alerts(kernel: Kernel, slots: Sequence[SlotStatus]) -> list[ReplicasBehind]:
    """Return an alert for each mirror that has a replica behind."""
    if not any(slot.function == _HOOK for slot in slots):
        return []
    per_mirror = (replicas_behind(kernel, mirror) for mirror in mirror_states(kernel))
    return [alert for alert in per_mirror if alert]
