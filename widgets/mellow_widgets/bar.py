"""One line, with text at each end."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual import events
from textual.message import Message
from textual.strip import Strip

from mellow.base.text import Line, Span
from mellow_widgets.painting import Painted, clipped, width_of


class Bar(Painted):
    DEFAULT_CSS = "Bar { height: 1; }"

    def __init__(
        self, left: Line = (), *, fill: str = " ", id: str | None = None, classes: str = ""
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.left = left
        self._fill = fill
        self.right: Line = ()

    def show(self, left: Line, right: Line = ()) -> None:
        """When both do not fit, the left end gives way, down to half the width."""
        if (left, right) != (self.left, self.right):
            self.left = left
            self.right = right
            self.refresh()

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        right = clipped(self.right, max(width // 2, width - width_of(self.left) - 1))
        left = clipped(self.left, width - width_of(right) - bool(right))
        gap = width - width_of(left) - width_of(right)
        return self.paint([*left, (self._fill * gap, "faint"), *right])


class PageBar(Bar):
    """Names a pane's pages. When they do not all fit, those around the current one show."""

    @dataclass
    class Chosen(Message):
        page: str

    def __init__(self, *, fill: str = " ", lead: Line = (), id: str | None = None) -> None:
        super().__init__(fill=fill, id=id)
        self.lead = lead
        self._pages: Sequence[str] = ()
        self._current = ""
        self._wanted_right: Line = ()

    def show_pages(self, pages: Sequence[str], current: str, right: Line = ()) -> None:
        self._pages = pages
        self._current = current
        self._wanted_right = right
        tabs = [self._tab(page) for page in pages]
        room = self.size.width - width_of(self.lead) - 2
        hidden = 0
        while self.size.width and current in pages and hidden < pages.index(current):
            if width_of(tabs[hidden : pages.index(current) + 1]) <= room:
                break
            hidden += 1
        more: Line = [("‹", "muted")] if hidden else []
        fits_both = width_of([*self.lead, *tabs, *right]) < self.size.width
        self.show([*self.lead, *more, *tabs[hidden:]], right if fits_both else ())

    def on_resize(self) -> None:
        if self._pages:
            self.show_pages(self._pages, self._current, self._wanted_right)

    def on_click(self, event: events.Click) -> None:
        for index, (text, _) in enumerate(self.left):
            if event.x < width_of(self.left[: index + 1]):
                if text.strip() in self._pages:
                    self.post_message(self.Chosen(text.strip()))
                return

    def _tab(self, page: str) -> Span:
        return f" {page} ", "selected" if page == self._current else "muted"
