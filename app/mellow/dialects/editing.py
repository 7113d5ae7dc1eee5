"""The base of each dialect's reply editor, which breakpoints use to change a model's response.

An edit changes the provider's own JSON, so whatever it does not touch stays as it came. An answer
by hand is an edit of a blank response.
"""

import os
from abc import ABC, abstractmethod
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence
from mellow.dialects import aws_events
from mellow.dialects.assembler import Assembler
from mellow.dialects.conversation import ToolCall
from mellow.dialects.framing import JsonLines, ServerSentEvents, framer_for

NO_CALLS_HERE = "Only the answer to a chat can hold a tool call."

JSON_TYPE = "application/json"
JSON_LINES_TYPE = "application/x-ndjson"
EVENT_STREAM_TYPE = "text/event-stream"

_AWS_WRITERS = {
    "converse-stream": aws_events.write_events,
    "invoke-with-response-stream": aws_events.write_chunks,
}


class HeldRequest(NamedTuple):
    """The request whose response is being edited."""

    url: str
    body: Json
    model: str
    reply_id: str
    """The id to give a response that is written by hand."""

    @property
    def operation(self) -> str:
        """The last part of the URL's path."""
        return self.url.partition("?")[0].rstrip("/").rpartition("/")[2]

    @property
    def wants_stream(self) -> bool:
        return bool(self.body.get("stream")) or self.operation in _AWS_WRITERS


class ResponseBody(NamedTuple):
    """A response's bytes and their content type."""

    content_type: str
    body: bytes


class ReplyEditor(ABC):
    """Edits the text and the tool calls of one response.

    The methods change `events`, the response's JSON objects. If it is not streamed, there is one.
    """

    LAST_EVENT = ""
    """What follows the JSON events of a stream."""

    def __init__(self, request: HeldRequest, response: ResponseBody | None = None) -> None:
        self.request = request
        self.content_type, body = response or self.blank()
        document = jsontext.parse(body)
        framer = framer_for(self.content_type)
        if framer is None and document is None:
            # A stream whose content type does not say so.
            framer = JsonLines() if body.lstrip().startswith(b"{") else ServerSentEvents()
        self._framer = framer
        self._is_array = isinstance(document, list)
        if framer:
            documents = [jsontext.parse(data) for _, data in framer.feed(body) + framer.close()]
        elif self._is_array:
            documents = document
        else:
            documents = [document]
        self.events: list[Json] = objects_in(documents) or [{}]

    @property
    def is_streamed(self) -> bool:
        return self._framer is not None

    def read_with(self, assembler: Assembler) -> None:
        """Gives the response to an assembler."""
        if not self.is_streamed:
            assembler.add_whole(self.events[0])
            return
        for event in self.events:
            assembler.add_event(event)

    @abstractmethod
    def blank(self) -> ResponseBody:
        """A response with no text and no calls. It is a stream if `self.request` asks for one."""

    @abstractmethod
    def set_text(self, text: str) -> None:
        """Replaces all of the answer's text."""

    @abstractmethod
    def set_call(self, index: int, call: ToolCall | None) -> None:
        """Replaces the client's call at this index, or adds one after the last. None removes it."""

    @abstractmethod
    def finish(self) -> None:
        """Makes the response a whole answer, with the finish reason that suits what it holds."""

    def written(self) -> ResponseBody:
        """The edited response, framed as it came."""
        self.finish()
        write_aws_stream = _AWS_WRITERS.get(self.request.operation)
        if write_aws_stream:
            return ResponseBody(aws_events.MEDIA_TYPE, write_aws_stream(self.events))
        if isinstance(self._framer, ServerSentEvents):
            stream = as_event_stream(self.events, self.LAST_EVENT)
            return ResponseBody(self.content_type, stream.body)
        if self._is_array:
            return as_json_lines([self.events], self.content_type)
        return as_json_lines(self.events, self.content_type)


class RewritingEditor(ReplyEditor):
    """An editor that changes only `text` and `calls`, from which `finish` writes the response."""

    def __init__(
        self, request: HeldRequest, response: ResponseBody | None, assembler: Assembler
    ) -> None:
        super().__init__(request, response)
        self.read_with(assembler)
        message = assembler.reply().message
        self.text = message.text
        self.reasoning = message.reasoning
        self.calls = message.tool_calls
        self.usage_report = assembler.usage_report

    def set_text(self, text: str) -> None:
        self.text = text

    def set_call(self, index: int, call: ToolCall | None) -> None:
        self.calls[index : index + 1] = [call] if call else []


def as_json_lines(
    documents: list[Json] | list[list[Json]], content_type: str = JSON_TYPE
) -> ResponseBody:
    """One document on each line. A single document makes a plain JSON response."""
    lines = [f"{jsontext.dumps(document)}\n" for document in documents]
    return ResponseBody(content_type, "".join(lines).encode())


def as_event_stream(events: list[Json], last: str = "") -> ResponseBody:
    """Server-sent events. An event's `type`, if it has one, is also its name."""
    lines = []
    for event in events:
        if "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {jsontext.dumps(event)}\n\n")
    return ResponseBody(EVENT_STREAM_TYPE, "".join([*lines, last]).encode())


def object_at(holder: Json, key: str) -> Json:
    """The object under a key, which is made if it is missing."""
    if not isinstance(holder.get(key), dict):
        holder[key] = {}
    return mapping(holder[key])


def objects_in(value: object) -> list[Json]:
    """The items of a list that are objects."""
    return [item for item in sequence(value) if isinstance(item, dict)]


def first_choice(events: list[Json], key: str) -> list[Json]:
    """The fragments of the first of the answers under `key`, which is the one that is edited."""
    if not any(objects_in(event.get(key)) for event in events):
        events.append({key: [{"index": 0}]})
    fragments = [fragment for event in events for fragment in objects_in(event.get(key))]
    return [fragment for fragment in fragments if not fragment.get("index")] or fragments


def index_for_text(texts: list[int], calls: list[int], length: int) -> int:
    """Where a new text block goes once the old ones are removed.

    That is where the last one stood, or else before the calls. `texts` and `calls` are indexes.
    """
    if texts:
        return texts[-1] - (len(texts) - 1)
    return calls[0] if calls else length


def random_id(prefix: str) -> str:
    """A new id for a tool call or a message, in the form that providers use: `call_3f9a…`."""
    return f"{prefix}_{os.urandom(12).hex()}"
