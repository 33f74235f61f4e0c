"""The tasks on a log of decisions, and off-policy estimates, on logs whose truth is known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from simulated_logs import CASES, best_action, coverage, simulated_log, true_reward

import lakeml
from lakeml import lab
from lakeml.config import loading
from lakeml.data.trace import write_trace
from lakeml.errors import LakemlError
from lakeml.live.adapt_bandit import challenge
from lakeml.models import training
from lakeml.models.estimate_table import format_estimates
from support import lakeml as command


@pytest.fixture(scope="module")
def config():
    return loading.compose(["task=bandit"])


def fit(config, log, kind="tree", **keys):
    data = lakeml.dataset(log, "bandit", **keys)
    return training.train(data, replace(config.model, kind=kind), config.quantize, 0)


@pytest.mark.parametrize("kind", ["network", "tree", "forest"])
def test_a_policy_from_400_rows_gains_most_of_what_there_is_to_gain(config, kind):
    model = fit(config, simulated_log(0, 400), kind)
    fixed = max(map(true_reward, range(3)))
    assert true_reward(model.predict) - fixed > 0.6 * (true_reward(best_action) - fixed)
    assert model.provenance["slot"]["name"] == "pick"
    assert model.provenance["validation"]["score"] == model.provenance["validation"]["reward"]
    json.dumps(model.provenance, allow_nan=False)


@pytest.mark.parametrize("case", ["rare exploration", "overlapping rewards", "links"])
def test_the_intervals_cover_the_truth(case):
    # At a true rate of 95%, fewer than 51 of 60 happens once in 1,400 runs.
    rates = coverage(*CASES[case], logs=60)
    assert min(rates["reward"], rates["gain"]) >= 0.85
    assert rates["bounded"] > 0.9


def test_the_estimate_is_right_although_the_reward_model_cannot_be():
    log = simulated_log(1, 20_000, exploration=0.3)
    data = lakeml.dataset(log.assign(useless=0), "bandit", features=["useless"], test_share=0.8)
    table = lab.off_policy(data, {"best": best_action(log.loc[data.test.x.index])})
    assert table.low["best"] < true_reward(best_action) < table.high["best"]
    assert table.gain_low["best"] > 0
    assert list(table.index) == ["best", "logged", "usual", "always 0", "always 1", "always 2"]


def test_an_action_that_the_test_rows_lack_has_no_bounds():
    log = simulated_log(0, 400)
    log.loc[(log.index >= 300) & (log.action == 2), "action"] = 1
    table = lab.off_policy(lakeml.dataset(log, "bandit"), {})
    assert table.high["always 2"] == table.gain_high["always 2"] == np.inf


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda log: log[log.action != 2], {}, "action 2 was never tried"),
        (lambda log: log.assign(probability=1.0), {}, "without exploration"),
        (lambda log: log.assign(probability=0.0), {}, "above 0"),
        (lambda log: log.assign(outcome=np.nan), {}, "no decision has a reward"),
        (lambda log: log.assign(action=0.5), {}, "whole number"),
        (lambda log: log.drop(columns="action"), {}, "no column 'action'"),
        (lambda log: log[:0], {}, "holds no decisions"),
        (lambda log: log, {"features": ["loss", "outcome"]}, "not known when the slot decides"),
        (lambda log: log, {"bandit": False}, "use task=bandit"),
        (lambda log: log, {"missing_reward": "none"}, "a number, low or drop"),
        (lambda log: log, {"group": "usual_action"}, "3 different values"),
        (lambda log: log, {"split": "loss"}, "each of train, validation, test"),
    ],
)
def test_an_unusable_log_is_refused(change, keys, message):
    with pytest.raises(LakemlError, match=message):
        lakeml.dataset(change(simulated_log(0, 400)), "bandit", **keys)


def test_decisions_without_exploration_are_left_out():
    log = simulated_log(0, 400)
    log.loc[:99, ["action", "probability"]] = 0, 1.0
    data = lakeml.dataset(log, "bandit")
    assert data.train.x.index.min() == 100
    assert "100 decisions were made without exploration" in data.caveats[0]


def test_an_action_gains_nothing_from_losing_its_bad_rewards():
    log = simulated_log(0, 2000)
    is_lost = (log.action == 1) & (log.outcome < 400) & (log.index < 1990)
    log = log.assign(outcome=log.outcome.mask(is_lost), label_ns=log.label_ns.mask(is_lost))

    def estimates(**keys):
        return lab.off_policy(lakeml.dataset(log, "bandit", **keys), {})

    assert f"{is_lost.sum()} of action 1" in estimates().attrs["caveats"][0]
    assert estimates(missing_reward=0).reward["always 1"] < estimates().reward["always 1"]
    assert estimates().reward["always 1"] < true_reward(1)
    assert estimates(missing_reward="drop").reward["always 1"] > true_reward(1)


def test_the_decisions_at_the_end_wait_for_their_rewards():
    log = simulated_log(0, 1000, noise="overlapping")
    is_open = log.label_ns > log.ts_ns.max()
    log = log.assign(outcome=log.outcome.mask(is_open), label_ns=log.label_ns.mask(is_open))
    data = lakeml.dataset(log, "bandit")
    assert len(data.caveats) == 1 and "The last 20 decisions" in data.caveats[0]
    assert data.validation.feedback.label_ns.max() < data.test.feedback.ts_ns.min()


def test_groups_stay_whole_and_splits_can_be_given():
    log = simulated_log(0, 400, links=20)
    log["link"] = "link " + log.link.astype(str)
    data = lakeml.dataset(log, "bandit", group="link")
    links = [{*split.feedback.group} for split in (data.train, data.validation, data.test)]
    assert sum(map(len, links)) == 20
    assert lab.off_policy(data, {}).attrs["clusters"] == len(links[2])
    log["part"] = np.resize(["test", "train", "validation", "train"], 400)
    assert [*lakeml.dataset(log, "bandit", split="part").test.x.index] == [*range(0, 400, 4)]
    with pytest.raises(LakemlError, match="in two splits"):
        lakeml.dataset(log, "bandit", split="part", group="link")


@pytest.mark.parametrize("task", ["decisions", "probe"])
@pytest.mark.parametrize(("outcome", "classes"), [("class", 2), ("number", 0)])
def test_labels_are_learned_as_the_slot_declares_them(task, outcome, classes):
    log = simulated_log(0, 400, noise="overlapping")
    log["outcome"] = (log.loss > 50).astype(int)
    log.attrs["decisions"]["outcome"] = outcome
    data = lakeml.dataset(log, task)
    assert (data.classes, data.features) == (classes, ["rtt_us", "loss"])
    assert log.label_ns[data.train.x.index].max() < log.ts_ns[data.validation.x.index].min()
    with pytest.raises(LakemlError, match="use task=decisions"):
        lakeml.dataset(log, "bandit")


def test_only_a_better_candidate_has_a_gain(config):
    log = simulated_log(0, 2000)
    good, poor = fit(config, log), fit(config, log.assign(outcome=-log.outcome))
    later = simulated_log(1, 1000)
    assert challenge(config, later, 1000, poor)[1].gain_low > 0
    assert not challenge(config, later, 1000, good)[1].gain_low > 0


def test_train_evaluate_and_push_show_the_estimates(tmp_path):
    log, model = tmp_path / "log.parquet", tmp_path / "m.safetensors"
    write_trace(simulated_log(0, 400), log)
    trained = command("train", "task=bandit", "model.kind=tree", f"trace={log}", f"out={model}")
    table = format_estimates(lakeml.load_model(model).provenance["off_policy"])
    assert "always 2" in table and table in trained.stdout
    assert table in command("evaluate", model, log, "--out", tmp_path / "run").stdout
    assert "gain_low" in {*pd.read_csv(tmp_path / "run/results.csv").metric}
    assert table in command("push", model, "--slot", "pick", "--target", "none").stderr
