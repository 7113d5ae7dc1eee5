"""Reads plain transcripts: `messages` as OpenAI Chat or Anthropic writes them, without times."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.labels import LONGEST_CASE, Labels
from mellow.base.records import Entry, Record
from mellow.base.text import well_formed
from mellow.base.units import now
from mellow.capture.masking import Masker
from mellow.capture.programs import users_words
from mellow.dialects import reported
from mellow.dialects.registry import REPORTED_DIALECT
from mellow.formats.conversations.building import (
    Answer,
    ImportedConversation,
    record_id,
    root_entry,
    without_durations,
)
from mellow.formats.conversations.files import Reading

LookUp = Callable[[Sequence[str]], dict[str, Record]]
"""Finds which of some record ids the log holds."""

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_OTHER_ROLE_NAMES = {"human": "user", "ai": "assistant", "model": "assistant"}
_VERDICTS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}
_STEP_US = 2
"""A transcript has no times. Its steps are this far apart, which only keeps their order."""


@dataclass(frozen=True, slots=True)
class _Transcript:
    """A transcript whose messages and tools are in the form of OpenAI Chat."""

    messages: list[Json]
    tools: list[Json]
    model: str
    labels: Labels

    @classmethod
    def read(cls, fields: Json) -> "_Transcript":
        """Raises ValueError with the reason if it cannot be read."""
        given = fields.get("messages")
        if not isinstance(given, list) or not given:
            raise ValueError("it has no list of messages")
        messages = reported.system_messages(fields.get("system"))
        for number, message in enumerate(map(mapping, given), 1):
            role = string(message.get("role")).strip().lower()
            role = _OTHER_ROLE_NAMES.get(role, role)
            if role not in _ROLES:
                known = "system, user, assistant or tool"
                raise ValueError(f"the role of its message {number} is {role[:30]!r}, not {known}")
            messages += reported.as_chat_messages(message | {"role": role})
        if not any(message["role"] == "assistant" for message in messages):
            raise ValueError("none of its messages is from the assistant")
        tools = reported.as_chat_tools(sequence(fields.get("tools")))
        return cls(messages, tools, string(fields.get("model")), _labels(fields))

    @property
    def question(self) -> str:
        asked = (message for message in self.messages if message["role"] == "user")
        texts = (users_words([REPORTED_DIALECT.read_message(one).text]) for one in asked)
        return next(filter(None, texts), "")


def _labels(fields: Json) -> Labels:
    case = fields.get("case")
    if case is not None:
        case = well_formed(case if isinstance(case, str) else jsontext.dumps(case))
        case = case.strip()[:LONGEST_CASE] or None
    if fields.get("passed") is None:
        return Labels(case=case)
    passed = _VERDICTS.get(str(fields["passed"]).strip().lower())
    if passed is None:
        raise ValueError("its `passed` is not true, false or null")
    return Labels(case=case, passed=passed, judged_by="import")


class TranscriptReader:
    """Reads files of transcripts. One transcript becomes one trace."""

    def __init__(self, masker: Masker, reading: Reading, look_up: LookUp) -> None:
        self._masker = masker
        self._reading = reading
        self._look_up = look_up
        self._clock = now()
        self._copies: Counter[str] = Counter()
        self._taken: set[str] = set()

    def entries(self, path: Path) -> Iterator[Entry]:
        for place, fields in _candidates(self._reading.values(path), path.name):
            try:
                transcript = _Transcript.read(fields)
            except ValueError as error:
                self._reading.skip(place, str(error))
            else:
                yield from self._entries(transcript, path)

    def _entries(self, transcript: _Transcript, path: Path) -> Iterator[Entry]:
        keys = self._prefix_keys(transcript)
        root = self._root(transcript, keys, path)
        yield root
        conversation = ImportedConversation(self._masker, root.record)
        conversation.set_up(transcript.model, [], transcript.tools, {}, None)
        for index, (message, key) in enumerate(zip(transcript.messages, keys, strict=True), 1):
            if message["role"] == "assistant":
                started_us = root.record.started_us + index * _STEP_US
                answer = Answer(record_id(root.record.id, key), message, started_us)
                yield from without_durations(conversation.answer(answer))
            else:
                conversation.add(message)
        yield from without_durations(conversation.finish(None))
        self._clock += (len(keys) + 1) * _STEP_US

    def _prefix_keys(self, transcript: _Transcript) -> list[str]:
        """For each message, a key that stands for the transcript up to there."""
        head = [transcript.model, transcript.tools, transcript.labels.stored()]
        so_far = hashlib.sha256(jsontext.dumps(head).encode())
        keys = []
        for message in transcript.messages:
            so_far.update(jsontext.dumps(message).encode())
            digest = so_far.hexdigest()
            # Keyed, as a transcript may hold secrets, and an id must not confirm a guess at one.
            keys.append(self._masker.token(digest[:32]) + self._masker.token(digest[32:]))
        return keys

    def _root(self, transcript: _Transcript, keys: list[str], path: Path) -> Entry:
        """The trace's root: the one that an earlier, shorter form of it got, or a new one."""
        # Two trials of a task can be the same to the letter.
        self._copies[keys[-1]] += 1
        ids = [record_id(key, self._copies[keys[-1]]) for key in reversed(keys)]
        labels = transcript.labels
        if labels.case:
            labels = replace(labels, case=self._masker.text(labels.case))
        title = self._masker.text(well_formed(transcript.question or path.name))
        root = root_entry(ids[0], title, self._clock, labels, "transcript")
        # In another file, a transcript that starts alike is another run.
        file_hash = record_id(self._masker.token(well_formed(str(path.resolve()))))
        root = root._replace(record=root.record._replace(arguments_hash=file_hash))
        logged = self._look_up(ids)
        for earlier in filter(None, map(logged.get, ids)):
            is_same = earlier.id == ids[0]
            has_grown = earlier.arguments_hash == file_hash and earlier.id not in self._taken
            if is_same or has_grown:
                root = root._replace(record=earlier)
                break
        self._taken.add(root.record.id)
        return root


def _candidates(values: Iterator[tuple[str, Any]], file_name: str) -> Iterator[tuple[str, Json]]:
    """Yields what may be a transcript. Bare messages, in a list or on lines, make one."""
    loose = []
    for place, value in values:
        if isinstance(value, list | Iterator):
            for number, item in enumerate(value, 1):
                if "role" in mapping(item):
                    loose.append(item)
                else:
                    fields = {"messages": item} if isinstance(item, list) else mapping(item)
                    yield f"transcript {number} of {place}", fields
        elif "role" in mapping(value):
            loose.append(value)
        else:
            yield place, mapping(value)
    if loose:
        yield file_name, {"messages": loose}
