"""Works out what a model call cost. A cost is derived, so it stays out of the chain."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from mellow.base.records import REPORTED_SOURCES, Bill, Entry, Record
from mellow.base.settings import Price
from mellow.base.units import to_datetime

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_MILLION = 1_000_000
_PROVIDER_IDS = {
    "x_ai": "x-ai",
    "gcp.gen_ai": "google",
    "mistral_ai": "mistral",
    "moonshot_ai": "moonshotai",
    "aws.bedrock": "aws",
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "az.ai.openai": "azure",
    "az.ai.inference": "azure",
}
"""OpenTelemetry's names for providers, where genai-prices has another."""
_EXTRA_RATES = {
    "cache_write_1h_tokens": "cache_write_1h_mtok",
    "input_audio_tokens": "input_audio_mtok",
    "output_audio_tokens": "output_audio_mtok",
    "output_image_tokens": "output_image_mtok",
    "output_video_tokens": "output_video_mtok",
    "web_searches": "web_searches_kcount",
    "storage_searches": "storage_searches_kcount",
}
"""Units that cost more than plain tokens. Without their own rate, a cost is a lower bound."""
_COSTLIER_TIERS = ("priority", "fast", "ultrafast", "performance", "us")
_PREFIX_AND_DATE = re.compile(r"^.*/|[-@](?:latest|\d[\d-]{2,})$")


class Cost(NamedTuple):
    """What a call cost, or at least cost."""

    dollars: float
    is_lower_bound: bool = False


def may_have_a_price(entry: Entry, own_prices: Mapping[str, Price]) -> bool:
    """Whether `with_cost` could find a cost. This quick test spares most local calls that work."""
    record = entry.record
    bill = entry.content.bill
    if record.ruling or (record.replay_of and record.cost == 0):
        return False  # The user or a recording answered it.
    if bill and bill.cost is not None:
        return True
    if record.input_tokens is None and record.output_tokens is None:
        return False
    return record.model is not None and (_may_be_listed(record) or bool(own_prices))


def with_cost(entry: Entry, own_prices: Mapping[str, Price]) -> Entry:
    """Gives the record the first cost that is known.

    In order: what the provider billed, the user's own price, the cost that a span or an export
    came with, and the list price at this very server.
    """
    if not may_have_a_price(entry, own_prices):
        return entry
    record, content = entry
    bill = content.bill or _bill_of(record)
    if record.locality == "cloud":
        needs_list = bill.cost is None and record.cost is None
    else:
        needs_list = _names_only_its_provider(record)
    listed = _listed_cost(record, bill) if needs_list else None
    if listed:
        record = record._replace(locality="cloud")

    cost = None
    if bill.cost is not None:
        cost = Cost(bill.cost, bill.is_partial)
    elif _own_price(record, bill, own_prices):
        cost = _own_cost(record, bill, own_prices)
    elif record.cost is None:
        cost = listed
    if cost:
        record = record._replace(cost=cost.dollars, cost_is_lower_bound=cost.is_lower_bound)
    return Entry(record, content)


def with_corrected_cost(entry: Entry) -> Entry:
    """Prices a call again that format version 1 stored.

    That version priced four token counts at the requested model's standard rates. A cost that
    did not come about that way is the user's own price or a span's, and stays.
    """
    record, content = entry
    if record.cost is not None:
        if not _may_be_listed(record):
            return entry
        old = _listed_cost(record, _bill_of(record))
        if not old or not math.isclose(old.dollars, record.cost):
            return entry
    return with_cost(Entry(record._replace(cost=None), content), {})


def context_window(record: Record) -> int | None:
    """How many tokens fit in the context of the record's model, if the price list says."""
    if not record.model or not _may_be_listed(record):
        return None
    try:
        price = _calculate(record, record.model, {}, to_datetime(record.started_us), {})
    except (LookupError, ValueError):
        return None
    window = price.model.context_window
    # Some accounts have a larger one than the list knows of.
    if window is None or window < (record.input_tokens or 0):
        return None
    return window


def load_price_list() -> None:
    """Loads the price list now, so that the first call does not wait for it."""
    from genai_prices.data_snapshot import get_snapshot

    get_snapshot()


def _may_be_listed(record: Record) -> bool:
    return record.locality == "cloud" or _names_only_its_provider(record)


def _names_only_its_provider(record: Record) -> bool:
    """Whether the record is a span, or from an agent's log, with a provider's name and no host.

    A span calls any compatible server `openai`. The call left this machine if its model is listed.
    """
    return record.source in REPORTED_SOURCES and bool(record.provider) and record.host is None


def _bill_of(record: Record) -> Bill:
    """A bill from the record's counts, for a call whose response is not at hand."""
    units = {
        "input_tokens": record.input_tokens,
        "output_tokens": record.output_tokens,
        "cache_read_tokens": record.cached_tokens,
        "cache_write_tokens": record.cache_write_tokens,
    }
    return Bill(None, units, {}, is_partial=record.outcome != "ok")


def _total(main: Cost | None, extras: list[Cost | None]) -> Cost | None:
    if main is None:
        return None
    known = [main, *filter(None, extras)]
    is_lower_bound = None in extras or any(cost.is_lower_bound for cost in known)
    return Cost(sum(cost.dollars for cost in known), is_lower_bound)


def _plain_units(bill: Bill) -> dict[str, int]:
    """The four main counts, cut down where the cached tokens would exceed the input."""
    given = bill.units.get("input_tokens") or 0
    read = min(bill.units.get("cache_read_tokens") or 0, given)
    return {
        "input_tokens": given,
        "output_tokens": bill.units.get("output_tokens") or 0,
        "cache_read_tokens": read,
        "cache_write_tokens": min(bill.units.get("cache_write_tokens") or 0, given - read),
    }


