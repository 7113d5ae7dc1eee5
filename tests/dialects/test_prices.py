"""The expected costs are worked out by hand from the providers' published rates."""

import json
from datetime import UTC, datetime

import pytest

from mellow.base.records import Content, Entry
from mellow.base.units import from_datetime
from mellow.dialects.prices import with_corrected_cost, with_cost
from tests.support.settings import write_settings
from tests.support.spans import entry_of, span
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import logged

DAY = from_datetime(datetime(2026, 11, 2, tzinfo=UTC))
CHAT = "https://api.openai.com/v1/chat/completions"
RESPONSES = "https://api.openai.com/v1/responses"
CLAUDE = "https://api.anthropic.com/v1/messages"
ROUTER = "https://openrouter.ai/api/v1/chat/completions"
AZURE = "https://shop.openai.azure.com/openai/deployments/gpt-4/chat/completions"
LOCAL = "http://127.0.0.1:9/v1/messages"
SONNET = "claude-sonnet-4-5"
HOUR = {"cache_creation_input_tokens": 100_000}
HOUR |= {"cache_creation": {"ephemeral_1h_input_tokens": 100_000}}
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}


def chat(model="", tier=None, **usage):
    counts = {"prompt_tokens": 100_000, "completion_tokens": 0} | usage
    choices = [{"delta": {"content": "ok"}, "finish_reason": "stop"}]
    return {"model": model, "service_tier": tier, "choices": choices, "usage": counts}


def responses(*output):
    usage = {"input_tokens": 100_000, "output_tokens": 0}
    return {"model": "gpt-5", "status": "completed", "output": output, "usage": usage}


def claude(model=SONNET, **usage):
    counts = {"input_tokens": 0, "output_tokens": 0} | usage
    return {"model": model, "stop_reason": "end_turn", "usage": counts}


def gemini(model, candidate=(), **usage):
    url = f"https://generativelanguage.googleapis.com/v1beta/models/{model}:generateContent"
    candidates = [{"finishReason": "STOP", **dict(candidate)}]
    return url, model, {"candidates": candidates, "usageMetadata": usage}


def modality(name, count):
    return [{"modality": name, "tokenCount": count}]


def step(kind, **fields):
    return {"type": kind, "input_tokens": 100_000, "output_tokens": 0, **fields}


def at_least(dollars):
    return pytest.approx(dollars), True


def exactly(dollars):
    return pytest.approx(dollars), False


