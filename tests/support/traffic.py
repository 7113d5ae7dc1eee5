"""Records exchanges through the real capture code, for tests that are about what comes after."""

import json
from random import Random

from mellow.capture.context import Context
from mellow.capture.exchange import Request

CHAT_URL = "http://127.0.0.1:9/v1/chat/completions"
JSON = [("Content-Type", "application/json")]


def archive(size, seed=0):
    """Bytes that start as a gzip file does, and do not compress. Each seed gives other bytes.

    Without the header they may pass for text, and their words would swell the search index.
    """
    return b"\x1f\x8b\x08\x00" + Random(seed).randbytes(size - 4)


async def record_http(
    core,
    url="http://127.0.0.1:9/stock",
    *,
    method="GET",
    headers=(),
    body=b"",
    status=200,
    response_headers=JSON,
    response=b"{}",
    source="gateway",
    provider=None,
    **fields,
):
    """Nothing is sent. `fields` overwrite the record's, such as `started_us` or `trace_id`."""
    request = Request(method, url, list(headers), body)
    exchange = await core.capture.exchange(Context(source), request, provider=provider)
    exchange.record = exchange.record._replace(**fields)
    exchange.respond(status, response_headers)
    exchange.feed(response)
    return exchange.finish()


async def record_chat(core, *said, answer="Hello there", model="smol", url=CHAT_URL, **options):
    """`said` is the history: the user's and the assistant's texts in turn."""
    roles = ("user", "assistant")
    messages = [{"role": roles[i % 2], "content": text} for i, text in enumerate(said or ["Hi"])]
    choice = {"message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
    response = {"choices": [choice], "usage": {"prompt_tokens": 12, "completion_tokens": 3}}
    defaults = {
        "method": "POST",
        "headers": JSON,
        "body": json.dumps({"model": model, "messages": messages}).encode(),
        "response": json.dumps(response).encode(),
        "provider": "local",
    }
    return await record_http(core, url, **defaults | options)
