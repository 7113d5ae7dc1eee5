"""The parts of a bill that several providers write alike."""

from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, string
from mellow.base.records import Headers, header
from mellow.dialects.conversation import Usage, token_count, token_sum

_TICKS_A_DOLLAR = 10**10
_BEDROCK_COUNTS = {
    "input": "input",
    "output": "output",
    "cacheReadInput": "cache-read-input",
    "cacheWriteInput": "cache-write-input",
}
_STANDARD_TIERS = ("", "default", "auto", "standard", "on_demand", "unspecified")


def token_units(usage: Usage) -> dict[str, int | None]:
    """The token counts under the names that the price list uses."""
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
    }


def counted_by_bedrock(headers: Headers, last_event: Json) -> Usage | None:
    """The tokens that Bedrock itself counted, which it adds to the headers or to a stream's end."""
    metrics = mapping(last_event.get("amazon-bedrock-invocationMetrics"))
    counts = []
    for key, name in _BEDROCK_COUNTS.items():
        stated = header(headers, f"x-amzn-bedrock-{name}-token-count").strip()
        counts.append(token_count(metrics.get(f"{key}TokenCount", jsontext.parse(stated))))
    fresh, output, cached, written = counts
    if fresh is None:
        return None
    return Usage(token_sum(fresh, cached, written), output, cached, None, written)


def service_tier(value: Any) -> dict[str, str]:
    """A response's service tier as the price list takes it. Empty for the standard one."""
    name = string(value).lower()
    if name in _STANDARD_TIERS:
        return {}
    if name == "batch":
        return {"processing": "batch"}
    return {"service_tier": name}


def billed_cost(usage: Json) -> tuple[float, bool] | None:
    """The dollars that a provider says it charged, and whether that is only part of the cost."""
    if "cost_in_usd_ticks" in usage:  # xAI
        ticks = _amount(usage["cost_in_usd_ticks"])
        if ticks is None:
            return None
        return ticks / _TICKS_A_DOLLAR, False
    stated = usage.get("cost", usage.get("estimated_cost"))  # OpenRouter; DeepInfra
    if isinstance(stated, dict):  # Perplexity
        stated = stated.get("total_cost")
    cost = _amount(stated)
    if cost is None:
        return None
    if usage.get("is_byok") is not True:
        return cost, False
    # With the user's own key, OpenRouter charges only a fee, and the provider charges the rest.
    upstream = _amount(mapping(usage.get("cost_details")).get("upstream_inference_cost"))
    return cost + (upstream or 0), upstream is None


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 2**53 else None
