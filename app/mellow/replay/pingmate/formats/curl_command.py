"""Finds the curl command in text pasted from bash or cmd.exe, with its options and input."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from mellow.base.errors import UsageError
from mellow.base.text import one_line
from mellow.replay.pingmate.formats.bash_words import BashReader, ShellCommand, resolve_escapes
from mellow.replay.pingmate.formats.cmd_words import cmd_commands, is_for_cmd

_PROGRAM = re.compile(r"(?:.*[/\\])?curl(?:\.exe)?", re.I)
_PREFIX = re.compile(r"[$%]|sudo|time|\w+=.*", re.S)
_FENCE = re.compile(r"\A\s*```\w*\n|\n```\s*\Z")
_MENTION = re.compile(r"(?<![^\s|;&/\\])curl(?:\.exe)?(?!\S)", re.I)
_OPENS_WITH_A_REQUEST = re.compile(
    r"(?:\s*+(?:#|//|@).*+)*+\s*+(?:(?!curl)[a-z]+ +)?(?:https?://|/\S* HTTP/|\{\{|localhost|\Z)",
    re.I,
)
_LONG_NAMES = {
    "A": "user-agent", "b": "cookie", "d": "data", "e": "referer", "F": "form", "G": "get",
    "g": "globoff", "H": "header", "I": "head", "k": "insecure", "L": "location", "m": "max-time",
    "C": "continue-at", "K": "config", "n": "netrc", "z": "time-cond", ":": "next",
    "r": "range", "T": "upload-file", "u": "user", "X": "request",
}  # fmt: skip
# curl takes the start of a long option for the whole. These are the ones that shape a request.
_REQUEST_OPTIONS = (
    *_LONG_NAMES.values(),
    "abstract-unix-socket", "anyauth", "aws-sigv4", "compressed", "connect-to",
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


def is_curl(text: str) -> bool:
    """Whether the text is meant as a curl command, valid or not."""
    return not _OPENS_WITH_A_REQUEST.match(text) and bool(_MENTION.search(text))


class CurlCommand:
    """The options and standard input of the one curl command in a pasted text."""

    def __init__(self, text: str) -> None:
        self.variables = ShellVariables()
        commands = self._commands(text)
        index = _index_of_curl(commands)
        curl = commands.pop(index)
        self.options = list(_options(curl.words[1:]))
        self.input_text = curl.input_text
        self.input_file = curl.input_file
        if curl.is_piped and index and self.input_text is None and self.input_file is None:
            self._read_pipe(commands.pop(index - 1))
        self.ignored = [f"> {name}" for name in curl.output_files]
        """The redirections and other commands in the text."""
        for other in commands:
            program = other.words[0]
            self.ignored.append(f"| {program}" if other.is_piped else program)

    def _commands(self, text: str) -> list[ShellCommand]:
        line_ending = "\r\n" if "\n" in text else "\r"
        text = text.removeprefix("\ufeff").replace(line_ending, "\n")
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
        """Work out what the command that is piped into curl would print."""
        match source.words:
            case _ if source.is_piped:
                raise UsageError("Mellow runs no pipeline. Save its output, and name it as @file.")
            case ["cat"] | ["cat", "-"]:
                self.input_text = source.input_text
                self.input_file = source.input_file
            case ["cat", name]:
                self.input_file = name
            case ["echo", "-n", *words]:
                self.input_text = " ".join(words)
            case ["echo", "-e", *words]:
                self.input_text = resolve_escapes(" ".join(words)) + "\n"
            case ["echo", *words] if not re.fullmatch("-[neE]+", "".join(words[:1])):
                self.input_text = " ".join(words) + "\n"
            case ["printf", template, *words]:
                self.input_text = _printf_output(template, words)
            case _:
                raise UsageError(
                    f"Mellow runs no programs, so not {self.variables.shown(source.words[0])}. "
                    "Save its output, and name it as @file."
                )


@dataclass(frozen=True, slots=True)
class Option:
    """One option of a curl command. `typed` is its name as the user wrote it."""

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
        """The text with `$NAME` back in place of each stand-in, for messages."""
        return self.pattern.sub(r"$\1", text)


def _index_of_curl(commands: list[ShellCommand]) -> int:
    places = [
        index for index, command in enumerate(commands) if _PROGRAM.fullmatch(command.words[0])
    ]
    if not places:
        raise UsageError("This is no curl command. One starts with the word curl.")
    if len(places) > 1:
        raise UsageError(f"There are {len(places)} curl commands here. Give one at a time.")
    return places[0]


def _printf_output(template: str, words: list[str]) -> str:
    """What printf would print."""
    remaining = iter(words)

    def printed(piece: str) -> str:
        if not piece.startswith("%"):
            return resolve_escapes(piece)
        if piece == "%%":
            return "%"
        if piece not in ("%s", "%b"):
            raise UsageError(f"Mellow reads only %s and %b in printf, not {piece}.")
        word = next(remaining, "")
        if piece == "%b":
            return resolve_escapes(word)
        return word

    text = "".join(map(printed, re.split("(%.?)", template)))
    if next(remaining, None) is not None:
        raise UsageError("printf has more arguments than its format. Give each its own %s.")
    return text


def _long_name(typed: str) -> str:
    """The option's whole name, with `no-` before it if it is switched off."""
    name = typed[2:].lower()
    if name.startswith("no-"):
        whole = _long_name(f"--{name.removeprefix('no-')}")
        return f"no-{whole}"
    known = (*_REQUEST_OPTIONS, *_ALSO_ABBREVIATED)
    if name in known:
        return name
    longer = [one for one in known if one.startswith(name)]
    if len(longer) > 1:
        raise UsageError(f"{typed} could be --{longer[0]} or --{longer[1]}. Write it out.")
    return longer[0] if longer else name


def _options(words: list[str]) -> Iterator[Option]:
    """Parse curl's arguments. A bare word is a URL."""
    remaining = iter(words)

    def value_of(typed: str) -> str:
        value = next(remaining, None)
        if value is None:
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
            for index, letter in enumerate(word[1:], 2):
                name = _LONG_NAMES.get(letter, "")
                typed = f"-{letter}"
                if letter in _SHORT_WITH_VALUE:
                    # Its value is the rest of the word, or else the next word.
                    yield Option(name, typed, word[index:] or value_of(typed))
                    break
                yield Option(name, typed)
        else:
            yield Option("url", "--url", word)
