from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import lakeml as api
from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml.data.text import Text
from lakeml.errors import LakemlError
from lakeml.subsystems.tiering import formats, lstms, policies, sol
from lakeml.subsystems.tiering.accesses import Accesses, load
from lakeml.subsystems.tiering.comparison import Lineup, Simulator
from lakeml.subsystems.tiering.learning import Learner, rule_model
from lakeml.subsystems.tiering.params import POLICIES, TiersConfig
from lakeml.subsystems.tiering.simulator import Tier, simulate
from lakeml.subsystems.tiering.tracker import FEATURES, Tracker
from support import SHARED, public


def frame(pages, **columns):
    return pd.DataFrame({"address": 4096 * np.array(pages, np.uint64) + 5, **columns})


def plain(pages, epochs, capacity, rule):
    """The simulator, in plain Python, as docs/papers/kleio.md describes it."""
    per_epoch, fast, last, average = len(pages) // epochs, set(), {}, Counter()
    hits, migrations = [], [0]
    for start in range(0, per_epoch * epochs, per_epoch):
        hits.append(0)
        for at, page in enumerate(pages[start : start + per_epoch], start):
            if page not in last and len(fast) < capacity:
                fast.add(page)
            hits[-1] += page in fast
            last[page] = at
        counts = Counter(pages[start : start + per_epoch])
        average = {page: 0.8 * average.get(page, 0) + 0.2 * counts[page] for page in last}
        scores = {
            policies.FirstTouch: {},
            policies.Lru: {page: at + 1 for page, at in last.items()},
            policies.History: counts,
            policies.MovingAverage: average,
        }[rule]
        wanted = fast | {page for page, score in scores.items() if score > 0}
        order = sorted(wanted, key=lambda page: (scores.get(page, 0), page in fast, last[page]))
        migrations.append(len(fast ^ set(order[-capacity:])))
        fast = set(order[-capacity:])
    return hits, migrations[:-1]


