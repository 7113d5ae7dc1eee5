"""Keeps a recording's requests as shared pieces, so that a resent history is in memory once."""

from dataclasses import replace
from functools import cache

from mellow.base.records import Entry, Payload, Piece, PiecedPayload
from mellow.capture.request import RequestSplitter
from mellow.dialects.registry import dialect_of


class SharedRequests:
    """The pieces of the requests that have been loaded so far."""

    def __init__(self) -> None:
        self._pieces: dict[bytes, Piece] = {}
        self._splitter = RequestSplitter()
        self._piece_of = cache(Piece)

    def shared(self, entry: Entry) -> Entry:
        """The same entry, whose request keeps only its pieces."""
        record, content = entry
        if not content.request or not content.request.body:
            return entry
        own = content.pieces
        if not own:  # An export of format 1 has each body whole.
            split = self._splitter.split(content.request.body, dialect_of(record))
            bodies = [part.raw for part in split.slices] if split else [content.request.body]
            own = list(map(self._piece_of, bodies))
        pieces = [self._pieces.setdefault(piece.digest, piece) for piece in own]
        request = PiecedPayload(content.request.headers, pieces, content.request.gap)
        return Entry(record, replace(content, request=request, pieces=pieces))


def parts_of_request(entry: Entry) -> list[bytes]:
    """The request's body in parts, most of which the next request has too."""
    request = entry.content.request or Payload()
    if isinstance(request, PiecedPayload):
        return [piece.data for piece in request.pieces]
    return [request.body]
