"""The three sides of benchmarks/waits.py, each in a process of its own.

serve PORT                      the server of the huge call
call WORK URL                   makes the huge call
measure WORK SMALL_URL URL      makes small calls, first alone and then beside the huge one
"""

import asyncio
import base64
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection
from random import Random
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from benchmarks.prose import corpus, passage
from mellow.capture.bodies import in_parts
from mellow.capture.http.http2 import Http2Connection, Stream

_EVENTS = 300_000
_DOWNLOAD_BYTES = 63 * 2**20
_REQUEST_BYTES = 60 * 2**20
_PAUSE_SECONDS = 0.005
_ALONE_SECONDS = 2
_RECORDING_SECONDS = 5
"""How long small calls go on after the huge one, while that is masked and stored."""
_CHAT = "/huge/v1/chat/completions"
_SOCKET = "/huge/socket"
_RESPONSES = "/huge/v1/responses"


def _event(number: int) -> str:
    delta = {"index": 0, "delta": {"content": f"word{number} "}, "finish_reason": None}
    return json.dumps({"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [delta]})


def _chat(text: str, model: str) -> bytes:
    return json.dumps({"messages": [{"role": "user", "content": text}], "model": model}).encode()


def _huge_input() -> tuple[str, str]:
    """A few megabytes of prose, and a file."""
    text = corpus() * 4
    return text, base64.b64encode(os.urandom((_REQUEST_BYTES - len(text)) * 3 // 4)).decode()


def _huge_chat() -> bytes:
    text, file = _huge_input()
    content = [{"type": "text", "text": text}, {"type": "file", "file": {"file_data": file}}]
    return json.dumps(
        {"messages": [{"role": "user", "content": content}], "model": "huge"}
    ).encode()


def _huge_turn() -> bytes:
    text, file = _huge_input()
    content = [{"type": "input_text", "text": text}, {"type": "input_file", "file_data": file}]
    given = [{"role": "user", "content": content}]
    return json.dumps({"type": "response.create", "model": "huge", "input": given}).encode()


async def _answer(request: web.BaseRequest) -> web.StreamResponse:
    if request.path in (_SOCKET, _RESPONSES):
        return await _answer_socket(request)
    if request.path == "/huge/archive":
        return web.Response(body=os.urandom(_DOWNLOAD_BYTES))
    if request.path == "/h2":
        server = await asyncio.get_running_loop().create_server(
            lambda: Http2Connection(_answer_http2), "127.0.0.1", 0
        )
        return web.Response(text=str(server.sockets[0].getsockname()[1]))
    if len(await request.content.read()) > 2**20 or request.path != _CHAT:
        return web.json_response({"choices": [{"message": {"content": "Done."}}], "data": []})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    with suppress(ConnectionError):
        for number in range(_EVENTS):
            await response.write(f"data: {_event(number)}\n\n".encode())
        await asyncio.sleep(60)
    return response


async def _answer_socket(request: web.BaseRequest) -> web.StreamResponse:
    peer = web.WebSocketResponse(max_msg_size=0, compress=False)
    await peer.prepare(request)
    if await peer.receive_str() == "stream":
        for number in range(_EVENTS):
            await peer.send_str(_event(number))
    elif request.path == _RESPONSES:
        await peer.send_json({"type": "response.completed", "response": {"output": []}})
    await peer.close()
    return peer


def _answer_http2(stream: Stream) -> None:
    async def answer() -> None:
        size = sum([len(chunk) async for chunk in stream])
        stream.send_headers([(":status", "200")])
        await _send_http2(stream, b"{}" if size else os.urandom(_DOWNLOAD_BYTES))

    asyncio.ensure_future(answer())  # noqa: RUF006  # The stream keeps it alive.


async def _send_http2(stream: Stream, body: bytes) -> None:
    for part in in_parts(body):
        stream.send(part)
        await stream.drain()
    stream.end()


async def _serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(web.Server(_answer), "127.0.0.1", port)
    await server.serve_forever()


async def _call(work: str, url: str) -> None:
    body = _huge_chat() if work.endswith(("request", "message")) else b""
    if work == "socket-turn":
        body = _huge_turn()
    print(flush=True)  # The small calls are timed from here on.
    async with aiohttp.ClientSession(proxy=os.environ.get("http_proxy")) as client:
        if work.startswith("http2"):
            port = int(await (await client.get(f"{url}/h2")).text())
            await _call_over_http2(f"127.0.0.1:{port}", body)
        elif work.startswith("socket"):
            path = _RESPONSES if work == "socket-turn" else _SOCKET
            async with client.ws_connect(url + path) as peer:
                await peer.send_str(body.decode() or "stream")
                async for _ in peer:
                    pass
        elif work == "download":
            await (await client.get(f"{url}/huge/archive")).read()
        elif work == "request":
            await (await client.post(url + _CHAT, data=aiohttp.BytesPayload(body))).read()
        else:
            async with client.post(url + _CHAT, data=_chat("Count.", "huge")) as response:
                lines = 0
                while lines < 2 * _EVENTS:
                    lines += (await response.content.readany()).count(b"\n")


async def _call_over_http2(authority: str, body: bytes) -> None:
    """Through the run's proxy, as its shim for Node asks for it."""
    proxy = urlsplit(os.environ["http_proxy"])
    tunnel = socket.create_connection((proxy.hostname, proxy.port or 0))
    head = [f"CONNECT {authority} HTTP/1.1", "Mellow-Protocol: h2"]
    head += [f"{name}: {value}" for name, value in _proxy_headers().items()]
    tunnel.sendall("\r\n".join([*head, "", ""]).encode())
    tunnel.recv(4096)
    _, connection = await asyncio.get_running_loop().create_connection(Http2Connection, sock=tunnel)
    method, path = ("POST", _CHAT) if body else ("GET", "/huge/archive")
    headers = [(":method", method), (":scheme", "http"), (":authority", authority), (":path", path)]
    stream = connection.start_request(headers, has_body=True)
    await _send_http2(stream, body)
    await stream.wait_for_headers()
    async for _ in stream:
        pass


def _proxy_headers() -> dict[str, str]:
    proxy = urlsplit(os.environ.get("http_proxy", ""))
    if not proxy.port:
        return {}
    credentials = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    return {"Proxy-Authorization": f"Basic {credentials}"}


class _SmallCalls:
    """Calls of 4 KB, one after another on one connection."""

    def __init__(self, url: str) -> None:
        self.count = 0
        self._random = Random()
        self._headers = _proxy_headers()
        server = urlsplit(os.environ.get("http_proxy") or url)
        self._connection = HTTPConnection(server.hostname or "", server.port)
        self._target = f"{url if self._headers else ''}/v1/chat/completions"

    def longest_wait(self, seconds: float, is_busy: Callable[[], bool] = lambda: False) -> float:
        """In milliseconds, until so many seconds after `is_busy` was last true."""
        longest = 0.0
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            body = _chat(passage(self._random, 4096), "bench")
            began = time.perf_counter()
            self._connection.request("POST", self._target, body, self._headers)
            response = self._connection.getresponse()
            assert response.status == 200 and response.read()
            longest = max(longest, time.perf_counter() - began)
            self.count += 1
            time.sleep(_PAUSE_SECONDS)
            if is_busy():
                until = time.monotonic() + seconds
        return 1000 * longest


def _measure(work: str, small_url: str, url: str) -> None:
    calls = _SmallCalls(small_url)
    calls.longest_wait(1)  # The first calls load code.
    alone = calls.longest_wait(_ALONE_SECONDS)
    command = [*sys.orig_argv[:3], "call", work, url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as huge:
        assert huge.stdout
        huge.stdout.readline()
        beside = calls.longest_wait(_RECORDING_SECONDS, lambda: huge.poll() is None)
    print(json.dumps({"alone": alone, "beside": beside, "calls": calls.count}))
    sys.exit(huge.returncode)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", port]:
            asyncio.run(_serve(int(port)))
        case ["call", work, url]:
            asyncio.run(_call(work, url))
        case ["measure", *arguments]:
            _measure(*arguments)
