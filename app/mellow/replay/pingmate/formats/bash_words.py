"""Splits text into commands and words as bash would, and runs nothing."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from mellow.base.errors import UsageError

_GAP = re.compile(r"(?:[ \t\xa0]|\\[ \t]*(?:\n|\Z))*+(?:#[^\n]*)?")
_OPERATOR = re.compile(r"<<<|<<-?|<|\d?>&\d|[\d&]?>>?|&&|\|\||[|;&\n()]")
_BARE = re.compile(r"[^ \t\xa0\n|;&()<>'\"\\$`]+")
_CONTINUATION = re.compile(r"\\[ \t]*(?:\n|\Z)")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_DOUBLE_QUOTED = re.compile(r'"((?:[^"\\]++|\\.)*+)"', re.S)
_C_QUOTED = re.compile(r"\$'((?:[^'\\]++|\\.)*+)'", re.S)
_EXPANSION = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}|(\$[({\d@*#?!$-]|`)", re.ASCII)
_IN_QUOTES = re.compile(_EXPANSION.pattern + r'|\\[$`"\\\n]', re.ASCII)
_IN_HEREDOC = re.compile(_EXPANSION.pattern + r"|\\[$`\\\n]", re.ASCII)
_C_ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|(.))", re.S
)
_C_LETTERS = dict(zip(b"abeEfnrtv\\'\"?", b"\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.ASCII)


@dataclass(slots=True)
class ShellCommand:
    """One simple command, with its redirections."""

    words: list[str] = field(default_factory=list)
    """Bytes that are not UTF-8 come as surrogate escapes."""
    is_piped: bool = False
    """Whether it reads the output of the command before it."""
    input_text: str | None = None
    input_file: str | None = None
    output_files: list[str] = field(default_factory=list)


def to_bytes(word: str) -> bytes:
    return word.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def resolve_escapes(text: str) -> str:
    """Resolve the backslash escapes of `$'…'` and printf."""

    def resolved(found: re.Match[bytes]) -> bytes:
        octal, byte, short, long, letter = found.groups()
        if letter and letter[0] in _C_LETTERS:
            return bytes([_C_LETTERS[letter[0]]])
        if letter:
            return found[0]
        if octal:
            return bytes([int(octal, 8) % 256])
        if byte:
            return bytes([int(byte, 16)])
        code_point = min(int(short or long, 16), 0x10FFFF)
        return chr(code_point).encode("utf-8", "surrogatepass")

    return from_bytes(_C_ESCAPE.sub(resolved, to_bytes(text)))


class BashReader:
    """A parser for a small part of bash. `variable` gives the text that stands for `$NAME`."""

    def __init__(self, text: str, variable: Callable[[str], str]) -> None:
        self._text = text
        self._position = 0
        self._variable = variable
        self._assigned: dict[str, str] = {}
        self._commands = [ShellCommand()]
        self._heredocs: list[tuple[ShellCommand, str, bool, bool]] = []

    def commands(self) -> list[ShellCommand]:
        while self._take(_GAP) and self._position < len(self._text):
            if operator := self._take(_OPERATOR):
                self._apply_operator(operator[0])
            else:
                self._commands[-1].words.append(self._word())
        self._read_heredocs()
        return [command for command in self._commands if command.words]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Match at the current position, and move past the match."""
        found = pattern.match(self._text, self._position)
        if found:
            self._position = found.end()
        return found

    def _apply_operator(self, operator: str) -> None:
        command = self._commands[-1]
        if operator in "&()":
            raise UsageError(f"The command has a bare {operator}. Put that argument in quotes.")
        if operator in ("\n", ";", "|", "&&", "||"):
            if operator == "\n":
                self._read_heredocs()
            if command.words:
                self._note_assignments(command)
                self._commands.append(ShellCommand(is_piped=operator == "|"))
        elif ">&" not in operator:
            self._redirect(command, operator)

    def _redirect(self, command: ShellCommand, operator: str) -> None:
        self._take(_GAP)
        start = self._position
        word = self._word()
        if operator == "<<<":
            command.input_text = word + "\n"
        elif operator.startswith("<<"):
            is_quoted = self._text[start : self._position] != word
            self._heredocs.append((command, word, is_quoted, operator == "<<-"))
        elif operator == "<":
            command.input_file = word
        else:
            command.output_files.append(word)

    def _note_assignments(self, command: ShellCommand) -> None:
        """If a command only sets variables, remember them and drop it."""
        words = command.words
        if words[0] == "export":
            words = words[1:]
        if all(map(_ASSIGNMENT.match, words)):
            for word in words:
                name, _, value = word.partition("=")
                self._assigned[name] = value
            command.words.clear()

    def _read_heredocs(self) -> None:
        while self._heredocs:
            command, marker, is_quoted, drops_tabs = self._heredocs.pop(0)
            ending = re.compile(rf"^\t*{re.escape(marker)}[ \t]*$", re.M)
            end = ending.search(self._text, self._position)
            if not end:
                raise UsageError(f"The here-document never ends. Add a line that says {marker}.")
            text = self._text[self._position : end.start()]
            self._position = end.end()
            if drops_tabs:
                text = re.sub(r"(?m)^\t+", "", text)
            if not is_quoted:
                text = _IN_HEREDOC.sub(self._expanded, text)
            command.input_text = text

    def _word(self) -> str:
        first = self._text[self._position : self._position + 1]
        if first in ("“", "‘", "–", "—"):
            raise UsageError(f"The command has a typographic {first}. Retype it as ', \" or -.")
        pieces = []
        while (piece := self._piece()) is not None:
            pieces.append(piece)
        return "".join(pieces)

    def _piece(self) -> str | None:
        """The next part of a word, unquoted, or None at the end of the word."""
        if found := self._take(_BARE):
            return found[0]
        if found := self._take(_SINGLE_QUOTED):
            return found[1]
        if found := self._take(_C_QUOTED):
            return resolve_escapes(found[1])
        if found := self._take(_DOUBLE_QUOTED):
            return _IN_QUOTES.sub(self._expanded, found[1])
        if found := self._take(_EXPANSION):
            return self._expanded(found)
        if self._take(_CONTINUATION):
            return ""
        mark = self._text[self._position : self._position + 1]
        if mark in ("'", '"'):
            line = self._text.count("\n", 0, self._position) + 1
            raise UsageError(f"The {mark} on line {line} is never closed. Paste the whole command.")
        if mark not in ("\\", "$"):
            return None
        self._position += 2 if mark == "\\" else 1
        return self._text[self._position - 1]

    def _expanded(self, found: re.Match[str]) -> str:
        """The text that replaces a `$` expansion or a backslash escape."""
        name = found[1] or found[2]
        if name in self._assigned:
            return self._assigned[name]
        if name:
            return self._variable(name)
        if found[3] in ("$(", "`"):
            substitution = "`…`" if found[3] == "`" else "$(…)"
            raise UsageError(
                f"The command has {substitution}, and Mellow runs no "
                "shell. Put the value in its place, or use a $VARIABLE or @file."
            )
        if found[3]:
            raise UsageError(
                f"Only a shell can fill in {found[3]}. Write \\$ for a dollar sign, "
                "or $NAME for a variable."
            )
        return found[0][1].strip("\n")
