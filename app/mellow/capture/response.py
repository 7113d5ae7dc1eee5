"""The masked copy of a response: its body as it arrives, the model's reply, and how it ended."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from mellow.base import jsontext
from mellow.base.records import Headers, ModelAnswer, Outcome, Payload, Record, header
from mellow.base.text import as_text, one_line, well_formed
from mellow.capture.bodies import BodyCopy
from mellow.capture.http.rules import without_status
from mellow.capture.masking import ByModel, Masker, holds, mask_fragments, remember_cut_secrets
from mellow.capture.worker import LARGE_BODY
from mellow.dialects.aws_events import rewritten
from mellow.dialects.conversation import Message, Reasoning, Reply, Text, ToolCall
from mellow.dialects.dialect import Dialect
from mellow.dialects.errors import failure_message
from mellow.dialects.framing import Framer, framer_for
from mellow.dialects.reading import ReplyReader
from mellow.dialects.search_text import plain

Ending = Literal["closed", "broken", "cancelled", "denied"]

ENDED_EARLY = "the exchange ended before the body did"

_EMPTY_MESSAGE = Message("assistant", ())
_QUOTED_BYTES = 64 * 1024
_LONGEST_CUT_STREAM = 128 * 2**10
"""Masking a stream event by event takes ten times as long as masking its bytes."""


class ResponseCopy:
    """Collects a response as it arrives, and reads a model's reply from it.

    Only `masked` can raise. A body that breaks the dialect's reader is still kept as bytes.
    """

    def __init__(self, dialect: Dialect | None, *, is_from_provider: bool) -> None:
        self.status: int | None = None
        self.reply: Reply | None = None
        self._dialect = dialect
        self._is_from_provider = is_from_provider
        self.headers: Headers = ()
        self._copy = BodyCopy("")
        self._reader: ReplyReader | None = None
        self._framer: Framer | None = None
        self._is_stream = False
        self._gap: str | None = None
        self._bytes_since_event = 0
        self._unread: list[bytes] = []
        """The rest of a stream, once one of its events is too large to parse in passing."""
        self.last_events = 0
        """How many events were in that rest."""

    @property
    def is_large(self) -> bool:
        """Whether closing and masking it would stall the event loop."""
        if self._is_stream and not self.is_answered:
            return self._copy.size > _LONGEST_CUT_STREAM
        return self._copy.size > LARGE_BODY

    def stop_decoding(self) -> None:
        self._copy.stop_decoding()

    @property
    def body(self) -> bytes:
        return self._copy.joined()

    @property
    def has_output(self) -> bool:
        return self._reader is not None and self._reader.assembler.has_output

    @property
    def is_answered(self) -> bool:
        """Whether the model has finished its answer, though the connection may be open."""
        return self._reader is not None and self._reader.assembler.complete

    @property
    def has_ended(self) -> bool:
        """Whether the stream's last event has come, so that a break would lose nothing."""
        return self._reader is not None and self._reader.assembler.has_ended

    @property
    def is_mid_answer(self) -> bool:
        """Whether a model's stream has begun and, as far as Mellow can read, not ended."""
        if not self._reader or not self._reader.is_stream or self._copy.gap or self._unread:
            return False
        return not self.is_answered and not self._reader.assembler.error

    def begin(self, status: int, headers: Headers) -> None:
        self.status = status
        self.headers = headers
        self._copy = BodyCopy(header(headers, "content-encoding"))
        content_type = header(headers, "content-type")
        with suppress(Exception):
            self._framer = framer_for(content_type)
            self._is_stream = self._framer is not None
            if self._dialect:
                self._reader = ReplyReader(self._dialect, content_type, headers)

    def feed(self, chunk: bytes) -> int:
        """Adds a chunk, and returns how many of a stream's events it completed."""
        decoded = self._copy.feed(chunk)
        if self._bytes_since_event > LARGE_BODY:
            self._unread.append(decoded)
            return 0
        events = self._read(decoded)
        if events:
            self._bytes_since_event = 0
        else:
            self._bytes_since_event += len(decoded)
        return events

    def _read(self, decoded: bytes) -> int:
        try:
            if self._reader:
                return self._reader.feed(decoded)
            # A replay needs the times of any stream's events, to keep them in step with requests.
            if self._framer and not self._dialect:
                return len(self._framer.feed(decoded))
        except Exception:
            self._reader = None
        return 0

    def message_so_far(self) -> Message:
        if not self._reader:
            return _EMPTY_MESSAGE
        return Message("assistant", self._reader.assembler.parts())

    def close(self, ending: Ending) -> None:
        """Reads the reply, and notes whether the body is whole."""
        if self._unread:
            self.last_events = sum(map(self._read, self._unread))
            self._unread = []
        try:
            if self._reader:
                self.reply = self._reader.close(self.body)
                self._is_stream = self._is_stream or self._reader.is_stream
        except Exception:
            self._reader = None
        self._gap = self._copy.gap
        if not self._gap and self._is_cut_short(ending):
            self._gap = ENDED_EARLY

    def outcome_and_error(self, ending: Ending, problem: str | None) -> tuple[Outcome, str | None]:
        """The outcome and, unmasked, the reason for it."""
        reply = self.reply
        status = self.status
        if ending == "denied":
            return "denied", problem
        if reply and reply.error:
            return "failed", reply.error
        if status is not None and status >= 400:
            return "failed", _http_error_text(status, self.body)
        if ending == "cancelled" and self._is_cut_short(ending):
            return "cancelled", problem
        if ending == "broken" and self._is_cut_short(ending):
            if status is None:
                return "failed", problem
            return "truncated", problem
        if self.is_mid_answer:
            return "truncated", "The stream ended before the model finished."
        if reply and reply.cut_off_by:
            return "truncated", reply.cut_off_by
        return "ok", None

    def _is_cut_short(self, ending: Ending) -> bool:
        """Whether part of the response was lost.

        A client may leave once it has its answer, but a server must finish its stream.
        """
        if ending == "cancelled":
            return not self.is_answered
        return ending == "broken" and not self.has_ended

    def masked(self, masker: Masker, by_model: ByModel) -> tuple[Payload, Message]:
        """The masked response, and the model's masked message."""
        if self._gap:
            remember_cut_secrets(masker, as_text(self.body[-_QUOTED_BYTES:]))
        if self.reply and (self._gap or self.is_mid_answer):
            remember_cut_endings(self.reply.message, masker)
        generation = masker.known.generation
        masked = self._mask(masker, by_model)
        if masker.known.generation == generation:
            return masked
        # A later part may have shown that something in an earlier one is a secret.
        return self._mask(masker, by_model)

    def _mask(self, masker: Masker, by_model: ByModel) -> tuple[Payload, Message]:
        reply = self.reply
        body = self.body
        headers, _ = masker.headers(self.headers)
        message = _EMPTY_MESSAGE
        is_clean = False
        if reply:
            message = masked_message(reply.message, masker, by_model=by_model)
            has_no_secret = message is reply.message and bool(message.text or message.tool_calls)
            is_clean = has_no_secret and _is_read_whole(reply)
        # Joining the fragments is slow. An answer that was read whole and is clean needs none.
        if not is_clean and self._is_in_fragments(body):
            body = rewritten(body, partial(mask_fragments, masker))
        was_left_in = partial(_was_left_in, message)
        body = rewritten(body, lambda text: masker.data(text, by_model=was_left_in)[0])
        return Payload(headers, body, self._gap), message

    def _is_in_fragments(self, body: bytes) -> bool:
        """Whether the body is a stream, whose events may split a secret."""
        if self._is_stream:
            return True
        if not self._is_from_provider:
            return False
        # Gemini streams a JSON array, and some servers give a stream the wrong content type.
        return body.startswith((b"[", b"data:", b"event:")) or b"}\n{" in body


