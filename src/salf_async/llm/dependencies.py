"""The services that the LLM client needs from the run that it serves."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from salf_async.items import PromptLanguage
from salf_async.protocols import Cancellation, EventSink
from salf_async.storage.log import AppendOnlyLog, CorruptionHandler


@dataclass(frozen=True, kw_only=True)
class SenderDependencies:
    """The services that sending a call needs.

    Attributes:
        cancellation: The run's token. The client cancels it on a fatal error.
        event_log: The log that receives each failed attempt.
        print_message: Prints a message for the user.
    """

    cancellation: Cancellation
    event_log: EventSink
    print_message: Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class ClientDependencies(SenderDependencies):
    """The argument of `LlmPlan.create_client`.

    Attributes:
        run_directory: The directory that holds the journal and the canary requests.
        add_note: Prints a text once, and adds it to the report.
        add_warning: Prints a warning, given as a name and a text, and adds it to the report.
        register_log: Has a log synced during the run and closed at its end.
        on_corruption: Receives the path and number of each corrupt journal line.
        render_prompt: Returns the text of a prompt template, given its name and language.
        reuse_directory: The directory of the run that `--reuse` names.
        is_id_given: Whether the user chose the run id, which disables automatic response reuse.
    """

    run_directory: Path
    add_note: Callable[[str], None]
    add_warning: Callable[[str, str], None]
    register_log: Callable[[AppendOnlyLog], None]
    on_corruption: CorruptionHandler
    render_prompt: Callable[[str, PromptLanguage], str]
    reuse_directory: Path | None
    is_id_given: bool
