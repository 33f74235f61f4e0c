"""Figures and tables in a report, and the check that a figure is fit for a paper."""

import pytest

from experiment_checks import figure_faults
from lakeml.report.page import Page, Section
from lakeml.report.plots import draw_sweep, figure, policy_bars
from lakeml.report.results import Results, Variant
from lakeml.ui.tables import headers


@pytest.fixture
def results():
    results = Results("e")
    for seed in range(2):
        for size in (1, 8):
            policy = Variant(f"lru-{size}", of="lru", size=size)
            results.add("w", policy, {"p99": 1000 * size + seed}, "us", "simulated")
            results.add("w", policy, {"hits": size / 10}, "fraction", "simulated")
    return results


def test_a_report_has_units_captions_and_pdfs(results, tmp_path):
    table, bars = results.table(["p99", "hits"]), policy_bars(results.frame(), ["p99", "hits"])
    assert headers(table) == ["policy", "p99 (µs)", "hits", "source"]
    assert not figure_faults(bars) and bars.axes[0].get_xlabel() == "p99 (µs)"
    assert not figure_faults(policy_bars(results.frame(), ["hits"]))
    page = Page("Title", [], [Section("Bars", table=table, figures={"bars": bars})])
    html = page.save(tmp_path).read_text()
    assert ">p99 (µs)</th>" in html and 'href="figures/bars.pdf"' in html
    assert "confidence interval. Source: simulated." in html
    pdf = (tmp_path / "figures/bars.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_a_metric_with_two_units_shows_them_in_its_cells(results):
    results.add("w", "other", {"p99": 3}, "ms", "simulated")
    table = results.table(["p99"])
    assert "p99" in headers(table)
    assert [cell.split()[-1] for cell in table.p99] == ["us", "us", "ms"]


def test_each_fault_of_a_figure_is_found(results):
    drawing = figure(3, 2, "simulated", "A caption.")
    panel = drawing.subplots()
    draw_sweep(panel, results.sweep("size", "p99"), "size", "p99 (µs)", log=True)
    assert figure_faults(drawing) == []
    panel.set_xticks([2, 2.05], ["first", "second"])
    assert figure_faults(drawing) == ["panel 0: first overlaps second"]
    panel.set(xticks=[2], ylabel="")
    assert figure_faults(drawing) == ["panel 0 has no y label"]
    assert figure_faults(figure(3, 2, "simulated", "")) == ["has no caption"]
