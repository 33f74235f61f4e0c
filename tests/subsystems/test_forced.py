import numpy as np
import pandas as pd
import pytest

import lakeml as api
from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml import LakemlError, lab
from lakeml.config import loading
from lakeml.config.schema import TaskConfig
from lakeml.subsystems.sched import forced, policies, recordings, rules

IDENTIFIERS = {"pid", "ts_ns", "start_runtime_ns", "task_vruntime_ns", "src_cpu", "dst_cpu"}


def task(name):
    return loading.load("task", name, TaskConfig)


@pytest.fixture(scope="module")
def with_history(trace_path):
    history = loading.compose(["experiment=forced_migrations"]).sections["forced"]["history"]
    return recordings.read_pair(trace_path, None, task("forced_later"), history), history


def test_calls_lead_to_a_forced_move_only_of_their_task_route_and_migration_count():
    columns = ["pid", "src_cpu", "dst_cpu", "task_nr_migrations", "outcome", "later"]
    calls = [
        (7, 0, 1, 4, "refused_hot", 0),
        (7, 0, 1, 5, "refused_hot", 1),
        (8, 0, 1, 5, "refused_hot", 0),
        (7, 0, 2, 5, "refused_hot", 0),
        (7, 3, 1, 5, "refused_hot", 0),
        (7, 0, 1, 5, "refused_hard", 1),
        (7, 0, 1, 5, "forced", 1),
        (7, 0, 1, 5, "refused_hot", 0),
        (8, 0, 1, 5, "moved", 0),
    ]
    trace = pd.DataFrame(calls, columns=columns).assign(ts_ns=range(len(calls)))
    found = forced.labelled(trace.sample(frac=1, random_state=0))
    assert found.forced_later.tolist() == trace.later.tolist()
    assert found.index[found.forced_now == 1].tolist() == [6]

    trace.attrs["sample_rate"] = 0.5
    with pytest.raises(LakemlError, match="needs every call"):
        forced.derive(trace, task("forced_later"))


@pytest.mark.parametrize("name", forced.TASKS)
def test_only_the_thesiss_protocol_balances_shuffles_and_sees_identifiers(name, trace_path):
    pair = recordings.read_pair(trace_path, api.bundled_trace("sched-6.1"), task(name))
    honest = recordings.pooled_dataset([pair], task(name))
    assert not IDENTIFIERS & set(honest.features)
    assert len(honest.test) == len(pair.test)
    assert len(honest.train) + len(honest.validation) == len(pair.training)

    mixed = forced.shuffled(pair.training, task(name), 0)
    labels = [*mixed.train.y, *mixed.validation.y, *mixed.test.y]
    assert IDENTIFIERS & set(mixed.features) and 2 * sum(labels) == len(labels)


def test_without_a_second_run_no_training_label_tells_of_a_test_call(trace_path):
    pair = recordings.read_pair(trace_path, None, task("forced_later"))
    last = pair.training.groupby(["pid", "src_cpu", "dst_cpu", "task_nr_migrations"]).tail(1)
    assert (last.forced_later == last.forced_now).all()
    assert pair.training.ts_ns.max() <= pair.test.ts_ns.min()
    with pytest.raises(LakemlError, match="the training run itself"):
        recordings.read_pair(trace_path, trace_path, task("forced_later"))


def test_no_history_feature_reads_a_later_call_or_a_result(with_history, trace_path, tmp_path):
    pair, history = with_history
    trace = api.read_trace(trace_path).sort_values("ts_ns", kind="stable")[:3000]
    api.write_trace(trace.assign(outcome=trace.outcome.array[::-1]), path := tmp_path / "t.parquet")
    start = recordings.read_pair(path, None, task("forced_later"), history).training
    assert start[[*history]].equals(pair.training[[*history]][: len(start)])
    assert (start[[*history]].nunique() > 5).all()
    for name in ("outcome", "forced_later"):
        with pytest.raises(LakemlError, match=name):
            recordings.read_pair(path, None, task("forced_later"), {"past": f"pid.last({name})"})


def test_a_set_of_calls_with_too_few_forced_moves_is_left_out(with_history):
    pair, later = with_history[0], task("forced_later")
    calm = pair.training.assign(forced_later=0)
    stock = recordings.Pair("calm", calm, calm).with_suffix(recordings.STOCK)
    (hot,), every = recordings.sets_of_calls([pair], [stock], later)
    assert hot.name == "spin-sleep-hot" and every[0] is pair
    assert set(hot.test.outcome) == {"refused_hot"} and 0 < hot.test.forced_later.mean() < 1


def test_the_kernels_test_is_a_rule_for_its_own_decisions(data, with_history):
    assert (rules.mllb_rules(data)[rules.KERNELS_TEST](data.test.x) == data.test.y).mean() > 0.99
    assert not rules.mllb_rules(data.with_features(["src_len"]))

    pair = with_history[0]
    now = recordings.pooled_dataset([pair], task("forced_now"), with_history=False)
    test = rules.forced_rules(now, "forced_now", pair.training)[rules.KERNELS_TEST]
    judged = pair.test[pair.test.judged == 1]
    assert (test(judged) == judged.forced_now).mean() > 0.995 > 1 - judged.forced_now.mean()


