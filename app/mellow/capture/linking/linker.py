"""Gives finished exchanges their inferred links, and adds the tool calls between them."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from mellow.base.records import SIDE_ROLES, TRAFFIC_SOURCES, Entry, Record, header
from mellow.base.text import as_text, one_line, well_formed
from mellow.capture.linking.background import BackgroundCalls, Waiting, goes_on_in_background
from mellow.capture.linking.continuation import AnswerInContext
from mellow.capture.linking.conversations import Conversations, Place, is_another_agent
from mellow.capture.linking.history import (
    as_resent,
    chat_dialect,
    last_message_words,
    previous_response_id,
    results_for,
    settings_mention,
)
from mellow.capture.linking.mcp_over_http import read_as_mcp
from mellow.capture.linking.model_request import ModelRequest, scope_of
from mellow.capture.linking.socket_turns import (
    continued_response_id,
    opens_model_socket,
    with_warm_up_marked,
)
from mellow.capture.linking.text_calls import calls_in_text, results_in_text, starts_as_result
from mellow.capture.linking.tool_requests import OpenCalls
from mellow.capture.linking.tool_steps import tool_steps
from mellow.capture.linking.turns import LinkedTurn, RecentTurns
from mellow.capture.programs import users_words
from mellow.dialects.conversation import ToolCall, ToolResult
from mellow.dialects.dialect import Dialect

_KEPT_RESULT_BYTES = 600
_MAX_BEGUN = 1000


class _Begun(NamedTuple):
    """A model call whose request has been linked."""

    request: ModelRequest
    previous: LinkedTurn | None
    place: Place


class Linker:
    """Infers traces, conversations and tool calls from the exchanges that it is shown.

    It reads only masked entries, keeps a bounded memory, and does no input or output. A record
    keeps the trace, role and agent that it comes with, and a sub-agent's its parent too.
    """

    def __init__(self) -> None:
        self._turns = RecentTurns()
        self._open_calls = OpenCalls()
        self._conversations = Conversations()
        self._begun: dict[str, _Begun] = {}
        self._background = BackgroundCalls[_Begun]()

    def linked(self, entries: Sequence[Entry], in_flight: Iterable[Record] = ()) -> list[Entry]:
        """The entries with their links. Each tool call precedes the call that sent its result."""
        groups = [[entry] for entry in entries]
        for group in sorted(groups, key=lambda group: group[0].record.started_us):
            record = group[0].record
            if record.source in TRAFFIC_SOURCES and record.kind in ("model", "http"):
                with suppress(Exception):  # A failure to understand an exchange never loses it.
                    group[:] = self._link(group[0], in_flight)
        return _link_breakpoint_versions([entry for group in groups for entry in group])

    def linked_in_flight(self, entry: Entry, shown: Record) -> tuple[Record, list[Entry]]:
        """Links a model call by its request alone, before `linked` gets all of it.

        Returns `shown` with the links, and the tool calls whose results the request brings.
        """
        record = entry.record
        dialect = chat_dialect(record)
        is_new = record.id not in self._begun and len(self._begun) < _MAX_BEGUN
        if dialect and is_new and record.source in TRAFFIC_SOURCES:
            with suppress(Exception):
                request = ModelRequest(entry, dialect)
                previous, written = self._previous_turn(request)
                # Otherwise the call that it continues may still be in flight too.
                if previous or not (request.tail.answer or request.tail.results):
                    begun, tools = self._begin(request, previous, written)
                    self._begun[record.id] = begun
                    return _with_links(shown, begun.place), tools
        return shown, []

    def _link(self, entry: Entry, in_flight: Iterable[Record]) -> list[Entry]:
        record, content = entry
        if dialect := chat_dialect(record):
            return self._link_turn(entry, dialect)
        if waiting := self._background.polled_by(record):
            return self._link_poll(entry, waiting)
        if opens_model_socket(record):
            return [entry]
        parent = self._open_calls.parent_of(entry, scope_of(entry), in_flight)
        if parent:
            record = record._replace(
                trace_id=parent.trace_id,
                parent_id=parent.parent_id,
                agent=record.agent or parent.agent,
                inferred="parent" if record.trace_id else "trace",
                observed_parent_id=record.parent_id,
            )
        return [read_as_mcp(Entry(record, content))]

    def _link_turn(self, entry: Entry, dialect: Dialect) -> list[Entry]:
        """The model call in its trace, after the tool calls whose results it brings."""
        record, content = entry
        tools: list[Entry] = []
        begun = self._begun.pop(record.id, None)
        if begun is None:
            request = ModelRequest(entry, dialect)
            begun, tools = self._begin(request, *self._previous_turn(request))
        linked = Entry(_with_links(record, begun.place), content)
        if goes_on_in_background(entry):
            return [*tools, self._background.add(linked, begun)]
        self._remember(linked, begun)
        return [*tools, with_warm_up_marked(linked)]

    def _link_poll(self, entry: Entry, waiting: Waiting[_Begun]) -> list[Entry]:
        """A request for a background call's answer, and then that call if it has ended."""
        record, content = entry
        start = waiting.start
        if record.trace_id in (None, start.trace_id):
            record = record._replace(
                trace_id=start.trace_id,
                parent_id=start.id,
                agent=record.agent or start.agent,
                inferred="parent" if record.trace_id else "trace",
                observed_parent_id=record.parent_id,
            )
        call = self._background.finished_by(waiting, entry)
        if call is None:
            return [Entry(record, content)]
        self._remember(call, waiting.links)
        return [Entry(record, content), call]

    def _remember(self, entry: Entry, begun: _Begun) -> None:
        """Notes a model call that has ended, for the requests that may follow from it."""
        record, content = entry
        request, previous, place = begun
        if previous and record.outcome == "ok" and place.role not in SIDE_ROLES:
            previous.is_continued = True

        turn = LinkedTurn(record, request.scope, place.conversation, request.setup, request.length)
        answer = None
        response_id = None
        if content.answer:
            text, given_calls, response_id = content.answer
            calls = [ToolCall(*call) for call in given_calls]
            session = _session_of(request)
            answer = AnswerInContext(request.history, request.question, text, calls, session)
            turn.calls = calls or calls_in_text(text)
        if turn.calls:
            turn.user_agent = header(request.headers, "user-agent")
            turn.is_structured_output = not previous and _forces_its_only_tool(request)
        self._open_calls.add(turn)
        self._turns.add(turn, request, answer, response_id)
        self._conversations.add(turn, request, answer.text if answer else "")

    def _begin(
        self, request: ModelRequest, previous: LinkedTurn | None, written: str
    ) -> tuple[_Begun, list[Entry]]:
        """Places a request, and makes entries for the tool calls whose results it brings.

        `written` is a result that the request added to the end of a message.
        """
        if failed := self._failed_attempt(request, previous):
            role = failed.record.role
            if role not in (*SIDE_ROLES, "compaction"):
                role = None  # The first attempt has the mark.
            return _Begun(request, previous, Place(failed.conversation, role)), []
        calls: Sequence[ToolCall] = ()
        results: Sequence[ToolResult] = ()
        if previous:
            calls, results = _calls_and_results(previous, request, written)
        is_written = bool(results) and not request.tail.results
        is_copy = previous and is_another_agent(request, previous)
        tools = []
        # A retry or a replay sends results again, but runs no tool.
        if previous and calls and previous.answered_us is None and not is_copy:
            tools = self._finish_tool_calls(previous, calls, results, request.started_us)
        place = self._conversations.place(
            request, previous, self._open_calls.turns_with_calls, has_written_results=is_written
        )
        if place.conversation.trace_id is None:
            place.conversation.trace_id = _new_trace_id(request)
        return _Begun(request, None if place.is_branch else previous, place), tools

    def _finish_tool_calls(
        self,
        turn: LinkedTurn,
        calls: Sequence[ToolCall],
        results: Sequence[ToolResult],
        answered_us: int,
    ) -> list[Entry]:
        turn.calls = turn.calls or calls
        turn.answered_us = answered_us
        steps = tool_steps(turn.record, calls, results, answered_us)
        bodies = [step.content.response.body if step.content.response else b"" for step in steps]
        turn.results = [as_text(body[:_KEPT_RESULT_BYTES]) for body in bodies]
        self._conversations.sub_agents.place_by_results(turn)
        for index, conversation_id in turn.started.items():
            record, content = steps[index]
            steps[index] = Entry(record._replace(conversation_id=conversation_id), content)
        return steps

    def _previous_turn(self, request: ModelRequest) -> tuple[LinkedTurn | None, str]:
        """The turn that a request continues, and a result that it added to the end of a message."""
        dialect = request.dialect
        tail = request.tail
        if dialect.keeps_history:
            response_id = continued_response_id(request.entry.content)
            if not response_id:
                response_id = previous_response_id(dialect, request.entry.content)
            if response_id:
                turn = self._turns.with_response_id(response_id, request.scope, request.started_us)
                return turn, ""
            if request.stored_conversation_id:
                return self._turns.last_in_stored_conversation(request), ""
        turn, written = self._turns.with_longer_prompt(request)
        if turn:
            return turn, written
        resent = None
        if tail.answer:
            question = last_message_words(dialect, tail.before)
            history = request.history_before_answer
            resent = AnswerInContext.of(history, question, tail.answer, _session_of(request))
        return self._turns.with_answer(resent, tail.results, request), ""

    def _failed_attempt(
        self, request: ModelRequest, previous: LinkedTurn | None
    ) -> LinkedTurn | None:
        """The failed call that this one retries. Between strangers, only an SDK's mark says so."""
        if not (previous or _session_of(request) or _is_retry(request)):
            return None
        failed = self._turns.failed_with(request)
        if not failed or failed.is_continued or failed.conversation.sender != request.sender:
            return None
        if previous and failed.conversation.trace_id != previous.conversation.trace_id:
            return None
        failed.is_continued = True
        return failed


