"""An answer by hand, with the official SDKs as the judges."""

import asyncio
import json

import anthropic
import httpx
import ollama
import openai
import pytest

from mellow.dialects.reading import reply_of
from tests.support.waiting import eventually

ASKED = [{"role": "user", "content": "Stock?"}]


async def chat(url, streamed):
    async with openai.AsyncOpenAI(base_url=url, api_key="x") as client:
        if streamed:
            async with client.chat.completions.stream(model="smol", messages=ASKED) as stream:
                reply = await stream.get_final_completion()
        else:
            reply = await client.chat.completions.create(model="smol", messages=ASKED)
    message = reply.choices[0].message
    [call] = message.tool_calls
    return message.content, call.function.name, json.loads(call.function.arguments)


async def responses(url, streamed):
    async with openai.AsyncOpenAI(base_url=url, api_key="x") as client:
        if streamed:
            async with client.responses.stream(model="smol", input="Stock?") as stream:
                reply = await stream.get_final_response()
        else:
            reply = await client.responses.create(model="smol", input="Stock?")
    return reply.output_text, reply.output[-1].name, json.loads(reply.output[-1].arguments)


async def messages(url, streamed):
    asked = {"model": "smol", "max_tokens": 9, "messages": ASKED}
    async with anthropic.AsyncAnthropic(base_url=url, api_key="x") as client:
        if streamed:
            async with client.messages.stream(**asked) as stream:
                reply = await stream.get_final_message()
        else:
            reply = await client.messages.create(**asked)
    text, call = reply.content
    return text.text, call.name, call.input


async def ollama_chat(url, streamed):
    reply = await ollama.AsyncClient(url).chat("smol", ASKED, stream=streamed)
    [reply] = [part async for part in reply] if streamed else [reply]
    [call] = reply.message.tool_calls
    return reply.message.content, call.function.name, call.function.arguments


async def gemini(url, streamed):
    action = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    async with httpx.AsyncClient() as client:
        reply = await client.post(f"{url}/models/smol:{action}", json={"contents": []})
    document = json.loads(reply.text.removeprefix("data: ") if streamed else reply.text)
    text, call = document["candidates"][0]["content"]["parts"]
    return text["text"], call["functionCall"]["name"], call["functionCall"]["args"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("ask", [chat, responses, messages, ollama_chat, gemini])
async def test_a_client_reads_it_as_a_models_answer(user, server, gateway, upstream, ask, streamed):
    await user.holds_back("request", "kind:model")
    asking = asyncio.create_task(ask(f"{gateway}/p/local", streamed))
    hold = await user.next_hold()
    hold.answer('Let me "look" →', ['get_stock {"sku": "AB-100"}'])
    hold.release()

    assert await asking == ('Let me "look" →', "get_stock", {"sku": "AB-100"})
    assert upstream.calls == []
    await eventually(server.log.count)
    record = await server.log.find("last")
    assert (record.outcome, record.tool, record.cost) == ("ok", "get_stock", 0)
    assert record.ruling == "request answered"
    assert reply_of(await server.log.entry(record)).message.text == 'Let me "look" →'
