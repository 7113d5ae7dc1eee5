"""What a record says about a model's reply: its masked text and its one-line summary."""

from dataclasses import replace
from typing import Any

from mellow.dialects.conversation import Message, Reasoning, Reply, Text, ToolCall
from mellow.masking.masker import ByModel, Masker
from mellow.masking.streams import remember_cut_secrets
from mellow.prose import plain
from mellow.records import Answer, Record
from mellow.text import one_line


def masked_message(message: Message, masker: Masker, *, by_model: ByModel = False) -> Message:
    """The same object if it holds no secret. Neighbouring texts are joined, as a reader would."""
    calls = [part for part in message.parts if isinstance(part, ToolCall)]
    reasoning, text = message.reasoning, message.text
    masked_reasoning = masker.text(reasoning, by_model=by_model)
    masked_text = masker.text(text, by_model=by_model)
    masked_calls = [
        replace(
            call,
            name=masker.text(call.name),
            arguments=masker.text(call.arguments, by_model=by_model),
        )
        for call in calls
    ]
    if (masked_reasoning, masked_text, masked_calls) == (reasoning, text, calls):
        return message
    return Message(message.role, [Reasoning(masked_reasoning), Text(masked_text), *masked_calls])


def remember_cut_endings(message: Message, masker: Masker) -> None:
    calls = (part.arguments for part in message.parts if isinstance(part, ToolCall))
    for text in (message.reasoning, message.text, *calls):
        remember_cut_secrets(masker, text)


def reply_fields(
    record: Record, title: str, reply: Reply | None, said: Message, masker: Masker
) -> dict[str, Any]:
    """The fields that a model's reply fills in. `said` is its message, masked."""
    model = record.model or (reply and reply.model and one_line(masker.text(reply.model)))
    shown_error = record.error if record.outcome == "failed" or not said.text else None
    summary = _headline(model or title, said, shown_error)
    tool = None
    if calls := said.tool_calls:
        # Reformatted arguments may show a secret that their JSON hid.
        summary = masker.text(summary, by_model=True)
        tool = one_line(",".join(dict.fromkeys([call.name for call in calls])), 1000) or None
    fields: dict[str, Any] = {"model": model or None, "summary": one_line(summary), "tool": tool}
    if not reply:
        return fields
    usage = reply.usage
    return fields | {
        "finish_reason": reply.finish_reason and one_line(masker.text(reply.finish_reason)),
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
    }


def answer_of(said: Message, response_id: str | None) -> Answer | None:
    text, calls = said.text, [(call.id, call.name, call.arguments) for call in said.tool_calls]
    return Answer(text, calls, response_id) if text or calls or response_id else None


def searchable_text(message: Message) -> str:
    calls = (part for part in message.parts if isinstance(part, ToolCall))
    texts = [message.reasoning, message.text, *(f"{c.name} {plain(c.arguments)}" for c in calls)]
    return "\n".join(filter(None, texts))


def _headline(model: str, message: Message, error: str | None) -> str:
    if error:
        return f"{model}: {error}"
    if calls := message.tool_calls:
        return f"{model} → {', '.join(map(str, calls))}"
    said = message.text.lstrip() or message.reasoning.lstrip()
    return f"{model}: {said}" if said else model
