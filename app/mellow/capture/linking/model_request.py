"""What the linker reads of one model request: its fingerprints, its end, and who sent it."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import takewhile
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Headers, Piece, Role, header
from mellow.base.text import as_text
from mellow.capture.linking.history import (
    in_conversation_order,
    last_message_words,
    message_in,
    read_tail,
    stored_conversation_id,
    through_newest,
)
from mellow.capture.programs import PROGRAMS, STAMPS, Program, program_of, users_words
from mellow.dialects.conversation import Attachment, Text
from mellow.dialects.dialect import Dialect

Scope = tuple[str, str | None]
"""Where a call came from: its source, and the trace that was observed, if any."""
ANY_PROGRAM: Scope = ("gateway", None)

_INSTRUCTION_ROLE = re.compile(rb'"role"\s*:\s*"(?:system|developer)"')
_TIME_OR_ID = r"\d(?:\d?:\d\d(?::\d\d(?:\.\d+)?)?|\d{3}-\d\d-\d\d)|[0-9a-f]{8}-[0-9a-f-]{27}"
_MAX_STAMPED_BYTES = 2**16
_EDGE_BYTES = 200
_SAMPLE_CHARS = 48


class Sender(NamedTuple):
    """Who makes a call, as far as its headers say."""

    program: Program | None
    session: str
    agent_id: str
    """Empty for a session's main agent."""

    @classmethod
    def of(cls, headers: Headers) -> "Sender":
        program = program_of(headers)
        if program is None:
            return _UNKNOWN_SENDER
        session = next(filter(None, (header(headers, h) for h in program.session_headers)), "")
        agent_id = header(headers, program.agent_header)
        return cls(program, session, "" if agent_id == session else agent_id)


_UNKNOWN_SENDER = Sender(None, "", "")


class Setup(NamedTuple):
    """Fingerprints of what makes one agent another. Each is 0 where the request has none."""

    instructions: int
    tools: int


class ModelRequest:
    """One request. Only its instructions and its last messages are read."""

    def __init__(self, entry: Entry, dialect: Dialect) -> None:
        record, content = entry
        self.entry = entry
        self.dialect = dialect
        self.started_us = record.started_us
        self.scope = scope_of(entry)
        self.headers = content.request.headers if content.request else ()
        self.sender = Sender.of(self.headers)
        self.stored_conversation_id = stored_conversation_id(dialect, content)
        content = in_conversation_order(dialect, content)
        pieces = through_newest(content)
        self.tail = read_tail(dialect, pieces)
        self.question = last_message_words(dialect, pieces)
        self.instructions, leading, tools = _instructions_and_tools(dialect, content.pieces, pieces)
        stable = [_without_stamps(piece) for piece in self.instructions]
        self.setup = Setup(hash(tuple(stable)) if stable else 0, tools)
        self._keys: list[object] = [piece.digest for piece in pieces if piece.is_message]
        self._keys[:leading] = stable[:leading]
        self._tail_length = len(pieces) - len(self.tail.before)
        self.length = len(self._keys) - leading
        """How many messages it has, without the instructions."""
        self.history = hash(tuple(self._keys))
        """A fingerprint of its messages. It holds only within this process."""

    @property
    def history_before_answer(self) -> int:
        return hash(tuple(self._keys[: len(self._keys) - self._tail_length]))

    @property
    def history_before_newest(self) -> int:
        return hash(tuple(self._keys[:-1]))

    @property
    def texts(self) -> list[list[str]]:
        """The texts of each message in the user's name since the model's last answer."""
        if self._tail_length:
            said = self.tail.said
        elif self.question and not users_words([self.question]):
            # It starts with a program's note, but the user's words may be in a later part.
            said = [message_in(self.dialect, through_newest(self.entry.content)[-1])]
        else:
            return [[self.question]]
        return [[part.text for part in one.parts if isinstance(part, Text)] for one in said]

    def words(self, *, newest_only: bool = False) -> str:
        """What the user last said since the model's answer, without what a program added."""
        said = self.tail.said
        if self.tail.results and said and any(isinstance(p, Attachment) for p in said[-1].parts):
            return ""  # A tool's image, which some APIs take only from the user.
        texts = self.texts[-1:] if newest_only else self.texts
        return next(filter(None, map(users_words, reversed(texts))), "")

    def purpose(self) -> Role | None:
        """The role of a side call or a compaction, if it starts as a known one does."""
        for texts in self.texts[-1:]:
            for text in texts:
                if found := _prompts().match(text.lstrip()):
                    return _role_of(found)
        return next(filter(None, map(_purpose_of_instructions, self.instructions[:4])), None)

    def holds(self, sample: str) -> bool:
        """Whether it quotes the text from which `sample_of` took this."""
        data = sample.encode()
        return bool(data) and any(data in piece.data for piece in self.entry.content.pieces)

    def document(self) -> Json:
        """The whole request. Reading it is slow, so this is for rare calls."""
        request = self.entry.content.request
        return jsontext.mapping(jsontext.parse(request.body)) if request else {}


