"""Works out again what the log and its exports leave out of a model call."""

from dataclasses import replace

from mellow.base.records import Entry, Piece
from mellow.capture.request import RequestSplitter
from mellow.capture.response import answer_of, searchable_text
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_of


def restored(entry: Entry, cutter: RequestSplitter) -> Entry:
    record, content = entry
    if reply := reply_of(entry):
        answer = answer_of(reply.message, reply.id)
        output = searchable_text(reply.message)
        content = replace(content, output=output, answer=answer, bill=reply.bill)
    cut = None
    if record.kind == "model" and content.request:
        cut = cutter.cut(content.request.body, dialect_of(record))
    if cut:
        for part in cut.slices:
            part.piece = part.piece or Piece(part.raw, part.is_message)
        pieces = [part.piece for part in cut.slices if part.piece]
        content = replace(content, pieces=pieces, newest=cut.newest.piece if cut.newest else None)
    return Entry(record, content)
