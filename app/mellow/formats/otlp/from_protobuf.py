"""Reads the spans of an OTLP export request in protobuf."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from mellow.base.jsontext import Json
from mellow.formats.otlp.spans import Span, details, finite, readable


def spans_in_protobuf(data: bytes) -> Iterator[Span]:
    """Returns the spans, read lazily. Raises ValueError at once if this is no export request."""
    try:
        return _spans(ExportTraceServiceRequest.FromString(data))
    except DecodeError:
        raise ValueError("it is not an ExportTraceServiceRequest in protobuf") from None


def _spans(request: ExportTraceServiceRequest) -> Iterator[Span]:
    for group in request.resource_spans:
        resource = _attributes(group.resource.attributes)
        for scoped in group.scope_spans:
            origin = {"scope": scoped.scope.name, "resource": resource}
            for span in scoped.spans:
                yield _span(span, origin)


def _span(span: trace_pb2.Span, origin: Json) -> Span:
    events = [
        {
            "name": e.name,
            "time_unix_nano": e.time_unix_nano,
            "attributes": _attributes(e.attributes),
        }
        for e in span.events
    ]
    links = [
        {
            "trace_id": link.trace_id.hex(),
            "span_id": link.span_id.hex(),
            "attributes": _attributes(link.attributes),
        }
        for link in span.links
    ]
    status = span.status
    return Span(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex(),
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        is_error=status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        details=details(
            span.name, status.message, _attributes(span.attributes), events, links, origin
        ),
    )


def _attributes(pairs: Iterable[KeyValue]) -> Json:
    attributes = {}
    for pair in pairs:
        value = pair.value
        attributes[pair.key] = value.string_value or _value(value)  # Most are strings.
    return attributes


def _value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    match kind:
        case "string_value" | "int_value" | "bool_value":
            return getattr(value, kind)
        case "double_value":
            return finite(value.double_value)
        case "array_value":
            return list(map(_value, value.array_value.values))
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return readable(value.bytes_value)
    return None
