"""The pages of the detail view, which shows one record."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Self

from mellow.analysis.history import KeptHistory, kept_history
from mellow.base import jsontext
from mellow.base.records import Entry, Headers, Payload, Record, tokens_per_second
from mellow.base.text import Line, Tone, as_text, is_binary, one_line, plural
from mellow.base.units import format_duration, format_size, to_datetime
from mellow.capture.http.rules import is_warning, warnings_in
from mellow.dialects.conversation import Conversation, Reply
from mellow.dialects.reading import conversation_of, reply_of
from mellow.store.read.reader import LogReader
from mellow.views import cells, lines
from mellow.views.conversation import conversation_tree, reply_nodes, tools_tree
from mellow.views.lines import BLANK, note
from mellow.views.printing import printed
from mellow.views.stream import events_tree, frames_of, is_stream
from mellow_widgets.json_nodes import json_tree
from mellow_widgets.nodes import Node
from mellow_widgets.tree_search import Address

WITHHELD_NOTE = "The content policy withheld this. It was never stored, so it cannot come back."
_LABEL_WIDTH = 14
_MOST_TOOLS_NAMED = 6

_Fact = tuple[str, str | None]


class Detail:
    """Makes the pages for one entry. Each page is a tree, which `printed` turns into lines."""

    def __init__(self, entry: Entry, kept: KeptHistory | None = None) -> None:
        self.entry = entry
        self.kept = kept or KeptHistory()
        self.record = entry.record

    @classmethod
    async def load(cls, log: LogReader, record: Record) -> Self:
        entry = await log.entry(record)
        return cls(entry, await kept_history(log, entry))

    @cached_property
    def conversation(self) -> Conversation | None:
        return conversation_of(self.entry)

    @property
    def whole_conversation(self) -> Conversation | None:
        """The conversation with the history that the provider kept, if the log has all of it."""
        if self.conversation is None or self.kept.missing:
            return None
        return self.kept.joined_with(self.conversation)[0]

    @cached_property
    def reply(self) -> Reply | None:
        return reply_of(self.entry)

    def pages(self) -> dict[str, Callable[[], Node]]:
        """The pages that this record has, in order, each with the function that makes it."""
        record, content = self.entry
        pages: dict[str, Callable[[], Node]] = {"Overview": self.overview_tree}
        if record.kind == "model":
            pages["Conversation"] = self.conversation_tree
        if self.conversation:
            pages["Context"] = self.context_tree
        if self.conversation and self.conversation.tools:
            pages["Tools"] = self.tools_tree
        pages["Request"] = self.request_tree
        pages["Response"] = self.response_tree
        if record.method:
            pages["Headers"] = self.headers_tree
        if content.response and is_stream(content.response):
            pages["Events"] = self.events_tree
        pages["Raw"] = self.raw_tree
        return pages

    def overview_tree(self) -> Node:
        return self.with_facts(self.result_tree())

    def with_facts(self, result: Node) -> Node:
        """The result, and under it a table of the record's model, tokens, timing and origin."""
        return Node(children=[result, Node(lines=[BLANK]), self.facts_tree()])

    def facts_tree(self) -> Node:
        facts = [
            Node([(f"{label:<{_LABEL_WIDTH}}", "muted"), (value, "plain")], copied=value)
            for label, value in (*self._model_facts(), *_record_facts(self.record))
            if value
        ]
        return Node(children=facts)

    def result_tree(self) -> Node:
        """What came back, with any error or warning above it."""
        record = self.record
        response = self.entry.content.response
        if record.withheld:
            return self._missing("")
        alerts: list[Line] = []
        if record.error:
            alerts.append([(record.error, "bad")])
        if response is None and record.kind == "run":
            return Node(lines=alerts or note("This run has no result of its own. See its steps."))
        if response is None:
            return Node(lines=alerts or note("No response."))
        if record.error and not record.method:
            result = as_text(response.body)
            if one_line(result, 1000) == record.error:  # A step's error is its result, in one line.
                return Node(text=result, tone="bad")
        alerts += header_warnings(response)
        if self.reply and (nodes := reply_nodes(self.reply)):
            return Node(lines=alerts, children=nodes)
        # The error of a refusal that is not JSON already quotes its body.
        is_quoted = (record.status or 0) >= 400 and not response.body.lstrip().startswith(b"{")
        if is_quoted:
            return Node(lines=alerts)
        return Node(lines=alerts, children=[self.response_tree()])

    def conversation_tree(self) -> Node:
        if self.conversation is None:
            return self._missing("This is not a conversation that Mellow can read.")
        whole, inherited = self.kept.joined_with(self.conversation)
        tree = conversation_tree(whole.messages, self.reply, inherited=inherited)
        tree.lines = list(self._history_notes(inherited))
        return tree

    def _history_notes(self, inherited: range) -> Iterator[Line]:
        if self.kept.missing:
            missing = one_line(self.kept.missing, 80)
            yield from note(f"The log lacks any earlier messages of {missing}.")
        if inherited:
            yield from note(
                f"The provider kept {plural(len(inherited), 'message')} from earlier requests, "
                f"the last being {self.kept.records[-1].reference}."
            )

    def newest_in(self, conversation: Node) -> Address:
        """Where the conversation's page starts: at the answer, or else at the last message."""
        others = len(self.reply.other_choices) if self.reply else 0
        return (max(0, len(conversation.children) - 1 - others),)

    def context_tree(self) -> Node:
        # Imported late: the dashboard's first frame does not need them.
        from mellow.analysis.context import call_context
        from mellow.views.context import call_tree

        context = call_context(self.entry, self.whole_conversation)
        if context is None:
            return self._missing("This is not a conversation that Mellow can read.")
        return call_tree(context)

    def tools_tree(self) -> Node:
        conversation = self.conversation
        if conversation is None or not conversation.tools:
            return self._missing("The model was offered no tools.")
        answers = [self.reply.message] if self.reply else []
        return tools_tree(conversation.tools, [*conversation.messages, *answers])

    def request_tree(self) -> Node:
        return self._body(self.entry.content.request, "No request was stored.")

    def response_tree(self) -> Node:
        response = self.entry.content.response
        if response and is_binary(response.body) and is_stream(response):
            return self.events_tree()
        return self._body(response, "No response came.")

    def headers_tree(self) -> Node:
        record, content = self.entry
        if not record.method or not content.request:
            return self._missing("This record has no headers.")
        sides = [_headers_node(f"{record.method} {record.url}", content.request.headers)]
        if content.response:
            sides.append(Node(lines=[BLANK]))
            sides.append(_headers_node(f"HTTP {record.status}", content.response.headers))
        return Node(children=sides)

    def events_tree(self) -> Node:
        """The events of a streamed response."""
        content = self.entry.content
        frames = frames_of(content.response) if content.response else None
        if not frames:
            return self._missing("The stream held no events.")
        return events_tree(frames, content.event_times_ms)

    def raw_tree(self) -> Node:
        """Both bodies exactly as they were sent."""
        content = self.entry.content
        sides = []
        for name, payload in (("Request", content.request), ("Response", content.response)):
            if payload:
                title: Line = [(f"{name}, {format_size(len(payload.body))}", "strong")]
                sides.append(Node(title, lines=lines.raw(payload), is_open=True, name=name))
        if not sides:
            return self._missing("No content was stored.")
        return Node(children=sides)

    def result(self) -> Sequence[Line]:
        return printed(self.result_tree())

    def response(self) -> Sequence[Line]:
        return printed(self.response_tree())

    def headers(self) -> Sequence[Line]:
        return printed(self.headers_tree())

    def _body(self, payload: Payload | None, if_missing: str) -> Node:
        if payload is None:
            return self._missing(if_missing)
        return body_tree(payload)

    def _missing(self, reason: str) -> Node:
        """Says why a page is empty."""
        if self.record.withheld:
            return Node(text=WITHHELD_NOTE, tone="warning")
        return Node(lines=note(reason))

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
            names = [tool.name for tool in conversation.tools]
            if len(names) > _MOST_TOOLS_NAMED + 1:
                names[_MOST_TOOLS_NAMED:] = [f"and {len(names) - _MOST_TOOLS_NAMED} more"]
            yield "tools", ", ".join(names)
        if record.outcome is None:
            return
        yield "tokens", _tokens(record)
        if record.cost is None:
            yield "cost", "unknown"
        else:
            yield "cost", cells.dollars(record.cost, record.cost_is_lower_bound)
        yield "finish reason", record.finish_reason


