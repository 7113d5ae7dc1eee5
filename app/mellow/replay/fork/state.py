"""Rebuilds from the log the state that a run had at one of its steps."""

from collections.abc import Callable, Iterator, Sequence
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
    answered_replay,
    checked_model,
    checked_object,
    complete_entry,
    point_at,
    request_text,
    response_text,
    wait_until_stored,
)
from mellow.replay.fork.secrets import ForkSecrets
from mellow.runtime.generation import problem_with, with_unique_ids
from mellow.runtime.loop import Opening
from mellow.runtime.reuse import ReusedStep
from mellow.runtime.sampling import FEEDBACK
from mellow.runtime.tools.http_tools import result_of
from mellow.runtime.tools.invocation import INTERRUPTED, NEVER_RUN
from mellow.runtime.tools.recorded_calls import KnownResult
from mellow.runtime.tools.results import Result
from mellow.runtime.tools.tool import ToolFailed
from mellow.store.read.reader import LogReader


@dataclass(frozen=True, slots=True)
class RecordedPrompt:
    """A recorded model request, split into the parts that a fork can change."""

    model: str
    """As provider/model."""
    instructions: str
    parameters: Json
    """As an agent's file has them."""
    tools: Sequence[ToolSpec]
    history: Sequence[Message]
    """The examples and the thread's earlier turns."""
    message: str
    """The user's message that began the run."""
    since: Sequence[Message]
    """What followed it: tool calls and their results, rejected answers and feedback."""

    @classmethod
    def of(cls, call: Entry, message: str) -> Self:
        """Reads the request of a model call. `message` is the one that began the run."""
        dialect = dialect_of(call.record)
        request = jsontext.parse(request_text(call))
        if not dialect or not isinstance(request, dict):
            raise UsageError(f"The log holds no request for {call.record.reference} to go on from.")
        read = dialect.read_for_resending(request)
        messages = _group_tool_results(list(_split_user_messages(read.messages)))
        instructions = ""
        if messages and messages[0].role == "system":
            instructions = messages.pop(0).text
        index, question, feedback = _find_question(messages, message)
        since = messages[index + 1 :]
        if feedback:
            since.insert(0, user_message(feedback))
        return cls(
            model=f"{call.record.provider}/{read.model}",
            instructions=instructions,
            parameters=_file_parameters(dialect, read.parameters),
            tools=read.tools,
            history=messages[:index],
            message=question,
            since=since,
        )

    def with_settings_of(self, other: "RecordedPrompt") -> Self:
        return replace(
            self, model=other.model, instructions=other.instructions, parameters=other.parameters
        )

    def changed(self, changes: Changes) -> Self:
        """A copy with the user's changes. Raises UsageError if one is not valid."""
        message = changes.get("message", self.message)
        if not message.strip():
            raise UsageError("The message is empty. Write something to ask.")
        model = checked_model(changes.get("model", self.model))
        parameters = self.parameters
        if "parameters" in changes:
            parameters = checked_object("parameters", changes["parameters"])
        return replace(
            self,
            message=message,
            instructions=changes.get("instructions", self.instructions),
            model=model,
            parameters=parameters,
        )


@dataclass(frozen=True, slots=True)
class ForkState:
    """The recorded model call and prompt at a fork point."""

    point: ForkPoint
    call: Entry
    """The model call at the fork point, or the replay that replaces it."""
    recorded: RecordedPrompt
    prompt: RecordedPrompt
    """The prompt to continue with: `recorded`, or that replay's edited one."""
    model_calls: list[Entry]
    """The calls around the fork point. They show which secrets their servers have seen."""


class PendingCalls(NamedTuple):
    """The model's answer that a fork reuses, if any, and the known results of its tool calls."""

    answer: Message | None
    known_results: dict[str | None, KnownResult]
    """By call id. A call that is not here is to be made."""


async def state_at(
    core: Core, record: Record, edit: Callable[[Entry], Entry] | None = None
) -> ForkState:
    """Loads the state for a step, or for a replay of one. Raises UsageError.

    `edit` changes the recorded calls before their prompt is read.
    """
    log = core.log
    point = await point_at(core.log, await wait_until_stored(core, record))
    message = request_text(await complete_entry(log, point.run))
    call = await complete_entry(log, point.call.record, with_response=point.tool is not None)
    model_calls = [call]
    if point.next_call and not point.next_call.withheld:
        model_calls.append(await log.entry(point.next_call))
    edited_calls = [edit(one) for one in model_calls] if edit else model_calls
    recorded = RecordedPrompt.of(edited_calls[0], message)
    if point.call.steps[0].taken != "here":
        # The run is itself a fork, and its changes are in none of the calls that it reused.
        recorded = replace(recorded, message=message or recorded.message)
        if len(model_calls) > 1:
            recorded = recorded.with_settings_of(RecordedPrompt.of(edited_calls[1], message))
    if point.is_start:
        recorded = replace(recorded, since=())
    if point.tool or not point.replay:
        return ForkState(point, call, recorded, prompt=recorded, model_calls=model_calls)
    replay = await answered_replay(log, point.replay)
    edited = RecordedPrompt.of(replay, message)
    if not replay.record.provider:  # It went to a server that is no provider of the run's.
        edited = replace(edited, model=recorded.model)
    return ForkState(point, replay, recorded, prompt=edited, model_calls=[*model_calls, replay])


