"""Compares two records: their requests, their responses and the models' answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mellow.analysis.diff.alignment import Effort, differing_stretches, pairs
from mellow.analysis.diff.changes import ABSENT, Change
from mellow.analysis.diff.documents import read_document
from mellow.analysis.diff.noise import response_noise
from mellow.analysis.diff.payloads import body_changes, header_changes, size_change, url_changes
from mellow.analysis.diff.prompts import Prompt, prompt_changes
from mellow.analysis.diff.values import ValueDiff
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Payload, Record, header
from mellow.dialects.conversation import Attachment, Message, Reply, ToolCall, Usage
from mellow.dialects.dialect import Dialect
from mellow.dialects.framing import framer_for
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_for

NO_REPLY = Reply(
    Message("assistant", ()), Usage(), model=None, finish_reason=None, error=None, complete=False
)
"""Stands in for the reply of a call that got no response."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """What differs between two records."""

    before: Record
    after: Record
    response: Sequence[Change]
    request: Sequence[Change]
    caveats: Sequence[str]
    """What could not be compared, as sentences."""

    @property
    def is_same_response(self) -> bool:
        """Whether the responses differ only in noise. Timing, tokens and cost do not count."""
        return not self.caveats and all(change.noise for change in self.response)

    @property
    def is_same(self) -> bool:
        return self.is_same_response and all(change.noise for change in self.request)

    def as_json(self) -> Json:
        return {
            "before": self.before.as_json(),
            "after": self.after.as_json(),
            "same": self.is_same,
            "caveats": list(self.caveats),
            "response": [change.as_json() for change in self.response],
            "request": [change.as_json() for change in self.request],
        }


def compare(before: Entry, after: Entry) -> Comparison:
    """Compares two records of any kind."""
    old = before.record
    new = after.record
    response = list(_field_changes(old, new, "status", "outcome"))
    request = list(_field_changes(old, new, "kind", "method"))
    if not old.withheld and not new.withheld:
        response += _response_changes(before, after, Effort())
        request += _request_changes(before, after, Effort())
    caveats = [*caveats_of(before, "first"), *caveats_of(after, "second")]
    return Comparison(old, new, response, request, caveats)


def caveats_of(entry: Entry, ordinal: str) -> Iterator[str]:
    """Sentences on why the entry cannot be compared whole. They call it by `ordinal`."""
    record, content = entry
    if record.withheld:
        yield f"The {ordinal} record's content was withheld, so it cannot be compared."
    elif record.outcome is None:
        yield f"The {ordinal} record is still running."
    for side, payload in (("request", content.request), ("response", content.response)):
        if payload and payload.gap:
            yield f"The {ordinal} {side} is not whole: {payload.gap}."


def _field_changes(before: Record, after: Record, *names: str) -> Iterator[Change]:
    for name in names:
        old = getattr(before, name)
        new = getattr(after, name)
        if old != new:
            yield Change("record", name, (), old or ABSENT, new or ABSENT)


def _request_changes(before: Entry, after: Entry, effort: Effort) -> Iterator[Change]:
    old = before.content.request or Payload()
    new = after.content.request or Payload()
    if not before.record.method and not after.record.method:
        yield from _field_changes(before.record, after.record, "tool", "agent", "model")
        if not old.body and not new.body:
            yield from _field_changes(before.record, after.record, "summary")
    yield from url_changes(before.record.url or "", after.record.url or "", effort)
    for change in header_changes(old.headers, new.headers):
        # A replay leaves Host to the URL, so only two that disagree say anything.
        if (
            change.subject == "host"
            and change.before in (ABSENT, before.record.host)
            and change.after in (ABSENT, after.record.host)
        ):
            change = change._replace(noise="transport detail")
        yield change
    if old.body == new.body:
        return
    old_prompt = Prompt.of(before)
    new_prompt = Prompt.of(after)
    if not old_prompt or not new_prompt:
        yield from body_changes(old, new, effort)
        return
    changes = list(prompt_changes(old_prompt, new_prompt, effort))
    yield from changes
    if not changes and old_prompt.dialect is new_prompt.dialect:
        yield from body_changes(old, new, effort)


def _response_changes(before: Entry, after: Entry, effort: Effort) -> Iterator[Change]:
    old = before.content.response
    new = after.content.response
    old_reply = reply_of(before) if old else NO_REPLY
    new_reply = reply_of(after) if new else NO_REPLY
    is_answer = _is_answer(old_reply) or _is_answer(new_reply)
    old_error = _error(before, shows_body=not is_answer)
    new_error = _error(after, shows_body=not is_answer)
    yield from ValueDiff(effort, "record", "error").changes(old_error, new_error)
    if old and new:
        yield from header_changes(old.headers, new.headers)
    if not is_answer or not old_reply or not new_reply:
        yield from _body_changes_with_noise(old or Payload(), new or Payload(), effort)
        return
    answer_changes = list(reply_changes(old_reply, new_reply, effort))
    yield from answer_changes
    if old and new and old.body != new.body:
        dialect = _shared_dialect(before.record, after.record)
        if old_reply.has_other_answers or new_reply.has_other_answers:
            yield from _body_changes_with_noise(old, new, effort)
        elif _is_stream(old) or _is_stream(new) or dialect is None:
            yield size_change("raw body", old, new)._replace(noise="encoding")
        elif old_reply.message.parts and new_reply.message.parts:
            changes = _body_changes_with_noise(old, new, effort)
            yield from _changes_outside_answer(dialect, changes, bool(answer_changes))


def _is_answer(reply: Reply | None) -> bool:
    """Whether the reply holds an answer. That of embeddings only counts the vectors."""
    return reply is not None and any(not isinstance(p, Attachment) for p in reply.message.parts)


def _error(entry: Entry, *, shows_body: bool) -> object:
    """The record's error, unless it only quotes a body that the diff shows anyway."""
    record = entry.record
    response = entry.content.response
    quotes_body = response and response.body and (record.status or 400) >= 400
    if not record.error or (shows_body and quotes_body):
        return ABSENT
    return record.error


