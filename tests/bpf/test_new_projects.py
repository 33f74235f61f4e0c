"""From `lakeml new --bpf` to an A/B report in two commands."""

import pytest

from lakeml import read_results
from support import lakeml, need_guest

pytestmark = [pytest.mark.kernel, pytest.mark.slow]


@pytest.mark.parametrize(("kind", "metric"), [("sched_ext", "wakeup_latency"), ("tcp", "goodput")])
def test_two_commands_give_an_ab_report(kind, metric, tmp_path):
    need_guest("latest")
    suggested = lakeml("new", "mine", "--bpf", kind, cwd=tmp_path).stdout.split("Try: lakeml ")[1]
    done = lakeml(*suggested.split(), "seeds=1", "ab.rounds=2", "hydra.run.dir=run", cwd=tmp_path)
    assert "enforce against default" in done.stdout and (tmp_path / "run/report.html").exists()
    value = read_results(tmp_path / "run").set_index(["policy", "metric"]).value
    assert all(value[mode, metric] > 0 for mode in ("default", "off", "shadow", "enforce"))
    assert value["default", "overridden"] == value["shadow", "overridden"] == 0
