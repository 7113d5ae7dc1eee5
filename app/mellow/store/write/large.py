"""Links and stores large entries with the worker's help, so that the event loop goes on."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mellow.base import jsontext
from mellow.base.records import Entry, Piece, Record
from mellow.base.units import format_size
from mellow.capture.worker import LARGE_BODY, Worker
from mellow.store.write.deduplicate import add_late
from mellow.store.write.writer import LogWriter

_LARGE_HISTORY = 8 * LARGE_BODY
LONGEST_LINKED_TEXT = 4 * LARGE_BODY
_KEPT_OF_A_TEXT = 64 * 2**10


def is_large(entry: Entry) -> bool:
    """Whether the entry is slow to link or to store. A resent history of small messages is not."""
    content = entry.content
    if content.response and len(content.response.body) > LARGE_BODY:
        return True
    size = len(content.request.body) if content.request else 0
    if size <= LARGE_BODY:
        return False
    if size > _LARGE_HISTORY or not content.newest:
        return True
    return len(content.newest.data) > LARGE_BODY


async def abridged(entry: Entry, worker: Worker) -> Entry:
    """The entry as the linker reads it: any text that is longer than a model takes is cut."""
    record, content = entry
    huge = [piece for piece in content.pieces if len(piece.data) > LONGEST_LINKED_TEXT]
    if not huge or not content.request:
        return entry
    short = await worker.run(_abridged_pieces, huge)
    if not short:
        return entry
    replacements = dict(zip(huge, short, strict=True))
    pieces = [replacements.get(piece, piece) for piece in content.pieces]
    body = await asyncio.to_thread(b"".join, [piece.data for piece in pieces])
    newest = content.newest and replacements.get(content.newest, content.newest)
    request = replace(content.request, body=body)
    return Entry(record, replace(content, request=request, pieces=pieces, newest=newest))


async def append_in_worker(
    worker: Worker, writer: LogWriter, entries: list[Entry], max_wait: float
) -> list[Record]:
    """Like `LogWriter.append`. If the worker fails, this process tries, and learns the reason."""
    records = await worker.run(_append, writer.path, entries)
    if records is not None:
        return records
    # The worker may have committed before it failed, so nothing is added twice.
    added = await writer.write(partial(add_late, writer, entries), max_wait)
    return added or [record for record, _ in entries]


def _append(path: Path, entries: list[Entry]) -> list[Record]:
    async def append() -> list[Record]:
        async with LogWriter.open(path) as writer:
            return await writer.write(partial(add_late, writer, entries), max_wait=1)

    return asyncio.run(append())


def _abridged_pieces(pieces: list[Piece]) -> list[Piece]:
    short = []
    for piece in pieces:
        text = piece.data.lstrip(b", \t\r\n")
        value = jsontext.parse(text)
        if value is None:
            short.append(piece)
        else:
            comma = piece.data[: len(piece.data) - len(text)]
            short.append(Piece(comma + jsontext.dumps(_cut(value)).encode(), piece.is_message))
    return short


def _cut(value: Any) -> Any:
    """The JSON value with its huge texts, and any long base64, cut short."""
    if isinstance(value, dict):
        return {key: _cut(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_cut, value))
    if not isinstance(value, str) or len(value) <= _KEPT_OF_A_TEXT:
        return value
    if " " not in value and value.isascii():
        return value[:_KEPT_OF_A_TEXT]
    if len(value) <= LONGEST_LINKED_TEXT:
        return value
    rest = format_size(len(value) - _KEPT_OF_A_TEXT)
    return f"{value[:_KEPT_OF_A_TEXT]}\n[{rest} more are in the next model call's request]"
