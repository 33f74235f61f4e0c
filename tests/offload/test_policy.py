import ctypes
import errno
import subprocess
from pathlib import Path

import pytest

from lakeml.offload.options import ServiceSettings
from support import ROOT

NONE, ENGINE, WORKER = range(3)


@pytest.fixture
def policy(tmp_path):
    source, built = Path(__file__).with_name("policy_harness.c"), tmp_path / "policy.so"
    include = f"-I{ROOT}/kmod/remote/portable"
    subprocess.run(["gcc", "-shared", "-fPIC", include, source, "-o", built], check=True)
    library = ctypes.CDLL(built)
    assert library.set(ServiceSettings().pack())
    return library


def sides(policy, count, calls=30, each=1000, fixed=20_000, model=0):
    """The worker takes a fixed time, and a tenth of the engine's for each row."""
    return [policy.run(count, count * each, fixed + count * 100, model) for _ in range(calls)]


def test_the_threshold_is_measured_on_the_work_itself_and_again_for_a_new_model(policy):
    assert set(sides(policy, 1) + sides(policy, 4)) == {ENGINE}
    for count in (8, 16, 32, 64, 128):
        found = sides(policy, count)
        assert found[:14] == [ENGINE] * 7 + [WORKER] * 7
        assert set(found[14:]) == {WORKER if count * 900 > 20_000 else ENGINE}
    assert policy.threshold() == 32
    assert sides(policy, 1, each=10**6, model=1)[-1] == WORKER and policy.threshold() == 1


def test_where_the_sides_are_close_it_follows_a_change_and_comes_back(policy):
    assert sides(policy, 32)[-1] == WORKER
    assert sides(policy, 32, 200, fixed=60_000).count(ENGINE) > 170
    assert sides(policy, 32, 200)[-50:] == [WORKER] * 50


def test_a_busy_or_absent_worker_leaves_the_work_to_the_engine(policy):
    usage, epoch = (ctypes.c_uint.in_dll(policy, name) for name in ("usage", "lakeml_link_epoch"))
    policy.set(ServiceSettings(threshold=8, busy_percent=40).pack())
    for usage.value, epoch.value, expected in [
        (399_999, 1, WORKER),
        (400_000, 1, ENGINE),
        (0, 0, ENGINE),
        (0, 2, WORKER),
    ]:
        assert sides(policy, 7, 2) + sides(policy, 8, 2) == [ENGINE] * 2 + [expected] * 2
    assert policy.run(8, 1, -errno.ETIMEDOUT, 0) == ENGINE and usage.value == 10**6


def test_a_stall_or_a_full_region_is_waited_out_and_not_held_against_the_worker(policy):
    overdue = ctypes.c_uint.in_dll(policy, "lakeml_link_overdue")
    assert {policy.run(64, 64_000, -errno.ENOMEM, 0) for _ in range(30)} == {ENGINE}
    overdue.value = 1
    assert set(sides(policy, 64)) == {ENGINE}
    overdue.value = 0
    assert set(sides(policy, 64)) == {WORKER}


def test_what_the_engine_cannot_do_falls_back_to_no_model(policy):
    assert [policy.run(1, 0, ns, 0) for ns in (5, -errno.EPIPE)] == [WORKER, NONE]
    for name, side in {"none": NONE, "engine": ENGINE, "worker": WORKER}.items():
        policy.set(ServiceSettings(name).pack())
        assert set(sides(policy, 4)) == {side}


def test_a_model_is_dropped_while_it_does_not_help_and_tried_again(policy):
    policy.set(ServiceSettings(window=10, period=5).pack())

    def share_with_model(with_model, without):
        return sum([policy.outcome(with_model, without) for _ in range(1000)][500:]) / 500

    assert share_with_model(80, 100) == 0.8
    assert share_with_model(100, 100) == 0.2
    while policy.outcome(100, 100):
        pass
    assert sides(policy, 1, 1) == [NONE]
    assert share_with_model(80, 100) == 0.8
