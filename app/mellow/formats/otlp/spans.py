"""A span as plain data, whichever encoding it arrived in."""

import hashlib
import math
import re
from typing import NamedTuple

from mellow.base.jsontext import Json, mapping, string

PROTOBUF = "application/x-protobuf"
JSON = "application/json"
OWN_SCOPE = "mellow"
"""The instrumentation scope of the spans that Mellow forwards."""

_RECORD_ID = re.compile(r"[a-f][0-9a-f]{15}")
_YEAR_2262 = 2**63


class Span(NamedTuple):
    """One OpenTelemetry span. Its ids are in lower-case hexadecimal."""

    trace_id: str
    span_id: str
    parent_id: str
    start_ns: int
    end_ns: int
    is_error: bool
    details: Json
    """All that may hold a secret: name, status, attributes, events, links, scope and resource."""

    def check(self) -> None:
        """Raises ValueError if the span's ids or times are not valid."""
        for name, given, digits in (("trace", self.trace_id, 32), ("span", self.span_id, 16)):
            if len(given) != digits or not given.strip("0"):
                raise ValueError(f"its {name} id is not {digits // 2} bytes, or is all zeros")
        if len(self.parent_id) not in (0, 16):
            raise ValueError("its parent's id is not 8 bytes")
        if not 0 < self.start_ns < _YEAR_2262 or self.end_ns >= _YEAR_2262:
            raise ValueError("its times are not nanoseconds since 1970")

    def record_id(self, span_id: str) -> str:
        """Returns the record id for a span of this trace.

        It is derived from the ids, so a retry adds nothing, and a parent can arrive late.
        """
        # A forwarded record keeps its id, so that two logs which forward to each other do not loop.
        if self.details["scope"] == OWN_SCOPE and _RECORD_ID.fullmatch(span_id):
            return span_id
        digest = hashlib.sha256(f"{self.trace_id}{span_id}".encode()).digest()
        return "abcdef"[digest[0] % 6] + digest[1:].hex()[:15]

    @property
    def service(self) -> str:
        return string(mapping(self.details.get("resource")).get("service.name"))

    @property
    def parent_record_id(self) -> str | None:
        has_parent = self.parent_id.strip("0") and self.parent_id != self.span_id
        return self.record_id(self.parent_id) if has_parent else None


SpanOrError = Span | ValueError
"""A span, or why one could not be read."""


def details(
    name: str, status: str, attributes: Json, events: list[Json], links: list[Json], origin: Json
) -> Json:
    """Builds `Span.details`. `origin` holds the scope and the resource."""
    optional = {"status": status, "events": events, "links": links}
    present = {key: value for key, value in optional.items() if value}
    return {"name": name, "attributes": attributes, **present, **origin}


def finite(number: float) -> float | str:
    """Returns the number, or its name if it is NaN or infinite, which JSON cannot hold."""
    return number if math.isfinite(number) else str(number)


def readable(data: bytes) -> str:
    """Returns bytes as text with escapes. In base64, the masker could not find a secret."""
    return data.decode(errors="backslashreplace")
