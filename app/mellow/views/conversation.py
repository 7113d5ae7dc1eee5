"""A conversation as one line a message, with the newest open."""

from collections.abc import Iterator, Sequence

from mellow.base.text import Line, Span, Tone, one_line
from mellow.dialects.conversation import (
    Attachment,
    Conversation,
    Message,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
)
from mellow.views.lines import BLANK, Joined, paragraph

_ROLE_TONES: dict[str, Tone] = {"user": "key", "assistant": "accent", "tool": "literal"}
_ROLE_WIDTH = 10


def conversation_lines(
    conversation: Conversation, answer: Message | None, *, width: int | None
) -> Sequence[Line]:
    """Earlier messages are cut to `width`. With None, every message is open."""
    messages = conversation.messages
    folded = 0 if width is None else max(0, len(messages) - 1)
    blocks: list[Sequence[Line]] = [[_folded(message, width or 0) for message in messages[:folded]]]
    for message in [*messages[folded:], *([answer] if answer and answer.parts else [])]:
        heading = [_role(message)]
        blocks += [[BLANK, heading] if any(blocks) else [heading], message_lines(message, "  ")]
    return Joined(*blocks)


def message_lines(message: Message, indent: str = "") -> Sequence[Line]:
    return Joined(*(paragraph(text, tone, indent) for text, tone in _spans(message) if text))


def _folded(message: Message, width: int) -> Line:
    text = " ".join(text for text, _ in _spans(message))
    return [_role(message), (one_line(text, max(20, width - _ROLE_WIDTH)), "muted")]


def _role(message: Message) -> Span:
    return f"{message.role:<{_ROLE_WIDTH - 1}} ", _ROLE_TONES.get(message.role, "muted")


def _spans(message: Message) -> Iterator[Span]:
    return map(_span, message.parts)


def _span(part: Part) -> Span:
    match part:
        case Reasoning():
            return f"(thinking) {part.text or 'hidden by the provider'}", "muted"
        case ToolCall(has_failed=True):
            return f"→ {part} (run by the provider)\n✗ {part.result or 'It failed.'}", "bad"
        case ToolCall(run_by_provider=True):
            return f"→ {part} (run by the provider)\n{part.result}".rstrip(), "literal"
        case ToolCall():
            return f"→ {part}", "literal"
        case ToolResult():
            return (f"✗ {part.text}", "bad") if part.is_error else (part.text, "plain")
        case Attachment():
            return f"[{part.label}]", "muted"
    return part.text, "plain"
