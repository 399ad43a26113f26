"""Tests of `report.html` in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from salf_async import report
from salf_async.protocols import ResultTable
from salf_async.report.render.page import render_summary
from tests.helpers.stored_runs import (
    create_articles,
    create_plan,
    create_probe_plan,
    create_rewrite_record,
    create_score_record,
    open_run_results,
)
from tests.report.audited_runs import store_multi_detector_run, store_stress_run

MARKUP = '"><img src=x onerror=alert(1)></svg></title><script>alert(1)</script>{{7*7}}'


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        path = next(
            filter(None, map(shutil.which, [*names, playwright.chromium.executable_path])), None
        )
        if path is None:
            pytest.skip("needs Chromium: playwright install chromium")
        yield playwright.chromium.launch(executable_path=path)


def open_report_page(browser, run_directory, **options):
    report.write_report(run_directory)
    page, requests = browser.new_page(**options), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := (run_directory / "report.html").resolve().as_uri())
    assert requests == [url]
    return page


def test_page_leads_with_worst_case_and_plots_curves_correctly_at_any_width(browser):
    page = open_report_page(browser, store_stress_run(has_certificates=True))
    assert page.inner_text("#answer").startswith("d breaks.") and "SECRET" not in page.content()
    assert page.locator("dt + dd").all_inner_texts() == ["40.0%", "20.0%", "40.0%", "40.0%"]
    assert page.locator("#s1 h3").all_inner_texts() == [
        "Right verdicts as edits add up",
        "Which edits did the damage",
        "The worst case for each class",
        "The tokens it leans on most",
    ]
    chart = page.locator("#s1 .card > svg").first
    for width in (360, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        bottom, *_, top = (get_center(line, "y") for line in chart.locator(".rule line").all())
        plotted_values = [
            (get_center(dot, "y") - bottom) / (top - bottom)
            for dot in chart.locator("circle").all()
        ]
        fakes, real = [1, 1, 0.4, 0.4, 1, 0.3, 0.3, 0.3], [1, 0.8, 0.8, 0.8, 1, 0.5, 0.5, 0.5]
        assert plotted_values == pytest.approx(fakes + real, abs=0.005)  # audited, then certified
    background_script = "getComputedStyle(document.documentElement).backgroundColor"
    light_background = page.evaluate(background_script)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background_script) != light_background
    assert not page.locator("details table").first.is_visible()
    page.emulate_media(media="print")
    assert page.evaluate(background_script) == "rgb(255, 255, 255)"
    assert page.locator("details table").first.is_visible()


def test_ranking_has_one_table_and_correctly_scaled_chart(browser):
    page = open_report_page(
        browser, store_multi_detector_run("compare", {"weak": 60, "best": 10}, compared=True)
    )
    assert page.locator("#s1 tbody th").all_inner_texts() == ["1. best", "2. weak"]
    chart = page.locator("#s1 svg")
    ticks = chart.locator("[text-anchor=middle] text").all()
    (low, left), (high, right) = (
        (float(tick.text_content()), get_center(tick)) for tick in ticks[:2]
    )
    dots = chart.locator("circle").all()
    plotted_values = [
        low + (get_center(dot) - left) / (right - left) * (high - low) for dot in dots
    ]
    assert plotted_values == pytest.approx([1, 0.9, 1, 0.4], abs=0.005)


def test_hardening_page_plots_candidate_trade_off(browser):
    run_directory = store_multi_detector_run(
        "harden", {"plain": 60, "tough": 10}, hardened=("plain", "tough")
    )
    columns = ["Candidate", "Clean", "Worst case", "Proven", "Verdict"]
    rows = [["the original", 0.9, 0.1, None, ""], ["bounded", 0.88, 0.6, 0.5, "chosen"]]
    with open_run_results(command="harden") as results:
        results.add_table("trade-off", ResultTable("The choice", columns, rows))
    page = open_report_page(browser, run_directory)
    assert page.locator("dt + dd").all_inner_texts() == ["90.0%", "10.0%", "1.000"]
    assert page.locator("h2").first.inner_text() == "Hardening"
    chart = page.get_by_role("img", name="The choice").text_content()
    assert all(
        expected_text in chart
        for expected_text in ("0.900 → 0.100", "bounded (chosen)", "0.880 → 0.600")
    )


def get_center(locator, axis="x"):
    box = locator.bounding_box()
    return box[axis] + box["width" if axis == "x" else "height"] / 2


def test_page_and_summary_escape_markup(browser, tmp_path):
    items = create_articles([0, 1, 0, 1], (MARKUP, "harbour"), text="{}")
    ids = [item.id for item in items]
    with open_run_results(state="stopped") as results:
        results.add_plan(
            create_plan([MARKUP], [create_probe_plan(MARKUP, MARKUP)], data=MARKUP, split=MARKUP),
            items,
        )
        scores = [
            create_score_record(MARKUP, name, ids[:3], [0, 1, 1]) for name in ("clean", MARKUP)
        ]
        results.add_batch(
            "1", "test", [create_rewrite_record(item_id, MARKUP) for item_id in ids[:3]], scores
        )
        for level in ("info", "warning", "playbook"):
            results.add_note(level, MARKUP + "!" * (level == "warning"), level)
        results.add_table("t", ResultTable(MARKUP, [MARKUP, "n"], [[MARKUP, MARKUP]], MARKUP))
        curve = dict.fromkeys(("name", "title", "x_label", "y_label", "note"), MARKUP)
        series = {MARKUP: [(1, 0.5, 0.4, 0.6), (32, 0.7, 0.6, 0.8)]}
        results.add_curve({"kind": "curve", **curve, "series": series})
    page = open_report_page(browser, tmp_path / "runs/one")
    assert page.locator("img, script").count() == 0
    assert page.locator(".card > svg").count() == 2
    assert page.inner_text("pre") == page.locator("li").first.inner_text() == MARKUP
    assert MARKUP in page.title()
    assert MARKUP in page.locator("[role=alert]").all_inner_texts()[1]
    assert page.inner_text(".meta strong") == "Partial"
    page.set_content(
        render_summary(report.write_report(tmp_path / "runs/one"))
    )  # as a notebook shows it
    assert page.locator("img, script").count() == 0
    assert MARKUP in page.inner_text("h4") and page.locator("table").count() == 1
