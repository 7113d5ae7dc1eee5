"""Keeps a decoded, size-capped copy of a body. A failure here never touches the traffic."""

import asyncio
import zlib
from collections.abc import Callable, Iterator

import brotli
import zstandard

from mellow.base.units import format_size
from mellow.capture.worker import LARGE_BODY

BODY_LIMIT = 64 * 2**20
_PART_BYTES = 256 * 2**10
_MOST_ENCODINGS = 3
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_NO_HEADER = -zlib.MAX_WBITS

_Decoder = Callable[[bytes, int], bytes]
"""Decodes the next chunk, and stops soon after the output passes the given size."""


class BodyCopy:
    """Collects a body chunk by chunk, and undoes its content-encoding."""

    def __init__(self, content_encoding: str, limit: int | None = None) -> None:
        self.gap: str | None = None
        """Why the copy is not the whole body, if it is not."""
        self.size = 0
        self._chunks: list[bytes] = []
        self._bytes_left = min(limit or BODY_LIMIT, BODY_LIMIT)
        self._decoders: list[_Decoder] = []
        if content_encoding:
            self._choose_decoders(content_encoding)

    def _choose_decoders(self, content_encoding: str) -> None:
        for name in reversed(content_encoding.lower().replace(",", " ").split()):
            if name in _DECODERS and len(self._decoders) < _MOST_ENCODINGS:
                self._decoders.append(_DECODERS[name]())
            elif name != "identity":
                # Bytes that cannot be read cannot be masked, so they are not kept.
                self.gap = "its Content-Encoding is not one that Mellow can read"

    def feed(self, chunk: bytes) -> bytes:
        """Adds a chunk, and returns its decoded bytes."""
        if self.gap:
            return b""
        is_over = False
        try:
            for decode in self._decoders:
                chunk = decode(chunk, self._bytes_left + 1)
                is_over = is_over or len(chunk) > self._bytes_left
        except (zlib.error, zstandard.ZstdError, brotli.error):
            self.gap = "it is not valid data in its Content-Encoding"
            return b""
        if is_over or len(chunk) > self._bytes_left:
            self.gap = f"it is over {format_size(BODY_LIMIT)}, so only its start was kept"
            chunk = chunk[: self._bytes_left]
        self._bytes_left -= len(chunk)
        self.size += len(chunk)
        self._chunks.append(chunk)
        return chunk

    def stop_decoding(self) -> None:
        """Drops the decoders of a body that has ended, since they cannot be pickled."""
        self._decoders = []

    def joined(self) -> bytes:
        """The decoded body so far."""
        self._chunks = [b"".join(self._chunks)]
        return self._chunks[0]


def in_parts(body: bytes) -> Iterator[bytes]:
    """A body in parts that are quick to copy, frame or encrypt."""
    for at in range(0, len(body), _PART_BYTES):
        yield body[at : at + _PART_BYTES]


async def joined(chunks: list[bytes]) -> bytes:
    """A body from its chunks. A large one is joined on a thread, where `join` frees the GIL."""
    if len(chunks) > 1 and sum(map(len, chunks)) > 4 * LARGE_BODY:
        return await asyncio.to_thread(b"".join, chunks)
    return b"".join(chunks)


def _deflate() -> _Decoder:
    """A decoder for `deflate`, with or without the zlib header that some servers leave out."""
    start = b""
    chosen: _Decoder | None = None

    def decode(chunk: bytes, limit: int) -> bytes:
        nonlocal start, chosen
        if chosen is None:
            start += chunk
            chunk = start
            if len(start) < 2:
                return b""
            is_zlib = start[0] & 0x0F == 8 and int.from_bytes(start[:2]) % 31 == 0
            is_gzip = start.startswith(b"\x1f\x8b")
            chosen = _zlib(_GZIP_OR_ZLIB if is_zlib or is_gzip else _NO_HEADER)
        return chosen(chunk, limit)

    return decode


def _zlib(wrapper: int = _GZIP_OR_ZLIB) -> _Decoder:
    stream = zlib.decompressobj(wrapper)

    def decode(chunk: bytes, limit: int) -> bytes:
        nonlocal stream
        decoded = bytearray()
        # A gzip body may be several members in a row.
        while chunk and len(decoded) < limit:
            if stream.eof:
                stream = zlib.decompressobj(wrapper)
            decoded += stream.decompress(chunk, limit - len(decoded))
            chunk = stream.unused_data
        return bytes(decoded)

    return decode


def _zstd() -> _Decoder:
    stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
    # The library takes no output limit. A few bytes can grow to 128 KB, so feed it few.
    step = 256

    def decode(chunk: bytes, limit: int) -> bytes:
        decoded = bytearray()
        for offset in range(0, len(chunk), step):
            decoded += stream.decompress(chunk[offset : offset + step])
            if len(decoded) >= limit:
                break
        return bytes(decoded)

    return decode


def _brotli() -> _Decoder:
    stream = brotli.Decompressor()
    return lambda chunk, limit: bytes(stream.process(chunk, output_buffer_limit=limit))


_DECODERS: dict[str, Callable[[], _Decoder]] = {
    "gzip": _zlib,
    "x-gzip": _zlib,
    "deflate": _deflate,
    "zstd": _zstd,
    "br": _brotli,
}
