"""The hash chain: `hash = SHA-256(previous hash, leaf)`.

A leaf covers a record's metadata directly and its content through one salted digest. So a chain
can be checked without the content, and a leaf alone tells nothing about its record.
"""

import re
from collections.abc import Sequence
from hashlib import sha256
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from mellow.base.records import Content, Entry, Payload, Piece, Record, join_pieces

if TYPE_CHECKING:
    from hashlib import _Hash

CHAINED_FIELDS = (
    "seq", "id", "started_us", "recorded_us", "kind", "source", "locality", "outcome", "status",
    "duration_us", "first_token_us", "method", "host", "provider", "model", "finish_reason",
    "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens",
    "agent", "tool", "ruling",
)  # fmt: skip
_chained_values = attrgetter(*CHAINED_FIELDS)


_STRIDE = 8
"""The number of pieces between two cached hash states."""
_MAX_CACHED_HASHES = 8192


class Link(NamedTuple):
    """A position in the chain: a record's seq and its hash."""

    seq: int
    hash: bytes

    def encoded(self) -> bytes:
        """Returns the line for the head file. Its length is fixed, so one write replaces it."""
        return f"{self.seq:019} {self.hash.hex()}\n".encode()

    @classmethod
    def read(cls, data: bytes) -> "Link | None":
        """Parses the head file's line. Returns None if it is not one."""
        found = re.fullmatch(rb"(\d{19}) ([0-9a-f]{64})\s*", data)
        if not found:
            return None
        return cls(int(found[1]), bytes.fromhex(found[2].decode()))


class ChainedRecord(NamedTuple):
    """A record as the log or an export holds it, with its part of the chain."""

    seq: int
    hash: bytes
    record: Record
    digest: bytes
    salt: bytes = b""
    content: Content | None = None
    """None where it was left out."""
    is_remasked: bool = False
    """An export masked more than the log did, so the content no longer fits the digest."""
    leaf: bytes = b""
    """Stands in for the digest where the export had to mask the metadata too."""


def content_digest(entry: Entry, salt: bytes, request_hash: str | None = None) -> bytes:
    """Returns the salted hash of the entry's content, with its summary, query and error.

    `request_hash` is the SHA-256 of the request's body, if that is known already.
    """
    record, content = entry
    _, mark, query = (record.url or "").partition("?")
    observed = [
        record.summary,
        mark + query,
        record.error,
        _payload_summary(content.request, request_hash),
        _payload_summary(content.response),
        [list(mask) for mask in content.masks],
        content.event_times_ms,
        content.phase_ends_us,
    ]
    if record.question is not None:
        observed.append(record.question)
    return sha256(salt + orjson.dumps(observed)).digest()


def leaf(record: Record, digest: bytes) -> bytes:
    """Returns the hash of a record's metadata and its content's digest."""
    address = None if record.url is None else record.url.partition("?")[0]
    links = [*_observed_links(record), record.replay_of]
    covered = [*_chained_values(record), *links, address, bool(record.withheld), digest.hex()]
    if record.inferred == "record":
        covered.append("inferred")
    if record.labels is not None:
        covered.append(record.labels)
    return sha256(orjson.dumps(covered)).digest()


def next_hash(previous: bytes, leaf: bytes) -> bytes:
    return sha256(previous + leaf).digest()


def _observed_links(record: Record) -> tuple[str | None, str | None]:
    """Returns the trace id and parent id as they were seen, without what was inferred."""
    if record.inferred is None:
        return record.trace_id, record.parent_id
    if record.inferred == "parent":
        return record.trace_id, record.observed_parent_id
    return None, record.observed_parent_id


def _payload_summary(payload: Payload | None, body_hash: str | None = None) -> list[Any] | None:
    if payload is None:
        return None
    return [payload.headers, body_hash or sha256(payload.body).hexdigest(), payload.gap]


class _Prefix(NamedTuple):
    """The hash state after a request's first pieces."""

    state: "_Hash"
    longer: dict[bytes, "_Prefix"]
    """The prefixes that go on from it, by the digests of their further pieces."""


class RequestHashes:
    """Computes the SHA-256 of request bodies, without hashing a resent history again."""

    def __init__(self) -> None:
        self._empty = _Prefix(sha256(), {})
        self._count = 0

    def of(self, content: Content) -> str | None:
        """Returns the body's hash in hexadecimal, or None if it has too few pieces to cache."""
        pieces = content.pieces
        if len(pieces) < _STRIDE or not content.request:
            return None
        if self._count > _MAX_CACHED_HASHES:
            self._empty.longer.clear()
            self._count = 0
        digests = [piece.digest for piece in pieces]
        end = len(pieces) - len(pieces) % _STRIDE
        prefix = self._empty
        for start in range(0, end, _STRIDE):
            key = b"".join(digests[start : start + _STRIDE])
            longer = prefix.longer.get(key)
            if longer is None:
                longer = _Prefix(_continued(prefix.state, pieces[start : start + _STRIDE]), {})
                prefix.longer[key] = longer
                self._count += 1
            prefix = longer
        return _continued(prefix.state, pieces[end:]).hexdigest()


def _continued(so_far: "_Hash", pieces: Sequence[Piece]) -> "_Hash":
    longer = so_far.copy()
    longer.update(join_pieces(pieces))
    return longer
