"""Works out traces, conversations and tool calls from a program's traffic alone."""

from mellow.capture.linking.background import unread_traffic
from mellow.capture.linking.continuation import (
    AnswerInContext,
    Continuation,
    TraceAnswerIndex,
    Transcript,
    calls_fingerprint,
    find_continuation,
)
from mellow.capture.linking.history import (
    Tail,
    chat_dialect,
    key_before,
    last_message_words,
    previous_response_id,
    read_tail,
    results_for,
    stored_conversation_id,
)
from mellow.capture.linking.linker import Linker
from mellow.capture.linking.mcp_calls import with_arguments_hash, with_mcp_calls_placed
from mellow.capture.linking.reports import (
    is_span_export,
    traffic_versions,
    with_reports_merged,
    with_usage_of,
)
from mellow.capture.linking.sub_agents import with_sub_agents_placed
from mellow.capture.linking.text_calls import calls_in_text
from mellow.capture.linking.tool_errors import (
    command_of,
    errors_in_document,
    failure_in,
    output_of,
    reports_something,
)
from mellow.capture.linking.tool_requests import is_housekeeping
from mellow.capture.linking.tool_steps import (
    end_of,
    results_by_call,
    tool_step_id,
    tool_steps,
    unanswered_tool_step,
)

__all__ = [
    "AnswerInContext",
    "Continuation",
    "Linker",
    "Tail",
    "TraceAnswerIndex",
    "Transcript",
    "calls_fingerprint",
    "calls_in_text",
    "chat_dialect",
    "command_of",
    "end_of",
    "errors_in_document",
    "failure_in",
    "find_continuation",
    "is_housekeeping",
    "is_span_export",
    "key_before",
    "last_message_words",
    "output_of",
    "previous_response_id",
    "read_tail",
    "reports_something",
    "results_by_call",
    "results_for",
    "stored_conversation_id",
    "tool_step_id",
    "tool_steps",
    "traffic_versions",
    "unanswered_tool_step",
    "unread_traffic",
    "with_arguments_hash",
    "with_mcp_calls_placed",
    "with_reports_merged",
    "with_sub_agents_placed",
    "with_usage_of",
]
