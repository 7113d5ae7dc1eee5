"""Cohere's chat, version 2. Its requests are close to OpenAI Chat's, and its responses are not."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.records import Bill
from mellow.dialects.assembler import FILTERS, TOKEN_LIMITS, Assembler, Fragments
from mellow.dialects.conversation import (
    Attachment,
    Citation,
    Conversation,
    Message,
    Part,
    Reasoning,
    Text,
    ToolResult,
    Usage,
    add_citations,
    arguments_text,
    other_fields,
    token_count,
)
from mellow.dialects.editing import (
    HeldRequest,
    ReplyEditor,
    ResponseBody,
    RewritingEditor,
    as_event_stream,
    as_json_lines,
    objects_in,
    random_id,
)
from mellow.dialects.errors import error_message
from mellow.dialects.openai_chat import OpenAIChat, ToolCalls


class Cohere(OpenAIChat):
    """A tool's result may be a list of documents, and a plan comes before the model's calls."""

    name = "Cohere"
    path_pattern = r"/v2/chat"
    usage_keys = ("usage",)
    cache_marker_key = None
    prompt_keys = ()
    transport_keys = ("stream",)
    standard_paths = ()
    provider_api = None

    def read_request(self, request: Json) -> Conversation:
        conversation = super().read_request(request)
        items = objects_in(request.get("messages"))
        messages = list(conversation.messages)
        if len(items) == len(messages):
            messages = list(map(_with_cohere_fields, messages, items))
        return replace(conversation, messages=messages)

    def assembler(self) -> Assembler:
        return CohereAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        return CohereEditor(request, response, CohereAssembler())


DIALECT = Cohere()


def _with_cohere_fields(message: Message, item: Json) -> Message:
    """A message that was read as OpenAI Chat's, with its plan and its documents."""
    parts = list(message.parts)
    plan = string(item.get("tool_plan"))
    if plan:
        parts.insert(0, Reasoning(plan))
    documents = [p for p in parts if isinstance(p, Attachment) and p.label == "document"]
    if message.role == "tool" and documents:
        call_id = string(item.get("tool_call_id")) or None
        parts = [part for part in message.tool_results if part.text]
        for document in documents:
            data = mapping(document.block.get("document")).get("data")
            parts.append(ToolResult(call_id, arguments_text(data)))
    return Message(message.role, parts)


def read_source(source_id: Any, fields: Json) -> Citation:
    """A document, or a tool's output, that an answer cites."""
    quote = fields.get("snippet") or fields.get("text") or fields.get("content")
    title = string(fields.get("title")) or string(source_id)
    return Citation(title, string(fields.get("url")), string(quote))


