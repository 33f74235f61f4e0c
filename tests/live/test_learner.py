from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from torch import nn

import lakeml as api
from lakeml import LakemlError
from lakeml.live import adapt_report, versions
from lakeml.live.learner import AdaptConfig, Learner
from support import refusal


def fresh_model():
    return api.quantize(nn.Linear(8, 1), np.eye(8))


class Bench:
    """A learner whose slot and training are played by the test."""

    def __init__(self, kept):
        self.kept, self.serving, self.trial, self.taught = kept, fresh_model(), None, []
        self.learner = Learner(self, kept, self.serving, AdaptConfig(patience=2), self.retrain)

    def try_out(self, model):
        self.trial = model

    def promote(self, model):
        self.serving, self.trial = model, None

    def retrain(self, rows, init):
        assert init.id == self.serving.id
        if rows.quality.max() == 0:
            raise LakemlError("one class")
        self.taught.append(rows.quality.tolist())
        return fresh_model()

    def events(self, *qualities, trial=None):
        def counters(quality):
            return SimpleNamespace(scored=500, balanced_accuracy=quality)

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


def test_what_adapt_cannot_do_is_said_before_any_guest_boots(bench, tmp_path):
    assert "another `lakeml adapt` is using it" in refusal("adapt", f"out={tmp_path}")
    assert "add init=" in refusal("adapt", f"out={tmp_path}/new")
    assert "adapt.drop must be" in refusal("adapt", f"out={tmp_path}/new", "adapt.drop=5")
