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
from mellow.capture.masking.escapes import holds
from mellow.capture.masking.masker import ByModel, Masker
from mellow.capture.masking.streams import mask_fragments, remember_cut_secrets
from mellow.dialects.conversation import Message, Reasoning, Reply, Text, ToolCall
from mellow.dialects.dialect import Dialect
from mellow.dialects.errors import failure_message
from mellow.dialects.framing import Framer, framer_for
from mellow.dialects.reading import ReplyReader
from mellow.dialects.search_text import plain

Ending = Literal["closed", "broken", "cancelled", "denied"]

_SILENCE = Message("assistant", ())
_QUOTED_BYTES = 64 * 1024


def masked_message(message: Message, masker: Masker, *, by_model: ByModel = False) -> Message:
    """The same object if it holds no secret. Neighbouring texts are joined, as a reader would."""
    calls = [part for part in message.parts if isinstance(part, ToolCall)]
    reasoning, text = message.reasoning, message.text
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
    calls = (part.arguments for part in message.parts if isinstance(part, ToolCall))
    for text in (message.reasoning, message.text, *calls):
        remember_cut_secrets(masker, text)


def reply_fields(
    record: Record, title: str, reply: Reply | None, said: Message, masker: Masker
) -> dict[str, Any]:
    """The fields that a model's reply fills in. `said` is its message, masked."""
    model = record.model or (reply and reply.model and one_line(masker.text(reply.model)))
    shown_error = record.error if record.outcome == "failed" or not said.text else None
    summary = _headline(model or title, said, shown_error)
    tool = None
    if calls := said.tool_calls:
        # Reformatted arguments may show a secret that their JSON hid.
        summary = masker.text(summary, by_model=True)
        tool = one_line(",".join(dict.fromkeys([call.name for call in calls])), 1000) or None
    fields: dict[str, Any] = {"model": model or None, "summary": one_line(summary), "tool": tool}
    if not reply:
        return fields
    usage = reply.usage
    return fields | {
        "finish_reason": reply.finish_reason and one_line(masker.text(reply.finish_reason)),
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
    }


def answer_of(said: Message, response_id: str | None) -> ModelAnswer | None:
    text, calls = said.text, [(call.id, call.name, call.arguments) for call in said.tool_calls]
    return ModelAnswer(text, calls, response_id) if text or calls or response_id else None


def searchable_text(message: Message) -> str:
    calls = (part for part in message.parts if isinstance(part, ToolCall))
    texts = [message.reasoning, message.text, *(f"{c.name} {plain(c.arguments)}" for c in calls)]
    return "\n".join(filter(None, texts))


def _headline(model: str, message: Message, error: str | None) -> str:
    if error:
        return f"{model}: {error}"
    if calls := message.tool_calls:
        return f"{model} → {', '.join(map(str, calls))}"
    said = message.text.lstrip() or message.reasoning.lstrip()
    return f"{model}: {said}" if said else model


