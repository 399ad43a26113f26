"""A run's event loop: progress, log syncs, cancellation by signal or task, and the final state."""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from types import FrameType
from typing import TypeVar

import anyio
from anyio import to_thread

from salf_async.errors import RunInterruptedError, SalfError
from salf_async.runtime.event_loop import run_event_loop
from salf_async.runtime.run import RunContext

T = TypeVar("T")

_POLL_INTERVAL_SECONDS = 0.2

# `salf_async.aio` sets this event, from another thread, when the awaiting task is cancelled.
cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


def run_until_complete(run: RunContext, main: Callable[[], Awaitable[T]]) -> T:
    """Run `main` in a new event loop, and record its outcome if it activates `run`.

    The first SIGINT or SIGTERM lets in-flight calls finish, and the second exits the process.

    Raises:
        Exception: The first reason for which `run` was cancelled, if `main` fails.
    """
    loops: list[asyncio.AbstractEventLoop] = []
    external_cancel_event = cancel_event.get()
    previous_handler = signal.getsignal(signal.SIGINT)

    async def start_main() -> T:
        loops.append(asyncio.get_running_loop())
        return await _supervise_main(run, main(), external_cancel_event)

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        if not run.active_run:
            if callable(previous_handler) and previous_handler is not signal.default_int_handler:
                previous_handler(signal_number, frame)
            raise RunInterruptedError("Interrupted before the run began.")
        if isinstance(run.cancellation.reason, RunInterruptedError):
            os._exit(RunInterruptedError.exit_code)
        run.cancellation.reason = reason = RunInterruptedError("Interrupted.")
        with suppress(RuntimeError):  # the loop has just closed
            loops[0].call_soon_threadsafe(run.cancellation.cancel, reason)
            loops[0].call_soon_threadsafe(
                run.print_message, "Finishing calls in flight. Again exits at once."
            )

    with _install_signal_handler(handle_signal), _raise_gc_thresholds():
        return run_event_loop(start_main)


async def _supervise_main(
    run: RunContext, main: Awaitable[T], external_cancel_event: threading.Event | None
) -> T:
    return_values: list[T] = []  # empty if `main` fails
    async with anyio.create_task_group() as group:
        group.start_soon(_poll_run, run, external_cancel_event)
        try:
            value = await main
            if run.active_run and run.active_run.llm:
                await run.active_run.llm.client.verify_models()
            return_values.append(value)
        except Exception as error:
            run.cancellation.cancel(error)
        finally:
            group.cancel_scope.cancel()
            run.progress.close()
    if active_run := run.active_run:
        if active_run.llm:
            await active_run.llm.client.close()
        active_run.files.record_outcome(None if return_values else run.cancellation.reason)
    if not return_values:
        raise run.cancellation.reason or AssertionError("`main` ended without a value or an error")
    return return_values[0]


async def _poll_run(run: RunContext, external_cancel_event: threading.Event | None) -> None:
    while True:
        await anyio.sleep(_POLL_INTERVAL_SECONDS)
        run.progress.refresh_display()
        if external_cancel_event and external_cancel_event.is_set():
            run.cancellation.cancel(RunInterruptedError("Cancelled."))
        try:
            if run.active_run:
                await to_thread.run_sync(run.active_run.files.sync_logs)
        except SalfError as error:
            run.cancellation.cancel(error)


@contextmanager
def _install_signal_handler(handler: Callable[..., None]) -> Iterator[None]:
    with ExitStack() as exit_stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                previous_handler = signal.signal(signal_number, handler)
                exit_stack.callback(signal.signal, signal_number, previous_handler)
        yield


@contextmanager
def _raise_gc_thresholds() -> Iterator[None]:
    """With thousands of in-flight calls or a million items, the default collector dominates."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
