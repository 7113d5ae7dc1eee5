"""A scripted model server that speaks every major API, and counts its calls and tokens.

It is no model: `script.py` decides what it says. It also serves the shop that tools look stock up
in, at `/stock/SKU`, and a collector of spans, at `/v1/traces`.
"""

import asyncio
import json
import struct
import zlib

from aiohttp import web

from tests.agents.script import Message, Prompt, answer

PORT = 18400
"""Fixed, so that a replay asks for the recording's URLs. Each run has a network of its own."""
URL = f"http://127.0.0.1:{PORT}"
SECURE_PORT = 18443
SECURE_URL = f"https://localhost:{SECURE_PORT}"
STOCK = {"AB-100": 4, "CD-200": 0, "EF-300": 17}

# Long enough that the calls of parallel sub-agents overlap.
_THINKING_SECONDS = 0.1


class ScriptedModel:
    def __init__(self, script, tls=None):
        """With an SSL context as `tls`, it also answers at `SECURE_URL`."""
        self.script = script
        self._tls = tls
        self.prompts = []
        self.answers = []
        self.lookups = []
        """The SKUs that the shop was asked for."""
        self.exports = []
        """The bodies that the collector was sent."""
        self._histories = {}

    @property
    def calls(self):
        return len(self.answers)

    @property
    def tokens(self):
        return sum(each.tokens for each in self.answers)

    def count(self):
        """The totals, and each call."""
        return {
            "calls": self.calls,
            "tokens": self.tokens,
            "input_tokens": sum(each.input_tokens for each in self.answers),
            "output_tokens": sum(each.output_tokens for each in self.answers),
            "each": [[each.task, each.input_tokens, each.output_tokens] for each in self.answers],
        }

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/messages", self._anthropic)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/responses", self._responses)
        app.router.add_get("/v1/responses", self._responses_socket)
        app.router.add_post("/v1beta/models/{model}:{verb:.*[gG]enerateContent}", self._gemini)
        app.router.add_post("/model/{model}/{verb:converse.*}", self._bedrock)
        app.router.add_get("/stock/{sku}", self._stock)
        app.router.add_post("/v1/{signal:traces|logs|metrics}", self._collect)
        self._runner = web.AppRunner(app, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", PORT).start()
        if self._tls:
            await web.TCPSite(self._runner, "127.0.0.1", SECURE_PORT, ssl_context=self._tls).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _answer(self, prompt):
        await asyncio.sleep(_THINKING_SECONDS)
        reply = answer(self.script, prompt)
        self.prompts.append(prompt)
        self.answers.append(reply)
        return reply

    async def _stock(self, request):
        sku = request.match_info["sku"]
        self.lookups.append(sku)
        if sku not in STOCK:
            return web.json_response({"error": f"no such SKU: {sku}"}, status=404)
        return web.json_response({"sku": sku, "units": STOCK[sku]})

    async def _collect(self, request):
        if request.match_info["signal"] == "traces":
            self.exports.append(await request.read())
        return web.Response(content_type=request.content_type)

    async def _anthropic(self, request):
        body = await request.json()
        message = _anthropic_message(await self._answer(_anthropic_prompt(body)))
        if body.get("stream"):
            return _event_stream(_anthropic_events(message))
        return web.json_response(message)

    async def _chat(self, request):
        body = await request.json()
        completion = _chat_completion(await self._answer(_chat_prompt(body)))
        if body.get("stream"):
            return _event_stream(_chat_chunks(completion), end="data: [DONE]\n\n")
        return web.json_response(completion)

    async def _responses(self, request):
        body = await request.json()
        response = await self._response_to(body)
        if body.get("stream"):
            return _event_stream(_response_events(response))
        return web.json_response(response)

    async def _responses_socket(self, request):
        socket = web.WebSocketResponse(max_msg_size=0)
        await socket.prepare(request)
        async for frame in socket:
            for event in _response_events(await self._response_to(frame.json())):
                await socket.send_json(event)
        return socket

    async def _response_to(self, body):
        items = body.get("input", [])
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        items = self._histories.get(body.get("previous_response_id"), []) + items
        prompt = _responses_prompt(body, items)
        if body.get("generate") is False:
            # A warm-up generates nothing, and is not counted.
            response = {**_response(answer({}, prompt)), "output": [], "usage": _usage(0, 0)}
        else:
            response = _response(await self._answer(prompt))
        self._histories[response["id"]] = items + response["output"]
        return response

    async def _gemini(self, request):
        prompt = _gemini_prompt(request.match_info["model"], await request.json())
        reply = _gemini_reply(await self._answer(prompt))
        if request.match_info["verb"].startswith("stream"):
            return _event_stream([reply])
        return web.json_response(reply)

    async def _bedrock(self, request):
        prompt = _bedrock_prompt(request.match_info["model"], await request.json())
        reply = _bedrock_reply(await self._answer(prompt))
        if request.match_info["verb"] == "converse":
            return web.json_response(reply)
        frames = b"".join(_aws_frame(name, event) for name, event in _bedrock_events(reply))
        return web.Response(body=frames, content_type="application/vnd.amazon.eventstream")


def _text(content):
    """The text of a string, a block or a list of blocks. Any other block reads as its JSON."""
    if isinstance(content, list):
        return "\n".join(_text(block) for block in content)
    if isinstance(content, dict):
        return content.get("text") or json.dumps(content)
    return content or ""


def _event_stream(events, end=""):
    lines = []
    for event in events:
        if "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {json.dumps(event)}\n\n")
    return web.Response(text="".join(lines) + end, content_type="text/event-stream")


