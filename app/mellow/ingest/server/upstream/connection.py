"""One connection to a server. It carries one request at a time, and iterates over its answer."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Self, cast

from mellow.capture.http.response_parser import Dropped, NotHttp, ResponseParser
from mellow.ingest.server.tunnel import End

_MOST_UNREAD = 256 * 2**10


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.shortcut: Callable[[bytes], bool] | None = None
        """Takes chunks in the place of a reader that waits, for as long as it returns True."""
        self._answer: ResponseParser | None = None
        self._error: Exception | None = None
        self._reader: asyncio.Future[None] | None = None
        self._unread = 0
        self._raw: asyncio.StreamReader | None = None
        self._upload: asyncio.Task[None] | None = None
        self._has_room = asyncio.Event()
        self._has_room.set()

    @property
    def is_open(self) -> bool:
        return not self.transport.is_closing()

    async def ask(
        self, method: str, *parts: bytes, rest: AsyncIterator[bytes] | None = None
    ) -> ResponseParser:
        """Returns once the answer's head is whole, which may be before `rest` has been sent."""
        self._answer = answer = ResponseParser(method)
        if not self.is_open:
            raise Dropped
        self.transport.writelines([part for part in parts if part])  # asyncio spins on b"".
        self._upload = asyncio.create_task(self._send(rest)) if rest else None
        while not answer.status:
            await self._news()
        return answer

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        answer = self._answer
        assert answer
        if answer.body:
            return answer.take()
        if answer.is_over:
            raise StopAsyncIteration
        self._read_on()
        await self._news()
        return answer.take()

    def end_request(self) -> bool:
        """Whether another can follow."""
        answer, upload = self._answer, self._upload
        self._answer = self._upload = self.shortcut = None
        if not answer:
            return False
        self._read_on()
        if upload and not upload.done():
            upload.cancel()
            return False
        is_sent = not self.transport.get_write_buffer_size()
        return is_sent and answer.is_over and answer.keeps_alive and not answer.body

    def hang_up(self) -> None:
        if self._raw:
            self.close()  # The other side's last bytes are still to go out.
        else:
            self.transport.abort()  # A model goes on until it hears of this.

    def unparsed(self) -> End:
        """For a WebSocket: all that follows the answer's head."""
        self._raw = reader = asyncio.StreamReader()
        self._read_on()
        reader.set_transport(self.transport)
        if self._answer:
            reader.feed_data(self._answer.after_head)
        if not self.is_open:
            reader.feed_eof()
        return End(reader, self)

    def write(self, data: bytes) -> None:
        self.transport.write(data)

    async def drain(self) -> None:
        await self._has_room.wait()

    def close(self) -> None:
        self.transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._raw:
            self._raw.feed_data(data)
        elif not self._answer:
            self.transport.abort()
        else:
            try:
                self._answer.feed(data)
            except NotHttp as error:
                self._fail(error)
            else:
                self._deliver(self._answer, len(data))

    def connection_lost(self, error: Exception | None) -> None:
        self._has_room.set()
        if self._raw:
            self._raw.feed_eof()
        if self._answer and not (error or self._error):
            self._answer.feed_eof()
        self._error = self._error or Dropped()
        self._wake()

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def _deliver(self, answer: ResponseParser, size: int) -> None:
        if self.shortcut and self._reader and not self._reader.done():
            if not self.shortcut(answer.take()) or answer.is_over:
                self._wake()
            return
        self._unread += size
        if self._unread > _MOST_UNREAD and answer.status:
            self.transport.pause_reading()
        self._wake()

    async def _send(self, rest: AsyncIterator[bytes]) -> None:
        try:
            async for data in rest:
                if not self.is_open:
                    return
                self.write(data)
                await self.drain()
        except Exception as error:
            self._fail(error)

    def _read_on(self) -> None:
        if self._unread > _MOST_UNREAD and self.is_open:
            self.transport.resume_reading()
        self._unread = 0

    async def _news(self) -> None:
        if self._error:
            raise self._error
        self._reader = asyncio.get_running_loop().create_future()
        await self._reader

    def _wake(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)

    def _fail(self, error: Exception) -> None:
        self._error = error
        self.transport.abort()
        self._wake()
