"""Running a coroutine function from synchronous code."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


def run_event_loop(main: Callable[[], Awaitable[T]]) -> T:
    """Return `await main()` from a new loop, in a thread if a loop is running (a notebook)."""

    def run_main() -> T:
        return anyio.run(main, backend_options={"use_uvloop": sys.platform != "win32"})

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(run_main).result()
    return run_main()


class BackgroundLoop:
    """An event loop in a daemon thread, which awaits `on_stop` before it ends."""

    def __init__(self, on_stop: Callable[[], Awaitable[None]]) -> None:
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._stop_event = asyncio.Event()
        self._futures: set[Future[Any]] = set()

        async def main() -> None:
            started.set_result(asyncio.get_running_loop())
            await self._stop_event.wait()
            for future in self._futures.copy():
                future.cancel()
            await on_stop()

        self._thread = threading.Thread(target=run_event_loop, args=[main], daemon=True)
        self._thread.start()
        self._loop = started.result()

    def submit_task(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start `coroutine` as a task, from any thread. Cancelling the future cancels the task."""
        self._futures.add(future := asyncio.run_coroutine_threadsafe(coroutine, self._loop))
        future.add_done_callback(self._futures.discard)
        return future

    def close(self) -> None:
        """Cancel the submitted tasks and end the loop. Wait for that, except in its own thread."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop_event.set)
            if threading.current_thread() is not self._thread:
                self._thread.join()
