"""Reads Codex's own logs, which it keeps under ~/.codex/sessions.

Each agent has a file, whose lines hold the items of the Responses API. Nothing marks where one
answer ends but its count of tokens, which some versions log before the answer and some after it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.labels import Labels
from mellow.base.records import Entry, Record, Role
from mellow.base.text import well_formed
from mellow.base.units import now
from mellow.capture.masking import Masker
from mellow.capture.programs import users_words
from mellow.dialects import reported
from mellow.dialects.conversation import Message, Reply, Usage, token_count
from mellow.dialects.registry import dialect_named
from mellow.formats.conversations.building import (
    Answer,
    ImportedConversation,
    record_id,
    root_entry,
)
from mellow.formats.conversations.claude_code import STILL_WRITING_US
from mellow.formats.conversations.files import Reading, moment_of

_NO_TOOLS = "Codex's log does not hold the tools"
_NO_SETUP = "Codex's log does not hold the system prompt or the tools"


@dataclass(frozen=True, slots=True)
class Rollout:
    """One agent's file, with what its first line says."""

    path: Path
    meta: Json

    @property
    def id(self) -> str:
        return string(self.meta.get("id")) or self.path.stem

    @property
    def _spawn(self) -> Json:
        subagent = mapping(mapping(self.meta.get("source")).get("subagent"))
        return mapping(subagent.get("thread_spawn"))

    @property
    def parent_id(self) -> str:
        """The id of the agent that started this one, if one did."""
        return string(self.meta.get("parent_thread_id") or self._spawn.get("parent_thread_id"))

    @property
    def agent(self) -> str | None:
        if not self.parent_id:
            return None
        return string(self.meta.get("agent_role") or self._spawn.get("agent_role")) or "default"


class Sessions:
    """Some of Codex's files. Each session becomes one trace, with its sub-agents."""

    def __init__(self, rollouts: Sequence[Rollout], masker: Masker, reading: Reading) -> None:
        self.masker = masker
        self.seen: set[str] = set()
        """The record ids of the answers that were read. A fork repeats some."""
        self.spawns: dict[str, Record] = {}
        """The tool call that started each sub-agent, by the sub-agent's id."""
        self.reading = reading
        self._rollouts = {rollout.id: rollout for rollout in rollouts}

    def with_sub_agents(self) -> Iterator[list[Rollout]]:
        """Each session's own file, and then its sub-agents', each after the one that started it."""
        children: dict[str, list[Rollout]] = {}
        for rollout in self._rollouts.values():
            children.setdefault(rollout.parent_id, []).append(rollout)
        for main in self._rollouts.values():
            if main.parent_id not in self._rollouts:
                session = []
                waiting = [main]
                while waiting:
                    session.append(waiting.pop())
                    waiting += reversed(children.pop(session[-1].id, []))
                yield session

    def entries(self, session: Sequence[Rollout]) -> Iterator[Entry]:
        roots: dict[str, Record | None] = {}
        for rollout in session:
            thread = _Thread(self, rollout, roots.get(rollout.parent_id))
            for place, line in self.reading.lines(rollout.path):
                if isinstance(line, dict):
                    yield from thread.take(line)
                else:
                    self.reading.skip(place, "it holds no event")
            yield from thread.finish()
            roots[rollout.id] = thread.root

    def family_of(self, rollout: Rollout) -> str:
        """The id of the session that this one was forked from in the end, or its own."""
        family = rollout.id
        for _ in self._rollouts:  # A damaged file could name itself.
            found = self._rollouts.get(family)
            origin = string(found.meta.get("forked_from_id")) if found else ""
            if not origin:
                break
            family = origin
        return family


@dataclass(slots=True)
class _OpenAnswer:
    """An answer of which more items may follow."""

    started_us: int
    ended_us: int
    usage: Json | None
    is_closed: bool = False
    role: Role | None = None
    items: list[Json] = field(default_factory=list)


