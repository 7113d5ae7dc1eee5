"""Tells what a tool call does: it reads, it checks the work, or it writes.

An MCP server's `readOnlyHint` and the method of the tool's HTTP requests say so. Without those,
a shell command is judged by its programs, and any other tool by the verb in its name.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal

from mellow.base.jsontext import mapping, sequence, string
from mellow.base.records import Record
from mellow.capture.linking import command_of
from mellow.capture.mcp import result_in
from mellow.capture.programs import FILE_TOOLS, SUBMIT_TOOLS, is_telemetry
from mellow.dialects.conversation import ToolCall
from mellow.store.read.reader import LogReader
from mellow.store.read.scoring import tool_listings

Effect = Literal["read", "check", "write", "bookkeeping", "ending", "unknown"]
"""What a tool call does.

A check runs tests or a build. Bookkeeping changes only the agent's own state, such as its plan.
An ending hands in the answer, or hands the task to someone else.
"""

_READING_METHODS = ("GET", "HEAD", "OPTIONS")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READING_VERBS = """
    browse calculate cat check compute count describe download fetch find get glob grep inspect list
    load look lookup ls query read retrieve search select show sleep view wait
"""
_WRITING_VERBS = """
    add append apply approve archive assign book buy cancel change charge clear close commit copy
    create delete deploy disable drop edit enable exchange forward grant insert install invite issue
    make mark merge modify move notify patch pay place post publish purchase push put refund
    register reject remove rename replace reply reschedule reserve reset restart return revoke save
    schedule sell send set share subscribe toggle transfer update upload upsert withdraw write
"""
_VERBS: dict[str, Effect] = {
    **dict.fromkeys(_READING_VERBS.split(), "read"),
    **dict.fromkeys(_WRITING_VERBS.split(), "write"),
}
_BOOKKEEPING = re.compile(r"think(?:ing)?|todo (?:write|read)|write todos|update (?:plan|topic)")
_ENDING = re.compile(
    r"(?:submit|final|finish|give|structured) (?:answer|result|response|output|solution|task)"
    r"|answer|respond|submit|finish|done|stop|exit|terminate|attempt completion"
    r"|task (?:done|complete)|end (?:conversation|call|task|turn)"
    r"|(?:transfer (?:back )?to|hand ?off|escalate)\b.*"
)
_SUBMITTING_COMMAND = re.compile(r"submit|echo \w*(?:SUBMIT|FINAL_OUTPUT)\w*\b.*", re.DOTALL)
_TO_AN_ACCOUNT = re.compile(r"account|wallet|savings|bank|card")

_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""")
_SHELL_WRAPPER = re.compile(r"""\A\S*sh -l?c ['"]?""")
_REDIRECT = re.compile(r">>?\s*(?!/dev/null|&|>)\S")
_COMMAND_START = r"(?:\w+=\S* |sudo |time |timeout \S+ |npx |(?:uv|poetry) run |xargs )*(?:\S*/)?"
_CHECKING_COMMAND = re.compile(
    _COMMAND_START + r"(?:(?:python[\d.]* -m )?(?:pytest|unittest|mypy|tox|nox)|jest|vitest|mocha"
    r"|tsc|rspec|phpunit|ctest|(?:go|cargo|dotnet|mvn|gradlew?|swift|mix|deno) (?:test|build|check)"
    r"|(?:npm|pnpm|yarn|bun)(?: run)? (?:test|build|check)|make(?: \S*(?:test|check)|$)"
    r"|(?:(?:python[\d.]*|node|bash|sh) )?(?:\S*/)?(?:run_?)?test\w*\.(?:py|js|sh))\b"
)
_READING_COMMAND = re.compile(
    _COMMAND_START + r"(?:cd|ls|pwd|cat|head|tail|less|nl|wc|stat|file|tree|du|df|which|echo|printf"
    r"|[ez]?grep|rg|sort|uniq|cut|tr|awk|jq|diff|cmp|date|env|ps|sleep|true|test"
    r"|sed(?!.* -\w*i)|find(?!.* -(?:delete|exec))|curl(?!.* (?:-[XdFToO]|--(?:data|json|requ)))"
    r"|git (?:status|log|show|diff|grep|blame|ls-files|rev-parse))(?!\S)"
)
_WRITING_COMMAND = re.compile(
    _COMMAND_START + r"(?:rm|mv|cp|mkdir|rmdir|touch|chmod|chown|ln|tee|patch|apply_patch|sed|curl"
    r"|git|(?:pip3?|uv|npm|pnpm|yarn|apt|apt-get|cargo) (?:install|add|remove|uninstall|publish)"
    r"|(?:kubectl|terraform) (?:apply|delete|destroy))(?!\S)"
)
_MAX_COMMAND_CHARS = 2000


