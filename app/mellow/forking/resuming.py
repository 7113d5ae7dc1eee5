"""Turns what was recorded, with the user's changes, into what the runtime goes on from."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from mellow.dialects.conversation import Attachment, Message, Reasoning, ToolCall, ToolSpec
from mellow.forking.dialogue import Dialogue, user_message
from mellow.forking.pending import Pending
from mellow.forking.point import Point
from mellow.forking.secrets import Secrets
from mellow.runtime.loop import Opening
from mellow.runtime.reuse import Reused


async def unmasked(
    dialogue: Dialogue, pending: Pending, secrets: Secrets
) -> tuple[Dialogue, Pending]:
    """Raises MissingSecret if a secret cannot be put back."""

    async def messages(some: Sequence[Message], first: int) -> list[Message]:
        return [
            await secrets.message(one, f"message {number} ({one.role}) of the recording")
            for number, one in enumerate(some, first)
        ]

    for call in pending.said.tool_calls if pending.said else ():
        if call.id not in pending.settled:
            await secrets.require_for(call)
    tools = [[tool.name, tool.description, tool.schema] for tool in dialogue.tools]
    restored = Dialogue(
        dialogue.model,
        await secrets.text(dialogue.instructions, "the instructions"),
        await secrets.value(dialogue.parameters, "the parameters"),
        [ToolSpec(*tool) for tool in await secrets.value(tools, "the tools' descriptions")],
        await messages(dialogue.history, 1),
        await secrets.text(dialogue.message, "the user's message"),
        await messages(dialogue.since, len(dialogue.history) + 2),
    )
    said = pending.said and await secrets.message(pending.said, "the model's last message")
    settled = {}
    for call_id, one in pending.settled.items():
        text = await secrets.text(one.result.text, f"the result of the tool call {call_id}")
        settled[call_id] = one._replace(result=one.result._replace(text=text))
    return restored, Pending(said, settled)


def portable(dialogue: Dialogue, pending: Pending) -> tuple[Dialogue, Pending]:
    """Without the reasoning and signatures that only the provider who wrote them accepts."""
    history, since = (list(map(_plain, some)) for some in (dialogue.history, dialogue.since))
    said = pending.said and _plain(pending.said)
    return replace(dialogue, history=history, since=since), pending._replace(said=said)


def _plain(message: Message) -> Message:
    parts = [
        replace(part, extra={}) if isinstance(part, ToolCall) else part
        for part in message.parts
        if not isinstance(part, Reasoning | Attachment) and part not in message.server_tool_calls
    ]
    return Message(message.role, parts)


def turn_of(
    point: Point, dialogue: Dialogue, said: Message | None
) -> tuple[list[Message], Opening]:
    """What the thread keeps of this turn, and how the model is asked next."""
    attempt = 1 + sum(one.record.kind == "validation" for one in point.before)
    since, asked = dialogue.since, user_message(dialogue.message)
    if attempt == 1:
        return [asked, *since], Opening([asked, *since], said=said)
    turn = [asked, *(one for one in since if one.tool_calls or one.tool_results)]
    feedback = next((one.text for one in reversed(since) if one.role == "user"), None)
    if since and since[0].role == "user":
        asked, since = user_message(f"{dialogue.message}\n\n{since[0].text}"), since[1:]
    return turn, Opening([asked, *since], attempt, feedback, said)


def spent_rounds(point: Point) -> int:
    """How often tools were called in the attempts before this one."""
    kinds = [one.record.kind for one in point.before]
    earlier = kinds[: max([at for at, kind in enumerate(kinds) if kind == "validation"], default=0)]
    return sum(pair == ("model", "tool") for pair in pairwise(earlier))


def reused_before(point: Point) -> Sequence[Reused]:
    steps = [step for branch in point.before for step in branch.reused]
    if point.tool:
        return [*steps, *point.call.reused]
    return [*steps, Reused(point.replay, 0)] if point.replay else steps
