"""Turn a run directory into metrics, an HTML page and exports, without calling a model."""

from pathlib import Path
from typing import TYPE_CHECKING

from salf_async.storage.atomic_files import write_atomically, write_json

if TYPE_CHECKING:
    from salf_async.report.loading.run_reader import StoredRun
    from salf_async.report.schema.report import Report

HTML_REPORT_FILE = "report.html"


def write_report(run_directory: Path, stored_run: "StoredRun | None" = None) -> "Report":
    """Rebuild `report.json`, `cost.json` and `report.html` in `run_directory`.

    Args:
        run_directory: The directory of a finished or an unfinished run.
        stored_run: The directory's content, if the caller has already read it.

    Returns:
        The content of `report.json`.
    """
    # Imported lazily, so that `salf cost` and `salf runs` need neither NumPy nor Jinja.
    from salf_async.report.loading.run_reader import read_run
    from salf_async.report.metrics.summary import build_report
    from salf_async.report.render.page import render_page

    report = build_report(stored_run or read_run(run_directory))
    write_json(run_directory / "report.json", report)
    write_json(run_directory / "cost.json", report["cost"])
    with write_atomically(run_directory / HTML_REPORT_FILE) as temporary_path:
        temporary_path.write_text(render_page(report), "utf-8")
    return report
