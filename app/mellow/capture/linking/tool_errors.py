"""Tells from a tool's result whether the tool failed. Most APIs have no flag for that.

A file or a search may only quote an error, so what a result's text proves depends on the call.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping
from mellow.base.text import one_line
from mellow.capture.programs import Patterns, without_notes
from mellow.dialects.conversation import ToolCall

_EXIT_CODES = Patterns(lambda program: program.exit_codes)
_ERRORS = Patterns(lambda program: program.errors)
_WRAPPERS = Patterns(lambda program: program.wrappers)

_EDGE_CHARS = 300
"""How much of a result's start and end is read. A program's own words stand there."""
_MAX_DOCUMENT_CHARS = 2**16

_HINT = re.compile(r"rror|RROR|xception|xit|ail|eturn|retry|Fix|fix your|ermination|: |false")
_ERROR_START = re.compile(
    r"(?:❌ ?)?(?:[\w.]*(?:error|exception)(?::|\()|\[error\]|an error occurred"
    r"|traceback \(most recent call last\)|error (?:while|when|in|during|\w+ing) [^\n]{0,100}:"
    r"|tool '?[\w.-]+'? (?:failed|raised)|(?:failed|unable) to \w+[^\n]*\Z"
    r"|\d+ validation errors? for |invalid (?:input|arguments) for tool)",
    re.I,
)
_COULD_NOT_READ = re.compile(
    r"not found|no such|no [\w ]{1,30} found|not exist|denied|not allowed|is a directory|invalid"
    r"|can(?:no|')t |could not|(?:failed|unable) to (?:read|open)|argument|validation|required"
    r"|error (?:reading|opening)|failed after",
    re.I,
)
_SHELL_ERROR = re.compile(
    r"^(?:\S*/)?(?:ba|z)?sh: .*(?:not found|No such file or directory|Permission denied)$"
    r"|^=*\s?(?:\d+ \w+, )*\d+ (?:failed|errors?)\b.* in [\d.]+s\b.*\Z",
    re.M,
)
_TRACEBACK_END = re.compile(r'^  File ".*\n(?:    .*\n)*[\w.]+(?:Error|Exception)\b.*\Z', re.M)
_WORD = re.compile(r"[A-Z]?[a-z]+")
_READING_WORDS = frozenset({"read", "cat", "view", "tail", "head", "log", "logs", "file", "fetch"})
_WRITING_WORDS = frozenset({"write", "edit", "create", "delete", "append", "move", "upload", "run"})
_READING_COMMAND = re.compile(
    r"(?:^|[;&|]\s*|-l?c )(?:sudo )?(?:cat|head|tail|less|sed|awk|nl|[ez]?grep|rg|jq|journalctl"
    r"|echo|printf|git (?:log|show|diff|grep)|(?:docker|kubectl) logs)\b"
)
_COMPARING_COMMAND = re.compile(
    r"(?:^|[;&|]\s*|-l?c )(?:[ez]?grep|rg|diff|cmp|git (?:diff|grep))\b"
    r"""(?:[^;&|'"]|'[^']*'|"[^"]*")*\Z"""
)
"""These exit with 1 to say that nothing matched, or that two files differ."""

_ERROR_KEY = re.compile(r"(?:(err|error|exception)|warning)s?(?:_?(?:message|msg))?", re.I)
_EXIT_CODE_KEYS = ("exit_code", "exitCode", "returncode", "return_code")
_KEYS_BESIDE_AN_ERROR = re.compile(
    r"(?:error_?|status_?)?(?:code|type|status|message|details?|reason)|hint|traceback|request_?id",
    re.I,
)
_NO_ERROR_VALUES = (
    "", "0", "no", "none", "null", "nil", "false", "ok", "success", "no error", "n/a",
)  # fmt: skip
_ENVELOPES = ("meta", "metadata", "extensions", "result", "response")


def output_of(result: str) -> str:
    """What the tool itself gave, without the notes and wrappers that programs put around it."""
    text = without_notes(result)
    wrappers = _WRAPPERS.compiled()
    if opening := wrappers.match(text[:_EDGE_CHARS]):
        text = text[opening.end() :]
    if closing := wrappers.search(text, max(1, len(text) - _EDGE_CHARS)):
        text = text[: closing.start()]
    return text.strip()


def failure_in(result: str, call: ToolCall) -> str | None:
    """The error that a result reports, as one line. None if the tool seems to have worked."""
    text = without_notes(result)
    edges = _edges(text)
    if not _HINT.search(edges):
        return None
    document: Json = {}
    if text.startswith("{") and len(text) <= _MAX_DOCUMENT_CHARS:
        document = mapping(jsontext.parse(text))
    command = command_of(call)
    output = output_of(text)
    if _ERRORS.find(edges):
        return error_line(output)
    code = _EXIT_CODES.find(edges)
    if code is None:
        code = _exit_code_in(document)
    if code is not None and not _reads_content(call) and not _quotes_exit_code(output, command):
        if int(code[:9]) == 0 or (code == "1" and _COMPARING_COMMAND.search(command[-1000:])):
            return None
        return error_line(output, f"Exit code {code}")
    if _says_it_failed(output, document, call, command):
        return error_line(output)
    return None


def error_line(output: str, exit_code: str = "") -> str:
    """A failed tool's output as one line. Of a traceback, that is its last."""
    if _TRACEBACK_END.search(output[-2 * _EDGE_CHARS :]):
        output = output.rpartition("\n")[2]
    output = output.removeprefix(exit_code).strip()
    return one_line(": ".join(filter(None, [exit_code, output[:4000]])), 1000)


def _quotes_exit_code(output: str, command: str) -> bool:
    """Whether the exit code is only text that a command such as `cat` printed."""
    if not _READING_COMMAND.match(command) or re.search("[;&|\n]", command):
        return False
    edges = _edges(output)
    has_own_error = f"{command.split()[0]}: " in edges or "fatal: " in edges
    return not has_own_error and _EXIT_CODES.find(edges) is not None


def _edges(text: str) -> str:
    if len(text) <= 2 * _EDGE_CHARS:
        return text
    return f"{text[:_EDGE_CHARS]} {text[-_EDGE_CHARS:]}"


def _says_it_failed(output: str, document: Json, call: ToolCall, command: str) -> bool:
    """Whether a result with no exit code is an error, and does not just quote one."""
    start = output[:_EDGE_CHARS]
    if command:
        end = output[-2 * _EDGE_CHARS :]
        program = command.split()[0]
        if start.startswith(f"{program}: ") and _COULD_NOT_READ.search(start.partition("\n")[0]):
            return True
        if _READING_COMMAND.match(command) or (
            _READING_COMMAND.search(command) and "|" not in command
        ):
            return False
        if _SHELL_ERROR.search(end) or _TRACEBACK_END.search(end):
            return True
    if _reads_content(call):
        is_short = output.count("\n") < 5 and len(output) < 2 * _EDGE_CHARS
        if not is_short or not _COULD_NOT_READ.search(start) or "grep" in call.name.lower():
            return False
    return bool(_ERROR_START.match(start)) or _is_error_document(document)


def command_of(call: ToolCall) -> str:
    """The shell command that a call runs, or an empty text."""
    if '"command"' not in call.arguments and '"cmd"' not in call.arguments:
        return ""
    arguments = call.parsed_arguments() or {}
    command = arguments.get("command") or arguments.get("cmd")
    if isinstance(command, list):
        command = " ".join(map(str, command))
    return jsontext.string(command).strip()


def _reads_content(call: ToolCall) -> bool:
    """Whether the tool's name says that it gives back text which it did not write."""
    words = {word.lower() for word in _WORD.findall(call.name)}
    if "grep" in words:
        return True
    return bool(words & _READING_WORDS) and not words & _WRITING_WORDS


def _exit_code_in(document: Json) -> str | None:
    """The exit code beside a command's output. Without output, it may be a job's that was read."""
    if not document.keys() & {"output", "stdout", "stderr"}:
        return None
    for fields in (document, mapping(document.get("metadata"))):
        for key in _EXIT_CODE_KEYS:
            if type(fields.get(key)) is int:
                return str(fields[key])
    return None


def _is_error_document(document: Json) -> bool:
    """Whether the document is about an error. Beside other data, one may be a job's state."""
    if _has_failure_flag(document):
        return True
    if not any(severity == "error" for severity, _ in errors_in_document(document)):
        return False
    return all(
        _ERROR_KEY.fullmatch(key) or _KEYS_BESIDE_AN_ERROR.fullmatch(key) or not value
        for key, value in document.items()
    )


def errors_in_document(document: Any) -> Iterator[tuple[Literal["error", "warning"], str]]:
    """The errors and warnings at the top of a JSON document, or in its envelope.

    Deeper down, an `error` is data, such as a log's line or a job's state.
    """
    top = mapping(document)
    for fields in (top, *(mapping(top.get(key)) for key in _ENVELOPES)):
        errors = list(_error_fields(fields))
        yield from errors
        has_failed = jsontext.string(fields.get("status")).lower() in ("error", "fail")
        if not errors and (has_failed or _has_failure_flag(fields)):
            yield "error", one_line(jsontext.dumps(fields), 300)


def _error_fields(fields: Json) -> Iterator[tuple[Literal["error", "warning"], str]]:
    for key, value in fields.items():
        found = _ERROR_KEY.fullmatch(key)
        if found and reports_something(value):
            text = one_line(f'"{key}": {jsontext.dumps(value)}', 300)
            yield "error" if found[1] else "warning", text


def _has_failure_flag(fields: Json) -> bool:
    return (
        fields.get("ok") is False or fields.get("success") is False or fields.get("isError") is True
    )


def reports_something(value: Any) -> bool:
    """Whether an error field's value reports anything. A number is only a count."""
    if isinstance(value, str):
        return value.strip(" .").lower() not in _NO_ERROR_VALUES
    if isinstance(value, dict):
        is_success = value.get("code") in (0, "0", 200)
        return not is_success and any(map(reports_something, value.values()))
    if isinstance(value, list):
        return any(map(reports_something, value))
    return value is True
