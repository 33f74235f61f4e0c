"""Which label a hook scores a model against, and which conditions the model carries."""

from dataclasses import replace

import pytest
from sklearn.linear_model import LinearRegression

import lakeml as api
from lakeml import LakemlError
from lakeml.config import loading
from lakeml.config.schema import ModelConfig, QuantizeConfig, TaskConfig
from lakeml.deploy.conditions import Conditions
from lakeml.deploy.probes import for_scoring, own_probe
from lakeml.kernel import abi
from lakeml.kernel.status import Counters
from lakeml.models.training import train

MIGRATION_COST = "/sys/kernel/debug/sched/migration_cost_ns"


def trained(trace, task):
    return train(
        api.dataset(trace, task), ModelConfig(hidden=[2], max_epochs=1), QuantizeConfig(), 0
    )


@pytest.fixture(scope="module")
def trace(trace_path):
    return api.read_trace(trace_path)


@pytest.mark.parametrize("column", ["is_odd", "label"])
def test_a_label_from_pandas_is_not_taken_for_the_probes(trace, column):
    task = TaskConfig("mine", ["delta_ns"], column)
    model = trained(trace.assign(**{column: trace.pid % 2}), task)
    with pytest.raises(LakemlError, match=f"predicts '{column}'"):
        for_scoring(own_probe(model), model)
    assert for_scoring(replace(own_probe(model), label="pid % 2"), model).label == "pid % 2"


def test_a_label_that_the_probe_knows_is_scored(trace, model):
    assert for_scoring(own_probe(model), model).label == "migration"
    idle = trained(trace, TaskConfig("mine", ["delta_ns"], "cpu_idle"))
    assert for_scoring(own_probe(idle), idle).label == "cpu_idle"


def test_a_regression_is_scored_and_a_label_from_python_code_is_not(trace, model):
    x = trace[["delta_hot"]].dropna()
    regression = api.quantize(LinearRegression().fit(x, 2.5 * x.delta_hot), x)
    assert for_scoring(own_probe(model), regression).label == "migration"
    with pytest.raises(LakemlError, match="lies in the future"):
        for_scoring(own_probe(model), trained(trace, "forced_later"))


def test_a_model_carries_the_settings_that_its_task_depends_on(trace, model):
    assert Conditions.of(model.provenance, "sched") == Conditions()
    decision = loading.load("task", "decision", TaskConfig)
    assert trained(trace, decision).provenance["settings"] == {MIGRATION_COST: "20000000"}


def test_a_model_file_sets_only_its_hooks_own_parameters():
    provenance = {"tiering": {"scan_ms": 50, "process": "sshd"}, "readahead": {"kib": [8]}}
    parameters = Conditions.of(provenance, "tiering").parameters
    assert parameters["/sys/module/lakeml_tiering/parameters/scan_ms"] == "50"
    placement = {"move_cost", "horizon", "headroom", "estimate_epochs"}
    assert {path.rpartition("/")[2] for path in parameters} == {"scan_ms", *placement}
    with pytest.raises(LakemlError, match="whole numbers"):
        Conditions.of({"tiering": {"scan_ms": "1; reboot"}}, "tiering")


def test_there_is_no_balanced_accuracy_over_some_of_the_classes():
    nothing = Counters.unpack(bytes(abi.COUNTERS.size))
    counted = replace(nothing, scored=10, labelled=[4, 6], matched=[4, 3])
    assert counted.balanced_accuracy == 0.75
    assert replace(counted, scored=20).balanced_accuracy is None
