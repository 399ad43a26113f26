"""Choose a model's price: the user's, or the list price of the provider that serves it."""

import time

from salf_async.errors import InputError
from salf_async.llm.price_lists import find_list_id, find_list_price, strip_snapshot_date
from salf_async.llm.prices import FREE_RATES, MIN_HOSTED_RATES, PriceSchedule, TokenRates
from salf_async.llm.providers import MODEL_VENDORS, PROVIDERS, are_private
from salf_async.settings import ModelSettings


def get_vendor(model_name: str) -> str | None:
    """Return the provider that develops `model_name`, ignoring a prefix and a snapshot date."""
    return MODEL_VENDORS.get(strip_snapshot_date(model_name.rpartition("/")[2]))


def select_price(model: ModelSettings, urls: tuple[str, ...], table: str) -> PriceSchedule:
    """Return the price schedule of `model` at `urls`.

    Args:
        model: The model's settings, with `provider` and `name` set.
        urls: The base URLs of its servers.
        table: The name of its settings table, for error messages.

    Raises:
        InputError: The price is unknown, or `model.price` is implausibly low.
    """
    if model.price:
        rates = TokenRates.from_price(model.price)
        _validate_rates(rates, model, urls, table)
        return PriceSchedule(rates)
    if not PROVIDERS[model.provider or ""].is_paid:
        return PriceSchedule(FREE_RATES)
    if schedule := _find_schedule(model, urls):
        return schedule
    is_keyless_private = are_private(urls) and not model.api_key_env
    if model.provider == "compatible" and is_keyless_private and not get_vendor(model.name or ""):
        return PriceSchedule(FREE_RATES)  # with a key, it may be a proxy for a paid model
    raise InputError(
        f"The price of {model.name} is not known at {urls[0]}, so the budget cannot be enforced. "
        f"Set it in USD per million tokens: --set '{table}.price={{input=0.5,output=2}}' (zeros if "
        "you host it)."
    )


def _find_schedule(model: ModelSettings, urls: tuple[str, ...]) -> PriceSchedule | None:
    name = model.name or ""
    if not are_private(urls):
        list_id, *other_ids = {find_list_id(url) for url in urls}
        return find_list_price(list_id, name) if list_id and not other_ids else None
    # A private address is a gateway. `provider`, a prefix such as `dashscope/`, or else the
    # model's vendor identifies the upstream provider.
    if model.provider != "compatible":
        return find_list_price(model.provider or "", name)
    if not (vendor := get_vendor(name)):
        return None
    prefix, _, unprefixed_name = name.partition("/")
    is_prefixed = unprefixed_name and prefix != "models"
    return find_list_price(*((prefix, unprefixed_name) if is_prefixed else (vendor, name)))


def _validate_rates(
    rates: TokenRates, model: ModelSettings, urls: tuple[str, ...], table: str
) -> None:
    """Reject a price per token or per thousand, which would let the cost exceed the budget."""
    name = model.name or ""
    host_schedule = None if are_private(urls) else _find_schedule(model, urls)
    vendor = get_vendor(name)
    schedule = host_schedule or (vendor and find_list_price(vendor, name.rpartition("/")[2]))
    reference_rates = schedule.get_max_rates(time.time()) if schedule else MIN_HOSTED_RATES
    is_low = (
        0 < rates.input < reference_rates.input / 20
        or 0 < rates.output < reference_rates.output / 20
    )
    if is_low or (host_schedule and not (rates.input and rates.output)):
        list_price = f"{reference_rates.input:g} and {reference_rates.output:g}"
        hint = f" {name} lists at {list_price}." if schedule else ""
        raise InputError(
            f"{table}.price is {rates.input:g} for input and {rates.output:g} for output, which is "
            f"implausibly low. Set it in USD per million tokens.{hint}"
        )
