"""Turns toned text into terminal cells. Recorded text only ever passes here as plain characters."""

from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.strip import Strip
from textual.theme import Theme
from textual.widget import Widget

from mellow.base.text import Line, Span, Tone, visible


class Palette(NamedTuple):
    tones: dict[Tone, Style]
    cursor: Style
    idle_cursor: Style


_palettes: dict[str, Palette] = {}


class Painted(Widget):
    """A widget that paints its visible lines from memory."""

    ALLOW_SELECT = False

    @property
    def palette(self) -> Palette:
        name = self.app.theme
        if name not in _palettes:
            _palettes[name] = _palette_of(self.app.current_theme)
        return _palettes[name]

    def paint(self, line: Line, over: Style | None = None) -> Strip:
        """One row of the widget's full width."""
        tones = self.palette.tones
        base = self.rich_style + over
        width = self.size.width
        segments = [Segment(text, base + tones[tone]) for text, tone in clipped(line, width)]
        return Strip(segments).extend_cell_length(width, base)


def clipped(line: Line, width: int) -> list[Span]:
    """The line made safe to show, and ended with an ellipsis if it is too wide."""
    spans: list[Span] = []
    # No character is wider than a tab, and few in a row have no width at all.
    shown = [(visible(text[: width * 4 + 1]), tone) for text, tone in line if text]
    overflows = sum(cell_len(text) for text, _ in shown) > width
    room = width - overflows
    for text, tone in shown:
        if (size := cell_len(text)) > room:
            return [*spans, (set_cell_size(text, max(0, room)) + "…" * (width > 0), tone)]
        spans.append((text, tone))
        room -= size
    return spans


def width_of(line: Line) -> int:
    return sum(cell_len(visible(text)) for text, _ in line)


def _palette_of(theme: Theme) -> Palette:
    variables = theme.to_color_system().generate()
    background = Color.parse(variables["background"])

    def shade(name: str, strength: float = 1) -> Color:
        colour = Color.parse(variables[name])
        return colour if strength == 1 else background.blend(colour, strength)

    def ink(name: str, strength: float = 1) -> Style:
        return Style(color=shade(name, strength).rich_color)

    tones: dict[Tone, Style] = {
        "plain": Style(),
        "strong": Style(bold=True),
        "emphasis": Style(italic=True),
        "heading": ink("text-primary") + Style(bold=True),
        "muted": ink("foreground", 0.62),
        "faint": ink("foreground", 0.22),
        "accent": ink("text-primary"),
        "key": ink("text-secondary"),
        "literal": ink("text-accent"),
        "good": ink("text-success"),
        "warning": ink("text-warning"),
        "bad": ink("text-error"),
        "added": ink("text-success") + Style(bold=True),
        "removed": ink("text-error") + Style(strike=True),
        "selected": ink("text-primary") + Style(bold=True, reverse=True),
    }
    cursors = (Style(bgcolor=shade("primary", strength).rich_color) for strength in (0.28, 0.12))
    return Palette(tones, *cursors)
