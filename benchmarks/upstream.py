"""A model server that costs next to nothing: `python -m benchmarks.upstream PACE PORT`."""

import asyncio
import re
import sys

import orjson
import uvloop

TOKENS = 200

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def _response(document: object) -> bytes:
    body = orjson.dumps(document)
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


_MESSAGE = {"role": "assistant", "content": "There are forty-two units of that item in stock."}
_MODELS = _response({"data": [{"id": "bench"}]})
_NO_MODELS = _response({"data": []})
_ANSWER = _response(
    {
        "model": "bench",
        "choices": [{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 12},
    }
)

_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)


def _event(data: bytes) -> bytes:
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


def _chunk(delta: object, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "bench"}
    return _event(orjson.dumps({**head, "choices": [choice]}))


_TOKENS = [_chunk({"content": f"{word} "}) for word in _MESSAGE["content"].split()]
_STREAM_END = _chunk({}, "stop") + _event(b"[DONE]") + b"0\r\n\r\n"


class Connection(asyncio.Protocol):
    def __init__(self, pace: float = 0) -> None:
        self._pace = pace

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._head = b""
        self._unread = 0

    def data_received(self, data: bytes) -> None:
        """Bodies are counted, not kept. No client here pipelines its requests."""
        if not self._unread:
            self._head += data
            head, complete, data = self._head.partition(b"\r\n\r\n")
            if not complete:
                return
            self._head = b""
            models = _MODELS if head.startswith(b"GET /v1/") else _NO_MODELS
            self._answer = models if head.startswith(b"GET") else _ANSWER
            self._unread = int(length[1]) if (length := _LENGTH.search(head)) else 0
        self._unread -= len(data)
        if self._unread:
            return
        if self._pace and self._answer is _ANSWER:
            self._transport.write(_STREAM_HEAD)
            self._stream(0)
        else:
            self._transport.write(self._answer)

    def _stream(self, sent: int) -> None:
        if self._transport.is_closing():
            return
        self._transport.write(_TOKENS[sent % len(_TOKENS)] if sent < TOKENS else _STREAM_END)
        if sent < TOKENS:
            asyncio.get_running_loop().call_later(self._pace, self._stream, sent + 1)


async def _serve(pace: float, port: int) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(pace), "127.0.0.1", port, backlog=512)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(float(sys.argv[1]), int(sys.argv[2])))
