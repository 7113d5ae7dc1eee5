"""The lines of a JSONL export, written and read. docs/reference/evidence.md describes them."""

import base64
import math
from datetime import datetime
from functools import cache
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.records import FIELDS_SINCE_VERSION_2, Content, Entry, Mask, Payload, Record
from mellow.base.units import MILLISECOND, from_datetime
from mellow.formats.record_json import entry_json
from mellow.store.chain import ChainedRecord, Link
from mellow.store.migrations import upgraded_from_version_1

FORMAT = "mellow-export"
FORMAT_VERSION = 2
OPENING_FENCE, CLOSING_FENCE = "```jsonl mellow-export", "```"
"""Around the export that ends a report."""

UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
"""What reading raises for a line that is not of the format."""

MOMENTS = range(221_845_392_000 * 10**6)
"""The times that an export can hold: from 1970 to the year 9000."""

_CONTENT_FIELDS = ("summary", "label", "gist", "error")
_HASH = Field(pattern="^[0-9a-f]{64}$")


class Position(BaseModel):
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


def record_line(sealed: ChainedRecord) -> Json:
    """The fields of `mellow show --json`, then what it takes to check them."""
    record, content = sealed.record, sealed.content
    chain: Json = {"hash": sealed.hash.hex()}
    chain |= {"leaf": sealed.leaf.hex()} if sealed.leaf else {"digest": sealed.digest.hex()}
    if sealed.is_remasked:
        chain["remasked"] = True
    elif content is not None:
        chain["salt"] = sealed.salt.hex()
    if content is None:
        return {"type": "record", **public_metadata(record), "chain": chain}
    return {
        "type": "record",
        **entry_json(Entry(record, content)),
        "masks": [mask._asdict() for mask in content.masks],
        "event_times_ms": content.event_times_ms,
        "phase_ends_us": content.phase_ends_us,
        "chain": chain,
    }


def public_metadata(record: Record) -> Json:
    address = record.url and record.url.partition("?")[0]
    return record.as_json() | {"url": address} | dict.fromkeys(_CONTENT_FIELDS)


def read_record(line: Json) -> ChainedRecord:
    """Checks the types, since the record may go into a log and onto a screen."""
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
    link, digest, salt = (bytes.fromhex(chain.get(key, "")) for key in ("hash", "digest", "salt"))
    if not chain.get("remasked"):
        return ChainedRecord(
            record.seq, link, record, digest, salt, _content(line) if salt else None
        )
    content = _content(line) if "masks" in line else None
    leaf = bytes.fromhex(chain.get("leaf", ""))
    return ChainedRecord(
        record.seq, link, record, digest, b"", content, is_remasked=True, leaf=leaf
    )


def as_version_1(line: Json) -> Json:
    """The line without the fields that export format 1 did not have."""
    later = set(map(_json_name, FIELDS_SINCE_VERSION_2))
    return {name: value for name, value in line.items() if name not in later}


def differing_fields(one: Json, other: Json) -> list[str]:
    """`one` is as Mellow would write it, and `other` as it was read."""
    return [
        name
        for name in one | other
        if name not in one or name not in other or not _same(one[name], other[name])
    ]


def _same(one: Any, other: Any) -> bool:
    if one == other:
        return True
    # Through JSON, a tuple becomes a list and every NaN becomes the same object.
    return bool(jsontext.loads(jsontext.dumps([one])) == [other])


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
        return None if milliseconds is None else round(float(milliseconds) * MILLISECOND)
    return line[name] or "" if name == "summary" else line[name]


def _json_name(field: str) -> str:
    return f"{field[:-3]}_ms" if field.endswith("_us") else field


def _content(line: Json) -> Content:
    masks = [
        Mask(
            _text(mask["token"]), _text(mask["place"]), mask["variable"] and _text(mask["variable"])
        )
        for mask in line["masks"]
    ]
    times = list(map(int, line["event_times_ms"]))
    phases = [(_text(phase), int(end)) for phase, end in line["phase_ends_us"]]
    if any(abs(time) >= 2**53 for time in (*times, *(end for _, end in phases))):
        raise ValueError("an event's time is out of range")
    sides = _payload(line["request"]), _payload(line["response"])
    return Content(*sides, masks, times, phase_ends_us=phases)


def _payload(side: Json | None) -> Payload | None:
    if side is None:
        return None
    body = _text(side["body"]).encode()
    return Payload(
        [(_text(name), _text(value)) for name, value in side["headers"]],
        base64.b64decode(body, validate=True) if side.get("encoding") == "base64" else body,
        _text(side["gap"]) if "gap" in side else None,
    )


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("text was expected")
    return value


@cache
def _record_type() -> TypeAdapter[Record]:
    return TypeAdapter(Record)
