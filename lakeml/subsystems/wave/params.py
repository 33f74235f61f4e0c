"""An agent's options, and the keys `wave.*`."""

from dataclasses import dataclass, field

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError

PARTS = ("micro", "ladder", "tails", "learned", "rpc", "links", "vms", "sol")
POLICIES = ("fifo", "shinjuku", "multi-queue", "shenango", "lakeml")
PORT = 7379

__all__ = ["WaveConfig"]


@dataclass
class AgentOptions:
    """The options of `lakeml agent`, as they are passed to the target."""

    enclave: str
    policy: str
    model: str | None = None
    slice_us: float | None = None
    prestage: bool = True
    dma: bool = False
    replace: bool = False
    cpus: list[int] = field(default_factory=list)
    spin_us: int = 0
    store: str | None = None
    port: int = PORT
    page_out: bool = False

    def __post_init__(self) -> None:
        check_range("the slice in µs", self.slice_us, 1, 1e9)
        check_range("the time to spin in µs", self.spin_us, 0, 1e9)
        check_range("the port", self.port, 1, 65535)
        for cpu in self.cpus:
            check_range("a CPU's number", cpu, 0, 8191)


@dataclass
class LinkConfig:
    """The costs of crossing PCIe in ns. The defaults are from the paper's table 2."""

    read_ns: int = 750
    write_ns: int = 50
    send_ns: int = 340
    receive_ns: int = 350
    interrupt_ns: int = 1600

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            check_range(f"wave.link.{key}", value, 0, 1000 if key == "write_ns" else 7000)

    def live(self) -> list[int]:
        """Return the costs of a read, a write, an interrupt and a DMA, as an enclave takes them."""
        # Three writes and a read start a DMA transfer.
        return [self.read_ns, self.write_ns, self.interrupt_ns, self.read_ns + 3 * self.write_ns]


@dataclass
class WaveConfig:
    """The keys ``wave.*``: the parts, policies, machine and requests of experiment=wave."""

    parts: list[str] = field(default_factory=lambda: list(PARTS))
    policies: list[str] = field(default_factory=lambda: list(POLICIES))
    custom: dict[str, str] = field(default_factory=dict)
    link: LinkConfig = field(default_factory=LinkConfig)
    cpus: int = 16
    workers: int = 200
    requests: int = 100_000
    get_us: float = 10
    range_us: float = 10_000
    range_share: float = 0.005
    slice_us: float = 30
    tail_us: float = 200
    loads: list[float] = field(default_factory=lambda: [0.1, 0.3, 0.5, 0.6, 0.7, 0.75, 0.8])
    equal_load: float = 0.7
    payload_words: int = 8
    coherent_ns: int = 150
    sol_gib: float = 1
    live_requests: int = 300
    live_seconds: float = 12
    memory_model: str = "pages"
    memory_precision: str = "int16"
    port: int = PORT

    def __post_init__(self) -> None:
        check_names("wave.parts", self.parts, PARTS)
        check_names("wave.policies", self.policies, POLICIES)
        for name in (name for name in self.custom if name.startswith(POLICIES)):
            raise LakemlError(f"wave.custom: {name!r} is named like a policy of ours: rename it")
        if not self.loads:
            raise LakemlError("wave.loads is empty: give shares of the CPUs' time")
        for load in (*self.loads, self.equal_load):
            check_range("a load", load, 0.01, 1)
        limits = {
            "cpus": (2, 256),
            "workers": (1, 768),
            "requests": (1000, 10**7),
            **dict.fromkeys(("get_us", "range_us", "slice_us", "tail_us"), (1, 10**6)),
            "range_share": (0.001, 0.5),
            "payload_words": (1, 512),
            "coherent_ns": (0, 10**4),
            "sol_gib": (0.01, 128),
            "live_requests": (50, 10**6),
            "live_seconds": (3, 3600),
            "port": (1, 65535),
        }
        for key, (low, high) in limits.items():
            check_range(f"wave.{key}", getattr(self, key), low, high)
