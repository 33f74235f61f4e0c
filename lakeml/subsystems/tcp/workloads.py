"""The workload `transfers`: iperf3's connections share a link whose delay keeps changing."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig, check_range
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.target.kernel import Kernel
from lakeml.target.links import Link, Network, emulated_network, receiver_address

_FIRST_PORT = 5201


@dataclass
class TransfersConfig:
    """The keys ``transfers.*``, which conf/workload/transfers.yaml describes."""

    rate_mbit: float
    delays_ms: list[float]
    change_seconds: float
    buffer_packets: int
    loss_percent: float
    senders: list[str]

    def __post_init__(self) -> None:
        check_range("transfers.change_seconds", self.change_seconds, 0.01, 86_400)
        for key in ("delays_ms", "senders"):
            if not getattr(self, key):
                raise LakemlError(f"transfers.{key} is empty: list at least one")

    @property
    def links(self) -> list[Link]:
        """The link with each of its delays."""
        return [
            Link(self.rate_mbit, delay_ms, self.buffer_packets, self.loss_percent)
            for delay_ms in self.delays_ms
        ]


def _transfer(network: Network, port: int, options: str) -> list[str]:
    """Return the arguments of one transfer, which has a server of its own and a pause after it."""
    server = network.at_receiver("iperf3", "--server", "--one-off", f"--port={port}")
    listeners = network.at_receiver("ss", "-Hltn", f"sport = :{port}")
    client = network.at_sender(
        *("iperf3", f"--client={receiver_address()}", f"--port={port}", "--congestion=cubic"),
        *shlex.split(options),
    )
    script = f"""
        {shlex.join(server)} &
        until {shlex.join(listeners)} | grep -q .; do kill -0 $!; sleep 0.2; done
        {shlex.join(client)} || {{ kill $!; exit 1; }}
        wait
        sleep "$(shuf -n 1 -e 0 0.5 1 2)"
    """
    return ["sh", "-ec", script]


@contextmanager
def transfers(kernel: Kernel, config: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Make the network, and yield the workload that sends over it and changes its delay."""
    workload = loading.need(config.workload, "workload")
    params = loading.section(config, "transfers", TransfersConfig)
    if not (workload.seconds or workload.command):
        raise LakemlError(f"workload {workload.name} would never end: set workload.seconds")
    info.config["transfers"] = asdict(params)
    kernel.programs.require("iperf3", "iproute2")
    # A guest's first start of a program is slow, and would leave the recording's start empty.
    kernel.programs.run("sh", "-ec", "iperf3 --version; ss -V; shuf -e 1; sleep 0")
    with emulated_network(kernel, params.links[0]) as network:
        change = f'sleep {params.change_seconds:f}; eval "$(shuf -n 1 -e "$@")"'
        loops = [["sh", "-ec", change, "sh", *map(network.shaping_command, params.links)]]
        for port, options in enumerate(params.senders, _FIRST_PORT):
            loops.append(_transfer(network, port, options))
        yield replace(workload, loops=[*workload.loops, *loops], root=True)
