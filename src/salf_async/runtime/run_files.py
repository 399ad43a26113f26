"""The files that one start of a run holds open."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from salf_async.runtime.events import EventLog
from salf_async.runtime.manifest import ManifestWriter
from salf_async.storage.log import AppendOnlyLog
from salf_async.storage.results import RecordStore, ResultStore
from salf_async.storage.run_directory import EVENTS_FILE, MEMORY_FILE, RESULTS_FILE


class RunFiles:
    """Writes the manifest and opens the logs of a locked run directory.

    Args:
        manifest: The manifest of this start, which names the directory.
        exit_stack: Closes the logs when the command ends.
        print_message: Reports a corrupt line to the user.
        verbose: Whether to print the event log.

    Attributes:
        events: The event log.
        results: The records that the report reads.
        memory: The records that only a resumed run reads.
    """

    def __init__(
        self,
        manifest: ManifestWriter,
        exit_stack: ExitStack,
        print_message: Callable[[str], None],
        *,
        verbose: bool,
    ) -> None:
        self.directory = directory = manifest.directory
        self.manifest = manifest
        self._exit_stack = exit_stack
        self._print_message = print_message
        self._logs: list[AppendOnlyLog] = []
        manifest.write()
        self.events = exit_stack.enter_context(EventLog(directory / EVENTS_FILE, verbose=verbose))
        self.events.log_event("start", resumed=bool(manifest.previous))
        self.results = ResultStore(directory / RESULTS_FILE, self.report_corrupt_line)
        self.memory = RecordStore(directory / MEMORY_FILE, self.report_corrupt_line)
        self.register_log(self.results.log)
        self.register_log(self.memory.log)

    def register_log(self, log: AppendOnlyLog) -> None:
        """Include `log` in `sync_logs`, and close it when the command ends."""
        self._logs.append(log)
        self._exit_stack.callback(log.close)

    def sync_logs(self) -> None:
        """Flush every registered log to the disk. Raises `Stopped` if one cannot be written."""
        for log in self._logs:
            log.sync_to_disk()

    def report_corrupt_line(self, path: Path, line_number: int) -> None:
        """Log and print that line `line_number` of `path` failed its checksum."""
        self.events.log_event("damage", file=path.name, line=line_number)
        self._print_message(
            f"{path}, line {line_number}, is damaged. Only what depends on it will be done again."
        )

    def record_outcome(self, error: BaseException | None) -> None:
        """Record that the run was stopped by `error`, or that it is done if `error` is None."""
        self.manifest.set_outcome(error)
        self.events.log_event(self.manifest.state, reason=str(error or ""))
        try:
            self.manifest.write()
        except OSError:
            if not error:  # a full disk must not mask the original error
                raise
