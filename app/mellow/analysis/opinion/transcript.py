"""A run as compact text for a model to read: each message, call and result once, by its step."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mellow.analysis.context import text_tokens
from mellow.analysis.traces import Action, RunActions, load_actions, load_trace
from mellow.base.errors import UsageError
from mellow.base.records import SIDE_ROLES, Entry, Record
from mellow.base.text import one_line, plural, visible, well_formed
from mellow.capture.programs import users_words, without_notes
from mellow.dialects.conversation import INSTRUCTION_ROLES, Conversation, Message, Text
from mellow.dialects.reading import conversation_of, reply_of
from mellow.dialects.request_editing import instructions_of
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import entries_without_repeats

_SHORTEST_CUT = 120
_LONGEST_CUT = 20_000
_MARGIN = "| "


class Block(NamedTuple):
    """One thing that was said or done."""

    step: Record | None
    """None for what belongs to no step, such as the instructions."""
    heading: str
    text: str
    weight: int = 1
    """How many times the usual length it keeps, where texts must be cut."""

    def written(self, length: int) -> str:
        """Each recorded line gets a margin, so that no text can pose as a heading."""
        lines = _cut(self.text.strip(), length * self.weight).splitlines()
        heading = one_line(self.heading)
        if self.step:
            heading = f"{self.step.reference} {heading}"
        quoted = [_MARGIN + visible(line.expandtabs(2)) for line in lines if line.strip()]
        return well_formed("\n".join([visible(heading), *quoted]))


@dataclass(frozen=True, slots=True)
class Transcript:
    """All that a run said and did, masked."""

    trace_id: str
    blocks: Sequence[Block]
    model_calls: Sequence[Record]

    def asker_of(self, step: Record) -> Record | None:
        """The model call that a tool call or a request came of."""
        earlier = [call for call in self.model_calls if call.started_us <= step.started_us]
        parents = [call for call in earlier if call.id == step.parent_id]
        return next(reversed(parents or earlier), None)

    def step(self, seq: int) -> Record | None:
        steps = [block.step for block in self.blocks if block.step]
        return next((step for step in steps if step.seq == seq), None)

    def blocks_with(self, quote: str) -> list[Block]:
        """The blocks that hold a quote, apart from its spacing and letter case."""
        words = _comparable(quote.replace(f"\n{_MARGIN}", " ").removeprefix(_MARGIN))
        return [block for block in self.blocks if words and words in _comparable(block.text)]

    def within(self, tokens: int) -> str:
        """The text, in about so many tokens. Long texts lose their middle, then the run does."""

        def size(blocks: Sequence[Block], length: int) -> int:
            # Mellow's estimate can be a tenth too low.
            return sum(text_tokens(block.written(length)) + 1 for block in blocks) * 11 // 10

        blocks = self.blocks
        lengths = [_SHORTEST_CUT]
        while lengths[-1] < _LONGEST_CUT:
            lengths.append(lengths[-1] * 5 // 4)
        fitting = bisect_right(lengths, tokens, key=lambda length: size(blocks, length))
        if not fitting:
            counts = range(1, len(blocks))
            kept = bisect_right(counts, tokens, key=lambda n: size(_ends(blocks, n), lengths[0]))
            blocks = _ends(blocks, max(kept, 2))
        return "\n".join(block.written(lengths[max(0, fitting - 1)]) for block in blocks)


async def load_transcript(log: LogReader, trace_id: str) -> Transcript:
    """Raises UsageError if the log holds none of the run's conversation."""
    run = await load_actions(log, trace_id)
    warnings = {step.record.id: step.warnings for step in (await load_trace(log, trace_id)).steps}
    calls = [call for call in run.model_calls if call.seq and call.role not in SIDE_ROLES]
    entries = await entries_without_repeats(log, calls)
    by_id = {call.id: call for call in calls}
    events: list[tuple[int, list[Block]]] = []
    seen: set[object] = set()
    for call in calls:
        if call.id in entries:
            events.append((call.started_us, list(_call_blocks(entries[call.id], seen))))
    if not any(block.text for _, blocks in events for block in blocks):
        raise UsageError("The log holds no conversation of this run, so there is nothing to read.")
    for action in run.actions:
        step = action.record if action.record.seq else by_id.get(action.record.parent_id or "")
        events.append((action.record.started_us, list(_tool_blocks(action, step))))
    for record in (step.record for step in run.timeline.steps):
        if record.kind == "http" and (problem := _problem(record, warnings.get(record.id, ()))):
            block = Block(record, "a request of the program, unseen by the agent", problem)
            events.append((record.started_us, [block]))
    events.sort(key=lambda event: event[0])
    blocks = [block for _, some in events for block in some]
    return Transcript(trace_id, [*blocks, *_ending(run)], calls)


