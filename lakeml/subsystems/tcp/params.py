"""The keys of the experiment `tcp`, and the links that they describe."""

import math
from dataclasses import dataclass

import numpy as np

from lakeml.config.schema import check_range
from lakeml.data.datasets import MIN_ROWS
from lakeml.errors import LakemlError
from lakeml.target.links import MAX_PATHS, Link

__all__ = ["ALGORITHMS", "TcpConfig"]

# The slot's actions, in the order of congestion.bpf.c.
ALGORITHMS = ("cubic", "bbr", "vegas", "westwood", "reno")
_PACKET_BITS = 8 * 1514
_MIN_BUFFER_PACKETS = 4


@dataclass
class LinkRanges:
    """The keys ``tcp.links.*``: the lowest and the highest value of each property of a link."""

    rate_mbit: list[float]
    delay_ms: list[float]
    buffer_bdp: list[float]
    loss_percent: list[float]
    lossy_share: float

    def __post_init__(self) -> None:
        check_range("tcp.links.lossy_share", self.lossy_share, 0, 1)
        limits = {"rate_mbit": 1000, "delay_ms": 1000, "buffer_bdp": 10, "loss_percent": 20}
        for key, limit in limits.items():
            ends = getattr(self, key)
            if len(ends) != 2 or not 0.01 <= ends[0] <= ends[1] <= limit:
                raise LakemlError(f"tcp.links.{key} must be [LOW,HIGH], within 0.01 to {limit}")

    def draw(self, random: np.random.Generator) -> Link:
        """Return a link whose properties are independent, and uniform in their logarithms."""
        rate_mbit, delay_ms, buffer_bdp, loss_percent = (
            math.exp(random.uniform(*np.log(ends)))
            for ends in (self.rate_mbit, self.delay_ms, self.buffer_bdp, self.loss_percent)
        )
        buffer_packets = round(buffer_bdp * rate_mbit * delay_ms * 1000 / _PACKET_BITS)
        is_lossy = random.random() < self.lossy_share
        return Link(
            rate_mbit, delay_ms, max(buffer_packets, _MIN_BUFFER_PACKETS), loss_percent * is_lossy
        )


@dataclass
class TcpConfig:
    """The keys ``tcp.*``, which conf/experiment/tcp.yaml describes."""

    links: LinkRanges
    training_links: int
    test_links: int
    parallel: int
    connections: int
    send_seconds: float
    pause_seconds: float
    exploration: float

    def __post_init__(self) -> None:
        check_range("tcp.training_links", self.training_links, 10, 100_000)
        check_range("tcp.test_links", self.test_links, 2, 100_000)
        # One more path is the control link's.
        check_range("tcp.parallel", self.parallel, 1, MAX_PATHS - 1)
        # The policy `hindsight` chooses by one connection and is scored on another.
        check_range("tcp.connections", self.connections, 2, 1000)
        rows = self.training_links * self.connections
        check_range("tcp.training_links times tcp.connections", rows, MIN_ROWS, 10**8)
        check_range("tcp.send_seconds", self.send_seconds, 0.1, 600)
        check_range("tcp.pause_seconds", self.pause_seconds, 0, 600)
        check_range("tcp.exploration", self.exploration, 0.01, 1)

    def draw_links(self, seed: int) -> tuple[list[Link], list[Link]]:
        """Return the training links and the test links, from independent random streams."""
        training, test = np.random.default_rng(seed).spawn(2)
        return (
            [self.links.draw(training) for _ in range(self.training_links)],
            [self.links.draw(test) for _ in range(self.test_links)],
        )
