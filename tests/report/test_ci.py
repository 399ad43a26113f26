from xml.etree import ElementTree

from markdown_it import MarkdownIt

from salf_async.report import write_report
from salf_async.report.metrics import rules
from salf_async.report.render import ci
from tests.report.audited_runs import store_multi_detector_run, store_stress_run

MARKUP = "<b>|[x](y) *z* `c` @all \x1b\uffff ]]>"


def check_rules(run_directory, *rule_texts):
    """Return the run's report and the results of the rules."""
    report = write_report(run_directory)
    return report, rules.check_rules(rules.parse_rules(rule_texts, run_directory.parent), report)


def list_failed_cases(report, rule_results):
    suite = ElementTree.fromstring(ci.render_junit(report, rule_results)).find("testsuite")
    names = [case.get("name") for case in suite if case.find("failure") is not None]
    assert (int(suite.get("tests")), int(suite.get("failures"))) == (len(suite), len(names))
    return names


def test_junit_fails_broken_rules_and_fails_finding_only_without_rules():
    run_directory = store_stress_run()
    satisfied, broken = "worst_case.recall_fake>=0.3", "worst_case.false_alarm_rate<0.1"
    assert list_failed_cases(*check_rules(run_directory, satisfied, broken)) == [broken]
    assert list_failed_cases(*check_rules(run_directory, satisfied)) == []
    assert list_failed_cases(*check_rules(run_directory)) == ["finding"]


def test_markdown_contains_finding_rules_and_overview():
    text = ci.render_markdown(*check_rules(store_stress_run(), "worst_case.recall_fake>=0.6"))
    html = MarkdownIt().enable("table").render(text)
    assert "<strong>d breaks.</strong>" in html and html.count("<table>") == 2
    assert "| 0.400 | BROKEN |" in text and "| worst of 4 probes | 40.0% | 20.0% |" in text


def test_markup_in_detector_names_is_escaped():
    run_directory = store_multi_detector_run("compare", {MARKUP: 10, "other": 60}, compared=True)
    report, rule_results = check_rules(run_directory)
    assert list_failed_cases(report, rule_results) == ["finding"]
    html = MarkdownIt().enable("table").render(ci.render_markdown(report))
    assert not any(markup in html for markup in ("<b>", "<a ", "<em>", "<code>", "@all", "\x1b"))
    assert "<td>1. &lt;b&gt;|[x](y) *z*" in html


def test_junit_and_markdown_contain_report_notes():
    report = write_report(store_stress_run()) | {"notes": ["Some items were not edited"]}
    for render in (ci.render_junit, ci.render_markdown):
        assert "Some items were not edited" in render(report)
