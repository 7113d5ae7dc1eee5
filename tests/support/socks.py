"""A SOCKS 4 and 5 proxy that joins every caller to the loopback port that it asks for."""

import asyncio
import socket
from contextlib import suppress

from mellow.ingest.server.tunnel import StreamPair, splice


class Socks:
    def __init__(self, credentials=None):
        self.requests = []
        """Each name or address that was asked for."""
        self._credentials = credentials
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError, EOFError, asyncio.CancelledError):
            version = await reader.readexactly(1)
            if version not in (b"\4", b"\5"):
                return writer.close()
            greet = self._version_4 if version == b"\4" else self._version_5
            host, port, reply = await greet(reader, writer)
            self.requests.append(host)
            far = StreamPair(*await asyncio.open_connection("127.0.0.1", int.from_bytes(port)))
            writer.write(reply)
            try:
                await splice(StreamPair(reader, writer), far)
            finally:
                far.writer.close()
        return writer.close()

    async def _version_4(self, reader, writer):
        request = await reader.readexactly(7)
        await reader.readuntil(b"\0")
        host = socket.inet_ntoa(request[3:])
        if host.startswith("0.0.0."):
            host = (await reader.readuntil(b"\0"))[:-1].decode()
        return host, request[1:3], b"\0\x5a" + bytes(6)

    async def _version_5(self, reader, writer):
        async def counted():
            return await reader.readexactly(ord(await reader.readexactly(1)))

        await counted()
        writer.write(b"\5\2" if self._credentials else b"\5\0")
        if self._credentials:
            await reader.readexactly(1)
            if (await counted(), await counted()) != self._credentials:
                writer.write(b"\1\1")
                raise PermissionError
            writer.write(b"\1\0")
        kind = (await reader.readexactly(4))[3]
        if kind == 3:
            host = (await counted()).decode()
        elif kind == 1:
            host = socket.inet_ntoa(await reader.readexactly(4))
        else:
            host = socket.inet_ntop(socket.AF_INET6, await reader.readexactly(16))
        return host, await reader.readexactly(2), b"\5\0\0\1" + bytes(6)
