"""Bedrock's InvokeModel, for the models whose ids no other dialect takes.

Most of these speak OpenAI Chat. Llama, Titan and the older Mistral and Command models complete a
bare prompt. An id may also be an ARN that hides the model, so the JSON itself says which it is.
"""

from dataclasses import replace
from typing import Any

from mellow.base.errors import UsageError
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.dialects import anthropic, bedrock_converse, cohere_v1, openai_chat
from mellow.dialects.assembler import FILTERS, TOKEN_LIMITS, Assembler, Fragments
from mellow.dialects.conversation import (
    Conversation,
    Part,
    Text,
    ToolCall,
    Usage,
    other_fields,
    token_count,
)
from mellow.dialects.dialect import Dialect, invoke_path
from mellow.dialects.editing import (
    NO_CALLS_HERE,
    HeldRequest,
    ReplyEditor,
    ResponseBody,
    as_event_stream,
    as_json_lines,
    objects_in,
)
from mellow.dialects.embeddings import EmbeddingsAssembler
from mellow.dialects.errors import error_message
from mellow.dialects.openai_chat import ChatAssembler, OpenAIChat, read_prompts

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "image", "document")
_CONVERSE_KEYS = ("output", "messageStart", "contentBlockDelta")
_LIST_KEYS = ("results", "outputs", "generations")
_TEXT_KEYS = ("generation", "outputText", "text")
_REASON_KEYS = ("stop_reason", "completionReason", "finish_reason")


class BedrockInvoke(OpenAIChat):
    """Reads each request and response as the dialect whose form it has."""

    name = "Bedrock InvokeModel"
    # Models that make pictures and films hold no conversation.
    path_pattern = r"(?!/model/.*(?:stability\.|luma\.|image|canvas|reel))" + invoke_path("")
    system_keys = ("system",)
    id_keys = ("id", "tool_call_id", "tool_use_id", "toolUseId")
    prompt_keys = ("prompt", "inputText")
    standard_paths = ()
    provider_api = None

    def read_request(self, request: Json) -> Conversation:
        conversation = _dialect_of(request).read_request(request)
        messages = [*conversation.messages, *read_prompts(request, "inputText")]
        parameters = other_fields(conversation.parameters, ("inputText",))
        return replace(conversation, messages=messages, parameters=parameters)

    def read_for_resending(self, request: Json) -> Conversation:
        return self.read_request(request)

    def token_limit(self, request: Json) -> int | None:
        titan_limit = mapping(request.get("textGenerationConfig")).get("maxTokenCount")
        limit = token_count(request.get("max_gen_len") or titan_limit)
        return limit or _dialect_of(request).token_limit(request)

    def forces_tool_call(self, request: Json) -> bool:
        return _dialect_of(request).forces_tool_call(request)

    def form_of(self, request: Json) -> Dialect:
        return _dialect_of(request)

    def assembler(self) -> Assembler:
        return CompletionAssembler()

    def assembler_for(self, first: Json) -> Assembler | None:
        if "choices" in first:
            return InvokedChatAssembler()
        if first.get("type") in ("message", "message_start"):
            return anthropic.DIALECT.assembler()
        if not first.keys().isdisjoint(_CONVERSE_KEYS):
            return bedrock_converse.DIALECT.assembler()
        if "event_type" in first or "generation_id" in first:
            return cohere_v1.DIALECT.assembler()
        if "embedding" in first or "embeddings" in first:
            return EmbeddingsAssembler()
        return None

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        dialect = _dialect_of(request.body)
        if dialect is openai_chat.DIALECT and "messages" not in request.body:
            return CompletionEditor(request, response)
        return dialect.reply_editor(request, response)


DIALECT = BedrockInvoke()


def _dialect_of(request: Json) -> Dialect:
    """The dialect whose form a request has. It may be given a single message."""
    if "anthropic_version" in request:
        return anthropic.DIALECT
    if "message" in request or "chat_history" in request:
        return cohere_v1.DIALECT
    for message in objects_in(request.get("messages")):
        for block in objects_in(message.get("content")):
            if "type" not in block:
                return bedrock_converse.DIALECT
            if block["type"] in _ANTHROPIC_BLOCKS:
                return anthropic.DIALECT
    return openai_chat.DIALECT