def sample_of(text: str) -> str:
    """A stretch near the end of a text that any client's JSON spells as it is. It may be empty.

    The start is less safe: programs drop the thinking before a summary.
    """
    stretches = re.findall(r"[A-Za-z0-9 ,.:;()_-]{12,}", text[-1000:])
    return str(max(stretches[-4:], key=len, default="")).strip()[-_SAMPLE_CHARS:]


def scope_of(entry: Entry) -> Scope:
    record = entry.record
    return record.source, None if record.inferred == "trace" else record.trace_id


def _instructions_and_tools(
    dialect: Dialect, pieces: Sequence[Piece], through_history: Sequence[Piece]
) -> tuple[list[Piece], int, int]:
    """The system prompt's pieces, how many of them precede the history, and the tools' hash."""
    instructions: list[Piece] = []
    leading = 0
    tools = 0
    tools_key = f'"{dialect.tools_path[0]}"'.encode() if dialect.tools_path else b'"tools"'
    for at in [at for at, piece in enumerate(pieces) if not piece.is_message]:
        data = pieces[at].data
        if tools_key in data[: 5 * _EDGE_BYTES]:
            tools = hash(pieces[at].digest)
        # A piece that precedes messages ends with their key.
        key = as_text(data[-64:].rstrip(b'[:" \t\r\n').rpartition(b'"')[2])
        following = (pieces[index] for index in range(at + 1, len(pieces)))
        if key in dialect.system_keys:
            instructions += takewhile(lambda piece: piece.is_message, following)
        elif key == dialect.history_key:
            instructions += takewhile(_is_instruction, following)
        if at < len(through_history):
            leading = len(instructions)
    return instructions, leading, tools


def _is_instruction(piece: Piece) -> bool:
    edges = piece.data[:_EDGE_BYTES] + piece.data[-_EDGE_BYTES:]
    return piece.is_message and bool(_INSTRUCTION_ROLE.search(edges))


@lru_cache(maxsize=64)
def _without_stamps(piece: Piece) -> int:
    """A hash of instructions that leaves out the times and ids that change with each request."""
    if len(piece.data) > _MAX_STAMPED_BYTES:
        return hash(piece.digest)
    return hash(re.sub(_TIME_OR_ID, "", STAMPS.compiled().sub("", as_text(piece.data))))


@lru_cache(maxsize=64)
def _purpose_of_instructions(piece: Piece) -> Role | None:
    start = jsontext.unescape(as_text(piece.data[: 3 * _EDGE_BYTES]))
    for opening in re.finditer(r'(?:\A|:)\s*"\s*', start):
        if found := _prompts().match(start, opening.end()):
            return _role_of(found)
    return None


_PROMPTS = [prompt for program in PROGRAMS for prompt in program.prompts.items()]


@cache
def _prompts() -> re.Pattern[str]:
    return re.compile("|".join(f"({pattern})" for _, pattern in _PROMPTS))


def _role_of(found: re.Match[str]) -> Role:
    return _PROMPTS[(found.lastindex or 1) - 1][0]
