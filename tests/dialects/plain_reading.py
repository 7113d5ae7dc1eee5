"""Reads a HAR entry's text and tokens with none of Mellow's code, to check its readings against."""

import base64
import json
import struct


def body_of(content):
    text = content.get("text", "")
    return base64.b64decode(text) if content.get("encoding") == "base64" else text.encode()


def events_in(content):
    """The JSON objects of a response, whichever way they are framed."""
    body = body_of(content)
    events = []
    while body[:1] == b"\0":
        length, header_length = struct.unpack_from(">II", body)
        events.append(json.loads(body[12 + header_length : length - 4]))
        body = body[length:]
    try:
        events += [json.loads(body)] if body else []
    except ValueError:
        return [json.loads(line[5:]) for line in body.splitlines() if line[:7] == b"data: {"]
    return [one for event in events for one in (event if isinstance(event, list) else [event])]


def at(value, *keys):
    """Every value that the keys lead to, through any lists on the way."""
    if isinstance(value, list):
        return [found for item in value for found in at(item, *keys)]
    if not keys:
        return [] if value is None else [value]
    return at(value.get(keys[0]), *keys[1:]) if isinstance(value, dict) else []


def embedded_tokens(entry):
    events = events_in(entry["response"]["content"])
    headers = {one["name"].lower(): one["value"] for one in entry["response"]["headers"]}
    counts = (
        at(events, "inputTextTokenCount")
        or at(events, "usageMetadata", "promptTokenCount")
        or at(events, "predictions", "embeddings", "statistics", "token_count")
        or at(events, "meta", "billed_units", "input_tokens")
        or at(events, "usage", "total_tokens")
        or at(headers, "x-amzn-bedrock-input-token-count")
    )
    return sum(map(int, counts)) if counts else None


def text_in(events):
    for content in at(events, "choices", "message", "content") + at(
        events, "choices", "delta", "content"
    ):
        yield content if isinstance(content, str) else content.get("text", "")
    for part in at(events, "candidates", "content", "parts"):
        yield "" if part.get("thought") else part.get("text", "")
    for item in at(events, "output") or at(events[-1:], "response", "output"):
        if item.get("role") == "assistant":
            yield from at(item, "content", "text") + at(item, "content", "refusal")
    yield from at(events, "content", "text") + at(events, "delta", "text")
    yield from at(events, "message", "content", "text")
    for block in at(events, "output", "message", "content"):
        yield from at(block, "text") + at(block, "citationsContent", "content", "text")


def tokens_in(events):
    """Input with cached tokens, and output with reasoning."""
    usage = {}
    for path in ("message.usage", "response.usage", "x_groq.usage", "usage", "usageMetadata"):
        for report in at(events, *path.split(".")):
            usage |= {key: count for key, count in report.items() if count is not None}
    reports = [usage.get("tokens", usage)]
    reports += [step for step in usage.get("iterations", []) if step["type"] == "compaction"]
    given = "input_tokens cache_read_input_tokens cache_creation_input_tokens"
    given += " inputTokens cacheReadInputTokens cacheWriteInputTokens"
    given += " promptTokenCount toolUsePromptTokenCount"
    written = "output_tokens outputTokens candidatesTokenCount thoughtsTokenCount"
    if "prompt_tokens" in usage:
        return usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"]
    return tuple(
        sum(count for key in keys.split() for count in at(reports, key))
        for keys in (given, written)
    )
