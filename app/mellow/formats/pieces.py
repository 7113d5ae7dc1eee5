"""How a JSONL export holds each piece of a request once, however often it was sent.

A piece, such as a message, has a line of its own before the first record that needs it. A record
lists its request's pieces, and names a run that an earlier record listed by that record's seq.
docs/reference/evidence.md describes the lines.
"""

from collections.abc import Sequence
from itertools import count, repeat
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from mellow.base.jsontext import Json
from mellow.base.records import Piece
from mellow.dialects.caching import CACHE_MARK
from mellow.formats.record_json import bytes_from_json, bytes_json
from mellow.store.parts import LONG_MESSAGE, cut_message

LISTS_KEPT = 256
"""A record may copy from this many of the latest lists of pieces."""
LARGEST_BODY = 256 * 2**20
MOST_PIECES = 100_000
"""In one request. With `LARGEST_BODY`, it keeps a few lines from unfolding into gigabytes."""

RESET_LINE = {"type": "reset"}

_PIECES_PER_RESET = 100_000
_SMALLEST_LONE_PIECE = 1024
_SHORTEST_RUN = 2
_BYTES_PER_PART = 512
"""On average, a cut message's parts and frames are never shorter."""
_BYTES_IN_MEMORY = 24 * 2**20


class _Use(NamedTuple):
    """A piece as one request sent it: its id, and the cache marks that stood in it."""

    id: str
    insertions: tuple[tuple[int, str], ...] = ()

    def as_json(self) -> str | Json:
        if not self.insertions:
            return self.id
        return {"piece": self.id, "insert": self.insertions}


class PieceWriter:
    """Turns each request's pieces into the lines that are new, and a list for its record."""

    def __init__(self) -> None:
        self._written: set[str] = set()
        self._uses: dict[bytes, _Use] = {}
        """By the digest of the piece as it was sent."""
        self._parts: dict[bytes, list[bytes]] = {}
        """For the digest of a long piece, those of the parts that stand for it."""
        self._lists: dict[int, list[bytes]] = {}
        self._last_seen: dict[bytes, tuple[int, int]] = {}
        """For a digest, the seq of the latest list that holds it, and its index there."""

    def add(self, seq: int, pieces: Sequence[Piece]) -> tuple[list[Json], list[Any] | None]:
        """Returns the lines to write before the record, and its list of pieces.

        The list is None if the record should hold its body itself.
        """
        size = sum([len(piece.data) for piece in pieces])
        is_small = len(pieces) <= 1 and size < _SMALLEST_LONE_PIECE
        if is_small or size > LARGEST_BODY or len(pieces) > MOST_PIECES:
            return [], None
        lines: list[Json] = []
        if len(self._uses) + len(self._parts) >= _PIECES_PER_RESET:
            # So that neither this nor a reader needs memory for all the pieces of a large log.
            for known in (self._written, self._uses, self._parts, self._lists, self._last_seen):
                known.clear()
            lines.append(RESET_LINE)

        digests = []
        may_cut = len(pieces) + size // _BYTES_PER_PART < MOST_PIECES
        for piece in pieces:
            if may_cut and len(piece.data) > LONG_MESSAGE:
                digests += self._parts_of(piece, lines)
            else:
                digests.append(self._written_digest(piece, lines))
        items: list[Any] = []
        at = 0
        while at < len(digests):
            earlier, start, length = self._run_at(digests, at)
            if length >= _SHORTEST_RUN:
                items.append({"seq": earlier, "from": start, "to": start + length})
                at += length
            else:
                items.append(self._uses[digests[at]].as_json())
                at += 1
        self._last_seen.update(zip(digests, zip(repeat(seq), count()), strict=False))
        _keep_list(self._lists, seq, digests)
        return lines, items

    def _run_at(self, digests: list[bytes], at: int) -> tuple[int, int, int]:
        """Finds the pieces from `at` on in an earlier list. Returns its seq, where and how many."""
        seq, start = self._last_seen.get(digests[at], (0, 0))
        earlier = self._lists.get(seq, ())
        most = min(len(earlier) - start, len(digests) - at)
        length = 0
        while length < most and earlier[start + length] == digests[at + length]:
            length += 1
        return seq, start, length

    def _parts_of(self, piece: Piece, lines: list[Json]) -> list[bytes]:
        """Cuts a long piece, since a history that grows in one message repeats most of it."""
        if piece.digest not in self._parts:
            parts = map(Piece, filter(None, cut_message(piece.data)))
            self._parts[piece.digest] = [self._written_digest(part, lines) for part in parts]
        return self._parts[piece.digest]

    def _written_digest(self, piece: Piece, lines: list[Json]) -> bytes:
        """Returns a piece's digest, and adds its line if the file does not have it yet."""
        if piece.digest not in self._uses:
            plain, marks = _without_cache_marks(piece)
            use = self._uses[piece.digest] = _Use(plain.digest.hex(), marks)
            if use.id not in self._written:
                self._written.add(use.id)
                lines.append(_piece_line(plain))
        return piece.digest


