"""How a record's content is stored: compressed, with each piece of a request stored once.

A request body is split into pieces at its messages, so a resent history takes no more space. A
long message is stored in parts, which are pieces too, so neither does one that keeps growing.
Headers, masks and timings are stored together as the record's envelope.
"""

import threading
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from operator import sub
from typing import Any, NamedTuple

import orjson
import zstandard

from mellow.base.records import Content, Mask, Payload, Piece
from mellow.capture.masking import fast_find
from mellow.dialects.caching import CACHE_MARK_KEYS
from mellow.store.parts import LONG_MESSAGE, cut_message
from mellow.store.sql import Db, insert, run_in

# The first byte of a packed blob.
_PLAIN = b"\0"
_COMPRESSED = b"\1"
_IN_PARTS = b"\2"
_MIN_BYTES_TO_COMPRESS = 96

PIECES_BY_ID = "SELECT id, data FROM pieces WHERE id IN"
STORED_IN_PARTS = 2
"""The `is_message` column of a message that is stored in parts."""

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


class _Layout(NamedTuple):
    """A message that is stored in parts. Its frames stand around and between them."""

    frames: list[bytes]
    part_ids: list[int]
    repeated: list[int]
    """The indexes of the parts that search finds under an earlier record."""

    def packed(self) -> bytes:
        frames = [frame.decode("latin-1") for frame in self.frames]
        encoded = orjson.dumps([frames, _differences(self.part_ids), _differences(self.repeated)])
        return _IN_PARTS + pack(encoded)

    @classmethod
    def of(cls, packed: bytes) -> "_Layout":
        frames, ids, repeated = orjson.loads(unpack(packed[1:]))
        encoded = [str(frame).encode("latin-1") for frame in frames]
        return cls(encoded, list(accumulate(ids)), list(accumulate(repeated)))

    def joined(self, texts: Sequence[bytes], *, as_indexed: bool = False) -> bytes:
        left_out = set(self.repeated) if as_indexed else set()
        data = []
        for index, text in enumerate(texts):
            data.append(self.frames[index])
            if index not in left_out:
                data.append(text)
        return b"".join([*data, self.frames[-1]])


def _part_of(text: bytes) -> Piece:
    # As a JSON string, search reads it like any message. The line break sets it apart from those.
    return Piece(b'"%b"\n' % text, is_message=True)


def part_ids_in(packed_pieces: Iterable[bytes]) -> list[int]:
    """Returns the ids of the parts that `unpack_piece` needs for these pieces."""
    layouts = [_Layout.of(packed) for packed in packed_pieces if packed[:1] == _IN_PARTS]
    return list({part_id for layout in layouts for part_id in layout.part_ids})


def unpack_piece(packed: bytes, parts: Mapping[int, bytes], *, as_indexed: bool = False) -> bytes:
    """Returns a piece's bytes. `parts` has packed parts by id.

    `as_indexed` leaves out the texts that it repeats from an earlier message.
    """
    if packed[:1] != _IN_PARTS:
        return unpack(packed)
    layout = _Layout.of(packed)
    texts = [unpack(parts[part_id])[1:-2] for part_id in layout.part_ids]
    return layout.joined(texts, as_indexed=as_indexed)


class Recipe(NamedTuple):
    """A stored request body, as the ids of its pieces in order."""

    ids: list[int]
    new_pieces: list[Piece]
    """The pieces that no earlier body held."""


