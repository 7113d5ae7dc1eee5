"""What fills a model's context: in one call, and over a whole trace."""

from mellow.analysis.context.estimates import text_tokens
from mellow.analysis.context.growth import (
    ContextPoint,
    ConversationContext,
    PartTotal,
    TraceContext,
    trace_context,
)
from mellow.analysis.context.parts import CallContext, ContextPart, Share, call_context

__all__ = [
    "CallContext",
    "ContextPart",
    "ContextPoint",
    "ConversationContext",
    "PartTotal",
    "Share",
    "TraceContext",
    "call_context",
    "text_tokens",
    "trace_context",
]
