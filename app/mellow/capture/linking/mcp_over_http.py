"""Reads a program's HTTP exchange with an MCP server as the MCP request that it carried."""

import re
from dataclasses import replace

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, string
from mellow.base.records import Entry, Payload, Record, header
from mellow.base.text import one_line
from mellow.capture.mcp import (
    STANDING_REQUEST,
    arguments_in,
    error_gist,
    label_and_role,
    response_in,
    result_gist,
)
from mellow.capture.response import ENDED_EARLY
from mellow.dialects.conversation import ToolCall

_MCP_METHOD = re.compile(r"(?:tools|prompts|resources|notifications)/.+")
_NOT_OFFERED = 405


def read_as_mcp(entry: Entry) -> Entry:
    """The entry as an `mcp` record, or as it is if it is not MCP. Its bodies stay as they were."""
    record, content = entry
    # The runtime and `mellow mcp-proxy` make steps of their own.
    if record.source != "run" or record.kind != "http" or not content.request:
        return entry
    headers = content.request.headers
    has_mcp_header = any(name.lower().startswith("mcp-") for name, _ in headers)
    if has_mcp_header and record.method == "GET" and "event-stream" in header(headers, "accept"):
        return _as_optional(entry, "stream from the server")
    if has_mcp_header and record.method == "DELETE":
        return _as_optional(entry, "end of the session")
    if record.method != "POST" or b'"jsonrpc"' not in content.request.body:
        return entry
    message = mapping(jsontext.parse(content.request.body))
    method = string(message.get("method"))
    says_version = "protocolVersion" in mapping(message.get("params"))
    # Much else speaks JSON-RPC.
    if not (has_mcp_header or says_version or _MCP_METHOD.fullmatch(method)):
        return entry
    if method == STANDING_REQUEST:
        return _as_optional(entry, method)
    if method:
        return _as_request(entry, message)
    return Entry(_labelled(record, "answer to the server"), content)


def _as_optional(entry: Entry, label: str) -> Entry:
    """A request that a server may decline, and whose stream only the client ends."""
    record, content = entry
    record = _labelled(record, label)
    if record.status == _NOT_OFFERED:
        record = record._replace(outcome="ok", error=None).with_gist("not offered")
    elif record.outcome == "cancelled" and record.status == 200:
        record = record._replace(outcome="ok", error=None)
    return Entry(record, content)


def _as_request(entry: Entry, request: Json) -> Entry:
    record, content = entry
    label, role = label_and_role(request)
    tool = one_line(label) if role == "tool-call" else None
    arguments = arguments_in(request)
    if arguments:
        label = str(ToolCall(None, label, jsontext.dumps(arguments)))
    record = record._replace(kind="mcp", tool=tool).with_label(label, role)
    payload = content.response or Payload()
    response = response_in(payload, request.get("id"))
    if response is None:
        return Entry(record.with_gist(record.error or ""), content)

    # A client may leave once it has its answer.
    if record.outcome == "cancelled" and payload.gap == ENDED_EARLY:
        record = record._replace(outcome="ok", error=None)
        content = replace(content, response=replace(payload, gap=None))
    result = mapping(response.get("result"))
    if response.get("error") is not None:
        gist = error_gist(response["error"])
    else:
        gist = result_gist(result) or jsontext.dumps(response.get("result"))
    has_failed = response.get("error") is not None or result.get("isError") is True
    if has_failed and record.outcome == "ok":
        record = record._replace(outcome="failed", error=one_line(gist, 1000))
    return Entry(record.with_gist(gist), content)


def _labelled(record: Record, label: str) -> Record:
    return record._replace(kind="mcp").with_label(label)
