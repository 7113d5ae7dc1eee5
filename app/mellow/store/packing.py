"""How a record's content is laid out in the columns of `contents`."""

import threading
from collections.abc import Sequence
from itertools import accumulate
from operator import sub

import orjson
import zstandard

from mellow.records import Content, Mask, Payload

_PLAIN, _COMPRESSED = b"\0", b"\1"
_WORTH_COMPRESSING = 96


class _Codecs(threading.local):
    """zstandard's contexts are worth keeping, but not safe to share between threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=3)
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


def pack(data: bytes) -> bytes:
    return pack_all([data])[0]


def pack_all(blobs: Sequence[bytes]) -> list[bytes]:
    """In one call, which gives the GIL up once. Winning it back costs more than a small blob."""
    large = [blob for blob in blobs if len(blob) >= _WORTH_COMPRESSING]
    frames = iter(_codecs.compressor.multi_compress_to_buffer(large) if large else ())  # type: ignore[arg-type]
    return [
        _COMPRESSED + next(frames).tobytes() if len(blob) >= _WORTH_COMPRESSING else _PLAIN + blob
        for blob in blobs
    ]


def unpack(packed: bytes) -> bytes:
    """Raises ValueError if the bytes were damaged."""
    try:
        return _codecs.decompress(packed[1:]) if packed[:1] == _COMPRESSED else packed[1:]
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error


def pack_numbers(numbers: Sequence[int]) -> bytes:
    return pack(spelled_numbers(numbers))


def spelled_numbers(numbers: Sequence[int]) -> bytes:
    """As differences: a long history's ids are nearly consecutive, and shrink to a few bytes."""
    return orjson.dumps(_differences(numbers))


def unpack_numbers(packed: bytes) -> list[int]:
    return list(accumulate(orjson.loads(unpack(packed))))


def envelope_of(content: Content) -> bytes:
    """Not yet packed."""
    sides = [side and [side.headers, side.gap] for side in (content.request, content.response)]
    masks = [list(mask) for mask in content.masks]
    timings = [_differences(content.event_times_ms), content.phase_ends_us]
    return orjson.dumps([*sides, masks, *timings, content.output])


def unpack_content(
    envelope: bytes, request_body: bytes = b"", response_body: bytes = b""
) -> Content:
    request, response, masks, event_gaps, phase_ends, output = orjson.loads(unpack(envelope))
    return Content(
        request and Payload(list(map(tuple, request[0])), request_body, request[1]),
        response and Payload(list(map(tuple, response[0])), response_body, response[1]),
        [Mask(*mask) for mask in masks],
        list(accumulate(event_gaps)),
        output,
        phase_ends_us=list(map(tuple, phase_ends)),
    )


def _differences(numbers: Sequence[int]) -> list[int]:
    return list(map(sub, numbers, (0, *numbers)))
