"""The work on entries that can be done before the writers' lock is taken."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mellow.records import Content, Entry, Headers, Mask, Payload, Piece, Record
from mellow.store.chain import Sealed, content_digest
from mellow.store.hashing import RequestHashes
from mellow.text import well_formed

_SALT = 16
_request_hashes = RequestHashes()


class Digested(NamedTuple):
    entry: Entry
    salt: bytes
    digest: bytes
    place: Sealed | None = None
    """Set for a record that keeps the place it had in another log."""


def digested(entries: Sequence[Entry]) -> list[Digested]:
    random = os.urandom(_SALT * len(entries))
    salts = (random[at : at + _SALT] for at in range(0, len(random), _SALT))
    return [
        Digested(entry, salt, content_digest(entry, salt, _request_hashes.of(entry.content)))
        for entry, salt in zip(entries, salts, strict=True)
    ]


def request_pieces(content: Content) -> Sequence[Piece]:
    body = content.request.body if content.request else b""
    return content.pieces or ([Piece(body)] if body else [])


def storable(entry: Entry) -> Entry:
    """Without what SQLite refuses. A lone surrogate is replaced; a huge number becomes unknown."""
    record, content = entry
    return Entry(
        storable_record(record),
        replace(
            content,
            request=content.request and _storable_payload(content.request),
            response=content.response and _storable_payload(content.response),
            masks=[Mask(*map(_storable_value, mask)) for mask in content.masks],
            output=well_formed(content.output),
        ),
    )


def storable_record(record: Record) -> Record:
    return Record._make(map(_storable_value, record))


def _storable_payload(payload: Payload) -> Payload:
    headers: Headers = [(well_formed(name), well_formed(value)) for name, value in payload.headers]
    return Payload(headers, payload.body, _storable_value(payload.gap))


def _storable_value(value: Any) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    return None if isinstance(value, int) and abs(value) >= 2**63 else value
