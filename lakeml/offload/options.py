"""The options of a worker and of a service. docs/reference/worker.md explains them."""

import os
import re
from dataclasses import astuple, dataclass, field

from lakeml.config.schema import check_names, check_range
from lakeml.kernel.abi import SLOT_LEN, encode_name
from lakeml.offload import abi

POLICIES = [rule.name.lower() for rule in abi.Rule]
# The start of the line that a worker prints once it is ready.
SERVING = "Serving on "
MAX_WAIT_US, MAX_DEADLINE_US = 10**6, 3600 * 10**6


def split_source(source: str) -> tuple[str, str, str | None] | None:
    """Split a model's source CODE:NAME[@WEIGHTS] into its parts. Return None for a model file."""
    parts = None if os.path.exists(source) else re.fullmatch(r"(.+?):(\w+)(?:@(.+))?", source)
    return (parts[1], parts[2], parts[3]) if parts else None


def absolute_source(source: str) -> str:
    """Return a model's source with absolute paths, for a process in another folder."""
    if not (parts := split_source(source)):
        return os.path.abspath(source)
    code, name, weights = parts
    code = os.path.abspath(code) if code.endswith(".py") else code
    return f"{code}:{name}" + (f"@{os.path.abspath(weights)}" if weights else "")


@dataclass
class WorkerConfig:
    """The keys ``worker.*``, which say how a worker is started."""

    device: str = "auto"
    channel: str = "ring"
    poll_us: int = 50
    region_mib: int = 128
    cpus: list[int] = field(default_factory=list)
    torch: bool = True
    models: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_names("the worker's channel", [self.channel], ("ring", "netlink", "signal"))
        check_range("the worker's poll_us", self.poll_us, 0, 10_000)
        check_range("the worker's region_mib", self.region_mib, 1, abi.MAX_REGION >> 20)
        for cpu in self.cpus:
            check_range("a CPU's number", cpu, 0, 8191)
        for name in self.models:
            encode_name(name, SLOT_LEN, "model")


@dataclass
class ServiceSettings:
    """A service's policy and batching, as `lakeml offload set` changes them."""

    policy: str = "auto"
    threshold: int = 0
    busy_percent: int = 25
    batch: int = 32
    wait_us: int = 100
    deadline_us: int = 100_000
    window: int = 0
    period: int = 16

    def __post_init__(self) -> None:
        check_names("policy", [self.policy], POLICIES)
        check_range("threshold", self.threshold, 0, abi.NEVER)
        check_range("busy_percent", self.busy_percent, 1, 101)
        check_range("batch", self.batch, 1, abi.MAX_BATCH)
        check_range("wait_us", self.wait_us, 0, MAX_WAIT_US)
        check_range("deadline_us", self.deadline_us, 1, MAX_DEADLINE_US)
        check_range("window", self.window, 0, 10**9)
        check_range("period", self.period, 2, 10**6)

    def pack(self) -> bytes:
        """Return the bytes of a ``struct lakeml_settings``."""
        return abi.SETTINGS.pack(POLICIES.index(self.policy), *astuple(self)[1:])

    @classmethod
    def unpack(cls, data: bytes) -> "ServiceSettings":
        """Parse a ``struct lakeml_settings``."""
        rule, *rest = abi.SETTINGS.unpack(data)
        return cls(POLICIES[rule], *rest)