def body_tree(payload: Payload) -> Node:
    """A body for reading: a tree if it is JSON, and only described if it is binary."""
    if not payload.body:
        body = Node(lines=() if payload.gap else note("No body."))
    elif is_binary(payload.body):
        body = Node(lines=note(f"{format_size(len(payload.body))} of binary data."))
    else:
        text = as_text(payload.body)
        body = json_tree(text.removeprefix("\ufeff")) or Node(text=text)
    if not payload.gap:
        return body
    return Node(lines=[[(f"This body is not whole: {payload.gap}.", "warning")]], children=[body])


def header_warnings(response: Payload) -> list[Line]:
    """A line for each response header that warns of something."""
    return [[(f"⚠ {warning}", "warning")] for warning in warnings_in(response.headers)]


def _record_facts(record: Record) -> Iterator[_Fact]:
    started = to_datetime(record.started_us)
    where = "left this machine" if record.locality == "cloud" else "stayed on this machine"
    if record.has_unknown_locality:
        where = "which does not say where it went"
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


def _headers_node(title: str, headers: Headers) -> Node:
    rows = []
    for name, value in headers:
        tone: Tone = "warning" if is_warning(name) else "plain"
        rows.append(Node([(f"{name}: ", "key"), (value, tone)], name=name, copied=value))
    listed = "\n".join(f"{name}: {value}" for name, value in headers)
    # The title is a row of its own, so that a long URL wraps.
    return Node(children=[Node([(title, "strong")], copied=f"{title}\n{listed}"), *rows])
