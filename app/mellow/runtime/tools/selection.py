"""Which of a document's or a server's tools an entry offers, and on what terms."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from mellow.base.errors import UsageError, suggestion
from mellow.runtime.tools.definitions import unused_name
from mellow.runtime.tools.entries import Group, Policy, valid_name

MOST_TOOLS = 256


class Choice(NamedTuple):
    position: int
    name: str
    approval: Policy | None
    is_read_only: bool


def choose(entry: Group, own_names: Sequence[str]) -> list[Choice]:
    """An entry may name a tool as its source does, or as the model sees it, in any letter case."""
    spellings: dict[str, set[str]] = {}
    for own in own_names:
        name = unused_name(entry.prefix + valid_name(own), spellings)
        spellings[name] = {s.lower() for s in (own, name, name.removeprefix(entry.prefix))}
    # A misspelt "deny" would let the tool run. A stale "auto" harms nothing.
    strict = [name for name, policy in entry.approvals.items() if policy != "auto"]
    for wanted in [*(entry.only or ()), *strict]:
        if not any(_matches(names, [wanted]) for names in spellings.values()):
            advice = suggestion(wanted, list(spellings)[:MOST_TOOLS]) if spellings else ""
            raise UsageError(f"has no tool {wanted}. {advice}".strip())
    chosen = [
        Choice(position, name, _policy(entry, name, names), _matches(names, entry.read_only))
        for position, (name, names) in enumerate(spellings.items())
        if entry.only is None or _matches(names, entry.only)
    ]
    if len(chosen) > MOST_TOOLS:
        raise UsageError(
            f'has {len(chosen)} tools, over the limit of {MOST_TOOLS}. Choose with only = ["…"].'
        )
    return chosen


def _policy(entry: Group, name: str, spellings: set[str]) -> Policy | None:
    """The tool's exact name wins, and otherwise the strictest of the patterns that match."""
    matching = {policy for key, policy in entry.approvals.items() if _matches(spellings, [key])}
    strictness: tuple[Policy, ...] = ("deny", "ask", "auto")
    strictest = next((policy for policy in strictness if policy in matching), entry.approval)
    return entry.approvals.get(name, strictest)


def _matches(spellings: set[str], patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern.lower()) for pattern in patterns for name in spellings)
