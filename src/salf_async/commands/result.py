"""A command's result, and the errors that carry one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from salf_async.errors import RuleBroken, Stopped
from salf_async.llm_types import DryRunEstimate
from salf_async.report.schema.report import Report


@dataclass(frozen=True)
class Result:
    """What a command that starts or resumes a run returns.

    Attributes:
        id: The run's id.
        folder: The run directory.
        report: The content of `report.json`. It is empty after a dry run, or if it was unwritable.
        value: The command's own return value, which its docstring describes.
        estimate: After a dry run, the calls, cost and duration to expect.
        figures: What the command prints with `--json`.
        printed_messages: The messages that were printed during the run.
    """

    id: str
    folder: Path
    report: Report = field(default_factory=lambda: cast(Report, {}), repr=False)
    value: Any = field(default=None, repr=False)
    estimate: DryRunEstimate | None = None
    figures: dict[str, Any] = field(default_factory=dict, repr=False)
    printed_messages: Sequence[str] = field(default=(), repr=False)

    def _repr_html_(self) -> str | None:
        """Render the report's summary in a notebook."""
        from salf_async.report.render.page import render_summary

        return render_summary(self.report) if self.report else None


class RunStopped(Stopped):
    """A run stopped after it had begun. `partial` is the result of what it had finished."""

    def __init__(self, cause: Stopped, partial: Result, resume_command: str) -> None:
        super().__init__(f"{cause}\nNothing is lost. To resume: {resume_command}")
        self.exit_code = cause.exit_code
        self.partial = partial


class RuleCheckFailed(RuleBroken):
    """A run finished and broke a rule. `result` is its result."""

    def __init__(
        self, messages: list[str], result: Result, unsaved_directories: Sequence[Path] = ()
    ) -> None:
        lines = [f"Rule broken: {message}" for message in messages]
        lines += [
            f"The detector was not saved, so {directory} is unchanged. To save it anyway, repeat "
            f"the command with --run-id {result.id} and without --require."
            for directory in unsaved_directories
        ]
        super().__init__("\n".join(lines))
        self.result = result
