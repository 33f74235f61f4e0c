"""Runs the connections of the experiment `tcp`, on a batch of emulated links at a time."""

import io
import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import ParamSpec

import pandas as pd

from lakeml import lab
from lakeml.errors import LakemlError
from lakeml.subsystems.tcp.params import ALGORITHMS, TcpConfig
from lakeml.target.links import Link, Network, emulated_network, receiver_address

__all__ = ["Testbed", "joined", "open_testbed", "repeated_if_overloaded"]

P = ParamSpec("P")

# congestion.bpf.c acts only on the first port.
_POLICY_PORT, _CONTROL_PORT = 5001, 5002
# The share of a full Ethernet frame that is TCP's payload.
_PAYLOAD_SHARE = 1448 / 1514
# Below this, the control link shows that the CPU has not kept up with the links.
LEAST_UTILIZATION = 0.9
_PRINTED = ["peer", "goodput", "queueing_delay", "retransmitted"]


def _control_link(config: TcpConfig) -> Link:
    """Return a clean link at the highest rate, which TCP fills unless the CPU is overloaded."""
    rate_mbit = config.links.rate_mbit[1]
    return Link(rate_mbit, delay_ms=10, buffer_packets=20 + math.ceil(5 * rate_mbit))


class Testbed:
    """A network whose first path is the control link, and whose others take any links."""

    def __init__(self, kernel: lab.Kernel, config: TcpConfig, network: Network, out: str) -> None:
        self.kernel, self._config, self._network, self._out = kernel, config, network, out
        self._control = _control_link(config)
        self._program = kernel.files.compile(Path(__file__).with_name("traffic.c"))

    def batches(self, links: Sequence[Link]) -> Iterator[range]:
        """Set up one batch of the links after another, and yield the numbers of each."""
        for first in range(0, len(links), self._config.parallel):
            batch = links[first : first + self._config.parallel]
            shaping = self._network.shaping_command(self._control, *batch)
            self.kernel.programs.run("sh", "-ec", shaping)
            yield range(first, first + len(batch))

    def traffic(self, batch: range) -> lab.WorkloadConfig:
        """Return the workload that makes the connections of all links in a batch."""
        config = self._config
        argv = self._network.at_sender(
            *(self._program, f"/run/netns/{self._network.receiver}", str(config.connections)),
            *(f"{1000 * seconds:.0f}" for seconds in (config.send_seconds, config.pause_seconds)),
            f"{receiver_address(0)}:{_CONTROL_PORT}",
            *(f"{receiver_address(path)}:{_POLICY_PORT}" for path in range(1, len(batch) + 1)),
        )
        name = f"links {batch.start + 1} to {batch.stop}"
        return lab.WorkloadConfig(name, command=f"{shlex.join(argv)} > {self._out}", root=True)

    def with_measurements(self, log: pd.DataFrame, batch: range) -> pd.DataFrame:
        """Add to the log of the latest traffic each connection's link, and what its sender saw.

        ``control_utilization`` is the share of its rate that the control link carried meanwhile.
        """
        printed = io.BytesIO(self.kernel.programs.run("cat", self._out))
        sent = pd.read_csv(printed, sep=" ", names=_PRINTED)
        sent["connection"] = sent.groupby("peer").cumcount()
        expected = len(batch) * self._config.connections
        if not len(log) == log["outcome"].count() == expected:
            raise LakemlError(
                f"{expected} connections gave {len(log)} decisions and {log['outcome'].count()} "
                "rewards: check that no other program uses the slot or 198.19.0.0/16"
            )
        capacity_kbit = 1000 * self._control.rate_mbit * _PAYLOAD_SHARE
        rows = log.astype({"peer": int}).assign(connection=log.groupby("peer").cumcount())
        rows = rows.merge(sent, how="left", on=["peer", "connection"]).assign(
            link=lambda rows: batch.start + rows["peer"] - 1,
            control_utilization=sent.goodput[sent.peer == 0].mean() / capacity_kbit,
        )
        rows.attrs = log.attrs
        return rows


def repeated_if_overloaded(measure: Callable[P, pd.DataFrame]) -> Callable[P, pd.DataFrame]:
    """Decorate a function that measures a round, to run again if the control link fell short."""

    @wraps(measure)
    def measure_with_retry(*args: P.args, **kwargs: P.kwargs) -> pd.DataFrame:
        rows = measure(*args, **kwargs)
        if (utilization := rows.control_utilization.min()) >= LEAST_UTILIZATION:
            return rows
        lab.note(f"Repeating that, as the control link carried only {utilization:.0%} of its rate")
        return measure(*args, **kwargs)

    return measure_with_retry


def joined(logs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the logs of several batches as one trace."""
    trace = pd.concat(logs, ignore_index=True)
    trace.attrs = logs[0].attrs | {"workload": "links"}
    return trace


@contextmanager
def open_testbed(kernel: lab.Kernel, config: TcpConfig) -> Iterator[Testbed]:
    """Load the algorithms' modules, and make the network for a `with` block."""
    # Reno is part of every kernel. A BPF program cannot load the others on demand.
    modules = (f"tcp_{name}" for name in ALGORITHMS if name != "reno")
    kernel.programs.run("modprobe", "--all", *modules)
    links = [_control_link(config)] * (config.parallel + 1)
    with emulated_network(kernel, *links) as network, kernel.files.scratch() as out:
        yield Testbed(kernel, config, network, out)
