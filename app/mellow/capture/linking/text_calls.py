"""Reads tool calls that a model writes as text or code, and results that come back as text.

Such text may only be an example, so it counts as a call once a result follows it.
"""

import ast
import re
import warnings
from collections.abc import Sequence
from typing import Any

from mellow.base import jsontext
from mellow.dialects.conversation import ToolCall, ToolResult, arguments_text

_MAX_ANSWER_CHARS = 2**17
_MAX_PARSED_CODE_CHARS = 4000
_MAX_CALLS = 32

_ACTION = re.compile(r"^\**Action:\**[ \t]*`?([\w.-][\w. -]{0,80}?)`?[ \t]*(?=$|[\[(:])", re.M)
_ACTION_INPUT = re.compile(r"\s*\**Action Input:\**")
_JSON_ACTION = re.compile(r"^Action:\s*(?:```(?:json)?\s*)?(?=\{)", re.M)
_CALL_TAG = re.compile(
    r'<(tool_call|function_call)>\s*(?=\{)|<(function|invoke)(?:=| name=")([\w.-]+)"?>'
)
_PARAMETER_TAG = re.compile(r'<(parameter)(?:=| name=")([\w.-]+)"?>|<(\w+)>')
_OPENING_TAG = re.compile(r"^<(\w+)>", re.M)
_FENCE = re.compile(r"^```(py|python|tool_code|sh|shell|\w*bash\w*)[ \t]*\n", re.M)

_RESULT_LABEL = (
    r"(?:Call id: \S+\n)?(?:Observation(?: \d+)?:|(?=Error:\n))"
    r"|<(?:tool_response|tool_result|function_results?|observation)\b[^>\n]*>"
    r"|(?=<returncode>|exitcode: )|\[[^\n]{1,200}\] Result:"
    r"|(?i:(?:tool|function|execution)[ _](?:result|response|output)s?\b[^:\n]{0,60}:)"
)
_RESULT_START = re.compile(rf"\s*(?:{_RESULT_LABEL})")
_RESULT_LINE = re.compile(rf"^(?:{_RESULT_LABEL})", re.M)
_RESULT_END = re.compile(r"(?:</(?:tool_re|function_re|observation)\w*>|\nThought(?: \d+)?:)\Z")
_LOOSE_RESULT_START = re.compile(r"\s*(?:(?i:result|output)\b[^:\n]{0,60}:|(?=[\[{]))")


def calls_in_text(answer: str, *, has_result: bool = False) -> list[ToolCall]:
    """The calls that an answer's text holds.

    A fenced block or a bare tag is mostly just prose, so it is read only if it `has_result`.
    """
    if len(answer) > _MAX_ANSWER_CHARS:
        return []
    calls = []
    if "<" in answer:
        calls = _tagged_calls(answer) or _code_tag(answer)
    if not calls and "Action:" in answer:
        calls = _action(answer)
    if not calls and has_result:
        calls = _fenced_code(answer) or _bare_json(answer) or _bare_tag(answer)
    return calls


def has_result_line(text: str) -> bool:
    """Whether a result may have been added to the end of a message."""
    return "\nObservation" in text or "\nError:\n" in text


def starts_as_result(text: str) -> bool:
    return bool(_RESULT_START.match(text))


def results_in_text(calls: Sequence[ToolCall], text: str) -> list[ToolResult]:
    """A result for each call, from the message that follows them. Empty if it holds none.

    Where the text does not say which part is whose, each call gets all of it.
    """
    label = _RESULT_START.match(text) or _LOOSE_RESULT_START.match(text)
    if not label or not calls:
        return []
    whole = text[label.end() :]
    parts = [whole] * len(calls)
    if len(calls) > 1 and whole.startswith("Error:\n"):
        calls = [call for call in calls if _is_quoted(call, whole)] or calls
        parts = parts[: len(calls)]
    elif len(calls) > 1:
        separate = _RESULT_LINE.split(text.strip())[1:]
        if len(separate) == len(calls) and "\nError:\n" not in text:
            parts = separate
    return [
        ToolResult(call.id, _RESULT_END.sub("", part.strip()).strip(), call.name)
        for call, part in zip(calls, parts, strict=True)
    ]


def _is_quoted(call: ToolCall, error: str) -> bool:
    values = (call.parsed_arguments() or {}).values()
    return call.name in error and all(repr(value) in error for value in values)


def from_result_line(text: str) -> str:
    """The text from its first line that starts a result. Empty if none does."""
    found = _RESULT_LINE.search(text)
    return text[found.start() :] if found else ""


def _call(name: str, arguments: Any) -> ToolCall:
    return ToolCall(None, name, arguments_text(arguments))