class PieceIds:
    """Stores pieces, and caches their ids by digest."""

    def __init__(self) -> None:
        self.by_digest: dict[bytes, int] = {}
        self.last_id = 0
        self._valid_for_cuts: int | None = None
        self._indexed: dict[bytes, bytes] = {}
        """What search reads of each piece that the last batch stored, by digest."""

    def forget(self) -> None:
        self.by_digest = {}

    def store(
        self, db: Db, contents: Sequence[Content], *, last_id: int, cuts: int
    ) -> list[Recipe]:
        """Inserts the new pieces, and returns each body's recipe. Call it in a transaction.

        `last_id` is the highest id so far. `cuts` rises when pieces are deleted, which makes the
        cache stale.
        """
        if cuts != self._valid_for_cuts or len(self.by_digest) > _MAX_CACHED_IDS:
            self.forget()
            self._valid_for_cuts = cuts
        self.last_id = last_id
        self._indexed = {}
        ids = self.by_digest
        bodies = list(map(request_pieces, contents))
        unknown = [[piece for piece in body if piece.digest not in ids] for body in bodies]
        self._look_up(db, [piece for body in unknown for piece in body])

        recipes = []
        whole: list[Piece] = []
        rows = []
        for content, body, candidates in zip(contents, bodies, unknown, strict=True):
            new_pieces = []
            # Where a mark stands now, the next request will hold the same message without it.
            has_mark = any(_has_cache_mark(piece) for piece in candidates)
            for piece in candidates:
                if piece.digest in ids:
                    continue
                new_pieces.append(piece)
                self._indexed[piece.digest] = piece.data
                layout = None
                if piece.is_message and (has_mark or len(piece.data) > LONG_MESSAGE):
                    layout = self._layout(db, piece, piece is content.newest, whole)
                piece_id = self._give_id(piece)
                if layout:
                    rows.append((piece_id, piece.digest, STORED_IN_PARTS, layout.packed()))
                else:
                    whole.append(piece)
            recipes.append(Recipe([ids[piece.digest] for piece in body], new_pieces))
        packed = zip(whole, pack_all([piece.data for piece in whole]), strict=True)
        rows += [(ids[one.digest], one.digest, one.is_message, data) for one, data in packed]
        insert(db, "pieces", rows)
        return recipes

    def as_indexed(self, db: Db, piece: Piece) -> bytes:
        """Returns what search reads of a piece of the last batch."""
        if piece.digest in self._indexed:
            return self._indexed[piece.digest]
        return PieceData(db).as_indexed([self.by_digest[piece.digest]])[0]

    def _layout(
        self, db: Db, piece: Piece, is_newest: bool, new_parts: list[Piece]
    ) -> _Layout | None:
        """Cuts a message, and adds to `new_parts`. None if it has no long text."""
        cut = cut_message(piece.data)
        texts = cut[1::2]
        if not texts:
            return None
        parts = list(map(_part_of, texts))
        self._look_up(db, parts)
        repeated = []
        # A prompt that is asked again is found again, unless it is long.
        if not is_newest or len(piece.data) > LONG_MESSAGE:
            repeated = [index for index, part in enumerate(parts) if part.digest in self.by_digest]
        for part in parts:
            if part.digest not in self.by_digest:
                self._give_id(part)
                new_parts.append(part)
        layout = _Layout(cut[::2], [self.by_digest[part.digest] for part in parts], repeated)
        if repeated:
            self._indexed[piece.digest] = layout.joined(texts, as_indexed=True)
        return layout

    def _look_up(self, db: Db, pieces: Iterable[Piece]) -> None:
        digests = list({piece.digest for piece in pieces if piece.digest not in self.by_digest})
        self.by_digest.update(run_in(db, "SELECT digest, id FROM pieces WHERE digest IN", digests))

    def _give_id(self, piece: Piece) -> int:
        self.last_id += 1
        self.by_digest[piece.digest] = self.last_id
        return self.last_id


def request_pieces(content: Content) -> Sequence[Piece]:
    """Returns the pieces of the request body. A body that was not split is one piece."""
    if content.pieces:
        return content.pieces
    if content.request and content.request.body:
        return [Piece(content.request.body)]
    return []


def _has_cache_mark(piece: Piece) -> bool:
    if not piece.is_message or fast_find(piece.data, b'"cache') < 0:
        return False
    return any(key in piece.data for key in CACHE_MARK_KEYS)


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
        stored = run_in(self._db, sql, wanted)
        parts = self._packed(part_ids_in(packed for *_, packed in stored))
        for piece_id, digest, is_message, packed in stored:
            piece = Piece(unpack_piece(packed, parts), bool(is_message))
            if piece.digest != digest:
                raise ValueError("a piece does not match its digest")
            self._by_id[piece_id] = piece
            self._size += len(piece.data)
        return [self._by_id[piece_id] for piece_id in ids]

    def as_indexed(self, ids: Sequence[int]) -> list[bytes]:
        """Returns what the search index holds of each piece."""
        stored = self._packed(ids)
        parts = self._packed(part_ids_in(stored.values()))
        return [unpack_piece(stored[piece_id], parts, as_indexed=True) for piece_id in ids]

    def _packed(self, ids: Sequence[int]) -> dict[int, bytes]:
        return dict(run_in(self._db, PIECES_BY_ID, ids))
