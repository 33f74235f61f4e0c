import os
from dataclasses import fields, replace

import pandas as pd
import pytest

import lakeml as api
from lakeml.cli.top import Screen
from lakeml.config import loading
from lakeml.kernel.guards import Trip
from lakeml.kernel.status import Counters, SlotStatus
from support import ROOT, above, lakeml


def counters(**given):
    zeros = {field.name: [0] if "list" in str(field.type) else 0 for field in fields(Counters)}
    return Counters(**zeros | {"out_of_range_by_feature": {}} | given)


def test_top_shows_rates_since_the_last_frame_and_remembers_a_trip():
    slot = SlotStatus("s", 1, "abc", 1, mode="enforce", counters=counters(calls=100, scored=50))
    screen = Screen([slot], now=0)
    later = counters(calls=300, scored=150, agreed=75, timed_decisions=4, inference_ns=1000)
    tripped = replace(slot, counters=later, trip=Trip("inference_ns", 9, 5, 0))
    row = screen.next([tripped], now=2).splitlines()[1].split()
    assert row[3:] == ["100", "50", "0", "0.7500", "250", "-", "tripped"]
    pushed = screen.next([replace(slot, generation=2, counters=counters(calls=400))], now=3)
    assert pushed.splitlines()[1].split()[3] == "400" and "over its limit of 5 ns" in pushed


def test_list_describes_each_config_and_a_users_own(tmp_path):
    (tmp_path / "workload").mkdir()
    (tmp_path / "workload/mine.yaml").write_text("# My own load.\r\nname: mine\r\n", "utf-8-sig")
    rows = [
        line.split(None, 1) for line in lakeml("list", "--config-dir", tmp_path).stdout.split("\n")
    ]
    assert all(len(row) == 2 for row in rows if row) and ["workload=mine", "My own load."] in rows
    listed = {row[0] for row in rows if row}
    assert {f"experiment={name}" for name in loading.choices("experiment")} < listed


def test_notebooks_are_copied_out_and_an_edited_one_is_kept(tmp_path):
    (tmp_path / "sched.ipynb").write_text("mine")
    lakeml("notebooks", tmp_path)
    assert set(os.listdir(tmp_path)) == set(os.listdir(ROOT / "notebooks"))
    assert (tmp_path / "sched.ipynb").read_text() == "mine"


def test_a_notebook_shows_names_as_text(data):
    frame = pd.DataFrame({"<i>": [1, 2]})
    for subject in (above("<i>", 5), api.inspect(frame)):
        assert "&lt;i&gt;" in subject._repr_html_() and "<i>" not in subject._repr_html_()
    assert "1 to 2, mean 1.5" in repr(api.inspect(frame))
    assert f"{len(data.test):,}" in data._repr_html_()


def test_the_shell_completes_commands():
    asked = {"_LAKEML_COMPLETE": "complete_bash", "COMP_WORDS": "lakeml ro", "COMP_CWORD": "1"}
    assert lakeml(env=os.environ | asked).stdout.split() == ["rollback"]


@pytest.mark.parametrize(
    ("override", "meant"),
    [("sed=1", "seed"), ("model.hiden=[1]", "hidden"), ("tiers.fast_shar=1", "fast_share")],
)
def test_a_misspelt_key_gets_the_nearest(override, meant):
    with pytest.raises(api.LakemlError, match=f"no key .*: did you mean {meant}"):
        loading.compose(["experiment=kleio", override])