def _call_blocks(entry: Entry, seen: set[object]) -> Iterator[Block]:
    """What a model call was the first to read, and its answer. `seen` is kept between calls."""
    call = entry.record
    agent = f"agent {call.agent}" if call.agent else "agent"
    conversation = conversation_of(entry)
    if conversation:
        own = call.conversation_id or call.agent
        if own not in seen:
            seen.add(own)
            yield from _opening_blocks(conversation, agent, seen)
        for message in _after_last_answer(conversation.messages):
            words = users_words(part.text for part in message.parts if isinstance(part, Text))
            # A call that is tried again brings the same message.
            if message.role == "user" and words and (own, words, call.question) not in seen:
                seen.add((own, words, call.question))
                yield Block(None, f"Message to the {agent}", words, 4)
    reply = reply_of(entry)
    if call.outcome != "ok":
        yield Block(call, f"the model call is {call.outcome}", call.error or "")
    if reply and reply.message.reasoning.strip():
        yield Block(call, f"the {agent} thinks", reply.message.reasoning)
    if reply and reply.message.text.strip():
        yield Block(call, f"the {agent} says", reply.message.text, 2)


def _opening_blocks(conversation: Conversation, agent: str, seen: set[object]) -> Iterator[Block]:
    instructions = instructions_of(conversation)
    tools = "\n".join(f"{one.name}: {one_line(one.description, 200)}" for one in conversation.tools)
    for name, text in (("Instructions", instructions), ("Tools", tools)):
        if text and text not in seen:
            seen.add(text)
            yield Block(None, f"{name} of the {agent}", text, 6)
    newest = len(_after_last_answer(conversation.messages))
    for message in conversation.messages[: len(conversation.messages) - newest]:
        if message.role not in INSTRUCTION_ROLES:
            results = [result.text for result in message.tool_results]
            text = "\n".join([message.text, *map(str, message.tool_calls), *results])
            yield Block(None, f"Earlier message, from the {message.role}", text)


def _after_last_answer(messages: Sequence[Message]) -> Sequence[Message]:
    answers = [index for index, message in enumerate(messages) if message.role == "assistant"]
    return messages[answers[-1] + 1 :] if answers else messages


def _tool_blocks(action: Action, step: Record | None) -> Iterator[Block]:
    yield Block(step, "the agent calls a tool", str(action.call))
    if action.result is not None:
        heading = "the tool returns" if action.record.outcome == "ok" else "the tool fails"
        yield Block(step, heading, without_notes(action.result))


def _problem(request: Record, warnings: Sequence[str]) -> str:
    problems = list(warnings)
    if request.outcome != "ok":
        problems.append(f"{request.status or ''} {request.error or request.outcome}")
    return "\n".join([request.summary, *problems]) if problems else ""


def _ending(run: RunActions) -> list[Block]:
    blocks = []
    root = run.timeline.run
    if root and root.error:
        blocks.append(Block(None, "The run ended with an error", root.error))
    labels = run.timeline.summary.labels
    if labels.passed is False and labels.note:
        blocks.append(Block(None, "Why the run counts as failed", labels.note, 4))
    return blocks


def _ends(blocks: Sequence[Block], count: int) -> list[Block]:
    """So many of the first and the last blocks, with a line for the rest."""
    if count >= len(blocks):
        return list(blocks)
    first = (count + 1) // 2
    gap = Block(None, f"[{plural(len(blocks) - count, 'item')} left out]", "")
    return [*blocks[:first], gap, *blocks[len(blocks) - count + first :]]


def _cut(text: str, length: int) -> str:
    if len(text) <= length + 40:
        return text
    tail = length // 3
    left_out = len(text) - length
    return f"{text[: length - tail]} [{left_out:,} characters left out] {text[-tail:]}"


def _comparable(text: str) -> str:
    return "".join(text.casefold().split())
