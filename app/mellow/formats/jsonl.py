"""Writes and reads the lines of a JSONL export. docs/reference/evidence.md describes them."""

import math
from datetime import datetime
from functools import cache
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.labels import Labels
from mellow.base.records import (
    FIELDS_SINCE_VERSION_2,
    Content,
    Entry,
    Mask,
    Payload,
    Piece,
    Record,
    join_pieces,
)
from mellow.base.units import MILLISECOND, from_datetime
from mellow.formats.pieces import PieceReader
from mellow.formats.record_json import bytes_from_json, entry_json
from mellow.store.chain import ChainedRecord, Link
from mellow.store.migrations import upgraded_from_version_1

FORMAT = "mellow-export"
FORMAT_VERSION = 2
# The lines around the export that ends a report.
OPENING_FENCE = "```jsonl mellow-export"
CLOSING_FENCE = "```"

UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
"""What reading raises for a line that is not of the format."""

MOMENTS = range(221_845_392_000 * 10**6)
"""The times that an export can hold: from 1970 to the year 9000."""

_CONTENT_FIELDS = ("summary", "label", "gist", "question", "error")
_HASH = Field(pattern="^[0-9a-f]{64}$")


class Position(BaseModel):
    """The part of the chain that an export covers."""

    model_config = ConfigDict(strict=True, defer_build=True)

    first_seq: int = Field(ge=1)
    last_seq: int = Field(ge=1)
    previous_hash: str = _HASH
    last_hash: str = _HASH

    @property
    def start(self) -> Link:
        return Link(self.first_seq - 1, bytes.fromhex(self.previous_hash))

    @property
    def end(self) -> Link:
        return Link(self.last_seq, bytes.fromhex(self.last_hash))


class Manifest(BaseModel):
    """The first line of an export, which says what it holds."""

    model_config = ConfigDict(strict=True, defer_build=True)

    type: Literal["manifest"] = "manifest"
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    version: str
    """Of the Mellow that wrote the file."""
    exported_at: str
    filter: str | None
    """None if the records were marked one by one."""
    content: bool
    records: int
    time_range: dict[str, str]
    models: list[str]
    chain: Position


class OmittedRecord(NamedTuple):
    """All that an export holds of a record that was left out."""

    seq: int
    leaf: bytes

    @classmethod
    def read(cls, line: Json) -> Self:
        return cls(int(line["seq"]), bytes.fromhex(line["leaf"]))

    def line(self) -> Json:
        return {"type": "leaf", "seq": self.seq, "leaf": self.leaf.hex()}


def record_line(chained: ChainedRecord, pieces: list[Any] | None = None) -> Json:
    """Returns a record's line: the fields of `mellow show --json`, and what verifies them.

    `pieces` is the list that stands for the request's body, if one does.
    """
    record = chained.record
    content = chained.content
    chain: Json = {"hash": chained.hash.hex()}
    if chained.leaf:
        chain["leaf"] = chained.leaf.hex()
    else:
        chain["digest"] = chained.digest.hex()
    if chained.is_remasked:
        chain["remasked"] = True
    elif content is not None:
        chain["salt"] = chained.salt.hex()
    if content is None:
        return {"type": "record", **public_metadata(record), "chain": chain}
    return {
        "type": "record",
        **entry_json(Entry(record, content), pieces),
        "masks": [mask._asdict() for mask in content.masks],
        "event_times_ms": content.event_times_ms,
        "phase_ends_us": content.phase_ends_us,
        "chain": chain,
    }


def public_metadata(record: Record) -> Json:
    """Returns the record's fields without those that can quote content."""
    address = None if record.url is None else record.url.partition("?")[0]
    return record.as_json() | {"url": address} | dict.fromkeys(_CONTENT_FIELDS)