def masked_message(message: Message, masker: Masker, *, by_model: ByModel = False) -> Message:
    """The message with its secrets masked, or the same object if it holds none.

    Neighbouring texts are joined first, since a secret may lie across two of them.
    """
    calls = [part for part in message.parts if isinstance(part, ToolCall)]
    reasoning = message.reasoning
    text = message.text
    masked_reasoning = masker.text(reasoning, by_model=by_model)
    masked_text = masker.text(text, by_model=by_model)
    masked_calls = [
        replace(
            call,
            name=masker.text(call.name),
            arguments=masker.text(call.arguments, by_model=by_model),
        )
        for call in calls
    ]
    if (masked_reasoning, masked_text, masked_calls) == (reasoning, text, calls):
        return message
    return Message(message.role, [Reasoning(masked_reasoning), Text(masked_text), *masked_calls])


def remember_cut_endings(message: Message, masker: Masker) -> None:
    """Teaches the masker any secret whose start ends an answer that was cut off."""
    calls = (part.arguments for part in message.parts if isinstance(part, ToolCall))
    for text in (message.reasoning, message.text, *calls):
        remember_cut_secrets(masker, text)


def reply_fields(
    record: Record, title: str, reply: Reply | None, message: Message, masker: Masker | None
) -> dict[str, Any]:
    """The record's fields that a model's reply fills in. `message` is the reply's, masked.

    A reply that was read from a masked body needs no `masker`.
    """
    mask = masker.text if masker else str
    model = record.model
    if not model and reply and reply.model:
        model = one_line(mask(reply.model))
    shown_error = record.error if record.outcome == "failed" or not message.text else None
    summary = _headline(model or title, message, shown_error)
    tool = None
    if calls := message.tool_calls:
        # Reformatted arguments may show a secret that their JSON hid.
        if masker:
            summary = masker.text(summary, by_model=True)
        tool = one_line(",".join(dict.fromkeys([call.name for call in calls])), 1000) or None
    fields: dict[str, Any] = {"model": model or None, "summary": one_line(summary), "tool": tool}
    if not reply:
        return fields
    finish_reason = reply.finish_reason
    if finish_reason:
        finish_reason = one_line(mask(finish_reason))
    usage = reply.usage
    return fields | {
        "finish_reason": finish_reason,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
    }


