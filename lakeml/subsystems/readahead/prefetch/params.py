"""The parameters and statistics of the prefetcher's kernel module."""

from dataclasses import dataclass

from lakeml.errors import LakemlError
from lakeml.target.parameters import NUMBERS, TEXT, ModuleParameters, parameter, statistic

SLOT = "prefetch"
# In the order of the module's enum policy.
LIVE_POLICIES = ("model", "rule", "none")
# The value of each of the scope's parameters while it is not set.
NO_SCOPE: dict[str, str | int] = {"device": "none", "cgroup": "none", "pid": 0}
CGROUPS = "/sys/fs/cgroup"
# LAKEML_MIN_TABLE_KIB and LAKEML_MAX_TABLE_KIB.
MIN_TABLE_KIB, MAX_TABLE_KIB = 64, 1 << 20
_RULE_SETTINGS = 8
_MAX_SETTING = 1_000_000


@dataclass(frozen=True)
class PrefetchParameters(ModuleParameters):
    """The parameters and statistics of lakeml_prefetch.ko.

    A read is in scope if it matches every one of ``device``, ``cgroup`` and ``pid`` that is set.
    The statistics count from the moment at which the hook's mode last left `off`.
    """

    module = "lakeml_prefetch"

    device: str | None = parameter(
        "Prefetch from this block device, given by its path, a path on it or MAJOR:MINOR; "
        "or from `all`.",
        encoding=TEXT,
    )
    cgroup: str | None = parameter("Prefetch for this cgroup and those below it.", encoding=TEXT)
    pid: int | None = parameter("Prefetch for this process and its descendants.", (0, 1 << 22))
    policy: str | None = parameter(
        "What estimates the chance that a candidate will be used.", choices=LIVE_POLICIES
    )
    rule: list[int] | None = parameter(
        f"The {_RULE_SETTINGS} settings of the policy `rule`.", encoding=NUMBERS, positional=True
    )
    price: int | None = parameter(
        "The stalls that a prefetch must be expected to save for 1,000 pages that it wastes.",
        (0, _MAX_SETTING),
        provenance_key="price",
    )
    allowance: int | None = parameter(
        "The pages that may be wasted for 1,000 pages that readers need from the device.",
        (0, _MAX_SETTING),
        provenance_key="allowance",
    )
    table_kib: int | None = parameter(
        "The memory for all tables, in KiB.",
        (MIN_TABLE_KIB, MAX_TABLE_KIB),
        provenance_key="table_kib",
    )
    pages_per_second: int | None = parameter("The most pages to prefetch per second.", (1, 1 << 24))

    reads: int = statistic()
    stalls: int = statistic()
    prefetched: int = statistic("prefetched pages")
    used: int = statistic("used pages")
    late: int = statistic("late pages")
    wasted: int = statistic("wasted pages")
    dropped: int = statistic("dropped reads")
    over_rate: int = statistic("pages over the rate")
    under_pressure: int = statistic("pages without room")

    def check(self) -> None:
        super().check()
        if self.rule is not None and (
            len(self.rule) != _RULE_SETTINGS
            or not all(0 <= setting <= _MAX_SETTING for setting in self.rule)
        ):
            raise LakemlError(
                f"the rule takes {_RULE_SETTINGS} whole numbers from 0 to {_MAX_SETTING:,}"
            )
