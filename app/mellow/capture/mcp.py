"""Reads MCP requests and results for the log, however they were carried."""

from collections.abc import Iterable
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.records import Entry, Outcome, Payload, Role, header
from mellow.capture.step import Step
from mellow.dialects.framing import framer_for

STANDING_REQUEST = "subscriptions/listen"
"""Its answer comes only at shutdown, so ending without one is no failure."""

_LISTS = ("tools", "prompts", "resources", "resourceTemplates")
_WRAPPERS = ("content", "contents", "messages", "resource")
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"


def label_and_role(request: Json) -> tuple[str, Role | None]:
    """What the step of a client's request is called."""
    name = string(mapping(request.get("params")).get("name"))
    if request["method"] == "tools/call" and name:
        return name, "tool-call"
    if request["method"] == "tools/list":
        return request_label(request), "tool-list"
    return request_label(request), None


def request_label(request: Json) -> str:
    """The method, and the name or the URI that it is for."""
    params = mapping(request.get("params"))
    subject = string(params.get("name")) or string(params.get("uri"))
    return f"{request['method']} {subject}".rstrip()


def arguments_in(request: Any) -> Json:
    """The arguments of a tool call or a prompt."""
    return mapping(mapping(mapping(request).get("params")).get("arguments"))


def finish_with_result(step: Step, result: Any, ended_us: int | None = None) -> Entry:
    """Finishes a request's step with the server's result."""
    fields = mapping(result)
    outcome: Outcome = "failed" if fields.get("isError") is True else "ok"
    return step.finish(outcome, jsontext.dumps(result), gist=result_gist(fields), ended_us=ended_us)


def response_in(payload: Payload, request_id: Any) -> Json | None:
    """The response to a request in an HTTP body, which is JSON or an event stream."""
    documents = [payload.body]
    if framer := framer_for(header(payload.headers, "content-type"), payload.body):
        documents = [frame.data for frame in [*framer.feed(payload.body), *framer.close()]]
    for document in reversed(documents):
        message = mapping(jsontext.parse(document))
        is_response = "jsonrpc" in message and ("result" in message or "error" in message)
        if is_response and request_id in (None, message.get("id")):
            return message
    return None


def result_in(payload: Payload) -> Any:
    """The result in an `mcp` record's response. Over HTTP it is inside a JSON-RPC response."""
    if response := response_in(payload, None):
        return response.get("result", response.get("error"))
    return jsontext.parse(payload.body)


def error_gist(error: Any) -> str:
    """A short description of a JSON-RPC error."""
    message = string(mapping(error).get("message"))
    code = mapping(error).get("code")
    if not message:
        return jsontext.dumps(error)
    if code is None or f"error {code}" in message:
        return message
    return f"{message} (error {code})"


def result_gist(result: Json) -> str | None:
    """A short description of a result, or None to use the result's own text."""
    if result.get("resultType") == "input_required":
        return "the server needs more input"
    if text := _text_in(result):
        return text
    if names := _names(one for key in _LISTS for one in sequence(result.get(key))):
        return ", ".join(names)
    if "capabilities" in result:
        server = mapping(result.get("serverInfo") or mapping(result.get("_meta")).get(_SERVER_INFO))
        return f"{string(server.get('name'))} {string(server.get('version'))}".strip() or None
    return None


def _text_in(part: Any) -> str:
    """The text in a result, a prompt's message or a resource. All wrap the same blocks."""
    if isinstance(part, list):
        return "\n".join(filter(None, map(_text_in, part)))
    block = mapping(part)
    if inner := next(filter(None, map(block.get, _WRAPPERS)), None):
        return _text_in(inner)
    if "data" in block or "blob" in block:
        return f"[{string(block.get('mimeType')) or 'binary'}]"
    return string(block.get("text")) or string(block.get("uri"))


def _names(items: Iterable[Any]) -> list[str]:
    names = (string(mapping(item).get("name")) for item in items)
    return [name for name in names if name]