def answer_of(message: Message, response_id: str | None) -> ModelAnswer | None:
    """What linking needs of a model's message, or None if the message is empty."""
    text = message.text
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    if text or calls or response_id:
        return ModelAnswer(text, calls, response_id)
    return None


def searchable_text(message: Message) -> str:
    """A model's message as plain text for the search index."""
    calls = (part for part in message.parts if isinstance(part, ToolCall))
    texts = [message.reasoning, message.text, *(f"{c.name} {plain(c.arguments)}" for c in calls)]
    return "\n".join(filter(None, texts))


def _headline(model: str, message: Message, error: str | None) -> str:
    """The summary of a finished model call."""
    if error:
        return f"{model}: {error}"
    if calls := message.tool_calls:
        return f"{model} → {', '.join(map(str, calls))}"
    text = message.text.lstrip() or message.reasoning.lstrip()
    if text:
        return f"{model}: {text}"
    return model


def _was_left_in(message: Message, value: str) -> bool:
    """Whether the masked answer still holds the value.

    A value can look like a secret in one event, and not in the whole answer.
    """
    texts = [message.text, message.reasoning, *(call.arguments for call in message.tool_calls)]
    return any(holds(well_formed(text).encode(), value) for text in texts)


def _is_read_whole(reply: Reply) -> bool:
    """Whether the message holds all of the reply's text.

    Reasoning without text does not count as read: it is kept in the provider's own form.
    """
    is_unread = any(isinstance(part, Reasoning) and not part.text for part in reply.message.parts)
    return reply.complete and not reply.has_other_answers and not is_unread


def _http_error_text(status: int, body: bytes) -> str:
    """The provider's error message, or else the status and the start of the body."""
    # Far more than a record shows, so that no secret is cut in two before it is masked.
    quoted = body[:_QUOTED_BYTES]
    with suppress(Exception):
        reported = failure_message(jsontext.parse(body))
        if reported:
            return reported
    return f"HTTP {status} {without_status(status, as_text(quoted))}"
