"""One connection to an MCP server, and the process of a stdio server."""

import asyncio
import logging
import math
import os
import shutil
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from mellow import __version__
from mellow.base.addresses import origin_of
from mellow.base.jsontext import Json
from mellow.base.text import as_text, one_line
from mellow.capture.bodies import BODY_LIMIT
from mellow.capture.http.client import Transport
from mellow.capture.http.rules import connection_problem
from mellow.capture.masking.masker import Masker
from mellow.runtime.tools.mcp.launch import Launch
from mellow.runtime.tools.tool import ToolFailed, timed_out

# The SDK does not tell the pid, and leaves the group alone if the server exits by itself.
_TELL_PID = ["-c", 'echo $$ >&2; exec "$@"', "mellow"]
_KEPT_BYTES = 8192
_LINES_TOLD = 5
_POLL_SECONDS = 0.25
_GRACE_SECONDS = 1.0

START_SECONDS = 60
_MOST_PAGES = 1000
# After these, the MCP specification has a client try the older SSE transport.
_NOT_STREAMABLE = (400, 404, 405)
_T = TypeVar("_T")

# With no handler, Python would print the SDK's complaints over the user's screen.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class ServerProcess(asyncio.Protocol):
    """Reads stderr as it comes, so that the server never blocks on it, and keeps its end."""

    def __init__(self) -> None:
        self._pid: int | None = None
        self._tail = b""
        self._stderr_ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self._tail += data
        while self._pid is None and b"\n" in self._tail:
            line, _, self._tail = self._tail.partition(b"\n")
            self._pid = int(line) if line.isdigit() else None
        if len(self._tail) > _KEPT_BYTES:
            # From a word's start: half a secret could not be masked.
            self._tail = b"".join(self._tail[-_KEPT_BYTES:].split(None, 1)[1:])

    def connection_lost(self, exc: Exception | None) -> None:
        self._stderr_ended.set()

    def last_words(self, masker: Masker) -> str:
        lines = masker.text(as_text(self._tail)).strip().splitlines()
        return "\n".join(one_line(line, 300) for line in lines[-_LINES_TOLD:])

    async def exited(self) -> None:
        """Its pipes would not tell, if a child of its own still holds them."""
        with suppress(ProcessLookupError, PermissionError):
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                if self._pid:
                    os.kill(self._pid, 0)

    @asynccontextmanager
    async def transport(
        self, command: Sequence[str], environment: dict[str, str], folder: Path
    ) -> AsyncIterator[Any]:
        program = str(folder / command[0]) if "/" in command[0] else command[0]
        if not shutil.which(program, path=environment.get("PATH")):
            raise FileNotFoundError(f"there is no program {program}. Install it, or give its path")
        server = StdioServerParameters(
            command="/bin/sh", args=[*_TELL_PID, *command], env=environment, cwd=folder
        )
        reading, writing = os.pipe()
        with os.fdopen(writing, "w") as stderr:
            loop = asyncio.get_running_loop()
            pipe, _ = await loop.connect_read_pipe(lambda: self, os.fdopen(reading, "rb"))
            try:
                async with stdio_client(server, stderr) as streams:
                    yield streams
            finally:
                stderr.close()
                with closing(pipe):
                    await self._end_group()

    async def _end_group(self) -> None:
        try:
            self._signal_group(signal.SIGTERM)
            # Those who hold stderr are waited for, and so all that they wrote is read.
            with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                await self._stderr_ended.wait()
        finally:
            self._signal_group(signal.SIGKILL)

    def _signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self._pid:
                os.killpg(self._pid, number)


