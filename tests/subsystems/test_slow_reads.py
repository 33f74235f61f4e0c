"""The labels and predictors of slow reads, and the experiment linnos_predict."""

import numpy as np
import pandas as pd
import pytest

import lakeml as api
from experiment_checks import assert_refused, first_saved_model, run_experiment
from lakeml import LakemlError
from lakeml.config import loading
from lakeml.config.schema import Config, TaskConfig
from lakeml.models.training import train
from lakeml.subsystems.blockio import blend, labels, params, predict_report, predictors, tracker
from lakeml.subsystems.blockio.reads import labelled_reads
from stalling_drive import stalling_drive
from support import SHARED

SLOT_CEILING = 2**18


def reads_of(trace, **options):
    rule = params.PredictConfig(**options)
    return labelled_reads(trace, tracker.FEATURES, rule, predictors.TEST_SHARE)


def fits_a_mirrors_slot(model):
    return set(model.features) <= set(tracker.FEATURES) and model.engine.cost <= SLOT_CEILING


def test_slow_means_above_the_p90_of_the_reads_before_the_test():
    trace = stalling_drive().sample(frac=1, random_state=0).reset_index(drop=True)
    reads = reads_of(trace)
    data = predictors.split(reads, "linnos")
    earlier = trace.loc[[*data.train.x.index, *data.validation.x.index]]
    later = trace.loc[data.test.x.index]
    assert earlier.submit_ns.max() <= later.submit_ns.min()
    assert earlier.is_read.all() and later.is_read.all()
    assert len(later) / len(reads) == pytest.approx(0.3, abs=0.001)
    assert np.array_equal(data.test.y, later.latency_ns > np.percentile(earlier.latency_ns, 90))

    shuffled = predictors.split(reads, "linnos", shuffle_seed=0)
    assert len(shuffled.test) == len(later)
    assert np.mean(shuffled.test.x.index.isin(earlier.index)) == pytest.approx(0.7, abs=0.06)


def test_the_knee_is_where_the_tail_begins():
    values = np.r_[np.linspace(80, 100, 850), np.linspace(120, 5000, 130), np.full(20, 1e9)]
    assert labels.knee(values) == 100


def test_a_period_opens_at_a_drop_and_closes_at_three_good_reads():
    # A period that outlasts two good reads, one that is too short, and one that never closes.
    throughput = np.array([9, 1, 1, 9, 9, 1, 9, 9, 9, 1, 1, 1, 9, 9, 9, 1, 2, 2, 2], float)
    actual = labels.slow_periods(100 / throughput, throughput, slow=50, low=2, median=5)
    assert np.flatnonzero(actual).tolist() == [1, 2, 3, 4, 5, 15, 16, 17, 18]
    gradual = np.array([4, 3, 2, 1.5, 1, 1, 1, 1])
    assert not labels.slow_periods(100 / gradual, gradual, slow=50, low=2, median=5).any()


@pytest.mark.parametrize("label", params.LABELS)
def test_no_label_rule_is_fitted_on_the_test(label):
    trace = stalling_drive(devices=2)
    changed = trace.assign(latency_ns=trace.latency_ns * np.where(trace.index > 1500, 50, 1))
    first, second = (reads_of(rows, label=label).slow for rows in (trace, changed))
    assert first.loc[:1400].equals(second.loc[:1400]) and first.loc[:1400].nunique() == 2
    assert second.sum() > first.sum()


@pytest.mark.parametrize("policy", ["linnos", "best-rule", "lakeml"])
def test_the_test_reads_do_not_influence_a_model(policy):
    def made(trace):
        reads = reads_of(trace)
        data = predictors.split(reads, policy)
        tried = predictors.tune(data, reads.latency_ns, Config(), 2)
        return [candidate.validation_score for candidate in tried], tried[0].fit(0).id

    trace = stalling_drive(300)
    first = predictors.split(reads_of(trace), policy).test.x.index[0]
    changed = trace.copy()
    changed.loc[first + 1 :, "size_bytes"] *= 3
    changed.loc[first:, "latency_ns"] = trace.latency_ns[first:].to_numpy()[::-1] * 2
    assert made(trace) == made(changed)


