"""How a record's content is stored: compressed, with each piece of a request stored once.

A request body is split into pieces at its messages, so a resent history takes no more space.
Headers, masks and timings are stored together as the record's envelope.
"""

import threading
from collections.abc import Sequence
from itertools import accumulate
from operator import sub
from typing import Any, NamedTuple

import orjson
import zstandard

from mellow.base.records import Content, Mask, Payload, Piece
from mellow.store.sql import Db, insert, run_in

# The first byte of a packed blob.
_PLAIN = b"\0"
_COMPRESSED = b"\1"
_MIN_BYTES_TO_COMPRESS = 96

_MAX_CACHED_IDS = 40_000
_MAX_CACHED_BYTES = 16 * 2**20


class _Codecs(threading.local):
    """Each thread's zstandard contexts. They are worth reusing, but are not thread-safe."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=3)
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


def pack(data: bytes) -> bytes:
    """Compresses the data if it is large enough, and adds a first byte that says whether it did."""
    return pack_all([data])[0]


def pack_all(blobs: Sequence[bytes]) -> list[bytes]:
    """Packs many blobs in one call to zstandard.

    That releases the GIL only once. Getting it back costs more than compressing a small blob.
    """
    large = [blob for blob in blobs if len(blob) >= _MIN_BYTES_TO_COMPRESS]
    if not large:
        return [_PLAIN + blob for blob in blobs]
    frames = iter(_codecs.compressor.multi_compress_to_buffer(large))  # type: ignore[arg-type]
    packed = []
    for blob in blobs:
        if len(blob) >= _MIN_BYTES_TO_COMPRESS:
            packed.append(_COMPRESSED + next(frames).tobytes())
        else:
            packed.append(_PLAIN + blob)
    return packed


def unpack(packed: bytes) -> bytes:
    """Reverses `pack`. Raises ValueError if the bytes are damaged."""
    try:
        if packed[:1] == _COMPRESSED:
            return _codecs.decompress(packed[1:])
        return packed[1:]
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error


def pack_numbers(numbers: Sequence[int]) -> bytes:
    return pack(encode_numbers(numbers))


def encode_numbers(numbers: Sequence[int]) -> bytes:
    """Encodes numbers as a JSON list of their differences.

    A long history's ids are nearly consecutive, so they then compress to a few bytes.
    """
    return orjson.dumps(_differences(numbers))


def unpack_numbers(packed: bytes) -> list[int]:
    return list(accumulate(orjson.loads(unpack(packed))))


def envelope_of(content: Content) -> bytes:
    """Encodes all of the content but its bodies as JSON. The result is not yet packed."""
    sides = [
        [side.headers, side.gap] if side else None for side in (content.request, content.response)
    ]
    masks = [list(mask) for mask in content.masks]
    timings = [_differences(content.event_times_ms), content.phase_ends_us]
    return orjson.dumps([*sides, masks, *timings, content.output])


def unpack_content(
    envelope: bytes, request_body: bytes = b"", response_body: bytes = b""
) -> Content:
    """Builds content from a packed envelope and the two unpacked bodies."""
    request, response, masks, event_gaps, phase_ends, output = orjson.loads(unpack(envelope))
    return Content(
        request=_decode_payload(request, request_body),
        response=_decode_payload(response, response_body),
        masks=[Mask(*mask) for mask in masks],
        event_times_ms=list(accumulate(event_gaps)),
        output=output,
        phase_ends_us=list(map(tuple, phase_ends)),
    )


def _decode_payload(side: list[Any] | None, body: bytes) -> Payload | None:
    if not side:
        return None
    return Payload(list(map(tuple, side[0])), body, side[1])


def _differences(numbers: Sequence[int]) -> list[int]:
    return list(map(sub, numbers, (0, *numbers)))


class Recipe(NamedTuple):
    """A stored request body, as the ids of its pieces in order."""

    ids: list[int]
    new_pieces: list[Piece]
    """The pieces that no earlier body held."""


class PieceIds:
    """Stores pieces, and caches their ids by digest."""

    def __init__(self) -> None:
        self.by_digest: dict[bytes, int] = {}
        self._valid_for_cuts: int | None = None

    def forget(self) -> None:
        self.by_digest = {}

    def store(
        self, db: Db, bodies: Sequence[Sequence[Piece]], *, last_id: int, cuts: int
    ) -> list[Recipe]:
        """Inserts the new pieces, and returns each body's recipe. Call it in a transaction.

        `last_id` is the highest id so far. `cuts` rises when pieces are deleted, which makes the
        cache stale.
        """
        if cuts != self._valid_for_cuts or len(self.by_digest) > _MAX_CACHED_IDS:
            self.forget()
            self._valid_for_cuts = cuts
        ids = self.by_digest
        unknown = [[piece for piece in body if piece.digest not in ids] for body in bodies]
        digests = list({piece.digest for body in unknown for piece in body})
        ids.update(run_in(db, "SELECT digest, id FROM pieces WHERE digest IN", digests))

        recipes = []
        for body, candidates in zip(bodies, unknown, strict=True):
            new_pieces = []
            for piece in candidates:
                if piece.digest not in ids:
                    last_id += 1
                    ids[piece.digest] = last_id
                    new_pieces.append(piece)
            recipes.append(Recipe([ids[piece.digest] for piece in body], new_pieces))
        new = [piece for recipe in recipes for piece in recipe.new_pieces]
        packed = zip(new, pack_all([piece.data for piece in new]), strict=True)
        insert(db, "pieces", [(ids[p.digest], p.digest, p.is_message, data) for p, data in packed])
        return recipes


class PieceData:
    """Reads pieces through a cache, since the next record usually holds most of them again."""

    def __init__(self, db: Db) -> None:
        self._db = db
        self._by_id: dict[int, Piece] = {}
        self._size = 0

    def of(self, ids: Sequence[int]) -> list[Piece]:
        """Returns the pieces. Raises KeyError or ValueError if one is missing or damaged."""
        if self._size > _MAX_CACHED_BYTES or len(self._by_id) > _MAX_CACHED_IDS + len(ids):
            self._by_id = {one: self._by_id[one] for one in ids if one in self._by_id}
            self._size = 0
        wanted = [piece_id for piece_id in ids if piece_id not in self._by_id]
        sql = "SELECT id, digest, is_message, data FROM pieces WHERE id IN"
        for piece_id, digest, is_message, packed in run_in(self._db, sql, wanted):
            piece = Piece(unpack(packed), bool(is_message))
            if piece.digest != digest:
                raise ValueError("a piece does not match its digest")
            self._by_id[piece_id] = piece
            self._size += len(piece.data)
        return [self._by_id[piece_id] for piece_id in ids]
