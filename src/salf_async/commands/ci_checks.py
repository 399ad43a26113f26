"""CI checks: `--require`, and the files that `--junit` and `--markdown` write."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from salf_async.commands.options import RunOptions, ensure_list
from salf_async.commands.result import Result, RuleCheckFailed
from salf_async.errors import SalfError, describe_file_error
from salf_async.report.metrics import rules
from salf_async.runtime.run import RunContext
from salf_async.settings import Settings
from salf_async.storage.overwrite_guard import check_replaceable, replace_if_unmodified
from salf_async.storage.run_directory import RunIdentity


class CIChecks:
    """The rules and CI files in `options`.

    It is constructed before the run, so that an invalid rule or path fails before any work.
    """

    def __init__(self, options: RunOptions, settings: Settings) -> None:
        self._rules = rules.parse_rules(
            ensure_list(options.get("require") or ()), settings.runs_dir
        )
        self._cache_directory = settings.cache_directory
        self._junit_path, self._markdown_path = options.get("junit"), options.get("markdown")
        for path in filter(None, (self._junit_path, self._markdown_path)):
            check_replaceable(Path(path), self._cache_directory)

    def validate_rules(self, run: RunContext, identity: RunIdentity) -> None:
        """Raise `InputError` for a rule whose key this run cannot report: see `RuleValidator`."""
        if self._rules:
            from salf_async.commands.rule_keys import RuleValidator

            validator = RuleValidator(run, identity)
            for rule in self._rules:
                validator.validate_rule(rule)

    def finalize_result(self, result: Result, outputs: Mapping[Path, Callable[[], None]]) -> Result:
        """Check the rules, and call each directory's writer in `outputs` if they all hold.

        Returns `result` with its rules. The JUnit and Markdown files are written either way.
        Raises `RuleCheckFailed` if a rule does not hold.
        """
        rule_results = rules.check_rules(self._rules, result.figures)
        failure_messages = [
            rule_result["message"] for rule_result in rule_results if not rule_result["holds"]
        ]
        if not failure_messages:
            for write_output in outputs.values():
                write_output()
        elif outputs:  # the suggested command would use a detector that was not saved
            result = replace(result, report=result.report | {"next_step": ""})
        if not (self._rules or self._junit_path or self._markdown_path):
            return result
        from salf_async.report.render import ci

        result = replace(result, figures=result.figures | {"rules": rule_results})
        for path, render in (
            (self._junit_path, ci.render_junit),
            (self._markdown_path, ci.render_markdown),
        ):
            if path:
                self._write_file(Path(path), render(result.report, rule_results))
        if failure_messages:
            raise RuleCheckFailed(failure_messages, result, list(outputs))
        return result

    def _write_file(self, path: Path, text: str) -> None:
        try:
            with replace_if_unmodified(path, self._cache_directory) as temporary_path:
                temporary_path.write_text(text, "utf-8")
        except OSError as error:
            raise SalfError(describe_file_error(error)) from None
