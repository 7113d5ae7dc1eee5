"""The user's own keys, from the settings."""

from collections.abc import Mapping
from pathlib import Path

from textual.keys import Keys

from mellow.base.errors import UsageError
from mellow.tui.actions import CATALOGUE, EVERYWHERE, Action, binding_id

_ALIASES = {"esc": "escape", ",": "comma", " ": "space"}
_NAMED_KEYS = {key.value for key in Keys} | {"comma"}
_CURSOR_KEYS = {"up", "down", "j", "k", "g", "G", "home", "end", "pageup", "pagedown", "tab"}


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

    def key_of(self, scope: str, name: str, *, while_typing: bool = False) -> str:
        """The key of a scope's action, or of one that works everywhere, as the screen shows it.

        Of several keys, the first is the plain one, and the last also works while typing.
        """
        actions = [*self.actions(scope), *self.actions(EVERYWHERE)]
        keys = next(action.key_names for action in actions if action.name == name)
        return keys[-1] if while_typing else keys[0]

    def _current_key(self, scope: str, key: str) -> str:
        return self.by_binding.get(binding_id(scope, key), key)

    def _remap(self, scope: str, old: str, new: str, place: str) -> None:
        if old not in _keys_of(scope):
            raise UsageError(f"{place} is no key of {scope}. Name one that its help lists.")
        if new in _CURSOR_KEYS:
            raise UsageError(f"{place}: {new} moves the cursor. Choose another key.")
        if new == "ctrl+c":
            raise UsageError(f"{place}: ctrl+c copies and cancels. Choose another key.")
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
