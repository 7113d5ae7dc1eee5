"""A run as it stood at one of its steps, rebuilt from the log for the runtime to go on from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple, Self

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Record
from mellow.base.text import one_line
from mellow.capture.http.sender import Sent
from mellow.core import Core
from mellow.dialects.conversation import (
    Attachment,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    other_fields,
)
from mellow.dialects.dialect import Dialect
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_of
from mellow.replay.fork.point import (
    Branch,
    Changes,
    ForkPoint,
    answered,
    checked_model,
    checked_object,
    point_at,
    request_text,
    response_text,
    stored,
    whole,
)
from mellow.replay.fork.secrets import ForkSecrets
from mellow.runtime.generation import problem_with, with_unique_ids
from mellow.runtime.loop import Opening
from mellow.runtime.reuse import Reused
from mellow.runtime.sampling import FEEDBACK
from mellow.runtime.tools.http_tools import result_of
from mellow.runtime.tools.invocation import INTERRUPTED, NEVER_RUN
from mellow.runtime.tools.recorded_calls import Settled
from mellow.runtime.tools.results import Result
from mellow.runtime.tools.tool import ToolFailed
from mellow.store.read.reader import LogReader


@dataclass(frozen=True, slots=True)
class RecordedPrompt:
    model: str
    """As provider/model."""
    instructions: str
    parameters: Json
    """As an agent's file has them."""
    tools: Sequence[ToolSpec]
    history: Sequence[Message]
    """The examples and the thread's earlier turns."""
    message: str
    since: Sequence[Message]
    """Tool calls and their results, rejected answers and feedback."""

    @classmethod
    def of(cls, call: Entry, message: str) -> Self:
        """`message` is the one that began the run."""
        dialect, request = dialect_of(call.record), jsontext.parse(request_text(call))
        if not dialect or not isinstance(request, dict):
            raise UsageError(f"The log holds no request for {call.record.reference} to go on from.")
        read = dialect.read_for_resending(request)
        messages = _named(list(_apart(read.messages)))
        instructions = messages.pop(0).text if messages and messages[0].role == "system" else ""
        at, asked, feedback = _question_in(messages, message)
        since = [*([user_message(feedback)] if feedback else []), *messages[at + 1 :]]
        model = f"{call.record.provider}/{read.model}"
        parameters = _as_in_a_file(dialect, read.parameters)
        return cls(model, instructions, parameters, read.tools, messages[:at], asked, since)

    def with_settings_of(self, other: "RecordedPrompt") -> Self:
        return replace(
            self, model=other.model, instructions=other.instructions, parameters=other.parameters
        )

    def changed(self, changes: Changes) -> Self:
        message, typed = changes.get("message", self.message), changes.get("parameters")
        if not message.strip():
            raise UsageError("The message is empty. Write something to ask.")
        return replace(
            self,
            message=message,
            instructions=changes.get("instructions", self.instructions),
            model=checked_model(changes.get("model", self.model)),
            parameters=self.parameters if typed is None else checked_object("parameters", typed),
        )


def user_message(text: str) -> Message:
    return Message("user", [Text(text)])


def _question_in(messages: Sequence[Message], message: str) -> tuple[int, str, str]:
    """Where this turn starts, what was asked, and any feedback that was added to it."""
    asked = [(at, one.text) for at, one in enumerate(messages) if one.role == "user"][::-1]
    for at, text in asked:
        if text == message or text.startswith(f"{message}\n\n"):
            return at, message, text[len(message) + 2 :]
    # A guard or an edit changed it.
    for at, text in asked:
        if not text.startswith(FEEDBACK):
            question, added, feedback = text.partition(f"\n\n{FEEDBACK}")
            return at, question, added.lstrip() + feedback
    raise UsageError("The request holds no message of the user's, so no run can go on from it.")


def _apart(messages: Sequence[Message]) -> Iterator[Message]:
    """Anthropic's requests join neighbours that are on the user's side."""
    for message in messages:
        if message.role != "user" or len(message.parts) < 2:
            yield message
            continue
        if results := message.tool_results:
            yield Message("tool", results)
        yield from (Message("user", [p]) for p in message.parts if not isinstance(p, ToolResult))


