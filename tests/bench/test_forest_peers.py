"""lleaves, TL2cgen and emlearn run the same trees as the engine, or are left out with a reason."""

from importlib import metadata

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import lakeml as api
from lakeml.bench import forest_peers, peer_trees
from lakeml.bench.forests import fitted_forest
from lakeml.bench.measure import measure
from lakeml.bench.speedups import speedup_sections
from lakeml.target.none import NoKernel
from support import lakeml

PEERS = {"lleaves", "tl2cgen", "emlearn"}
ROWS = pd.DataFrame(np.random.default_rng(0).integers(0, 40, (400, 3))).add_prefix("x")
CLASSES = (ROWS.x0 % 5 + ROWS.x1 // 10) % 3


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEML_CACHE", str(tmp_path / "cache"))


def workload_of(estimator, rows=ROWS):
    return fitted_forest("own", lambda: (api.quantize(estimator, rows), rows, rows))


def peers_of(workload):
    return forest_peers.forest_peers(workload, workload.model.parts.floating, print)


def boosted():
    return workload_of(
        GradientBoostingClassifier(n_estimators=2, random_state=0).fit(ROWS, CLASSES)
    )


def test_every_peer_is_timed_on_boosted_trees_and_agrees():
    outcome = measure(NoKernel(), boosted(), 1, True, print)
    assert outcome.agreement == dict.fromkeys({"lakeml", "lakeml-scalar", *PEERS}, 1)
    assert all(time > 0 for times in outcome.nanoseconds.values() for time in times.values())


@pytest.mark.slow
def test_lleaves_cannot_run_leaves_with_several_values(capsys):
    forest = RandomForestClassifier(3, max_depth=3, random_state=0).fit(ROWS, CLASSES)
    peers = peers_of(workload_of(forest))
    assert {name for name, _ in peers} == PEERS - {"lleaves"}
    assert "Leaving out lleaves: LightGBM's format has no leaves" in capsys.readouterr().err
    for (name, _), peer in peers.items():
        assert np.geterr()["under"] == "ignore", "a peer has changed NumPy's settings"
        # emlearn rounds its leaves to 8 bits.
        least = 0.95 if name == "emlearn" else 1
        assert np.mean(peer.decide(np.arange(400)) == forest.predict(ROWS)) >= least


@pytest.mark.slow
def test_emlearn_cannot_run_categories_and_missing_values(capsys):
    rows = ROWS.assign(x1=ROWS.x1.mask(ROWS.x2 % 4 == 0))
    data = lightgbm.Dataset(rows, CLASSES + 2 * rows.x1.isna(), categorical_feature=["x0"])
    options = {"num_leaves": 8, "min_data_per_group": 5, "cat_smooth": 1, "verbose": -1}
    booster = lightgbm.train(options, data, 4)
    assert "cat_threshold" in booster.model_to_string()
    peers = peers_of(workload_of(booster, rows))
    assert {name for name, _ in peers} == PEERS - {"emlearn"}
    assert "Leaving out emlearn: it has neither" in capsys.readouterr().err
    for peer in peers.values():
        assert np.allclose(peer.decide(np.arange(400)), booster.predict(rows))


def _lacks_packages(name):
    raise metadata.PackageNotFoundError(name)


@pytest.mark.parametrize(
    ("owner", "name", "value", "reason"),
    [
        (forest_peers.metadata, "version", _lacks_packages, "its `bench` extra"),
        (forest_peers.shutil, "which", lambda _: None, "install gcc"),
        (peer_trees, "MAX_SPLITS", 5, "over 5 splits"),
        (forest_peers, "PEERS", {"emlearn": {"": lambda *_: 1 / 0}}, "ZeroDivisionError"),
        (forest_peers, "PEERS", {"emlearn": {"": lambda *_: ([], "?")}}, "does not compile"),
    ],
)
def test_a_peer_that_cannot_be_built_is_left_out(owner, name, value, reason, monkeypatch, capsys):
    workload = boosted()
    monkeypatch.setattr(owner, name, value)
    assert not peers_of(workload)
    assert reason in capsys.readouterr().err


def test_each_speed_up_is_over_the_fastest_peer_by_that_metric():
    times = {
        ("f", "lakeml"): (10, 5, 100),
        ("f", "lakeml-scalar"): (20, 20, 200),
        ("f", "lleaves"): (40, 30, 900),
        ("f", "emlearn"): (50, 25, 800),
        ("n", "lakeml"): (10, 5, 100),
        ("n", "lakeml-int16"): (20, 5, 100),
        ("n", "lakeml-scalar"): (30, 5, 100),
        ("n", "dense-int64"): (60, 5, 250),
    }
    rows = [
        (*subject, metric, value)
        for subject, values in times.items()
        for metric, value in zip(("ns_batch1", "ns_batch1024", "ns_cold"), values, strict=True)
    ]
    frame = pd.DataFrame(rows, columns=["workload", "policy", "metric", "value"])
    networks, forests = (part.table.iloc[0] for part in speedup_sections(frame, ["f"], "measured"))
    assert networks.tolist() == ["n", "6.0x", "2.5x", "3.0x", "2.0x"]
    assert forests.tolist()[1:4] == ["4.0x lleaves", "5.0x emlearn", "8.0x emlearn"]
    assert forests["scalar, batch 1"] == "2.0x lleaves"


@pytest.mark.slow
def test_the_bundled_forests_are_timed_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = lakeml("bench", "forest", "slow_reads", "--rounds", 1, "--out", tmp_path)
    assert "install gcc" in done.stderr and (tmp_path / "figures/bench-forests.png").exists()
    agreement = pd.read_csv(tmp_path / "results.csv").query("metric == 'agreement'")
    assert set(agreement.workload) == {"forest", "slow_reads"} and (agreement.value == 1).all()
