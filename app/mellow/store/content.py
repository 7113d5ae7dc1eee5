"""How a record's content is stored: compressed, with each piece of a request held once."""

import hashlib
import threading
from collections.abc import Sequence
from itertools import accumulate
from operator import sub
from typing import TYPE_CHECKING, NamedTuple

import orjson
import zstandard

from mellow.base.records import Content, Mask, Payload, Piece
from mellow.store.sql import Db, insert, run_in

if TYPE_CHECKING:
    from hashlib import _Hash

_PLAIN, _COMPRESSED = b"\0", b"\1"
_WORTH_COMPRESSING = 96

_REMEMBERED_IDS = 40_000
_REMEMBERED_BYTES = 16 * 2**20

_STRIDE = 8
"""Pieces between two places where a hash can be taken up."""
_STRIDES_BACK = 4
_REMEMBERED = 1024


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


class Recipe(NamedTuple):
    ids: list[int]
    first_held: list[Piece]
    """The pieces that no earlier body held."""


class PieceIds:
    """Gives pieces their ids. Call `store` only inside a write transaction."""

    def __init__(self) -> None:
        self.by_digest: dict[bytes, int] = {}
        self._valid_for_cuts: int | None = None

    def forget(self) -> None:
        self.by_digest = {}

    def store(
        self, db: Db, bodies: Sequence[Sequence[Piece]], *, last_id: int, cuts: int
    ) -> list[Recipe]:
        if cuts != self._valid_for_cuts or len(self.by_digest) > _REMEMBERED_IDS:
            self.forget()
            self._valid_for_cuts = cuts
        ids = self.by_digest
        unknown = [[piece for piece in body if piece.digest not in ids] for body in bodies]
        digests = list({piece.digest for body in unknown for piece in body})
        ids.update(run_in(db, "SELECT digest, id FROM pieces WHERE digest IN", digests))

        recipes = []
        for body, candidates in zip(bodies, unknown, strict=True):
            first_held = []
            for piece in candidates:
                if piece.digest not in ids:
                    last_id = ids[piece.digest] = last_id + 1
                    first_held.append(piece)
            recipes.append(Recipe([ids[piece.digest] for piece in body], first_held))
        new = [piece for recipe in recipes for piece in recipe.first_held]
        packed = zip(new, pack_all([piece.data for piece in new]), strict=True)
        insert(db, "pieces", [(ids[p.digest], p.digest, p.is_message, data) for p, data in packed])
        return recipes


class PieceData:
    """Reads pieces, and keeps the latest, since the next record will hold most of them again."""

    def __init__(self, db: Db) -> None:
        self._db = db
        self._by_id: dict[int, bytes] = {}
        self._size = 0

    def of(self, ids: Sequence[int]) -> list[bytes]:
        """Raises KeyError or ValueError if a piece is missing or damaged."""
        if self._size > _REMEMBERED_BYTES or len(self._by_id) > _REMEMBERED_IDS:
            self._by_id, self._size = {}, 0
        wanted = [piece_id for piece_id in ids if piece_id not in self._by_id]
        sql = "SELECT id, digest, data FROM pieces WHERE id IN"
        for piece_id, digest, packed in run_in(self._db, sql, wanted):
            piece = Piece(unpack(packed))
            if piece.digest != digest:
                raise ValueError("a piece does not match its digest")
            self._by_id[piece_id] = piece.data
            self._size += len(piece.data)
        return [self._by_id[piece_id] for piece_id in ids]


class RequestHashes:
    def __init__(self) -> None:
        self._begun: dict[bytes, tuple[_Hash, int]] = {}
        """By the pieces that a hash has taken in, with their size."""

    def of(self, content: Content) -> str | None:
        """None where there is no history to save on."""
        pieces = content.pieces
        # The last pieces, after the messages, do not stand there in the next request.
        end = (len(pieces) - _STRIDE // 2) // _STRIDE * _STRIDE
        if end <= 0 or not content.request:
            return None
        digests = [piece.digest for piece in pieces[:end]]
        for start in range(end, 0, -_STRIDE)[:_STRIDES_BACK]:
            if begun := self._begun.get(_name(digests[:start])):
                break
        else:
            start, begun = 0, (hashlib.sha256(), 0)
        (so_far, size), body = begun, memoryview(content.request.body)
        if start < end:
            more = sum([len(piece.data) for piece in pieces[start:end]])
            so_far = _continued(so_far, body[size : size + more])
            if len(self._begun) >= _REMEMBERED:
                self._begun.clear()
            self._begun[_name(digests)] = so_far, (size := size + more)
        return _continued(so_far, body[size:]).hexdigest()


def _name(digests: list[bytes]) -> bytes:
    return hashlib.sha256(b"".join(digests)).digest()


def _continued(so_far: "_Hash", data: memoryview) -> "_Hash":
    (longer := so_far.copy()).update(data)
    return longer
