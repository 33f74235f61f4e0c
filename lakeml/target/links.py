"""Emulates a network path on a target, with network namespaces, veth pairs and netem.

A sender reaches a receiver through a router. The router's queue towards the receiver is the
bottleneck, and its queue towards the sender adds the delay. So the bottleneck's buffer holds no
packet that is merely in flight, and the sender's own queue limits play no part.
"""

import shlex
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lakeml.config.schema import check_range
from lakeml.target.kernel import Kernel

# From the range that RFC 2544 reserves for benchmarks. The namespaces have no other interface.
SENDER_ADDRESS, RECEIVER_ADDRESS = "198.18.1.2", "198.18.2.2"
_DELETE = 'for name; do [ ! -e "/run/netns/$name" ] || ip netns delete "$name"; done'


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
    """The names of a path's three network namespaces."""

    sender: str
    router: str
    receiver: str

    def at_sender(self, *argv: str) -> list[str]:
        """Return the arguments that run a program in the sender's namespace. They need root."""
        return ["ip", "netns", "exec", self.sender, *argv]

    def at_receiver(self, *argv: str) -> list[str]:
        """Return the arguments that run a program in the receiver's namespace. They need root."""
        return ["ip", "netns", "exec", self.receiver, *argv]

    def shaping_command(self, link: Link) -> str:
        """Return a shell command that gives the path these properties, also while it is in use."""
        bottleneck = f"rate {link.rate_mbit:f}mbit limit {link.buffer_packets}"
        # With a rate, netem keeps packets in order when the delay shrinks.
        delay = f"delay {link.delay_ms:f}ms rate 100gbit limit 1000000"
        return _batch(
            f"tc -n {self.router}",
            f"qdisc replace dev receiver root netem {bottleneck} loss {link.loss_percent:f}%",
            f"qdisc replace dev sender root netem {delay}",
        )


def _batch(program: str, *lines: str) -> str:
    """Return a shell command in which one process of ip or tc runs several of its commands."""
    return f"printf '%s\\n' {shlex.join(lines)} | {program} -batch -"


def _wiring(network: Network) -> list[str]:
    """Return the shell commands that make the namespaces and connect them."""
    commands = [_batch("ip", *(f"netns add {name}" for name in vars(network).values()))]
    ends = {"sender": SENDER_ADDRESS, "receiver": RECEIVER_ADDRESS}
    for role, address in ends.items():
        namespace, gateway = getattr(network, role), address.removesuffix("2") + "1"
        commands += [
            _batch(
                f"ip -n {network.router}",
                f"link add {role} type veth peer name eth0 netns {namespace}",
                f"address add {gateway}/24 dev {role}",
                f"link set {role} up",
            ),
            _batch(
                f"ip -n {namespace}",
                f"address add {address}/24 dev eth0",
                # Otherwise netem would queue and drop up to 64 KiB as one packet.
                "link set eth0 gso_max_segs 1 up",
                "link set lo up",
                f"route add default via {gateway}",
            ),
        ]
    forward = "echo 1 > /proc/sys/net/ipv4/ip_forward"
    return [*commands, f"ip netns exec {network.router} sh -c '{forward}'"]


@contextmanager
def emulated_network(kernel: Kernel, link: Link) -> Iterator[Network]:
    """Make a path for a `with` block, and remove it afterwards, even if this process dies."""
    kernel.programs.require("iproute2")
    prefix = f"lakeml-{uuid.uuid4().hex[:8]}"
    network = Network(f"{prefix}-sender", f"{prefix}-router", f"{prefix}-receiver")
    with kernel.programs.finally_running("sh", "-c", _DELETE, "sh", *vars(network).values()):
        script = "\n".join([*_wiring(network), network.shaping_command(link)])
        kernel.programs.run("sh", "-ec", script)
        yield network
