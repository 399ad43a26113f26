"""Execution of CPU-bound batches, in a thread of this process or on a Dask cluster."""

import logging
import os
import pickle
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any, TypeVar

from anyio import to_thread

from salf_async.errors import InputError, Stopped, import_object
from salf_async.protocols import Cancellation

T = TypeVar("T")
R = TypeVar("R")

_NO_WORKER_TIMEOUT_SECONDS = 120
# A terminal sends SIGINT to the workers too, but the run must stop them itself.
_IGNORE_SIGINT_SOURCE = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


class WorkerPool:
    """Executes batches for one run.

    Args:
        address: A Dask scheduler's address, `local:N` to start N workers, or None for a thread.
        cancellation: Checked between batches, and while waiting for the cluster.
        exit_stack: Closes the connection, and stops a local cluster.

    Raises:
        InputError: `address` is invalid, or no scheduler responds there.
    """

    def __init__(
        self, address: str | None, cancellation: Cancellation, exit_stack: ExitStack
    ) -> None:
        self._cancellation = cancellation
        self._client = _connect_to_cluster(address, exit_stack) if address else None
        # A function may hold a model, so it is uploaded once and not with every batch.
        self._upload_function = lru_cache(maxsize=4)(
            lambda function: self._submit_task(bytes, function)
        )
        exit_stack.callback(self._upload_function.cache_clear)

    async def map_batches(
        self, function: Callable[[T], R], batches: Iterable[T]
    ) -> AsyncIterator[R]:
        """Yield `function(batch)` for each of `batches`, in order.

        Raises:
            InputError: `function` cannot be pickled, or a worker cannot import its module.
            Stopped: The cluster lost its scheduler, its workers or a batch.
        """
        if self._client is None:
            for batch in batches:
                self._cancellation.raise_if_cancelled()
                yield await to_thread.run_sync(function, batch)
            return
        function_future = self._upload_function(_serialize_value(function))
        max_pending = 4 * max(2, await to_thread.run_sync(self._count_threads))
        pending: deque[Any] = deque()
        for batch in batches:
            pending.append(
                self._submit_task(_call_serialized, function_future, _serialize_value(batch))
            )
            if len(pending) >= max_pending:
                yield await to_thread.run_sync(self._wait_for_result, pending.popleft())
        while pending:
            yield await to_thread.run_sync(self._wait_for_result, pending.popleft())

    def _submit_task(self, *arguments: Any) -> Any:
        assert self._client
        with self._translate_connection_errors():
            return self._client.submit(*arguments, pure=False)

    def _count_threads(self) -> int:
        assert self._client
        with self._translate_connection_errors():
            return int(sum(self._client.nthreads().values()))

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except (
            OSError,
            AttributeError,
            RuntimeError,
            import_object("distributed.client:ClosedClientError"),
        ):
            self._cancellation.raise_if_cancelled()
            raise Stopped(
                "The connection to the Dask scheduler was lost. Start it again."
            ) from None

    def _wait_for_result(self, future: Any) -> Any:
        distributed = import_object("distributed")
        last_worker_time = time.monotonic()
        while not future.done():
            self._cancellation.raise_if_cancelled()
            with suppress(TimeoutError, distributed.CancelledError):
                future.exception(timeout=0.5)
            if future.done() or self._count_threads():
                last_worker_time = time.monotonic()
            elif time.monotonic() - last_worker_time > _NO_WORKER_TIMEOUT_SECONDS:
                raise Stopped(
                    f"The cluster has had no worker for {_NO_WORKER_TIMEOUT_SECONDS} s. Start some."
                )
        self._cancellation.raise_if_cancelled()
        try:
            return future.result()
        except (distributed.KilledWorker, distributed.CancelledError):
            raise Stopped(
                "The cluster lost a batch: its scheduler has gone, or the batch killed several "
                "workers. Check their logs and their memory."
            ) from None
        except ModuleNotFoundError as error:
            raise InputError(
                f"A worker cannot import {error.name}. Give the workers this Python environment."
            ) from None


def _serialize_value(value: object) -> bytes:
    """Dask searches anything but bytes for tasks, which takes longer than most batches."""
    try:
        payload: bytes = import_object("cloudpickle").dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"This work cannot be sent to a cluster: {error}. Run it without --cluster."
        ) from None
    return payload


@lru_cache(maxsize=4)
def _deserialize_function(function: bytes) -> Any:
    return pickle.loads(function)


def _call_serialized(function: bytes, batch: bytes) -> Any:
    return _deserialize_function(function)(pickle.loads(batch))


def _connect_to_cluster(address: str, exit_stack: ExitStack) -> Any:
    distributed = import_object("distributed")
    scheme, _, worker_count = address.partition(":")
    target = _start_local_cluster(worker_count, exit_stack) if scheme == "local" else address
    try:
        return exit_stack.enter_context(
            distributed.Client(target, timeout=10, set_as_default=False)
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler responds at {address} ({error}). "
            "Start one with `dask scheduler`, or pass --cluster local:N."
        ) from None


def _start_local_cluster(worker_count: str, exit_stack: ExitStack) -> Any:
    max_workers = 4 * (os.cpu_count() or 1)
    if not worker_count.isdecimal() or not 1 <= int(worker_count) <= max_workers:
        raise InputError(
            f"--cluster local:N takes a number of workers from 1 to {max_workers}, "
            f"but N is {worker_count!r}."
        )
    environment = dict(os.environ)
    exit_stack.callback(_restore_environment, environment)  # a worker's restart changes it again
    cluster = import_object("distributed").LocalCluster(
        n_workers=int(worker_count),
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        env={"TOKENIZERS_PARALLELISM": "false"},
        preload=[_IGNORE_SIGINT_SOURCE],
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
    _restore_environment(environment)
    return exit_stack.enter_context(cluster)


def _restore_environment(environment: dict[str, str]) -> None:
    """Dask limits its workers' threads through `os.environ`, which would limit this process too."""
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
