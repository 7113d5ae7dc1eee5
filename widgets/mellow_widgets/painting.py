"""Turns (text, tone) spans into terminal cells. Text is never read as markup."""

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
    """A theme's styles: one for each tone, and the cursor row's with and without focus."""

    tones: dict[Tone, Style]
    cursor: Style
    idle_cursor: Style


_palettes: dict[str, Palette] = {}


class PaintedWidget(Widget):
    """A widget that paints its visible lines from memory."""

    ALLOW_SELECT = False

    @property
    def palette(self) -> Palette:
        name = self.app.theme
        if name not in _palettes:
            _palettes[name] = _palette_of(self.app.current_theme)
        return _palettes[name]

    def paint(self, line: Line, over: Style | None = None) -> Strip:
        """Renders a line at the widget's full width, with `over` laid on its base style."""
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
    room = width - 1 if overflows else width
    for text, tone in shown:
        size = cell_len(text)
        if size > room:
            ellipsis = "…" if width > 0 else ""
            return [*spans, (set_cell_size(text, max(0, room)) + ellipsis, tone)]
        spans.append((text, tone))
        room -= size
    return spans


def width_of(line: Line) -> int:
    """The line's width in terminal cells."""
    return sum(cell_len(visible(text)) for text, _ in line)


def _palette_of(theme: Theme) -> Palette:
    variables = theme.to_color_system().generate()
    background = Color.parse(variables["background"])

    def shade(name: str, strength: float = 1) -> Color:
        colour = Color.parse(variables[name])
        if strength == 1:
            return colour
        return background.blend(colour, strength)

    def text_style(name: str, strength: float = 1) -> Style:
        return Style(color=shade(name, strength).rich_color)

    tones: dict[Tone, Style] = {
        "plain": Style(),
        "strong": Style(bold=True),
        "emphasis": Style(italic=True),
        "heading": text_style("text-primary") + Style(bold=True),
        "muted": text_style("foreground", 0.62),
        "faint": text_style("foreground", 0.22),
        "accent": text_style("text-primary"),
        "key": text_style("text-secondary"),
        "literal": text_style("text-accent"),
        "good": text_style("text-success"),
        "warning": text_style("text-warning"),
        "bad": text_style("text-error"),
        "added": text_style("text-success") + Style(bold=True),
        "removed": text_style("text-error") + Style(strike=True),
        "selected": text_style("text-primary") + Style(bold=True, reverse=True),
        "current": text_style("text-warning") + Style(bold=True, reverse=True, underline=True),
    }
    cursor = Style(bgcolor=shade("primary", 0.28).rich_color)
    idle_cursor = Style(bgcolor=shade("primary", 0.12).rich_color)
    return Palette(tones, cursor, idle_cursor)
