"""The parts of a run's prompts that could be taken away: passages, and whole tools."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from mellow.base.records import Record
from mellow.capture.programs import STAMPS, users_words
from mellow.dialects.conversation import INSTRUCTION_ROLES, Conversation, Text, ToolResult
from mellow.dialects.reading import conversation_of
from mellow.replay.rerun import Edit, RemovePassages, RemoveTool
from mellow.replay.rerun.passages import passages_in
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import entries_without_repeats

Kind = Literal["instructions", "result", "message", "description", "tool"]
"""In the order in which they are tried."""


class Suspect(NamedTuple):
    """Something that the model read."""

    kind: Kind
    place: str
    """Such as `instructions, part 17 of 50`."""
    text: str
    """Masked. Of a tool, its name."""
    call: Record
    """The first model call that had it."""

    def as_json(self) -> dict[str, Any]:
        call = {"id": self.call.id, "seq": self.call.seq}
        return {"place": self.place, "text": self.text, "kind": self.kind, "call": call}


def edits_without(suspects: Iterable[Suspect]) -> list[Edit]:
    """The edits that take these away from each request."""
    edits: list[Edit] = []
    passages = []
    for suspect in suspects:
        if suspect.kind == "tool":
            edits.append(RemoveTool(suspect.text))
        else:
            passages.append(suspect.text)
    if passages:
        edits.append(RemovePassages(passages))
    return edits


async def suspects_in(log: LogReader, calls: Sequence[Record]) -> list[Suspect]:
    """What these model calls read, each part once, in the order in which it first came."""
    entries = await entries_without_repeats(log, calls)
    found: dict[tuple[bool, str], Suspect] = {}
    tool_names: dict[str | None, str] = {}
    for call in calls:
        conversation = conversation_of(entries[call.id]) if call.id in entries else None
        if not conversation:
            continue
        for message in conversation.messages:
            tool_names |= {one.id: one.name for one in message.tool_calls}
        for suspect in _suspects(call, conversation, tool_names, is_first=call is calls[0]):
            found.setdefault((suspect.kind == "tool", suspect.text), suspect)
    return list(found.values())


def _suspects(
    call: Record, conversation: Conversation, tool_names: dict[str | None, str], *, is_first: bool
) -> Iterator[Suspect]:
    texts: list[tuple[Kind, str, str]] = []
    instructions = []
    for message in conversation.messages:
        for part in message.parts:
            if isinstance(part, ToolResult):
                name = part.name or tool_names.get(part.call_id) or "a tool"
                texts.append(("result", f"result of {name}", part.text))
            elif not isinstance(part, Text) or STAMPS.compiled().match(part.text):
                continue
            elif message.role in INSTRUCTION_ROLES:
                instructions += passages_in(part.text)
            # The model's own words in this run are new in each rerun. Those before it are examples.
            elif message.role == "user" or is_first:
                texts.append(("message", f"{message.role} message", part.text))
    yield from _numbered(call, "instructions", "instructions", instructions)
    # Without its task, a run would pass or fail for another reason.
    tasks = [text for kind, _, text in texts if kind == "message" and users_words([text])]
    for kind, place, text in texts:
        passages = passages_in(text)
        if tasks[-1:] != [text] or len(passages) > 1:
            yield from _numbered(call, kind, place, passages)
    for tool in conversation.tools:
        place = f"description of {tool.name}"
        yield from _numbered(call, "description", place, passages_in(tool.description))
        yield Suspect("tool", f"tool {tool.name}", tool.name, call)


def _numbered(call: Record, kind: Kind, place: str, passages: list[str]) -> Iterator[Suspect]:
    for number, passage in enumerate(passages, 1):
        if len(passages) > 1:
            yield Suspect(kind, f"{place}, part {number} of {len(passages)}", passage, call)
        else:
            yield Suspect(kind, place, passage, call)