def user_message(text: str) -> Message:
    return Message("user", [Text(text)])


def _find_question(messages: Sequence[Message], message: str) -> tuple[int, str, str]:
    """Returns the index of this turn's question, its text, and any feedback added to it."""
    latest_first = [(index, one.text) for index, one in enumerate(messages) if one.role == "user"][
        ::-1
    ]
    for index, text in latest_first:
        if text == message or text.startswith(f"{message}\n\n"):
            return index, message, text[len(message) + 2 :]
    # A guard or an edit changed it.
    for index, text in latest_first:
        if not text.startswith(FEEDBACK):
            question, added, feedback = text.partition(f"\n\n{FEEDBACK}")
            return index, question, added.lstrip() + feedback
    raise UsageError("The request holds no message of the user's, so no run can go on from it.")


def _split_user_messages(messages: Sequence[Message]) -> Iterator[Message]:
    """Separates the tool results and user messages that Anthropic's requests join into one."""
    for message in messages:
        if message.role != "user" or len(message.parts) < 2:
            yield message
            continue
        if results := message.tool_results:
            yield Message("tool", results)
        yield from (Message("user", [p]) for p in message.parts if not isinstance(p, ToolResult))


def _group_tool_results(messages: list[Message]) -> list[Message]:
    """Puts each round's results in one message and names their tools, as the runtime does."""
    names: dict[str | None, str] = {}
    joined: list[Message] = []
    for message in messages:
        names |= {call.id: call.name for call in message.tool_calls}
        if results := message.tool_results:
            parts: list[Part] = [replace(r, name=r.name or names.get(r.call_id)) for r in results]
            if joined and joined[-1].tool_results:
                parts = [*joined.pop().parts, *parts]
            message = Message("tool", parts)
        joined.append(message)
    return joined


def _file_parameters(dialect: Dialect, sent: Json) -> Json:
    """A request's parameters without those that the runtime adds for this one API."""
    if dialect.chat_api:
        return dialect.chat_api.read_parameters(sent)
    return other_fields(sent, dialect.transport_keys)


async def pending_at(
    log: LogReader, point: ForkPoint, call: Entry, changes: Changes
) -> PendingCalls:
    """Works out which of the tool calls at a fork point are to be made. Its text is masked."""
    if point.tool is None:
        if point.replay:
            return PendingCalls(_answer_in(call), {})
        return PendingCalls(None, {})
    answer = _answer_in(call)
    steps = [await complete_entry(log, tool.record) for tool in point.tools]
    step_of_call = _match_steps(answer.tool_calls, steps)
    branches = {tool.record.id: tool for tool in point.tools}
    known_results: dict[str | None, KnownResult] = {}
    arguments = {}
    for call_id, step in step_of_call.items():
        if step is None:
            known_results[call_id] = KnownResult(Result("cancelled", NEVER_RUN), ())
            continue
        branch = branches[step.record.id]
        if branch is point.tool:
            arguments[call_id] = _arguments(step, changes)
            if replacement := await _replacement_result(log, point, step, changes):
                known_results[call_id] = replacement
        else:
            arguments[call_id] = request_text(step)
            known_results[call_id] = _recorded_result(step, branch)
    if point.tool.record.id not in [step.record.id for step in step_of_call.values() if step]:
        raise UsageError(f"The model call that asked for {point.tool.record.reference} is gone.")
    parts = [_with_arguments(arguments, part) for part in answer.parts]
    return PendingCalls(Message("assistant", parts), known_results)


def _answer_in(call: Entry) -> Message:
    reply = reply_of(call)
    problem = problem_with(Sent(call, b"", reply, ()))
    if problem or not reply:
        raise UsageError(f"{call.record.reference} holds no answer to go on with. {problem}")
    return Message("assistant", list(with_unique_ids(reply.message.parts)))


def _match_steps(calls: list[ToolCall], steps: list[Entry]) -> dict[str | None, Entry | None]:
    """Matches each tool call to its recorded step, which does not hold the call's id.

    It matches by name and arguments first, and then by name alone, since a fork may have changed
    the arguments.
    """
    step_of_call: dict[str | None, Entry | None] = dict.fromkeys(call.id for call in calls)
    unmatched = list(steps)
    for is_exact, call in product((True, False), calls):
        matches = (
            step
            for step in unmatched
            if step.record.tool == one_line(call.name)
            and (not is_exact or request_text(step) == call.arguments)
        )
        if step_of_call[call.id]:
            continue
        if step := next(matches, None):
            step_of_call[call.id] = step
            unmatched.remove(step)
    return step_of_call


def _with_arguments(arguments: dict[str | None, str], part: Part) -> Part:
    # The step of a process that was killed has no arguments.
    if isinstance(part, ToolCall) and arguments.get(part.id):
        return replace(part, arguments=arguments[part.id])
    return part