@given(
    st.lists(st.integers(0, 12) | st.integers(0, 2**52 - 1), min_size=40, max_size=300),
    st.integers(2, 4),
    st.integers(1, 9),
    st.sampled_from([policies.FirstTouch, policies.Lru, policies.History, policies.MovingAverage]),
)
def test_the_simulator_agrees_with_a_plain_one(pages, epochs, capacity, rule):
    used = pages[: len(pages) // epochs * epochs]
    assume(1 < len(set(used)) < len(used))
    (tier,) = simulate(load(frame(pages), epochs), rule(), [capacity])
    assert (tier.hits, tier.migrations) == plain(pages, epochs, capacity, rule)


def test_the_oracle_has_the_next_epochs_busiest_pages():
    pages = np.random.default_rng(0).zipf(1.3, 4000) % 5000
    accesses = load(frame(pages), 20)
    (tier,) = simulate(accesses, policies.Oracle(accesses), [7])
    best = [sum(n for _, n in Counter(part).most_common(7)) for part in pages.reshape(20, -1)]
    assert tier.hits[1:] == best[1:]


PUBLIC = {
    "ramulator/403.gcc.gz": (0.699, 0.676),
    "ramulator/435.gromacs.gz": (0.404, 0.397),
    "ramulator/447.dealII.gz": (0.606, 0.607),
    "ramulator/464.h264ref.gz": (0.164, 0.231),
    "ucsd/gzip.trace.gz": (0.334, 0.334),
    "ucsd/mcf.trace.gz": (0.073, 0.073),
}


@public
@pytest.mark.parametrize("name", PUBLIC)
def test_the_rules_match_the_reference_and_lakeml_beats_them(name):
    tables = formats.read(name.split("/")[0], Text(SHARED / "memory-traces" / name)).tables
    accesses = load(pd.concat(table.to_pandas() for table in tables), 200)
    options = TiersConfig(policies=["history", "moving-average", "lakeml"], fast_sweep=[])
    model = Learner.load().train(accesses.epochs(140), accesses.capacity(0.2), 0)
    rates = {
        policy: Simulator(options).run(accesses, candidate, 0).values["hit_rate"]
        for policy, candidate in Lineup(options, {0: model})(accesses, 0).items()
    }
    assert (rates["history"], rates["moving-average"]) == pytest.approx(PUBLIC[name], abs=0.01)
    assert rates["lakeml"] > max(PUBLIC[name]) + 0.1


def looping(epochs, seed=0, first=1000):
    """A scan goes round 200 pages in five epochs, beside a few hot ones."""
    scan = first + np.arange(80 * epochs) // 2 % 200
    hot = np.random.default_rng(seed).integers(5, size=len(scan)) * 7
    return np.column_stack([scan, hot]).ravel()


@pytest.mark.parametrize("name", POLICIES)
def test_later_epochs_change_no_earlier_decision(name, monkeypatch):
    """The oracle shows that a look ahead would be caught.

    The fast tier's size is a share of the whole trace's pages, so it is held fixed here.
    """
    options = TiersConfig(epochs=40, learned_pages=5, learned_sweep=[], lstm_width=4)
    monkeypatch.setattr(Accesses, "capacity", lambda self, share: 60)
    place, pages, decisions = Tier.place, looping(40), []
    changed = np.r_[pages[: 32 * 160], looping(8, 1, first=1190)[::-1]]
    for trace in (pages, changed):
        accesses, decisions = load(frame(trace), 40), [*decisions, {}]
        models = {0: Learner.load().train(accesses.epochs(28), 60, 0)} if name == "lakeml" else {}
        for variant, make in Lineup(options, models).factories(name, accesses, 0).items():
            made = decisions[-1][variant] = []

            def noting(tier, scores, last, made=made, accesses=accesses):
                place(tier, scores, last)
                made.append(set(accesses.pages[np.flatnonzero(tier.fast)]))

            with monkeypatch.context() as patch:
                patch.setattr(Tier, "place", noting)
                simulate(accesses, make(), [60])
    for variant, made in decisions[0].items():
        if variant not in ("kleio-paper", "kleio-coeus"):
            assert (made[:32] == decisions[1][variant][:32]) == (variant != "oracle"), variant
        assert made[32:] != decisions[1][variant][32:] or variant == "first-touch"


def test_the_trackers_features():
    epochs = [[10, 11, 12, 20], [10], [10], [20, 20, 20, 21], [10, 11]]
    trace = frame(np.concatenate(epochs), scan=np.repeat(range(5), [*map(len, epochs)]))
    tracker = Tracker()
    for epoch in load(trace, 5).epochs():
        rows = pd.DataFrame(tracker.features(epoch), epoch.pages, FEATURES)
    assert sorted(rows.index) == list(range(4, 26))
    own = [0, 3, 0, 0, 1, 0, 143, 28, 3, 1, 3, 1023, 1, 0]
    assert rows.loc[20].tolist() == [*own, 9, 2, 4, 1, 1023, 0, 0, 0]
    assert rows.loc[8].tolist()[9:] == [1023, 1023, 1023, 1023, 0, 1023, 0, 0, 0, 2, 2, 2, 1]


@given(st.integers(0, 2**64 - 1), st.integers(0, 4))
def test_a_scan_sees_a_bit_once(slots, arm):
    seen = {slot // sol.PERIODS[arm] for slot in range(64) if slots >> slot & 1}
    assert sol.bits_seen(np.uint64([slots]), np.array([arm]))[0] == len(seen)


@pytest.mark.parametrize(("accesses_per_epoch", "low", "high"), [(40, 4, 10), (20_000, 50, 64)])
def test_sol_scans_a_busy_batch_more_often(accesses_per_epoch, low, high):
    pages = np.random.default_rng(0).integers(64, size=60 * accesses_per_epoch)
    policy = sol.Sol()
    policy.fit([], 0)
    simulate(load(frame(pages), 60), policy, [8])
    assert low <= np.median(policy.scans[20:]) <= high


def test_each_lstm_learns_its_own_pages_period():
    series = torch.stack([(torch.arange(90) % period == 0).float() for period in (2, 3, 5)])
    weights = lstms.train(series[:, :60], 16, 12, 0)
    assert lstms.forward(weights, lstms.windows(series))[:, 60:].round().equal(series[:, 60:])


def test_a_rule_as_a_model_ranks_like_the_rule():
    scores = rule_model("history").predict(np.array([[0], [1], [2], [100], [101]]))
    assert scores[0] <= 0 < scores[1] and (np.diff(scores) > 0).all()


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (frame(range(1500)), "too short: 200 epochs need 2,000 accesses.*lower epochs to 150"),
        (frame([1, 2] * 90, scan=np.arange(180)), "need 200 scans"),
        (frame([]), "too short"),
        (frame([7] * 3000), "a single page"),
        (frame(range(3000)), "no reuse"),
        (frame([1, 2, 3], scan=[0, 1, 0]), "order of time"),
        (pd.DataFrame({"address": [-1]}), "whole number"),
        (frame([1, 2], pid=[1, 2]), "several processes"),
        (pd.DataFrame({"address": [1.5]}), "whole number"),
        (pd.DataFrame({"x": [1]}), "no column address"),
    ],
)
def test_a_trace_that_cannot_be_used_is_refused(trace, message):
    with pytest.raises(LakemlError, match=message):
        load(trace, 200)