class InvokedChatAssembler(ChatAssembler):
    """Reads OpenAI Chat as Mistral's and DeepSeek's models write it, with a `stop_reason`."""

    def add_event(self, event: Json) -> None:
        choices = []
        for choice in objects_in(event.get("choices")):
            reason = choice.get("finish_reason") or choice.get("stop_reason")
            choices.append(choice | {"finish_reason": reason})
        super().add_event(event | {"choices": choices})


def _completion_in(event: Json) -> Json:
    """The object that holds the text: the event, or the first of its list of completions."""
    for key in _LIST_KEYS:
        completions = objects_in(event.get(key))
        if completions:
            return completions[0]
    return event


def _first_of(fields: Json, keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


class CompletionAssembler(Assembler):
    """Reads the completion of a bare prompt. The families differ only in their keys."""

    # A record's finish reason is judged here, whichever assembler read it.
    NATURAL_ENDS = (*ChatAssembler.NATURAL_ENDS, "finish", "finished", "stop_criteria_met")
    PAUSES = anthropic.MessagesAssembler.PAUSES
    TOKEN_LIMITS = (*TOKEN_LIMITS, "LENGTH")
    FILTERS = (*FILTERS, "CONTENT_FILTERED", "content_filtered", "ERROR_TOXIC")

    def __init__(self) -> None:
        super().__init__()
        self._text = Fragments()

    def add_event(self, event: Json) -> None:
        self.error = self.error or error_message(event)
        completion = _completion_in(event)
        text = string(_first_of(completion, _TEXT_KEYS))
        if text:
            self._text.append(text)
            self.has_output = True
        reason = string(_first_of(completion, _REASON_KEYS))
        if reason:
            self.finish_reason = reason
            self.complete = True
            self.has_ended = True
        output_keys = ("generation_token_count", "totalOutputTextTokenCount", "tokenCount")
        given = _first_of(event, ("prompt_token_count", "inputTextTokenCount"))
        self.add_usage_report({"input": given, "output": _first_of(completion, output_keys)})

    def parts(self) -> list[Part]:
        return [Text(self._text.text())] if self._text else []

    def usage(self) -> Usage:
        report = self.usage_report
        return Usage(token_count(report.get("input")), token_count(report.get("output")))


class CompletionEditor(ReplyEditor):
    """Edits the completion of a bare prompt."""

    def blank(self) -> ResponseBody:
        model = self.request.model
        is_streamed = self.request.wants_stream
        reply: Json
        if "inputText" in self.request.body:
            reply = {"outputText": "", "completionReason": "FINISH"}
            if not is_streamed:
                reply = {"results": [reply]}
        elif "mistral" in model:
            reply = {"outputs": [{"text": "", "stop_reason": "stop"}]}
        elif "cohere" in model:
            reply = {"generations": [{"text": "", "finish_reason": "COMPLETE"}]}
        elif "deepseek" in model:
            reply = {"choices": [{"text": "", "stop_reason": "stop"}]}
        else:
            reply = {"generation": "", "stop_reason": "stop"}
        return as_event_stream([reply]) if is_streamed else as_json_lines([reply])

    def _completions(self) -> list[Json]:
        choices = (sequence(event.get("choices")) or [event] for event in self.events)
        return [_completion_in(mapping(listed[0])) for listed in choices]

    def set_text(self, text: str) -> None:
        for completion in self._completions():
            for key in completion.keys() & _TEXT_KEYS:
                completion[key] = text
                text = ""

    def set_call(self, index: int, call: ToolCall | None) -> None:
        raise UsageError(NO_CALLS_HERE)

    def finish(self) -> None:
        natural = {"stop_reason": "stop", "completionReason": "FINISH", "finish_reason": "COMPLETE"}
        for completion in self._completions():
            completion |= {key: natural[key] for key in natural if completion.get(key)}
