"""One try at a model's answer: one request, one record, and the hooks around it."""

import os
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace

from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.sender import Sent
from mellow.dialects.assembler import TOKEN_LIMITS
from mellow.dialects.conversation import Conversation, Message, Part, Reply, Text, ToolCall
from mellow.plugins import GenerationPostCall, GenerationPreCall
from mellow.plugins.firing import fire
from mellow.records import Kind, Record, new_id
from mellow.text import one_line
from mellow.units import MILLISECOND

_RAISE_LIMIT = "Raise the limit under `parameters` in the agent's file."
_SILENCE = Message("assistant", ())


@dataclass(frozen=True, slots=True)
class CallContext(Context):
    """Knows its record's id beforehand, so that a hook can name the call before it is made."""

    record_id: str = field(default_factory=new_id)

    @classmethod
    def within(cls, context: Context) -> "CallContext":
        return cls(*(getattr(context, one.name) for one in fields(Context)))

    def new_record(self, kind: Kind, summary: str) -> Record:
        return Context.new_record(self, kind, summary)._replace(id=self.record_id)


async def before_call(
    capture: Capture,
    call: CallContext,
    conversation: Conversation,
    prompt: str,
    feedback: str | None,
) -> Conversation:
    """The conversation as the guards left it. What they change is sent, and not kept."""
    ruled = await fire(
        capture,
        GenerationPreCall,
        lambda: GenerationPreCall(
            record_id=call.record_id,
            trace_id=call.trace_id,
            generation_id=call.record_id,
            model=conversation.model,
            prompt=prompt,
            messages=list(conversation.messages),
            parameters=deepcopy(conversation.parameters),
            repair_feedback=feedback,
        ),
    )
    if ruled is None:
        return conversation
    return replace(conversation, messages=ruled.messages, parameters=ruled.parameters)


async def after_call(capture: Capture, model: str, sent: Sent, problem: str | None) -> Message:
    """The model's message as the guards left it."""
    record = sent.entry.record
    parts = list(with_ids((sent.reply.message if sent.reply else _SILENCE).parts))
    message = Message("assistant", parts)
    ruled = await fire(
        capture,
        GenerationPostCall,
        lambda: GenerationPostCall(
            record_id=record.id,
            trace_id=record.trace_id,
            generation_id=record.id,
            model=model,
            response=message.text,
            latency_ms=(record.duration_us or 0) / MILLISECOND,
            input_tokens=record.input_tokens,
            output_tokens=record.output_tokens,
            tool_calls=message.tool_calls,
            error=problem,
        ),
    )
    if ruled is None or ruled.response == message.text:
        return message
    others: list[Part] = [part for part in parts if not isinstance(part, Text)]
    at = next((i for i, part in enumerate(others) if isinstance(part, ToolCall)), len(others))
    return Message("assistant", [*others[:at], Text(ruled.response), *others[at:]])


def problem_with(sent: Sent) -> str | None:
    """Why the reply cannot be used, if it cannot."""
    record, reply = sent.entry.record, sent.reply
    advice = f" {_RAISE_LIMIT}" if record.finish_reason in TOKEN_LIMITS else ""
    if reply and reply.ending == "refused":
        return _refusal(reply)
    if record.error:
        return record.error + advice
    if not reply or not reply.complete or not (reply.finish_reason or reply.message.parts):
        return (
            f"{record.provider} did not answer as a model would. "
            "Check its base_url and api in the settings."
        )
    if advice and not (reply.message.text or reply.message.tool_calls):
        return f"The token limit came before any answer.{advice}"
    if reply.ending == "unknown":
        return (
            f"The model stopped with {one_line(reply.finish_reason or '', 80)!r}, which is no "
            "ordinary ending, so its answer may not be whole. Try again."
        )
    if is_paused(sent):
        return "The provider paused the answer before its end."
    return None


def is_paused(sent: Sent) -> bool:
    """Whether the answer goes on when it is sent back as it is."""
    if sent.reply is None or sent.entry.record.error:
        return False
    return sent.reply.ending == "paused" and not sent.reply.message.tool_calls


def _refusal(reply: Reply) -> str:
    if reply.refusal:
        return f"The model refused: {one_line(reply.refusal, 1000)}"
    return (
        f"The model refused, or the provider's filter stopped it ({reply.finish_reason}). "
        "Reword the message."
    )


def with_ids(parts: Sequence[Part]) -> Iterator[Part]:
    """Results are matched to calls by id, so each call needs one of its own."""
    taken: set[str | None] = {None}
    for part in parts:
        if isinstance(part, ToolCall):
            if part.id in taken:
                part = replace(part, id=f"made_up_{os.urandom(6).hex()}")
            taken.add(part.id)
        yield part
