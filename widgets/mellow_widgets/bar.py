"""One-line bars: a plain one with text at each end, one of key hints, and one of pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from textual import events
from textual.app import App
from textual.binding import Binding
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from mellow.base.text import Line, Span
from mellow_widgets.painting import PaintedWidget, clipped, width_of

_KEYS_BY_LABEL = {"esc": "escape", "←": "left", "→": "right", "↑": "up", "↓": "down"}


def key_hints(*hints: tuple[str, str]) -> list[Span]:
    """Formats (key, description) pairs for a `KeyBar`."""
    return [span for key, text in hints for span in ((key, "accent"), (f" {text}  ", "muted"))]


def without_last_gap(hints: Line) -> list[Span]:
    """The hints without the spaces after the last one, which could make them too wide."""
    return [*hints[:-1], *((text.rstrip(), tone) for text, tone in hints[-1:])]


class Bar(PaintedWidget):
    """One line with text at each end, and `fill` repeated between them."""

    DEFAULT_CSS = "Bar { height: 1; }"

    def __init__(
        self, left: Line = (), *, fill: str = " ", id: str | None = None, classes: str = ""
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.left = left
        self._fill = fill
        self.right: Line = ()

    def show(self, left: Line, right: Line = ()) -> None:
        """Sets both ends. If both do not fit, the left is clipped, down to half the width."""
        if (left, right) != (self.left, self.right):
            self.left = left
            self.right = right
            self.refresh()

    def render_line(self, y: int) -> Strip:
        return self.paint(self._laid_out())

    def spans_up_to(self, event: events.Click) -> Line:
        """The spans from the left edge to the one that was clicked."""
        offset = event.get_content_offset(self)
        line = self._laid_out()
        for count in range(1, len(line) + 1):
            if offset and offset.x < width_of(line[:count]):
                return line[:count]
        return ()

    def _laid_out(self) -> Line:
        width = self.size.width
        right = clipped(self.right, max(width // 2, width - width_of(self.left) - 1))
        separator_width = 1 if right else 0
        left = clipped(self.left, width - width_of(right) - separator_width)
        gap = width - width_of(left) - width_of(right)
        return [*left, (self._fill * gap, "faint"), *right]


class KeyBar(Bar):
    """A bar of `key_hints`. A click on a key, or on its description, presses that key."""

    def on_click(self, event: events.Click) -> None:
        for text, tone in self.spans_up_to(event)[-2:][::-1]:
            if tone == "accent":
                press(self.app, text)
            if tone != "muted":
                return


def press(app: App[Any], label: str) -> None:
    """Presses the key that a hint names, such as `esc`, `?` or `^r`."""
    key = _KEYS_BY_LABEL.get(label, label)
    if len(key) > 1:
        key = key.replace("^", "ctrl+")
    if len(key) > 1:
        app.simulate_key(key)
    else:
        # A binding spells a punctuation mark as Textual's key events do.
        (binding,) = Binding.make_bindings([Binding(key.replace(",", "comma"), "")])
        app.post_message(events.Key(binding.key, key))


class PageBar(Bar):
    """A bar of clickable page names. If not all fit, it scrolls to the current one."""

    @dataclass
    class Chosen(Message):
        """The user clicked a page's name."""

        page: str

    def __init__(self, *, fill: str = " ", lead: Line = (), id: str | None = None) -> None:
        super().__init__(fill=fill, id=id)
        self.lead = lead
        self._pages: Sequence[str] = ()
        self._current = ""
        self._requested_right: Line = ()
        self.shows_focus = True
        """Whether the current page is boxed only while the bar's parent has the focus."""

    def on_mount(self) -> None:
        if self.shows_focus:
            self.watch(self.screen, "focused", self.on_resize, init=False)

    def show_pages(self, pages: Sequence[str], current: str, right: Line = ()) -> None:
        """Lists the pages and highlights `current`. `right` is left out if it does not fit."""
        self._pages = pages
        self._current = current
        self._requested_right = right
        tabs = [self._tab(page) for page in pages]
        room = self.size.width - width_of(self.lead) - 2
        hidden = 0
        if self.size.width and current in pages:
            index = pages.index(current)
            while hidden < index and width_of(tabs[hidden : index + 1]) > room:
                hidden += 1
        if width_of([*self.lead, *tabs, *right]) > self.size.width:
            right = ()
        if hidden:
            tabs = [("‹", "muted"), *tabs[hidden:]]
        self.show([*self.lead, *tabs], right)

    def on_resize(self) -> None:
        if self._pages:
            self.show_pages(self._pages, self._current, self._requested_right)

    def on_click(self, event: events.Click) -> None:
        for text, _ in self.spans_up_to(event)[-1:]:
            if text.strip() in self._pages:
                self.post_message(self.Chosen(text.strip()))

    def _tab(self, page: str) -> Span:
        if page != self._current:
            return f" {page} ", "muted"
        if self.shows_focus and not self._parent_has_focus():
            return f" {page} ", "heading"
        return f" {page} ", "selected"

    def _parent_has_focus(self) -> bool:
        return isinstance(self.parent, Widget) and self.parent.has_focus_within