# Anthropic Messages


def _anthropic_prompt(body):
    messages = []
    for message in body["messages"]:
        blocks = message["content"]
        if isinstance(blocks, str):
            blocks = [{"type": "text", "text": blocks}]
        for block in blocks:
            if block["type"] == "tool_result":
                messages.append(Message("tool", _text(block.get("content"))))
            else:
                messages.append(Message(message["role"], _text(block)))
    return Prompt(body["model"], _text(body.get("system")), messages, body.get("tools", []))


def _anthropic_message(reply):
    content = []
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    for id, call in reply.calls.items():
        content.append({"type": "tool_use", "id": id, "name": call.name, "input": call.arguments})
    return {
        "id": f"msg_{reply.id}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens},
    }


def _anthropic_events(message):
    usage = message["usage"]
    opening = {"content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = {**block, "text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
        "usage": {"output_tokens": usage["output_tokens"]},
    }
    yield {"type": "message_stop"}


# OpenAI Chat


def _chat_prompt(body):
    system = []
    messages = []
    for message in body["messages"]:
        text = _text(message.get("content")) + _text(message.get("tool_calls"))
        if message["role"] in ("system", "developer"):
            system.append(text)
        else:
            messages.append(Message(message["role"], text))
    return Prompt(body["model"], _text(system), messages, body.get("tools", []))


def _chat_completion(reply):
    message = {"role": "assistant", "content": reply.text or None}
    for id, call in reply.calls.items():
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        tool_call = {"id": id, "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(tool_call)
    reason = "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{reply.id}",
        "object": "chat.completion",
        "created": 1,
        "model": reply.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.tokens,
        },
    }


def _chat_chunks(completion):
    [choice] = completion["choices"]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        call["index"] = index
    chunk = {**completion, "object": "chat.completion.chunk", "usage": None}
    yield {**chunk, "choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]}
    yield {
        **chunk,
        "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}],
    }
    yield {**chunk, "choices": [], "usage": completion["usage"]}


# OpenAI Responses


def _responses_prompt(body, items):
    messages = []
    for item in items:
        if item.get("role") in ("user", "assistant"):
            messages.append(Message(item["role"], _text(item["content"])))
        elif item.get("type") == "function_call":
            messages.append(Message("assistant", item["name"] + item["arguments"]))
        elif "output" in item:
            messages.append(Message("tool", _text(item["output"])))
        else:
            messages.append(Message("system", _text(item.get("content", item))))
    return Prompt(body["model"], _text(body.get("instructions")), messages, body.get("tools", []))


def _response(reply):
    output = []
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        message = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant"}
        output.append({**message, "status": "completed", "content": [part]})
    for id, call in reply.calls.items():
        namespace, _, name = call.name.rpartition(".")
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        if namespace:
            item["namespace"] = namespace
        output.append({**item, "status": "completed", "arguments": json.dumps(call.arguments)})
    return {
        "id": f"resp_{reply.id}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": reply.model,
        "output": output,
        "usage": _usage(reply.input_tokens, reply.output_tokens),
    }


def _usage(input_tokens, output_tokens):
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input_tokens + output_tokens,
    }


