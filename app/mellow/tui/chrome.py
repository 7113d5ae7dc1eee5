"""The lines around the panes: tabs and state above, messages and key hints below."""

from collections.abc import Iterator

from textual import events
from textual.binding import ActiveBinding

from mellow.base.addresses import origin_of
from mellow.base.text import Line, Span
from mellow.tui.pane import DashboardSource
from mellow.tui.server_link import ServerLink
from mellow_widgets.bar import Bar, PageBar
from mellow_widgets.dialogs import key_hints
from mellow_widgets.painting import width_of

TABS = ("Insights", "Traces", "PingMate", "Sandbox", "Scores", "Server")
_TABS_OF_A_FILE = ("Insights", "Traces", "Scores")
_ROOM_FOR_THE_NAME = 100


def _states(subject: DashboardSource, link: ServerLink | None, holds: Line) -> Iterator[Span]:
    """The most important first."""
    core = subject.core
    server = link and link.server
    waiting, lost = core.recorder.fallback.backlog if core else (0, 0)
    if lost:
        yield f"✗ {lost:,} not logged", "bad"
    if waiting:
        yield f"{waiting:,} spooled", "warning"
    yield from holds
    if link and not server and not link.is_starting:
        yield "no server (A)", "bad"
    if subject.label:
        yield subject.label, "warning"
    if not core or not link:
        return
    if core.settings.current().log.content == "metadata":
        yield "metadata only", "warning"
    if subject.watches:
        yield f"{len(subject.watches)} watched", "accent"
    if running := len(core.bridge.in_flight()):
        yield f"{running} running", "accent"
    if server and server.url:
        yield f"● :{origin_of(server.url).port}", "good"
    elif link.is_starting:
        yield "○ starting", "muted"


class Tabs(PageBar):
    def __init__(self, subject: DashboardSource, link: ServerLink | None) -> None:
        super().__init__(id="tabs")
        self._subject = subject
        self._link = link

    def show_state(self, current: str, holds: Line) -> None:
        """As much of the state as fits. Only its most important part may displace names."""
        width = self.app.size.width
        names = {tab: f"{n} {tab}" for n, tab in enumerate(TABS, 1)}
        self.lead = [(" mellow ", "strong")] if width >= _ROOM_FOR_THE_NAME else []
        tabs = [names[tab] for tab in (TABS if self._subject.core else _TABS_OF_A_FILE)]
        shown: list[Span] = []

        def fits(state: Span) -> bool:
            return width_of([*self.lead, *shown, state]) + sum(len(tab) + 2 for tab in tabs) < width

        for text, tone in _states(self._subject, self._link, holds):
            state: Span = (f"{' ' * bool(shown)}{text} ", tone)
            if not shown and not fits(state):
                tabs = [tab if tab == names[current] else tab[0] for tab in tabs]
            if fits(state):
                shown.append(state)
        self.show_pages(tabs, names[current], shown)


class Hints(Bar):
    """The keys that matter now. They are read from the bindings, so they are never stale."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self._update())

    def on_resize(self, event: events.Resize) -> None:
        self._update()

    def _update(self) -> None:
        active = self.screen.active_bindings
        firsts: dict[str, ActiveBinding] = {}
        for key in active.values():
            if key.binding.show and key.binding.description:
                firsts.setdefault(key.binding.action, key)
        right = key_hints(("?" if "question_mark" in active else "f1", "help"))
        line: list[Span] = [(" ", "plain")]
        for key in firsts.values():
            hint = key_hints((self.app.get_key_display(key.binding), key.binding.description))
            if width_of([*line, *hint, *right]) < self.size.width:
                line += hint
        self.show(line, right)
