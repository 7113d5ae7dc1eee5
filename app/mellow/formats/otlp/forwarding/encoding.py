"""Writes records as spans, in the GenAI conventions and in OpenInference."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from mellow import __version__
from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Payload, Record
from mellow.base.text import as_text, is_binary, well_formed
from mellow.base.units import SECOND
from mellow.dialects.conversation import (
    Attachment,
    Conversation,
    Message,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
)
from mellow.dialects.reading import conversation_of, reply_of
from mellow.dialects.reported import write_tool
from mellow.formats.otlp.conventions import TOKENS
from mellow.formats.otlp.entries import without_span
from mellow.formats.otlp.spans import OWN_SCOPE

_LONGEST_BODY = 256 * 2**10
_NAMED_PARAMETERS = ("temperature", "top_p", "top_k", "max_tokens", "seed")

_OPERATIONS = {"model": "chat", "tool": "execute_tool", "run": "invoke_agent"}
_OPENINFERENCE_KINDS = {
    "model": "LLM", "tool": "TOOL", "mcp": "TOOL", "run": "AGENT", "validation": "GUARDRAIL",
}  # fmt: skip
_EMBEDDING = re.compile(r"[^?]*(?:/embed|/embeddings|[eE]mbedContents?)/?(?:\?|$)")


def export_request(entries: Sequence[Entry]) -> bytes:
    """Encodes entries as an OTLP request, with all their content. Strip private content first."""
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.extend(_pairs({"service.name": "mellow"}))
    scoped = group.scope_spans.add()
    scoped.scope.name = OWN_SCOPE
    scoped.scope.version = __version__
    scoped.spans.extend(map(_span, entries))
    return request.SerializeToString()


def _span(entry: Entry) -> Span:
    record = entry.record
    attributes = _attributes(record)
    if not record.withheld:
        attributes |= content_attributes(entry)
    status = Status(code=Status.STATUS_CODE_OK)
    if record.outcome != "ok":
        message = "" if record.withheld else well_formed(record.error or "")
        status = Status(code=Status.STATUS_CODE_ERROR, message=message or record.outcome or "")
    parent_span_id = b""
    if record.parent_id and record.trace_id:
        parent_span_id = _id(record.parent_id, 8)
    return Span(
        trace_id=_id(record.trace_id or f"trace of {record.id}", 16),
        span_id=_id(record.id, 8),
        parent_span_id=parent_span_id,
        name=_name(record),
        kind=Span.SPAN_KIND_CLIENT if record.host else Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=_nanoseconds(record.started_us),
        end_time_unix_nano=_nanoseconds(record.started_us + (record.duration_us or 0)),
        attributes=_pairs(attributes),
        status=status,
    )


def _id(given: str, size: int) -> bytes:
    """Returns an OTLP id of this size. Mellow's own ids fit; any other is hashed."""
    if len(given) == 2 * size and not given.strip("0123456789abcdef"):
        return bytes.fromhex(given)
    return hashlib.sha256(given.encode()).digest()[:size]


def _nanoseconds(moment: int) -> int:
    return min(max(moment * 1000, 0), 2**63 - 1)


def _operation(record: Record) -> str | None:
    is_embedding = record.kind == "model" and _EMBEDDING.match(record.url or "")
    return "embeddings" if is_embedding else _OPERATIONS.get(record.kind)


def _name(record: Record) -> str:
    if record.kind == "span" and not record.withheld:
        return record.title
    subjects = {"model": record.model, "run": record.agent}
    subject = subjects.get(record.kind, record.tool or record.host)
    return " ".join(filter(None, (_operation(record) or record.method or record.kind, subject)))


def _attributes(record: Record) -> Json:
    operation = _operation(record)
    kind = _OPENINFERENCE_KINDS.get(record.kind, "CHAIN")
    if operation == "embeddings":
        kind = "EMBEDDING"
    host, port = _host_and_port(record.host or "")
    attributes: Json = {
        "mellow.kind": record.kind,
        "mellow.source": record.source,
        "mellow.outcome": record.outcome,
        "mellow.locality": record.locality,
        "mellow.replay_of": record.replay_of,
        "openinference.span.kind": kind,
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": record.agent,
        "error.type": None if record.outcome == "ok" else record.outcome,
        "http.request.method": record.method,
        "http.response.status_code": record.status,
        "server.address": host or None,
        "server.port": port,
    }
    if record.kind == "model":
        return attributes | _model_attributes(record)
    return attributes | dict.fromkeys(("gen_ai.tool.name", "tool.name"), record.tool)


def _host_and_port(authority: str) -> tuple[str, int | None]:
    found = re.fullmatch(r"(.*):(\d{1,5})", authority)
    if found:
        return found[1].strip("[]"), int(found[2])
    return authority.strip("[]"), None


