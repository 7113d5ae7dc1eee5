"""`Record` and `Content`: the one shape in which all activity is stored, searched and shown."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mellow.base.text import as_text, one_line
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
Role = Literal[
    "reused", "resent", "given", "repeat", "replay", "rejection", "delivery", "acknowledgment",
    "agent-list", "tool-list", "tool-call", "user-turn", "handoff", "compaction", "compacted",
    "title", "topic-check", "routing", "quota-check", "side-call", "fork",
    "transcript", "warm-up", "background", "unread",
]  # fmt: skip
Headers = Sequence[tuple[str, str]]

WITHHELD = "[withheld]"
FAILURES = ("failed", "denied", "interrupted")
CALL_KINDS = ("model", "http", "tool", "mcp")
"""The kinds of record that are one call to a model, a server or a tool."""
TRAFFIC_SOURCES = ("gateway", "run", "import")
"""Sources of which only the traffic is seen, so their tool calls and links are inferred."""
REPORTED_SOURCES = ("import", "otlp")
"""Sources whose records Mellow was told of, and did not see happen."""
RUNTIME_SOURCES = ("sandbox", "cli", "api", "library")
"""The sources of what Mellow's own agent runtime does."""
SIDE_ROLES = ("title", "topic-check", "routing", "quota-check", "side-call")
"""The roles of model calls that a program makes for itself, beside the conversation."""

ROLE_PREFIXES: Mapping[Role | None, str] = {
    "reused": "reused: ",
    "resent": "from PingMate: ",
    "given": "changed: ",
    "repeat": "not run again: ",
    "replay": "Replay: ",
    "delivery": "Deliver to ",
    "acknowledgment": "Acknowledgment from ",
    "agent-list": "Agents of ",
    "tool-call": "tools/call ",
}
"""How a role reads at the start of a summary."""

_ARROW = " → "
_LONGEST_TITLE_BEFORE_A_GIST = 100


class Record(NamedTuple):
    """One activity: a row of the table. What is unknown is None, never 0.

    A tuple, because thousands a second pass to and from SQLite rows and the bridge.
    """

    id: str
    started_us: int
    kind: Kind
    source: Source
    summary: str
    """One line for people. Code reads `role`, `label` and `gist`, and never parses this."""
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
    role: Role | None = None
    """What sets a step apart from others of its kind. docs/reference/commands.md lists them."""
    label: str | None = None
    """The part of a step's summary that says what it is about, such as `stock(sku="a")`."""
    gist: str | None = None
    """The part of the summary that quotes a step's result, or a running model call's question."""
    arguments_hash: str | None = None
    """A keyed hash of a tool call's arguments, which pairs two records of one call."""
    question: str | None = None
    """The start of a model call's newest message: what it was asked, or what a tool gave it."""
    labels: str | None = None
    """JSON that sets a run's tags, case or verdict. See `base/labels.py`."""
    conversation_id: str | None = None
    """The id of the first model call of this one's conversation, or of one that a tool started."""
    duplicate_of: str | None = None
    """The id of an earlier record of the same model call, which is the one that counts."""

    @property
    def reference(self) -> str:
        """How to name the record in a command: `#12`, or the start of its id if it has no seq."""
        return f"#{self.seq}" if self.seq else self.id[:8]

    @property
    def has_unknown_locality(self) -> bool:
        """Whether it comes from a file or a span that does not say where it went."""
        return self.locality == "local" and self.host is None and self.source in REPORTED_SOURCES

    @property
    def title(self) -> str:
        """The summary without a step's result."""
        if self.label is None:
            return self.summary
        return ROLE_PREFIXES.get(self.role, "") + self.label

    @property
    def summary_without_role(self) -> str:
        """The summary without its role's prefix, such as `reused: `."""
        if self.label is None:
            return self.summary
        if not self.gist:
            return self.label
        return f"{self.label}{_ARROW}{self.gist}"

    @property
    def summary_holds_its_parts(self) -> bool:
        """Whether the summary contains the label and the gist. The chain covers only that."""
        for part in (self.label, self.gist):
            if part is not None and (part == "" or part not in self.summary):
                return False
        return True

    def with_label(self, label: str, role: Role | None = None) -> "Record":
        """The record of a step with this label and role, and the summary that they make."""
        prefix = ROLE_PREFIXES.get(role, "")
        summary = one_line(prefix + label)
        shown = summary[len(prefix) :]
        return self._replace(summary=summary, role=role, label=shown or None, gist=None)

    def with_gist(self, result: str) -> "Record":
        """The labelled record with as much of its result as fits in the summary."""
        if not result:
            return self
        title = one_line(self.title, _LONGEST_TITLE_BEFORE_A_GIST)
        summary = one_line(f"{title}{_ARROW}{result}")
        return self._replace(
            summary=summary,
            label=title[len(ROLE_PREFIXES.get(self.role, "")) :] or None,
            gist=summary[len(title + _ARROW) :] or None,
        )

    @property
    def is_plain_request(self) -> bool:
        """Whether it is an HTTP exchange, with an MCP server too, and no model call."""
        return self.kind == "http" or (self.kind == "mcp" and self.method is not None)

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
    """A part of a request body that later requests may repeat. It is stored once."""

    data: bytes
    is_message: bool = False
    digest: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.digest = hashlib.sha256(self.data).digest()[:16]