UNKNOWN = (None, False)
BYOK = {"is_byok": True, "cost": 0.01}
CALLS = {
    "a deployment is priced by the model that answered": (
        AZURE, "gpt-4", chat("gpt-4o-mini-2024-07-18"), exactly(0.015)),
    "and never by its own name": (AZURE, "gpt-4", chat("house-blend"), UNKNOWN),
    "a snapshot that the list lacks": (CHAT, "gpt-4o", chat("gpt-4o-2099-01-01"), exactly(0.25)),
    "billed": (ROUTER, "a/b:free", chat("x-ai/grok-4", cost=0.0033), exactly(0.0033)),
    "billed nothing": (ROUTER, "openai/gpt-4o", chat(cost=0), exactly(0)),
    "billed with the user's key": (
        ROUTER, "m", chat(**BYOK, cost_details={"upstream_inference_cost": 0.2}), exactly(0.21)),
    "billed only the fee": (ROUTER, "m", chat(**BYOK), at_least(0.01)),
    "billed in ticks": (
        "https://api.x.ai/v1/chat/completions", "m", chat(cost_in_usd_ticks=37 * 10**6),
        exactly(0.0037)),
    "billed by item": (
        "https://api.perplexity.ai/chat/completions", "sonar", chat(cost={"total_cost": 0.006}),
        exactly(0.006)),
    "billed through a local proxy": (
        "http://127.0.0.1:9/chat/completions", "m", chat(cost=0.5), exactly(0.5)),
    "a nonsensical bill": (CHAT, "gpt-4o", chat(cost=-1), exactly(0.25)),
    "flex": (CHAT, "gpt-5", chat(tier="flex"), exactly(0.0625)),
    "priority": (CHAT, "gpt-5", chat(tier="priority"), exactly(0.25)),
    "an unlisted cheaper tier": (AZURE, "gpt-4", chat("gpt-5", "flex"), UNKNOWN),
    "an unlisted dearer tier": (AZURE, "gpt-4", chat("gpt-5", "priority"), at_least(0.125)),
    "audio": (
        CHAT, "gpt-audio", chat(prompt_tokens_details={"audio_tokens": 100_000}), exactly(3.2)),
    "audio without a rate": (
        CHAT, "gpt-4o", chat(prompt_tokens_details={"audio_tokens": 100_000}), at_least(0.25)),
    "no output count": (CHAT, "gpt-5", chat(completion_tokens=None), at_least(0.125)),
    "counts that overlap": (
        CHAT, "gpt-5", chat(prompt_tokens_details={"cached_tokens": 200_000}), at_least(0.0125)),
    "embeddings": (
        "https://api.openai.com/v1/embeddings", "text-embedding-3-large",
        {"usage": {"prompt_tokens": 100_000}}, exactly(0.013)),
    "searches of the web and of files": (
        RESPONSES, "gpt-5",
        responses(SEARCH, SEARCH | {"action": {"type": "open_page"}}, {"type": "file_search_call"}),
        exactly(0.125 + 0.01 + 0.0025)),
    "a container": (
        RESPONSES, "gpt-5", responses({"type": "code_interpreter_call"}), at_least(0.125)),
    "a one-hour cache": (CLAUDE, SONNET, claude(**HOUR), exactly(0.6)),
    "Claude's searches": (
        CLAUDE, SONNET, claude(server_tool_use={"web_search_requests": 5}), exactly(0.05)),
    "a batch": (CLAUDE, SONNET, claude(input_tokens=100_000, service_tier="batch"), exactly(0.15)),
    "fast mode": (
        CLAUDE, "m", claude("claude-opus-4-8", input_tokens=100_000, speed="fast"), exactly(1)),
    "a region with a premium": (
        CLAUDE, SONNET, claude(input_tokens=100_000, inference_geo="us"), at_least(0.3)),
    "a compaction, which does not lift the call into the long-context rate": (
        CLAUDE, SONNET, claude(input_tokens=150_000, iterations=[step("compaction")]),
        exactly(0.75)),
    "an advisor": (
        CLAUDE, SONNET, claude(iterations=[step("advisor_message", model="claude-opus-4-8")]),
        exactly(0.5)),
    "an unlisted advisor": (
        CLAUDE, SONNET, claude(input_tokens=1000, iterations=[step("advisor_message", model="x")]),
        at_least(0.003)),
    "an image": (
        *gemini("gemini-2.5-flash-image", promptTokenCount=10, candidatesTokenCount=1290,
                candidatesTokensDetails=modality("IMAGE", 1290)),
        exactly(0.038703)),
    "audio beside cached text, and no output": (
        *gemini("gemini-2.5-flash", promptTokenCount=200_000, cachedContentTokenCount=100_000,
                promptTokensDetails=modality("AUDIO", 100_000),
                cacheTokensDetails=modality("TEXT", 100_000)),
        exactly(0.103)),
    "a search that may have been free": (
        *gemini("gemini-2.5-flash", {"groundingMetadata": {"webSearchQueries": ["q"]}},
                promptTokenCount=100_000),
        at_least(0.03)),
}  # fmt: skip


def stream_of(url, response):
    events = [response]
    if url.endswith("/messages"):
        start = response | {"stop_reason": None}
        events = [{"type": "message_start", "message": start}, {"type": "message_stop"}]
    elif url == RESPONSES:
        events = [{"type": "response.completed", "response": response}]
    elif url.endswith("/embeddings"):
        return json.dumps(response)
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


async def cost_of(core, url, model, body):
    request = json.dumps({"model": model, "messages": []}).encode()
    await record_http(
        core, url, method="POST", body=request, response=body.encode(), started_us=DAY
    )
    record = (await logged(core))[-1].record
    return record.cost, bool(record.cost_is_lower_bound)