def test_the_rows_that_rank_the_seeds_are_not_fitted():
    reads = reads_of(stalling_drive(300))
    data = predictors.split(reads, "lakeml")
    candidate = predictors.tune(data, reads.latency_ns, Config(), 2)[0]
    model = candidate.fit(0)
    assert model.provenance["training"]["rows"] == len(data.train)
    assert model.provenance["validation"]["score"] == pytest.approx(candidate.validation_score)


def test_the_best_rule_finds_a_feature_that_is_low_for_slow_reads():
    reads = reads_of(stalling_drive(300))
    # The gaps are tiny beside the largest value, so a coarse quantization would lose them.
    reads["burst_age_ns"] = np.where(reads.slow, 100, 200)
    reads.loc[reads.index[~reads.slow][0], "burst_age_ns"] = 10**8
    data = predictors.split(reads, "best-rule")
    assert data.features == predictors.FEATURES["lakeml"]
    tried = predictors.tune(data, reads.latency_ns, Config(), 2)
    best = next(rule for rule in tried if rule.description == "burst_age_ns < 150")
    assert best.validation_score == tried[0].validation_score == 1
    scores = predictors.score_classifier(best.fit(0), data.test)
    assert scores["roc_auc"] == scores["accuracy"] == 1


def test_a_threshold_weighs_a_false_submit_five_times():
    def threshold(fast):
        slow = np.r_[0, 1, np.zeros(fast, int), 1]
        return predictors.cheapest_threshold(np.arange(len(slow), dtype=float), slow)

    assert (threshold(4), threshold(6)) == (0.5, 7.5)


def test_metrics_come_from_the_models_scores_and_decisions():
    class Given:
        head = "binary"

        def scores(self, rows):
            return rows.to_numpy()

        def predict(self, rows):
            return (rows.score > 0).to_numpy(int)

    test = api.Split(pd.DataFrame({"score": [3, 2, 1, -1, -2]}), np.array([1, 0, 0, 1, 0]))
    expected = {"roc_auc": 4 / 6, "pr_auc": 0.75, "false_submits": 0.2, "false_revokes": 0.4}
    expected |= {"accuracy": 0.4, "always_fast_accuracy": 0.6}
    assert predictors.score_classifier(Given(), test) == pytest.approx(expected)
    # The validation rows are told apart best at 2.5, which misses only one of the test rows.
    seen = api.Split(pd.DataFrame({"score": [3, 2, 2, 1]}), np.array([1, 0, 0, 1]))
    data = api.Dataset.from_splits("given", seen, seen, test, classes=2)
    assert predictors.unweighted_accuracy(Given(), data) == 0.8


def test_the_verdict_names_a_model_that_loses_to_a_rule():
    rows = {
        "lakeml": (0.9, 0.01, 0.1),
        "linnos": (0.7, 0.09, 0.1),
        "queue-threshold": (0.8, 0, 0.2),
    }
    scores = pd.DataFrame(rows, ["roc_auc", "false_submits", "false_revokes"]).T
    *_, queue, constant = predict_report.verdict(scores.assign(pr_auc=0.5), 0.1)
    assert queue.endswith("do not lead it by 0.01 roc_auc: linnos.")
    assert constant.endswith("fast does as well as or better than the decisions of linnos.")


def test_a_sample_of_the_reads_keeps_their_features():
    trace = stalling_drive(devices=2)
    sample, whole = (reads_of(trace, max_reads=most)[tracker.FEATURES] for most in (1000, 5000))
    assert 980 <= len(sample) <= 1000 < len(whole)
    assert sample.equals(whole.loc[sample.index])
    assert set(reads_of(trace, device="1").device) == {"1"}