def join_pieces(pieces: Sequence[Piece]) -> bytes:
    """The bytes of the pieces, one after another."""
    return b"".join([piece.data for piece in pieces])


class PiecedPayload(Payload):
    """A request whose body is joined from its pieces each time that it is read.

    The requests of a long conversation share their pieces. Their bodies would not fit in memory.
    """

    __slots__ = ("pieces",)

    def __init__(self, headers: Headers, pieces: Sequence[Piece], gap: str | None = None) -> None:
        self.headers = headers
        self.pieces = pieces
        self.gap = gap

    @property
    def body(self) -> bytes:  # type: ignore[override]
        return join_pieces(self.pieces)

    def __reduce__(self) -> tuple[Any, ...]:
        return PiecedPayload, (self.headers, self.pieces, self.gap)


class ModelAnswer(NamedTuple):
    """What a model said, masked. A later call that sends it back continues this one."""

    text: str
    calls: Sequence[tuple[str | None, str, str]]
    """The id, name and arguments of each tool call."""
    response_id: str | None


class Bill(NamedTuple):
    """What a provider says that a call used, in the terms of genai-prices."""

    model: str | None
    """The model that answered."""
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
    """For linking calls into traces. It is not stored."""
    bill: Bill | None = field(default=None, compare=False)
    """For pricing. It is not stored."""


class Entry(NamedTuple):
    """A record with its content."""

    record: Record
    content: Content

    def without_content(self) -> "Entry":
        """Returns the entry as the `metadata` policy lets it into the log."""
        record = self.record
        address, has_query, _ = (record.url or "").partition("?")
        subject = record.model or record.tool or record.method or record.agent
        if record.ruling:
            subject = f"[{record.ruling}] {subject}"
        bare = record._replace(
            summary=f"{subject} {WITHHELD}" if subject else WITHHELD,
            label=None,
            gist=None,
            question=None,
            url=f"{address}?{WITHHELD}" if has_query else record.url,
            error=WITHHELD if record.error else record.error,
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
    """Returns the rate of output from the first token on.

    An answer that arrived all at once is timed from the start of the call.
    """
    if not record.output_tokens or not record.duration_us:
        return None
    streaming = record.duration_us - (record.first_token_us or 0)
    if streaming < record.duration_us / 100:
        streaming = record.duration_us
    return record.output_tokens * SECOND / streaming


def new_id() -> str:
    """Returns a record id. It starts with a letter, so no prefix of it looks like a seq."""
    random = os.urandom(9)
    return "abcdef"[random[0] % 6] + random[1:].hex()[1:]


def new_trace_id() -> str:
    return os.urandom(16).hex()


def header(headers: Headers, name: str) -> str:
    """Returns a header's values joined by commas, or "". Give the name in lower case."""
    found = None
    length = len(name)
    for key, value in headers:
        if len(key) == length and key.lower() == name:
            found = value if found is None else f"{found}, {value}"
    return found or ""
