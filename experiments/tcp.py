"""Can a bandit choose each connection's congestion control better than any fixed algorithm?"""

import random
from dataclasses import replace

import pandas as pd

from lakeml import Dataset, LakemlError, Model, dataset, lab, write_trace
from lakeml.subsystems.tcp.params import TcpConfig
from lakeml.subsystems.tcp.policies import FIXED, PROGRAM, SLOT, Rule, best_rule, check_features
from lakeml.subsystems.tcp.report import HEADLINE, page
from lakeml.subsystems.tcp.scores import add_estimates, add_live, with_hindsight
from lakeml.subsystems.tcp.testbed import Testbed, joined, open_testbed, repeated_if_overloaded


@repeated_if_overloaded
def connect(
    testbed: Testbed, batch: range, policy: Rule | Model, exploration: float = 0
) -> pd.DataFrame:
    """Make a batch's connections under one policy, and return a row for each of them."""
    # A rule runs as the program's fallback. A model runs in its slot, and falls back to cubic.
    rule, model = (policy, None) if isinstance(policy, Rule) else (FIXED["cubic"], policy)
    mode = "enforce" if model or exploration else "shadow"
    # Only exploration is guarded: a policy that is scored must make every decision itself.
    # The program is loaded afresh, so no policy profits from what another has seen of a peer.
    with (
        lab.bpf_policy(testbed.kernel, PROGRAM, defines=rule.defines) as program,
        lab.hook_session(
            testbed.kernel, SLOT, model, mode=mode, guard=bool(exploration), require_empty=not model
        ) as slot,
    ):
        if exploration:
            slot.explore(exploration)
        log = slot.record(testbed.traffic(batch))
        if slot.status().mode != mode:
            lab.note("The guard has tripped, so cubic ran the rest of these links' connections")
        if refused := program.read("refused"):
            raise LakemlError(f"the kernel refused {refused} connections' algorithm: see `dmesg`")
    return testbed.with_measurements(log, batch)


def score(testbed: Testbed, batch: range, policies: dict[str, Rule | Model]) -> list[pd.DataFrame]:
    """Run every policy on a batch, in a random order, as the machine's speed may drift."""
    order = random.Random(batch.start).sample(list(policies), len(policies))
    logs = {name: connect(testbed, batch, policies[name]) for name in order}
    return [logs[name].assign(policy=name) for name in policies]


def with_advantage(log: pd.DataFrame) -> pd.DataFrame:
    """Add each connection's reward less the mean reward of its link's other connections.

    Links differ far more than algorithms do. The other connections' rewards do not depend on this
    one's action, so subtracting them removes that noise and favours no action.
    """
    rewards = log.groupby("link").outcome
    of_others = (rewards.transform("sum") - log.outcome) / (rewards.transform("size") - 1)
    return log.assign(advantage=log.outcome - of_others)


def learn(run: lab.Run, data: Dataset) -> tuple[Rule, Model]:
    """Return the best rule, and the best of the seeds' models. No test row takes part."""
    for seed in run.seeds:
        lab.train(run, data, seed)
    return best_rule(data, run.config.seed), run.best_model()


def run(run: lab.Run) -> None:
    config = run.params("tcp", TcpConfig)
    check_features(run.task.features)
    training_links, test_links = config.draw_links(run.config.seed)
    trace = run.config.trace or run.folder / "trace.parquet"
    data = None
    if run.config.trace:
        run.refuse(
            "tcp.training_links", "tcp.exploration", because="trace= is the log to learn from"
        )
        data = dataset(trace, run.task)
    lab.check_bpf_policy(run.config, PROGRAM)

    with run.required_kernel() as kernel, open_testbed(kernel, config) as testbed:
        # Try random algorithms on the training links, under the default guard.
        if not data:
            batches = testbed.batches(training_links)
            logs = [
                connect(testbed, batch, FIXED["cubic"], config.exploration) for batch in batches
            ]
            write_trace(with_advantage(joined(logs)), trace)
            data = dataset(trace, run.task)

        # Learn from that log, and estimate what each policy would earn before any is enforced.
        rule, model = learn(run, data)
        policies: dict[str, Rule | Model] = {**FIXED, "best-rule": rule, "lakeml": model}
        leads = lab.off_policy(data, policies, run.config.seed, against="lakeml")
        uncentred = dataset(trace, replace(run.task, label="outcome"))
        rewards = lab.off_policy(uncentred, policies, run.config.seed)

        # Score every policy live, on links that training never saw.
        logs = []
        for batch in testbed.batches(test_links):
            logs += score(testbed, batch, policies)
            write_trace(joined(logs), run.folder / "scored.parquet")
        source = lab.source_of(kernel)

    connections = with_hindsight(joined(logs))
    add_live(run.results, connections, source)
    add_estimates(run.results, rewards.loc[list(policies)], leads, lab.source_of(data))
    run.results.name_best_rule("links", str(rule))
    lead = lab.lead(run.results, "reward", higher_is_better=True)
    run.finish(page(run.results, connections, rule, source), HEADLINE, leads=[lead])


if __name__ == "__main__":
    lab.main("tcp")
