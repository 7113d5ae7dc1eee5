"""Rewrites advice for the dashboard, where a key does what a command does outside.

Advice is written once, with its commands between backticks. `with_keys` puts the user's key in the
place of each command that has one. The others, such as `mellow run`, stay.
"""

import re
from typing import NamedTuple

from mellow.tui import tabs
from mellow.tui.actions import EVERYWHERE
from mellow.tui.keymap import Keymap

_COMMAND = re.compile(r"`mellow ([^`]*)`")
_RECORD_NUMBERS = re.compile(r"\w+((?: \d+\b)+)")


class _Equivalent(NamedTuple):
    command: str
    """A regular expression for what follows `mellow`."""
    scope: str
    action: str
    name: str = ""
    """What the key opens, for one that works everywhere."""


def _tab(command: str, tab: tabs.Tab) -> _Equivalent:
    return _Equivalent(command, EVERYWHERE, f"show('{tab.name}')", f"the {tab.name} tab")


_EQUIVALENTS = (
    _Equivalent(r"show( \d+)?", tabs.INSIGHTS.name, "open"),
    _Equivalent(r"replay \d+.*", tabs.INSIGHTS.name, "edit"),
    _Equivalent(r"diff( \d+)+", tabs.INSIGHTS.name, "diff"),
    _Equivalent(r"trace \d+", tabs.INSIGHTS.name, "trace"),
    _Equivalent(r"why \d+", tabs.INSIGHTS.name, "why"),
    _Equivalent(r"verify( --against \S+)?", tabs.INSIGHTS.name, "verify"),
    _Equivalent(r"fork \d+.*", tabs.TRACES.name, "fork"),
    _Equivalent(r"doctor --(probe|start-tools|model .*)", tabs.SERVER.name, "probe"),
    _Equivalent(r"serve", EVERYWHERE, "start_server"),
    _Equivalent(r"prune|clear", EVERYWHERE, "settings", "Settings"),
    _tab(r"log", tabs.INSIGHTS),
    _tab(r"trace", tabs.TRACES),
    _tab(r"doctor|status|keys list", tabs.SERVER),
)


def with_keys(text: str, keymap: Keymap) -> str:
    """The text, with keys in place of commands. The keys stand between backticks too."""

    def key_for(found: re.Match[str]) -> str:
        command = found[1]
        if command == "diff last":
            return "PingMate"
        if command.startswith("log "):
            return f"the filter `{command.removeprefix('log ')}`"
        for equivalent in _EQUIVALENTS:
            if re.fullmatch(equivalent.command, command):
                return _phrase(equivalent, command, keymap)
        return found[0]

    def replace(found: re.Match[str]) -> str:
        phrase = key_for(found)
        before = text[: found.start()].rstrip(" ")
        if not before or before.endswith((".", "\n")):
            return phrase[0].upper() + phrase[1:]
        return phrase

    return _COMMAND.sub(replace, text)


def _phrase(equivalent: _Equivalent, command: str, keymap: Keymap) -> str:
    key = f"`{keymap.key_of(equivalent.scope, equivalent.action)}`"
    if equivalent.name:
        return f"{equivalent.name} ({key})"
    if equivalent.scope == EVERYWHERE:
        return key
    numbers = _RECORD_NUMBERS.match(command)
    if numbers:
        records = " and ".join(f"#{number}" for number in numbers[1].split())
        return f"{key} on {records} in {equivalent.scope}"
    return f"{key} in {equivalent.scope}"
