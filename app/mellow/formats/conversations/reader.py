"""Finds the conversations in a file or a folder, and hands each to the reader of its kind."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.home import Home
from mellow.base.jsontext import Json, mapping
from mellow.base.records import Entry, Record
from mellow.base.text import plural
from mellow.capture.masking import Masker
from mellow.capture.worker import streamed
from mellow.formats.conversations import claude_code, codex
from mellow.formats.conversations.earlier_imports import EarlierImports, WholeSessions
from mellow.formats.conversations.files import Reading, opening_text, plain_suffix
from mellow.formats.conversations.transcripts import TranscriptReader
from mellow.store.read.chain_reader import ChainReader
from mellow.store.retention.pruning import Progress
from mellow.store.write.writer import storable_record

Kind = Literal["claude-code", "codex", "transcripts"]

_LARGE_INPUT = 3 * 2**20
"""From this size on, a second process saves more time than it takes to start."""
_ENTRIES_PER_BATCH = 200
_BYTES_PER_BATCH = 2 * 2**20
_PEEKED_CHARACTERS = (2**16, 2**22)
"""How much of a file is read to tell its kind. One line can be long, so there is a second try."""
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".record")
_SESSION_ID = re.compile(r'"sessionId":\s*"([^"\\]+)"')
_IS_SIDECHAIN = re.compile(r'"isSidechain":\s*(true|false)')
_CLAUDE_CODE = re.compile(r'"(?:parentUuid|isSidechain)"\s*:')
_CODEX = re.compile(r'"type":\s*"(?:session_meta|response_item)"|"record_type":\s*"state"')
_STARTS_AS_JSON = re.compile(r"\s*(?:[^\n]{0,200}\n\s*)?[\[{]")  # Perhaps after a comment.
_TRANSCRIPT = re.compile(r'"messages"\s*:\s*\[|\A[\s\[]*\{[^{]*"role"\s*:', re.IGNORECASE)


def kind_of(path: Path) -> Kind | None:
    """The kind of conversations that a file holds, judged by its start."""
    for characters in _PEEKED_CHARACTERS:
        text = opening_text(path, characters)
        if _CODEX.search(text):
            return "codex"
        if _CLAUDE_CODE.search(text):
            return "claude-code"
        if _STARTS_AS_JSON.match(text) and _TRANSCRIPT.search(text):
            return "transcripts"
        if len(text) < characters:
            break
    return None


class _Files(NamedTuple):
    """The files of conversations at a path."""

    path: Path
    by_kind: dict[Kind, list[Path]]
    size: int
    others: int
    """How many JSON files of other kinds it has."""


class _Batch(NamedTuple):
    """What the second process has read since its last batch."""

    entries: list[Entry]
    done_bytes: int
    total_bytes: int


class _Outcome(NamedTuple):
    """What is known once all files are read."""

    notes: list[str]
    sessions: WholeSessions


class ConversationReader:
    """Reads transcripts and coding agents' logs. It blocks, so it belongs on a thread.

    Large files are read in a second process, while this one prices and stores what they hold.
    """

    format = "A saved conversation"

    def __init__(self, home: Home) -> None:
        self._home = home
        self._outcome = _Outcome([], {})
        self.known: WholeSessions = {}
        """The sessions that earlier imports read. Those that have not changed are passed over."""

    def entries(self, path: Path, report: Progress) -> Iterator[Entry]:
        files = _files_at(path, report)
        if files.size < _LARGE_INPUT:
            reader = _FilesReader(self._home, files, self.known, Reading(report, files.size))
            yield from reader.entries()
            self._outcome = reader.outcome()
            return
        with streamed(_send_batches, self._home, files, self.known) as messages:
            for message in messages:
                if isinstance(message, _Outcome):
                    self._outcome = message
                else:
                    report(message.done_bytes, message.total_bytes)
                    yield from message.entries

    def notes(self) -> list[str]:
        """Returns sentences that say what was skipped, and why."""
        return self._outcome.notes

    def sessions(self) -> WholeSessions:
        """Returns the sessions that were read whole."""
        return self._outcome.sessions


def _send_batches(
    send: Callable[[_Batch | _Outcome], None], home: Home, files: _Files, known: WholeSessions
) -> None:
    """Reads the files in the second process."""
    entries: list[Entry] = []
    sent_bytes = 0

    def send_entries() -> None:
        nonlocal sent_bytes
        sent_bytes = reading.done_bytes
        send(_Batch(entries, sent_bytes, max(sent_bytes, reading.total_bytes)))
        entries.clear()

    def report(done: int, total: int) -> None:
        # Even an empty batch is sent: the first process sees a cancellation only at a batch.
        if done - sent_bytes > _BYTES_PER_BATCH:
            send_entries()

    reading = Reading(report, files.size)
    reader = _FilesReader(home, files, known, reading)
    for entry in reader.entries():
        entries.append(entry)
        if len(entries) == _ENTRIES_PER_BATCH:
            send_entries()
    send_entries()
    send(reader.outcome())


class _FilesReader:
    """Hands each file to the reader of its kind. Its masker is its own."""

    def __init__(self, home: Home, files: _Files, known: WholeSessions, reading: Reading) -> None:
        self._files = files
        self._masker = Masker.for_home(home)
        self._log_file = home.log_file
        self._reading = reading
        self._earlier = EarlierImports(home.log_file, known, reading)

    def entries(self) -> Iterator[Entry]:
        is_empty = True
        for record, content in chain(self._claude_code(), self._codex(), self._transcripts()):
            is_empty = False
            yield Entry(storable_record(record), content)
        if is_empty and not self._earlier.passed_over:
            path = self._files.path
            problem = f"{path} holds no answer of a model that can be read."
            if not any(self._files.by_kind.values()):
                problem = f"{path} holds no transcript, and no log of Claude Code or Codex."
            raise UsageError(" ".join([problem, *self.outcome().notes]))

    def outcome(self) -> _Outcome:
        notes = list(map(self._masker.text, self._reading.notes()))
        if self._files.others:
            notes.append(f"Left out {plural(self._files.others, 'JSON file')} of other kinds.")
        return _Outcome(notes, self._earlier.read_whole)

    def _claude_code(self) -> Iterator[Entry]:
        seen: set[str] = set()
        sessions = _claude_code_sessions(self._files.by_kind["claude-code"])
        for session_id, (main, others) in sessions.items():
            session = claude_code.Session(session_id, self._masker, self._reading, seen)
            paths = list(filter(None, [main, *others]))
            yield from self._earlier.unless_held(paths, session.entries(main, others), seen)

    def _codex(self) -> Iterator[Entry]:
        rollouts = [codex.Rollout(path, _codex_meta(path)) for path in self._files.by_kind["codex"]]
        sessions = codex.Sessions(rollouts, self._masker, self._reading)
        for session in sessions.with_sub_agents():
            paths = [rollout.path for rollout in session]
            yield from self._earlier.unless_held(paths, sessions.entries(session), sessions.seen)

    def _transcripts(self) -> Iterator[Entry]:
        transcripts = TranscriptReader(self._masker, self._reading, self._logged)
        for path in self._files.by_kind["transcripts"]:
            try:
                yield from transcripts.entries(path)
            except UsageError as error:
                if sum(map(len, self._files.by_kind.values())) == 1:
                    raise
                self._reading.skipped.append(str(error))

    def _logged(self, ids: Sequence[str]) -> dict[str, Record]:
        with ChainReader.open(self._log_file) as log:
            return log.records_with_ids(ids)


def _files_at(path: Path, report: Progress) -> _Files:
    by_kind: dict[Kind, list[Path]] = {"claude-code": [], "codex": [], "transcripts": []}
    others = 0
    for file in _json_files(path) if path.is_dir() else [path]:
        report(0, 0)
        kind = kind_of(file)
        if kind:
            by_kind[kind].append(file)
        elif not file.name.endswith(".meta.json"):
            others += 1
    if not path.is_dir():
        for kind, paths in by_kind.items():
            if paths:
                paths += _sub_agent_files(kind, path)
    size = sum(file.stat().st_size for paths in by_kind.values() for file in paths)
    return _Files(path, by_kind, size, others)


def _json_files(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if plain_suffix(path) in _SUFFIXES)
    return sorted(filter(Path.is_file, found))


def _sub_agent_files(kind: Kind, path: Path) -> list[Path]:
    """The files of the sub-agents that a session's file leads to."""
    if kind == "claude-code" and not _is_sidechain(path):
        beside = [one for one in path.parent.glob("agent-*.jsonl") if _session_id(one) == path.stem]
        below = [one for one in _json_files(path.with_suffix("")) if kind_of(one) == kind]
        return [*sorted(beside), *below]
    if kind != "codex":
        return []
    # A sub-agent's file is in the folder of the day on which it began, so perhaps in a later one.
    folder = path.resolve().parent
    if re.fullmatch(r"\d{4}/\d\d/\d\d", "/".join(folder.parts[-3:])):
        later = folder.parents[2].glob("*/*/*/rollout-*.jsonl")
    else:
        later = folder.glob("rollout-*.jsonl")
    others = [one for one in sorted(later) if one.parent >= folder and not one.samefile(path)]
    rollouts = [codex.Rollout(one, _codex_meta(one)) for one in others]
    family = [codex.Rollout(path, _codex_meta(path))]
    for parent in family:  # It grows as sub-agents are found.
        family += [one for one in rollouts if one.parent_id == parent.id and one not in family]
    return [rollout.path for rollout in family[1:]]


