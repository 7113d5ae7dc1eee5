"""The lines around the panes: the tab bar above, and the key hints below."""

from collections.abc import Iterator

from textual import events

from mellow.base.addresses import origin_of
from mellow.base.text import Line, Span
from mellow.tui.actions import EVERYWHERE, short_key
from mellow.tui.keymap import Keymap
from mellow.tui.pane import DashboardSource
from mellow.tui.server_link import ServerLink
from mellow.tui.tabs import TABS, Tab
from mellow_widgets.bar import KeyBar, PageBar, key_hints, without_last_gap
from mellow_widgets.painting import width_of

_MIN_WIDTH_FOR_LOGO = 100
_MIN_WIDTH_FOR_ADDRESS = 130
_RECORDING = "● rec"
_ALWAYS_HINTED = ("help", "palette", "quit")


def _indicators(
    source: DashboardSource,
    link: ServerLink | None,
    keymap: Keymap,
    breakpoint_state: Line,
    width: int,
) -> Iterator[Span]:
    """The status indicators for the right of the tab bar, the most important first."""
    core = source.core
    server = link.server if link else None
    if core:
        spooled, lost = core.recorder.fallback.backlog
        if lost:
            yield f"✗ {lost:,} not logged", "bad"
        if spooled:
            yield f"{spooled:,} spooled", "warning"
    yield from breakpoint_state
    if link and not server and not link.is_starting:
        yield f"✗ not recording ({keymap.key_of(EVERYWHERE, 'start_server')})", "bad"
    if source.label:
        yield source.label, "warning"
    if not core or not link:
        return
    if core.settings.current().log.content == "metadata":
        yield "metadata only", "warning"
    if source.watches:
        yield f"{len(source.watches)} watched", "accent"
    running = len(core.bridge.in_flight())
    if running:
        yield f"{running} running", "accent"
    if server and server.url:
        origin = origin_of(server.url)
        if width >= _MIN_WIDTH_FOR_ADDRESS:
            yield f"● recording on {origin.authority}", "good"
        else:
            yield f"{_RECORDING} :{origin.port}", "good"
    elif link.is_starting:
        yield "○ starting", "muted"


class TabBar(PageBar):
    """The top line: the tabs on the left, and status indicators on the right."""

    def __init__(self, source: DashboardSource, link: ServerLink | None, keymap: Keymap) -> None:
        super().__init__(id="tabs")
        self.shows_focus = False
        self._source = source
        self._link = link
        self._keymap = keymap

    def show_state(self, current: Tab, breakpoint_state: Line) -> None:
        """Shows the tabs, and as many indicators as fit.

        To make room for the first indicator, the other tabs shrink to their keys, the last first.
        """
        width = self.app.size.width
        self.lead = [(" mellow ", "strong")] if width >= _MIN_WIDTH_FOR_LOGO else []
        tabs = [tab for tab in TABS if self._source.core or tab.works_read_only]
        labels = [_label(tab) for tab in tabs]
        shown: list[Span] = []

        def fits(indicator: Span) -> bool:
            labels_width = sum(len(label) + 2 for label in labels)
            return width_of([*self.lead, *shown, indicator]) + labels_width < width

        indicators = _indicators(self._source, self._link, self._keymap, breakpoint_state, width)
        for text, tone in indicators:
            gap = " " if shown else ""
            indicator: Span = (f"{gap}{text} ", tone)
            if not shown and not fits(indicator) and text.startswith(_RECORDING):
                indicator = (_RECORDING, tone)
            for index, tab in reversed(list(enumerate(tabs))):
                if not shown and not fits(indicator) and tab != current:
                    labels[index] = tab.key
            if fits(indicator):
                shown.append(indicator)
        self.show_pages(labels, _label(current), shown)


def _label(tab: Tab) -> str:
    return f"{tab.key} {tab.name}"


class Hints(KeyBar):
    """The bottom line: hints for the keys that work now, read from the active bindings.

    The ways to help, to the palette and out are always at its right.
    """

    def __init__(self, id: str, *, is_demo: bool) -> None:
        super().__init__(id=id)
        self._is_demo = is_demo

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self._update())

    def on_resize(self, event: events.Resize) -> None:
        self._update()

    def _update(self) -> None:
        hints: dict[str, list[Span]] = {}
        for active in self.screen.active_bindings.values():
            binding = active.binding
            if binding.show and binding.description:
                key = short_key(self.app.get_key_display(binding))
                hints.setdefault(binding.action, key_hints((key, binding.description)))
        right = [span for action in _ALWAYS_HINTED for span in hints.pop(action, ())]
        right = [*without_last_gap(right), (" ", "muted")]
        demo_hint = hints.pop("demo", [])
        if self._is_demo:
            right = [*demo_hint, *right]
        line: list[Span] = [(" ", "plain")]
        for hint in hints.values():
            if width_of([*line, *hint, *right]) < self.size.width:
                line += hint
        self.show(line, right)