class PieceReader:
    """Takes an export's piece lines in order, and puts its requests together again.

    What does not fit is noted in `problem` and left out, since the chain may have a better account
    of it, such as a missing record. Only a line that is not of the format raises an error.
    """

    def __init__(self) -> None:
        self.problem: str | None = None
        self._pieces = _PieceStore()
        self._lists: dict[int, list[_Use]] = {}
        self._unused: set[str] = set()

    def close(self) -> None:
        self._pieces.clear()

    def take(self, line: Json) -> bool:
        """Takes a piece's line or a reset. Returns False for any other line."""
        if line == RESET_LINE:
            self._pieces.clear()
            self._lists.clear()
            return True
        if line["type"] != "piece":
            return False
        piece = Piece(bytes_from_json(line, "text"))
        if line != _piece_line(piece):
            self.problem = "a piece of its request does not match its id"
        self._pieces.add(line["id"], piece)
        self._unused.add(line["id"])
        return True

    def request(self, seq: int, items: list[Any]) -> tuple[list[Piece], bool]:
        """Returns the pieces that a record lists, and whether all of them were there."""
        if not isinstance(items, list):
            raise TypeError("a list was expected")
        is_whole = True
        uses: list[_Use] = []
        for item in items:
            if isinstance(item, str) or "piece" in item:
                uses.append(_read_use(item))
                self._unused.discard(uses[-1].id)
            else:
                earlier, start, end = _read_run(item)
                run = self._lists.get(earlier, [])[start:end]
                is_whole = is_whole and len(run) == end - start
                uses += run
            if len(uses) > MOST_PIECES:
                raise ValueError("the request has too many pieces")
        _keep_list(self._lists, seq, uses)

        pieces = []
        size = 0
        for use in uses:
            piece = self._pieces.get(use.id)
            if piece is None:
                is_whole = False
                continue
            if use.insertions:
                piece = _with_insertions(piece, use.insertions)
            pieces.append(piece)
            size += len(piece.data)
            if size > LARGEST_BODY:
                raise ValueError("the request is too large")
        if not is_whole:
            self.problem = "the file lacks a piece of its request"
        return pieces, is_whole

    def end_record(self) -> str | None:
        """Returns what was wrong with the pieces since the last record, if anything."""
        problem = self.problem
        if self._unused and not problem:
            # No hash would cover its text.
            problem = "a piece before it is no part of its request"
        self.problem = None
        self._unused.clear()
        return problem


class _PieceStore:
    """Pieces by id. When they outgrow their share of memory, they move to a temporary file."""

    def __init__(self) -> None:
        self._in_memory: dict[str, Piece] = {}
        self._size = 0
        self._file: IO[bytes] | None = None
        self._places: dict[str, tuple[int, int]] = {}

    def add(self, piece_id: str, piece: Piece) -> None:
        if self._size > _BYTES_IN_MEMORY:
            self._move_to_file()
        self._in_memory[piece_id] = piece
        self._size += len(piece.data)

    def get(self, piece_id: str) -> Piece | None:
        piece = self._in_memory.get(piece_id)
        if piece is None and self._file and piece_id in self._places:
            offset, length = self._places[piece_id]
            self._file.seek(offset)
            piece = Piece(self._file.read(length))
            self.add(piece_id, piece)
        return piece

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self._places = {}
        self._in_memory = {}
        self._size = 0

    def _move_to_file(self) -> None:
        self._file = self._file or TemporaryFile()  # noqa: SIM115 (`clear` closes it)
        offset = self._file.seek(0, 2)
        for piece_id, piece in self._in_memory.items():
            if piece_id not in self._places:
                self._places[piece_id] = offset, len(piece.data)
                offset += self._file.write(piece.data)
        self._in_memory = {}
        self._size = 0


def _piece_line(piece: Piece) -> Json:
    return {"type": "piece", "id": piece.digest.hex(), **bytes_json(piece.data, "text")}


def _keep_list(lists: dict[int, list[Any]], seq: int, pieces: list[Any]) -> None:
    lists[seq] = pieces
    if len(lists) > LISTS_KEPT:
        del lists[next(iter(lists))]


def _without_cache_marks(piece: Piece) -> tuple[Piece, tuple[tuple[int, str], ...]]:
    """Returns the piece as it is resent once the mark has moved on, and where each mark was."""
    marks = []
    removed = 0
    for found in CACHE_MARK.finditer(piece.data):
        marks.append((found.start() - removed, found[0].decode()))
        removed += len(found[0])
    if not marks:
        return piece, ()
    return Piece(CACHE_MARK.sub(b"", piece.data)), tuple(marks)


def _with_insertions(piece: Piece, insertions: Sequence[tuple[int, str]]) -> Piece:
    parts = []
    at = 0
    for offset, text in insertions:
        if not at <= offset <= len(piece.data):
            raise ValueError("an insertion is out of place")
        parts += [piece.data[at:offset], text.encode()]
        at = offset
    return Piece(b"".join([*parts, piece.data[at:]]))


def _read_use(item: str | Json) -> _Use:
    if isinstance(item, str):
        return _Use(item)
    if item.keys() != {"piece", "insert"}:
        raise ValueError("a piece with insertions has other fields")
    return _Use(item["piece"], tuple((offset, text) for offset, text in item["insert"]))


def _read_run(item: Json) -> tuple[int, int, int]:
    if item.keys() != {"seq", "from", "to"} or not 0 <= item["from"] < item["to"]:
        raise ValueError("a run of pieces is not one")
    return item["seq"], item["from"], item["to"]
