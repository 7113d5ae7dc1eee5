"""Finds the curl command in text pasted from bash or cmd.exe, with its options and input."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mellow.base.errors import UsageError
from mellow.base.text import one_line
from mellow.replay.pingmate.formats.bash_words import BashReader, ShellCommand, resolve_escapes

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

_PROGRAM = re.compile(r"(?:.*[/\\])?curl(?:\.exe)?", re.I)
_PREFIX = re.compile(r"[$%]|sudo|time|\w+=.*", re.S)
_FENCE = re.compile(r"\A\s*```\w*\n|\n```\s*\Z")
_MENTION = re.compile(r"(?<![^\s|;&/\\])curl(?:\.exe)?(?!\S)", re.I)
_OPENS_WITH_A_REQUEST = re.compile(
    r"(?:\s*+(?:#|//|@).*+)*+\s*+(?:(?!curl)[a-z]+ +)?(?:https?://|/\S* HTTP/|\{\{|localhost|\Z)",
    re.I,
)
_SHORT = {
    "A": "user-agent", "b": "cookie", "d": "data", "e": "referer", "F": "form", "G": "get",
    "g": "globoff", "H": "header", "I": "head", "k": "insecure", "L": "location", "m": "max-time",
    "C": "continue-at", "K": "config", "n": "netrc", "z": "time-cond", ":": "next",
    "r": "range", "T": "upload-file", "u": "user", "X": "request",
}  # fmt: skip
# curl takes the start of a long option for the whole. These are the ones that shape a request.
_SHAPING = (
    *_SHORT.values(), "abstract-unix-socket", "anyauth", "aws-sigv4", "compressed", "connect-to",
    "crlf", "data-ascii", "data-binary", "data-raw", "data-urlencode", "digest", "etag-compare",
    "form-escape", "form-string", "json", "location-trusted", "negotiate", "netrc-file",
    "netrc-optional", "ntlm", "oauth2-bearer", "path-as-is",
    "proto-default", "request-target", "resolve", "tr-encoding", "unix-socket", "url", "url-query",
    "variable",
)  # fmt: skip
# Others whose start is common, or whose value would be taken for a URL.
_ALSO_ABBREVIATED = (
    "cacert", "connect-timeout", "cookie-jar", "dump-header", "include", "max-redirs", "output",
    "proto", "proxy", "retry", "silent", "verbose", "write-out",
)  # fmt: skip
_SHORT_WITH_VALUE = "AbCcDdEeFHKmoPQrTtUuwXxYyz"
_LONG_WITH_VALUE = re.compile(
    r"(?:abstract-)?unix-socket|alt-svc|aws-sigv4|config|connect-(?:timeout|to)|continue-at"
    r"|cookie(?:-jar)?|create-file-mode|curves|data(?:-\w+)?|delegation|dns-.+|doh-url|dump-header"
    r"|engine|etag-.+|expect100-timeout|form(?:-string)?|happy-eyeballs-timeout-ms|hsts|interface"
    r"|json|keepalive-time|libcurl|limit-rate|local-port|max-.+|netrc-file|(?:no|pre)?proxy"
    r"|oauth2-bearer|output(?:-dir)?|parallel-max|proto(?:-\w+)?|range|rate|referer|resolve"
    r"|request(?:-target)?|retry(?:-delay|-max-time)?|socks(?:4a?|5|5-hostname)|speed-\w+|stderr"
    r"|time-cond|tls-max|trace(?:-ascii)?|upload-file|url(?:-query)?|user-agent|variable|write-out"
    r"|(?:proxy-)?(?:ca(?:cert|path)|(?:cert|key)(?:-type)?|(?:tls13-)?ciphers|crlfile|header|pass"
    r"|pinnedpubkey|service-name|tls(?:authtype|password|user)|user)|expand-.+"
    r"|ech|egd-file|haproxy-clientip|ip-tos|keepalive-cnt|krb|login-options|proxy1\.0|random-file"
    r"|sasl-authzid|socks5-gssapi-service|ssl-sessions|trace-config|vlan-priority"
)


def is_for_cmd(text: str) -> bool:
    sign = next((found.lastgroup for found in _FIRST_SIGN.finditer(text) if found.lastgroup), None)
    if sign:
        return sign == "cmd"
    return any(pattern.search(text) for pattern in (_CHROME, _FIREFOX, _VARIABLE))


def cmd_commands(text: str, variable: Callable[[str], str]) -> list[ShellCommand]:
    is_chrome, is_firefox = bool(_CHROME.search(text)), bool(_FIREFOX.search(text))
    if not is_chrome and not is_firefox:
        text = _VARIABLE.sub(lambda found: variable(found[1]), text)
    lines = _lines(text, carets_in_quotes=is_chrome)
    commands = [ShellCommand(_arguments(line, is_chrome or is_firefox)) for line in lines]
    return [command for command in commands if command.words]


def _lines(text: str, *, carets_in_quotes: bool) -> list[str]:
    """What cmd.exe hands to each program. Older Chrome escapes inside quotes too."""
    if carets_in_quotes:
        text = re.sub(r'\^.|"', lambda found: '^"' if found[0] == '"' else found[0], text)
    lines: list[list[str]] = [[]]
    for found in _LINE_PIECE.finditer(text):
        piece = found[0]
        # Chrome leaves a URL's ampersands bare in some versions.
        if piece == "\n" or (piece in "|&" and (not carets_in_quotes or _is_spaced(found))):
            lines.append([])
        elif piece.startswith("^"):
            lines[-1].append(found[2] or "\n" * (piece.count("\n") - 1))
        else:
            lines[-1].append(piece)
    return ["".join(line) for line in lines]


def _is_spaced(found: re.Match[str]) -> bool:
    return found.string.endswith('" ', 0, found.start())


def _arguments(line: str, from_browser: bool) -> list[str]:
    """As the C runtime splits a line, but that browsers double every backslash."""
    words: list[list[str]] = [[]]
    in_quotes = False
    for found in _ARGUMENT_PIECE.finditer(line):
        piece, backslashes, quotes = found[0], len(found[1] or ""), len(found[2] or "")
        if quotes:
            piece = "\\" * (backslashes // 2) + '"' * (backslashes % 2)
            quotes -= backslashes % 2
            while quotes:
                is_doubled = in_quotes and quotes > 1
                piece += '"' * is_doubled
                in_quotes = is_doubled or not in_quotes
                quotes -= 1 + is_doubled
        elif piece.isspace() and not in_quotes:
            words.append([])
            continue
        elif from_browser:
            piece = re.sub(r"\\(.)", r"\1", piece)
        words[-1].append(piece)
    if in_quotes:
        raise UsageError('A " in the command is never closed. Paste the whole command.')
    return ["".join(word) for word in words if word]


@dataclass(frozen=True, slots=True)
class Option:
    name: str
    """The long name, if Mellow knows it."""
    typed: str
    value: str = ""


class ShellVariables:
    """Stands in for each `$NAME` with a word that no quoting or encoding changes."""

    def __init__(self) -> None:
        self._mark = f"v{os.urandom(8).hex()}"
        self.pattern = re.compile(rf"{self._mark}(\w+?){self._mark}")

    def __call__(self, name: str) -> str:
        return f"{self._mark}{name}{self._mark}"

    def shown(self, text: str) -> str:
        return self.pattern.sub(r"$\1", text)


def is_curl(text: str) -> bool:
    """Whether text is meant as a curl command, be it a sound one or not."""
    return not _OPENS_WITH_A_REQUEST.match(text) and bool(_MENTION.search(text))


class CurlCommand:
    def __init__(self, text: str) -> None:
        self.variables = ShellVariables()
        commands = self._commands(text)
        at = _place_of_curl(commands)
        curl = commands.pop(at)
        self.options = list(_options(curl.words[1:]))
        self.input_text, self.input_file = curl.input_text, curl.input_file
        if curl.is_piped and at and self.input_text is None and self.input_file is None:
            self._read_pipe(commands.pop(at - 1))
        self.ignored = [f"> {name}" for name in curl.output_files]
        self.ignored += [f"{'| ' * other.is_piped}{other.words[0]}" for other in commands]

    def _commands(self, text: str) -> list[ShellCommand]:
        text = text.removeprefix("\ufeff").replace("\r\n" if "\n" in text else "\r", "\n")
        text = _FENCE.sub("", text)
        if re.match(r"[^'\n]* `\n", text.lstrip()):
            raise UsageError("This is written for PowerShell. Copy it for bash or cmd instead.")
        if is_for_cmd(text):
            commands = cmd_commands(text, self.variables)
        else:
            commands = BashReader(text, self.variables).commands()
        for command in commands:
            while len(command.words) > 1 and _PREFIX.fullmatch(command.words[0]):
                del command.words[0]
            if command.words[0].startswith("-"):
                option = one_line(self.variables.shown(command.words[0]), 30)
                raise UsageError(f"{option} starts a new command. End the line before it with \\.")
        return commands

    def _read_pipe(self, source: ShellCommand) -> None:
        match source.words:
            case _ if source.is_piped:
                raise UsageError("Mellow runs no pipeline. Save its output, and name it as @file.")
            case ["cat"] | ["cat", "-"]:
                self.input_text, self.input_file = source.input_text, source.input_file
            case ["cat", name]:
                self.input_file = name
            case ["echo", "-n", *words]:
                self.input_text = " ".join(words)
            case ["echo", "-e", *words]:
                self.input_text = resolve_escapes(" ".join(words)) + "\n"
            case ["echo", *words] if not re.fullmatch("-[neE]+", "".join(words[:1])):
                self.input_text = " ".join(words) + "\n"
            case ["printf", layout, *words]:
                self.input_text = _printed(layout, words)
            case _:
                raise UsageError(
                    f"Mellow runs no programs, so not {self.variables.shown(source.words[0])}. "
                    "Save its output, and name it as @file."
                )


def _place_of_curl(commands: list[ShellCommand]) -> int:
    places = [at for at, command in enumerate(commands) if _PROGRAM.fullmatch(command.words[0])]
    if not places:
        raise UsageError("This is no curl command. One starts with the word curl.")
    if len(places) > 1:
        raise UsageError(f"There are {len(places)} curl commands here. Give one at a time.")
    return places[0]


def _printed(layout: str, words: list[str]) -> str:
    remaining = iter(words)

    def printed(piece: str) -> str:
        if not piece.startswith("%"):
            return resolve_escapes(piece)
        if piece not in ("%s", "%b", "%%"):
            raise UsageError(f"Mellow reads only %s and %b in printf, not {piece}.")
        word = "%" if piece == "%%" else next(remaining, "")
        return resolve_escapes(word) if piece == "%b" else word

    text = "".join(map(printed, re.split("(%.?)", layout)))
    if next(remaining, None) is not None:
        raise UsageError("printf has more arguments than its format. Give each its own %s.")
    return text


def _long_name(typed: str) -> str:
    """The option's whole name, with `no-` before it if it is switched off."""
    name = typed[2:].lower()
    if name.startswith("no-"):
        whole = _long_name(f"--{name.removeprefix('no-')}")
        return f"no-{whole}"
    known = (*_SHAPING, *_ALSO_ABBREVIATED)
    if name in known:
        return name
    longer = [one for one in known if one.startswith(name)]
    if len(longer) > 1:
        raise UsageError(f"{typed} could be --{longer[0]} or --{longer[1]}. Write it out.")
    return longer[0] if longer else name


def _options(words: list[str]) -> Iterator[Option]:
    remaining = iter(words)

    def value_of(typed: str) -> str:
        if (value := next(remaining, None)) is None:
            raise UsageError(f"{typed} needs a value after it. Paste the whole command.")
        return value

    for word in remaining:
        if word == "--":
            yield from (Option("url", "--url", url) for url in remaining)
        elif word.startswith("--"):
            typed, has_value, value = word.partition("=")
            name = _long_name(typed)
            if not has_value and _LONG_WITH_VALUE.fullmatch(name):
                value = value_of(typed)
            yield Option(name, typed, value)
        elif word.startswith("-"):
            for at, letter in enumerate(word[1:], 2):
                takes_value = letter in _SHORT_WITH_VALUE
                value = (word[at:] or value_of(f"-{letter}")) if takes_value else ""
                yield Option(_SHORT.get(letter, ""), f"-{letter}", value)
                if takes_value:
                    break
        else:
            yield Option("url", "--url", word)
