from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from torch import nn

import lakeml as api
from lakeml import LakemlError
from lakeml.live import adapt_report, versions
from lakeml.live.learner import AdaptConfig, Learner
from lakeml.live.retraining import Labels, captured_dataset
from support import refusal


def fresh_model(head=None):
    return api.quantize(nn.Linear(8, 1), np.eye(8), head=head)


class Bench:
    """A learner whose slot and training are played by the test."""

    def __init__(self, kept, head=None, metric=None):
        self.kept, self.serving, self.trial, self.taught = kept, fresh_model(head), None, []
        options = AdaptConfig(patience=2, metric=metric)
        self.learner = Learner(self, kept, self.serving, options, self.retrain)

    def try_out(self, model):
        self.trial = model

    def promote(self, model):
        self.serving, self.trial = model, None

    def retrain(self, rows, init):
        assert init.id == self.serving.id
        if rows.quality.max() == 0:
            raise LakemlError("one class")
        self.taught.append(rows.quality.tolist())
        return fresh_model(init.head)

    def events(self, *qualities, trial=None):
        def counters(quality):
            return SimpleNamespace(scored=500, **{self.learner.metric: quality})

        return [
            self.learner.observe(
                0, "=w", counters(quality), counters(trial), pd.DataFrame({"quality": [quality]})
            ).event
            for quality in qualities
        ]


@pytest.fixture
def bench(tmp_path):
    with versions.opened(tmp_path) as kept:
        yield Bench(kept)


def test_a_lasting_drop_brings_a_candidate_that_must_win_its_trial(bench, tmp_path):
    first = bench.serving
    assert not any(bench.events(0.95, 0.95, 0.6, 0.94, 0.6, 0.95))
    assert bench.events(0.7, 0.6) == ["", "retrained"] and bench.taught == [[0.7, 0.6]]
    candidate = bench.trial
    assert bench.events(0.6, trial=0.9) == [""]
    assert api.load_model(bench.kept.serving).id == bench.serving.id == first.id
    assert bench.events(0.6, trial=0.9) == ["promoted"]
    assert api.load_model(bench.kept.serving).id == bench.serving.id == candidate.id
    assert [api.load_model(bench.kept.path(n)).id for n in (1, 2)] == [first.id, candidate.id]

    assert not any(bench.events(0.88, 0.88, 0.88))
    page = adapt_report.save(bench.kept, "s", "balanced_accuracy", "simulated").read_text()
    assert "was 0.600 at its lowest, and ended at 0.880" in page and "data:image/png" in page
    assert set(pd.read_csv(tmp_path / "history.csv").workload) == {"'=w"}


def test_a_losing_candidate_is_kept_but_never_serves_and_the_next_waits_longer(bench):
    first = bench.serving
    bench.events(0.9, 0.9, 0.6, 0.6)
    assert bench.events(0.6, 0.6, trial=0.605) == ["", "rejected"]
    assert bench.serving is first and not bench.trial and bench.kept.path(2).exists()
    assert bench.events(*[0.6] * 4) == ["", "", "", "retrained"]


def test_rows_that_cannot_be_learned_from_only_postpone(bench):
    assert bench.events(0.9, 0.9, 0, 0)[-1] == "postponed" and not bench.trial
    assert bench.events(0.5, 0.5) == ["", "retrained"]


def test_a_rollback_is_followed_and_a_strangers_push_is_not(bench):
    first = bench.serving
    bench.events(0.9, 0.9, 0.6, 0.6, 0.6, 0.6, trial=0.9)
    bench.learner.follow(first.id)
    assert api.load_model(bench.kept.serving).id == first.id
    with pytest.raises(LakemlError, match="pushed meanwhile"):
        bench.learner.follow("0123456789ab")


def test_a_regression_is_judged_by_r2_which_may_be_negative(tmp_path):
    bench = Bench(versions.Versions(tmp_path), "regression")
    assert bench.learner.metric == "r2"
    assert bench.events(-0.2, -0.2, -0.22, -3, -3) == ["", "", "", "", "retrained"]
    # A candidate that was never scored must not count as 0, which would beat the serving model.
    assert bench.events(-3, -3, trial=None) == ["", "rejected"]
    assert bench.events(*[-3] * 4)[-1] == "retrained"
    assert bench.events(-3, -3, trial=-0.5) == ["", "promoted"]
    assert (
        "-3.000 at its lowest" in adapt_report.save(bench.kept, "s", "r2", "simulated").read_text()
    )


def test_an_error_must_fall_by_a_share_of_itself(tmp_path):
    bench = Bench(versions.Versions(tmp_path), "regression", "mae")
    assert not any(bench.events(2000, 2000, 1000, 1000, 1040, 1040))
    assert bench.events(1500, 1500) == ["", "retrained"]
    assert bench.events(1500, 1500, trial=1495) == ["", "rejected"]
    assert bench.events(*[1500] * 4)[-1] == "retrained"
    assert bench.events(1500, 1500, trial=1100) == ["", "promoted"]
    page = adapt_report.save(bench.kept, "s", "mae", "simulated").read_text()
    assert "2000.000 at its highest" in page
    with pytest.raises(LakemlError, match="choose balanced_accuracy or agreement"):
        Bench(bench.kept, metric="mae")


@pytest.mark.parametrize("deadline_ns", [0, 50])
def test_no_captured_training_label_looks_into_the_validation_rows(deadline_ns):
    times, waits = np.arange(1000), np.random.default_rng(0).integers(1, 51, 1000)
    rows = pd.DataFrame(
        {"ts_ns": times, "label_ns": times + waits, "label": waits / 2, "scored": 1}
    )
    rows = rows.assign(began=rows.ts_ns, known=rows.label_ns).sort_values("label_ns")
    model = api.quantize(nn.Linear(2, 1), rows[["began", "known"]], head="regression")
    data = captured_dataset(rows, Labels(is_later=True, deadline_ns=deadline_ns), model)
    assert data.is_regression and 700 < len(data.train) < 790
    assert data.train.x.known.max() < data.validation.x.began.min()
    assert (data.train.y == (data.train.x.known - data.train.x.began) / 2).all()
    with pytest.raises(LakemlError, match="before the validation rows began"):
        captured_dataset(rows.assign(label_ns=rows.label_ns + 900), Labels(is_later=True), model)


def test_what_adapt_cannot_do_is_said_before_any_guest_boots(bench, tmp_path):
    assert "another `lakeml adapt` is using it" in refusal("adapt", f"out={tmp_path}")
    assert "add init=" in refusal("adapt", f"out={tmp_path}/new")
    assert "adapt.drop must be" in refusal("adapt", f"out={tmp_path}/new", "adapt.drop=5")
