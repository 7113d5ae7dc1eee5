"""A loopback HTTP server on bare sockets, so that a test controls and sees every byte."""

import asyncio
import json
from dataclasses import dataclass, field

SSE = {"Content-Type": "text/event-stream"}
DONE = b"data: [DONE]\n\n"


def event(document):
    return b"data: %s\n\n" % json.dumps(document, ensure_ascii=False).encode()


def delta(finish_reason=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]})


@dataclass
class Call:
    """One request, and the means to answer it."""

    method: str
    target: str
    headers: list
    body: bytes
    reader: asyncio.StreamReader = field(repr=False)
    writer: asyncio.StreamWriter = field(repr=False)

    def header(self, name):
        return next((value for key, value in self.headers if key.lower() == name), None)

    @property
    def json(self):
        return json.loads(self.body)

    async def reply(self, body=b"", status=200, headers=None):
        """A whole response. Anything but bytes is sent as JSON."""
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            headers = {"Content-Type": "application/json"} | (headers or {})
        self._head(status, (headers or {}) | {"Content-Length": len(body)})
        self.writer.write(body)
        await self.writer.drain()

    async def begin(self, headers=SSE, status=200):
        self._head(status, headers | {"Transfer-Encoding": "chunked"})
        await self.writer.drain()

    async def send(self, *chunks):
        for chunk in chunks:
            self.writer.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            await self.writer.drain()

    async def end(self):
        await self.send(b"")

    async def stream(self, *chunks, headers=SSE):
        await self.begin(headers)
        await self.send(*chunks)
        await self.end()

    async def say(self, *words):
        """A whole OpenAI Chat stream."""
        await self.stream(*(delta(content=word) for word in words), delta("stop"), DONE)

    async def closed_by_caller(self):
        await self.reader.read()

    def _head(self, status, headers):
        lines = [f"HTTP/1.1 {status} Scripted", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
        self.writer.write("\r\n".join(lines).encode())


class Upstream:
    """Set `answer` to an async function of a Call. Model lists are served from `models`."""

    def __init__(self, models=("smol",), tls=None):
        self._tls = tls
        self.models = list(models)
        self.model_list = None
        """The whole reply to a request for models, in place of one made from `models`."""
        self.calls = []
        self.requests = []
        """The calls, and the requests for model lists too."""
        self.answer = lambda call: call.say("Hello", " there")
        self._connections = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(
            self._serve, "127.0.0.1", 0, limit=2**20, backlog=1024, ssl=self._tls
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        try:
            while not writer.is_closing():
                call = await _read_call(reader, writer)
                self.requests.append(call)
                if call.target.partition("?")[0].endswith(("/models", "/api/tags")):
                    usual = {"data": [{"id": model} for model in self.models]}
                    await call.reply(self.model_list or usual)
                else:
                    self.calls.append(call)
                    await self.answer(call)
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            pass
        finally:
            writer.close()


async def _read_call(reader, writer):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
    method, target, _ = first.split(" ")
    headers = [(name, value.strip()) for name, _, value in (line.partition(":") for line in lines)]
    call = Call(method, target, headers, b"", reader, writer)
    if call.header("transfer-encoding"):
        chunks = []
        while size := int(await reader.readline(), 16):
            chunks.append((await reader.readexactly(size + 2))[:-2])
        await reader.readline()
        call.body = b"".join(chunks)
    else:
        call.body = await reader.readexactly(int(call.header("content-length") or 0))
    return call
