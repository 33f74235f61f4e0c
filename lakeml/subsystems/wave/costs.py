"""The cost of each step of a decision in ns, from the link's settings and the paper's table 3."""

from dataclasses import dataclass, replace

from lakeml.subsystems.wave._native import lib
from lakeml.subsystems.wave.params import LinkConfig

# The middle of each range in table 3. Its switch times for Wave are results, and so are not used.
_DECIDE_UNCACHED, _DECIDE, _DECIDE_ON_HOST = 1013, 426, 770
_SWITCH_ON_HOST, _SWITCH_STAGED_ON_HOST = 4685, 2805
_PAPER = LinkConfig()
# Opening a decision, apart from the interrupt. Reading a message is taken to cost the same.
_ENTRY = _DECIDE - _PAPER.send_ns
_UNCACHED_WORD = (_DECIDE_UNCACHED - _DECIDE) // lib.LAKEML_STAGED_WORDS


@dataclass(frozen=True)
class Costs:
    """The simulator's costs, in ns.

    The host pays for a switch, its writes, reading a transaction and receiving an interrupt. The
    agent pays for reading a message (``hear``), staging and committing. ``flight`` and ``notify``
    are delays that occupy no CPU.
    """

    half_switch: int = 0
    write_word: int = 0
    write_line: int = 0
    read_txn: int = 0
    flight: int = 0
    hear_word: int = 0
    hear: int = 0
    stage: int = 0
    commit: int = 0
    notify: int = 0
    receive: int = 0
    agent_request: int = 0
    host_request: int = 0


def on_host() -> Costs:
    """Return the simulator's costs for an agent that runs on one of the host's own CPUs."""
    added = _SWITCH_ON_HOST - _SWITCH_STAGED_ON_HOST
    return Costs(
        half_switch=_SWITCH_STAGED_ON_HOST // 2,
        hear=_ENTRY,
        stage=_ENTRY,
        commit=_DECIDE_ON_HOST,
        notify=added - _DECIDE_ON_HOST - _ENTRY - _PAPER.receive_ns,
        receive=_PAPER.receive_ns,
    )


def over_pcie(link: LinkConfig, agent_cached: bool = True, host_cached: bool = True) -> Costs:
    """Return the costs for an agent across PCIe: paid per word, or per cache line if cached."""
    word = 0 if agent_cached else _UNCACHED_WORD
    opening = _ENTRY + word * lib.LAKEML_STAGED_WORDS
    return replace(
        on_host(),
        write_word=0 if host_cached else link.write_ns,
        write_line=link.write_ns if host_cached else 0,
        read_txn=link.read_ns * (1 if host_cached else lib.LAKEML_STAGED_WORDS),
        flight=link.read_ns // 2,
        hear_word=word,
        stage=opening,
        commit=opening + link.send_ns,
        notify=max(link.interrupt_ns - link.send_ns - link.receive_ns, 0),
        receive=link.receive_ns,
    )


def coherent(line_ns: int, slowdown: float) -> Costs:
    """Return the costs for an agent on a slower CPU, behind a cache-coherent link."""
    near = on_host()
    slower = {key: round(getattr(near, key) * slowdown) for key in ("hear", "stage", "commit")}
    return replace(near, read_txn=line_ns, flight=line_ns, **slower)
