"""`experiment=prefetch`, in the simulator."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml import LakemlError, lab, load_model, write_trace
from lakeml.subsystems.readahead.prefetch.config import POLICIES
from lakeml.subsystems.readahead.prefetch.policies import Outcome
from lakeml.subsystems.readahead.prefetch.report import _relative
from support import SHARED, lakeml, public

SMALL = ("seeds=1", "prefetch.samples=4000", "model.max_epochs=4")


def write_programs(path, seed):
    """Write a block trace in which a few sequences of reads recur, among reads that do not."""
    rng = np.random.default_rng(seed)
    programs = rng.integers(10**6, size=(40, 50))
    pages = programs[rng.integers(40, size=160)].ravel()
    pages = np.where(rng.random(len(pages)) < 0.1, rng.integers(10**6, size=len(pages)), pages)
    columns = {"submit_ns": np.arange(len(pages)) * 10**5, "offset_bytes": pages * 4096}
    write_trace(pd.DataFrame(columns).assign(device="d", size_bytes=8192, is_read=True), path)
    return path


def test_every_policy_is_compared_on_a_users_trace(tmp_path):
    trace = write_programs(tmp_path / "mine.parquet", 0)
    run = run_experiment("prefetch", tmp_path, f"trace={trace}", *SMALL)
    stalls, size = (
        {policy: run.results.mean("mine", policy, metric) for policy in POLICIES}
        for metric in ("stalls", "device_bytes")
    )
    assert stalls["oracle"] < stalls["lakeml"] < 0.6 * stalls["default"]
    assert max(stalls["successor"], stalls["mithril"], stalls["pretrained"]) < stalls["sequential"]
    (best,) = run.results.best_rules("mine")
    assert stalls["best-rule"] == stalls[best]
    assert max(size["lakeml"], size["best-rule"]) <= 1.25 * size["none"]
    curves = pd.read_csv(tmp_path / "trade_offs.csv")
    assert set(curves.policy) == set(POLICIES)
    stored = load_model(tmp_path / "model.safetensors").provenance["prefetch"]
    assert set(stored) == {"price", "allowance", "table_kib"}


def test_a_model_is_tried_on_a_trace_that_it_has_not_seen(tmp_path):
    traces = ",".join(str(write_programs(tmp_path / f"t{n}.parquet", n)) for n in range(2))
    keys = f"prefetch.traces=[{traces}]", "prefetch.across=true", "prefetch.policies=[default]"
    results = run_experiment("prefetch", tmp_path, *keys, *SMALL).results
    assert results.mean("t0", "across", "stalls") < results.mean("t0", "default", "stalls")
    general = load_model(tmp_path / "models/general.safetensors")
    assert general.provenance["trained_on"] == ["t0", "t1"]


def test_a_trace_cannot_take_the_name_of_the_model_of_all_traces(tmp_path):
    keys = "prefetch.traces=[general.parquet,other.parquet]", "prefetch.across=true"
    with pytest.raises(LakemlError, match=r"rename general\.parquet"):
        run_experiment("prefetch", tmp_path, *keys)


def test_the_best_rule_may_be_one_that_is_not_shown(tmp_path):
    keys = "workload=startups", "seeds=1", "prefetch.policies=[best-rule]"
    with (
        mock.patch.object(lab, "best_rule", side_effect=InterruptedError) as best_rule,
        pytest.raises(InterruptedError),
    ):
        run_experiment("prefetch", tmp_path, *keys)
    assert {*best_rule.call_args.args[2]} == {
        *("none", "sequential", "successor", "confidence", "mithril")
    }


def test_counts_are_compared_with_a_base_of_zero():
    idle, busy = Outcome(9, 0, 0, 0), Outcome(9, 0, 4096, 1)
    table = _relative({("w", "none"): [idle], ("w", "lakeml"): [busy]}, "none")
    assert table[["stalls", "device_bytes"]].values.tolist() == [[1, 1], [1, np.inf]]


def test_the_model_keys_apply_or_are_refused(tmp_path):
    assert_refused("prefetch", tmp_path, "prefetch.policies=[default]", "model.hidden=[4]")
    assert_refused("prefetch", tmp_path, f"trace={__file__}", "prefetch.workloads=[random]")
    assert_model_keys_apply("prefetch", tmp_path, "workload=startups", *SMALL)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("model.hidden=[64,64]", "slot prefetch allows 4,096"),
        ("prefetch.cache_share=0.001", "raise prefetch.cache_share"),
        ("prefetch.across=true", "at least two"),
        ("prefetch.budget=0.5", "prefetch.budget is 0.5"),
    ],
)
def test_impossible_settings_are_named(tmp_path, key, message):
    with pytest.raises(LakemlError, match=message):
        run_experiment("prefetch", tmp_path, "workload=startups", *SMALL, key)


@pytest.mark.slow
@public
def test_the_model_beats_the_rules_on_the_public_traces(tmp_path):
    traces = [tmp_path / f"{name}.parquet" for name in ("P3", "P6")]
    for trace in traces:
        source = SHARED / f"block-traces/arc/{trace.stem}.lis.zst"
        lakeml("import", source, "--format", "arc", "-o", trace)
    keys = f"prefetch.traces=[{traces[0]},{traces[1]}]", "seeds=1"
    results = run_experiment("prefetch", tmp_path, *keys).results
    assert lab.lead(results, "stalls").change.value < -0.08
    assert lab.lead(results, "stalls", other="sequential").change.value < -0.3
