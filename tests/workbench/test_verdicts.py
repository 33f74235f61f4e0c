"""Each kind of verdict gets a result that deserves it, and one that does not."""

import pytest

from lakeml.report.results import Results
from lakeml.workbench.claims import FAILED, HELD, INCONCLUSIVE, SIMULATED_ONLY, UNTESTED, Claim
from lakeml.workbench.scoreboard import Decision

ABOVE, BELOW, AROUND = [3.0, 3.1, 2.9], [1.0, 1.1, 0.9], [1.5, 2.2, 2.9]
OURS = {"policy": "new", "metric": "gain"}


def results_of(source="measured", **workloads):
    results = Results("test")
    for workload, policies in workloads.items():
        for policy, values in policies.items():
            for value in values:
                results.add(workload, policy, {"gain": value}, "ms", source)
    return results


def judge(results, has_gpu=False, **keys):
    return Claim("P", "says", "ours", **{"figure": OURS, "at_least": 2} | keys).judge(
        results, has_gpu
    )


@pytest.mark.parametrize(
    ("values", "source", "keys", "expected"),
    [
        (ABOVE, "measured", {}, HELD),
        (ABOVE, "emulated", {}, HELD),
        (BELOW, "measured", {"at_least": None, "at_most": 2}, HELD),
        (BELOW, "measured", {}, FAILED),
        (ABOVE, "measured", {"at_least": None, "at_most": 2}, FAILED),
        # The mean meets the claim in the first case, and misses it in the second.
        (AROUND, "measured", {}, INCONCLUSIVE),
        (AROUND, "measured", {"at_least": 2.5}, INCONCLUSIVE),
        (AROUND, "measured", {"at_least": 5}, FAILED),
        (ABOVE, "simulated", {}, SIMULATED_ONLY),
        (AROUND, "simulated", {}, INCONCLUSIVE),
        (BELOW, "simulated", {}, FAILED),
        (ABOVE, "measured", {"follows_from": "a setting"}, UNTESTED),
        (ABOVE, "simulated", {"follows_from": "a setting"}, SIMULATED_ONLY),
        (BELOW, "measured", {"follows_from": "a setting"}, FAILED),
        (ABOVE, "emulated", {"needs": "clock"}, UNTESTED),
        (ABOVE, "measured", {"needs": "clock"}, HELD),
        (ABOVE, "measured", {"needs": "gpu"}, UNTESTED),
        (ABOVE, "measured", {"needs": "gpu", "has_gpu": True}, HELD),
        (ABOVE, "published", {}, UNTESTED),
        (ABOVE, "measured", {"figure": {"policy": "absent"}}, UNTESTED),
        (ABOVE, "measured", {"over": {"policy": "absent"}}, UNTESTED),
        ([float("nan")], "measured", {}, UNTESTED),
    ],
)
def test_a_result_gets_the_verdict_that_it_deserves(values, source, keys, expected):
    assert judge(results_of(source, w={"new": values}), **keys).name == expected


@pytest.mark.parametrize(
    ("ours", "rule", "expected"),
    [
        (ABOVE, BELOW, HELD),
        (ABOVE, ABOVE, UNTESTED),
        (BELOW, ABOVE, FAILED),
        (AROUND, ABOVE, INCONCLUSIVE),
    ],
)
def test_a_trivial_rule_voids_a_success_and_never_hides_a_failure(ours, rule, expected):
    verdict = judge(results_of(w={"new": ours, "rule": rule}), trivial={"policy": "rule"})
    assert verdict.name == expected
    assert ("trivial rule" in verdict.reason) == (rule is ABOVE)


def test_a_single_value_is_judged_with_a_remark():
    verdict = judge(results_of(w={"new": [3]}))
    assert verdict.name == HELD and "no confidence interval" in verdict.reason
    assert not judge(results_of(w={"new": ABOVE})).reason


def test_a_ratio_is_paired_by_seed():
    # The seeds differ far more than the policies, so only a paired interval can show the gain.
    results = results_of(w={"new": [3, 31, 290], "old": [1, 10, 100]})
    verdict = judge(results, over={"policy": "old"})
    assert verdict.name == HELD and verdict.figure.estimate.value == pytest.approx(3, abs=0.01)


def test_the_worst_workload_decides_unless_the_claim_is_about_the_best():
    # The noisy workload has the lowest mean, but only the steady one shows a failure.
    results = results_of(good={"new": ABOVE}, noisy={"new": [-3, 0.5, 4]}, bad={"new": BELOW})
    worst, best = judge(results), judge(results, best=True)
    assert (worst.name, worst.figure.workload) == (FAILED, "bad")
    assert (best.name, best.figure.workload) == (HELD, "good")


def test_the_scoreboard_takes_geometric_means_over_the_same_workloads():
    results = results_of(
        a={"lakeml": [1, 1], "best-rule": [2, 2], "default": [3]},
        b={"lakeml": [100, 100], "best-rule": [200, 200], "default": [300]},
        other={"lakeml": [5, 5]},
    )
    row = Decision("What to do", "gain").row(results)
    assert [row[name] for name in ("kernel's default", "best rule", "model")] == ["30", "20", "10"]
    assert row["model against best rule"].startswith("-50.0%") and row["outcome"] == "better"
    assert Decision("", "gain", higher_is_better=True).row(results)["outcome"] == "worse"
    assert "model" not in Decision("", "gain", workloads=["other"]).row(results)
