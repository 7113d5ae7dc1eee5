"""Derives again the parts of an entry that the log and its exports do not store."""

from dataclasses import replace

from mellow.base.records import Entry, Piece
from mellow.capture.request import RequestSplitter
from mellow.capture.response import answer_of, searchable_text
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_of


def restored(entry: Entry, splitter: RequestSplitter) -> Entry:
    """The entry with a model call's answer, search text, bill and request pieces."""
    record, content = entry
    reply = reply_of(entry)
    if reply:
        answer = answer_of(reply.message, reply.id)
        output = searchable_text(reply.message)
        content = replace(content, output=output, answer=answer, bill=reply.bill)
    split = None
    if record.kind == "model" and content.request:
        split = splitter.split(content.request.body, dialect_of(record))
    if split:
        for part in split.slices:
            if part.piece is None:  # The stored body is masked already.
                part.piece = Piece(part.raw, part.is_message)
        pieces = [part.piece for part in split.slices if part.piece]
        newest = split.newest.piece if split.newest else None
        content = replace(content, pieces=pieces, newest=newest)
    return Entry(record, content)
