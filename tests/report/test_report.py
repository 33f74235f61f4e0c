import pandas as pd
import pytest

from lakeml.report.page import Page, Section
from lakeml.report.results import Results
from lakeml.ui.tables import format_table


def test_seeds_become_a_mean_with_students_interval(tmp_path):
    results = Results("e")
    for value in (1.0, 2.0, 3.0):
        results.add("=cmd()", "p", {"m": value}, "ns", "measured")
    results.save(tmp_path / "results.csv")
    row = pd.read_csv(tmp_path / "results.csv").iloc[0]
    assert " ".join(row.index[:7]) == "experiment workload policy metric value unit source"
    assert (row.value, row.n, row.workload) == (2, 3, "'=cmd()")
    assert row.high == pytest.approx(2 + 4.3027 / 3**0.5, abs=1e-3)


def test_users_text_stays_text(tmp_path):
    evil = "<script>{{ 7 * 7 }}</script>"
    section = Section(evil, [evil], pd.DataFrame({evil: [evil]}), {evil: evil})
    html = Page(evil, [evil], [section]).save(tmp_path).read_text()
    assert "<script>" not in html
    assert html.count("&lt;script&gt;{{ 7 * 7 }}") == 9
    assert format_table([["\x1b[2J[bold]"]]) == r"\x1b[2J[bold]"