def _body_changes_with_noise(before: Payload, after: Payload, effort: Effort) -> Iterator[Change]:
    for change in body_changes(before, after, effort):
        noise = response_noise(change)
        yield change._replace(noise=noise) if noise else change


def _changes_outside_answer(
    dialect: Dialect, changes: Iterator[Change], answer_differs: bool
) -> Iterator[Change]:
    """The changes in two bodies that comparing the answers has not shown.

    If the answers read the same, any other change, such as a citation, counts.
    """
    answer_keys = ("text", dialect.content_key, *dialect.argument_keys)
    for change in changes:
        path = change.path
        name = change.path[-1] if change.path else None
        if answer_differs and any(step in answer_keys for step in path[1:-1]):
            continue
        if any(step in dialect.usage_keys for step in path[:2]):
            yield change._replace(noise="usage count")
        elif name in dialect.id_keys:
            yield change._replace(noise="id")
        elif name in dialect.signature_keys:
            yield change._replace(noise="fingerprint")
        elif change.noise or not answer_differs:
            yield change


def _is_stream(payload: Payload) -> bool:
    is_array = payload.body.startswith(b"[")
    return is_array or framer_for(header(payload.headers, "content-type"), payload.body) is not None


def _shared_dialect(before: Record, after: Record) -> Dialect | None:
    """The dialect of both responses. A call that was only reported has none of its own."""
    dialect = dialect_for(before.method, before.url)
    if dialect is dialect_for(after.method, after.url):
        return dialect
    return None


def reply_changes(before: Reply, after: Reply, effort: Effort) -> Iterator[Change]:
    """Compares two models' answers, whatever their dialects."""
    old = before.message
    new = after.message
    if old.parts and new.parts:
        yield from _envelope_changes(before, after)
    yield from ValueDiff(effort, "reasoning", "reasoning").changes(old.reasoning, new.reasoning)
    yield from ValueDiff(effort, "text", "answer").changes(old.text, new.text)
    yield from _call_changes(_calls(old), _calls(new), effort)
    attached = ValueDiff(effort, "attachment", "attachments")
    yield from attached.changes(_attachments(old), _attachments(new))


def _envelope_changes(before: Reply, after: Reply) -> Iterator[Change]:
    if before.model and after.model and before.model != after.model:
        yield Change("record", "answered by", (), before.model, after.model)
    if before.common_reason != after.common_reason:
        old = before.finish_reason or "unknown"
        new = after.finish_reason or "unknown"
        yield Change("record", "finish reason", (), old, new)


def _call_changes(
    before: Sequence[ToolCall], after: Sequence[ToolCall], effort: Effort
) -> Iterator[Change]:
    old = list(map(_call_value, before))
    new = list(map(_call_value, after))
    for stretch in differing_stretches(old, new, effort):
        for i, j in pairs(stretch, lambda i, j: before[i].name == after[j].name):
            if i is not None and j is not None:
                diff = ValueDiff(effort, "tool_call", f"{after[j].name}()")
                yield from diff.changes(old[i]["arguments"], new[j]["arguments"])
            elif i is not None:
                yield Change("tool_call", "", (), str(before[i]), ABSENT)
            elif j is not None:
                yield Change("tool_call", "", (), ABSENT, str(after[j]))


def _call_value(call: ToolCall) -> Json:
    """The call as JSON. Arguments that cannot be parsed stay text."""
    if call.parsed_arguments() == {}:
        return {"name": call.name, "arguments": {}}
    arguments = read_document(call.arguments)
    return {"name": call.name, "arguments": call.arguments if arguments is None else arguments}


def _calls(message: Message) -> list[ToolCall]:
    return [part for part in message.parts if isinstance(part, ToolCall)]


def _attachments(message: Message) -> list[Json]:
    return [part.block for part in message.parts if isinstance(part, Attachment)]
