"""The experiment linnos: its requests, its protocol and its report."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import lakeml
from experiment_checks import (
    assert_model_keys_apply,
    assert_refused,
    first_saved_model,
    run_experiment,
)
from lakeml import LakemlError, lab
from lakeml.config import loading
from lakeml.experiments import linnos
from lakeml.subsystems.blockio import generate, loop_plots, loop_report, predictors
from lakeml.subsystems.blockio.params import DEFAULT_POLICIES
from lakeml.subsystems.blockio.scenarios import load_scenarios
from lakeml.subsystems.blockio.simulator import Simulator
from support import SHARED

SMALL = ["seeds=2", "loop.rows=200", "loop.epochs=1", "quantize=int16"]


def run(folder, *overrides):
    run_experiment("linnos", folder, *overrides)
    return pd.read_csv(folder / "results.csv"), (folder / "report.html").read_text()


def saved(trace, path):
    lakeml.write_trace(trace, path)
    return f"trace={path}"


@pytest.fixture
def trace():
    return generate.generate("azure", 0.2, 0).assign(device="sda")


def test_on_mixed_the_model_and_the_best_rule_keep_to_one_budget(tmp_path):
    options = ["loop.policies=[hedge,best-rule,lakeml,oracle]", "loop.seconds=2", "loop.rows=4000"]
    results, html = run(tmp_path, "workload=mixed", *options, "seeds=3", "loop.inference_ns=300")
    ours = results[results.source == "simulated"].set_index(["metric", "policy"]).value
    latency, extra = ours["mean_latency"], ours["extra_reads"]
    for policy in ("best-rule", "lakeml"):
        assert latency["oracle"] < latency[policy] < 0.9 * latency["baseline"]
        assert 0.5 * extra["hedge"] < extra[policy] < 1.2 * extra["hedge"]
    assert "hedged after" in results.rule.dropna().iloc[0] and "The paired difference is" in html
    published = results[results.source == "published"]
    assert dict(zip(published.policy, published.value, strict=True)) == {
        "baseline-lake": 306,
        "linnos-lake": 207,
    }
    assert "207 (-32%)" in html and html.count("data:image/png") == 3
    # The best seed is the one whose two models did best together on the validation requests.
    for part, head in (("drive0", "regression"), ("hedge", "multiclass")):
        best, *seeds = (
            lakeml.load_model(tmp_path / f"models/mixed/lakeml-{part}{seed}.safetensors")
            for seed in ("", "-seed0", "-seed1", "-seed2")
        )
        latencies = [model.provenance["validation"]["mean_latency_us"] for model in seeds]
        assert (best.head, best.id) == (head, seeds[np.argmin(latencies)].id)


def test_the_papers_writes_are_a_labelled_variant(tmp_path):
    options = ["workload=mixed", "loop.policies=[]", "loop.seconds=0.1", "loop.writes=home"]
    results, html = run(tmp_path, *options, "seeds=1")
    assert set(results.workload) == {"mixed-home-writes"} and "module cannot do that" in html


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_trace_without_latencies_runs_under_every_policy(tmp_path, trace):
    every = [*DEFAULT_POLICIES, "lakeml-classifier"]
    given = saved(trace[:2400], tmp_path / "<b>$x_$.parquet")
    results, html = run(tmp_path, given, *SMALL, "seeds=1", f"loop.policies=[{','.join(every)}]")
    means = results[results.metric == "mean_latency"]
    assert list(means.policy) == every and means.value.between(40, 2000).all()
    assert "<b>" not in html and "&lt;b&gt;$x_$" in html and "LAKE: linnos" not in html


def test_the_drives_set_the_limits_and_tuning_and_scoring_share_no_requests(tmp_path, monkeypatch):
    seen = []

    class Small(Simulator):
        source, policies = "emulated", ("baseline", "best-rule")
        capacity_bytes, max_seconds = 1 << 20, 0.05

        def replay(self, requests, policy, seed):
            seen.append((seed, requests))
            return super().replay(requests, policy, seed)

    monkeypatch.setattr(linnos, "open_drives", lambda *_: nullcontext(Small()))
    results, html = run(tmp_path, "workload=azure", "seeds=2")
    seeds, requests = zip(*seen, strict=True)
    runs = [(seed, replayed.submit_ns.sum()) for seed, replayed in seen]
    assert runs[-4] == runs[-3] != runs[-2] == runs[-1] and not set(runs[:-4]) & set(runs[-4:])
    # Training, validation and two test runs.
    assert len(set(seeds)) == len({times for _, times in runs}) == 4
    every = pd.concat(requests)
    assert every.submit_ns.max() < 5e7 and (every.offset_bytes + every.size_bytes).max() <= 1 << 20
    assert set(results.source) == {"emulated", "published"} and "CPU was emulated" in html


def test_a_trace_is_cleaned_halved_and_dealt_to_the_drives(tmp_path, trace, capsys):
    start = 1_700_000_000 * 10**9 + 1
    trace = trace.assign(device=np.resize(list("abacabad"), len(trace)), latency_ns=250_000)
    odd = trace[:3].astype({"submit_ns": "Int64"})
    odd = odd.assign(size_bytes=[0, 512, 512], offset_bytes=[0, -1, 0])
    odd.loc[2, "submit_ns"] = pd.NA
    messy = pd.concat([odd, trace.assign(submit_ns=trace.submit_ns + start)[::-1]])
    settings = loading.compose(
        [
            "experiment=linnos",
            "disk.rerate=2",
            "loop.writes=home",
            saved(messy, tmp_path / "t.parquet"),
        ]
    )
    (case,) = load_scenarios(lab.Run(settings, tmp_path), generate.CAPACITY_BYTES, np.inf)
    assert "Leaving out 3 requests" in capsys.readouterr().err
    first, second, later = (
        case.training_requests(0),
        case.test_requests(0),
        trace[len(trace) // 2 :],
    )
    assert list(first.home[:8]) == [0, 1, 0, 2, 0, 1, 0, 0]
    validation = case.validation_requests(0)
    assert list(pd.concat([first, validation, second]).size_bytes) == list(trace.size_bytes)
    assert validation.submit_ns[0] == 0 < len(validation) < len(first)
    assert list(second.submit_ns) == list((later.submit_ns - later.submit_ns.min()) // 2)
    assert set(case.recorded_ns) == {250_000}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda trace: trace.drop(columns="is_read"), "has no column is_read"),
        (lambda trace: trace.assign(is_read="R"), "is_read holds"),
        (lambda trace: trace.assign(is_read=False), "has 0 reads to replay"),
        (lambda trace: trace[:0], "has 0 reads to replay"),
        (lambda trace: trace.assign(submit_ns=trace.index * 2**50), "decades"),
    ],
)
def test_a_bad_trace_is_named(tmp_path, trace, change, message):
    with pytest.raises(LakemlError, match=f"t.parquet: .*{message}"):
        run(tmp_path, saved(change(trace), tmp_path / "t.parquet"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["loop.policies=[linos]"], "no 'linos'.*linnos"),
        (["disk.paths=[a,b,c]"], "disk.paths would have no effect, because target=none"),
        (["disk.rerate=0"], "disk.rerate is 0.0: choose"),
        (["loop.seconds=1e6"], "the limit is"),
        (["loop.seconds=0.001"], "no drive has 50 reads"),
        (["loop.seconds=0.001", "loop.policies=[best-rule]"], "and needs 50"),
        (["loop.writes=all"], "no 'all'"),
        (["workload=hackbench"], "not for three drives"),
        (["workload=replay"], "trace is not set"),
        (["workload=mixed", f"trace={__file__}"], "give one of the two"),
        ([f"trace={__file__}"], "lakeml import"),
    ],
)
def test_bad_options_are_refused(tmp_path, overrides, message):
    with pytest.raises(LakemlError, match=message):
        run(tmp_path, *overrides)


def test_model_keys_configure_lakeml_and_leave_the_papers_network_alone(tmp_path):
    options = ["workload=mixed", "loop.seconds=0.3", *SMALL[:3], "loop.policies=[linnos,lakeml]"]
    assert_model_keys_apply("linnos", tmp_path, *options, model_name="mixed/lakeml-drive0")
    published = lakeml.load_model(tmp_path / "models/mixed/linnos-drive0.safetensors")
    assert "31-256-2" in repr(published) and published.precision == "int32"


@pytest.mark.parametrize(
    ("keys", "shapes"), [([], {(32,), (64, 32)}), (["model.hidden=[5]"], {(5,)})]
)
def test_the_regression_always_has_four_candidates(tmp_path, keys, shapes):
    options = ["workload=mixed", "loop.seconds=0.3", *SMALL, "loop.policies=[lakeml]", *keys]
    with mock.patch.object(predictors, "try_network", wraps=predictors.try_network) as attempt:
        first_saved_model("linnos", tmp_path, *options, model_name="mixed/lakeml-drive0")
    networks = [call.args[1] for call in attempt.call_args_list]
    tried = {(tuple(network.hidden), network.learning_rate) for network in networks}
    assert len(networks) == len(tried) == 4 and {hidden for hidden, _ in tried} == shapes


@pytest.mark.parametrize(
    "overrides",
    [
        ["loop.policies=[linnos]", "model.hidden=[7]"],
        ["loop.policies=[hedge]", "quantize=int16"],
        ["model.max_epochs=2"],
        ["init=m.safetensors"],
        ["offload.batch=8"],
        ["workload=mixed", "loop.seconds=1", "workload.seconds=2"],
        ["target=guest", "loop.inference_ns=5"],
        ["target=guest", "worker.poll_us=5"],
        ["target=guest", "loop.writes=home"],
        ["loop.policies=[linnos]", "loop.copy_mbps=5"],
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, overrides):
    assert_refused("linnos", tmp_path, *overrides)


def test_the_verdict_says_when_a_rule_wins_and_when_nothing_is_known():
    results = lab.Results("linnos")
    means = {
        "baseline": (300, 400, 500),
        "least-pending": (100, 201, 300),
        "hedge": (150, 260, 310),
        "lakeml": (140, 240, 340),
        "linnos": (290, 410, 510),
        "oracle": (1, 1, 1),
    }
    for policy, seeds in means.items():
        for mean in seeds:
            results.add("w", policy, {"mean_latency": mean}, "us", lab.SIMULATED)
    assert loop_report.ranking(results, "w", "mean_latency", list(means)) == (
        "On w, mean_latency is lowest with least-pending (200 µs). lakeml beats baseline (400 µs), "
        "linnos (403 µs); it cannot be told from hedge (240 µs); it loses to least-pending "
        "(200 µs). least-pending beats every model. hedge beats linnos."
    )


@pytest.mark.parametrize("name", loop_plots.FLASHNET)
def test_the_kept_quantiles_are_flashnets(name):
    path = SHARED / f"io-latency/flashnet/{name}.trace"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    rows = pd.read_csv(path, header=None)
    quantiles = np.quantile(
        rows[1][rows[2] == 1], loop_plots.FLASHNET_QUANTILES, method="inverted_cdf"
    )
    assert tuple(quantiles) == loop_plots.FLASHNET[name]
