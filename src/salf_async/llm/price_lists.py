"""List prices by provider and model: genai-prices' bundled data, and the few that it lacks.

Only `genai_prices.data` is read, never the library's downloadable snapshot. It is imported at the
first lookup, so that runs on local models do not load it.
"""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from salf_async.llm.prices import PriceSchedule, TokenRates
from salf_async.llm.providers import detect_provider

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

# The Singapore region in January 2027, from the table of litellm 1.117.
DASHSCOPE_RATES = {
    "qwen3.8-flash": TokenRates(0.15, 0.016, 0.20, 0.47),
    "deepseek-v4-pro": TokenRates(2.40, 0.20, 2.40, 4.80),
}
_LIST_IDS = {"gemini": "google"}  # where the library's id differs from the provider's name
_RATE_KEYS = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "output_mtok")
# Charges on every plain chat request that `TokenRates` cannot express.
_UNSUPPORTED_KEYS = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")
_LOOKAHEAD_MINUTES = range(0, 25 * 60, 15)  # covers every daily price window

# Ascending pairs of a threshold and the rates that apply above that many input tokens.
PriceTiers = list[tuple[int, TokenRates]]


def find_list_id(url: str) -> str | None:
    """Return the id of the price list of the provider at `url`, or None for an unknown host."""
    if detect_provider(url) == "dashscope":
        return "dashscope"
    from genai_prices.data import providers

    return next((entry.id for entry in providers if re.match(entry.api_pattern, url)), None)


def find_list_price(list_id: str, model_name: str) -> PriceSchedule | None:
    """Return the price of `model_name` at one provider, or None if it is not listed there.

    Args:
        list_id: A provider's name, or a result of `find_list_id`.
        model_name: The model's name at that provider.
    """
    if list_id == "dashscope":
        rates = DASHSCOPE_RATES.get(strip_snapshot_date(model_name))
        return PriceSchedule(rates) if rates else None
    return _find_library_price(_LIST_IDS.get(list_id, list_id), model_name.removeprefix("models/"))


def strip_snapshot_date(model_name: str) -> str:
    """Return `model_name` without a suffix such as `-2026-09-22` or `-20260922`."""
    return re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model_name)


@lru_cache
def _find_library_price(list_id: str, model_name: str) -> PriceSchedule | None:
    from genai_prices.data import providers

    # The library would fall back to any vendor's list. Only Azure's Global deployments of OpenAI's
    # models are known to cost what OpenAI charges.
    list_ids = [list_id, "openai"] if list_id == "azure" else [list_id]
    price_lists = {entry.id: entry for entry in providers}
    models = (price_lists[name].find_model(model_name) for name in list_ids if name in price_lists)
    if (model := next(filter(None, models), None)) is None:
        return None
    price = model.get_prices(datetime.now(UTC))
    if any(vars(price).get(key) for key in _UNSUPPORTED_KEYS):
        return None
    # A missing price means "free" or "not a chat model" to the library, and "unknown" here.
    is_priced = vars(price).get("input_mtok") and vars(price).get("output_mtok")
    return _LibrarySchedule(model, list_id) if is_priced else None


class _LibrarySchedule(PriceSchedule):
    """The library's prices as floats, cached by the minute to keep its cost out of every call."""

    def __init__(self, model: "ModelInfo", list_id: str) -> None:
        self._model, self._list_id = model, list_id
        self._get_tiers = lru_cache(maxsize=8)(self._compute_tiers)
        self._get_max_tiers = lru_cache(maxsize=2)(self._compute_max_tiers)

    def get_rates(
        self, timestamp: float, input_tokens: int = 0, is_flex: bool = False
    ) -> TokenRates:
        return _select_tier(self._get_tiers(int(timestamp // 60), is_flex), input_tokens)

    def get_max_rates(self, timestamp: float, input_tokens: int = 0) -> TokenRates:
        return _select_tier(self._get_max_tiers(int(timestamp // 3600)), input_tokens)

    def _compute_tiers(self, minute: int, is_flex: bool) -> PriceTiers:
        instant = datetime.fromtimestamp(minute * 60, UTC)
        if self._list_id == "deepseek" and instant.weekday() >= 5:
            instant = instant.replace(hour=12)  # weekends are off-peak, which the library omits
        context = {"service_tier": "flex"} if is_flex else None
        return _convert_price(self._model.get_prices(instant, context))

    def _compute_max_tiers(self, hour: int) -> PriceTiers:
        instants = (
            datetime.fromtimestamp((hour * 60 + minute) * 60, UTC) for minute in _LOOKAHEAD_MINUTES
        )
        prices = {id(price): price for price in map(self._model.get_prices, instants)}
        tiers = [tier for price in prices.values() for tier in _convert_price(price)]
        return [
            (
                threshold,
                TokenRates.get_maximum(rates for start, rates in tiers if start <= threshold),
            )
            for threshold in sorted({start for start, _ in tiers})
        ]


def _select_tier(tiers: PriceTiers, input_tokens: int) -> TokenRates:
    return next(rates for start, rates in reversed(tiers) if input_tokens > start)


def _convert_price(price: "ModelPrice") -> PriceTiers:
    from genai_prices.types import TieredPrices

    steps_by_key: list[dict[int, float]] = []
    for value in map(vars(price).get, _RATE_KEYS):
        if isinstance(value, TieredPrices):
            steps = {-1: float(value.base)}
            steps |= {tier.start: float(tier.price) for tier in value.tiers}
        elif value is None and steps_by_key:
            steps = steps_by_key[0]  # cache reads and writes default to the input price
        else:
            steps = {-1: float(value or 0)}
        steps_by_key.append(steps)
    tiers = []
    for start in sorted(set().union(*steps_by_key)):
        values = (steps[max(key for key in steps if key <= start)] for steps in steps_by_key)
        tiers.append((start, TokenRates(*values)))
    return tiers
