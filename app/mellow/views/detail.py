"""The pages of the detail view, which shows one record."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from mellow.base import jsontext
from mellow.base.records import Entry, Headers, Payload, Record, tokens_per_second
from mellow.base.text import Line, Tone, as_text, one_line
from mellow.base.units import format_duration, format_size, to_datetime
from mellow.capture.http.rules import is_warning, warnings_in
from mellow.dialects.conversation import Conversation, Reply
from mellow.dialects.reading import conversation_of, reply_of
from mellow.views import cells, lines
from mellow.views.conversation import conversation_lines, message_lines
from mellow.views.lines import BLANK, Joined, note
from mellow.views.stream import event_lines, frames_of

WITHHELD_NOTE = "The content policy withheld this. It was never stored, so it cannot come back."
_LABEL_WIDTH = 12

_Fact = tuple[str, str | None]


class Detail:
    """Makes the pages for one entry. Each method that returns lines is a page, or part of one."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.record = entry.record

    @cached_property
    def conversation(self) -> Conversation | None:
        return conversation_of(self.entry)

    @cached_property
    def reply(self) -> Reply | None:
        return reply_of(self.entry)

    def overview(self) -> Sequence[Line]:
        return Joined(self.result(), [BLANK], self.facts())

    def result(self) -> Sequence[Line]:
        """What came back, with any error or warning above it."""
        record = self.record
        response = self.entry.content.response
        if record.withheld:
            return [[(WITHHELD_NOTE, "warning")]]
        alerts: list[Line] = []
        if record.error:
            alerts.append([(record.error, "bad")])
        if response is None:
            return alerts or note("No response.")
        if record.error and not record.method:
            result = as_text(response.body)
            if one_line(result, 1000) == record.error:  # A step's error is its result, in one line.
                return lines.paragraph(result, "bad")
        alerts += header_warnings(response)
        if self.reply and self.reply.message.parts:
            return Joined(alerts, message_lines(self.reply.message))
        # The error of a refusal that is not JSON already quotes its body.
        is_quoted = (record.status or 0) >= 400 and not response.body.lstrip().startswith(b"{")
        if is_quoted:
            return alerts
        return Joined(alerts, lines.body(response))

    def facts(self) -> list[Line]:
        """A table of the record's model, tokens, timing and origin."""
        return [
            [(f"{label:<{_LABEL_WIDTH}}", "muted"), (value, "plain")]
            for label, value in (*self._model_facts(), *_record_facts(self.record))
            if value
        ]

    def messages(self, width: int | None) -> Sequence[Line]:
        """The conversation. Earlier messages are folded to `width`, unless that is None."""
        if self.conversation is None:
            return self._missing("This is not a conversation that Mellow can read.")
        answer = self.reply.message if self.reply else None
        return conversation_lines(self.conversation, answer, width=width)

    def request(self) -> Sequence[Line]:
        return self._body(self.entry.content.request, "No request was stored.")

    def response(self) -> Sequence[Line]:
        return self._body(self.entry.content.response, "No response came.")

    def headers(self) -> Sequence[Line]:
        record, content = self.entry
        if not record.method or not content.request:
            return self._missing("This record has no headers.")
        sent = _header_lines(f"{record.method} {record.url}", content.request.headers)
        if not content.response:
            return sent
        return [*sent, BLANK, *_header_lines(f"HTTP {record.status}", content.response.headers)]

    def events(self) -> Sequence[Line]:
        """The events of a streamed response."""
        content = self.entry.content
        frames = frames_of(content.response) if content.response else None
        if frames is None:
            return self._missing("The response was not a stream.")
        return event_lines(frames, content.event_times_ms) or note("The stream held no events.")

    def raw(self) -> Sequence[Line]:
        """Both bodies exactly as they were sent."""
        content = self.entry.content
        blocks: list[Sequence[Line]] = []
        for name, payload in (("Request", content.request), ("Response", content.response)):
            if payload:
                title: Line = [(f"{name}, {format_size(len(payload.body))}", "strong")]
                blocks += [[title], lines.raw(payload), [BLANK]]
        return Joined(*blocks) or self._missing("No content was stored.")

    def _body(self, payload: Payload | None, if_missing: str) -> Sequence[Line]:
        if payload is None:
            return self._missing(if_missing)
        return lines.body(payload)

    def _missing(self, reason: str) -> Sequence[Line]:
        """Says why a page is empty."""
        if self.record.withheld:
            return [[(WITHHELD_NOTE, "warning")]]
        return note(reason)

    def _model_facts(self) -> Iterator[_Fact]:
        record = self.record
        conversation = self.conversation
        if record.kind != "model":
            return
        yield "model", " at ".join(filter(None, (record.model, record.provider)))
        if conversation:
            parameters = conversation.parameters.items()
            pairs = (f"{name}={jsontext.dumps(value)}" for name, value in parameters)
            yield "parameters", "  ".join(one_line(pair, 80) for pair in pairs)
            yield "tools", ", ".join(tool.name for tool in conversation.tools)
        if record.outcome is None:
            return
        yield "tokens", _tokens(record)
        if record.cost is None:
            yield "cost", "unknown"
        else:
            yield "cost", cells.dollars(record.cost, record.cost_is_lower_bound)
        yield "stopped by", record.finish_reason


def header_warnings(response: Payload) -> list[Line]:
    """A line for each response header that warns of something."""
    return [[(f"⚠ {warning}", "warning")] for warning in warnings_in(response.headers)]


def _record_facts(record: Record) -> Iterator[_Fact]:
    started = to_datetime(record.started_us)
    where = "left this machine" if record.locality == "cloud" else "stayed on this machine"
    yield "timing", _timing(record)
    if record.method:
        yield "request", f"{record.method} {record.url}"
    yield "started", f"{started:%Y-%m-%d %H:%M:%S}.{started.microsecond // 1000:03} {started:%Z}"
    yield "source", f"{record.source}, {where}"
    yield "agent", record.agent
    yield "replay of", record.replay_of
    yield "trace", record.trace_id
    if record.seq:
        yield "record", f"{record.id}, {record.reference} in the chain"
    else:
        yield "record", record.id


def _tokens(record: Record) -> str:
    if record.input_tokens is None and record.output_tokens is None:
        return "not reported"
    cache = {"from cache": record.cached_tokens, "to cache": record.cache_write_tokens}
    tokens_in = _token_count(record.input_tokens, "in", cache)
    tokens_out = _token_count(record.output_tokens, "out", {"reasoning": record.reasoning_tokens})
    return f"{tokens_in}, {tokens_out}"


def _token_count(total: int | None, direction: str, parts: dict[str, int | None]) -> str:
    """A count with its parts, such as `1,200 in (1,024 from cache)`."""
    number = "unknown" if total is None else f"{total:,}"
    details = [f"{count:,} {name}" for name, count in parts.items() if count]
    if not details:
        return f"{number} {direction}"
    return f"{number} {direction} ({', '.join(details)})"


def _timing(record: Record) -> str | None:
    if record.duration_us is None:
        return None
    parts = [format_duration(record.duration_us)]
    if record.first_token_us is not None:
        parts.append(f"first token {format_duration(record.first_token_us)}")
    if speed := tokens_per_second(record):
        parts.append(f"{speed:.0f} tok/s")
    return ", ".join(parts)


def _header_lines(title: str, headers: Headers) -> list[Line]:
    result: list[Line] = [[(title, "strong")]]
    for name, value in headers:
        tone: Tone = "warning" if is_warning(name) else "plain"
        result.append([(f"{name}: ", "key"), (value, tone)])
    return result