class ResponseCopy:
    """Only `masked` can raise. A body that breaks the dialect's reader is still kept as bytes."""

    def __init__(self, dialect: Dialect | None, *, is_from_provider: bool) -> None:
        self.status: int | None = None
        self.reply: Reply | None = None
        self._dialect, self._is_from_provider = dialect, is_from_provider
        self.headers: Headers = ()
        self._copy = BodyCopy("")
        self._reader: ReplyReader | None = None
        self._framer: Framer | None = None
        self._is_stream = False
        self._gap: str | None = None

    @property
    def body(self) -> bytes:
        return self._copy.joined()

    @property
    def has_output(self) -> bool:
        return self._reader is not None and self._reader.assembler.has_output

    @property
    def is_answered(self) -> bool:
        """The model has said that it is done, whether or not the connection has closed."""
        return self._reader is not None and self._reader.assembler.complete

    @property
    def has_ended(self) -> bool:
        """The stream's last event has come, so a broken connection has lost nothing."""
        return self._reader is not None and self._reader.assembler.has_ended

    @property
    def is_mid_answer(self) -> bool:
        """A model's stream has begun and, as far as Mellow can read it, has not ended."""
        if not self._reader or not self._reader.is_stream or self._copy.gap:
            return False
        return not self.is_answered and not self._reader.assembler.error

    def begin(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, headers
        self._copy = BodyCopy(header(headers, "content-encoding"))
        content_type = header(headers, "content-type")
        with suppress(Exception):
            self._framer = framer_for(content_type)
            self._is_stream = self._framer is not None
            self._reader = ReplyReader(self._dialect, content_type) if self._dialect else None

    def feed(self, chunk: bytes) -> int:
        """Returns how many of a stream's events the chunk completed."""
        decoded = self._copy.feed(chunk)
        try:
            if self._reader:
                return self._reader.feed(decoded)
            # A replay needs the times of any stream's events, to keep them in step with requests.
            return len(self._framer.feed(decoded)) if self._framer and not self._dialect else 0
        except Exception:
            self._reader = None
            return 0

    def said_so_far(self) -> Message:
        return Message("assistant", self._reader.assembler.parts()) if self._reader else _SILENCE

    def close(self, ending: Ending) -> None:
        try:
            if self._reader:
                self.reply = self._reader.close(self.body)
                self._is_stream = self._is_stream or self._reader.is_stream
        except Exception:
            self._reader = None
        self._gap = self._copy.gap
        if not self._gap and self._is_cut_short(ending):
            self._gap = "the exchange ended before the body did"

    def verdict(self, ending: Ending, problem: str | None) -> tuple[Outcome, str | None]:
        """The outcome and, unmasked, the reason for it."""
        reply, status = self.reply, self.status
        if ending == "denied":
            return "denied", problem
        if reply and reply.error:
            return "failed", reply.error
        if status is not None and status >= 400:
            return "failed", _complaint(status, self.body)
        if ending == "cancelled" and self._is_cut_short(ending):
            return "cancelled", problem
        if ending == "broken" and self._is_cut_short(ending):
            return "failed" if status is None else "truncated", problem
        if self.is_mid_answer:
            return "truncated", "The stream ended before the model finished."
        if reply and reply.cut_off_by:
            return "truncated", reply.cut_off_by
        return "ok", None

    def _is_cut_short(self, ending: Ending) -> bool:
        """A client may leave once it has its answer. A server must finish its stream."""
        if ending == "cancelled":
            return not self.is_answered
        return ending == "broken" and not self.has_ended

    def masked(self, masker: Masker, by_model: ByModel) -> tuple[Payload, Message]:
        """What the record keeps, and what the model said."""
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
        reply, body = self.reply, self.body
        headers, _ = masker.headers(self.headers)
        said = masked_message(reply.message, masker, by_model=by_model) if reply else _SILENCE
        # Joining the fragments is slow. An answer that was read whole and is clean needs none.
        is_read = reply and _is_read_whole(reply)
        is_clean = reply and said is reply.message and (said.text or said.tool_calls)
        if not (is_read and is_clean) and self._is_in_fragments(body):
            body = mask_fragments(masker, body)
        body, _ = masker.data(body, by_model=partial(_was_left_in, said))
        return Payload(headers, body, self._gap), said

    def _is_in_fragments(self, body: bytes) -> bool:
        """Gemini streams a JSON array, and some servers give a stream the wrong content type."""
        if self._is_stream or not self._is_from_provider:
            return self._is_stream
        return body.startswith((b"[", b"data:", b"event:")) or b"}\n{" in body


def _was_left_in(said: Message, value: str) -> bool:
    """Whether the masked answer holds it. One event alone may look like a secret."""
    texts = [said.text, said.reasoning, *(call.arguments for call in said.tool_calls)]
    return any(holds(well_formed(text).encode(), value) for text in texts)


def _is_read_whole(reply: Reply) -> bool:
    """Reasoning without text is kept unread, in the provider's own form."""
    is_unread = any(isinstance(part, Reasoning) and not part.text for part in reply.message.parts)
    return reply.complete and not reply.has_other_answers and not is_unread


def _complaint(status: int, body: bytes) -> str:
    # Far more than a record shows, so that no secret is cut in two before it is masked.
    quoted = body[:_QUOTED_BYTES]
    with suppress(Exception):
        if reported := failure_message(jsontext.parse(body)):
            return reported
    return f"HTTP {status} {without_status(status, as_text(quoted))}"
