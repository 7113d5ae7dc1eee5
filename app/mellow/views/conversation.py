"""Shows a conversation: earlier messages folded to one line each, and the newest in full."""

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
    """The messages and the answer. Earlier ones are folded to `width`, unless that is None."""
    in_full = list(conversation.messages)
    folded: list[Line] = []
    if width is not None:
        folded = [_folded(message, width) for message in in_full[:-1]]
        in_full = in_full[-1:]
    if answer and answer.parts:
        in_full.append(answer)
    blocks: list[Sequence[Line]] = [folded]
    for message in in_full:
        if any(blocks):
            blocks.append([BLANK])
        blocks += [[[_role(message)]], message_lines(message, "  ")]
    return Joined(*blocks)


def message_lines(message: Message, indent: str = "") -> Sequence[Line]:
    """A message in full, with each part on lines of its own."""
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
        case ToolResult(is_error=True):
            return f"✗ {part.text}", "bad"
        case Attachment():
            return f"[{part.label}]", "muted"
    return part.text, "plain"
