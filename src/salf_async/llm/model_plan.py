"""The language models of one run: their identity, their estimated cost and their client."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from salf_async.llm.estimate import check_default_budget, estimate_cost
from salf_async.llm.routes import RoutingTable
from salf_async.llm_types import CostEstimate, ModelIdentity
from salf_async.protocols import Demand, DemandForLimit
from salf_async.settings import Settings

if TYPE_CHECKING:
    from salf_async.llm.client import LlmClient
    from salf_async.llm.dependencies import ClientDependencies


class LlmPlan:
    """The models that a run's usage estimates require. Constructing it sends no request.

    Raises:
        InputError: The settings of a required role are invalid, or its price is unknown.
    """

    def __init__(self, settings: Settings, usage_estimates: Sequence[Demand]) -> None:
        self._routes = RoutingTable(settings, {usage.role for usage in usage_estimates})
        self._estimate = estimate_cost(usage_estimates, self._routes)

    @property
    def identity(self) -> dict[str, ModelIdentity]:
        """The model settings that the run's results depend on, by role."""
        return self._routes.identity

    @property
    def estimate(self) -> CostEstimate:
        """The estimated calls, cost and duration."""
        return self._estimate

    def check_can_start(self, estimate_at_limit: DemandForLimit | None) -> None:
        """Check the default budget and the credentials of a new run.

        Args:
            estimate_at_limit: Used to suggest the largest `--limit` within the default budget.

        Raises:
            InputError: The run is likely to exceed the default budget, or a key is missing.
        """
        check_default_budget(self._estimate, self._routes, estimate_at_limit)
        self._routes.check_credentials()

    def create_client(self, dependencies: "ClientDependencies") -> "LlmClient":
        """Open the run's journal and return the client. The caller must close the client."""
        from salf_async.llm.client import LlmClient  # loads the HTTP libraries

        return LlmClient(self._routes, dependencies)