def _named(messages: list[Message]) -> list[Message]:
    """The results of one round share a message, and name their tools, as the runtime has them."""
    names: dict[str | None, str] = {}
    joined: list[Message] = []
    for message in messages:
        names |= {call.id: call.name for call in message.tool_calls}
        if results := message.tool_results:
            parts: list[Part] = [replace(r, name=r.name or names.get(r.call_id)) for r in results]
            earlier = joined.pop().parts if joined and joined[-1].tool_results else ()
            message = Message("tool", [*earlier, *parts])
        joined.append(message)
    return joined


def _as_in_a_file(dialect: Dialect, sent: Json) -> Json:
    """A request's parameters without those that the runtime adds for this one API."""
    if dialect.provider_api and dialect.provider_api.chat:
        return dialect.provider_api.chat.read_parameters(sent)
    return other_fields(sent, dialect.transport_keys)


@dataclass(frozen=True, slots=True)
class ForkState:
    point: ForkPoint
    call: Entry
    """The model call there, or the replay that stands in for it."""
    recorded: RecordedPrompt
    dialogue: RecordedPrompt
    """As it was recorded, or as that replay has it."""
    witnesses: list[Entry]
    """Model calls, which show what secrets their servers have seen."""


async def scene_at(core: Core, record: Record) -> ForkState:
    log, point = core.log, await point_at(core.log, await stored(core, record))
    message = request_text(await whole(log, point.run))
    call = await whole(log, point.call.record, with_response=point.tool is not None)
    recorded, witnesses = RecordedPrompt.of(call, message), [call]
    if point.next_call and not point.next_call.withheld:
        witnesses.append(await log.entry(point.next_call))
    if point.call.moves[0].taken != "here":
        # The run is itself a fork, and its changes are in none of the calls that it reused.
        recorded = replace(recorded, message=message or recorded.message)
        if witnesses[1:]:
            recorded = recorded.with_settings_of(RecordedPrompt.of(witnesses[1], message))
    if point.is_start:
        recorded = replace(recorded, since=())
    if point.tool or not point.replay:
        return ForkState(point, call, recorded, recorded, witnesses)
    replay = await answered(log, point.replay)
    edited = RecordedPrompt.of(replay, message)
    if not replay.record.provider:  # It went to a server that is no provider of the run's.
        edited = replace(edited, model=recorded.model)
    return ForkState(point, replay, recorded, edited, [*witnesses, replay])


class PendingCalls(NamedTuple):
    """Masked."""

    said: Message | None
    settled: dict[str | None, Settled]


async def pending_at(
    log: LogReader, point: ForkPoint, call: Entry, changes: Changes
) -> PendingCalls:
    if point.tool is None:
        return PendingCalls(_said_in(call) if point.replay else None, {})
    said = _said_in(call)
    steps = [await whole(log, tool.record) for tool in point.tools]
    made = _paired(said.tool_calls, steps)
    branches = {tool.record.id: tool for tool in point.tools}
    settled: dict[str | None, Settled] = {}
    arguments = {}
    for call_id, step in made.items():
        if step is None:
            settled[call_id] = Settled(Result("cancelled", NEVER_RUN), ())
        elif (branch := branches[step.record.id]) is not point.tool:
            arguments[call_id], settled[call_id] = request_text(step), _as_it_was(step, branch)
        else:
            arguments[call_id] = _arguments(step, changes)
            if outcome := await _instead(log, point, step, changes):
                settled[call_id] = outcome
    if point.tool.record.id not in [step.record.id for step in made.values() if step]:
        raise UsageError(f"The model call that asked for {point.tool.record.reference} is gone.")
    return PendingCalls(Message("assistant", [_with(arguments, p) for p in said.parts]), settled)


