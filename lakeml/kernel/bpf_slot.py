"""How a BPF program declares its slot: kmod/uapi/lakeml_bpf_slot.h in Python."""

import struct
from dataclasses import dataclass

from lakeml.errors import LakemlError
from lakeml.kernel.abi import decode_name

BPF_SLOT = struct.Struct("<32s1024s64sQqqHHIQ")
# The ELF section in which LAKEML_SLOT() puts the declarations.
SECTION = ".data.lakeml"
# In the order of enum lakeml_outcome_kind.
OUTCOMES = ("class", "number", "reward")


@dataclass(frozen=True)
class Declaration:
    """A BPF program's slot: its features, the range of its decisions, and what it reports.

    ``feature_list`` is the program's own text, because the kernel compares it byte for byte.
    """

    name: str
    feature_list: str
    health: str
    health_floor: int
    lowest: int
    highest: int
    outcome: str
    max_cost: int
    effects_last: bool = False

    @classmethod
    def unpack(cls, data: bytes) -> "Declaration":
        name, features, health, *numbers = BPF_SLOT.unpack(data)
        floor, lowest, highest, outcome, effects_last, cost, _ = numbers
        if outcome >= len(OUTCOMES):
            raise LakemlError(f"slot {decode_name(name)} declares an unknown kind of outcome")
        texts = decode_name(name), decode_name(features), decode_name(health)
        return cls(*texts, floor, lowest, highest, OUTCOMES[outcome], cost, bool(effects_last))

    def pack(self) -> bytes:
        texts = self.name.encode(), self.feature_list.encode(), self.health.encode()
        numbers = self.health_floor, self.lowest, self.highest, OUTCOMES.index(self.outcome)
        return BPF_SLOT.pack(*texts, *numbers, self.effects_last, self.max_cost, 0)

    @property
    def features(self) -> list[str]:
        """The names of the features, in the order in which the program passes them."""
        return [name.strip() for name in self.feature_list.split(",")]