class CohereAssembler(Assembler):
    """Reads a response. An event's `delta` is a fragment of the whole response."""

    NATURAL_ENDS = ("complete", "stop_sequence", "tool_call")
    TOKEN_LIMITS = (*TOKEN_LIMITS, "ERROR_LIMIT")
    FILTERS = (*FILTERS, "ERROR_TOXIC")

    def __init__(self) -> None:
        super().__init__()
        self.text = Fragments()
        self.reasoning = Fragments()
        self.calls = ToolCalls()
        self.citations: list[Citation] = []

    def add_event(self, event: Json) -> None:
        self.error = self.error or error_message(event)
        delta = mapping(event.get("delta"))
        message = mapping(delta.get("message"))
        self._add_content(message)
        call = message.get("tool_calls")
        if call and isinstance(call, dict):
            self.calls.add_deltas([call | {"index": event.get("index")}])
        self.has_output = self.has_output or bool(self.text or self.reasoning or call)
        if event.get("type") == "message-end":
            self.add_ending(delta, delta.get("usage"))

    def add_whole(self, response: Json) -> None:
        message = mapping(response.get("message"))
        self._add_content(message)
        self.calls.add_whole(message.get("tool_calls"))
        self.add_ending(response, response.get("usage"))

    def _add_content(self, message: Json) -> None:
        if string(message.get("tool_plan")):
            self.reasoning.append(message["tool_plan"])
        for block in _one_or_many(message.get("content")):
            if string(block.get("text")):
                self.text.append(block["text"])
            if string(block.get("thinking")):
                self.reasoning.append(block["thinking"])
        for citation in _one_or_many(message.get("citations")):
            for source in objects_in(citation.get("sources")):
                fields = mapping(source.get("document") or source.get("tool_output"))
                self.citations.append(read_source(source.get("id"), fields))

    def add_ending(self, fields: Json, usage: Any) -> None:
        """Takes in the finish reason and any error among `fields`, and the usage report."""
        self.complete = True
        self.has_ended = True
        self.finish_reason = string(fields.get("finish_reason")) or None
        self.add_usage_report(usage)
        self.error = self.error or error_message(fields)
        if self.finish_reason == "ERROR":
            self.error = self.error or "The model stopped with an error."
        elif self.finish_reason == "TIMEOUT":
            self.cut_off_by = "The provider ran out of time before the model finished."

    def parts(self) -> list[Part]:
        texts = (Reasoning(self.reasoning.text()), Text(self.text.text()))
        parts: list[Part] = [part for part in texts if part.text]
        add_citations(parts, self.citations)
        return [*parts, *self.calls.finished()]

    def usage(self) -> Usage:
        # Cohere does not charge for the prompt that it adds, but the model reads it.
        report = self.usage_report
        counts = mapping(report.get("tokens") or report.get("billed_units"))
        given = token_count(counts.get("input_tokens"))
        written = token_count(counts.get("output_tokens"))
        return Usage(given, written, token_count(report.get("cached_tokens")))

    def bill(self, usage: Usage) -> Bill:
        billed = mapping(self.usage_report.get("billed_units"))
        if not billed:
            return super().bill(usage)
        units = {key: token_count(billed.get(key)) for key in ("input_tokens", "output_tokens")}
        return Bill(self.model, units, {})


def _one_or_many(value: Any) -> list[Json]:
    """A stream sends one object where a whole response has a list."""
    return [value] if isinstance(value, dict) else objects_in(value)


class CohereEditor(RewritingEditor):
    """Writes the message anew. Its citations go, since they point into the old text."""

    def blank(self) -> ResponseBody:
        reply = {"id": self.request.reply_id}
        if self.request.wants_stream:
            return as_event_stream([reply])
        return as_json_lines([reply])

    def finish(self) -> None:
        message: Json = {"role": "assistant", "content": []}
        if self.reasoning and self.calls:
            message["tool_plan"] = self.reasoning
        elif self.reasoning:
            message["content"].append({"type": "thinking", "thinking": self.reasoning})
        if self.text:
            message["content"].append({"type": "text", "text": self.text})
        for call in self.calls:
            function = {"name": call.name, "arguments": call.arguments}
            written = {"id": call.id or random_id("call"), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(written)
        ending: Json = {"finish_reason": "TOOL_CALL" if self.calls else "COMPLETE"}
        if not self.is_streamed:
            self.events[0] |= {"message": message} | ending
            return
        if self.usage_report:
            ending["usage"] = self.usage_report
        start = _event("message-start", {"role": "assistant"}) | {"id": self.events[0].get("id")}
        self.events = [start, *_message_events(message), {"type": "message-end", "delta": ending}]


def _event(kind: str, message: Json, index: int | None = None) -> Json:
    event: Json = {"type": kind, "delta": {"message": message}}
    if index is not None:
        event["index"] = index
    return event


def _message_events(message: Json) -> Iterator[Json]:
    """The events that stream a message's plan, content and calls."""
    if "tool_plan" in message:
        yield _event("tool-plan-delta", {"tool_plan": message["tool_plan"]})
    for index, block in enumerate(message["content"]):
        yield _event("content-start", {"content": block | {block["type"]: ""}}, index)
        yield _event("content-delta", {"content": other_fields(block, ("type",))}, index)
        yield {"type": "content-end", "index": index}
    for index, call in enumerate(sequence(message.get("tool_calls"))):
        function = call["function"]
        opening = call | {"function": function | {"arguments": ""}}
        yield _event("tool-call-start", {"tool_calls": opening}, index)
        arguments = {"function": {"arguments": function["arguments"]}}
        yield _event("tool-call-delta", {"tool_calls": arguments}, index)
        yield {"type": "tool-call-end", "index": index}