def read_record(line: Json, pieces: PieceReader) -> ChainedRecord:
    """Reads a record's line. It checks the types, since the record may go into a log."""
    chain = line["chain"]
    record = _record_type().validate_python(
        tuple([_field(line, name) for name in Record._fields]), strict=True
    )
    if "label" not in line:
        record = upgraded_from_version_1(record)
    if record.seq is None or record.recorded_us is None or record.outcome is None:
        raise ValueError("only a record of the log can be exported")
    if not 0 < record.seq < 2**53 or not math.isfinite(record.cost or 0):
        raise ValueError("a number is out of range")
    if record.arguments_hash is not None and not record.arguments_hash.isalnum():
        raise ValueError("the arguments' hash is not a hash")
    if record.conversation_id is not None and not record.conversation_id.isalnum():
        raise ValueError("the conversation's id is not an id")
    if record.labels is not None:
        Labels.read(record.labels)
    link, digest, salt = (bytes.fromhex(chain.get(key, "")) for key in ("hash", "digest", "salt"))
    if not chain.get("remasked"):
        content = _content(line, pieces) if salt else None
        return ChainedRecord(record.seq, link, record, digest, salt=salt, content=content)
    content = _content(line, pieces) if "masks" in line else None
    leaf = bytes.fromhex(chain.get("leaf", ""))
    return ChainedRecord(
        record.seq, link, record, digest, content=content, is_remasked=True, leaf=leaf
    )


def as_version_1(line: Json) -> Json:
    """The line without the fields that export format 1 did not have."""
    later = set(map(_json_name, FIELDS_SINCE_VERSION_2))
    return {name: value for name, value in line.items() if name not in later}


def differing_fields(expected: Json, actual: Json) -> list[str]:
    """Names the fields in which a line that was read differs from what Mellow would write."""
    return [
        name
        for name in expected | actual
        if name not in expected or name not in actual or not _same(expected[name], actual[name])
    ]


def _same(expected: Any, actual: Any) -> bool:
    if expected == actual:
        return True
    # Through JSON, a tuple becomes a list and every NaN becomes the same object.
    return bool(jsontext.loads(jsontext.dumps([expected])) == [actual])


def _field(line: Json, name: str) -> Any:
    if name in FIELDS_SINCE_VERSION_2 and _json_name(name) not in line:
        return Record._field_defaults[name]
    if name in ("started_us", "recorded_us"):
        moment = from_datetime(datetime.fromisoformat(line[f"{name[:-3]}_at"]))
        if moment not in MOMENTS:
            raise ValueError("the time is out of range")
        return moment
    if name.endswith("_us"):
        milliseconds = line[_json_name(name)]
        if milliseconds is None:
            return None
        return round(float(milliseconds) * MILLISECOND)
    if name == "summary":
        return line[name] or ""  # It is null in an export without content.
    return line[name]


def _json_name(field: str) -> str:
    return f"{field[:-3]}_ms" if field.endswith("_us") else field


def _content(line: Json, pieces: PieceReader) -> Content:
    masks = []
    for mask in line["masks"]:
        variable = mask["variable"]
        if variable:
            variable = _text(variable)
        masks.append(Mask(_text(mask["token"]), _text(mask["place"]), variable))
    times = list(map(int, line["event_times_ms"]))
    phases = [(_text(phase), int(end)) for phase, end in line["phase_ends_us"]]
    if any(abs(time) >= 2**53 for time in (*times, *(end for _, end in phases))):
        raise ValueError("an event's time is out of range")
    request, request_pieces = _request(line, pieces)
    return Content(
        request=request,
        pieces=request_pieces,
        response=_payload(line["response"]),
        masks=masks,
        event_times_ms=times,
        phase_ends_us=phases,
    )


def _request(line: Json, reader: PieceReader) -> tuple[Payload | None, list[Piece]]:
    side = line["request"]
    if side is None or "pieces" not in side:
        return _payload(side), []
    pieces, is_whole = reader.request(line["seq"], side["pieces"])
    if not is_whole:
        side = side | {"gap": "the export lacks a part of it"}
    return _payload(side, join_pieces(pieces)), pieces


def _payload(side: Json | None, body: bytes | None = None) -> Payload | None:
    if side is None:
        return None
    if body is None:
        body = bytes_from_json(side, "body")
    headers = [(_text(name), _text(value)) for name, value in side["headers"]]
    gap = _text(side["gap"]) if "gap" in side else None
    return Payload(headers, body, gap)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("text was expected")
    return value


@cache
def _record_type() -> TypeAdapter[Record]:
    return TypeAdapter(Record)