def _lacks_a_count(bill: Bill, *, charges_output: bool) -> bool:
    if bill.is_partial or bill.units.get("input_tokens") is None:
        return True
    return charges_output and bill.units.get("output_tokens") is None


def _own_price(record: Record, bill: Bill, own_prices: Mapping[str, Price]) -> Price | None:
    for model in filter(None, (record.model, bill.model)):
        price = own_prices.get(f"{record.provider}/{model}") or own_prices.get(model)
        if price:
            return price
    return None


def _own_cost(record: Record, bill: Bill, own_prices: Mapping[str, Price]) -> Cost | None:
    """The cost at the user's own prices."""
    price = _own_price(record, bill, own_prices)
    if price is None:
        return None
    units = _plain_units(bill)
    read = units["cache_read_tokens"]
    written = units["cache_write_tokens"]
    for_an_hour = min(bill.units.get("cache_write_1h_tokens") or 0, written)
    read_rate = price.input if price.cached is None else price.cached
    write_rate = price.input if price.cache_write is None else price.cache_write
    hour_rate = write_rate if price.cache_write_1h is None else price.cache_write_1h
    millionths = (
        (units["input_tokens"] - read - written) * price.input
        + read * read_rate
        + (written - for_an_hour) * write_rate
        + for_an_hour * hour_rate
        + units["output_tokens"] * price.output
    )
    unpriced = {unit for unit in _EXTRA_RATES if bill.units.get(unit)}
    if price.cache_write_1h is not None:
        unpriced.discard("cache_write_1h_tokens")
    if price.cache_write is None and price.input and written > for_an_hour:
        unpriced.add("cache_write_tokens")
    is_lower_bound = bool(unpriced) or _lacks_a_count(bill, charges_output=price.output > 0)
    extras = [_own_cost(_with_model_of(record, extra), extra, own_prices) for extra in bill.extras]
    return _total(Cost(millionths / _MILLION, is_lower_bound), extras)


def _with_model_of(record: Record, extra: Bill) -> Record:
    """The record, as if it had asked for the model that did this extra work."""
    return record._replace(model=extra.model) if extra.model else record


def _listed_cost(record: Record, bill: Bill) -> Cost | None:
    """The cost at the list prices, with that of any extra work by other models."""
    extras = [
        _listed_part(_with_model_of(record, extra), extra._replace(model=extra.model or bill.model))
        for extra in bill.extras
    ]
    return _total(_listed_part(record, bill), extras)


def _listed_part(record: Record, bill: Bill) -> Cost | None:
    for model in _model_names(record.model or "", bill.model):
        try:
            return _cost_of_model(record, model, bill)
        except LookupError:
            continue
    return None


def _model_names(requested: str, answered: str | None) -> list[str]:
    """The names to look a model up by.

    The requested name counts only if it is the same model, since a deployment's name may mislead.
    """
    if not answered or answered == requested:
        return [requested]
    if f".{answered}" in requested:  # Bedrock's id also names the region, which sets the price.
        return [requested, answered]
    if _PREFIX_AND_DATE.sub("", answered.lower()) == _PREFIX_AND_DATE.sub("", requested.lower()):
        return [answered, requested]
    return [answered]


def _cost_of_model(record: Record, model: str, bill: Bill) -> Cost | None:
    """The list price of a bill. Raises LookupError if the list lacks the server or the model."""
    moment = to_datetime(record.started_us)
    is_lower_bound = False
    units: Mapping[str, int | None] = bill.units
    try:
        price = _calculate(record, model, units, moment, {})
    except ValueError:  # The counts contradict each other, or leave their overlap open.
        is_lower_bound = True
        units = _plain_units(bill)
        price = _calculate(record, model, units, moment, {})

    if bill.tier:
        standard = price.model_price
        # The list dates a tier from the day it was looked up, not from the day it began.
        today = datetime.now(UTC)
        if price.model.get_prices(today) == standard:
            moment = today
        for key, name in bill.tier.items():
            if _calculate(record, model, units, moment, {key: name}).model_price == standard:
                if name not in _COSTLIER_TIERS:
                    return None
                is_lower_bound = True
        price = _calculate(record, model, units, moment, bill.tier)

    rates = price.model_price
    unpriced = {u for u, rate in _EXTRA_RATES.items() if units.get(u) and not getattr(rates, rate)}
    if price.provider.id == "google":
        unpriced.discard("input_audio_tokens")  # Its larger models have one rate for any input.
    if unpriced or _lacks_a_count(bill, charges_output=bool(rates.output_mtok)):
        is_lower_bound = True
    return Cost(float(price.total_price), is_lower_bound)


def _calculate(
    record: Record,
    model: str,
    units: Mapping[str, int | None],
    moment: datetime,
    tier: Mapping[str, str],
) -> "PriceCalculation":
    """Asks genai-prices for the price at the record's server."""
    import genai_prices

    # A call that `mellow run` saw go through the gateway has its provider's host, but not its URL.
    is_direct = record.url and (record.host or "") in record.url.lower()
    url = record.url if is_direct else f"https://{record.host}/"
    server: dict[str, Any] = {"provider_api_url": url}
    if record.provider and not (record.url or record.host):
        server = {"provider_id": _PROVIDER_IDS.get(record.provider, record.provider)}
    return genai_prices.calc_price(
        genai_prices.Usage(**units),
        model,
        genai_request_timestamp=moment,
        price_context=tier,
        **server,
    )