def test_impossible_requests_are_left_out_and_counted(capsys):
    trace = stalling_drive().astype({"latency_ns": "Int64", "submit_ns": "Int64"})
    bad = trace.index[trace.is_read][100:108]
    trace["failed"] = trace.index == bad[7]
    trace.loc[bad[0], "size_bytes"] = -1
    trace.loc[bad[1], "submit_ns"] = None
    trace.loc[bad[2:7], "latency_ns"] = [None, -5, 2**63 - 1, 0, 2 * 3600 * 10**9]
    assert set(reads_of(stalling_drive()).index) - set(reads_of(trace).index) == set(bad)
    messages = capsys.readouterr().err
    assert "Leaving out 2 requests" in messages and "an impossible one: 6." in messages


@pytest.mark.parametrize("rounded", ["submit", "completion"])
def test_a_coarse_log_in_order_of_completion_gives_no_latency_away(rounded, capsys):
    rng = np.random.default_rng(0)
    submit = np.cumsum(rng.exponential(100_000, 8000)).astype(int)
    latency = rng.lognormal(12.4, 0.8, 8000).astype(int)
    order = np.argsort(submit + latency)
    shift = latency if rounded == "completion" else 0
    columns = {"submit_ns": (submit + shift) // 10**6 * 10**6 - shift, "latency_ns": latency}
    trace = pd.DataFrame(columns).iloc[order]
    rows = reads_of(trace.assign(device="a", offset_bytes=0, size_bytes=4096, is_read=True))
    assert "ticks every 1,000 µs" in capsys.readouterr().err
    assert abs(rows.queue_length.corr(rows.latency_ns, method="spearman")) < 0.05


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (lambda t: t.drop(columns="latency_ns"), {}, "experiment=linnos trace=FILE"),
        (lambda t: t.assign(latency_ns=None), {}, "experiment=linnos trace=FILE"),
        (lambda t: t.drop(columns="is_read"), {}, "is not a block trace"),
        (lambda t: t.assign(size_bytes="4k"), {}, "'size_bytes' holds"),
        (lambda t: t.assign(is_read=False), {}, "too few reads: 0 of 2,000"),
        (lambda t: t.head(50), {}, "too few reads"),
        (lambda t: t.head(0), {}, "too few reads"),
        (lambda t: t.assign(latency_ns=100), {}, "no read is slow"),
        (lambda t: t.assign(latency_ns=t.latency_ns.where(t.index < 1300, 9)), {}, "test reads"),
        (lambda t: t, {"device": "sda"}, "no device 'sda'"),
        (lambda t: t, {"label": "kne"}, "did you mean knee"),
        (lambda t: t, {"percentile": 100}, "between 0 and 100"),
        (lambda t: t, {"policies": ["linos"]}, "did you mean linnos"),
    ],
)
def test_an_unfit_trace_or_option_is_refused(change, options, reason):
    with pytest.raises(LakemlError, match=reason):
        predictors.split(reads_of(change(stalling_drive()), **options), "linnos")


@pytest.mark.parametrize(
    ("task", "policy", "layers"),
    [("linnos", "linnos", "31-256-2"), ("slow_reads", "lakeml", "54-32-1")],
)
def test_a_task_trains_its_own_model_for_a_mirrors_slot(task, policy, layers):
    settings = loading.compose([f"task={task}", "model.max_epochs=2"])
    data = api.dataset(stalling_drive(), task)
    model = train(data, settings.model, settings.quantize, 0)
    assert settings.task == loading.load("task", task, TaskConfig)
    assert model.features == predictors.FEATURES[policy]
    assert layers in repr(model) and fits_a_mirrors_slot(model)


