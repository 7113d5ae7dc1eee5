"""The one shape in which all activity is stored, searched and shown."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mellow.base.text import as_text
from mellow.base.units import MILLISECOND, SECOND, rfc3339

Kind = Literal[
    "model", "http", "tool", "mcp", "approval", "validation", "sampling", "run", "channel",
    "workspace", "api", "span", "system",
]  # fmt: skip
Source = Literal[
    "sandbox", "gateway", "run", "pingmate", "api", "cli", "mcp-proxy", "otlp", "import",
    "library", "breakpoint", "system",
]  # fmt: skip
Locality = Literal["local", "cloud"]
Outcome = Literal["ok", "failed", "truncated", "cancelled", "denied", "interrupted"]
Inferred = Literal["parent", "trace", "record"]
Headers = Sequence[tuple[str, str]]

WITHHELD = "[withheld]"
FAILURES = ("failed", "denied", "interrupted")
TRAFFIC_SOURCES = ("gateway", "run", "import")
"""Of these only the traffic is seen, so their tool calls and links are inferred."""


class Record(NamedTuple):
    """One activity: a row of the table. What is unknown is None, never 0.

    A tuple, because thousands a second pass to and from SQLite rows and the bridge.
    """

    id: str
    started_us: int
    kind: Kind
    source: Source
    summary: str
    locality: Locality = "local"
    outcome: Outcome | None = None
    """None while the activity is in flight."""
    error: str | None = None
    duration_us: int | None = None
    first_token_us: int | None = None
    method: str | None = None
    url: str | None = None
    host: str | None = None
    status: int | None = None
    provider: str | None = None
    model: str | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    """In US dollars. Derived, and so outside the chain."""
    agent: str | None = None
    tool: str | None = None
    """The tool that ran, or those that a model asked for, with commas between them."""
    trace_id: str | None = None
    parent_id: str | None = None
    replay_of: str | None = None
    withheld: bool = False
    """The content policy kept this record's content out of the log."""
    inferred: Inferred | None = None
    """What was worked out from the traffic: the parent, the trace too, or the whole record."""
    observed_parent_id: str | None = None
    """The parent in whose place an inferred one stands."""
    ruling: str | None = None
    """What the user did at a breakpoint, such as `response edited`, if it changed anything."""
    recorded_us: int | None = None
    seq: int | None = None
    # Spool files and markers hold fields by position. So a new field goes at the end, with a
    # default, and gets its column in store/migrations.py.
    cost_is_lower_bound: bool = False
    """Part of the call could not be priced, so it cost this much or more."""

    @property
    def has_exact_cost(self) -> bool:
        return self.cost is not None and not self.cost_is_lower_bound

    def as_json(self) -> dict[str, Any]:
        """The public form, with times in RFC 3339 and durations in milliseconds."""
        fields: dict[str, Any] = {"id": self.id, "seq": self.seq}
        for name, value in self._asdict().items():
            if name in ("started_us", "recorded_us"):
                fields[f"{name[:-3]}_at"] = None if value is None else rfc3339(value)
            elif name.endswith("_us"):
                fields[f"{name[:-3]}_ms"] = None if value is None else value / MILLISECOND
            elif name in _FLAGS:
                fields[name] = bool(value)  # SQLite gives 0 or 1.
            else:
                fields[name] = value
        return fields


FIELDS_SINCE_VERSION_2 = Record._fields[Record._fields.index("seq") + 1 :]
_FLAGS = {name for name, kind in Record.__annotations__.items() if kind is bool}
_PLACES = {name: place for place, name in enumerate(Record._fields)}


def _replaced(record: Record, **changes: Any) -> Record:
    values = list(record)
    for name in changes:
        values[_PLACES[name]] = changes[name]
    return tuple.__new__(Record, values)


# The standard one visits every field, and each relayed call needs five.
Record._replace = _replaced  # type: ignore[assignment,method-assign]


class Mask(NamedTuple):
    """Notes that a secret was taken out of a request, and where it can be found again."""

    token: str
    """The text that stands in the secret's place."""
    place: str
    """`url`, `body`, or `header NAME`. A replay puts the secret back there and nowhere else."""
    variable: str | None


