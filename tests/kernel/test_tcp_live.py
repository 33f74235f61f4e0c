"""The experiment `tcp` in a guest."""

import numpy as np
import pytest

from lakeml import dataset, lab, read_results
from lakeml.config import loading
from lakeml.experiments import tcp
from lakeml.subsystems.tcp.params import ALGORITHMS, TcpConfig
from lakeml.subsystems.tcp.policies import Rule
from lakeml.subsystems.tcp.testbed import joined
from support import lakeml, until

SHORT = [
    *("experiment=tcp", "seeds=1", "tcp.training_links=30"),
    *("tcp.test_links=4", "tcp.parallel=30", "tcp.send_seconds=0.7", "tcp.pause_seconds=0.2"),
    *("tcp.links.rate_mbit=[0.5,1]", "tcp.links.delay_ms=[20,60]", "tcp.links.lossy_share=0"),
]


@pytest.fixture(autouse=True)
def _with_kfuncs(guest):
    if guest.series == "6.1":
        pytest.skip("BPF policies need Linux 6.12")


@pytest.mark.slow
@pytest.mark.debug_too
@pytest.mark.live_on("latest")
@pytest.mark.one_kernel
def test_a_bandit_explores_learns_and_then_chooses_each_algorithm(kernel, tmp_path):
    run = lab.Run(loading.compose(SHORT), tmp_path)
    config = run.params("tcp", TcpConfig)
    links = config.draw_links(0)[0]
    # The CPU may be busy here, and no figure depends on its speed.
    connect = tcp.connect.__wrapped__
    with tcp.open_testbed(kernel, config) as testbed:
        (batch,) = testbed.batches(links)
        logs = []

        # On a slow CPU the queues grow, and the guard rightly ends a round's exploration early.
        def has_explored_enough():
            logs.append(connect(testbed, batch, tcp.FIXED["cubic"], exploration=1))
            return (joined(logs).probability < 1).sum() >= len(links) * config.connections

        until(has_explored_enough, seconds=900)
        log = joined(logs)
        model = lab.train(run, dataset(tcp.with_advantage(log), run.task), 0)
        rule = Rule(below=2, above=1, feature="earlier_connections", threshold=0)
        by_model, by_rule = (connect(testbed, range(4), policy) for policy in (model, rule))

    assert {*log.action} == {*range(len(ALGORITHMS))}
    assert (log.earlier_connections == log.connection).all()
    assert (log.handshake_rtt_us >= [900 * links[link].delay_ms for link in log.link]).all()
    # What the program remembers of a connection is what its sender has read from the socket.
    seen = log.groupby("link").goodput.shift()[log.connection > 0]
    assert np.median(log.last_goodput_kbit[seen.index] / seen) == pytest.approx(1, abs=0.1)
    assert (by_model.prediction == model.predict(by_model)).all()
    assert (by_model.action == by_model.prediction).any()
    assert (by_rule.action == rule.predict(by_rule)).all()
    assert not kernel.slots.find(tcp.SLOT)


@pytest.mark.slow
@pytest.mark.one_kernel
def test_the_whole_experiment_scores_every_policy(guest, tmp_path):
    lakeml("run", *SHORT, f"guest.kernel={guest.series}", "hydra.run.dir=run", cwd=tmp_path)
    rewards = read_results(tmp_path / "run").query("metric == 'reward'")
    assert {*rewards.policy} == {*ALGORITHMS, "best-rule", "lakeml", "hindsight"}
    assert (rewards.n == 4).all()
