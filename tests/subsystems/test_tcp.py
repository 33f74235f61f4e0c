"""The experiment `tcp` without a kernel: its reward, links, rules, scores and report."""

import ctypes
import math
import re
import subprocess
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml import LakemlError, dataset, lab, read_results
from lakeml.config import loading
from lakeml.experiments import tcp
from lakeml.subsystems.tcp import testbed
from lakeml.subsystems.tcp.params import ALGORITHMS, TcpConfig
from lakeml.subsystems.tcp.policies import FEATURES, FIXED, PROGRAM, best_rule
from lakeml.subsystems.tcp.scores import add_live, with_hindsight

SMALL = ["seeds=1", "tcp.training_links=144", "tcp.test_links=24"]


def defaults():
    return loading.section(loading.compose(["experiment=tcp"]), "tcp", TcpConfig)


def test_the_programs_reward_is_the_documented_formula(tmp_path):
    source = f"""#include <linux/types.h>
        #include "{PROGRAM.with_name("reward.bpf.h")}"
        int of(int goodput, int mean, int least, int lost)
        {{ return reward(goodput, mean, least, lost); }}"""
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "reward.so"]
    subprocess.run(command, input=source, text=True, check=True)
    reward = ctypes.CDLL(tmp_path / "reward.so").of
    random = np.random.default_rng(0)
    for goodput, *rtts in (2 ** random.uniform(0, 30, (500, 3))).astype(int).tolist():
        lost = int(random.integers(1000))
        expected = 1000 * (math.log2(goodput) - math.log2(max(rtts) / min(rtts)) / 2) - 5 * lost
        assert reward(goodput, max(rtts), min(rtts), lost) == pytest.approx(expected, abs=2.5)
    assert reward(0, 10, 20, 0) == 0


def test_python_and_the_program_agree_on_the_actions_and_the_features():
    source = PROGRAM.read_text()
    assert ", ".join(f'"{name}"' for name in ALGORITHMS) in source
    declared = re.search(r"LAKEML_SLOT\(\w+,\s*\((.*?)\)", source, re.S)[1]
    assert re.findall(r"\w+", declared) == [*FEATURES, "peer"]
    assert loading.compose(["experiment=tcp"]).task.features == list(FEATURES)


def test_the_test_links_are_new_and_do_not_depend_on_the_training_links():
    config = defaults()
    training, test = config.draw_links(0)
    assert not {*training} & {*test}
    assert all(0.5 <= link.rate_mbit <= 4 and link.buffer_packets >= 4 for link in training)
    assert 0.4 < np.mean([link.loss_percent > 0 for link in training]) < 0.6
    config.training_links = 10
    assert config.draw_links(0)[1] == test != config.draw_links(1)[1]


def made_up_connections(_testbed, batch, policy, exploration=0):
    """Stand in for the kernel: bbr is best above 500 of one feature, and vegas below."""
    random = np.random.default_rng(batch.start + 1000 * bool(exploration))
    count = 4 * len(batch)
    rows = pd.DataFrame(random.integers(1000, size=(count, len(FEATURES))), columns=FEATURES)
    action = random.integers(5, size=count) if exploration else policy.predict(rows)
    best = np.where(rows.least_loss_permille > 500, 1, 2)
    rows = rows.assign(
        ts_ns=4 * batch.start + np.arange(count),
        link=np.repeat(batch, 4),
        connection=np.arange(count) % 4,
        action=action,
        probability=0.2 if exploration else 1.0,
        outcome=9000 + 1000 * (action == best) + random.normal(0, 100, count),
        **dict.fromkeys(["goodput", "queueing_delay", "retransmitted", "control_utilization"], 0.5),
    )
    rows.attrs = {"decisions": {"outcome": "reward", "actions": 5}}
    return rows


@pytest.fixture
def without_a_kernel(monkeypatch):
    kernel = mock.Mock(machine=SimpleNamespace(source="simulated"))
    bed = testbed.Testbed(kernel, defaults(), mock.Mock(), "")
    monkeypatch.setattr(lab.Run, "required_kernel", lambda run: nullcontext(kernel))
    monkeypatch.setattr(lab, "check_bpf_policy", mock.Mock())
    monkeypatch.setattr(tcp, "open_testbed", lambda *_: nullcontext(bed))
    monkeypatch.setattr(tcp, "connect", made_up_connections)


def test_the_experiment_finds_a_known_best_choice_and_reports_it(without_a_kernel, tmp_path):
    run_experiment("tcp", tmp_path, *SMALL)
    results = read_results(tmp_path).set_index(["metric", "policy"])
    assert {*results.loc["reward"].index} == {*ALGORITHMS, "best-rule", "lakeml", "hindsight"}
    assert (results.loc["reward"].n == 24).all()
    assert (results.loc["lakeml_difference"].low[list(ALGORITHMS)] > 0).all()
    assert results.value["estimated_lakeml_difference", "cubic"] == pytest.approx(1, abs=0.2)
    html = (tmp_path / "report.html").read_text()
    assert "higher reward than every fixed algorithm" in html and "carried only 50%" in html
    assert "vegas if least_loss_permille is at most" in html


def test_the_model_keys_apply(without_a_kernel, tmp_path):
    assert_model_keys_apply("tcp", tmp_path, *SMALL, "model=bandit", "model.max_epochs=2")


def test_the_best_rule_is_a_fixed_algorithm_where_one_always_wins():
    log = made_up_connections(None, range(100), None, exploration=1)
    log["outcome"] = 1000.0 * (log.action == 3)
    task = loading.compose(["experiment=tcp"]).task
    assert best_rule(dataset(tcp.with_advantage(log), task), 0) == FIXED["westwood"]


def test_hindsight_gains_from_real_differences_and_not_from_luck():
    logs = [made_up_connections(None, range(300), rule) for rule in FIXED.values()]
    rows = pd.concat(log.assign(policy=name) for name, log in zip(FIXED, logs, strict=True))
    rows = rows.reset_index(drop=True)
    rows["outcome"] = np.random.default_rng(0).normal(size=len(rows))
    assert abs(with_hindsight(rows).query("policy == 'hindsight'").outcome.mean()) < 0.1
    rows["outcome"] += 10 * (rows.action == rows.link % 5)
    assert with_hindsight(rows).query("policy == 'hindsight'").outcome.mean() > 9.9


def test_a_lead_is_paired_by_link():
    rows = made_up_connections(None, range(10), FIXED["cubic"])
    rows["outcome"] = 1000 * rows.link
    ahead = rows.assign(policy="lakeml", outcome=rows.outcome + 250)[::-1]
    results = lab.Results("tcp")
    add_live(results, pd.concat([rows.assign(policy="cubic"), ahead]), "simulated")
    assert results.values("links", "cubic", "lakeml_difference") == [0.25] * 10


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("target=none", "needs a kernel"),
        ("tcp.links.rate_mbit=[4,1]", r"tcp.links.rate_mbit must be \[LOW,HIGH\]"),
        ("tcp.exploration=0", "tcp.exploration"),
        ("tcp.training_links=20", "tcp.training_links times tcp.connections"),
        ("tcp.parallel=200", "tcp.parallel"),
        ("task.features=[peer]", "task.features must be some of"),
    ],
)
def test_bad_input_is_refused_before_a_guest_boots(tmp_path, override, message):
    with pytest.raises(LakemlError, match=message):
        run_experiment("tcp", tmp_path, override)
    assert_refused("tcp", tmp_path, "workload=zstd")
