"""Writes "always" into the agent's file, where the user can see it and take it back."""

from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table

from mellow.base.errors import UsageError
from mellow.base.tomledit import as_spelled, edit_toml
from mellow.base.tomlfile import read_toml
from mellow.runtime.agents import AgentFile
from mellow.runtime.tools.entries import Group, ToolEntry


def allow_always(path: Path, entry: ToolEntry, tool: str) -> None:
    """Raises UsageError or OSError, and then the file is as it was."""
    entries = read_toml(path, AgentFile).tools
    positions = [at for at, one in enumerate(entries) if _identity(one) == _identity(entry)]
    if not positions:
        raise UsageError("the tool's entry has changed since the run began")
    edit_toml(path, AgentFile, partial(_allow, positions[0], entry, tool))


def _identity(entry: ToolEntry) -> dict[str, Any]:
    """All but what an earlier "always" may have written."""
    return entry.model_dump(exclude={"approvals" if isinstance(entry, Group) else "approval"})


def _allow(position: int, entry: ToolEntry, tool: str, document: Any) -> None:
    table = document[as_spelled("tools", document)][position]
    key = as_spelled("approvals" if isinstance(entry, Group) else "approval", table)
    if not isinstance(entry, Group):
        _set(table, key, "auto")
    elif key in table:
        _set(table[key], tool, "auto")
    else:
        approvals = tomlkit.inline_table()
        approvals[tool] = "auto"
        _set(table, key, approvals)


def _set(table: Any, key: str, value: object) -> None:
    """A new key goes above the closing comments, which are about whatever comes next."""
    body = table.value.body if isinstance(table, Table) and key not in table else []
    closing = []
    while body and body[-1][0] is None:
        closing.append(body.pop())
    table[key] = value
    body.extend(reversed(closing))
