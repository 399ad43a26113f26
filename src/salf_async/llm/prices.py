"""Token rates and the cost of a call."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from salf_async.settings import Price
from salf_async.storage.journal import TokenCounts


@dataclass(frozen=True, slots=True)
class TokenRates:
    """Prices in USD per million tokens. The field names are stored in the journal."""

    input: float
    cached_input: float
    cache_write: float
    output: float

    @classmethod
    def from_price(cls, price: Price) -> "TokenRates":
        """Return the rates in `price`, with unset cache rates equal to the input rate."""
        cached_input = price.input if price.cached_input is None else price.cached_input
        cache_write = price.input if price.cache_write is None else price.cache_write
        return cls(price.input, cached_input, cache_write, price.output)

    @classmethod
    def get_maximum(cls, candidates: Iterable["TokenRates"]) -> "TokenRates":
        """Return the highest value of each rate among `candidates`."""
        return cls(*map(max, zip(*map(astuple, candidates), strict=True)))

    def halve_rates(self) -> "TokenRates":
        """Return a copy with every rate halved."""
        return TokenRates(
            self.input / 2, self.cached_input / 2, self.cache_write / 2, self.output / 2
        )

    def compute_cost(self, tokens: TokenCounts) -> float:
        """Return the cost of `tokens` in USD."""
        uncached_tokens = max(0, tokens.input - tokens.cached - tokens.written)
        cache_cost = tokens.cached * self.cached_input + tokens.written * self.cache_write
        return (uncached_tokens * self.input + cache_cost + tokens.output * self.output) / 1e6

    def compute_max_cost(self, input_tokens: int, output_tokens: int) -> float:
        """Return the cost in USD if all `input_tokens` are billed at the highest input rate."""
        max_input_rate = max(self.input, self.cached_input, self.cache_write)
        return (input_tokens * max_input_rate + output_tokens * self.output) / 1e6


FREE_RATES = TokenRates(0, 0, 0, 0)
MIN_HOSTED_RATES = TokenRates(0.1, 0.01, 0.1, 0.4)  # about the lowest of any hosted model


class PriceSchedule:
    """A model's rates by time and prompt length. In this base class they are constant."""

    def __init__(self, rates: TokenRates) -> None:
        self._rates = rates

    def get_rates(
        self, timestamp: float, input_tokens: int = 0, is_flex: bool = False
    ) -> TokenRates:
        """Return the rates at Unix time `timestamp` for a prompt of `input_tokens`.

        `is_flex` selects the flex service tier.
        """
        return self._rates.halve_rates() if is_flex else self._rates

    def get_max_rates(self, timestamp: float, input_tokens: int = 0) -> TokenRates:
        """Return the highest rates in the day after `timestamp`, up to `input_tokens`."""
        return self._rates
