"""The user's own keys, and the help page that lists every key."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from textual.keys import Keys

from mellow.base.errors import UsageError
from mellow.base.text import Line
from mellow.store.filters.keys import KEYS
from mellow.tui.actions import CATALOGUE, MOVING, Action, binding_id
from mellow.views.lines import BLANK

_SPELLINGS = {"esc": "escape", ",": "comma", " ": "space"}
_NAMED = {key.value for key in Keys} | {"comma"}
_MOVING = {"up", "down", "j", "k", "g", "G", "home", "end", "pageup", "pagedown", "tab"}

_FILTER_FORMS = (
    ("word", "A whole word in what a record added; word* for a prefix"),
    ('"two words"', "A phrase"),
    ("key:value", "Equals. Also key:a,b and key:glob-*"),
    ("key>value", "Also <, >= and <=, with units: duration>2s"),
    ("key~/regex/", "Matches a regular expression"),
    ("-term", "Not"),
    ("(a OR b)", "Either"),
)


class Keymap:
    def __init__(self, tables: Mapping[str, Mapping[str, str]], file: Path) -> None:
        """Raises UsageError for a key that does not exist, or that would have two jobs."""
        self.by_binding: dict[str, str] = {}
        self._file = file
        scopes = {scope.lower().replace(" ", "_"): scope for scope in CATALOGUE}
        for table, moves in tables.items():
            if (scope := scopes.get(table.lower())) is None:
                raise UsageError(f"{file}: keys.{table} is no tab. Use one of {', '.join(scopes)}.")
            for old, new in moves.items():
                self._move(scope, _spelled(old), _spelled(new), f"{file}: keys.{table}.{old}")
        for scope in CATALOGUE if tables else ():
            self._refuse_clashes(scope)

    def actions(self, scope: str) -> list[Action]:
        return [
            action._replace(keys=" ".join(self._now(scope, key) for key in action.keys.split()))
            for action in CATALOGUE[scope]
        ]

    def _now(self, scope: str, key: str) -> str:
        return self.by_binding.get(binding_id(scope, key), key)

    def _move(self, scope: str, old: str, new: str, place: str) -> None:
        if old not in _keys_of(scope):
            raise UsageError(f"{place} is no key of {scope}. Name one that its help lists.")
        if new in _MOVING:
            raise UsageError(f"{place}: {new} moves the cursor. Choose another key.")
        if len(new) != 1 and new not in _NAMED:
            raise UsageError(f'{place} must be one key, such as "W", "f5" or "ctrl+w".')
        self.by_binding[binding_id(scope, old)] = new

    def _refuse_clashes(self, scope: str) -> None:
        taken: dict[str, str] = {}
        for owner in dict.fromkeys((scope, "Everywhere")):
            for key, title in _keys_of(owner).items():
                if (now := self._now(owner, key)) in taken:
                    both = f'"{taken[now]}" and "{title}"'
                    raise UsageError(f"{self._file}: keys: {now} would be {both}. Move one.")
                taken[now] = title


def _spelled(key: str) -> str:
    name = key if len(key) == 1 else key.strip().lower()
    return _SPELLINGS.get(name, name)


def _keys_of(scope: str) -> dict[str, str]:
    return {key: action.title for action in CATALOGUE[scope] for key in action.keys.split()}


def help_lines(scope: str, keymap: Keymap) -> list[Line]:
    """The current tab's keys come first."""
    lines: list[Line] = []
    for name in (scope, "Everywhere"):
        lines += _section(name, ((" ".join(a.key_names), a.title) for a in keymap.actions(name)))
    lines += _section("Moving", MOVING)
    if scope == "Insights":
        lines += _section("Filters", _FILTER_FORMS)
        lines += _section("Filter keys", ((key.name, key.help) for key in KEYS))
    return lines[1:]


def _section(title: str, rows: Iterable[tuple[str, str]]) -> list[Line]:
    lines: list[Line] = [[(f"{keys:<13} ", "accent"), (text, "plain")] for keys, text in rows]
    return [BLANK, [(title, "strong")], *lines]
