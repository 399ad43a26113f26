"""Connect to each route's servers on first use, and send LLM calls to them."""

from contextlib import ExitStack
from typing import NamedTuple

import anyio
from anyio import to_thread

from salf_async.errors import RetryLaterError, Status, import_object
from salf_async.llm.budget import Budget
from salf_async.llm.call import STATUS_BY_ACTION, LlmCall, SharedCallState
from salf_async.llm.dependencies import SenderDependencies
from salf_async.llm.request_builder import RequestBuilder
from salf_async.llm.routes import Route, RoutingTable
from salf_async.net.endpoint import Endpoint, EndpointConfig
from salf_async.net.errors import RequestFailure
from salf_async.net.retrying_client import RetryingClient
from salf_async.net.secrets import SecretStore
from salf_async.net.transport import raise_open_file_limit
from salf_async.runtime.priority_semaphore import PrioritySemaphore
from salf_async.storage.journal import CallJournal, ResponseRecord

EMBEDDED_CONTEXT_TOKENS = 8192


class _RouteConnection(NamedTuple):
    client: RetryingClient
    builder: RequestBuilder
    price_check_semaphore: PrioritySemaphore | None


class RequestSender:
    """Sends calls through one `RetryingClient` for each deployment.

    Attributes:
        state: The budget, journal and limits that all calls share.
    """

    def __init__(
        self, routes: RoutingTable, journal: CallJournal, dependencies: SenderDependencies
    ) -> None:
        self._routes, self._settings, self._dependencies = routes, routes.settings, dependencies
        self._exit_stack = ExitStack()
        self._clients_by_deployment: dict[object, RetryingClient] = {}
        self._connections: dict[Route, _RouteConnection] = {}
        self._connection_lock = anyio.Lock()
        cancellation, concurrency = dependencies.cancellation, routes.settings.concurrency
        endpoints = {
            (url, route.deployment_key)
            for route in routes.by_role.values()
            for url in route.urls or [""]
        }
        raise_open_file_limit(len(endpoints) * (concurrency or 256))
        semaphore = None
        if concurrency and len(endpoints) > 1:  # a single endpoint enforces --concurrency itself
            semaphore = PrioritySemaphore(concurrency, cancellation)
        budget = Budget(routes.budget_usd, journal, cancellation, dependencies.print_message)
        self.state = SharedCallState(budget, journal, cancellation, SecretStore(), semaphore)

    @property
    def in_flight_count(self) -> int:
        """The number of calls in flight over all deployments."""
        return sum(client.in_flight_count for client in self._clients_by_deployment.values())

    async def close(self) -> None:
        """Close all connections, and stop any embedded server."""
        with self._exit_stack:
            for client in self._clients_by_deployment.values():
                await client.close()

    async def send_call(self, call: LlmCall, max_attempts: int | None = None) -> ResponseRecord:
        """Send `call`, and return its journalled completion or permanent failure.

        Args:
            call: The call.
            max_attempts: The attempt limit; the `attempts` setting by default.

        Raises:
            RetryLaterError: Every attempt failed, and the `skip_failed` setting is off.
            Stopped: The error is fatal, the budget is exhausted, or the run was cancelled.
        """
        connection = self._connections.get(call.route) or await self._connect_route(call.route)
        call.prepare_request(self.state, connection.builder, connection.price_check_semaphore)
        result = await connection.client.send_request(call, max_attempts or self._settings.attempts)
        if not isinstance(result, RequestFailure):
            return result
        status = STATUS_BY_ACTION.get(result.rule.action, Status.ERROR)
        if status is Status.ERROR and not self._settings.skip_failed:
            raise RetryLaterError(f"{call.step}: {result.description}")
        record = call.create_record(status, result.description)
        self.state.journal.record_response(call.key, record, keep_reservation=result.maybe_billed)
        return record

    async def _connect_route(self, route: Route) -> _RouteConnection:
        # Routes connect lazily, so that a replayed run needs no API key and no server.
        async with self._connection_lock:
            cancellation, clients = self.state.cancellation, self._clients_by_deployment
            cancellation.raise_if_cancelled()
            if route.deployment_key not in clients:
                clients[route.deployment_key] = await self._create_client(route)
            if route not in self._connections:
                self._connections[route] = _RouteConnection(
                    clients[route.deployment_key],
                    RequestBuilder(route, self.state.secrets),
                    PrioritySemaphore(1, cancellation) if route.is_assumed_free else None,
                )
            return self._connections[route]

    async def _create_client(self, route: Route) -> RetryingClient:
        provider = route.provider
        secrets, cancellation = self.state.secrets, self.state.cancellation
        max_concurrency = self._settings.concurrency or provider.concurrency
        urls, api_key = route.urls, route.get_api_key()
        if route.is_embedded:
            max_concurrency = min(max_concurrency, provider.concurrency)
            url, api_key = await to_thread.run_sync(self._start_embedded_server, route)
            urls = (url,)
        headers = {}
        if api_key:
            secrets.register_secret(api_key)
            is_bearer = provider.key_header == "authorization"
            headers[provider.key_header] = f"Bearer {api_key}" if is_bearer else api_key
        rpm, tpm = self._routes.get_rate_limits(route)
        config = EndpointConfig(
            max_concurrency=max_concurrency,
            timeout=route.timeout,
            rpm=rpm,
            tpm=tpm,
            token_accounting=provider.token_accounting,
            limits_concurrency=provider.limits_concurrency,
        )
        replicas = [
            Endpoint(url, f"{secrets.expand_url(url)}/chat/completions", config, cancellation)
            for url in urls
        ]
        return RetryingClient(
            replicas,
            headers,
            secrets,
            cancellation,
            self._dependencies.event_log,
            tolerates_error_responses=self._settings.skip_failed,
        )

    def _start_embedded_server(self, route: Route) -> tuple[str, str]:
        """Start the server, and return its base URL and API key."""
        server = import_object("salf_async.llm.embedded.server:EmbeddedServer")(
            route.name,
            cache_directory=self._settings.cache_directory,
            slot_count=1,  # the fastest on a CPU, and it keeps the most prompts in the cache
            context_tokens=route.model.context or EMBEDDED_CONTEXT_TOKENS,
            print_message=self._dependencies.print_message,
        )
        self._exit_stack.callback(server.close)
        return server.url, server.api_key
