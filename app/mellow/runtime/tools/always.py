"""Saves an "always" approval in the agent's file, where the user can see it and undo it."""

from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table

from mellow.base.errors import UsageError
from mellow.base.tomledit import edit_toml, existing_key
from mellow.base.tomlfile import read_toml
from mellow.runtime.agents import AgentFile
from mellow.runtime.tools.entries import GroupEntry, ToolEntry


def allow_always(path: Path, entry: ToolEntry, tool: str) -> None:
    """Sets the tool's approval to "auto" in the agent's file at `path`.

    Raises UsageError or OSError, and then the file is unchanged.
    """
    entries = read_toml(path, AgentFile).tools
    positions = [
        index for index, other in enumerate(entries) if _identity(other) == _identity(entry)
    ]
    if not positions:
        raise UsageError("the tool's entry has changed since the run began")
    edit_toml(path, AgentFile, partial(_allow, positions[0], entry, tool))


def _identity(entry: ToolEntry) -> dict[str, Any]:
    """The entry's fields, without those that an earlier "always" may have written."""
    return entry.model_dump(exclude={_approval_key(entry)})


def _approval_key(entry: ToolEntry) -> str:
    if isinstance(entry, GroupEntry):
        return "approvals"
    return "approval"


def _allow(position: int, entry: ToolEntry, tool: str, document: Any) -> None:
    table = document[existing_key("tools", document)][position]
    key = existing_key(_approval_key(entry), table)
    if not isinstance(entry, GroupEntry):
        _set(table, key, "auto")
    elif key in table:
        _set(table[key], tool, "auto")
    else:
        approvals = tomlkit.inline_table()
        approvals[tool] = "auto"
        _set(table, key, approvals)


def _set(table: Any, key: str, value: object) -> None:
    """Sets a key, above the table's trailing comments, since those are about what comes next."""
    body = []
    if isinstance(table, Table) and key not in table:
        body = table.value.body
    trailing_comments = []
    while body and body[-1][0] is None:
        trailing_comments.append(body.pop())
    table[key] = value
    body.extend(reversed(trailing_comments))
