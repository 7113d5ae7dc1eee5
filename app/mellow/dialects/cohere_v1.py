"""Cohere's chat, version 1, on its own API and for Command R on Bedrock."""

from typing import Any

from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.dialects.assembler import Assembler
from mellow.dialects.cohere import CohereAssembler, read_source
from mellow.dialects.conversation import (
    Conversation,
    Message,
    Part,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    arguments_text,
    other_fields,
    token_count,
)
from mellow.dialects.dialect import Dialect, invoke_path
from mellow.dialects.editing import (
    JSON_LINES_TYPE,
    HeldRequest,
    ReplyEditor,
    ResponseBody,
    RewritingEditor,
    as_json_lines,
    objects_in,
)
from mellow.dialects.errors import error_message

_ROLES = {"user": "USER", "assistant": "CHATBOT", "system": "SYSTEM", "tool": "TOOL"}
_ROLE_NAMES = {word: role for role, word in _ROLES.items()}
_JSON_TYPES = {
    "str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array",
    "dict": "object",
}  # fmt: skip


class CohereV1(Dialect):
    """The newest message and the newest results stand apart from the history. Calls have no ids."""

    name = "Cohere v1"
    path_pattern = r"/v1/chat|" + invoke_path(r"cohere\.command-[ra]")
    history_key = "chat_history"
    content_key = "message"
    system_keys = ("preamble",)
    tools_path = ("tools",)
    schema_keys = ("parameter_definitions",)
    argument_keys = ("parameters",)
    id_keys = ()
    signature_keys = ()
    usage_keys = ("meta",)
    cache_marker_key = None
    prompt_keys = ("message", "tool_results")
    newest_keys = prompt_keys

    def read_request(self, request: Json) -> Conversation:
        messages = []
        if string(request.get("preamble")):
            messages.append(Message("system", [Text(request["preamble"], ("preamble",))]))
        for index, item in enumerate(sequence(request.get("chat_history"))):
            messages.append(_read_item(item, ("chat_history", index)))
        if string(request.get("message")):
            messages.append(Message("user", [Text(request["message"], ("message",))]))
        results = _read_results(request, ())
        if results:
            messages.append(Message("tool", results))
        tools = [_read_tool(tool) for tool in objects_in(request.get("tools"))]
        parameters = other_fields(request, ("model", "tools", *self.message_keys))
        return Conversation(string(request.get("model")), messages, tools, parameters)

    def token_limit(self, request: Json) -> int | None:
        return token_count(request.get("max_tokens")) or None

    def forces_tool_call(self, request: Json) -> bool:
        return False  # The API has no way to.

    def write_message(self, role: str, text: str) -> Json:
        return {"role": _ROLES.get(role, role), "message": text}

    def write_system_prompt(self, text: str) -> Json | None:
        return {"preamble": text}

    def assembler(self) -> Assembler:
        return CohereV1Assembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        return CohereV1Editor(request, response, CohereV1Assembler())


DIALECT = CohereV1()


def _read_item(item: Any, path: JsonPath) -> Message:
    """An item of the history. The newest message and results are read alone in this way too."""
    if isinstance(item, str):
        return Message("user", [Text(item, path)])
    fields = mapping(item)
    if "outputs" in fields:
        return Message("tool", [_read_result(fields, path)])
    parts: list[Part] = [*_read_results(fields, path)]
    if isinstance(fields.get("message"), str):
        parts.append(Text(fields["message"], (*path, "message")))
    for call in objects_in(fields.get("tool_calls")):
        arguments = arguments_text(call.get("parameters"))
        parts.append(ToolCall(None, string(call.get("name")), arguments))
    role = string(fields.get("role"))
    return Message(_ROLE_NAMES.get(role.upper(), role), parts)


def _read_results(holder: Json, path: JsonPath) -> list[ToolResult]:
    results = enumerate(map(mapping, sequence(holder.get("tool_results"))))
    return [_read_result(result, (*path, "tool_results", index)) for index, result in results]


