"""Callers without the right, nonsense from several threads, and allocations that fail."""

import os
import re

import pytest

from fuzz import seeds
from lakeml.collect.resolve import resolve_on
from lakeml.kernel.abi import Mode
from lakeml.subsystems.readahead.control import device_of
from lakeml.subsystems.readahead.prefetch.params import PrefetchParameters
from lakeml.target.folders import open_folder
from lakeml.target.standins import Standin
from support import ROOT, above, inside

pytestmark = pytest.mark.kernel

STORM_SECONDS = os.environ.get("LAKEML_TEST_STORM_SECONDS", 5)
FEATURES = {"tiering": "age", "klocs": "age", "lambdaio": "cached", "readahead": "events"}
FEATURES["prefetch"] = "votes"


def stress(kernel, name, *arguments):
    script = ROOT / f"tests/kernel/stress/{name}.py"
    status, said = inside(kernel, kernel.python, "-SB", script, *arguments)
    print(said)
    assert status == 0
    return said


@pytest.fixture
def samples(kernel, model, sched, tmp_path):
    made = {f"image-{slot}": above(name, 5).image for slot, name in FEATURES.items()}
    made |= {"image-sched": model.image, "table-sched": resolve_on(kernel, sched.probe).pack()}
    made |= {f"image-scratch-{n}": it for n, it in zip(range(4), seeds.image(), strict=False)}
    made |= {f"sbpf-{n}": it for n, it in enumerate(seeds.sbpf())}
    for name, data in made.items():
        (tmp_path / name).write_bytes(data)
    return tmp_path


@pytest.mark.every_kernel
def test_every_entry_point_refuses_outsiders(kernel):
    lines = stress(kernel, "outsiders").splitlines()
    left = [line for line in lines if not re.fullmatch(r"[12]\d\d tried", line)]
    assert len(lines) - len(left) == 3
    # Older kernels can ask no more of a listener than CAP_NET_ADMIN.
    assert not [line for line in left if not re.match(r"root_without\w+: \w+ events", line)]


@pytest.mark.every_kernel
def test_a_guest_survives_code_that_is_patched_while_it_runs(kernel):
    """Without tcg_int3.ko, an emulated guest dies of this within about a second."""
    (module,) = kernel.modules.build_project(ROOT / "tests/kernel/patcher")
    kernel.programs.run("insmod", module, "seconds=4")
    kernel.programs.run("rmmod", "patcher")
    assert kernel.files.exists("/sys/module/tcg_int3") == (kernel.machine.source == "emulated")


def test_a_storm_of_calls_does_no_harm(kernel, samples):
    said = stress(kernel, "storm", samples, os.environ.get("LAKEML_TEST_SEED", 0), STORM_SECONDS)
    assert int(said.split()[-3]) >= 8


def fail_allocations(kernel, samples, paths):
    # The kernel warns of some allocations that fail, so only its reports of a bug count here.
    kernel.ignore_warnings()
    kernel.programs.run("dmesg", "--clear")
    said = stress(kernel, "faults", samples, paths, *kernel.modules.build([])[0])
    assert not re.findall(rb"(?:BUG|WARNING|UBSAN):.*", kernel.programs.run("dmesg"))
    assert sum(map(int, re.findall(r"(\d+) failures", said))) > 50


@pytest.mark.debug_kernel
@pytest.mark.parametrize("paths", ["push", "attach", "mirror", "load"])
def test_each_allocation_may_fail(kernel, samples, paths):
    fail_allocations(kernel, samples, paths)


@pytest.mark.debug_kernel
def test_each_allocation_of_a_running_prefetcher_may_fail(kernel):
    with open_folder(kernel, None, Standin(32), "ext4") as (folder, _):
        kernel.programs.run(
            "dd", "if=/dev/urandom", f"of={folder}/data", "bs=1M", "count=1", "conv=fsync"
        )
        # This rule is sure of every candidate.
        rule, device = [10**6, 0, 100, 10**6, 0, 0, 100, 100], device_of(kernel, folder)
        parameters = PrefetchParameters(device, policy="rule", rule=rule, allowance=10**6)
        kernel.settings.write(parameters.sysfs())
        kernel.slots.set_mode("prefetch", Mode.ENFORCE, guard=False)
        fail_allocations(kernel, folder, "prefetch")
        assert PrefetchParameters.read(kernel).prefetched
