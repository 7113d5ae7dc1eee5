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
from mellow.capture.masking import Masker
from mellow.runtime.tools.mcp.launch import Launch
from mellow.runtime.tools.tool import ToolFailed, timed_out

# A shell prints the server's pid on stderr. The SDK does not expose it, and does not kill the
# process group if the server exits by itself.
_PRINT_PID = ["-c", 'echo $$ >&2; exec "$@"', "mellow"]
_STDERR_BYTES_KEPT = 8192
_STDERR_LINES_SHOWN = 5
_POLL_SECONDS = 0.25
_GRACE_SECONDS = 1.0

START_SECONDS = 60
_MAX_PAGES = 1000
# After these, the MCP specification has a client try the older SSE transport.
_NOT_STREAMABLE = (400, 404, 405)
_T = TypeVar("_T")

# With no handler, Python would print the SDK's complaints over the user's screen.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class McpConnection:
    """A connection to an MCP server. It starts to connect as soon as it is made.

    Its requests raise ToolFailed.
    """

    def __init__(self, launch: Launch, masker: Masker) -> None:
        self.requests_in_flight = 0
        self._launch = launch
        self._masker = masker
        self._process = ServerProcess()
        self._client: Client | None = None
        self._problem: str | None = None
        self._error_status: int | None = None
        self._uses_sse = False
        self._startup_done = asyncio.Event()
        self._cancel_scope = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._task = asyncio.create_task(self._run())

    @property
    def has_started(self) -> bool:
        return self._client is not None

    @property
    def has_ended(self) -> bool:
        return self._cancel_scope.cancel_called or self._task.done()

    async def list_tools(self, timeout: float) -> list[types.Tool]:
        return await self._request(_list_all_tools, timeout)

    async def call_tool(self, name: str, arguments: Json, timeout: float) -> types.CallToolResult:
        return await self._request(lambda client: client.call_tool(name, arguments), timeout)

    async def close(self) -> None:
        self._cancel_scope.cancel()
        # Unlike awaiting the task, this does not pass on a cancel and cut the shutdown short.
        await asyncio.wait([self._task])

    async def _request(self, send: Callable[[Client], Awaitable[_T]], timeout: float) -> _T:
        self.requests_in_flight += 1
        try:
            await self._startup_done.wait()
            if self._client and not self.has_ended:
                async with asyncio.timeout(timeout):
                    return await send(self._client)
        except TimeoutError:
            raise timed_out(timeout) from None
        except (ConnectionClosedError, SessionNotFoundError) as error:
            if error.__cause__:
                self._problem = self._describe_error(error)
        except MCPError as error:
            raise ToolFailed(
                f"The server answered with an error: {self._describe_error(error)}"
            ) from None
        except (ValueError, RuntimeError) as error:
            raise ToolFailed(
                f"The server's answer cannot be used: {one_line(str(error))}"
            ) from None
        finally:
            self.requests_in_flight -= 1
        await self.close()
        raise ToolFailed(self._why_ended())

    async def _run(self) -> None:
        """The task that holds the connection, from start to end. It falls back to SSE."""
        try:
            with self._cancel_scope:
                self._problem = await self._stay_connected()
                if not self.has_started and self._error_status in _NOT_STREAMABLE:
                    self._uses_sse = True
                    problem = await self._stay_connected()
                    if self.has_started:
                        self._problem = problem
            if self._cancel_scope.deadline <= anyio.current_time():
                self._problem = f"It did not answer within {START_SECONDS} s"
        finally:
            self._startup_done.set()

    async def _stay_connected(self) -> str | None:
        """Connects, and waits until the connection is over. Returns its problem, if it had one."""
        client_info = types.Implementation(name="mellow", version=__version__)
        try:
            async with Client(
                self._transport(), client_info=client_info, cache=None, validate_tool_results=False
            ) as client:
                self._client = client
                self._problem = None
                self._cancel_scope.deadline = math.inf
                self._startup_done.set()
                await self._process.wait_for_exit()
                self._cancel_scope.cancel()
        except Exception as error:
            return self._describe_error(error)
        return self._problem

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        target = self._launch.target
        settings = dict(self._launch.settings)
        if not isinstance(target, str):
            async with self._process.transport(target, settings, self._launch.folder) as streams:
                yield streams
            return
        http = httpx2.AsyncClient(
            headers=settings,
            timeout=None,
            transport=_HttpTransport(),
            trust_env=False,
            event_hooks={"response": [self._note_error_status]},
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

    async def _note_error_status(self, response: httpx2.Response) -> None:
        """Keeps the last POST's error status, which the SDK's errors leave out.

        It shows whether the key or the URL is wrong.
        """
        if response.request.method == "POST":
            self._error_status = response.status_code if response.is_error else None

    def _describe_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        is_network = isinstance(error, httpx2.HTTPError | ConnectionClosedError)
        if is_network and isinstance(self._launch.target, str):
            return connection_problem(origin_of(self._launch.target), error)
        text = one_line(self._masker.text(str(error)), 1000) or type(error).__name__
        if self._error_status:
            return f"HTTP {self._error_status}: {text}"
        return text

    def _why_ended(self) -> str:
        message = "The server did not start"
        if self._client:
            message = "The connection to the server ended"
        if self._problem:
            message += f": {self._problem}"
        if not message.endswith((".", "?")):
            message += "."
        if stderr := self._process.stderr_tail(self._masker):
            message += f" Its stderr ended with:\n{stderr}"
        return self._masker.text(message)


class ServerProcess(asyncio.Protocol):
    """The process of a stdio server.

    It reads stderr as it comes, so that the server never blocks on it, and keeps the last part.
    """

    def __init__(self) -> None:
        self._pid: int | None = None
        self._tail = b""
        self._stderr_ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self._tail += data
        while self._pid is None and b"\n" in self._tail:
            line, _, self._tail = self._tail.partition(b"\n")
            if line.isdigit():
                self._pid = int(line)
        if len(self._tail) > _STDERR_BYTES_KEPT:
            # Cut at the start of a word, since half a secret could not be masked.
            self._tail = b"".join(self._tail[-_STDERR_BYTES_KEPT:].split(None, 1)[1:])

    def connection_lost(self, exc: Exception | None) -> None:
        self._stderr_ended.set()

    def stderr_tail(self, masker: Masker) -> str:
        """The last few lines of stderr, masked."""
        lines = masker.text(as_text(self._tail)).strip().splitlines()
        return "\n".join(one_line(line, 300) for line in lines[-_STDERR_LINES_SHOWN:])

    async def wait_for_exit(self) -> None:
        """Polls until the process is gone. Its pipes may stay open, if a child holds them."""
        with suppress(ProcessLookupError, PermissionError):
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                if self._pid:
                    os.kill(self._pid, 0)

    @asynccontextmanager
    async def transport(
        self, command: Sequence[str], environment: dict[str, str], folder: Path
    ) -> AsyncIterator[Any]:
        """Starts the server and yields the SDK's streams. Kills its process group on exit."""
        program = command[0]
        if "/" in program:
            program = str(folder / program)
        if not shutil.which(program, path=environment.get("PATH")):
            raise FileNotFoundError(f"there is no program {program}. Install it, or give its path")
        server = StdioServerParameters(
            command="/bin/sh", args=[*_PRINT_PID, *command], env=environment, cwd=folder
        )
        read_fd, write_fd = os.pipe()
        with os.fdopen(write_fd, "w") as stderr:
            loop = asyncio.get_running_loop()
            pipe, _ = await loop.connect_read_pipe(lambda: self, os.fdopen(read_fd, "rb"))
            try:
                async with stdio_client(server, stderr) as streams:
                    yield streams
            finally:
                stderr.close()
                with closing(pipe):
                    await self._kill_process_group()

    async def _kill_process_group(self) -> None:
        try:
            self._signal_group(signal.SIGTERM)
            # Wait until every process has closed stderr, so that all of it is read.
            with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                await self._stderr_ended.wait()
        finally:
            self._signal_group(signal.SIGKILL)

    def _signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self._pid:
                os.killpg(self._pid, number)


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


async def _list_all_tools(client: Client) -> list[types.Tool]:
    """Lists the tools of every page. An empty cursor does not end the list: a missing one does."""
    tools: dict[str, types.Tool] = {}
    cursor: str | None = None
    seen = {cursor}
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
        if cursor in seen:
            return list(tools.values())
        seen.add(cursor)
    raise ToolFailed(f"Its list of tools did not end within {_MAX_PAGES} pages.")