def test_the_experiment_writes_its_run_folder(tmp_path):
    trace = stalling_drive(1500)
    trace.attrs.update(workload="<b>stalls", source="simulated")
    api.write_trace(trace, tmp_path / "t.parquet")
    options = [
        f"trace={tmp_path}/t.parquet",
        "seeds=1",
        "model.max_epochs=2",
        "predict.shuffled=true",
    ]
    run_experiment("linnos_predict", tmp_path, *options)

    results = pd.read_csv(tmp_path / "results.csv")
    scores = results.pivot(index="policy", columns="metric", values="value")
    names = ["linnos", "linnos+1", "linnos+2", "heimdall", "queue-threshold", "best-rule", "lakeml"]
    assert set(scores.index) == {name + suffix for name in names for suffix in ("", "-shuffled")}
    assert set(scores) >= {"accuracy", "roc_auc", "pr_auc", "false_submits", "false_revokes"}
    assert set(results.source) == {"simulated"}
    # Only the richer features show the writes that cause the stalls.
    assert scores.roc_auc["lakeml"] > max(0.9, scores.roc_auc["linnos"])

    reads = reads_of(trace)
    for name in names:
        model = api.load_model(tmp_path / f"models/{name}-seed0.safetensors")
        data = predictors.split(reads, name)
        actual = predictors.score_classifier(model, data.test)
        actual["unweighted_accuracy"] = predictors.unweighted_accuracy(model, data)
        assert actual == pytest.approx(dict(scores.loc[name])) and fits_a_mirrors_slot(model)
    assert api.load_model(tmp_path / "model.safetensors").id == model.id

    html = (tmp_path / "report.html").read_text()
    assert "A shuffled split" in html and "&lt;b&gt;stalls" in html
    assert html.count("data:image/png") == 3


@pytest.mark.parametrize(("policy", "precision"), [("linnos", "int32"), ("heimdall", "int8")])
def test_quantize_reaches_the_networks(tmp_path, policy, precision):
    api.write_trace(stalling_drive(600), tmp_path / "t.parquet")
    keys = [f"trace={tmp_path}/t.parquet", f"predict.policies=[{policy}]", f"quantize={precision}"]
    model = first_saved_model("linnos_predict", tmp_path, *keys, model_name=policy)
    assert model.precision == precision


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.hidden=[7]"],
        ["init=m.safetensors"],
        ["predict.policies=[lakeml]", "model.max_epochs=2"],
        ["predict.policies=[lakeml]", "quantize=int32"],
        ["predict.label=knee", "predict.percentile=80"],
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, overrides):
    assert_refused("linnos_predict", tmp_path, *overrides)


def test_a_trace_without_latencies_is_sent_to_the_closed_loop(tmp_path):
    api.write_trace(stalling_drive().drop(columns="latency_ns"), tmp_path / "t.parquet")
    with pytest.raises(LakemlError, match=r"t\.parquet: has no latencies.*experiment=linnos trace"):
        run_experiment("linnos_predict", tmp_path, f"trace={tmp_path}/t.parquet")


def test_a_text_file_is_sent_to_the_importer(tmp_path):
    (path := tmp_path / "t.trace").write_text("0.000,114,1,4096,7356416,0.172,4096\n")
    with pytest.raises(LakemlError, match="lakeml import FILE"):
        api.dataset(path, "linnos")


@pytest.mark.skipif(not SHARED.exists(), reason="the public data is not beside the checkout")
@pytest.mark.parametrize(
    ("name", "reference"),
    [("most_size_thpt.222", 0.841), ("rw_60_40.490", 0.741), ("rw_65_35.211", 0.698)],
)
def test_an_untuned_blend_reaches_gradient_boosting_on_flashnet(name, reference):
    columns = [
        "recorded",
        "latency_ns",
        "is_read",
        "size_bytes",
        "offset_bytes",
        "submit_ns",
        "done",
    ]
    trace = pd.read_csv(SHARED / f"io-latency/flashnet/{name}.trace", names=columns)
    trace[["latency_ns", "submit_ns"]] = (trace[["latency_ns", "submit_ns"]] * [1e3, 1e6]).round()
    reads = reads_of(trace.assign(device="0"))
    data = predictors.split(reads, "lakeml")
    x, latency = data.train.x, reads.latency_ns[data.train.x.index]
    forest = blend.BLENDS[0].fit(x.to_numpy(float), data.train.y, latency.to_numpy(), 0)
    model = predictors.quantize_classifier(forest, x)
    assert predictors.score_classifier(model, data.test)["roc_auc"] >= reference
    assert fits_a_mirrors_slot(model)
