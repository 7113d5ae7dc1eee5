"""The user's own keys, and the help page that lists every key."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from textual.keys import Keys

from mellow.base.errors import UsageError
from mellow.base.text import Line
from mellow.store.filters import KEYS
from mellow.tui import tabs
from mellow.tui.actions import CATALOGUE, EVERYWHERE, MOVING, Action, binding_id
from mellow.views.lines import BLANK

_ALIASES = {"esc": "escape", ",": "comma", " ": "space"}
_NAMED_KEYS = {key.value for key in Keys} | {"comma"}
_CURSOR_KEYS = {"up", "down", "j", "k", "g", "G", "home", "end", "pageup", "pagedown", "tab"}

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
    """The key bindings, with the changes in the `keys` tables of the settings applied."""

    def __init__(self, tables: Mapping[str, Mapping[str, str]], file: Path) -> None:
        """Raises UsageError for a key that does not exist, or that two actions would share."""
        self.by_binding: dict[str, str] = {}
        self._file = file
        scopes = {scope.lower().replace(" ", "_"): scope for scope in CATALOGUE}
        for table, remapped in tables.items():
            scope = scopes.get(table.lower())
            if scope is None:
                raise UsageError(f"{file}: keys.{table} is no tab. Use one of {', '.join(scopes)}.")
            for old, new in remapped.items():
                self._remap(
                    scope, _normalize_key(old), _normalize_key(new), f"{file}: keys.{table}.{old}"
                )
        if tables:
            for scope in CATALOGUE:
                self._refuse_clashes(scope)

    def actions(self, scope: str) -> list[Action]:
        """The scope's actions, with the user's keys in place of the defaults."""
        return [
            action._replace(
                keys=" ".join(self._current_key(scope, key) for key in action.keys.split())
            )
            for action in CATALOGUE[scope]
        ]

    def key_of(self, scope: str, name: str) -> str:
        """The first key of an action, as the screen shows it."""
        return next(action.key_names[0] for action in self.actions(scope) if action.name == name)

    def _current_key(self, scope: str, key: str) -> str:
        return self.by_binding.get(binding_id(scope, key), key)

    def _remap(self, scope: str, old: str, new: str, place: str) -> None:
        if old not in _keys_of(scope):
            raise UsageError(f"{place} is no key of {scope}. Name one that its help lists.")
        if new in _CURSOR_KEYS:
            raise UsageError(f"{place}: {new} moves the cursor. Choose another key.")
        if len(new) != 1 and new not in _NAMED_KEYS:
            raise UsageError(f'{place} must be one key, such as "W", "f5" or "ctrl+w".')
        self.by_binding[binding_id(scope, old)] = new

    def _refuse_clashes(self, scope: str) -> None:
        taken: dict[str, str] = {}
        for owner in dict.fromkeys((scope, EVERYWHERE)):
            for key, title in _keys_of(owner).items():
                current = self._current_key(owner, key)
                if current in taken:
                    both = f'"{taken[current]}" and "{title}"'
                    raise UsageError(f"{self._file}: keys: {current} would be {both}. Move one.")
                taken[current] = title


def _normalize_key(key: str) -> str:
    """Textual's name for a key, as the user wrote it in the settings."""
    if len(key) > 1:
        key = key.strip().lower()
    return _ALIASES.get(key, key)


def _keys_of(scope: str) -> dict[str, str]:
    """The scope's default keys, each with its action's title."""
    return {key: action.title for action in CATALOGUE[scope] for key in action.keys.split()}


def help_lines(scope: str, keymap: Keymap) -> list[Line]:
    """The help page: the keys of `scope` first, then those that work everywhere."""
    lines: list[Line] = []
    for name in (scope, EVERYWHERE):
        rows = [(" ".join(action.key_names), action.title) for action in keymap.actions(name)]
        lines += _section(name, rows)
    lines += _section("Moving", MOVING)
    if scope == tabs.INSIGHTS.name:
        lines += _section("Filters", _FILTER_FORMS)
        lines += _section("Filter keys", ((key.name, key.help) for key in KEYS))
    return lines[1:]


def _section(title: str, rows: Iterable[tuple[str, str]]) -> list[Line]:
    lines: list[Line] = [[(f"{keys:<13} ", "accent"), (text, "plain")] for keys, text in rows]
    return [BLANK, [(title, "strong")], *lines]