def _claude_code_sessions(paths: list[Path]) -> dict[str, tuple[Path | None, list[Path]]]:
    """Each session's own file and its sub-agents' files, by its id, the oldest session first."""
    sessions: dict[str, tuple[Path | None, list[Path]]] = {}
    sidechains = {path: None for path in paths if _is_sidechain(path)}
    # A resumed session repeats the answers of an older one, to which they belong.
    for path in sorted(paths, key=lambda one: one.stat().st_mtime):
        if path not in sidechains:
            session_id = path.stem
            if not re.fullmatch(r"[0-9a-f-]{36}", session_id):
                session_id = _session_id(path)
            if session_id in sessions:
                session_id += str(path)
            sessions[session_id] = path, []
    for path in sidechains:
        sessions.setdefault(_session_id(path), (None, []))[1].append(path)
    return sessions


def _first_match(pattern: re.Pattern[str], path: Path) -> str:
    for characters in _PEEKED_CHARACTERS:
        if found := pattern.search(opening_text(path, characters)):
            return found[1]
    return ""


def _session_id(path: Path) -> str:
    return _first_match(_SESSION_ID, path) or path.stem


def _is_sidechain(path: Path) -> bool:
    return _first_match(_IS_SIDECHAIN, path) == "true"


def _codex_meta(path: Path) -> Json:
    """What the first line of one of Codex's files says about the session."""
    for characters in _PEEKED_CHARACTERS:
        first, end, _ = opening_text(path, characters).lstrip().partition("\n")
        if end:
            line = mapping(jsontext.parse(first))
            return mapping(line.get("payload")) or line
    return {}
