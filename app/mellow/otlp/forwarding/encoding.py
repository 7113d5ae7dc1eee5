"""Records as spans, in the GenAI conventions and in OpenInference, which Phoenix reads."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from mellow import __version__
from mellow.jsontext import Json
from mellow.otlp.conventions import TOKENS
from mellow.otlp.forwarding.content import content_attributes
from mellow.otlp.spans import OWN_SCOPE
from mellow.records import Entry, Record
from mellow.text import well_formed
from mellow.units import SECOND

_OPERATIONS = {"model": "chat", "tool": "execute_tool", "run": "invoke_agent"}
_OPENINFERENCE_KINDS = {
    "model": "LLM", "tool": "TOOL", "mcp": "TOOL", "run": "AGENT", "validation": "GUARDRAIL",
}  # fmt: skip
_EMBEDDING = re.compile(r"[^?]*(?:/embed|/embeddings|[eE]mbedContents?)/?(?:\?|$)")


def export_request(entries: Sequence[Entry]) -> bytes:
    """Sends all that the entries hold. Content that is to stay must be taken out before."""
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.extend(_pairs({"service.name": "mellow"}))
    scoped = group.scope_spans.add()
    scoped.scope.name, scoped.scope.version = OWN_SCOPE, __version__
    scoped.spans.extend(map(_span, entries))
    return request.SerializeToString()


def _span(entry: Entry) -> Span:
    record = entry.record
    attributes = _attributes(record) | ({} if record.withheld else content_attributes(entry))
    status = Status(code=Status.STATUS_CODE_OK)
    if record.outcome != "ok":
        message = well_formed(record.error or "") if not record.withheld else ""
        status = Status(code=Status.STATUS_CODE_ERROR, message=message or record.outcome or "")
    return Span(
        trace_id=_id(record.trace_id or f"trace of {record.id}", 16),
        span_id=_id(record.id, 8),
        parent_span_id=_id(record.parent_id, 8) if record.parent_id and record.trace_id else b"",
        name=_name(record),
        kind=Span.SPAN_KIND_CLIENT if record.host else Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=_nanoseconds(record.started_us),
        end_time_unix_nano=_nanoseconds(record.started_us + (record.duration_us or 0)),
        attributes=_pairs(attributes),
        status=status,
    )


def _id(given: str, size: int) -> bytes:
    """Mellow's own ids are as long as OTLP's. An imported one may be anything."""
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
        return record.summary.partition(" → ")[0]
    subjects = {"model": record.model, "run": record.agent}
    subject = subjects.get(record.kind, record.tool or record.host)
    return " ".join(filter(None, (_operation(record) or record.method or record.kind, subject)))


def _attributes(record: Record) -> Json:
    operation = _operation(record)
    kind = "EMBEDDING" if operation == "embeddings" else _OPENINFERENCE_KINDS.get(record.kind)
    host, port = _host_and_port(record.host or "")
    attributes: Json = {
        "mellow.kind": record.kind,
        "mellow.source": record.source,
        "mellow.outcome": record.outcome,
        "mellow.locality": record.locality,
        "mellow.replay_of": record.replay_of,
        "openinference.span.kind": kind or "CHAIN",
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
    return (found[1].strip("[]"), int(found[2])) if found else (authority.strip("[]"), None)


def _model_attributes(record: Record) -> Json:
    given, made, wait = record.input_tokens, record.output_tokens, record.first_token_us
    return {
        **dict.fromkeys(("gen_ai.request.model", "llm.model_name"), record.model),
        **dict.fromkeys(("gen_ai.provider.name", "llm.provider"), record.provider),
        **{name: getattr(record, field) for field, names in TOKENS.items() for name in names[:2]},
        "llm.token_count.total": None if given is None else given + (made or 0),
        # The attribute has no way to say "at least".
        "llm.cost.total": record.cost if record.has_exact_cost else None,
        "gen_ai.response.finish_reasons": record.finish_reason and [record.finish_reason],
        "gen_ai.response.time_to_first_chunk": None if wait is None else wait / SECOND,
    }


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
