from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lakeml import LakemlError, dataset, lab
from lakeml.models.scoring import score_split
from lakeml.report.runs import finish, read_seeds


def results_of(unit="us", **policies):
    results = lab.Results("test")
    for policy, values in policies.items():
        for value in values:
            results.add("w", policy.replace("_", "-"), {"cost": value}, unit, "simulated")
    return results


@pytest.mark.parametrize(
    ("ours", "outcome"),
    [
        ([9, 89, 910], "better"),
        ([11, 111, 1090], "worse"),
        ([9, 111, 1000], "no difference is shown"),
    ],
)
def test_the_lead_is_paired_by_seed(ours, outcome):
    assert lab.lead(results_of(lakeml=ours, best_rule=[10, 100, 1000]), "cost").outcome == outcome


def test_a_fraction_has_a_difference_and_no_ratio():
    results = results_of("fraction", lakeml=[0.9, 0.9], best_rule=[0.8])
    lead = lab.lead(results, "cost", higher_is_better=True)
    assert lead.ratio is None and lead.difference.value == pytest.approx(0.1)
    assert lead.outcome == "better"


def test_one_seed_shows_nothing_and_unequal_seeds_are_refused():
    assert "no confidence interval" in str(lab.lead(results_of(lakeml=[1], best_rule=[2]), "cost"))
    assert lab.lead(results_of(lakeml=[1]), "cost") is None
    with pytest.raises(LakemlError, match="same seeds"):
        lab.lead(results_of(lakeml=[1, 2, 3], best_rule=[1, 2]), "cost")


def test_the_best_rule_is_named_and_stands_beside_the_model(tmp_path, capsys):
    results = results_of(lakeml=[1, 1.1], other=[3, 3], best_rule=[2, 2.1])
    costs = {"broken": float("nan"), "slow": 5, "=fast": 2, "also fast": 2}
    assert lab.best_rule(SimpleNamespace(results=results), "w", costs, float) == 2
    assert results.table(["cost"], ["lakeml"]).policy.tolist() == ["lakeml", "best-rule"]
    assert results.table(["cost"]).policy.tolist() == ["lakeml", "best-rule", "other"]

    page = lab.Page("Title", ["The rest."], [])
    finish(tmp_path, results, page, ["cost"], leads=[lab.lead(results, "cost")])
    html = (tmp_path / "report.html").read_text()
    assert html.index("best-rule (=fast)") < html.index("The rest.")
    assert "lakeml is better" in " ".join(capsys.readouterr().out.split())
    assert pd.read_csv(tmp_path / "results.csv").rule.dropna().tolist() == ["'=fast"]
    assert read_seeds(tmp_path).values("w", "best-rule", "cost") == [2, 2.1]


def test_a_datasets_best_rule_is_a_threshold_unless_the_users_rule_is_better():
    x = pd.DataFrame(np.random.default_rng(0).integers(0, 100, (2000, 2)), columns=["a", "b"])
    rows = x.assign(ts_ns=x.index, y=((x.a > 30) & (x.b > 10)).astype(int))
    data = dataset(rows, features=["a", "b"], label="y")
    rule = lab.baselines(data, 0)["best-rule"]
    assert rule.name == "a threshold on a at 30.5"

    rules = {"both": lambda rows: ((rows.a > 30) & (rows.b > 10)).to_numpy(int)}
    rule = lab.baselines(data, 0, rules=rules)["best-rule"]
    assert rule.name == "both" and score_split(data, rule)["accuracy"] == 1


def test_tables_need_neither_a_model_nor_a_row():
    results = results_of(off=[1], enforce=[2])
    assert results.table(["cost"]).policy.tolist() == ["off", "enforce"]
    assert results.table(["absent"]).empty
