"""The data that is searched, and the ways to read a value out of it."""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from mellow.base.text import as_text
from mellow.capture.masking.escapes import unescaped, with_line_breaks
from mellow.capture.masking.matches import SecretMatch
from mellow.capture.masking.names import Strength, strength_of

QUOTE = rb"\\{0,255}+[\"'`]"
"""A quote, inside any number of JSON strings."""

# What tools put before each line of a file: `cat -n`, a Read tool, `grep -n`, a diff.
GUTTER = rb"(?:[ \t]*+\d++(?: *+\t|\xe2\x86\x92| ?\| ?|[:-])|[\w./-]++[:-]\d++[:-]|[+>])?"

_OPENING = re.compile(rb"(?:[bruf@]|r#|&quot;)?(%s)(?:\1\1)?" % QUOTE)
_CLOSING = re.compile(rb"\\*+[\"'`]|\Z")
# What lies between two JSON strings. The quote before it closed a string, and opens none.
_BETWEEN_STRINGS = re.compile(rb"\s*+[,:\]}](?:[\s\d,.:\[\]{}eE+-]|true|false|null)*+")
_BARE = re.compile(rb"(?:[^\s\"'`\\<]++|<(?![/!])|'(?=\w)|\\++(?![\"'\s]|\Z))++")
_NEXT_SETTING = re.compile(
    rb";(?:[A-Z][a-z]{2,}+ ?|[a-z]{3,}+|UID|DATABASE|SERVER|PORT|DRIVER)++=|&[a-z_]{3,}+="
    rb"|,[a-z_]{3,}+[=:]"
)
_LINE = re.compile(rb"(?:[^\n\"]++|(?<=\\)\")*+")
_LONGEST_LINE = 4096

_NAME_CHARACTERS = bytes(c for c in range(128) if chr(c).isalnum() or chr(c) in "_.-")
_LONGEST_NAME = 64
_REST_OF_NAME = re.compile(rb"[\w-]{0,40}+(?:\.[A-Za-z][\w-]{0,24}+){0,3}")
# The first word of a name that has a space in it, such as "API key".
_QUALIFIER = re.compile(rb"(?i)\b(?:api|access|secret|private|auth|seed|recovery|public) \Z")
_SHORT_FOR_PASSWORD = ("pass", "pw", "pwd")
_ENDS_A_FIELDS_NAME = (b":", b'":', b'\\"', b"':")


class Name(NamedTuple):
    """A name as it stands in the data, and how strongly it suggests a secret."""

    start: int
    end: int
    text: str
    strength: Strength


class Value(NamedTuple):
    """A value as it stands in the data, without its quotes."""

    start: int
    end: int
    text: str
    is_quoted: bool

    def as_match(self) -> SecretMatch:
        return SecretMatch(self.start, self.end, self.text)