@pytest.mark.parametrize("feature", ["src_rq_nr_running", "task_calls"])
def test_a_pushed_rule_decides_alike_and_keeps_only_a_history_that_it_needs(with_history, feature):
    hot, later = with_history[0].hot_refusals(), task("forced_later")
    data, plain = (recordings.pooled_dataset([hot], later, history) for history in (True, False))
    candidates = rules.forced_rules(data, later.label, hot.training)
    rule = next(rule for name, rule in candidates.items() if name.startswith(feature))
    model = rules.as_model(rule, data, plain)
    assert np.array_equal(model.predict(hot.test), rule(hot.test)) and 0 < rule(hot.test).mean() < 1
    assert bool(model.provenance["probe"]["history"]) == (feature == "task_calls")
    assert model.provenance["hook"] == {"scored": "outcome == 1"}


def test_a_lead_that_comes_from_one_burst_of_calls_is_not_shown():
    labels = np.arange(2000) % 2
    steady, burst = np.arange(2000) % 100 < 5, np.arange(2000) < 100
    assert policies.resampled_lead(steady * 1.0, labels) == pytest.approx((0.05, 0.05))
    assert policies.resampled_lead(burst * 1.0, labels)[0] == 0


def test_foreseeing_is_scored_on_hot_refusals_first_and_under_stock_settings(tmp_path):
    # The tuned traces stand in for stock ones, of which the bundled one has no forced move.
    (tmp_path / "traces/stock").mkdir(parents=True)
    for part, name in (("training", "sched-6.12"), ("test", "sched-6.1")):
        trace = api.read_trace(api.bundled_trace(name))
        for folder, rows in (("traces", trace[5000:7000]), ("traces/stock", trace[7000:9000])):
            api.write_trace(rows, tmp_path / folder / f"a-{part}.parquet")
    keys = ["task=forced_later", "target=none", "seeds=1", "model.max_epochs=1"]
    keys += [f"trace={tmp_path}"]
    results = run_experiment("forced_migrations", tmp_path, *keys, "quantize=int16").results
    names = ["spin-sleep-hot", "spin-sleep", "spin-sleep-stock-hot", "spin-sleep-stock"]
    assert results.workloads() == names
    for name in names:
        for policy in ("lakeml", "best-rule", "no-history", "best-rule-no-history"):
            assert results.values(name, policy, "balanced_accuracy")
        trivial = results.mean(name, "is-forced", "balanced_accuracy")
        assert trivial == 0.5 if name.endswith("-hot") else trivial > 0.55
    calls = results.mean("spin-sleep", "kernel", "hot_refusals")
    positives = results.mean("spin-sleep", "kernel", "hot_leading_to_forced")
    assert results.mean(names[0], "lakeml", "positive_share") == pytest.approx(positives / calls)
    model = api.load_model(tmp_path / "model.safetensors")
    assert "task_calls" in model.features
    assert model.provenance["task_keys"]["where"] == "refused_hot"
    report = (tmp_path / "report.html").read_text()
    assert report.index("On spin-sleep-hot, ") < report.index("On all calls")
    assert "Under stock settings" in report and "too few" not in report


def test_the_experiment_reports_both_protocols_without_a_kernel(tmp_path):
    run_experiment("forced_migrations", tmp_path, "target=none", "seeds=1", "model.max_epochs=8")
    value = pd.read_csv(tmp_path / "results.csv").set_index(["policy", "metric"]).value
    for policy in ("lakeml", "tree", "lakeml-shuffled", "tree-shuffled"):
        assert value[policy, "balanced_accuracy"] > 0.9 and value[policy, "pr_auc"] > 0.3
    assert value[lab.BEST_RULE, "balanced_accuracy"] > 0.9
    assert value["lakeml", "positive_share"] == pytest.approx(value["kernel", "forced_rate"])
    assert value["lakeml-shuffled", "positive_share"] > 0.4 > value["kernel", "forced_rate"]
    assert pd.read_csv(tmp_path / "ranking.csv").attribute[0] == "sd_nr_balance_failed"
    assert "97.4% in the thesis" in (tmp_path / "report.html").read_text()


def test_the_model_keys_apply(tmp_path):
    assert_model_keys_apply("forced_migrations", tmp_path, "target=none", "model.max_epochs=1")


@pytest.mark.parametrize(
    "overrides",
    [
        "target=none forced.seconds=3",
        "forced.ab=false ab.rounds=3",
        "ab.model=other.safetensors",
        "workload=zstd forced.workloads=[sqlite]",
        "test_trace=alone.parquet",
        "task=forced_now forced.history=null",
    ],
)
def test_a_key_without_effect_is_refused(overrides, tmp_path):
    assert_refused("forced_migrations", tmp_path, *overrides.split())
