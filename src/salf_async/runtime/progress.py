"""Progress on stderr: live bars on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from salf_async.items import sanitize_for_terminal
from salf_async.protocols import ProgressCallback

_PLAIN_LINE_INTERVAL_SECONDS = 10.0


def format_time_left(seconds: float) -> str:
    """Return `seconds` as the suffix of a progress line, such as ", 0:01:30 left"."""
    return f", {timedelta(seconds=round(seconds))} left"


@dataclass(eq=False)
class _ProgressTask:
    label: str
    total: int
    shows_time_left: bool
    completed: int = 0
    start_time: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        text = f"{self.label} {self.completed:,}/{self.total:,}"
        if self.shows_time_left and 0 < self.completed < self.total:
            seconds_left = (
                (time.monotonic() - self.start_time)
                * (self.total - self.completed)
                / self.completed
            )
            text += format_time_left(seconds_left)
        return text


class ProgressDisplay:
    """Prints messages and progress, unless `quiet`.

    Only `refresh_display` draws, a few times a second, so advancing a task is cheap.

    Attributes:
        format_footer: Returns the line below the tasks.
        printed_messages: The messages so far, so that a summary need not repeat them.
    """

    def __init__(self, *, quiet: bool) -> None:
        self.format_footer: Callable[[], str] = str
        self.printed_messages: list[str] = []
        self._is_quiet = quiet
        self._tasks: list[_ProgressTask] = []
        self._last_print_time = time.monotonic()
        self._live_display: Any = None

    @contextmanager
    def track_task(
        self,
        label: str,
        total: int,
        on_advance: Callable[[], None],
        *,
        shows_time_left: bool = True,
    ) -> Iterator[ProgressCallback]:
        """Show a task of `total` units while the block runs, and yield its callback.

        The callback also calls `on_advance`, which may raise to stop the work.
        """
        task = _ProgressTask(label, total, shows_time_left)

        def advance_task(count: int) -> None:
            task.completed += count
            on_advance()

        self._tasks.append(task)
        try:
            yield advance_task
        finally:
            self._tasks.remove(task)

    def print_message(self, message: str) -> None:
        """Print `message` to stderr, without control characters."""
        if not self._is_quiet:
            self.printed_messages.append(message)
            print(sanitize_for_terminal(message), file=sys.stderr, flush=True)

    def refresh_display(self) -> None:
        """Redraw the bars on a terminal. Elsewhere, print a line at a fixed interval."""
        tasks = list(self._tasks)
        if self._is_quiet or not (tasks or self._live_display):
            return
        if sys.stderr.isatty() or self._live_display:
            self._draw_bars(tasks)
        elif time.monotonic() - self._last_print_time >= _PLAIN_LINE_INTERVAL_SECONDS:
            self._last_print_time = time.monotonic()
            self.print_message(" | ".join(filter(None, [*map(str, tasks), self.format_footer()])))

    def _draw_bars(self, tasks: list[_ProgressTask]) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        bars = Table.grid(padding=(0, 1))
        for task in tasks:
            bars.add_row(
                ProgressBar(task.total, task.completed, width=24),
                Text(sanitize_for_terminal(str(task))),
            )
        if self._live_display is None:
            console = Console(file=sys.stderr)
            self._live_display = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live_display.start()
        self._live_display.update(Group(bars, Text(self.format_footer())), refresh=True)

    def close(self) -> None:
        """Erase the bars."""
        if self._live_display:
            self._live_display.stop()
            self._live_display = None


def print_to_stderr(message: str) -> None:
    """Print `message` without its control characters, outside a run."""
    print(sanitize_for_terminal(message), file=sys.stderr, flush=True)
