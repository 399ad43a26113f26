"""Notes for the report, which a command may add before its run directory is open."""

from collections.abc import Callable

from salf_async.storage.results import ResultStore


class NoteBuffer:
    """Prints each distinct note once, and stores it as soon as there is a result store."""

    def __init__(self, print_message: Callable[[str], None]) -> None:
        self._print_message = print_message
        self._notes: list[str] = []
        self._results: ResultStore | None = None

    def add_note(self, text: str) -> None:
        """Print and store the note `text`, unless it has been added before."""
        if text not in self._notes:
            self._notes.append(text)
            self._print_message(text)
            if self._results is not None:
                self._results.add_note(text, text)

    def attach_store(self, results: ResultStore) -> None:
        """Store the buffered notes, and all later ones, in `results`."""
        self._results = results
        for text in self._notes:
            results.add_note(text, text)
