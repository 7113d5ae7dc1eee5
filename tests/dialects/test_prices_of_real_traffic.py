"""Compares the costs of imported real traffic with an oracle that uses none of Mellow's code.

The oracle parses each raw body itself. It takes the cost that the provider billed, or else hands
the body to genai-prices' own extractors. `pytest -s` prints the figures and each difference.
"""

import json
import lzma
import re
from contextlib import suppress
from datetime import datetime
from urllib.parse import unquote

import genai_prices
import pytest

from mellow.base.units import from_datetime
from mellow.formats.importing import import_file
from tests.dialects.plain_reading import embedded_tokens, events_in
from tests.support.exchanges import CORPUS

FLAVORS = {"completions": "chat", "responses": "responses", "compact": "responses"}
FLAVORS |= {"embeddings": "embeddings", "messages": "anthropic", "invoke": "anthropic"}


def final_response(content):
    """A stream's events are merged, so that each count has its last value."""
    merged = {"usage": {}}
    for event in events_in(content):
        if event.get("type", "").startswith(("response.", "message_")):
            event = event.get("response") or event.get("message") or event
        usage = event.get("usage") or event.get("x_groq", {}).get("usage") or {}
        usage = merged["usage"] | {key: n for key, n in usage.items() if n is not None}
        merged |= {key: value for key, value in event.items() if value} | {"usage": usage}
    return merged


def extracted(response, url):
    flavor = FLAVORS.get(re.split("[?#]", url)[0].rpartition("/")[2], "default")
    counts = {key: response.get(key) for key in ("usage", "usageMetadata")}
    if "voyageai" in url:  # It has prices, but no extractor.
        return genai_prices.Usage(input_tokens=response["usage"]["total_tokens"])
    # Cohere bills fewer tokens than the model reads.
    if billed := response.get("meta", response["usage"]).get("billed_units"):
        return genai_prices.Usage(**{key: n for key, n in billed.items() if "put_tokens" in key})
    for server in ({"provider_api_url": url}, {"provider_id": "openai"}):
        for name in (flavor, "default"):
            with suppress(ValueError, LookupError):
                return genai_prices.extract_usage(counts, api_flavor=name, **server).usage
    raise LookupError(url)


def oracle(entry):
    url, response = entry["request"]["url"], final_response(entry["response"]["content"])
    counts = response["usage"]
    if "cost" in counts:
        own_key = counts["cost_details"]["upstream_inference_cost"] if counts.get("is_byok") else 0
        return counts["cost"] + own_key
    when = {"genai_request_timestamp": datetime.fromisoformat(entry["startedDateTime"])}

    def price(usage, model):
        return genai_prices.calc_price(usage, model, provider_api_url=url, **when).total_price

    in_url = re.search(r"/model/(.+)/(?:converse|invoke)|/models/([^/:]+):", unquote(url))
    if in_url and "embed" in in_url[0]:
        if embedded_tokens(entry) is None:
            raise LookupError(url)
        usage = genai_prices.Usage(input_tokens=embedded_tokens(entry))
    else:
        usage = extracted(response, url)
    # The extractors leave out Mistral's cache hits, OpenAI's searches, advisors and flex rates.
    if "num_cached_tokens" in counts:
        usage.cache_read_tokens = counts["num_cached_tokens"]
    items = response.get("output", []) if "/responses" in url else []
    if searches := [item for item in items if item.get("action", {}).get("type") == "search"]:
        usage.web_searches = len(searches)
    usage.storage_searches = sum(item["type"] == "file_search_call" for item in items)
    model = response.get("model") or response.get("modelVersion")
    if in_url and not model:
        model = in_url[in_url.lastindex]
    total = price(usage, model or json.loads(entry["request"]["postData"]["text"]).get("model", ""))
    for step in counts.get("iterations", []):
        if step["type"] == "advisor_message":
            total += price(extracted({"usage": step}, url), step["model"])
    tier = response.get("service_tier") or response.get("usageMetadata", {}).get("trafficType", "")
    return float(total / 2 if "flex" in tier.lower() else total)


@pytest.mark.slow
@pytest.mark.skipif(not CORPUS.exists(), reason="the corpus of real traffic is not here")
async def test_99_percent_of_real_calls_are_priced_within_2_percent(core, tmp_path):
    (tmp_path / "corpus.har").write_bytes(data := lzma.decompress(CORPUS.read_bytes()))
    await import_file(core, tmp_path / "corpus.har", warn=print)
    records = {record.started_us: record for record in await core.log.page(limit=10_000)}
    right = bounds = total = unread = unpriced = started = 0
    for entry in json.loads(data)["log"]["entries"]:
        record = records[from_datetime(datetime.fromisoformat(entry["startedDateTime"]))]
        if record.role == "background":
            # Starting a background response costs nothing: the call is the fetch of its result.
            assert not final_response(entry["response"]["content"])["usage"], entry["comment"]
            started += 1
            continue
        if record.kind != "model":
            unread += 1
            continue
        try:
            expected = oracle(entry)
        except LookupError:
            assert record.cost is None, entry["comment"]
            unpriced += 1
            continue
        total += 1
        bounds += record.cost_is_lower_bound
        if record.cost == pytest.approx(expected, rel=0.02):
            right += 1
        else:
            print("differs:", entry["comment"], record.model, record.cost, expected)

    print(f"{right} of {total} within 2%, {bounds} of them lower bounds")
    print(f"{unpriced} have no price in either, and {unread} are not read as model calls")
    assert total > 700 and right >= 0.99 * total and unread == 0 and started == 4