def _until(text: str, start: int, closing: str) -> str:
    """The text up to its closing mark, which a stop sequence may have cut off."""
    end = text.find(closing, start)
    return text[start:end] if end >= 0 else text[start:]


def _action(answer: str) -> list[ToolCall]:
    """ReAct: `Action: name` with `Action Input:`, `name[input]`, `name: input` or a JSON object."""
    if found := _JSON_ACTION.search(answer):
        return _bare_json(_until(answer, found.end(), "```"))
    found = _ACTION.search(answer)
    if not found:
        return []
    rest = _until(answer, found.end(), "\nObservation")
    if label := _ACTION_INPUT.match(rest):
        given = rest[label.end() :].strip(" \n`")
    elif rest.startswith(("[", "(")):
        given = rest.partition("\n")[0].strip()[1:-1]
    elif rest.startswith(":"):
        given = rest[1:].partition("\n")[0].strip()
    else:
        return []
    arguments = jsontext.parse(given)
    if not isinstance(arguments, dict):
        arguments = {"input": given.strip('"')}
    return [_call(found[1], arguments)]


def _bare_json(text: str) -> list[ToolCall]:
    fields = jsontext.mapping(jsontext.parse(text.strip().strip("`").removeprefix("json")))
    name = jsontext.string(fields.get("name") or fields.get("action") or fields.get("tool"))
    for key in ("arguments", "parameters", "action_input", "args"):
        if name and key in fields:
            arguments = fields[key]
            if not isinstance(arguments, dict):
                arguments = {"input": arguments}
            return [_call(name, arguments)]
    return []


def _tagged_calls(answer: str) -> list[ToolCall]:
    """`<tool_call>{…}`, `<function=name>` and `<invoke name="…">`."""
    calls: list[ToolCall] = []
    position = 0
    while len(calls) < _MAX_CALLS and (found := _CALL_TAG.search(answer, position)):
        inner = _until(answer, found.end(), f"</{found[1] or found[2]}>")
        position = found.end() + len(inner)
        if found[1]:
            calls += _bare_json(inner)
        elif inner.lstrip().startswith("{"):
            calls.append(_call(found[3], inner.strip()))
        else:
            calls.append(_call(found[3], _tagged_arguments(inner)))
    return calls


def _tagged_arguments(text: str) -> dict[str, str]:
    arguments = {}
    position = 0
    while found := _PARAMETER_TAG.search(text, position):
        value = _until(text, found.end(), f"</{found[1] or found[3]}>")
        arguments[found[2] or found[3]] = value.strip()
        position = found.end() + len(value)
    return arguments


def _bare_tag(answer: str) -> list[ToolCall]:
    """A tag named for the tool that ends the answer, with a tag for each argument."""
    answer = answer.rstrip()
    for found in _OPENING_TAG.finditer(answer):
        if answer.endswith(f"</{found[1]}>"):
            inner = _until(answer, found.end(), f"</{found[1]}>")
            return [_call(found[1], _tagged_arguments(inner) or {"input": inner.strip()})]
    return []


def _code_tag(answer: str) -> list[ToolCall]:
    start = f"\n{answer}".find("\n<code>")
    if start < 0:
        return []
    return [_python_call(_until(answer, start + len("<code>"), "</code>").strip())]


def _fenced_code(answer: str) -> list[ToolCall]:
    found = _FENCE.search(answer)
    if not found:
        return []
    code = _until(answer, found.end(), "\n```").strip()
    if found[1] in ("py", "python", "tool_code"):
        return [_python_call(code)]
    return [_call("bash", {"command": code})]


def _python_call(code: str) -> ToolCall:
    """The call that the code makes, if it only calls one function and prints. Else `python`."""
    try:
        return _only_call(code) or _call("python", {"code": code})
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return _call("python", {"code": code})


def _only_call(code: str) -> ToolCall | None:
    if len(code) > _MAX_PARSED_CODE_CHARS:
        return None
    with warnings.catch_warnings(action="ignore"):  # Of odd escapes in the model's strings.
        module = ast.parse(code)
    if not all(isinstance(line, ast.Expr | ast.Assign) for line in module.body):
        return None
    nodes = list(ast.walk(module))
    calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) != "print"]
    if len(calls) != 1 or not isinstance(calls[0].func, ast.Name):
        return None
    name = calls[0].func.id
    names = [node for node in nodes if isinstance(node, ast.Name)]
    assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    if not {node.id for node in names} <= {name, "print", *assigned}:
        return None
    arguments = {str(one.arg): ast.literal_eval(one.value) for one in calls[0].keywords}
    if calls[0].args:
        arguments = {"args": list(map(ast.literal_eval, calls[0].args)), **arguments}
    return _call(name, arguments)
