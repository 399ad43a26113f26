"""What the user asked a command to do, and the plan that the command makes of it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from salf_async.protocols import Demand, DemandForLimit

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class CommandInvocation:
    """The inputs of one start of a command, other than its settings.

    Attributes:
        command: The command's name.
        arguments: The command's arguments as JSON values, which are stored for `resume`.
        run_id: The value of `--run-id`, or None to derive the id from the run's identity.
        reuse: The value of `--reuse`: the id or path of a run whose responses may be used.
        dry_run: Whether to estimate the run without executing it.
        quiet: Whether to suppress messages and progress.
        verbose: Whether to print the event log, and to log each LLM call in it.
        stored_prompts_directory: A resumed run's own copy of the prompt templates.
        require: The values of `--require`.
        config: The value of `--config`.
    """

    command: str
    arguments: Mapping[str, Any]
    run_id: str | None = None
    reuse: str | None = None
    dry_run: bool = False
    quiet: bool = False
    verbose: bool = False
    stored_prompts_directory: Path | None = None
    require: Sequence[str] = ()
    config: str | None = None


@dataclass(frozen=True)
class RunPlan(Generic[T_co]):
    """What a command returns once it has read its data and built its methods.

    Attributes:
        identity: Everything that the results depend on, under keys of `RunIdentity`. The launcher
            adds the command, the revision, the shared settings and the models.
        execute: The work. It is called with the run directory open, and not at all for a dry run
            or for a run that an earlier revision completed.
        usage_estimates: The LLM calls that `execute` expects to make. Without any, it cannot ask.
        estimate_at_limit: The usage estimates under another `--limit`, from which a limit is
            suggested when the run would exceed the default budget.
        counts: Further numbers that a dry run reports, such as `queries`.
    """

    identity: Mapping[str, Any]
    execute: Callable[[], Awaitable[T_co]]
    usage_estimates: Sequence[Demand] = ()
    estimate_at_limit: DemandForLimit | None = None
    counts: Mapping[str, int] = field(default_factory=dict)
