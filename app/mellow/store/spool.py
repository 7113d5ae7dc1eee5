"""Records that wait for the log, a private file for each batch. Any process may add them to it."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import orjson

from mellow.home import write_private
from mellow.records import Entry, Piece, Record
from mellow.store.batches import request_pieces, storable
from mellow.store.locks import is_unowned
from mellow.store.packing import envelope_of, pack, unpack, unpack_content
from mellow.store.room import check_room
from mellow.units import now

SPOOLED = "*-*-*.records"
_ABANDONED_SECONDS = 600


def spool_folder(log: Path) -> Path:
    return log.with_name("spool")


def prepare_spool(log: Path) -> None:
    """Makes its folder before the disk is full, and removes what killed processes left there."""
    folder = spool_folder(log)
    folder.mkdir(mode=0o700, exist_ok=True)
    for file in (*folder.glob(".*"), *folder.glob("*.lock")):
        if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS and is_unowned(file):
            file.unlink(missing_ok=True)


def spool(log: Path, entries: Sequence[Entry]) -> None:
    """The entries are masked, and the content policy has been applied to them."""
    check_room(log)
    folder = spool_folder(log)
    folder.mkdir(mode=0o700, exist_ok=True)
    name = f"{now():019}-{os.urandom(4).hex()}-{len(entries)}.records"
    write_private(folder / name, _packed(entries))


def count_in(file: Path) -> int:
    """How many records a file in the spool's folder stands for."""
    count = file.stem.rpartition("-")[2]
    return int(count) if count.isdecimal() else 0


def read_spooled(file: Path) -> list[Entry]:
    index, _, data = unpack(file.read_bytes()).partition(b"\n")
    sizes, rows = orjson.loads(index)
    blobs = [data[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
    entries = []
    for columns, envelope, response, parts, newest in rows:
        pieces = [Piece(blobs[place], is_message) for place, is_message in parts]
        request = b"".join([piece.data for piece in pieces])
        content = unpack_content(blobs[envelope], request, blobs[response])
        last = None if newest is None else Piece(blobs[newest], is_message=True)
        entries.append(Entry(Record(*columns), replace(content, pieces=pieces, newest=last)))
    return entries


def _packed(entries: Sequence[Entry]) -> bytes:
    """A line of JSON, then the bytes that it refers to by place. Resent history is there once."""
    blobs: dict[bytes, int] = {}

    def place(data: bytes) -> int:
        return blobs.setdefault(data, len(blobs))

    rows = [
        (
            tuple(record),
            place(pack(envelope_of(content))),
            place(content.response.body if content.response else b""),
            [(place(piece.data), piece.is_message) for piece in request_pieces(content)],
            content.newest and place(content.newest.data),
        )
        for record, content in map(storable, entries)
    ]
    return pack(b"".join([orjson.dumps([list(map(len, blobs)), rows]), b"\n", *blobs]))
