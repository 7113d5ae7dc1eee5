"""What differs in what came back."""

from collections.abc import Iterator

from mellow.comparison.alignment import Effort
from mellow.comparison.changes import ABSENT, Change
from mellow.comparison.noise import response_noise
from mellow.comparison.payloads import body_changes, header_changes, size_change
from mellow.comparison.replies import reply_changes
from mellow.comparison.values import ValueDiff
from mellow.dialects.conversation import Attachment, Message, Reply, Usage
from mellow.dialects.framing import framer_for
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_for
from mellow.records import Entry, Payload, Record, header

SILENCE = Reply(Message("assistant", ()), Usage(), None, None, None, complete=False)
# These repeat, in a dialect's own words, what the record says of tokens and timing.
_MEASURES = ("usage", "timings", "prompt_eval_count", "eval_count", "x_groq", "usageMetadata")
_WRITTEN_BY_THE_MODEL = ("content", "text", "arguments", "args", "input")
_SEALS = ("signature", "thoughtSignature", "encrypted_content")


def response_changes(before: Entry, after: Entry, effort: Effort) -> Iterator[Change]:
    old, new = before.content.response, after.content.response
    old_reply, new_reply = (reply_of(e) if e.content.response else SILENCE for e in (before, after))
    is_answer = _says_something(old_reply) or _says_something(new_reply)
    errors = [_error(entry, shows_body=not is_answer) for entry in (before, after)]
    yield from ValueDiff(effort, "record", "error").changes(errors[0], errors[1])
    if old and new:
        yield from header_changes(old.headers, new.headers)
    if not is_answer or not old_reply or not new_reply:
        yield from _folded_body_changes(old or Payload(), new or Payload(), effort)
        return
    said = list(reply_changes(old_reply, new_reply, effort))
    yield from said
    if old and new and old.body != new.body:
        if old_reply.has_other_answers or new_reply.has_other_answers:
            yield from _folded_body_changes(old, new, effort)
        elif _is_stream(old) or _is_stream(new) or not _speak_alike(before.record, after.record):
            yield size_change("raw body", old, new)._replace(noise="encoding")
        elif old_reply.message.parts and new_reply.message.parts:
            yield from _beside_the_answer(_folded_body_changes(old, new, effort), bool(said))


def _says_something(reply: Reply | None) -> bool:
    """Embeddings do not: their reply only counts the vectors."""
    return reply is not None and any(not isinstance(p, Attachment) for p in reply.message.parts)


def _error(entry: Entry, *, shows_body: bool) -> object:
    record, response = entry.record, entry.content.response
    quotes_body = response and response.body and (record.status or 400) >= 400
    return ABSENT if not record.error or (shows_body and quotes_body) else record.error


def _folded_body_changes(before: Payload, after: Payload, effort: Effort) -> Iterator[Change]:
    for change in body_changes(before, after, effort):
        noise = response_noise(change)
        yield change._replace(noise=noise) if noise else change


def _beside_the_answer(changes: Iterator[Change], answer_differs: bool) -> Iterator[Change]:
    """If the answers read the same, anything else that differs, such as a citation, is news."""
    for change in changes:
        path, name = change.path, change.path[-1] if change.path else None
        if answer_differs and any(step in _WRITTEN_BY_THE_MODEL for step in path[1:-1]):
            continue
        if path and path[0] in _MEASURES:
            yield change._replace(noise="usage count")
        elif name in ("id", "call_id"):
            yield change._replace(noise="id")
        elif name in _SEALS:
            yield change._replace(noise="fingerprint")
        elif change.noise or not answer_differs:
            yield change


def _is_stream(payload: Payload) -> bool:
    is_array = payload.body.startswith(b"[")
    return is_array or framer_for(header(payload.headers, "content-type"), payload.body) is not None


def _speak_alike(before: Record, after: Record) -> bool:
    """A call that was only reported has no response of the provider's own."""
    dialect = dialect_for(before.method, before.url)
    return dialect is not None and dialect is dialect_for(after.method, after.url)