def _with_links(record: Record, place: Place) -> Record:
    """A model call's record at its place."""
    conversation = place.conversation
    inferred = record.inferred
    parent_id = record.parent_id
    observed_parent_id = record.observed_parent_id
    if not inferred:
        # A sub-agent's place was worked out within one trace, and holds only there.
        is_in_trace = record.trace_id in (None, conversation.trace_id)
        if conversation.parent_id and is_in_trace:
            parent_id = conversation.parent_id
            inferred = "parent"
        if not record.trace_id:
            inferred = "trace"
        if inferred:
            observed_parent_id = record.parent_id
    question = record.question
    if question and place.role == "user-turn" and not users_words([question]):
        question = well_formed(one_line(conversation.task))  # It followed a program's note.
    return record._replace(
        question=question,
        trace_id=record.trace_id or conversation.trace_id,
        parent_id=parent_id,
        inferred=inferred,
        observed_parent_id=observed_parent_id,
        agent=record.agent or conversation.agent,
        role=record.role or place.role,
        conversation_id=conversation.id,
    )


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


def _calls_and_results(
    turn: LinkedTurn, request: ModelRequest, written: str
) -> tuple[Sequence[ToolCall], Sequence[ToolResult]]:
    """The turn's tool calls, and their results in a request that continues it."""
    tail = request.tail
    calls = turn.calls
    if written:
        return calls, results_in_text(calls, written)
    if not calls and tail.answer and starts_as_result(tail.said_text):
        calls = calls_in_text(tail.answer.text, has_result=True)
    if not calls:
        return (), ()
    calls = as_resent(calls, tail)
    results = results_for(calls, request.dialect, tail)
    if not results and not turn.record.tool:
        # What looked like a call in the text was not run.
        turn.answered_us = turn.answered_us or request.started_us
        return (), ()
    return calls, results


def _forces_its_only_tool(request: ModelRequest) -> bool:
    if not settings_mention(request.entry.content, b"tool_choice", b"toolC"):
        return False
    document = request.document()
    return request.dialect.forces_tool_call(document) and (
        len(request.dialect.read_request(document).tools) == 1
    )


def _session_of(request: ModelRequest) -> str | None:
    return request.scope[1] or request.sender.session or None


def _is_retry(request: ModelRequest) -> bool:
    """Whether the request is a retry by OpenAI's or Anthropic's SDK, which count theirs."""
    return header(request.headers, "x-stainless-retry-count") not in ("", "0")


def _new_trace_id(request: ModelRequest) -> str:
    """A trace id made from the session or the record, so that a second import gives the same."""
    record = request.entry.record
    seed = record.id
    if request.sender.session:
        seed = f"{record.source} {request.sender.session}"
    return hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:32]