def _response_events(response):
    opening = {**response, "status": "in_progress", "output": [], "usage": None}
    events = [("created", {"response": opening})]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            [part] = item["content"]
            place["content_index"] = 0
            events += [
                ("output_item.added", {"output_index": index, "item": {**item, "content": []}}),
                ("content_part.added", {**place, "part": {**part, "text": ""}}),
                ("output_text.delta", {**place, "delta": part["text"]}),
            ]
        else:
            events += [
                ("output_item.added", {"output_index": index, "item": {**item, "arguments": ""}}),
                ("function_call_arguments.delta", {**place, "delta": item["arguments"]}),
            ]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": response}))
    for number, (name, fields) in enumerate(events):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


# Gemini


def _gemini_prompt(model, body):
    messages = []
    for content in body["contents"]:
        for part in content["parts"]:
            if "functionResponse" in part:
                messages.append(Message("tool", _text(part["functionResponse"]["response"])))
            elif content["role"] == "model":
                messages.append(Message("assistant", _text(part)))
            else:
                messages.append(Message("user", _text(part)))
    system = _text(body.get("systemInstruction", {}).get("parts"))
    return Prompt(model, system, messages, body.get("tools", []))


def _gemini_reply(reply):
    parts = []
    if reply.text:
        parts.append({"text": reply.text})
    for call in reply.calls.values():
        parts.append({"functionCall": {"name": call.name, "args": call.arguments}})
    content = {"role": "model", "parts": parts}
    return {
        "responseId": reply.id,
        "modelVersion": reply.model,
        "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": reply.input_tokens,
            "candidatesTokenCount": reply.output_tokens,
            "totalTokenCount": reply.tokens,
        },
    }


# Bedrock Converse


def _bedrock_prompt(model, body):
    messages = []
    for message in body["messages"]:
        for block in message["content"]:
            if "toolResult" in block:
                messages.append(Message("tool", _text(block["toolResult"]["content"])))
            else:
                messages.append(Message(message["role"], _text(block)))
    tools = body.get("toolConfig", {}).get("tools", [])
    return Prompt(model, _text(body.get("system")), messages, tools)


def _bedrock_reply(reply):
    content = []
    if reply.text:
        content.append({"text": reply.text})
    for id, call in reply.calls.items():
        content.append({"toolUse": {"toolUseId": id, "name": call.name, "input": call.arguments}})
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if reply.calls else "end_turn",
        "usage": {
            "inputTokens": reply.input_tokens,
            "outputTokens": reply.output_tokens,
            "totalTokens": reply.tokens,
        },
        "metrics": {"latencyMs": 100},
    }


def _bedrock_events(reply):
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(reply["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        delta = block
        if "toolUse" in block:
            use = dict(block["toolUse"])
            delta = {"toolUse": {"input": json.dumps(use.pop("input"))}}
            yield "contentBlockStart", {**place, "start": {"toolUse": use}}
        yield "contentBlockDelta", {**place, "delta": delta}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": reply["stopReason"]}
    yield "metadata", {"usage": reply["usage"], "metrics": reply["metrics"]}


def _aws_frame(name, event):
    fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    headers = b""
    for key, value in fields.items():
        headers += bytes([len(key)]) + key.encode()
        headers += struct.pack(">BH", 7, len(value)) + value.encode()  # Type 7 is a string.
    payload = json.dumps(event).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
