"""Gives finished exchanges their inferred links, and adds the tool calls between them."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress

from mellow.base.records import TRAFFIC_SOURCES, Content, Entry, Record, header
from mellow.capture.linking.history import (
    PromptFingerprint,
    Tail,
    as_resent,
    chat_dialect,
    read_tail,
    response_continued,
    results_for,
    through_newest,
)
from mellow.capture.linking.tool_requests import OpenCalls
from mellow.capture.linking.tool_steps import tool_steps
from mellow.capture.linking.turns import LinkedTurn, RecentTurns, Scope
from mellow.dialects.conversation import ToolCall
from mellow.dialects.dialect import Dialect


class Linker:
    """Reads only masked entries, keeps a bounded memory, and does no input or output."""

    def __init__(self) -> None:
        self._turns = RecentTurns()
        self._open_calls = OpenCalls()

    def linked(self, entries: Sequence[Entry], in_flight: Iterable[Record] = ()) -> list[Entry]:
        """The entries in their order, with each tool call before the call that answered it."""
        groups = [[entry] for entry in entries]
        for group in sorted(groups, key=lambda group: group[0].record.started_us):
            record = group[0].record
            if record.source in TRAFFIC_SOURCES and record.kind in ("model", "http"):
                with suppress(Exception):  # A failure to understand an exchange never loses it.
                    group[:] = self._link(group[0], in_flight)
        return _with_other_versions([entry for group in groups for entry in group])

    def _link(self, entry: Entry, in_flight: Iterable[Record]) -> list[Entry]:
        record, content = entry
        scope = record.source, None if record.inferred == "trace" else record.trace_id
        if dialect := chat_dialect(record):
            return self._link_turn(entry, dialect, scope)
        if place := self._open_calls.place_of(entry, scope, in_flight):
            record = record._replace(
                trace_id=place.trace_id,
                parent_id=place.parent_id,
                inferred="parent" if record.trace_id else "trace",
                observed_parent_id=record.parent_id,
            )
        return [Entry(record, content)]

    def _link_turn(self, entry: Entry, dialect: Dialect, scope: Scope) -> list[Entry]:
        record, content = entry
        pieces = through_newest(content)
        asked = PromptFingerprint.of(pieces)
        tail = read_tail(dialect, pieces)
        earlier = self._turn_before(entry, dialect, tail, scope)
        if not record.trace_id:
            joined = earlier or self._attempt_before(entry, asked, scope)
            trace_id = joined.record.trace_id if joined else _trace_opened_by(record)
            record = record._replace(trace_id=trace_id, inferred="trace")
        tools = _tools_answered(earlier, record, dialect, tail) if earlier else []
        answer = content.answer
        turn = LinkedTurn(
            record, scope, [ToolCall(*call) for call in answer.calls] if answer else ()
        )
        self._open_calls.note(turn)
        self._turns.add(turn, asked, content.newest, answer)
        return [*tools, Entry(record, content)]

    def _turn_before(
        self, entry: Entry, dialect: Dialect, tail: Tail, scope: Scope
    ) -> LinkedTurn | None:
        moment = entry.record.started_us
        if response_id := dialect.keeps_history and response_continued(entry.content):
            return self._turns.giver_of(response_id, scope, moment)
        return self._turns.answering(tail, scope, moment)

    def _attempt_before(
        self, entry: Entry, asked: PromptFingerprint, scope: Scope
    ) -> LinkedTurn | None:
        if not _is_retry(entry.content):
            return None
        if failed := self._turns.failed_at(asked, scope, entry.record.started_us):
            failed.is_continued = True
        return failed


def _with_other_versions(entries: list[Entry]) -> list[Entry]:
    """The version that a breakpoint kept ends with its exchange, and joins that one's trace."""
    for at, (record, content) in enumerate(entries):
        if record.source == "breakpoint" and not record.trace_id:
            traces = (one.record.trace_id for one in entries if one.record.id == record.parent_id)
            if trace_id := next(traces, None):
                joined = record._replace(
                    trace_id=trace_id, inferred="trace", observed_parent_id=record.parent_id
                )
                entries[at] = Entry(joined, content)
    return entries


def _tools_answered(turn: LinkedTurn, call: Record, dialect: Dialect, tail: Tail) -> list[Entry]:
    """Only the first time: a retry or a replay sends results again, but runs no tool."""
    turn.is_continued |= call.outcome == "ok"
    if not turn.calls or turn.answered_us is not None:
        return []
    turn.answered_us = call.started_us
    calls = as_resent(turn.calls, tail)
    return tool_steps(turn.record, calls, results_for(calls, dialect, tail), call.started_us)


def _is_retry(content: Content) -> bool:
    """OpenAI's and Anthropic's SDKs count their own retries."""
    headers = content.request.headers if content.request else ()
    return header(headers, "x-stainless-retry-count") not in ("", "0")


def _trace_opened_by(record: Record) -> str:
    """The same whenever it is worked out, so that a file imported twice gives one trace."""
    return hashlib.sha256(record.id.encode()).hexdigest()[:32]