def _model_attributes(record: Record) -> Json:
    total_tokens = None
    if record.input_tokens is not None:
        total_tokens = record.input_tokens + (record.output_tokens or 0)
    wait = record.first_token_us
    return {
        **dict.fromkeys(("gen_ai.request.model", "llm.model_name"), record.model),
        **dict.fromkeys(("gen_ai.provider.name", "llm.provider"), record.provider),
        **{name: getattr(record, field) for field, names in TOKENS.items() for name in names[:2]},
        "llm.token_count.total": total_tokens,
        # The attribute has no way to say "at least".
        "llm.cost.total": record.cost if record.has_exact_cost else None,
        "gen_ai.response.finish_reasons": record.finish_reason and [record.finish_reason],
        "gen_ai.response.time_to_first_chunk": None if wait is None else wait / SECOND,
    }


def content_attributes(entry: Entry) -> Json:
    """Returns the attributes that carry an entry's content: headers, messages or bodies."""
    record, content = entry
    attributes: Json = {"mellow.summary": record.summary, "url.full": record.url}
    for side, payload in (("request", content.request), ("response", content.response)):
        if payload and record.method:
            for name, value in payload.headers:
                attributes.setdefault(f"http.{side}.header.{name.lower()}", []).append(value)
    conversation = conversation_of(entry)
    if conversation:
        reply = reply_of(entry)
        answers = [reply.message] if reply and reply.message.parts else []
        return (
            attributes
            | _request_attributes(conversation)
            | _response_attributes(answers, record.finish_reason)
        )
    request = _body(content.request)
    response = _body(without_span(content.response)) if content.response else None
    if record.kind == "tool":
        attributes |= {"gen_ai.tool.call.arguments": request, "gen_ai.tool.call.result": response}
    return attributes | {"input.value": request, "output.value": response}


def _body(payload: Payload | None) -> str | None:
    if not payload or not payload.body or is_binary(payload.body):
        return None
    if len(payload.body) > _LONGEST_BODY:
        return as_text(payload.body[:_LONGEST_BODY]) + "…"
    return as_text(payload.body)


def _request_attributes(conversation: Conversation) -> Json:
    messages = conversation.messages
    parameters = conversation.parameters
    tools = list(map(write_tool, conversation.tools))
    definitions = [
        {"type": "function", "name": t.name, "description": t.description, "parameters": t.schema}
        for t in conversation.tools
    ]
    return {
        "gen_ai.input.messages": jsontext.dumps(list(map(_in_genai, messages))),
        "gen_ai.tool.definitions": jsontext.dumps(definitions) if tools else None,
        **{f"gen_ai.request.{name}": parameters.get(name) for name in _NAMED_PARAMETERS},
        "llm.invocation_parameters": jsontext.dumps(parameters),
        **{f"llm.tools.{n}.tool.json_schema": jsontext.dumps(one) for n, one in enumerate(tools)},
        **_in_openinference("llm.input_messages", messages),
        "input.value": _message_text(messages[-1]) if messages else None,
    }


def _response_attributes(answers: list[Message], finish_reason: str | None) -> Json:
    if not answers:
        return {}
    written = [_in_genai(answer) | {"finish_reason": finish_reason or ""} for answer in answers]
    return {
        "gen_ai.output.messages": jsontext.dumps(written),
        **_in_openinference("llm.output_messages", answers),
        "output.value": _message_text(answers[0]),
    }


def _message_text(message: Message) -> str:
    results = [result.text for result in message.tool_results]
    return "\n".join(filter(None, [message.text, *map(str, message.tool_calls), *results]))


def _in_genai(message: Message) -> Json:
    return {"role": message.role, "parts": list(map(_part, message.parts))}


def _part(part: Part) -> Json:
    match part:
        case Reasoning():
            return {"type": "reasoning", "content": part.text}
        case ToolCall():
            parsed = part.parsed_arguments()
            arguments = part.arguments if parsed is None else parsed
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": arguments}
        case ToolResult():
            return {"type": "tool_call_response", "id": part.call_id, "response": part.text}
        case Attachment():
            return {"type": part.label}
    return {"type": "text", "content": part.text}


def _in_openinference(prefix: str, messages: Sequence[Message]) -> Json:
    flat = (fields for message in messages for fields in _flat_messages(message))
    return {
        f"{prefix}.{number}.message.{key}": value
        for number, fields in enumerate(flat)
        for key, value in fields.items()
    }


def _flat_messages(message: Message) -> Iterator[Json]:
    for result in message.tool_results:
        yield {"role": "tool", "content": result.text, "tool_call_id": result.call_id}
    if message.tool_results and not message.text:
        return
    fields: Json = {"role": message.role, "content": message.text or None}
    for number, call in enumerate(message.tool_calls):
        named = {"id": call.id, "function.name": call.name, "function.arguments": call.arguments}
        fields |= {f"tool_calls.{number}.tool_call.{key}": value for key, value in named.items()}
    yield fields


def _pairs(attributes: Json) -> Iterable[KeyValue]:
    known = ((key, value) for key, value in attributes.items() if value is not None)
    return [KeyValue(key=well_formed(key), value=_value(value)) for key, value in known]


def _value(value: Any) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int() if abs(value) < 2**63:
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case list():
            return AnyValue(array_value=ArrayValue(values=map(_value, value)))
    return AnyValue(string_value=well_formed(str(value)))