class _Thread:
    """One agent's lines."""

    def __init__(self, sessions: Sessions, rollout: Rollout, root: Record | None) -> None:
        self.root = root
        self._sessions = sessions
        self._rollout = rollout
        self._family = sessions.family_of(rollout)
        self._conversation: ImportedConversation | None = None
        self._unsent_root: list[Entry] = []
        self._model = ""
        self._applied_model: str | None = None
        self._moment = moment_of(rollout.meta.get("timestamp")) or now()
        self._input_us = self._moment
        self._answer: _OpenAnswer | None = None
        self._inputs: list[Json] = []
        """The items that the next call adds to the history."""
        self._early_usage: Json | None = None
        self._total_tokens: object = None
        self._is_bare = False
        """The first versions logged bare items, and no counts."""
        self._repeats: Counter[str] = Counter()
        self._user_turns: list[int] = []
        """The history's length before each of the user's messages."""

    def take(self, line: Json) -> Iterator[Entry]:
        self._moment = moment_of(line.get("timestamp")) or self._moment
        kind = line.get("type")
        payload = mapping(line.get("payload"))
        event = payload.get("type") if kind == "event_msg" else None
        if kind == "response_item":
            yield from self._take_item(payload, mapping(line.get("metadata")))
        elif "payload" not in line and kind:
            self._is_bare = True
            yield from self._take_item(line, {})
        elif kind == "turn_context":
            yield from self._flush()
            self._model = string(payload.get("model")) or self._model
        elif kind == "token_usage_record":
            self._take_usage(payload.get("usage"), payload.get("thread_token_usage"))
        elif event == "token_count":
            counts = mapping(payload.get("info"))
            self._take_usage(counts.get("last_token_usage"), counts.get("total_token_usage"))
        elif event == "task_started":
            self._input_us = self._moment
        elif event == "thread_rolled_back":
            yield from self._roll_back(token_count(payload.get("num_turns")) or 0)
        elif kind == "compacted":
            yield from self._compact(payload)

    def finish(self) -> Iterator[Entry]:
        answer = self._answer
        if answer and not answer.is_closed and now() - self._moment < STILL_WRITING_US:
            self._sessions.reading.unfinished += 1
            return
        yield from self._flush()
        if self._conversation is not None:
            yield from self._conversation.finish(self._input_us)

    def _take_item(self, item: Json, metadata: Json) -> Iterator[Entry]:
        answer = self._answer
        if not _is_from_model(item):
            if item.get("type") == "message":
                yield from self._flush()
            self._inputs.append(item)
            self._input_us = self._moment
            return
        if answer and (answer.is_closed or (self._is_bare and self._inputs)):
            yield from self._flush()
        if not self._answer:
            self._add_inputs()
            started_us = min(self._input_us, self._moment)
            self._answer = _OpenAnswer(started_us, self._moment, self._early_usage)
            self._early_usage = None
        self._answer.items.append(item)
        self._answer.ended_us = self._moment
        if metadata.get("compaction_output"):
            self._answer.role = "compaction"

    def _take_usage(self, usage: object, total: object) -> None:
        """Takes a count of tokens. The same one is logged again while the total stays the same."""
        answer = self._answer
        if answer:
            answer.is_closed = True
        total_tokens = mapping(total).get("total_tokens")
        if not mapping(usage) or (total_tokens is not None and total_tokens == self._total_tokens):
            return
        self._total_tokens = total_tokens
        if answer and not answer.usage:
            answer.usage = mapping(usage)
        else:
            self._early_usage = mapping(usage)

    def _compact(self, payload: Json) -> Iterator[Entry]:
        yield from self._flush()
        if self._early_usage:  # The provider compacted, and its answer was not logged.
            self._answer = _OpenAnswer(self._input_us, self._moment, self._early_usage)
            self._early_usage = None
        if self._answer:
            self._answer.role = "compaction"
            yield from self._flush()
        self._opened_conversation().rewind(0)
        self._user_turns = []
        summary = {"type": "message", "role": "user", "content": string(payload.get("message"))}
        self._inputs = list(map(mapping, sequence(payload.get("replacement_history")))) or [summary]
        self._input_us = self._moment

    def _roll_back(self, turns: int) -> Iterator[Entry]:
        yield from self._flush()
        self._add_inputs()
        if turns and self._user_turns:
            self._opened_conversation().rewind(self._user_turns[-turns:][0])
            del self._user_turns[-turns:]

    def _flush(self) -> Iterator[Entry]:
        """Ends the open answer, and adds the results of its tool calls to the history."""
        answer = self._answer
        if not answer:
            return
        self._answer = None
        conversation = self._opened_conversation()
        parts = [part for message in _messages(answer.items) for part in message.parts]
        message = Message("assistant", parts)
        answer_id = self._id_of(answer, message)
        if answer_id in self._sessions.seen:
            conversation.add(reported.write_message(message))
        else:
            self._sessions.seen.add(answer_id)
            while self._unsent_root:
                yield self._unsent_root.pop()
            yield from self._answered(conversation, answer, answer_id, message)
        self._note_spawns(conversation)
        self._add_inputs()

    def _answered(
        self, conversation: ImportedConversation, answer: _OpenAnswer, id_: str, message: Message
    ) -> list[Entry]:
        if self._model != self._applied_model:
            self._applied_model = self._model
            instructions = string(mapping(self._rollout.meta.get("base_instructions")).get("text"))
            gap = _NO_TOOLS if instructions else _NO_SETUP
            conversation.set_up(self._model, reported.system_messages(instructions), [], {}, gap)
        reply = Reply(message, _usage(answer.usage or {}), self._model, None, None, complete=True)
        duration_us = answer.ended_us - answer.started_us or None
        written = reported.write_message(message)
        return conversation.answer(
            Answer(id_, written, answer.started_us, duration_us, reply, answer.role)
        )

    def _id_of(self, answer: _OpenAnswer, message: Message) -> str:
        """A record's id that is the same in a fork's copy of the answer, whose times differ."""
        ids = [item.get("call_id") or item.get("id") for item in answer.items]
        key = jsontext.dumps(ids) if any(ids) else self._sessions.masker.token(message.text)
        self._repeats[key] += 1
        return record_id("codex", self._family, key, self._repeats[key])

    def _note_spawns(self, conversation: ImportedConversation) -> None:
        for item in self._inputs:
            step = conversation.tool_steps.get(string(item.get("call_id")))
            output = string(item.get("output"))
            if step and output.startswith("{") and "spawn_agent" in (step.tool or ""):
                agent_id = string(mapping(jsontext.parse(output)).get("agent_id"))
                self._sessions.spawns.setdefault(agent_id, step)

    def _add_inputs(self) -> None:
        conversation = self._opened_conversation()
        for message in _messages(self._inputs):
            if message.role == "user" and users_words([message.text]):
                self._user_turns.append(len(conversation))
            for written in reported.write_messages(message):
                conversation.add(written)
        self._inputs = []

    def _opened_conversation(self) -> ImportedConversation:
        if self._conversation is not None:
            return self._conversation
        masker = self._sessions.masker
        rollout = self._rollout
        if not self.root:
            asked = [message.text for message in _messages(self._inputs) if message.role == "user"]
            title = f"Codex: {masker.text(well_formed(users_words(asked)))}".rstrip(": ")
            started_us = moment_of(rollout.meta.get("timestamp")) or self._input_us
            started_us = min(started_us, self._input_us) - 1
            root = root_entry(record_id("codex", rollout.id), title, started_us, Labels())
            self._unsent_root.append(root)
            self.root = root.record
        parent = self._sessions.spawns.get(rollout.id, self.root)
        provider = masker.text(string(rollout.meta.get("model_provider"))) or "openai"
        self._conversation = ImportedConversation(masker, parent, rollout.agent, provider)
        return self._conversation


def _is_from_model(item: Json) -> bool:
    kind = string(item.get("type"))
    return kind == "reasoning" or kind.endswith("_call") or item.get("role") == "assistant"


def _messages(items: list[Json]) -> Sequence[Message]:
    return dialect_named("openai_responses").read_request({"input": items}).messages


def _usage(counts: Json) -> Usage:
    return Usage(
        input_tokens=token_count(counts.get("input_tokens")),
        output_tokens=token_count(counts.get("output_tokens")),
        cached_tokens=token_count(counts.get("cached_input_tokens")),
        reasoning_tokens=token_count(counts.get("reasoning_output_tokens")),
        cache_write_tokens=token_count(counts.get("cache_write_input_tokens")),
    )
