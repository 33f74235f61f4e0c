import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import lakeml as api
from experiment_checks import assert_model_keys_apply, assert_refused, run_experiment
from lakeml.config.schema import ModelConfig
from lakeml.data.datasets import Dataset, Split
from lakeml.data.text import Text
from lakeml.errors import LakemlError
from lakeml.subsystems.tiering import formats, lstms, policies, sol
from lakeml.subsystems.tiering.accesses import Accesses, load
from lakeml.subsystems.tiering.agent import Code, MemoryAgent
from lakeml.subsystems.tiering.analysis import hit_rates
from lakeml.subsystems.tiering.bound import least_run_ns
from lakeml.subsystems.tiering.comparison import Lineup, Simulator
from lakeml.subsystems.tiering.forest import fit_forest
from lakeml.subsystems.tiering.learning import Learner, rule_model, tune_rules
from lakeml.subsystems.tiering.live import Traffic
from lakeml.subsystems.tiering.params import POLICIES, TieringParameters, TiersConfig
from lakeml.subsystems.tiering.placement import Offer, Settings, Tiers
from lakeml.subsystems.tiering.rules import RULES, Rule
from lakeml.subsystems.tiering.simulator import simulate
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
    st.sampled_from([policies.FirstTouch, policies.History, policies.MovingAverage]),
)
def test_the_simulator_agrees_with_a_plain_one(pages, epochs, capacity, rule):
    used = pages[: len(pages) // epochs * epochs]
    assume(1 < len(set(used)) < len(used))
    tier = simulate(load(frame(pages), epochs), rule(), [capacity])
    assert np.array_equal(
        np.squeeze([tier.hits, tier.migrations]), plain(pages, epochs, capacity, rule)
    )


def placed(fast, scores, settings, capacity=2, arrivals=0, signs=None, counts=None):
    """Return the fast pages after one decision, and the number of inferences."""
    tiers, ids = Tiers(len(scores), [(capacity, settings)]), np.arange(len(scores))
    tiers.start_from(np.isin(ids, fast))
    offer = Offer(ids, 0 * ids, np.array(counts or 0 * ids), arrivals)
    tiers.place(scores, offer, lambda move_cost: np.array(signs))
    return np.flatnonzero(tiers.fast[0]).tolist(), tiers.inferences[1][0]


@pytest.mark.parametrize(
    ("fast", "scores", "horizon", "after"),
    [
        ([0], [0, 10, 0], 1, [0]),
        ([0], [0, 11, 0], 1, [0, 1]),
        ([0, 1], [9, 5, 25], 1, [0, 1]),
        ([0, 1], [9, 5, 26], 1, [0, 2]),
        ([0, 1], [9, 5, 11], 4, [0, 2]),
        ([0, 1, 2], [99, 50, 70], 1, [0, 2]),
    ],
)
def test_a_page_moves_only_if_that_pays(fast, scores, horizon, after):
    assert placed(fast, scores, Settings(10, horizon))[0] == after


@pytest.mark.parametrize(("arrivals", "kept"), [(0, 8), (1, 6), (100, 4)])
def test_headroom_follows_the_new_pages_up_to_half_of_the_tier(arrivals, kept):
    after, _ = placed(range(8), range(8, 0, -1), Settings(10, headroom=2), 8, arrivals)
    assert after == [*range(kept)]


def test_on_demand_only_the_pages_that_might_move_are_scored():
    on_demand, scores = Settings(10, estimate_epochs=8), [0, 90, 0, 50, 60]
    assert placed([0, 1, 2], scores, on_demand, 3, signs=[0] * 5) == ([0, 1, 2], 0)
    # Page 3 is warming. By its estimate page 1 would make room, but the model says otherwise.
    decided = placed([0, 1, 2], scores, on_demand, 3, signs=[0, 0, 0, 1, 0], counts=[9, 0, 1, 0, 0])
    assert decided == ([0, 1, 3], 3)


def test_an_untouched_page_is_promoted_only_in_the_variant():
    accesses = load(frame(np.arange(4000) // 50), 20)
    hits = [
        np.sum(simulate(accesses, policies.Clairvoyant(accesses), [4], promote_untouched=may).hits)
        for may in (False, True)
    ]
    assert hits == [200, 4000]


@given(
    st.lists(st.integers(0, 3), min_size=60, max_size=60),
    st.integers(1, 3),
    st.sampled_from([0, 120, 1000]),
)
def test_the_oracle_is_below_the_best_of_all_placements(pages, capacity, migration_ns):
    assume(len(set(pages := sorted(pages[:40]) + pages[40:])) > 1)
    options, epochs = TiersConfig(migration_ns=migration_ns), np.reshape(pages, (6, 10)).tolist()
    sets = [{*s} for size in range(capacity + 1) for s in itertools.combinations(range(4), size)]
    least = [0] * len(sets)
    for number, epoch in enumerate(epochs[2:], 2):
        new = set(epoch) - set(pages[: 10 * number])
        least = [
            min(
                so_far + migration_ns * len((old ^ fast) - new)
                for old, so_far in zip(sets, least, strict=True)
            )
            + sum(50 if page in fast else 150 for page in epoch)
            + 3000
            for fast in sets
        ]
    bound = least_run_ns(load(frame(pages), 6), capacity, 2, options)
    assert 0.97 * min(least) <= bound <= min(least) + 1e-6


def test_clairvoyant_has_the_next_epochs_busiest_pages():
    pages = np.random.default_rng(0).zipf(1.3, 4000) % 5000
    accesses = load(frame(pages), 20)
    tier = simulate(accesses, policies.Clairvoyant(accesses), [7], promote_untouched=True)
    best = [sum(n for _, n in Counter(part).most_common(7)) for part in pages.reshape(20, -1)]
    assert np.ravel(tier.hits[1:]).tolist() == best[1:]


PUBLIC = {
    "ramulator/403.gcc.gz": (0.699, 0.676),
    "ramulator/435.gromacs.gz": (0.404, 0.397),
    "ramulator/447.dealII.gz": (0.606, 0.607),
    "ramulator/464.h264ref.gz": (0.164, 0.231),
    "ucsd/gzip.trace.gz": (0.334, 0.334),
    "ucsd/mcf.trace.gz": (0.073, 0.073),
}


def public_trace(name):
    tables = formats.read(name.split("/")[0], Text(SHARED / "memory-traces" / name)).tables
    return load(pd.concat(table.to_pandas() for table in tables), 200)


@public
@pytest.mark.parametrize("name", PUBLIC)
def test_the_rules_match_the_reference(name):
    accesses = public_trace(name)
    rates = [
        np.sum(simulate(accesses, rule(), [accesses.capacity(0.2)]).hits[140:])
        / (accesses.bounds[200] - accesses.bounds[140])
        for rule in (policies.History, policies.MovingAverage)
    ]
    assert rates == pytest.approx(PUBLIC[name], abs=0.01)


@public
@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_lakeml_is_never_far_behind_the_best_rule(name):
    accesses = public_trace(name)
    options = TiersConfig(policies=["lakeml"], fast_sweep=[], inference_ns=60)
    early, capacity = accesses.epochs(140), accesses.capacity(0.2)
    model = Learner.load().train(early, capacity, 0, options)
    lineup = Lineup(options, tune_rules(early, capacity, options), {0: model})
    times = {
        policy: Simulator(options).run(accesses, candidate, 0).values["run_time"]
        for policy, candidate in lineup(accesses, 0).items()
    }
    assert times["oracle"] == min(times.values()) and times["lakeml"] < 1.03 * times["best-rule"]


def looping(epochs, seed=0, first=1000):
    """A scan goes round 200 pages in five epochs, beside a few hot ones."""
    scan = first + np.arange(80 * epochs) // 2 % 200
    hot = np.random.default_rng(seed).integers(5, size=len(scan)) * 7
    return np.column_stack([scan, hot]).ravel()


def phases(epochs):
    """Six groups of 20 scattered pages take turns. Each use pays for a move."""
    groups = 3 * np.random.default_rng(0).permutation(120).reshape(6, 20)
    return groups[np.arange(epochs) % 6].repeat(40, axis=1).ravel()


def test_later_epochs_change_no_earlier_decision(monkeypatch):
    """`clairvoyant` shows that a look ahead would be caught.

    The fast tier's size is a share of the whole trace's pages, so it is held fixed here.
    """
    small = {"learned_pages": 5, "learned_sweep": [], "lstm_width": 4, "paper_protocol": False}
    options = TiersConfig(epochs=40, inference_ns=1, migration_ns=50, **small)
    monkeypatch.setattr(Accesses, "capacity", lambda self, share: 60)
    place, pages, decisions = Tiers.place, looping(40), []
    changed = np.r_[pages[: 32 * 160], looping(8, 1, first=1190)[::-1]]
    for trace in (pages, changed):
        accesses, decisions = load(frame(trace), 40), [*decisions, {}]
        rules = tune_rules(accesses.epochs(28), 60, options)
        model = Learner.load().train(accesses.epochs(28), 60, 0, options)
        assert model.provenance["tiering"]["chosen"] == "forest"
        for name in {*POLICIES} - {"oracle"}:
            entry = Lineup(options, rules, {0: model}).entries(name, accesses, 0)[name]
            made = decisions[-1][name] = []

            def noting(tiers, *arguments, made=made, accesses=accesses):
                place(tiers, *arguments)
                made.append(set(accesses.pages[tiers.fast[0]]))

            with monkeypatch.context() as patch:
                patch.setattr(Tiers, "place", noting)
                Simulator(options).replay(accesses, entry, (0.2,))
    for name, made in decisions[0].items():
        assert (made[:32] == decisions[1][name][:32]) == (name != "clairvoyant"), name
    assert decisions[0]["lakeml"][32:] != decisions[1]["lakeml"][32:]


def test_the_trackers_features():
    epochs = [[10, 11, 12, 20], [10], [10], [20, 20, 20, 21], [10, 11]]
    trace = frame(np.concatenate(epochs), scan=np.repeat(range(5), [*map(len, epochs)]))
    tracker = Tracker()
    for epoch in load(trace, 5).epochs():
        rows = pd.DataFrame(tracker.features(epoch), epoch.pages, FEATURES)
    assert sorted(rows.index) == list(range(4, 26))
    own = [0, 3, 0, 0, 1, 0, 143, 28, 3, 1, 3, 1023, 1, 0]
    assert rows.loc[20].tolist()[:22] == [*own, 9, 2, 4, 1, 1023, 0, 0, 0]
    assert rows.loc[20].tolist()[22:] == [200, 3, 1, 3, 2, 1, 3, 2, 3, 3, 1023, 0, 0]
    assert rows.nearby.loc[[7, 8, 13, 14]].tolist() == [0, 1, 1, 0]
    assert rows.loc[8].tolist()[9:22] == [1023, 1023, 1023, 1023, 0, 1023, 0, 0, 0, 2, 2, 2, 1]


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


@pytest.mark.parametrize("name", RULES)
def test_a_rule_as_a_model_scores_like_the_rule(name):
    model, rule, tracker = rule_model(name), Rule(name), Tracker()
    for epoch in load(frame(looping(20)), 20).epochs():
        counts = policies.predicted_counts(model, tracker.features(epoch))
        assert counts == pytest.approx(rule.predict(epoch), abs=0.002)


def test_a_model_without_settings_only_ranks():
    assert Settings.of({"tiering": {"chosen": "network", "scan_ms": 50}}) == Settings()
    with pytest.raises(LakemlError, match="horizon is 0"):
        Settings.of({"tiering": {"horizon": 0}})


@pytest.mark.parametrize(("settings", "swaps"), [(Settings(), True), (Settings(10), False)])
def test_an_agent_places_by_its_models_settings(settings, swaps):
    settings.record_in((model := rule_model("history")).provenance)
    agent, calls = MemoryAgent("lakeml", model, pages_out=False), {}
    connection = SimpleNamespace(call=lambda code, sets, *_: calls.update({code: sets.tolist()}))
    # Pages 64 and 65 are present. The second was accessed, and the first is fast.
    agent._scans = [(0, np.uint64([64, 0b11, 0b10, 0b01]).tobytes())]
    agent._decide(connection, scans=1, barrier=1, budget=1, moves=10)
    assert calls == {
        Code.CALL_DEMOTE: [[64, 0b01]] * swaps,
        Code.CALL_PROMOTE: [[64, 0b10]] * swaps,
    }


def test_an_agent_pages_out_no_page_that_is_in_use(monkeypatch):
    Settings(move_cost=10).record_in((model := rule_model("history")).provenance)
    agent, paged_out = MemoryAgent("lakeml", model, pages_out=True), []
    monkeypatch.setattr(
        "lakeml.subsystems.tiering.agent._page_out", lambda _, sets: paged_out.extend(sets.tolist())
    )
    agent._scans = [(0, np.uint64([64, 0b11, 0b10, 0b01]).tobytes())]
    agent._decide(SimpleNamespace(call=lambda *_: None), scans=1, barrier=1, budget=1, moves=10)
    assert paged_out == [[64, 0b01]]


@pytest.mark.parametrize("kind", ["forest", "tree"])
def test_trees_quantize_with_huge_counts_among_tiny_ones(kind):
    x = pd.DataFrame({"count_1": np.arange(1000)})
    counts = np.where(x.count_1 < 980, 1e-8 * x.count_1, 800)
    data = Dataset.from_splits("pages", Split(x, counts, np.ones(1000)), classes=0)
    model = fit_forest(data, ModelConfig(kind, trees=4), 0)
    assert model.predict(x.iloc[[0, 500, 999]]) == pytest.approx([0, 0, 800], abs=1e-3)


def test_a_notebook_gets_hit_rates_with_free_moves():
    rates = hit_rates(frame(looping(40)), {"mine": policies.History}, [0.25], 40).iloc[0]
    assert rates["mine"] == rates["history"] < rates["oracle"] == 1


def test_live_accesses_are_scaled_to_the_scans_that_were_due():
    start = TieringParameters(scans_done=10, seen=100, seen_fast=100, demoted=7)
    end = TieringParameters(scans_done=60, seen=1100, seen_fast=800, promoted=2, demoted=10)
    cost, *_ = Traffic.between(start, end, 100, TiersConfig()).metrics()
    assert 1e6 * cost.value == pytest.approx(600 * 100 + 5 * 1000)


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
    api.write_trace(frame(phases(40)), folder / "loop.parquet")
    return f"trace={folder}/loop.parquet", "epochs=40", "seeds=1"


def run(folder, *overrides):
    (folder / "mine.py").write_text(MINE)
    run_experiment("kleio", folder, *on_a_loop(folder), *overrides)
    results = pd.read_csv(folder / "results.csv").query("workload == 'loop'")
    return results.pivot(index="policy", columns="metric", values="value")


def test_the_experiment_scores_every_policy_and_a_users_own(tmp_path):
    mine = f"+tiers.custom.mine={{_target_:'{tmp_path}/mine.py:Mine',power:1}}"
    small = ["tiers.learned_pages=20", "tiers.learned_sweep=[5]", "tiers.fast_sweep=[0.1]"]
    figures = run(tmp_path, mine, *small, "tiers.inference_ns=30")
    assert {*POLICIES, "kleio-paper", "kleio-pages5", "lakeml-fast10"} < set(figures.index)
    assert figures.loc["mine"].equals(figures.loc["history"])
    assert figures.gap_closed[["history", "clairvoyant"]].tolist() == [0, 1]
    times = figures.run_time[[*POLICIES, "kleio-paper", "kleio-coeus"]]
    assert times["oracle"] == times.min() and times["lakeml"] <= times["best-rule"]
    assert figures.scans.notna().tolist() == figures.index.str.startswith("sol").tolist()
    assert figures.inference_time[["kleio", "kleio-paper"]].tolist() == [12 * 20 * 30e-6, 0]

    hit_rate, migrations, run_time = figures.loc["history", ["hit_rate", "migrations", "run_time"]]
    assert 1e6 * run_time == pytest.approx(
        9600 * (150 - 100 * hit_rate) + 1000 * migrations + 36_000
    )
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"heat", "policies", "sweeps"}


def test_a_model_is_shipped_only_while_it_pays_for_its_inferences(tmp_path):
    # The pages of a long phase are worth moving, and those of a short one are not.
    groups = np.random.default_rng(0).permutation(120).reshape(6, 20) * 3
    order = np.resize([0, 0, 0, 1, 2, 2, 2, 3, 4, 4, 4, 5], 120)
    api.write_trace(frame(groups[order].repeat(16, axis=1).ravel()), path := tmp_path / "t.parquet")

    def outcome(inference_ns):
        keys = ["tiers.policies=[lakeml]", "tiers.fast_sweep=[]", "epochs=120", "seeds=1"]
        keys += [f"trace={path}", f"tiers.inference_ns={inference_ns}"]
        run_experiment("kleio", folder := tmp_path / str(inference_ns), *keys)
        rows = pd.read_csv(folder / "results.csv").query("workload == 't'")
        model = api.load_model(folder / "model.safetensors")
        figures = rows.pivot(index="policy", columns="metric", values="value")
        return figures, model, (folder / "report.html").read_text()

    figures, model, _ = outcome(10)
    assert figures.run_time["lakeml"] < 0.95 * figures.run_time["best-rule"]
    assert figures.inference_time["lakeml"] > 0 == figures.inference_time["best-rule"]
    assert model.features == FEATURES and Settings.of(model.provenance).move_cost == 10

    figures, model, report = outcome(100_000)
    assert figures.loc["lakeml"].equals(figures.loc["best-rule"])
    assert f"did not beat the rule {model.provenance['tiering']['chosen']}" in report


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


def test_the_model_keys_reach_the_saved_model(tmp_path, monkeypatch):
    monkeypatch.setattr("lakeml.subsystems.tiering.learning._LEAST_GAIN", -np.inf)
    keys = ["model=pages", "model.max_epochs=1", "tiers.policies=[lakeml]", "tiers.fast_sweep=[]"]
    assert_model_keys_apply("kleio", tmp_path, *on_a_loop(tmp_path), *keys)


@pytest.mark.parametrize(
    "overrides",
    [
        ["tiers.policies=[kleio]", "model.trees=3"],
        ["tiers.policies=[kleio]", "quantize=int8"],
        ["tiers.policies=[lakeml]", "model.device=cpu"],
        ["worker.poll_us=1"],
        ["workload=xz"],
        ["init=model.safetensors"],
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, overrides):
    assert_refused("kleio", tmp_path, *overrides)


def test_pages_are_not_ranked_by_a_model_that_abstains():
    layers = torch.nn.Embedding(5, 2), torch.nn.Flatten(), torch.nn.Linear(2, 1)
    model = api.quantize(
        torch.nn.Sequential(*layers), np.arange(5)[:, None], FEATURES[:1], head="regression"
    )
    rows = np.full((2, len(FEATURES)), 4)
    assert np.allclose(policies.predicted_counts(model, rows), model.predict([[4]]))
    with pytest.raises(LakemlError, match="embedding lacks"):
        policies.predicted_counts(model, rows + 1)