class Source:
    """Bytes that may be JSON, JSON inside a JSON string, a form, code or prose."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._read_up_to: dict[object, int] = {}

    @cached_property
    def text(self) -> bytes:
        """With real line breaks. It is as long as the data, so offsets are the same in both."""
        return with_line_breaks(self.data)

    def is_read(self, reader: object, at: int) -> bool:
        """Whether a reader has passed this offset. Reading nothing twice keeps a search linear."""
        return at < self._read_up_to.get(reader, 0)

    def mark_read(self, reader: object, end: int) -> None:
        self._read_up_to[reader] = end

    def name_at(self, at: int) -> Name:
        """The whole name around a hint."""
        before = self.text[max(0, at - _LONGEST_NAME) : at]
        lead = before.rstrip(_NAME_CHARACTERS)
        start = at - len(before) + len(lead)
        if lead.endswith(b"\\") and self.text.startswith(b"u", start):
            start = min(at, start + len(b"u0000"))
        rest = _REST_OF_NAME.match(self.text, at)
        end = rest.end() if rest else at
        name = self.word(start, end)
        if lead.endswith(b" ") and (qualifier := _QUALIFIER.search(lead[-12:])):
            name = as_text(qualifier[0]) + name
        # In the field after a user's name, `pass` can only mean a password.
        if name.lower() in _SHORT_FOR_PASSWORD and b"user" in lead.lower():
            is_field = lead[-1:] in b"\"' " and self.text.startswith(_ENDS_A_FIELDS_NAME, end)
            if is_field:
                return Name(start, end, name, Strength.STRONG)
        return Name(start, end, name, strength_of(name))

    def value_at(self, at: int) -> Value | None:
        """The quoted string or the bare word that starts here."""
        if opening := _OPENING.match(self.text, at):
            return self.quoted_value(opening.end(), opening[1])
        return self.bare_value(at)

    def quoted_value(self, at: int, quote: bytes) -> Value | None:
        if self.is_read(quote, at):
            return None
        found = _quoted(quote).match(self.data, at)
        if not found:
            return None
        if found.end() - at > _LONGEST_LINE:
            self.mark_read(quote, found.end())
        if not _CLOSING.match(self.data, found.end()) or _BETWEEN_STRINGS.fullmatch(found[0]):
            return None
        return Value(at, found.end(), unescaped(found[0], len(quote).bit_length()), True)

    def bare_value(self, at: int) -> Value | None:
        """Up to a space or a quote, or to the next setting of a connection string or a form."""
        found = None if self.is_read(_BARE, at) else _BARE.match(self.text, at)
        if not found:
            return None
        end = found.end()
        if end - at > _LONGEST_LINE:
            self.mark_read(_BARE, end)
        if setting := _NEXT_SETTING.search(self.text, at, min(end + 24, len(self.text))):
            end = min(end, setting.start())
        word = _without_closers(self.text[at:end])
        return Value(at, at + len(word), unescaped(word), False) if word else None

    def line_before(self, at: int) -> bytes:
        """The text from the start of the line, or of the JSON string, to here."""
        before = self.text[max(0, at - 200) : at]
        return before[before.rfind(b"\n") + 1 :]

    def lines_after(self, at: int, limit: int) -> Iterator[tuple[int, bytes]]:
        """The start and text of each line that begins after this offset and before the limit."""
        is_escaped = None
        while (at := self.text.find(b"\n", at, limit) + 1) > 0:
            if is_escaped is None:
                is_escaped = self.data[at - 1] != self.text[at - 1]
            end = self.text.find(b"\n", at, at + _LONGEST_LINE)
            line = self.text[at : at + _LONGEST_LINE if end < 0 else end]
            # A bare quote ends the JSON string that holds the file.
            whole = _LINE.match(line) if is_escaped else None
            if whole and whole.end() < len(line):
                yield at, whole[0]
                return
            yield at, line

    def match_of(self, found: re.Match[bytes], group: int | str = 0) -> SecretMatch:
        return SecretMatch(*found.span(group), unescaped(found[group]))

    def word(self, start: int, end: int) -> str:
        return as_text(self.text[start:end])


def _without_closers(word: bytes) -> bytes:
    """Leaves out the punctuation of the code or the sentence around a value."""
    end = len(word.rstrip(b",;."))
    for _ in range(8):
        closer = word[end - 1 : end]
        opener = {b")": b"(", b"]": b"[", b"}": b"{", b">": b"<"}.get(closer)
        if not opener or word.count(opener, 0, end) >= word.count(closer, 0, end):
            break
        end = len(word[: end - 1].rstrip(b",;"))
    return word[:end]


@cache
def _quoted(quote: bytes) -> re.Pattern[bytes]:
    """Matches up to the closing quote, which has as many backslashes as the opening one."""
    mark = quote[-1:]
    if mark != b'"':
        # A double quote without a backslash ends the JSON string that holds this text.
        return re.compile(rb"(?:[^\\\n%s\"]++|\\[^n%s\n])++" % (mark, mark))
    escape = rb"\\{%d}" % (2 * len(quote) - 1)
    return re.compile(rb"(?:[^\\\n\"]++|%s[\\\"]|\\++[^\"\n])++" % escape)
