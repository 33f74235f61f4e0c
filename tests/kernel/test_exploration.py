"""An enforcing slot explores when it is asked to, under a guard, and logs what it does."""

from dataclasses import replace

import numpy as np
import pytest
from bpf_cases import Case, loaded_cases, need_kfuncs

from lakeml import LakemlError, lab
from lakeml.kernel.abi import Mode
from lakeml.kernel.guards import Guard
from support import above, until

pytestmark = [pytest.mark.kernel, pytest.mark.one_kernel]


def assert_frequencies_match(log, probability, actions):
    """Check each action's count against the logged probabilities, to within five deviations."""
    assert len(log) > 300 and (log["exploration"] == probability).all()
    assert set(log["action"]) == set(range(actions))
    for action in range(actions):
        chances = probability / actions + (1 - probability) * (log["usual_action"] == action)
        is_taken = log["action"] == action
        assert np.allclose(log["probability"][is_taken], chances[is_taken])
        assert abs(is_taken.sum() - chances.sum()) < 5 * np.sqrt((chances * (1 - chances)).sum())


def assert_refused_without_a_guard(session):
    session.set_mode("shadow")
    with pytest.raises(LakemlError, match="only while it enforces"):
        session.explore(0.1)
    session.set_guard(False)
    session.set_mode("enforce")
    with pytest.raises(LakemlError, match="only while a guard watches"):
        session.explore(0.1)
    session.set_guard(True)
    session.set_mode("enforce")
    assert session.status().exploration == 0


def assert_ends_with_the_trip(session):
    until(lambda: session.status().mode != "enforce")
    status = session.status()
    assert (status.mode, status.exploration, status.trip.figure) == ("shadow", 0, "health_ns")


def test_a_bpf_slot_explores_around_its_fallback(core, guest, compiled):
    need_kfuncs(core, guest)
    calls = (Case.ARM, 0, 5), (Case.ARM_OUTCOME, 0, 1000)
    with loaded_cases(core, compiled) as cases, lab.hook_session(core, "arm") as session:
        assert_refused_without_a_guard(session)
        assert set(cases.run(calls[0], repeats=200)["result"]) == {2}

        session.explore(0.4)
        with session.logging() as logging:
            rows = cases.run(*calls, repeats=3000)
        log = logging.decisions()
        assert log["action"].tolist() == rows["result"][::2].tolist()
        assert log["outcome"].tolist() == list(range(1000, 4000)) and set(log["x"]) == {5}
        assert_frequencies_match(log, 0.4, actions=4)
        assert session.counters().explored == (log["action"] != 2).sum()

        session.set_guard(Guard(50, 1, {"health_ns": 1000}, {}))
        assert session.status().exploration == 0.4
        cases.run((Case.ARM_HEALTH, 0, 5000))
        assert_ends_with_the_trip(session)
        session.set_mode("enforce")
        assert set(cases.run(calls[0], repeats=200)["result"]) == {2}


def test_the_load_balancers_hook_explores_its_models_classes(core, sched):
    probe = replace(sched.probe, scored="1")
    load = lab.WorkloadConfig(
        "load", loops=[["hackbench", "--groups=1", "--fds=10", "--threads"]], seconds=900
    )
    hook = lab.hook_session(core, probe, above("dst_len", 0), tuning=sched.tuning)
    with hook as session, core.programs.in_background(load):

        def logged(rows):
            with session.logging() as logging:
                before = session.counters().decisions
                until(lambda: session.counters().decisions >= before + rows)
            return logging.decisions()

        assert_refused_without_a_guard(session)
        # Under this limit alone, no check of the default guard interrupts the exploration.
        session.set_guard(Guard(50, 1, {"health_ns": 10**12}, {}))
        core.slots.set_mode("sched", Mode.ENFORCE, guard=False)
        log = logged(100)
        assert len(log) and (log["action"] == log["prediction"]).all()
        assert (log["probability"] == 1).all()

        session.explore(0.5)
        assert_frequencies_match(logged(1000), 0.5, actions=2)
        session.set_guard(Guard(50, 1, {"health_ns": 1}, {}))
        assert_ends_with_the_trip(session)
