"""A loopback WebSocket server, and a scripted model that speaks Responses on it."""

import json
from contextlib import asynccontextmanager
from itertools import count

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from tests.support.proxying import trusting


@asynccontextmanager
async def socket_server(talk, tls=None, **options):
    """Yields the server's http or https URL."""
    async with serve(talk, "127.0.0.1", 0, ssl=tls, max_size=None, **options) as server:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def dial(url, run=None, **options):
    """A client's connection, through the proxy of `run` if that is given."""
    if url.startswith("https"):
        options["ssl"] = trusting(run.endpoint)
    proxy = run.endpoint.url if run else None
    return connect(url.replace("http", "ws", 1), proxy=proxy, max_size=None, **options)


def said(text):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content}


def create(given, **fields):
    return json.dumps({"type": "response.create", "model": "smol", "input": given, **fields})


async def turn(socket, given, **fields):
    """Sends a turn, and returns its last event."""
    await socket.send(create(given, **fields))
    return await last_event(socket)


async def last_event(socket):
    while True:
        event = json.loads(await socket.recv())
        if event["type"] in ("response.completed", "response.incomplete", "error"):
            return event


def text_of(event):
    return event["response"]["output"][-1]["content"][0]["text"]


class SocketModel:
    """Remembers a history only while its socket lasts, as a provider does with `store: false`.

    It asks for a tool when told `stock?`, and otherwise says how many items it was given.
    """

    def __init__(self):
        self.messages = []
        self.handshakes = []
        self._numbers = count(1)

    async def __call__(self, socket):
        self.handshakes.append(socket.request)
        histories = {None: []}
        async for text in socket:
            self.messages.append(text)
            message = json.loads(text)
            if message.get("previous_response_id") not in histories:
                error = {"code": "previous_response_not_found", "message": "No such response."}
                await socket.send(json.dumps({"type": "error", "status": 400, "error": error}))
                continue
            given = message["input"]
            if isinstance(given, str):
                given = [{"role": "user", "content": given}]
            items = histories[message.get("previous_response_id")] + given
            events = self.events(message, items)
            histories[events[-1]["response"]["id"]] = items + events[-1]["response"]["output"]
            for event in events:
                await socket.send(json.dumps(event))

    def events(self, message, items):
        number = next(self._numbers)
        response = {"id": f"resp_{number}", "model": "smol", "status": "in_progress"}
        output = [said(f"{len(items)} items")]
        usage = {"input_tokens": 5, "output_tokens": 2}
        if message.get("generate") is False:
            output = []
            usage = {"input_tokens": 0, "output_tokens": 0}
        elif items[-1].get("content") == "stock?":
            call = {"call_id": f"call_{number}", "name": "stock", "arguments": '{"sku":"AB-100"}'}
            output = [{"type": "function_call", **call}]
        final = response | {"status": "completed", "output": output, "usage": usage}
        events = [
            {"type": "response.created", "response": response},
            *({"type": "response.output_item.done", "output_index": 0, "item": i} for i in output),
            {"type": "response.completed", "response": final},
        ]
        lane = {"stream_id": message["stream_id"]} if "stream_id" in message else {}
        return [event | lane for event in events]