@dataclass(slots=True)
class Payload:
    """One side of an activity. The body is masked and has no content-encoding."""

    headers: Headers = ()
    body: bytes = b""
    gap: str | None = None
    """Why the body is not whole, if it is not."""


@dataclass(slots=True, eq=False)
class Piece:
    """A stretch of a request body that later requests may repeat. It is stored once."""

    data: bytes
    is_message: bool = False
    digest: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.digest = hashlib.sha256(self.data).digest()[:16]


class ModelAnswer(NamedTuple):
    """What a model said, masked. A later call that sends it back continues this one."""

    text: str
    calls: Sequence[tuple[str | None, str, str]]
    """The id, name and arguments of each tool call."""
    response_id: str | None


class Bill(NamedTuple):
    """What a provider says that a call used, in the terms of genai-prices."""

    model: str | None
    """The one that answered."""
    units: Mapping[str, int | None]
    """Such as `input_tokens`, `output_image_tokens` and `web_searches`."""
    tier: Mapping[str, str]
    """Such as `{"service_tier": "flex"}`. Empty for the standard one."""
    cost: float | None = None
    """In US dollars, if the provider states it."""
    is_partial: bool = False
    """The call is charged for more than this says."""
    extras: Sequence["Bill"] = ()
    """Work that is charged apart, such as an advisor model's."""


@dataclass(slots=True)
class Content:
    """All that an activity carried besides its row."""

    request: Payload | None = None
    response: Payload | None = None
    masks: Sequence[Mask] = ()
    event_times_ms: Sequence[int] = ()
    """When each event of a streamed response arrived, counted from the start."""
    output: str = ""
    """A model's answer as searchable text, since a stream splits its words."""
    pieces: Sequence[Piece] = field(default=(), compare=False)
    """The request body, cut at its messages. Without them it is stored as one piece."""
    newest: Piece | None = field(default=None, compare=False)
    """The last message. Search counts it as added even if an earlier request held it too."""
    phase_ends_us: Sequence[tuple[str, int]] = ()
    """When `connect`, `TLS` and `first byte` ended, counted from the start, where that is known."""
    answer: ModelAnswer | None = field(default=None, compare=False)
    """For inference. It is not stored."""
    bill: Bill | None = field(default=None, compare=False)
    """For pricing. It is not stored."""


class Entry(NamedTuple):
    record: Record
    content: Content

    def without_content(self) -> "Entry":
        """What the `metadata` policy lets into the log."""
        record = self.record
        address, has_query, _ = (record.url or "").partition("?")
        subject = record.model or record.tool or record.method or record.agent
        subject = f"[{record.ruling}] {subject}" if record.ruling else subject
        bare = record._replace(
            summary=f"{subject} {WITHHELD}" if subject else WITHHELD,
            url=f"{address}?{WITHHELD}" if has_query else record.url,
            error=record.error and WITHHELD,
            withheld=True,
        )
        return Entry(bare, Content())


def mask_places(url: str, headers: Headers, body: bytes) -> Iterator[tuple[str, str]]:
    """Each place in a request that a mask can name, with its text."""
    yield "url", url
    for name, value in headers:
        yield f"header {name.lower()}", value
    yield "body", as_text(body)


def tokens_per_second(record: Record) -> float | None:
    """From the first token on. An answer that came in one lump is timed from the start."""
    if not record.output_tokens or not record.duration_us:
        return None
    streaming = record.duration_us - (record.first_token_us or 0)
    is_lump = streaming < record.duration_us / 100
    return record.output_tokens * SECOND / (record.duration_us if is_lump else streaming)


def new_id() -> str:
    """Starts with a letter, so that no prefix of an id can be taken for a seq."""
    random = os.urandom(9)
    return "abcdef"[random[0] % 6] + random[1:].hex()[1:]


def new_trace_id() -> str:
    return os.urandom(16).hex()


def header(headers: Headers, name: str) -> str:
    """The values under a lower-case name, joined as HTTP joins them."""
    found, length = None, len(name)
    for key, value in headers:
        if len(key) == length and key.lower() == name:
            found = value if found is None else f"{found}, {value}"
    return found or ""
