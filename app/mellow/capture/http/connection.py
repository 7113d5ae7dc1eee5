"""One HTTP/1 connection to a server, for the relay and for Mellow's own requests."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Self, cast

from mellow.capture.bodies import in_parts
from mellow.capture.http.response_parser import Dropped, NotHttp, ResponseParser
from mellow.capture.worker import LARGE_BODY

_MAX_UNREAD_BYTES = 256 * 2**10


class Connection(asyncio.Protocol):
    """Carries one request at a time. Iterating over it gives the response's body in chunks."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.on_chunk: Callable[[bytes], bool] | None = None
        """If set, it gets each chunk in place of the task that iterates, which then need not wake.

        It returns False when it cannot keep up, and that does wake the task.
        """
        self._response: ResponseParser | None = None
        self._error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._unread_bytes = 0
        self._raw_reader: asyncio.StreamReader | None = None
        self._upload: asyncio.Task[None] | None = None
        self._is_writable = asyncio.Event()
        self._is_writable.set()

    @property
    def is_open(self) -> bool:
        return not self.transport.is_closing()

    async def send(
        self, method: str, head: bytes, body: bytes = b"", rest: AsyncIterator[bytes] | None = None
    ) -> ResponseParser:
        """Send a request, and return its response as soon as the head has arrived.

        `rest` is streamed after `body`, and may still be going out when this returns.
        """
        self._response = response = ResponseParser(method)
        if not self.is_open:
            raise Dropped
        if len(body) > LARGE_BODY:  # Encrypting all of it at once would stall the event loop.
            rest = _in_turns(body, rest)
            body = b""
        self.transport.writelines([head, body] if body else [head])  # asyncio spins on b"".
        if rest:
            self._upload = asyncio.create_task(self._upload_body(rest))
        while not response.status:
            await self.wait_for_data()
        return response

    def expect_response(self, method: str) -> ResponseParser:
        """Begin a request that the caller will `write` itself. The response is empty at first."""
        self._response = ResponseParser(method)
        return self._response

    async def wait_for_data(self) -> None:
        """Wait until more of the response has arrived. Raises if the connection has failed."""
        if self._unread_bytes:
            self._resume_reading()
        if self._error:
            raise self._error
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        response = self._response
        assert response
        if response.body:
            return response.take()
        if response.is_over:
            raise StopAsyncIteration
        await self.wait_for_data()
        return response.take()

    def end_request(self) -> bool:
        """Finish with the current request. Returns whether the connection can be reused."""
        response = self._response
        upload = self._upload
        self._response = None
        self._upload = None
        self.on_chunk = None
        if not response:
            return False
        self._resume_reading()
        if upload and not upload.done():
            upload.cancel()
            return False
        is_sent = not self.transport.get_write_buffer_size()
        return is_sent and response.is_over and response.keeps_alive and not response.body

    def hang_up(self) -> None:
        """Close the connection for good."""
        if self._raw_reader:
            self.close()  # A WebSocket's last bytes must still go out.
        else:
            self.transport.abort()  # The model keeps generating until the connection drops.

    def switch_to_raw(self) -> asyncio.StreamReader:
        """Stop parsing, for a WebSocket. Returns a reader of all that follows the head."""
        self._raw_reader = reader = asyncio.StreamReader()
        self._resume_reading()
        reader.set_transport(self.transport)
        if self._response:
            reader.feed_data(self._response.after_head)
        if not self.is_open:
            reader.feed_eof()
        return reader

    def write(self, data: bytes) -> None:
        self.transport.write(data)

    async def drain(self) -> None:
        await self._is_writable.wait()

    def close(self) -> None:
        self.transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._raw_reader:
            self._raw_reader.feed_data(data)
        elif not self._response:
            self.transport.abort()
        else:
            try:
                self._response.feed(data)
            except NotHttp as error:
                self._fail(error)
            else:
                self._deliver(self._response, len(data))

    def connection_lost(self, error: Exception | None) -> None:
        self._is_writable.set()
        if self._raw_reader:
            self._raw_reader.feed_eof()
        if self._response and not (error or self._error):
            self._response.feed_eof()
        self._error = self._error or Dropped()
        self._wake()

    def pause_writing(self) -> None:
        self._is_writable.clear()

    def resume_writing(self) -> None:
        self._is_writable.set()

    def _deliver(self, response: ResponseParser, size: int) -> None:
        if self.on_chunk and self._waiter and not self._waiter.done():
            if not self.on_chunk(response.take()) or response.is_over:
                self._wake()
            return
        self._unread_bytes += size
        if self._unread_bytes > _MAX_UNREAD_BYTES and response.status:
            self.transport.pause_reading()
        self._wake()

    async def _upload_body(self, rest: AsyncIterator[bytes]) -> None:
        try:
            async for data in rest:
                if not self.is_open:
                    return
                self.write(data)
                await self.drain()
        except Exception as error:
            self._fail(error)

    def _resume_reading(self) -> None:
        if self._unread_bytes > _MAX_UNREAD_BYTES and self.is_open:
            self.transport.resume_reading()
        self._unread_bytes = 0

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, error: Exception) -> None:
        self._error = error
        self.transport.abort()
        self._wake()


async def _in_turns(body: bytes, rest: AsyncIterator[bytes] | None) -> AsyncIterator[bytes]:
    for part in in_parts(body):
        yield part
        await asyncio.sleep(0)
    if rest:
        async for part in rest:
            yield part
