"""The reference page and the enumerations stay consistent with the schema."""

from typing import get_args

from salf_async import metrics
from salf_async.errors import Status
from salf_async.report.schema.names import OutcomeName, ThresholdMetricName
from salf_async.report.schema.reference import render_reference
from tests.helpers.manual import ROOT


def test_reference_page_matches_the_schema():
    page = (ROOT / "docs/reference/report-json.md").read_text("utf-8")
    assert page == render_reference(), "run `make docs`"


def test_enumerations_match_their_sources():
    assert get_args(OutcomeName) == (*Status, "not_finished")
    assert set(get_args(ThresholdMetricName)) == set(metrics.METRIC_FORMULAS)