def _arguments(step: Entry, changes: Changes) -> str:
    typed = changes.get("arguments")
    if typed is None:
        return request_text(step)
    return jsontext.dumps(checked_object("arguments", typed))


def _recorded_result(step: Entry, branch: Branch) -> KnownResult:
    text = INTERRUPTED
    if step.content.response:
        text = response_text(step)
    return KnownResult(Result(step.record.outcome or "interrupted", text), branch.reused)


async def _replacement_result(
    log: LogReader, point: ForkPoint, step: Entry, changes: Changes
) -> KnownResult | None:
    """The result to use for the tool call at the fork point, or None to make the call.

    It is made if its arguments were changed, or if nothing was.
    """
    if "result" in changes:
        return KnownResult(Result("ok", changes["result"]), (), step.record.id)
    if point.replay:
        result = await _result_of(log, point.replay)
        return KnownResult(result, [ReusedStep(point.replay, 0)], step.record.id)
    if changes and "arguments" not in changes and point.tool:
        return _recorded_result(step, point.tool)
    return None


async def _result_of(log: LogReader, replay: Record) -> Result:
    entry = await answered_replay(log, replay)
    try:
        body = entry.content.response.body if entry.content.response else b""
        return Result("ok", result_of(entry, body))
    except ToolFailed as error:
        return Result("failed", str(error))


async def unmasked(
    prompt: RecordedPrompt, pending: PendingCalls, secrets: ForkSecrets
) -> tuple[RecordedPrompt, PendingCalls]:
    """Puts the secrets back into the prompt and the pending calls. Raises MissingSecret."""

    async def messages(masked: Sequence[Message], first: int) -> list[Message]:
        return [
            await secrets.message(message, f"message {number} ({message.role}) of the recording")
            for number, message in enumerate(masked, first)
        ]

    calls = pending.answer.tool_calls if pending.answer else ()
    for call in calls:
        if call.id not in pending.known_results:
            await secrets.require_for(call)
    tools = [[tool.name, tool.description, tool.schema] for tool in prompt.tools]
    restored = RecordedPrompt(
        model=prompt.model,
        instructions=await secrets.text(prompt.instructions, "the instructions"),
        parameters=await secrets.value(prompt.parameters, "the parameters"),
        tools=[ToolSpec(*tool) for tool in await secrets.value(tools, "the tools' descriptions")],
        history=await messages(prompt.history, 1),
        message=await secrets.text(prompt.message, "the user's message"),
        since=await messages(prompt.since, len(prompt.history) + 2),
    )
    answer = None
    if pending.answer:
        answer = await secrets.message(pending.answer, "the model's last message")
    known_results = {}
    for call_id, known in pending.known_results.items():
        text = await secrets.text(known.result.text, f"the result of the tool call {call_id}")
        known_results[call_id] = known._replace(result=known.result._replace(text=text))
    return restored, PendingCalls(answer, known_results)


def portable(prompt: RecordedPrompt, pending: PendingCalls) -> tuple[RecordedPrompt, PendingCalls]:
    """Strips what only the original provider accepts: reasoning, signatures and the like."""
    history = [_portable_message(message) for message in prompt.history]
    since = [_portable_message(message) for message in prompt.since]
    if pending.answer:
        pending = pending._replace(answer=_portable_message(pending.answer))
    return replace(prompt, history=history, since=since), pending


def _portable_message(message: Message) -> Message:
    parts = [
        replace(part, extra={}) if isinstance(part, ToolCall) else part
        for part in message.parts
        if not isinstance(part, Reasoning | Attachment) and part not in message.server_tool_calls
    ]
    return Message(message.role, parts)


def turn_of(
    point: ForkPoint, prompt: RecordedPrompt, answer: Message | None
) -> tuple[list[Message], Opening]:
    """Returns what the thread keeps of this turn so far, and the state that the run begins in."""
    attempt = 1 + sum(one.record.kind == "validation" for one in point.before)
    since = prompt.since
    question = user_message(prompt.message)
    if attempt == 1:
        return [question, *since], Opening([question, *since], recorded_answer=answer)
    turn = [question, *(one for one in since if one.tool_calls or one.tool_results)]
    feedback = next((one.text for one in reversed(since) if one.role == "user"), None)
    if since and since[0].role == "user":
        # Feedback right after the question was sent as a part of it.
        question = user_message(f"{prompt.message}\n\n{since[0].text}")
        since = since[1:]
    return turn, Opening([question, *since], attempt, feedback, answer)


def earlier_rounds(point: ForkPoint) -> int:
    """How many rounds of tool calls the earlier attempts made."""
    kinds = [one.record.kind for one in point.before]
    validations = [index for index, kind in enumerate(kinds) if kind == "validation"]
    earlier = kinds[: max(validations, default=0)]
    return sum(pair == ("model", "tool") for pair in pairwise(earlier))


def reused_before(point: ForkPoint) -> Sequence[ReusedStep]:
    """The steps that the fork takes from the original run."""
    steps = [step for branch in point.before for step in branch.reused]
    if point.tool:
        return [*steps, *point.call.reused]
    if point.replay:
        return [*steps, ReusedStep(point.replay, 0)]
    return steps
