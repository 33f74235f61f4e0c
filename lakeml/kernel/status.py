"""What the core reports about a slot."""

from dataclasses import dataclass
from typing import Any

from lakeml.kernel import abi


@dataclass
class Counters:
    """Since the slot's model last changed. The lists go by class."""

    calls: int
    missing: int
    scored: int
    agreed: int
    vectorized: int
    overridden: int
    labelled: list[int]
    predicted: list[int]
    matched: list[int]

    @classmethod
    def unpack(cls, data: bytes) -> "Counters":
        calls, missing, scored, agreed, vectorized, overridden, *rest = abi.COUNTERS.unpack(data)
        by_class = (rest[start : start + abi.CLASSES] for start in range(0, len(rest), abi.CLASSES))
        return cls(calls, missing, scored, agreed, vectorized, overridden, *by_class)

    @property
    def agreement(self) -> float | None:
        return self.agreed / self.scored if self.scored else None


@dataclass
class SlotStatus:
    slot: str
    max_cost: int
    model: str | None = None
    generation: int | None = None
    cost: int | None = None
    inputs: int | None = None
    outputs: int | None = None
    path: str | None = None
    previous: str | None = None
    function: str | None = None
    mode: str | None = None
    fields: int | None = None
    counters: Counters | None = None

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "SlotStatus":
        status = cls(**values)
        status.counters = values["counters"] and Counters(**values["counters"])
        return status
