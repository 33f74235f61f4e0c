"""Which probe a live model of events gets, whether it may enforce, and how its scores are shown."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
from sklearn.tree import DecisionTreeRegressor

from lakeml import LakemlError
from lakeml.cli.top import Screen
from lakeml.config import loading
from lakeml.config.schema import ProbeConfig
from lakeml.deploy.probes import choose_probe, for_scoring, for_slot, redefined_fields
from lakeml.kernel import abi
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.kernel.status import Counters, SlotStatus
from lakeml.lab import hooks
from lakeml.live.shadow import summary
from lakeml.report.results import Results
from support import above, refusal

NOTHING = Counters.unpack(bytes(abi.COUNTERS.size))
# The labels 1 and 3, each predicted with an error of 0.5.
REGRESSED = replace(
    NOTHING,
    **dict.fromkeys(("calls", "decisions", "scored", "regressed"), 2),
    absolute_errors=1000,
    squared_errors=500_000,
    labels=4000,
    squared_labels=10_000_000,
    evicted=6,
)


@pytest.fixture(scope="module")
def burst():
    return loading.load("probe", "run_burst", ProbeConfig)


def model_of(probe, feature="away_ns", learned="label"):
    model = above(feature, 5)
    model.provenance.update(HookDefinition(probe).to_provenance(), task_keys={"label": learned})
    return model


def test_a_model_of_events_is_scored_on_what_it_has_learned(burst):
    assert for_scoring(burst, model_of(burst)) == burst
    assert for_scoring(burst, model_of(burst, learned="priority")).label == "priority"
    with pytest.raises(LakemlError, match="predicts 'blocked'"):
        for_scoring(burst, model_of(burst, learned="blocked"))


def test_a_probe_without_a_label_scores_only_its_own_fields(burst):
    bare = replace(burst, label="")
    assert for_scoring(bare, model_of(bare, learned="priority")).label == "priority"
    with pytest.raises(LakemlError, match="predicts 'label'"):
        for_scoring(bare, model_of(bare))
    with pytest.raises(LakemlError, match="has no label"):
        for_scoring(bare, above("away_ns", 5))


@pytest.mark.parametrize(
    ("keys", "decides"),
    [
        ({"label": "moved"}, True),
        ({"label": "ret != 0", "history": {"asked": "pid.count()"}}, True),
        ({"label": ""}, False),
        ({"label": "pid % 2"}, False),
        ({"label": "duration_ns > 900"}, False),
        ({"label": "pid.next(moved)"}, False),
        ({"label": "pid.within(1ms)"}, False),
        ({"label": "pid.within(1ms)", "label_decides": True}, True),
    ],
)
def test_the_balancer_enforces_only_its_own_decision_unless_told_otherwise(keys, decides):
    probe = ProbeConfig("mine", "can_migrate_task", {"pid": "p.pid"}, {"moved": "ret"}, **keys)
    assert for_slot(probe, "sched").watch_only != decides
    assert not for_slot(probe, "mine").watch_only


def test_the_bundled_probe_still_decides():
    assert not for_slot(loading.load("probe", "sched", ProbeConfig), "sched").watch_only


def test_a_model_of_events_never_borrows_the_fields_of_another_hook(burst):
    status = SlotStatus("other", 1, function="vfs_read", fields=9)
    kernel = SimpleNamespace(slots=SimpleNamespace(find=lambda slot: status))
    assert choose_probe(kernel, "other", model_of(burst)).points == burst.points
    assert choose_probe(kernel, "other", above("away_ns", 5)) is None


def test_a_feature_that_another_probe_defines_differently_is_found(burst):
    changed = replace(burst, history=burst.history | {"_run_ns": "pid.since()"})
    assert redefined_fields(changed, model_of(burst, "run_ns_2")) == ["_run_ns"]
    assert not redefined_fields(changed, model_of(burst, "away_ns"))


def test_a_regression_shows_its_errors_in_place_of_agreement(burst):
    cells = summary(REGRESSED, burst)
    assert (cells["mae"], cells["r2"], cells["evicted"]) == ("0.500", "0.7500", "6")
    assert not {"agreement", "balanced_accuracy"} & cells.keys()
    slot = SlotStatus("s", 1, "abc", 1, mode="shadow", counters=NOTHING)
    frame = Screen([slot], now=0).next([replace(slot, counters=REGRESSED)], now=2)
    row = dict(zip(*map(str.split, frame.splitlines()), strict=True))
    assert (row["mae"], row["r2"], row["evicted/s"]) == ("0.500", "0.7500", "3")
    assert not {"agreement", "no_room/s"} & row.keys()


def test_an_experiments_live_results_keep_the_source_of_their_workload(burst, monkeypatch):
    prepared = mock.MagicMock()
    prepared.return_value.__enter__.return_value = None, "virtualized"
    monkeypatch.setattr(hooks, "prepare_workload", prepared)
    monkeypatch.setattr(hooks, "probe_and_tuning", lambda *_: (burst, None))
    monkeypatch.setattr(hooks, "run_in_shadow", lambda *_: REGRESSED)
    monkeypatch.setattr(hooks, "run_enforcing", lambda *_: SlotStatus("s", 1, counters=NOTHING))
    run = SimpleNamespace(config=None, workload=SimpleNamespace(name="w"), results=Results("e"))
    for step in (hooks.shadow, hooks.enforce):
        step(run, None, above("away_ns", 5, DecisionTreeRegressor))
    frame = run.results.frame().set_index("metric")
    assert frame.value.to_dict() == {
        "live_mae": 0.5,
        "live_r2": 0.75,
        "overridden": 0,
        "guard_trips": 0,
    }
    assert set(frame.source) == {"virtualized"}


def test_a_comparison_at_a_tracepoint_is_refused_before_any_guest_boots(burst, tmp_path):
    model_of(burst).save(path := tmp_path / "m.safetensors")
    keys = f"ab.model={path}", "workload=hackbench"
    assert "tracepoint sched:sched_switch" in refusal("run", "experiment=ab", *keys, cwd=tmp_path)
