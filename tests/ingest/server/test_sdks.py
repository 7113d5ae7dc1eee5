"""The providers' own libraries, through the gateway."""

import json

import pytest

from tests.support.upstream import event
from tests.support.waiting import logged

pytestmark = pytest.mark.slow

ASK = {"model": "smol", "messages": [{"role": "user", "content": "Hi"}]}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "smol", "content": []}


async def assert_both_recorded(server):
    records = [entry.record for entry in await logged(server, 2)]
    assert [(r.kind, r.outcome, r.summary) for r in records] == [
        ("model", "ok", "smol: Hello there")
    ] * 2


async def test_openai(server, gateway, upstream):
    import openai

    choice = {"message": {"role": "assistant", "content": "Hello there"}, "finish_reason": "stop"}
    async with openai.AsyncOpenAI(base_url=f"{gateway}/v1", api_key="unused") as client:
        assert [model.id async for model in client.models.list()] == ["smol"]
        stream = await client.chat.completions.create(**ASK, stream=True)
        assert [c.choices[0].delta.content async for c in stream] == ["Hello", " there", None]
        upstream.answer = lambda call: call.reply({"choices": [choice]})
        whole = await client.chat.completions.create(**ASK)
        assert whole.choices[0].message.content == "Hello there"
        await assert_both_recorded(server)
        with pytest.raises(openai.AuthenticationError, match="mellow keys list"):
            await client.with_options(api_key="mlw_wrong").chat.completions.create(**ASK)


async def test_anthropic(server, gateway, upstream):
    import anthropic

    usage = {"input_tokens": 3, "output_tokens": 2}
    events = [
        {"type": "message_start", "message": MESSAGE | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}}
            for t in ("Hello", " there")
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    frames = [b"event: %s\n%s" % (one["type"].encode(), event(one)) for one in events]
    upstream.answer = lambda call: call.stream(*frames)
    async with anthropic.AsyncAnthropic(base_url=gateway, api_key="unused") as client:
        async with client.messages.stream(**ASK, max_tokens=9) as stream:
            assert await stream.get_final_text() == "Hello there"
        content = [{"type": "text", "text": "Hello there"}]
        upstream.answer = lambda call: call.reply(MESSAGE | {"content": content, "usage": usage})
        assert (await client.messages.create(**ASK, max_tokens=9)).content[0].text == "Hello there"
    await assert_both_recorded(server)


async def test_ollama(server, gateway, upstream):
    import ollama

    def said(text, done):
        return {"model": "smol", "message": {"role": "assistant", "content": text}, "done": done}

    lines = [
        json.dumps(one).encode() + b"\n" for one in (said("Hello", False), said(" there", True))
    ]
    ndjson = {"Content-Type": "application/x-ndjson"}
    upstream.answer = lambda call: call.stream(*lines, headers=ndjson)
    async with ollama.AsyncClient(host=gateway) as client:
        stream = await client.chat(**ASK, stream=True)
        assert [part.message.content async for part in stream] == ["Hello", " there"]
        upstream.answer = lambda call: call.reply(said("Hello there", True))
        assert (await client.chat(**ASK)).message.content == "Hello there"
    assert [call.target for call in upstream.calls] == ["/api/chat"] * 2
    await assert_both_recorded(server)
