"""Reads Claude Code's own logs, which it keeps under ~/.claude/projects.

A session is one file, with a line for each block of a message. Its sub-agents are in files of their
own, or in the same file in old versions. Recent versions also log the system prompt and the tools.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.labels import Labels
from mellow.base.records import Entry, Record, Role
from mellow.base.text import well_formed
from mellow.base.units import SECOND, now
from mellow.capture.masking import Masker
from mellow.capture.programs import users_words
from mellow.dialects import reported
from mellow.dialects.conversation import Reply, Usage
from mellow.dialects.registry import dialect_named
from mellow.formats.conversations.building import (
    Answer,
    ImportedConversation,
    record_id,
    root_entry,
)
from mellow.formats.conversations.files import Reading, moment_of

STILL_WRITING_US = 600 * SECOND
"""An unfinished last answer that is younger than this is left for the next import."""

_NO_SETUP = "Claude Code's log does not hold the system prompt or the tools"
_NO_HISTORY = "Claude Code's log holds only the end of it"
_SIDE_CALLS = "model-calls"
"""The `agentId` under which it logs calls such as a compaction's."""
_SIDE_ROLES: dict[str, Role] = {"compact": "compaction", "generate_session_title": "title"}
_NO_MODEL = "<synthetic>"
"""The model of what Claude Code itself writes in the assistant's name."""


@dataclass(slots=True)
class _Spawn:
    """A tool call that started a sub-agent."""

    call_id: str
    prompt: str
    name: str
    agent_id: str = ""
    step: Record | None = None


@dataclass(slots=True)
class _OpenAnswer:
    """An answer of which more lines may follow."""

    key: tuple[str, str]
    message: Json
    blocks: list[Json]
    started_us: int
    ended_us: int
    is_error: bool


class Session:
    """One session of Claude Code, as one trace."""

    def __init__(self, session_id: str, masker: Masker, reading: Reading, seen: set[str]) -> None:
        self.masker = masker
        self.seen = seen
        """The record ids of the answers that were read. A resumed session repeats some."""
        self.spawns: list[_Spawn] = []
        self.reading = reading
        self._id = session_id
        self._root: Entry | None = None
        self._is_root_given = False

    def entries(self, main: Path | None, others: Sequence[Path]) -> Iterator[Entry]:
        """The entries of the session's file, and then of its sub-agents' files."""
        for entry in self._entries(main, others):
            if self._root and not self._is_root_given:
                self._is_root_given = True
                yield self._root
            yield entry

    def root(self, question: str, started_us: int) -> Record:
        """The trace's root record, which the first caller names."""
        if not self._root:
            title = f"Claude Code: {self.masker.text(well_formed(question))}"
            root_id = record_id("claude-code", self._id)
            self._root = root_entry(root_id, title.rstrip(": "), started_us - 1, Labels())
        return self._root.record

    def _entries(self, main: Path | None, others: Sequence[Path]) -> Iterator[Entry]:
        inline: dict[str, list[Json]] = defaultdict(list)
        if main:
            yield from _Thread(self).entries(_main_lines(self._lines(main), inline))
        for lines in inline.values():
            yield from _Thread(self, {}).entries(lines)
        # A sub-agent may start others, whose files are then read after its own.
        described = [(_description(path), path) for path in others]
        described.sort(key=lambda pair: _depth(pair[0]))
        for description, path in described:
            yield from _Thread(self, description).entries(self._lines(path))

    def _lines(self, path: Path) -> Iterator[Json]:
        for place, line in self.reading.lines(path):
            is_message = mapping(line).get("type") in ("user", "assistant")
            if not isinstance(line, dict) or (is_message and not mapping(line.get("message"))):
                self.reading.skip(place, "it holds no message")
            else:
                yield line

    def spawn_of(self, call_id: str, agent_id: str, prompt: str) -> _Spawn | None:
        """The call that started a sub-agent, by the best evidence that this version logs."""
        for spawn in self.spawns:
            if spawn.call_id == call_id or (agent_id and spawn.agent_id == agent_id):
                return spawn
        for spawn in self.spawns:
            if not spawn.agent_id and spawn.prompt.strip() == prompt.strip():
                spawn.agent_id = agent_id or "unnamed"
                return spawn
        return None


