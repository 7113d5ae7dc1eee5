"""The end of a model request's history, read without parsing the rest of it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.records import Content, Piece, Record
from mellow.dialects.conversation import Attachment, Message, ToolCall, ToolResult
from mellow.dialects.dialect import Dialect
from mellow.dialects.registry import dialect_of
from mellow.dialects.search_text import message_prose

_FEWEST_PIECES = 4
"""The request's opening, a question, its answer and one more message."""
_LONGEST_TAIL = 256
_SEPARATORS = b", \t\r\n"


class Tail(NamedTuple):
    before: Sequence[Piece]
    answer: Message | None
    """The model's last answer, as the client sent it back."""
    results: Sequence[ToolResult]


def chat_dialect(record: Record) -> Dialect | None:
    """None for embeddings too: a tool may ask for them, as for anything else."""
    dialect = dialect_of(record)
    return dialect if dialect and dialect.is_chat else None


def through_newest(content: Content) -> Sequence[Piece]:
    pieces = content.pieces
    for end in range(len(pieces), 0, -1):
        if pieces[end - 1] is content.newest:
            return pieces[:end]
    return ()


def history_fingerprint(pieces: Sequence[Piece]) -> int:
    """A hash of the messages among the pieces. It holds only within this process."""
    return hash(tuple([piece.digest for piece in pieces if piece.is_message]))


def last_message_text(pieces: Sequence[Piece]) -> str:
    return message_prose(pieces[-1].data) if pieces else ""


def read_tail(dialect: Dialect, pieces: Sequence[Piece]) -> Tail:
    if len(pieces) < _FEWEST_PIECES and not dialect.keeps_history:
        return Tail(pieces, None, ())
    said: list[Message] = []
    results: list[ToolResult] = []
    end, may_be_prefill = len(pieces), True
    while end and pieces[end - 1].is_message and len(pieces) - end < _LONGEST_TAIL:
        message = _message(dialect, pieces[end - 1])
        if message.role == "assistant":
            # In Responses, one answer is several items.
            said += [] if may_be_prefill else [message]
        elif said:
            break
        else:
            results[:0], may_be_prefill = _results_in(message), False
        end -= 1
    parts = [part for message in reversed(said) for part in message.parts]
    return Tail(pieces[:end], Message("assistant", parts) if said else None, results)


def results_for(calls: Sequence[ToolCall], dialect: Dialect, tail: Tail) -> list[ToolResult]:
    """Some clients resend an answer's calls one at a time, each followed by its result."""
    results = list(tail.results)
    missing = {call.id for call in calls if call.id} - {result.call_id for result in results}
    while missing and tail.answer and len(tail.answer.tool_calls) < len(calls):
        tail = read_tail(dialect, tail.before)
        if not (found := [result for result in tail.results if result.call_id in missing]):
            break
        results += found
        missing -= {result.call_id for result in found}
    return results


def as_resent(calls: Sequence[ToolCall], tail: Tail) -> Sequence[ToolCall]:
    """With the ids that the results use, if the client made up its own."""
    resent = tail.answer.tool_calls if tail.answer else []
    if len(resent) != len(calls) or {call.id for call in calls} & {one.id for one in resent}:
        return calls
    return [replace(call, id=one.id) for call, one in zip(calls, resent, strict=True)]


def response_continued(dialect: Dialect, content: Content) -> str:
    """The id of the response before, where the provider keeps the history."""
    body = content.request.body if content.request else b""
    key = dialect.continuation_key
    if key is None or key.encode() not in body:
        return ""
    return jsontext.string(jsontext.mapping(jsontext.parse(body)).get(key))


def _results_in(message: Message) -> list[ToolResult]:
    """A result that is only an image or a file reads as its placeholder."""
    return [
        replace(part, text=f"[{after.label}]")
        if isinstance(after, Attachment) and not part.text
        else part
        for part, after in pairwise([*message.parts, None])
        if isinstance(part, ToolResult)
    ]


def _message(dialect: Dialect, piece: Piece) -> Message:
    return dialect.read_message(jsontext.parse(piece.data.lstrip(_SEPARATORS)))