def effect_of(call: ToolCall, children: Iterable[Record], hints: Mapping[str, bool]) -> Effect:
    """What a call does. `children` are the steps beneath it, and `hints` are `read_only_hints`."""
    by_name = effect_by_name(call.name)
    if by_name in ("ending", "bookkeeping"):
        return by_name
    for name, is_read_only in hints.items():
        # Clients put the server's name before the tool's.
        if call.name == name or (call.name.endswith(f"_{name}") and call.name not in hints):
            return "read" if is_read_only else "write"
    command = command_of(call)
    if command and by_name != "read":
        return _effect_of_command(command[:_MAX_COMMAND_CHARS], by_name)
    methods = {
        record.method
        for record in children
        if record.kind == "http" and record.method
        if not is_telemetry(record.method, record.url or "")
    }
    if methods:
        return "read" if methods.issubset(_READING_METHODS) else "write"
    return by_name


@lru_cache(maxsize=1024)
def effect_by_name(name: str) -> Effect:
    """What a tool does, by its name alone."""
    words = [word.lower() for word in _WORD.findall(name.rpartition("__")[2])]
    phrase = " ".join(words)
    if name in SUBMIT_TOOLS or (_ENDING.fullmatch(phrase) and not _TO_AN_ACCOUNT.search(phrase)):
        return "ending"
    if _BOOKKEEPING.fullmatch(phrase):
        return "bookkeeping"
    return next((_VERBS[word] for word in words if word in _VERBS), "unknown")


def is_file_tool(call: ToolCall) -> bool:
    """Whether its arguments are code or a command, in which every word counts."""
    return call.name in FILE_TOOLS or bool(command_of(call))


def _effect_of_command(command: str, by_name: Effect) -> Effect:
    if _SUBMITTING_COMMAND.fullmatch(command):
        return "ending"
    if command.isidentifier() and effect_by_name(command) != "unknown":
        return effect_by_name(command)  # An editor's subcommand, such as `view` or `str_replace`.
    bare = _QUOTED.sub("''", _SHELL_WRAPPER.sub("", command))
    parts = [part.strip(" ()") for part in re.split(r"&&|[;|\n]", bare)]
    others = [part for part in parts if part and not _READING_COMMAND.match(part)]
    if any(map(_WRITING_COMMAND.match, others)):
        return "write"
    if any(map(_CHECKING_COMMAND.match, others)) and "<<" not in bare:
        return "check"
    if _REDIRECT.search(bare):
        return "write"
    return by_name if others else "read"


async def read_only_hints(log: LogReader, trace_id: str | None) -> dict[str, bool]:
    """The `readOnlyHint` of each tool that an MCP server listed with one in this trace."""
    hints = {}
    for record in await tool_listings(log, trace_id):
        entry = await log.entry_at(record.seq)
        if not entry or not entry.content.response:
            continue
        listing = mapping(result_in(entry.content.response))
        for tool in map(mapping, sequence(listing.get("tools"))):
            hint = mapping(tool.get("annotations")).get("readOnlyHint")
            if isinstance(hint, bool):
                hints[string(tool.get("name"))] = hint
    return hints
