"""Reads the end of a model request's history, without parsing the rest of it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.records import Content, Piece, Record
from mellow.capture.linking.text_calls import results_in_text
from mellow.capture.request import EMPTY_VALUES
from mellow.dialects.conversation import Attachment, Message, Text, ToolCall, ToolResult
from mellow.dialects.dialect import Dialect
from mellow.dialects.registry import dialect_of

_MIN_PIECES_WITH_ANSWER = 4
"""The request's opening, a question, its answer and one more message."""
_MAX_TAIL_PIECES = 256
_TRAILING_KEY = re.compile(rb'"(\w+)"\s*:\s*\[?\s*$')
_SEPARATORS = b", \t\r\n"


class Tail(NamedTuple):
    """The end of a request's history."""

    before: Sequence[Piece]
    """The pieces that precede the answer."""
    answer: Message | None
    """The model's last answer, as the client sent it back."""
    results: Sequence[ToolResult]
    """The tool results that follow it."""
    said: Sequence[Message] = ()
    """The messages in the user's name that follow it."""
    prefill: str = ""
    """The text of a last message in the model's name."""

    @property
    def said_text(self) -> str:
        parts = (part for message in self.said for part in message.parts)
        return "\n".join([part.text for part in parts if isinstance(part, Text)])


def chat_dialect(record: Record) -> Dialect | None:
    """The dialect of a chat call. None for embeddings, which a tool may ask for like any data."""
    dialect = dialect_of(record)
    if dialect and dialect.is_chat:
        return dialect
    return None


def through_newest(content: Content) -> Sequence[Piece]:
    """The request's pieces, up to and including its newest message."""
    pieces = content.pieces
    for end in range(len(pieces), 0, -1):
        if pieces[end - 1] is content.newest:
            return pieces[:end]
    return ()


def in_conversation_order(dialect: Dialect, content: Content) -> Content:
    """The content with its history last, and then any newest messages that stand apart from it."""
    if not dialect.newest_keys:
        return content
    others: list[Piece] = []
    history: list[Piece] = []
    newest: list[Piece] = []
    key = None
    for piece in content.pieces:
        if not piece.is_message:
            key = key_before(piece)
        if key == dialect.history_key:
            history.append(piece)
        elif key not in dialect.newest_keys or not piece.is_message:
            others.append(piece)
        elif piece.data not in EMPTY_VALUES:
            newest.append(piece)
    pieces = [*others, *history, *newest]
    return replace(content, pieces=pieces, newest=pieces[-1] if pieces else None)


def key_before(piece: Piece) -> str | None:
    """The JSON key with which a piece ends. The pieces that follow are that key's value."""
    found = _TRAILING_KEY.search(piece.data[-64:])
    return found[1].decode() if found else None


def last_message_words(dialect: Dialect, pieces: Sequence[Piece]) -> str:
    """The words of the last message: its text, tool names, arguments and results."""
    if not pieces:
        return ""
    return dialect.message_words(pieces[-1].data)


def read_tail(dialect: Dialect, pieces: Sequence[Piece]) -> Tail:
    """Reads messages backwards from the end of the pieces, as far as the model's last answer."""
    if len(pieces) < _MIN_PIECES_WITH_ANSWER and not dialect.keeps_history:
        return Tail(pieces, None, ())
    answer_items: list[Message] = []
    results: list[ToolResult] = []
    said: list[Message] = []
    prefill = ""
    end = len(pieces)
    may_be_prefill = True
    while end and pieces[end - 1].is_message and len(pieces) - end < _MAX_TAIL_PIECES:
        message = message_in(dialect, pieces[end - 1])
        if message.role == "assistant":
            # At the very end it is the start of an answer, for the model to go on with.
            if not may_be_prefill:
                answer_items.append(message)  # In Responses, one answer is several items.
            elif end == len(pieces):
                prefill = message.text
        elif answer_items:
            break
        else:
            results[:0] = _results_in(message)
            if message.role == "user":
                said.insert(0, message)
            may_be_prefill = False
        end -= 1
    if not answer_items:
        return Tail(pieces[:end], None, results, said, prefill)
    parts = [part for message in reversed(answer_items) for part in message.parts]
    return Tail(pieces[:end], Message("assistant", parts), results, said, prefill)


def results_for(calls: Sequence[ToolCall], dialect: Dialect, tail: Tail) -> list[ToolResult]:
    """The results of an answer's calls.

    Some clients resend the calls one at a time, each followed by its result. Others send the
    results as the user's text.
    """
    if not tail.results and tail.said:
        return results_in_text(calls, tail.said_text)
    results = list(tail.results)
    missing = {call.id for call in calls if call.id} - {result.call_id for result in results}
    while missing and tail.answer and len(tail.answer.tool_calls) < len(calls):
        tail = read_tail(dialect, tail.before)
        found = [result for result in tail.results if result.call_id in missing]
        if not found:
            break
        results += found
        missing -= {result.call_id for result in found}
    return results


def as_resent(calls: Sequence[ToolCall], tail: Tail) -> Sequence[ToolCall]:
    """The calls, with the ids that the results use if the client made up its own."""
    resent = tail.answer.tool_calls if tail.answer else []
    if len(resent) != len(calls) or {call.id for call in calls} & {one.id for one in resent}:
        return calls
    return [replace(call, id=one.id) for call, one in zip(calls, resent, strict=True)]


def previous_response_id(dialect: Dialect, content: Content) -> str:
    """The id of the response before, where the provider keeps the history."""
    return jsontext.string(_setting(content, dialect.continuation_key))


def stored_conversation_id(dialect: Dialect, content: Content) -> str:
    """The id of the conversation that the provider stores for this request, if it names one."""
    named = _setting(content, dialect.conversation_key)
    return jsontext.string(named) or jsontext.string(jsontext.mapping(named).get("id"))


def settings_mention(content: Content, *texts: bytes) -> bool:
    """Whether a request has any of the texts outside its messages. This needs no parsing."""
    settings = [piece.data for piece in content.pieces if not piece.is_message]
    if not settings and content.request:
        settings = [content.request.body]
    return any(text in data for data in settings for text in texts)


def _setting(content: Content, key: str | None) -> object:
    """A field at the top of a request. The body is parsed only if it seems to have one."""
    if key is None or not content.request or not settings_mention(content, f'"{key}"'.encode()):
        return None
    return jsontext.mapping(jsontext.parse(content.request.body)).get(key)


def _results_in(message: Message) -> list[ToolResult]:
    """A message's tool results. One that is only an image or a file reads as its label."""
    results = []
    for part, following in pairwise([*message.parts, None]):
        if isinstance(part, ToolResult):
            if isinstance(following, Attachment) and not part.text:
                part = replace(part, text=f"[{following.label}]")
            results.append(part)
    return results


def message_in(dialect: Dialect, piece: Piece) -> Message:
    return dialect.read_message(jsontext.parse(piece.data.lstrip(_SEPARATORS)))