MINE = """
class Mine:
    def __init__(self, power=1):
        self.power = power

    def predict(self, epoch):
        return epoch.counts ** self.power

class Short:
    def predict(self, epoch):
        return [1]
"""


def on_a_loop(folder):
    api.write_trace(frame(looping(40)), folder / "loop.parquet")
    return f"trace={folder}/loop.parquet", "epochs=40", "seeds=1"


def run(folder, *overrides):
    (folder / "mine.py").write_text(MINE)
    run_experiment("kleio", folder, *on_a_loop(folder), *overrides)
    results = pd.read_csv(folder / "results.csv").query("workload == 'loop'")
    return results.pivot(index="policy", columns="metric", values="value")


def test_the_experiment_scores_every_policy_and_a_users_own(tmp_path):
    mine = f"+tiers.custom.mine={{_target_:'{tmp_path}/mine.py:Mine',power:2}}"
    figures = run(
        tmp_path, mine, "tiers.learned_pages=20", "tiers.learned_sweep=[5]", "tiers.fast_share=0.25"
    )
    assert {*POLICIES, "kleio-paper", "kleio-pages5", "lakeml-fast10"} < set(figures.index)
    assert figures.loc["mine"].equals(figures.loc["history"])
    assert figures.gap_closed[["history", "oracle"]].tolist() == [0, 1]
    assert figures.gap_closed["lakeml"] > 0.9 > figures.gap_closed["kleio"]
    assert (
        figures.hit_rate["kleio"] > figures.hit_rate["kleio-pages5"] >= figures.hit_rate["history"]
    )
    assert figures.scans.notna().tolist() == figures.index.str.startswith("sol").tolist()

    hit_rate, migrations, run_time = figures.loc["history", ["hit_rate", "migrations", "run_time"]]
    assert 1e6 * run_time == pytest.approx(
        1920 * (150 - 100 * hit_rate) + 1000 * migrations + 36_000
    )
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"heat", "policies", "sweeps"}
    assert api.load_model(tmp_path / "model.safetensors").features == FEATURES


def test_the_worker_runs_the_lstms_to_the_same_figures(tmp_path):
    small = ["tiers.policies=[kleio]", "tiers.learned_sweep=[]", "tiers.paper_protocol=false"]
    small += ["tiers.learned_pages=20", "tiers.fast_share=0.25", "tiers.fast_sweep=[]"]
    here, there = (run(tmp_path, *small, f"tiers.lstm_on={place}") for place in ("here", "worker"))
    assert there.equals(here) and here.hit_rate["kleio"] > here.hit_rate["history"]
    assert (tmp_path / "models/kleio-seed0.safetensors").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+tiers.custom.x={folder}/mine.py:Absent", "tiers.custom.x: cannot make"),
        (
            "+tiers.custom.x={folder}/mine.py:Short",
            "Short.predict must give a number for each",
        ),
        ("+tiers.custom.lru={folder}/mine.py:Mine", "named like a policy of ours"),
        ("epochs=5", "epochs is 5"),
        ("target=guest", "add target=none"),
    ],
)
def test_bad_keys_are_named(tmp_path, override, message):
    with pytest.raises(LakemlError, match=message):
        run(tmp_path, "tiers.policies=[history]", override.format(folder=tmp_path))


def test_the_model_keys_reach_the_saved_model(tmp_path):
    assert_model_keys_apply("kleio", tmp_path, *on_a_loop(tmp_path), "model.max_epochs=40")


def test_the_report_says_when_a_rule_has_replaced_the_network(tmp_path):
    run(tmp_path, "tiers.policies=[lakeml]", "model.learning_rate=1e-12", "tiers.fast_share=0.02")
    chosen = api.load_model(tmp_path / "model.safetensors").provenance["tiering"]["chosen"]
    assert f"the rule {chosen} beat the network" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "overrides",
    [
        ["tiers.policies=[kleio]", "model.hidden=[3]"],
        ["tiers.policies=[kleio]", "quantize=int8"],
        ["tiers.policies=[lru]", "model.device=cpu"],
        ["worker.poll_us=1"],
        ["workload=xz"],
        ["init=model.safetensors"],
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, overrides):
    assert_refused("kleio", tmp_path, *overrides)
