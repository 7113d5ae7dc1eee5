"""Splits text into commands and words as cmd.exe would, and runs nothing."""

import re
from collections.abc import Callable

from mellow.base.errors import UsageError
from mellow.replay.pingmate.formats.bash_words import ShellCommand

_DOUBLE_QUOTED = r'"(?:[^"\\]++|\\.)*+"?'
_FIRST_SIGN = re.compile(
    rf"(?m:^#.*)|(?P<cmd>\^\"|\^ *\n|curl\.exe +\")|(?P<bash>'|\\ *\n|<<)|{_DOUBLE_QUOTED}", re.S
)
_CHROME = re.compile(r'\s\^"|\^\\\^"|\^%\^|"\^[{\[]\^|\^&\w+=')
_FIREFOX = re.compile(r'[{\[]""\w|\w"":|"%"\w')
# Shaped unlike percent-encoding, such as %C3%A9.
_VARIABLE = re.compile(r"%(?![0-9A-F]{2}[A-Z0-9]*%)([A-Z_][A-Z0-9_]+)%")
_LINE_PIECE = re.compile(r'("[^"]*")|\^ *\n\n?|\^(.)|[|&\n]|[^"^|&\n]+|.')
_ARGUMENT_PIECE = re.compile(r'(\\*)("+)|\\+[$`\[\]{}]?|\s+|[^\\"\s]+')


def is_for_cmd(text: str) -> bool:
    """Whether the text is quoted for cmd.exe, and not for bash."""
    for found in _FIRST_SIGN.finditer(text):
        if found.lastgroup:
            return found.lastgroup == "cmd"
    return any(pattern.search(text) for pattern in (_CHROME, _FIREFOX, _VARIABLE))


def cmd_commands(text: str, variable: Callable[[str], str]) -> list[ShellCommand]:
    """Split text into commands as cmd.exe would. `variable` gives the text for `%NAME%`."""
    is_chrome = bool(_CHROME.search(text))
    is_firefox = bool(_FIREFOX.search(text))
    if not is_chrome and not is_firefox:
        text = _VARIABLE.sub(lambda found: variable(found[1]), text)
    lines = _lines(text, carets_in_quotes=is_chrome)
    commands = [ShellCommand(_arguments(line, is_chrome or is_firefox)) for line in lines]
    return [command for command in commands if command.words]


def _lines(text: str, *, carets_in_quotes: bool) -> list[str]:
    """What cmd.exe hands to each program. Older Chrome escapes inside quotes too."""
    if carets_in_quotes:
        # Escape each bare quote, so that a caret after it still counts.
        text = re.sub(r'\^.|"', lambda found: '^"' if found[0] == '"' else found[0], text)
    lines: list[list[str]] = [[]]
    for found in _LINE_PIECE.finditer(text):
        piece = found[0]
        # Chrome leaves a URL's ampersands bare in some versions.
        if piece == "\n" or (piece in "|&" and (not carets_in_quotes or _is_spaced(found))):
            lines.append([])
        elif piece.startswith("^"):
            # A caret escapes the next character. Before a line break it joins two lines.
            lines[-1].append(found[2] or "\n" * (piece.count("\n") - 1))
        else:
            lines[-1].append(piece)
    return ["".join(line) for line in lines]


def _is_spaced(found: re.Match[str]) -> bool:
    return found.string.endswith('" ', 0, found.start())


def _arguments(line: str, from_browser: bool) -> list[str]:
    """Split a line as Windows' C runtime does, except that browsers double every backslash."""
    words: list[list[str]] = [[]]
    in_quotes = False
    for found in _ARGUMENT_PIECE.finditer(line):
        piece = found[0]
        backslashes = len(found[1] or "")
        quotes = len(found[2] or "")
        if quotes:
            piece = "\\" * (backslashes // 2)
            if backslashes % 2:  # The odd backslash escapes the first quote.
                piece += '"'
                quotes -= 1
            while quotes:
                if in_quotes and quotes > 1:  # Inside quotes, "" is one quote.
                    piece += '"'
                    quotes -= 2
                else:
                    in_quotes = not in_quotes
                    quotes -= 1
        elif piece.isspace() and not in_quotes:
            words.append([])
            continue
        elif from_browser:
            piece = re.sub(r"\\(.)", r"\1", piece)
        words[-1].append(piece)
    if in_quotes:
        raise UsageError('A " in the command is never closed. Paste the whole command.')
    return ["".join(word) for word in words if word]
