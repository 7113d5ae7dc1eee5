"""Reads requests and responses into the conversation model, live or from the log."""

import re
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Headers, header
from mellow.base.text import as_text
from mellow.dialects.billing import counted_by_bedrock
from mellow.dialects.conversation import Conversation, Reply
from mellow.dialects.dialect import Dialect
from mellow.dialects.errors import error_message
from mellow.dialects.framing import (
    Frame,
    JsonArray,
    JsonLines,
    ServerSentEvents,
    framer_for,
    shows_framing,
)
from mellow.dialects.registry import dialect_of

_LONGEST_START = 4096
_DELTA_HOLDERS = (
    "choices", "candidates", "delta", "message", "content", "parts", "tool_calls", "function",
    "toolUse", "reasoningContent",
)  # fmt: skip
_DELTA_TEXTS = (
    "delta", "thinking", "reasoning_content", "reasoning", "text", "content", "response", "refusal",
    "partial_json", "arguments", "input", "tool_plan",
)  # fmt: skip
_DEEPEST_DELTA = 8
_JSON_LINES = re.compile(rb"\s*\{[^\n]*\}\r?\n\s*\{")


class ReplyReader:
    """Reads one response body into a Reply, whether it is a stream or one document."""

    def __init__(self, dialect: Dialect, content_type: str, headers: Headers = ()) -> None:
        self._dialect = dialect
        self._headers = headers
        self._last_event: Json = {}
        self.assembler = dialect.assembler()
        self._content_type = content_type
        self._framer = framer_for(content_type)
        self._array = JsonArray() if dialect.streams_arrays else None
        self._start: bytes | None = b""
        """The body so far, until it shows its framing."""
        self._events = 0

    @property
    def is_stream(self) -> bool:
        return self._framer is not None

    def feed(self, chunk: bytes) -> int:
        """Takes in the next chunk, and returns how many events it completed."""
        if self._start == b"" and not self._framer and chunk.startswith(b"{"):
            self._start = None  # The usual case, which needs no closer look.
        elif self._start is not None:
            chunk = self._start + chunk
            is_labelled = isinstance(self._framer, ServerSentEvents) and chunk.strip()
            if not (is_labelled or shows_framing(chunk) or len(chunk) > _LONGEST_START):
                self._start = chunk
                return 0
            self._start = None
            self._framer = framer_for(self._content_type, chunk)
        framer = self._framer or self._array
        return self._add(framer.feed(chunk)) if framer else 0

    def close(self, body: bytes) -> Reply:
        """Ends the reading. `body` is the whole body, for a response that was not a stream."""
        if self._framer:
            self._add([*self._framer.feed(self._start or b""), *self._framer.close()])
        if self._array and self._array.is_array:
            # Callers go by `is_stream`, so they cannot know that this was a stream.
            if not self.assembler.complete:
                self.assembler.cut_off_by = "The stream ended before the model finished."
        elif not self._events:
            self._read_whole(body)
        reply = self.assembler.reply()
        if reply.usage.input_tokens is None:
            usage = counted_by_bedrock(self._headers, self._last_event)
            if usage:
                return self.assembler.reply(usage)
        return reply

    def _read_whole(self, body: bytes) -> None:
        document = jsontext.parse(body)
        if isinstance(document, dict):
            self.assembler = self._dialect.assembler_for(document) or self.assembler
            self.assembler.add_whole(document)
            self.assembler.complete = True
        elif _JSON_LINES.match(body):
            self._framer = JsonLines()
            self._add([*self._framer.feed(body), *self._framer.close()])

    def _add(self, frames: list[Frame]) -> int:
        assembler = self.assembler
        for name, data in frames:
            event = jsontext.parse(data)
            if isinstance(event, dict):
                if not self._events:
                    assembler = self._dialect.assembler_for(event) or assembler
                    self.assembler = assembler
                assembler.add_event(event)
                self._last_event = event
                self._events += 1
            elif data.strip() == b"[DONE]":
                assembler.complete = True
                assembler.has_ended = True
            if name == "error" and not assembler.error:
                assembler.error = error_message({"error": event or as_text(data) or name})
        return len(frames)


def delta_of(event: Any, depth: int = 0) -> str:
    """The text that one event of a stream adds, in whichever dialect. Empty if it adds none."""
    if isinstance(event, list) and depth < _DEEPEST_DELTA:
        return "".join([delta_of(item, depth + 1) for item in event])
    if not isinstance(event, dict) or depth >= _DEEPEST_DELTA:
        return ""
    if jsontext.string(event.get("type")).endswith(".done"):
        return ""  # It repeats the whole text.
    texts = [jsontext.string(event.get(key)) for key in _DELTA_TEXTS]
    return "".join([*texts, *(delta_of(event.get(key), depth + 1) for key in _DELTA_HOLDERS)])


def request_of(entry: Entry) -> tuple[Dialect, Json] | None:
    """The dialect and the JSON of a recorded model request. None for any other record."""
    dialect = dialect_of(entry.record)
    request = entry.content.request
    if not dialect or not request:
        return None
    document = jsontext.parse(request.body)
    if not isinstance(document, dict):
        return None
    return dialect, document


def conversation_of(entry: Entry) -> Conversation | None:
    """A recorded model request as a conversation. None for any other record."""
    found = request_of(entry)
    if found is None:
        return None
    dialect, request = found
    return dialect.read_request(request)


def reply_of(entry: Entry) -> Reply | None:
    """A recorded model response as a Reply. None for any other record."""
    dialect = dialect_of(entry.record)
    response = entry.content.response
    if not dialect or not response:
        return None
    reader = ReplyReader(dialect, header(response.headers, "content-type"), response.headers)
    reader.feed(response.body)
    return reader.close(response.body)
