"""Mellow's own colours. Any of Textual's themes can be chosen in the settings."""

from typing import Any

from textual.app import App
from textual.theme import Theme

MELLOW = Theme(
    name="mellow",
    primary="#a48bf0",
    secondary="#6aa6e8",
    accent="#4fc1c0",
    success="#74c27a",
    warning="#e5ad4c",
    error="#ef6470",
    foreground="#dcdae8",
    background="#15141c",
    surface="#1e1d29",
    panel="#282738",
)


def usable_themes(app: App[Any]) -> dict[str, Theme]:
    """All themes but the ANSI ones, which have no RGB colours to mix shades from."""
    return {name: theme for name, theme in app.available_themes.items() if "ansi" not in name}
