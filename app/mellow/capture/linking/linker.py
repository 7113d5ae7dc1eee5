"""Gives finished exchanges their inferred links, and adds the tool calls between them."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress

from mellow.base.records import TRAFFIC_SOURCES, Content, Entry, Record, header
from mellow.capture.linking.continuation import AnswerInContext
from mellow.capture.linking.history import (
    Tail,
    as_resent,
    chat_dialect,
    history_fingerprint,
    last_search_text,
    previous_response_id,
    read_tail,
    results_for,
    through_newest,
)
from mellow.capture.linking.tool_requests import OpenCalls
from mellow.capture.linking.tool_steps import tool_steps
from mellow.capture.linking.turns import LinkedTurn, PromptKey, RecentTurns, Scope
from mellow.dialects.conversation import ToolCall
from mellow.dialects.dialect import Dialect


class Linker:
    """Infers traces and tool calls from the exchanges that it is shown.

    It reads only masked entries, keeps a bounded memory, and does no input or output.
    """

    def __init__(self) -> None:
        self._turns = RecentTurns()
        self._open_calls = OpenCalls()

    def linked(self, entries: Sequence[Entry], in_flight: Iterable[Record] = ()) -> list[Entry]:
        """The entries with their links. Each tool call precedes the call that sent its result."""
        groups = [[entry] for entry in entries]
        for group in sorted(groups, key=lambda group: group[0].record.started_us):
            record = group[0].record
            if record.source in TRAFFIC_SOURCES and record.kind in ("model", "http"):
                with suppress(Exception):  # A failure to understand an exchange never loses it.
                    group[:] = self._link(group[0], in_flight)
        return _link_breakpoint_versions([entry for group in groups for entry in group])

    def _link(self, entry: Entry, in_flight: Iterable[Record]) -> list[Entry]:
        record, content = entry
        observed_trace_id = None if record.inferred == "trace" else record.trace_id
        scope = record.source, observed_trace_id
        if dialect := chat_dialect(record):
            return self._link_turn(entry, dialect, scope)
        parent = self._open_calls.parent_of(entry, scope, in_flight)
        if parent:
            record = record._replace(
                trace_id=parent.trace_id,
                parent_id=parent.parent_id,
                inferred="parent" if record.trace_id else "trace",
                observed_parent_id=record.parent_id,
            )
        return [Entry(record, content)]

    def _link_turn(self, entry: Entry, dialect: Dialect, scope: Scope) -> list[Entry]:
        """The model call in its trace, after the tool calls whose results it brings."""
        record, content = entry
        pieces = through_newest(content)
        history = history_fingerprint(pieces)
        question = last_search_text(dialect, pieces)
        prompt = history, question
        tail = read_tail(dialect, pieces)
        previous = self._previous_turn(entry, dialect, tail, scope)
        if not record.trace_id:
            related = previous or self._failed_attempt(entry, prompt, scope)
            if related:
                trace_id = related.record.trace_id
            else:
                trace_id = _new_trace_id(record)
            record = record._replace(trace_id=trace_id, inferred="trace")
        tools = []
        if previous:
            tools = _finish_tool_calls(previous, record, dialect, tail)

        turn = LinkedTurn(record, scope, calls=())
        answer = None
        response_id = None
        if content.answer:
            turn.calls = [ToolCall(*call) for call in content.answer.calls]
            answer = AnswerInContext(history, question, content.answer.text, turn.calls)
            response_id = content.answer.response_id
        self._open_calls.add(turn)
        self._turns.add(turn, prompt, answer, response_id)
        return [*tools, Entry(record, content)]

    def _previous_turn(
        self, entry: Entry, dialect: Dialect, tail: Tail, scope: Scope
    ) -> LinkedTurn | None:
        moment = entry.record.started_us
        if dialect.keeps_history:
            response_id = previous_response_id(dialect, entry.content)
            if response_id:
                return self._turns.with_response_id(response_id, scope, moment)
        resent = None
        if tail.answer:
            history = history_fingerprint(tail.before)
            question = last_search_text(dialect, tail.before)
            resent = AnswerInContext.of(history, question, tail.answer)
        return self._turns.with_answer(resent, tail.results, scope, moment)

    def _failed_attempt(self, entry: Entry, prompt: PromptKey, scope: Scope) -> LinkedTurn | None:
        """The failed call that this one retries, if an SDK marked it as a retry."""
        if not _is_retry(entry.content):
            return None
        failed = self._turns.failed_with(prompt, scope, entry.record.started_us)
        if failed:
            failed.is_continued = True
        return failed


def _link_breakpoint_versions(entries: list[Entry]) -> list[Entry]:
    """Puts the version of an exchange that a breakpoint kept into that exchange's trace.

    The two end together, so both are among `entries`.
    """
    for index, (record, content) in enumerate(entries):
        if record.source != "breakpoint" or record.trace_id:
            continue
        trace_ids = (one.record.trace_id for one in entries if one.record.id == record.parent_id)
        trace_id = next(trace_ids, None)
        if trace_id:
            linked = record._replace(
                trace_id=trace_id, inferred="trace", observed_parent_id=record.parent_id
            )
            entries[index] = Entry(linked, content)
    return entries


def _finish_tool_calls(turn: LinkedTurn, call: Record, dialect: Dialect, tail: Tail) -> list[Entry]:
    """Notes that `call` continues `turn`, and returns entries for the turn's tool calls.

    They are returned only once: a retry or a replay sends results again, but runs no tool.
    """
    if call.outcome == "ok":
        turn.is_continued = True
    if not turn.calls or turn.answered_us is not None:
        return []
    turn.answered_us = call.started_us
    calls = as_resent(turn.calls, tail)
    return tool_steps(turn.record, calls, results_for(calls, dialect, tail), call.started_us)


def _is_retry(content: Content) -> bool:
    """Whether the request is a retry by OpenAI's or Anthropic's SDK, which count theirs."""
    headers = content.request.headers if content.request else ()
    return header(headers, "x-stainless-retry-count") not in ("", "0")


def _new_trace_id(record: Record) -> str:
    """A trace id made from the record's, so that a file imported twice gives one trace."""
    return hashlib.sha256(record.id.encode()).hexdigest()[:32]
