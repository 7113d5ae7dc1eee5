"""What linking needs to know of a turn on a Responses WebSocket."""

from dataclasses import replace
from typing import Any

from mellow.base.records import Content, Entry, Record, header
from mellow.dialects.responses_socket import CONTINUES, TURN_HEADER, WARM_UP, is_responses_url


def opens_model_socket(record: Record) -> bool:
    """Whether a record is the handshake that turns follow, and so no tool's request."""
    return record.status == 101 and is_responses_url(record.url or "")


def continued_response_id(content: Content) -> str:
    """The id of the response that a turn continued, or ""."""
    mark = _mark(content)
    if mark.startswith(CONTINUES):
        return mark.removeprefix(CONTINUES)
    return ""


def with_warm_up_marked(entry: Entry) -> Entry:
    """Marks a turn that asked for no output. It is a model call only if it used tokens."""
    record, content = entry
    if record.output_tokens or record.outcome != "ok" or _mark(content) != WARM_UP:
        return entry
    record = record._replace(role="warm-up", summary=f"{record.model}: warm-up", question=None)
    if record.input_tokens:
        return Entry(record, content)
    unused: dict[str, Any] = {name: None for name in record._fields if name.endswith("_tokens")}
    record = record._replace(kind="http", cost=None, finish_reason=None, **unused)
    return Entry(record, replace(content, bill=None))


def _mark(content: Content) -> str:
    return header(content.request.headers, TURN_HEADER) if content.request else ""
