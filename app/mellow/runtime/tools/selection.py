"""Selects the tools of an OpenAPI document or MCP server that an entry asks for."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from mellow.base.errors import UsageError, suggestion
from mellow.runtime.tools.definitions import unused_name
from mellow.runtime.tools.entries import GroupEntry, Policy, valid_name

MAX_TOOLS = 256


class SelectedTool(NamedTuple):
    """A selected tool: its index in the source's list, its name, and the entry's policy for it."""

    position: int
    name: str
    approval: Policy | None
    is_read_only: bool


def select_tools(entry: GroupEntry, own_names: Sequence[str]) -> list[SelectedTool]:
    """Applies an entry's `only`, `prefix`, `approvals` and `read_only` to a source's tools.

    An entry may name a tool as its source does, or as the model sees it, in any letter case. Raises
    UsageError with a message that follows the source's name.
    """
    aliases: dict[str, set[str]] = {}
    for own in own_names:
        name = unused_name(entry.prefix + valid_name(own), aliases)
        aliases[name] = {s.lower() for s in (own, name, name.removeprefix(entry.prefix))}
    # A misspelt "deny" would let the tool run. A stale "auto" harms nothing.
    strict = [name for name, policy in entry.approvals.items() if policy != "auto"]
    for wanted in [*(entry.only or ()), *strict]:
        if not any(_matches(names, [wanted]) for names in aliases.values()):
            problem = f"has no tool {wanted}."
            if aliases:
                problem += " " + suggestion(wanted, list(aliases)[:MAX_TOOLS])
            raise UsageError(problem.strip())
    chosen = [
        SelectedTool(position, name, _policy(entry, name, names), _matches(names, entry.read_only))
        for position, (name, names) in enumerate(aliases.items())
        if entry.only is None or _matches(names, entry.only)
    ]
    if len(chosen) > MAX_TOOLS:
        raise UsageError(
            f'has {len(chosen)} tools, over the limit of {MAX_TOOLS}. Choose with only = ["…"].'
        )
    return chosen


def _policy(entry: GroupEntry, name: str, aliases: set[str]) -> Policy | None:
    """A tool's approval policy: by its exact name, or else the strictest pattern that matches."""
    matching = {policy for key, policy in entry.approvals.items() if _matches(aliases, [key])}
    strictness: tuple[Policy, ...] = ("deny", "ask", "auto")
    strictest = next((policy for policy in strictness if policy in matching), entry.approval)
    return entry.approvals.get(name, strictest)


def _matches(aliases: set[str], patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern.lower()) for pattern in patterns for name in aliases)
