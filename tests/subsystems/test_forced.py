import pandas as pd
import pytest

import lakeml as api
from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml import LakemlError
from lakeml.config import loading
from lakeml.config.schema import TaskConfig
from lakeml.subsystems.sched import forced, recordings

IDENTIFIERS = {"pid", "ts_ns", "start_runtime_ns", "task_vruntime_ns", "src_cpu", "dst_cpu"}


def task(name):
    return loading.load("task", name, TaskConfig)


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


def test_the_experiment_reports_both_protocols_without_a_kernel(tmp_path):
    run_experiment("forced_migrations", tmp_path, "target=none", "seeds=1", "model.max_epochs=8")
    value = pd.read_csv(tmp_path / "results.csv").set_index(["policy", "metric"]).value
    for policy in ("lakeml", "tree", "lakeml-shuffled", "tree-shuffled"):
        assert value[policy, "balanced_accuracy"] > 0.9 and value[policy, "pr_auc"] > 0.3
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
    ],
)
def test_a_key_without_effect_is_refused(overrides, tmp_path):
    assert_refused("forced_migrations", tmp_path, *overrides.split())