@pytest.mark.parametrize("name", CALLS)
async def test_a_call_costs_the_same_whole_and_streamed(core, name):
    url, model, response, expected = CALLS[name]

    assert await cost_of(core, url, model, json.dumps(response)) == expected
    assert await cost_of(core, url, model, stream_of(url, response)) == expected


async def test_a_stream_that_stopped_early_costs_at_least_what_it_reported(core):
    start, _ = stream_of(CLAUDE, claude(input_tokens=100_000)).split("\n\n", 1)

    assert await cost_of(core, CLAUDE, SONNET, start) == at_least(0.3)


@pytest.mark.parametrize("server", ["http://127.0.0.1:9", "https://reseller.example"])
async def test_a_known_model_on_another_server_has_no_known_price(core, server):
    await record_chat(core, model="gpt-4o", url=f"{server}/v1/chat/completions")

    [(record, _)] = await logged(core)

    assert record.cost is None


async def test_the_users_own_price_wins(core, home):
    write_settings(home, '[prices."local/smol"]\ninput = 1\noutput = 100')
    await record_chat(core)

    [(record, _)] = await logged(core)

    assert record.cost == pytest.approx(312 / 1e6)


@pytest.mark.parametrize(
    ("rates", "usage", "expected"),
    [
        ("cache_write = 2", {"cache_creation_input_tokens": 100_000}, exactly(0.2)),
        ("", {"cache_creation_input_tokens": 100_000}, at_least(0.1)),
        ("cache_write = 2\ncache_write_1h = 3", HOUR, exactly(0.3)),
        ("cache_write = 2", HOUR, at_least(0.2)),
        ("", {"input_tokens": 10**6, "server_tool_use": {"web_search_requests": 1}}, at_least(1)),
        ("", {"input_tokens": 10**6, "cost": 7}, exactly(7)),
    ],
)
async def test_an_own_price_is_exact_only_where_it_has_a_rate(core, home, rates, usage, expected):
    write_settings(home, f"[prices.{SONNET}]\ninput = 1\noutput = 1\n{rates}")

    assert await cost_of(core, LOCAL, "alias", json.dumps(claude(**usage))) == expected


@pytest.mark.parametrize(
    ("provider", "attributes", "cost"),
    [
        ("x_ai", {"gen_ai.request.model": "grok-3"}, 0.3),
        ("gcp.gen_ai", {"gen_ai.request.model": "gemini-2.5-flash"}, 0.03),
        ("gcp.gen_ai", {"gen_ai.request.model": "unlisted"}, None),
        ("azure.ai.openai", {"gen_ai.response.model": "gpt-4o-mini"}, 0.015),
        ("openai", {"llm.model_name": "gpt-5", "openai.response.service_tier": "priority"}, 0.25),
        ("openai", {"gen_ai.request.model": "gpt-5", "gen_ai.usage.cost": 9}, 9),
    ],
)
def test_a_span_is_priced_by_its_provider_and_the_model_that_answered(provider, attributes, cost):
    common = {"gen_ai.provider.name": provider, "gen_ai.request.model": "prod"}
    common |= {"gen_ai.usage.input_tokens": 100_000, "gen_ai.usage.output_tokens": 0}
    record, content = entry_of(span(common | attributes))

    record, _ = with_cost(Entry(record._replace(started_us=DAY), content), {})

    assert (record.cost, record.locality) == (pytest.approx(cost), "cloud")
    assert not record.cost_is_lower_bound


async def test_version_1s_list_price_is_corrected_and_any_other_cost_stays(core):
    answer = json.dumps(chat("gpt-4o-mini")).encode()
    record, content = await record_chat(core, model="gpt-4", url=AZURE, response=answer)

    def corrected(cost, content=content):
        return with_corrected_cost(Entry(record._replace(cost=cost), content)).record.cost

    assert corrected(3.0) == corrected(None) == pytest.approx(0.015)
    assert corrected(1.23) == 1.23
    assert corrected(3.0, Content()) == pytest.approx(3.0)
