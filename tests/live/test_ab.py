import numpy as np
import pytest

from lakeml import LakemlError
from lakeml.config import loading
from lakeml.config.schema import WorkloadConfig
from lakeml.live import ab, ab_report
from lakeml.live.stopwatch import EDGES_NS, Durations
from lakeml.report.results import Results


def test_a_difference_is_claimed_only_where_its_paired_interval_leaves_out_zero():
    results = Results("ab")
    # The machine drifts far more than the modes differ.
    for drift, noise in zip([10, 14, 18, 22], [0.3, -0.2, 0.1, -0.3], strict=True):
        for mode, extra in (("off", 0), ("shadow", noise), ("enforce", 1 + noise)):
            results.add("w", mode, {"run_time": drift + extra}, "s", "emulated")
    found = ab.Comparison(
        "w", "f", "emulated", ab.MODES, ["run_time"], decisions=9, trips=["too slow"]
    )
    shadow, enforce, tripped = ab_report.verdict(results, found)
    assert "(emulated), shadow against off: no difference was found in run_time" in shadow
    assert "run_time was higher (+3.4% to +8.8%)" in enforce
    assert "partly shadow: too slow" in tripped


def test_quantiles_of_the_histogram_are_good_to_a_bucket():
    times = np.random.default_rng(0).lognormal(7, 1.5, 100_000).astype(int)
    found = Durations(times.sum(), 0, np.histogram(times, EDGES_NS)[0])
    for share in (0.5, 0.99):
        assert found.quantile_ns(share) == pytest.approx(np.quantile(times, share), rel=1 / 8)


def test_only_a_fixed_amount_of_work_is_timed():
    job = ab.timed_job(loading.load("workload", "hackbench", WorkloadConfig))
    assert job.command and not job.loops and job.seconds is None
    with pytest.raises(LakemlError, match=r"set workload\.job"):
        ab.timed_job(WorkloadConfig("endless", [["yes"]], seconds=5))
