"""`lakeml probe` on tracepoints, whose categories only a running kernel knows."""

import pytest

from lakeml.config import loading
from lakeml.config.schema import ProbeConfig
from support import lakeml

pytestmark = pytest.mark.kernel


def test_a_tracepoint_is_found_and_described_under_its_right_name(guest, tmp_path):
    found = lakeml("probe", "--search", "sched_", "--limit", "40")
    rows = [line.split() for line in found.stdout.splitlines()]
    assert ["sched:sched_switch", "tracepoint"] in rows and ["sched_fork", "function"] in rows
    assert "Listed 40 of" in found.stderr

    listed = lakeml("probe", "shed:sched_switch", "--out", tmp_path / "switch.yaml")
    assert "is called sched:sched_switch" in listed.stderr and "next.prio" in listed.stdout
    starter = loading.load("probe", tmp_path / "switch.yaml", ProbeConfig)
    assert starter.tracepoint == "sched:sched_switch"
