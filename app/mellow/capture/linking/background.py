"""Joins a call that runs in the background with the later request that fetches its answer.

Both stay plain requests. The model call is a third record, which is inferred from the two.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from mellow.base.addresses import target_of
from mellow.base.records import Entry, Outcome, Record
from mellow.base.text import one_line
from mellow.capture.linking.history import settings_mention
from mellow.capture.linking.tool_steps import end_of
from mellow.capture.response import answer_of, reply_fields, searchable_text
from mellow.dialects.reading import reply_of

T = TypeVar("T")

_MAX_WAITING = 256


def background_call_id(start: Record) -> str:
    """The id of the model call that a request with the role `background` started."""
    digest = hashlib.sha256(f"{start.id} background".encode()).hexdigest()
    return f"b{digest[:15]}"


def unread_traffic(records: Sequence[Record]) -> list[Record]:
    """The requests that seem to have put a model to work, and whose answer was never read."""
    ids = {record.id for record in records}
    return [
        record
        for record in records
        if record.role == "unread"
        or (record.role == "background" and background_call_id(record) not in ids)
    ]


def goes_on_in_background(entry: Entry) -> bool:
    """Whether a model call's exchange ended while the provider was still at work on it."""
    record, content = entry
    if record.outcome == "failed" or not content.request or not content.answer:
        return False
    if not settings_mention(content, b'"background"'):
        return False
    reply = reply_of(entry)
    return bool(reply and reply.id and reply.is_in_background)


class Waiting(NamedTuple, Generic[T]):
    """A call whose answer has not been fetched yet."""

    call: Entry
    start: Record
    """The request that started it, as it is in the log."""
    links: T
    """What the linker worked out from its request."""


class BackgroundCalls(Generic[T]):
    """The calls that wait for their answer, by their source and their response's id."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, str | None], Waiting[T]] = {}

    def add(self, call: Entry, links: T) -> Entry:
        """Keeps a call, and returns it as the plain request that only started it."""
        record, content = call
        title = f"{record.method} {target_of(record.url or '')}"
        start = record._replace(
            kind="http",
            role="background",
            summary=one_line(f"{title}: {record.model} runs in the background"),
            model=None,
            tool=None,
            finish_reason=None,
            input_tokens=None,
            output_tokens=None,
            cost=None,
            question=None,
            conversation_id=None,
        )
        if len(self._waiting) >= _MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]
        self._waiting[_key_of(call)] = Waiting(call, start, links)
        return Entry(start, replace(content, answer=None, bill=None))

    def polled_by(self, record: Record) -> Waiting[T] | None:
        """The call that this request asks about, or cancels."""
        if not self._waiting:
            return None
        address = (record.url or "").partition("?")[0].removesuffix("/cancel")
        return self._waiting.get((record.source, address.rpartition("/")[2]))

    def finished_by(self, waiting: Waiting[T], poll: Entry) -> Entry | None:
        """The whole model call, if this poll brought its end. It is returned only once."""
        call = waiting.call
        content = replace(call.content, response=poll.content.response)
        reply = reply_of(Entry(call.record, content))
        if poll.record.status != 200 or not reply or not reply.id or reply.is_in_background:
            return None
        del self._waiting[_key_of(call)]
        record = call.record._replace(
            id=background_call_id(call.record),
            inferred="record",
            observed_parent_id=None,
            outcome="ok",
            error=None,
            duration_us=max(0, end_of(poll.record) - call.record.started_us),
        )
        if reply.error:
            record = record._replace(outcome="failed", error=one_line(reply.error, 1000))
        elif reply.cut_off_by:
            is_cancelled = reply.finish_reason == "cancelled"
            outcome: Outcome = "cancelled" if is_cancelled else "truncated"
            record = record._replace(outcome=outcome, error=reply.cut_off_by)
        record = record._replace(**reply_fields(record, record.summary, reply, reply.message, None))
        content = replace(
            content,
            event_times_ms=poll.content.event_times_ms,
            output=searchable_text(reply.message),
            answer=answer_of(reply.message, reply.id),
            bill=reply.bill,
        )
        return Entry(record, content)


def _key_of(call: Entry) -> tuple[str, str | None]:
    answer = call.content.answer
    return call.record.source, answer.response_id if answer else None
