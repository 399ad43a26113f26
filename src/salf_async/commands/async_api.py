"""`salf_async.aio`: every command as a coroutine, such as `await aio.stress("ngram", "demo")`.

A command runs in a thread with an event loop of its own, so its CPU work never stalls the
caller's loop. Cancelling the task stops the run as Ctrl-C does, and the same call resumes it.
"""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from salf_async.errors import import_object
from salf_async.runtime.driver import cancel_event


def _make_async(command: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
    @functools.wraps(command)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        context, stop_event = contextvars.Context(), threading.Event()
        context.run(cancel_event.set, stop_event)
        call_command = functools.partial(context.run, command, *args, **kwargs)
        future = asyncio.get_running_loop().run_in_executor(None, call_command)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            stop_event.set()
            await asyncio.gather(future, return_exceptions=True)  # in-flight calls are paid for
            raise

    return call_async


class _AsyncCommands:
    """Has a coroutine function for each command, which is imported on first use."""

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        if not name[0].islower() or name == "aio":
            raise AttributeError(name)
        return _make_async(import_object(f"salf_async:{name}"))


aio = _AsyncCommands()