def _read_result(result: Json, path: JsonPath) -> ToolResult:
    """A result is a list of objects, so it is text only if it wraps one string."""
    name = string(mapping(result.get("call")).get("name")) or None
    outputs = sequence(result.get("outputs"))
    if len(outputs) != 1:
        return ToolResult(None, arguments_text(outputs), name)
    path = (*path, "outputs", 0)
    match list(mapping(outputs[0]).items()):
        case [(key, str(wrapped))]:
            return ToolResult(None, wrapped, name, path=(*path, key))
    return ToolResult(None, arguments_text(outputs[0]), name, object_path=path)


def _read_tool(tool: Json) -> ToolSpec:
    """A tool, with its parameters' Python types turned into a JSON Schema."""
    properties = {}
    required = []
    for name, definition in mapping(tool.get("parameter_definitions")).items():
        fields = mapping(definition)
        properties[name] = other_fields(fields, ("type", "required"))
        python_type = string(fields.get("type")).partition("[")[0].lower()
        if python_type in _JSON_TYPES:
            properties[name]["type"] = _JSON_TYPES[python_type]
        if fields.get("required") is True:
            required.append(name)
    schema = {"type": "object", "properties": properties, "required": required}
    return ToolSpec(string(tool.get("name")), string(tool.get("description")), schema)


class CohereV1Assembler(CohereAssembler):
    """Reads a response. A stream's last event holds all of it again."""

    def add_event(self, event: Json) -> None:
        self.error = self.error or error_message(event)
        kind = event.get("event_type")
        if kind in ("text-generation", "tool-calls-chunk"):
            self.has_output = True
            if string(event.get("text")):
                self.text.append(event["text"])
        elif kind == "stream-end":
            reason = event.get("finish_reason")
            self.add_whole(mapping(event.get("response")) | {"finish_reason": reason})

    def add_whole(self, response: Json) -> None:
        if string(response.get("text")):
            self.text[:] = [response["text"]]
        for call in objects_in(response.get("tool_calls")):
            function = {"name": call.get("name"), "arguments": call.get("parameters")}
            self.calls.add_whole([{"function": function}])
        documents = {string(one.get("id")): one for one in objects_in(response.get("documents"))}
        for citation in objects_in(response.get("citations")):
            for document_id in map(string, sequence(citation.get("document_ids"))):
                self.citations.append(read_source(document_id, documents.get(document_id, {})))
        self.add_ending(response, response.get("meta"))


class CohereV1Editor(RewritingEditor):
    """Writes the answer anew, also where the response repeats it in the history."""

    def blank(self) -> ResponseBody:
        reply = {"generation_id": self.request.reply_id}
        if self.request.wants_stream:
            return as_json_lines([{"event_type": "stream-end", "response": reply}], JSON_LINES_TYPE)
        return as_json_lines([reply])

    def finish(self) -> None:
        old = mapping(self.events[-1].get("response")) if self.is_streamed else self.events[0]
        calls = [{"name": call.name, "parameters": call.parsed_arguments()} for call in self.calls]
        response = other_fields(old, ("citations", "tool_calls"))
        response |= {"text": self.text, "finish_reason": "COMPLETE"}
        answer: Json = {"role": "CHATBOT", "message": self.text}
        if calls:
            response["tool_calls"] = calls
            answer["tool_calls"] = calls
        if sequence(old.get("chat_history")):
            response["chat_history"] = [*old["chat_history"][:-1], answer]
        if not self.is_streamed:
            self.events = [response]
            return
        events: list[Json] = [
            {"event_type": "stream-start", "generation_id": old.get("generation_id", "")},
            {"event_type": "text-generation", "text": self.text},
        ]
        if calls:
            events.append({"event_type": "tool-calls-generation", "tool_calls": calls})
        end = {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": response}
        self.events = [event | {"is_finished": False} for event in events]
        self.events.append(end | {"is_finished": True})