def _main_lines(lines: Iterable[Json], inline: dict[str, list[Json]]) -> Iterator[Json]:
    """Yields the main agent's lines, and sorts the sub-agents' into `inline`."""
    threads: dict[str, str] = {}
    for line in lines:
        if not line.get("isSidechain"):
            yield line
            continue
        uuid = string(line.get("uuid"))
        thread = string(line.get("agentId")) or threads.get(string(line.get("parentUuid")), uuid)
        threads[uuid] = thread
        inline[thread].append(line)


def _description(path: Path) -> Json:
    """What the file beside a sub-agent's log says about it."""
    with suppress(OSError):
        return mapping(jsontext.parse(path.with_suffix(".meta.json").read_bytes()))
    return {}


def _depth(description: Json) -> int:
    depth = description.get("spawnDepth")
    return depth if isinstance(depth, int) else 0


@dataclass(slots=True)
class _Setup:
    """What a request held besides its history, as far as the log says."""

    model: str = ""
    shape: Json = field(default_factory=dict)
    parameters: Json = field(default_factory=dict)


class _Thread:
    """One agent's lines. `description` is None for the main agent."""

    def __init__(self, session: Session, description: Json | None = None) -> None:
        self._session = session
        self._description = description
        self._conversation: ImportedConversation | None = None
        self._agent_id = ""
        self._first_us: int | None = None
        self._last_us: int | None = None
        self._request_us: int | None = None
        self._shapes: dict[str, Json] = {}
        self._setup = _Setup()
        self._applied_setup: _Setup | None = None
        self._answer: _OpenAnswer | None = None
        self._blocks: list[Json] = []
        """What the next message to the model holds so far."""
        self._turns: dict[str, int] = {}
        """For each line's uuid, how many answers had begun by then."""
        self._lengths = [0]
        """The history's length after each answer."""

    def entries(self, lines: Iterable[Json]) -> Iterator[Entry]:
        for line in lines:
            yield from self._take(line)
        answer = self._answer
        is_recent = now() - (self._last_us or 0) < STILL_WRITING_US
        if answer and is_recent and not answer.message.get("stop_reason"):
            self._session.reading.unfinished += 1
            return
        if answer:
            yield from self._flush()
        if self._conversation is not None:
            yield from self._conversation.finish(self._last_us)

    def _take(self, line: Json) -> Iterator[Entry]:
        kind = line.get("type")
        moment = moment_of(line.get("timestamp"))
        self._agent_id = string(line.get("agentId")) or self._agent_id
        if kind == "api-request-shape":
            self._shapes[string(line.get("shapeHash"))] = mapping(line.get("shape"))
        elif kind == "api-request":
            yield from self._take_request(line, moment)
        elif kind == "assistant":
            yield from self._take_answer(line, moment)
        elif kind == "user":
            yield from self._take_message(line)
        elif kind == "attachment":
            yield from self._take_attachment(line, moment)
        elif kind == "system" and line.get("subtype") == "compact_boundary":
            yield from self._rewind(0)
        if "uuid" in line:
            self._turns[string(line["uuid"])] = len(self._lengths) - 1 + bool(self._answer)
        if kind in ("user", "assistant") and moment:
            self._first_us = self._first_us or moment
            self._last_us = max(moment, self._last_us or 0)

    def _take_request(self, line: Json, moment: int | None) -> Iterator[Entry]:
        if self._answer:
            yield from self._flush()
        shape = self._shapes.get(string(line.get("shapeHash")), {})
        self._setup = _Setup(shape=shape, parameters=mapping(line.get("params")))
        self._request_us = moment

    def _take_answer(self, line: Json, moment: int | None) -> Iterator[Entry]:
        message = line["message"]
        is_error = bool(line.get("isApiErrorMessage"))
        if message.get("model") == _NO_MODEL and not is_error:
            return
        blocks = _blocks_of(message)
        answer = self._answer
        ended_us = moment or self._last_us or now()
        if answer and message.get("id") and answer.key[0] == message["id"]:
            answer.message = message  # The last line has the final counts.
            answer.blocks += [block for block in blocks if block not in answer.blocks]
            answer.ended_us = ended_us
            return
        if answer or self._blocks:
            yield from self._flush()
        key = string(message.get("id")), string(line.get("requestId") or line.get("uuid"))
        started_us = min(self._request_us or self._last_us or ended_us, ended_us)
        self._answer = _OpenAnswer(key, message, blocks, started_us, ended_us, is_error)
        self._request_us = None

    def _take_message(self, line: Json) -> Iterator[Entry]:
        blocks = _blocks_of(line["message"])
        results = [block for block in blocks if block.get("type") == "tool_result"]
        turn = self._turns.get(string(line.get("parentUuid")))
        if not results and turn is not None and turn < len(self._lengths) - 1 + bool(self._answer):
            yield from self._rewind(turn)  # The user went back, and asked something else.
        self._blocks += blocks
        agent_id = string(mapping(line.get("toolUseResult")).get("agentId"))
        if agent_id and results:
            self._note_spawns()
            for spawn in self._session.spawns:
                if spawn.call_id == results[0].get("tool_use_id"):
                    spawn.agent_id = agent_id

    def _take_attachment(self, line: Json, moment: int | None) -> Iterator[Entry]:
        attachment = mapping(line.get("attachment"))
        if attachment.get("type") == "model_call":
            yield from self._take_side_call(attachment, line, moment)
        for rendered in map(mapping, sequence(line.get("rendered"))):
            self._blocks += _blocks_of(rendered)

    def _take_side_call(self, call: Json, line: Json, moment: int | None) -> Iterator[Entry]:
        """Takes the start or the end of a call outside the conversation, such as a compaction."""
        if "sent" in call:
            self._setup = _Setup(parameters={"model": mapping(call["sent"]).get("model")})
            self._request_us = moment
            self._blocks = []
            return
        came = mapping(call.get("came"))
        if self._answer:
            self._answer.message = self._answer.message | came
        else:
            ended_us = moment or now()
            key = "", string(line.get("uuid"))
            self._answer = _OpenAnswer(key, came, [], self._request_us or ended_us, ended_us, False)
            self._add_blocks()
        yield from self._flush(_SIDE_ROLES.get(string(call.get("source")), "side-call"))
        yield from self._rewind(0)

    def _rewind(self, turn: int) -> Iterator[Entry]:
        if self._answer or self._blocks:
            yield from self._flush()
        if self._conversation is not None:
            self._conversation.rewind(self._lengths[turn])
            self._lengths.append(self._lengths[turn])

    def _flush(self, role: Role | None = None) -> Iterator[Entry]:
        """Ends the open answer, and adds the message that follows it to the history."""
        conversation = self._opened_conversation()
        if self._answer:
            self._note_spawns()
            yield from self._answered(conversation, self._answer, role)
            self._answer = None
            self._lengths.append(len(conversation))
            for spawn in self._session.spawns:
                spawn.step = spawn.step or conversation.tool_steps.get(spawn.call_id)
        self._add_blocks()

    def _add_blocks(self) -> None:
        conversation = self._opened_conversation()
        if self._blocks:
            message = {"role": "user", "content": _as_sent(self._blocks)}
            for written in reported.as_chat_messages(message):
                conversation.add(written)
        self._blocks = []

    def _answered(
        self, conversation: ImportedConversation, answer: _OpenAnswer, role: Role | None
    ) -> Iterator[Entry]:
        assembler = dialect_named("anthropic").assembler()
        assembler.add_whole(answer.message | {"content": answer.blocks})
        reply = assembler.reply()
        if answer.is_error:
            reply = _as_failure(reply, answer.blocks)
        message = reported.write_message(reply.message)
        answer_id = record_id("claude-code", *answer.key)
        if answer_id in self._session.seen:
            conversation.add(message)
            return
        self._session.seen.add(answer_id)
        self._apply_setup(conversation, reply.model or "")
        length = len(conversation)
        duration_us = answer.ended_us - answer.started_us
        yield from conversation.answer(
            Answer(answer_id, message, answer.started_us, duration_us or None, reply, role)
        )
        if answer.is_error:
            conversation.rewind(length)

    def _apply_setup(self, conversation: ImportedConversation, answering_model: str) -> None:
        parameters = dict(self._setup.parameters)
        model = string(parameters.pop("model", None)) or answering_model or self._setup.model
        self._setup = replace(self._setup, model=model)
        if self._setup == self._applied_setup:
            return
        self._applied_setup = self._setup
        shape = self._setup.shape
        gap = None if shape else _NO_SETUP
        if self._agent_id == _SIDE_CALLS:
            gap = _NO_HISTORY
        system = reported.system_messages(shape.get("system"))
        tools = reported.as_chat_tools(sequence(shape.get("tools")))
        conversation.set_up(model, system, tools, parameters, gap)

    def _note_spawns(self) -> None:
        known = {spawn.call_id for spawn in self._session.spawns}
        for block in self._answer.blocks if self._answer else ():
            arguments = mapping(block.get("input"))
            call_id = string(block.get("id"))
            if block.get("name") in ("Task", "Agent") and call_id not in known:
                name = string(arguments.get("subagent_type"))
                self._session.spawns.append(_Spawn(call_id, string(arguments.get("prompt")), name))

    def _opened_conversation(self) -> ImportedConversation:
        if self._conversation is not None:
            return self._conversation
        session = self._session
        question = users_words([string(block.get("text")) for block in self._blocks])
        parent = session.root(question, self._first_us or now())
        name = None
        if self._description is not None and self._agent_id != _SIDE_CALLS:
            call_id = string(self._description.get("toolUseId"))
            spawn = session.spawn_of(call_id, self._agent_id, question)
            name = string(self._description.get("agentType"))
            if spawn:
                parent = spawn.step or parent
                name = name or spawn.name
            name = name or "general-purpose"
        self._conversation = ImportedConversation(session.masker, parent, name, "anthropic")
        return self._conversation


def _blocks_of(message: Json) -> list[Json]:
    content = message.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in sequence(content) if isinstance(block, dict)]


def _as_sent(blocks: list[Json]) -> list[Json]:
    """The blocks as Claude Code sends them: its notes after a tool's result join that result."""
    results = [block for block in blocks if block.get("type") == "tool_result"]
    others = [block for block in blocks if block.get("type") != "tool_result"]
    if not results or not others:
        return blocks
    if any(
        block.get("type") != "text" or users_words([string(block.get("text"))]) for block in others
    ):
        return results + others
    notes = [{"type": "text", "text": f"\n\n{string(block.get('text'))}"} for block in others]
    return [*results[:-1], results[-1] | {"content": _blocks_of(results[-1]) + notes}]


def _as_failure(reply: Reply, blocks: list[Json]) -> Reply:
    """A call that failed. Claude Code logs its error as an answer that used no tokens."""
    error = " ".join([string(block.get("text")) for block in blocks]) or "The call failed."
    message = replace(reply.message, parts=())
    return replace(
        reply,
        message=message,
        usage=Usage(),
        model=None,
        finish_reason=None,
        error=error,
        bill=None,
    )
