"""Emulates network paths on a target, with network namespaces, veth pairs and netem.

A sender reaches a receiver through a router. The router's queue towards the receiver is the
bottleneck, and its queue towards the sender adds the delay. So the bottleneck's buffer holds no
packet that is merely in flight, and the sender's own queue limits play no part.
"""

import shlex
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from lakeml.config.schema import check_range
from lakeml.target.kernel import Kernel

# From the range that RFC 2544 reserves for benchmarks. The namespaces have no other interface.
_SUBNETS = {"sender": "198.18", "receiver": "198.19"}
# With more, the script that makes them would be too long for one argument of a program.
MAX_PATHS = 128
_DELETE = 'for name; do [ ! -e "/run/netns/$name" ] || ip netns delete "$name"; done'


def receiver_address(path: int = 0) -> str:
    """Return the address at which the sender reaches the receiver over this path."""
    return f"{_SUBNETS['receiver']}.{path}.2"


@dataclass(frozen=True)
class Link:
    """The properties of a path.

    Attributes:
        rate_mbit: The bottleneck's rate from the sender to the receiver, in Mbit/s.
        delay_ms: The round-trip time while the bottleneck's queue is empty.
        buffer_packets: The packets that this queue holds. It drops those that find it full.
        loss_percent: The share of the sender's packets that are lost at random besides.
    """

    rate_mbit: float
    delay_ms: float
    buffer_packets: int
    loss_percent: float = 0

    def __post_init__(self) -> None:
        check_range("a link's rate_mbit", self.rate_mbit, 0.01, 100_000)
        check_range("a link's delay_ms", self.delay_ms, 0, 10_000)
        check_range("a link's buffer_packets", self.buffer_packets, 1, 1_000_000)
        check_range("a link's loss_percent", self.loss_percent, 0, 100)


@dataclass(frozen=True)
class Network:
    """The names of three network namespaces. The paths between them share no queue."""

    sender: str
    router: str
    receiver: str

    def at_sender(self, *argv: str) -> list[str]:
        """Return the arguments that run a program in the sender's namespace. They need root."""
        return ["ip", "netns", "exec", self.sender, *argv]

    def at_receiver(self, *argv: str) -> list[str]:
        """Return the arguments that run a program in the receiver's namespace. They need root."""
        return ["ip", "netns", "exec", self.receiver, *argv]

    def shaping_command(self, *links: Link) -> str:
        """Return a shell command that gives the first paths these properties, even while in use."""
        lines = []
        for path, link in enumerate(links):
            queue = f"rate {link.rate_mbit:f}mbit limit {link.buffer_packets}"
            # With a rate, netem keeps packets in order when the delay shrinks.
            delay = f"delay {link.delay_ms:f}ms rate 100gbit limit 1000000"
            lines += [
                f"qdisc replace dev receiver{path} root netem {queue} loss {link.loss_percent:f}%",
                f"qdisc replace dev sender{path} root netem {delay}",
            ]
        return _batch(f"tc -n {self.router}", *lines)


def _batch(program: str, *lines: str) -> str:
    """Return a shell command in which one process of ip or tc runs several of its commands."""
    return f"printf '%s\\n' {shlex.join(lines)} | {program} -batch -"


def _wiring(network: Network, paths: Sequence[int]) -> list[str]:
    """Return the shell commands that make the namespaces and connect them."""
    # ARP's packets would be delayed and lost too. It is not needed if both ends have one address.
    device = "address 02:00:00:00:00:01 numtxqueues 1 numrxqueues 1"
    quiet = "arp off addrgenmode none"
    at_router, at_ends = [], []
    for role, other in (("sender", "receiver"), ("receiver", "sender")):
        namespace, lines = getattr(network, role), ["link set lo up"]
        for path in paths:
            name, subnet = f"{role}{path}", f"{_SUBNETS[role]}.{path}"
            at_router += [
                f"link add {name} {device} type veth peer eth{path} {device} netns {namespace}",
                f"address add {subnet}.1/24 dev {name}",
                f"link set {name} {quiet}",
                f"link set {name} up",
            ]
            lines += [
                f"address add {subnet}.2/24 dev eth{path}",
                # Otherwise netem would queue and drop up to 64 KiB as one packet.
                f"link set eth{path} gso_max_segs 1 {quiet}",
                f"link set eth{path} up",
                f"route add {_SUBNETS[other]}.{path}.0/24 via {subnet}.1",
            ]
        at_ends.append(_batch(f"ip -n {namespace}", *lines))
    return [
        _batch("ip", *(f"netns add {name}" for name in vars(network).values())),
        _batch(f"ip -n {network.router}", *at_router),
        *at_ends,
        f"ip netns exec {network.router} sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'",
        # Otherwise a connection would start from what the kernel has cached of the one before.
        shlex.join(
            network.at_sender("sh", "-c", "echo 1 > /proc/sys/net/ipv4/tcp_no_metrics_save")
        ),
    ]


@contextmanager
def emulated_network(kernel: Kernel, *links: Link) -> Iterator[Network]:
    """Make a path for each link for a `with` block, and remove them even if this process dies."""
    check_range("the number of links", len(links), 1, MAX_PATHS)
    kernel.programs.require("iproute2")
    prefix = f"lakeml-{uuid.uuid4().hex[:8]}"
    network = Network(f"{prefix}-sender", f"{prefix}-router", f"{prefix}-receiver")
    with kernel.programs.finally_running("sh", "-c", _DELETE, "sh", *vars(network).values()):
        script = "\n".join([*_wiring(network, range(len(links))), network.shaping_command(*links)])
        kernel.programs.run("sh", "-ec", script)
        yield network
