"""`salf check`: send one small request to each configured model, before a run depends on it."""

import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, get_args

from salf_async.commands.execution import execute_command
from salf_async.errors import ItemFailedError, RunInterruptedError, SalfError
from salf_async.llm import chat
from salf_async.llm.routes import Route, resolve_route
from salf_async.protocols import Demand, Request
from salf_async.runtime.plan import CommandInvocation, RunPlan
from salf_async.runtime.run import RunContext
from salf_async.settings import Role, Settings, load_settings
from salf_async.storage.journal import summarize_cost
from salf_async.storage.run_directory import JOURNAL_FILE

_REQUEST = Request(
    [chat.create_user_message('This is a test of the connection. Reply in JSON: {"ready": true}')],
    32,
    chat.create_object_schema(ready={"type": "boolean"}),
)


class ModelCheckResult(TypedDict):
    """The result for one model, which all of `roles` use.

    `problem` is the error message with its remedy, or empty if the model `works`. `calls` and `usd`
    count the billed requests, and `seconds` is the duration of the check.
    """

    roles: list[str]
    provider: str
    model: str
    works: bool
    problem: str
    calls: int
    usd: float
    seconds: float


class CheckResult(TypedDict):
    """The results of all `models`, whether every one `works`, and their total cost in `usd`."""

    works: bool
    usd: float
    models: list[ModelCheckResult]


def check(config: str | Path | None = None, *, set: Mapping[str, Any] | None = None) -> CheckResult:
    """Request a few tokens of JSON from each model, as a run would, and store no run.

    Roles with identical model settings share one request.

    Args:
        config: The path of a TOML settings file.
        set: Settings that override the file, by dotted key.

    Returns:
        One result for each model. A model that fails is reported there and raises no exception.

    Raises:
        InputError: The settings are invalid.
    """
    settings = load_settings(config, set)
    groups: dict[str, tuple[Route, list[str]]] = {}
    for role in (*get_args(Role), *(f"model:{name}" for name in settings.models)):
        route = resolve_route(settings, role)
        groups.setdefault(route.model.model_dump_json(), (route, []))[1].append(role)
    models = [_check_model(settings, route, roles) for route, roles in groups.values()]
    usd = round(sum(model["usd"] for model in models), 12)
    return CheckResult(works=all(model["works"] for model in models), usd=usd, models=models)


def _check_model(settings: Settings, route: Route, roles: list[str]) -> ModelCheckResult:
    async def plan_request(run: RunContext) -> RunPlan[Any]:
        parse = partial(chat.parse_json_object, ready=bool)
        send_request = partial(run.ask, roles[0], "check", _REQUEST, parse)
        return RunPlan({}, send_request, [Demand(roles[0], 1, 20, 10)])

    with tempfile.TemporaryDirectory() as temporary_directory:
        runs_dir = Path(temporary_directory)
        overrides = {"runs_dir": runs_dir, "attempts": 2, "skip_failed": False, "cluster": None}
        invocation = CommandInvocation("check", {}, run_id="check", quiet=True)
        problem, started_at = "", time.monotonic()
        try:
            execute_command(invocation, settings.model_copy(update=overrides), plan_request)
        except RunInterruptedError:
            raise
        except SalfError as error:
            problem = str(error)
        except ItemFailedError as error:
            problem = error.reason
        cost = summarize_cost(runs_dir / "check" / JOURNAL_FILE)
    return ModelCheckResult(
        roles=roles,
        provider=route.model.provider or "",
        model=route.name,
        works=not problem,
        problem=problem,
        calls=cost["calls"],
        usd=cost["usd"],
        seconds=round(time.monotonic() - started_at, 2),
    )
