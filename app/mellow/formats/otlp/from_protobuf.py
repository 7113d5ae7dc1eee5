"""Reads the spans of an export request in protobuf."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from mellow.base.jsontext import Json
from mellow.formats.otlp.spans import Span, details, finite, readable


def spans_in_protobuf(data: bytes) -> Iterator[Span]:
    """Raises ValueError at once if this is no export request. Each span is read when asked for."""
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
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        details(span.name, status.message, _attributes(span.attributes), events, links, origin),
    )


def _attributes(pairs: Iterable[KeyValue]) -> Json:
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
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