def _said_in(call: Entry) -> Message:
    reply = reply_of(call)
    problem = problem_with(Sent(call, b"", reply, ()))
    if problem or not reply:
        raise UsageError(f"{call.record.reference} holds no answer to go on with. {problem}")
    return Message("assistant", list(with_unique_ids(reply.message.parts)))


def _paired(calls: list[ToolCall], steps: list[Entry]) -> dict[str | None, Entry | None]:
    """A step holds no call's id. It has other arguments if a fork changed them."""
    made: dict[str | None, Entry | None] = dict.fromkeys(call.id for call in calls)
    waiting = list(steps)
    for is_exact, call in product((True, False), calls):
        alike = (
            step
            for step in waiting
            if step.record.tool == one_line(call.name)
            and (not is_exact or request_text(step) == call.arguments)
        )
        if not made[call.id] and (step := next(alike, None)):
            made[call.id] = step
            waiting.remove(step)
    return made


def _with(arguments: dict[str | None, str], part: Part) -> Part:
    # The step of a process that was killed holds none.
    if isinstance(part, ToolCall) and arguments.get(part.id):
        return replace(part, arguments=arguments[part.id])
    return part


def _arguments(step: Entry, changes: Changes) -> str:
    if (typed := changes.get("arguments")) is None:
        return request_text(step)
    return jsontext.dumps(checked_object("arguments", typed))


def _as_it_was(step: Entry, branch: Branch) -> Settled:
    text = response_text(step) if step.content.response else INTERRUPTED
    return Settled(Result(step.record.outcome or "interrupted", text), branch.reused)


async def _instead(
    log: LogReader, point: ForkPoint, step: Entry, changes: Changes
) -> Settled | None:
    """None if the call is to be made: with new arguments, or because nothing else is to change."""
    if "result" in changes:
        return Settled(Result("ok", changes["result"]), (), step.record.id)
    if point.replay:
        result = await _result_of(log, point.replay)
        return Settled(result, [Reused(point.replay, 0)], step.record.id)
    if changes and "arguments" not in changes and point.tool:
        return _as_it_was(step, point.tool)
    return None


async def _result_of(log: LogReader, replay: Record) -> Result:
    entry = await answered(log, replay)
    try:
        body = entry.content.response.body if entry.content.response else b""
        return Result("ok", result_of(entry, body))
    except ToolFailed as error:
        return Result("failed", str(error))


async def unmasked(
    dialogue: RecordedPrompt, pending: PendingCalls, secrets: ForkSecrets
) -> tuple[RecordedPrompt, PendingCalls]:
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
    restored = RecordedPrompt(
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
    return restored, PendingCalls(said, settled)


def portable(
    dialogue: RecordedPrompt, pending: PendingCalls
) -> tuple[RecordedPrompt, PendingCalls]:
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
    point: ForkPoint, dialogue: RecordedPrompt, said: Message | None
) -> tuple[list[Message], Opening]:
    """What the thread keeps of this turn, and how the model is asked next."""
    attempt = 1 + sum(one.record.kind == "validation" for one in point.before)
    since, asked = dialogue.since, user_message(dialogue.message)
    if attempt == 1:
        return [asked, *since], Opening([asked, *since], recorded_answer=said)
    turn = [asked, *(one for one in since if one.tool_calls or one.tool_results)]
    feedback = next((one.text for one in reversed(since) if one.role == "user"), None)
    if since and since[0].role == "user":
        asked, since = user_message(f"{dialogue.message}\n\n{since[0].text}"), since[1:]
    return turn, Opening([asked, *since], attempt, feedback, said)


def spent_rounds(point: ForkPoint) -> int:
    """How often tools were called in the attempts before this one."""
    kinds = [one.record.kind for one in point.before]
    earlier = kinds[: max([at for at, kind in enumerate(kinds) if kind == "validation"], default=0)]
    return sum(pair == ("model", "tool") for pair in pairwise(earlier))


def reused_before(point: ForkPoint) -> Sequence[Reused]:
    steps = [step for branch in point.before for step in branch.reused]
    if point.tool:
        return [*steps, *point.call.reused]
    return [*steps, Reused(point.replay, 0)] if point.replay else steps
