"""An attack's query budget per item, which depends on the cost of one query."""

from salf_async.protocols import Detector, LlmCaller, RemoteDetector
from salf_async.settings import Settings
from salf_async.tags import get_detector_tags

DEFAULT_QUERY_BUDGET, HEAVY_MODEL_QUERY_BUDGET = 100, 15
# With the final scoring, this is no more than the seeded probes need for the shortest texts.
METERED_QUERY_BUDGET = 3
MIN_THOROUGH_QUERY_BUDGET = 10  # with fewer, the report calls an audit light


def is_metered(detector: Detector) -> bool:
    """Return whether each query of `detector` loads an external service, and may cost money."""
    return isinstance(detector, RemoteDetector | LlmCaller)


def get_query_budget(detector: Detector, settings: Settings) -> int:
    """Return `settings.queries` if it is set, and otherwise the default for `detector`."""
    if settings.queries:
        return settings.queries
    if is_metered(detector):
        return METERED_QUERY_BUDGET
    return (
        HEAVY_MODEL_QUERY_BUDGET
        if get_detector_tags(detector).expensive_inference
        else DEFAULT_QUERY_BUDGET
    )


def get_local_query_budget(settings: Settings) -> int:
    """Return the budget for a target's local stage. `settings.queries` can only raise it."""
    return max(settings.queries or 0, DEFAULT_QUERY_BUDGET)