class McpConnection:
    """Starts to connect when it is made. Its requests raise ToolFailed."""

    def __init__(self, launch: Launch, masker: Masker) -> None:
        self.requests_in_flight = 0
        self._launch, self._masker = launch, masker
        self._process = ServerProcess()
        self._client: Client | None = None
        self._problem: str | None = None
        self._refusal: int | None = None
        self._uses_sse = False
        self._settled = asyncio.Event()
        self._life = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._owner = asyncio.create_task(self._own())

    @property
    def has_started(self) -> bool:
        return self._client is not None

    @property
    def has_ended(self) -> bool:
        return self._life.cancel_called or self._owner.done()

    async def list_tools(self, timeout: float) -> list[types.Tool]:
        return await self._request(_every_page, timeout)

    async def call_tool(self, name: str, arguments: Json, timeout: float) -> types.CallToolResult:
        return await self._request(lambda client: client.call_tool(name, arguments), timeout)

    async def close(self) -> None:
        self._life.cancel()
        # Unlike awaiting the task, this does not pass on a cancel and cut the shutdown short.
        await asyncio.wait([self._owner])

    async def _request(self, send: Callable[[Client], Awaitable[_T]], timeout: float) -> _T:
        self.requests_in_flight += 1
        try:
            await self._settled.wait()
            if self._client and not self.has_ended:
                async with asyncio.timeout(timeout):
                    return await send(self._client)
        except TimeoutError:
            raise timed_out(timeout) from None
        except (ConnectionClosedError, SessionNotFoundError) as error:
            if error.__cause__:
                self._problem = self._explained(error)
        except MCPError as error:
            raise ToolFailed(
                f"The server answered with an error: {self._explained(error)}"
            ) from None
        except (ValueError, RuntimeError) as error:
            raise ToolFailed(
                f"The server's answer cannot be used: {one_line(str(error))}"
            ) from None
        finally:
            self.requests_in_flight -= 1
        await self.close()
        raise ToolFailed(self._why_ended())

    async def _own(self) -> None:
        try:
            with self._life:
                self._problem = await self._stay_connected()
                if not self.has_started and self._refusal in _NOT_STREAMABLE:
                    self._uses_sse = True
                    problem = await self._stay_connected()
                    if self.has_started:
                        self._problem = problem
            if self._life.deadline <= anyio.current_time():
                self._problem = f"It did not answer within {START_SECONDS} s"
        finally:
            self._settled.set()

    async def _stay_connected(self) -> str | None:
        """Connects, and returns when the connection is over: with the problem, if it had one."""
        me = types.Implementation(name="mellow", version=__version__)
        try:
            async with Client(
                self._transport(), client_info=me, cache=None, validate_tool_results=False
            ) as client:
                self._client = client
                self._problem = None
                self._life.deadline = math.inf
                self._settled.set()
                await self._process.exited()
                self._life.cancel()
        except Exception as error:
            return self._explained(error)
        return self._problem

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        target, settings = self._launch.target, dict(self._launch.settings)
        if not isinstance(target, str):
            async with self._process.transport(target, settings, self._launch.folder) as streams:
                yield streams
            return
        http = httpx2.AsyncClient(
            headers=settings,
            timeout=None,
            transport=_HttpTransport(),
            trust_env=False,
            event_hooks={"response": [self._note_refusal]},
        )
        if self._uses_sse:
            async with sse_client(
                target, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=BODY_LIMIT
            ) as streams:
                yield streams
            return
        transport = streamable_http_client(target, http_client=http, max_sse_event_size=BODY_LIMIT)
        async with http, transport as streams:
            yield streams

    async def _note_refusal(self, response: httpx2.Response) -> None:
        """The SDK's errors leave out the status, which says whether the key or the URL is wrong."""
        if response.request.method == "POST":
            self._refusal = response.status_code if response.is_error else None

    def _explained(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        is_network = isinstance(error, httpx2.HTTPError | ConnectionClosedError)
        if is_network and isinstance(self._launch.target, str):
            return connection_problem(origin_of(self._launch.target), error)
        text = one_line(self._masker.text(str(error)), 1000) or type(error).__name__
        return f"HTTP {self._refusal}: {text}" if self._refusal else text

    def _why_ended(self) -> str:
        what = "The connection to the server ended" if self._client else "The server did not start"
        told = f"{what}: {self._problem}" if self._problem else what
        told += "" if told.endswith((".", "?")) else "."
        words = self._process.last_words(self._masker)
        return self._masker.text(f"{told} Its stderr ended with:\n{words}" if words else told)


class _HttpTransport(httpx2.AsyncBaseTransport):
    """Mellow's own transport, in the types of httpx2, which the SDK requires."""

    def __init__(self) -> None:
        self._transport = Transport()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        outgoing = httpx.Request(
            request.method,
            str(request.url),
            headers=request.headers.raw,
            content=await request.aread(),
        )
        try:
            response = await self._transport.handle_async_request(outgoing)
        except (OSError, httpx.HTTPError) as error:
            raise httpx2.TransportError(str(error)) from error
        return httpx2.Response(
            response.status_code, headers=response.headers.raw, stream=_HttpBody(response)
        )

    async def aclose(self) -> None:
        await self._transport.aclose()


class _HttpBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.aiter_raw():
                yield chunk
        except OSError as error:
            raise httpx2.ReadError(str(error)) from error

    async def aclose(self) -> None:
        await self._response.aclose()


async def _every_page(client: Client) -> list[types.Tool]:
    """An empty cursor is a cursor. Only a missing one ends the list."""
    tools: dict[str, types.Tool] = {}
    cursor: str | None = None
    seen = {cursor}
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if (cursor := page.next_cursor) in seen:
            return list(tools.values())
        seen.add(cursor)
    raise ToolFailed(f"Its list of tools did not end within {_MOST_PAGES} pages.")
