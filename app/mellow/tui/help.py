"""The two ways to find an action: the help, which lists keys, and the palette, which runs them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from textual import events
from textual.actions import parse
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.widgets import Input

from mellow.base.errors import UsageError
from mellow.base.text import Line
from mellow.store.filters import KEYS
from mellow.tui import tabs
from mellow.tui.actions import CATALOGUE, EVERYWHERE, LIVE_LOG, MOVING, Action
from mellow.tui.keymap import Keymap
from mellow.tui.pane import Pane
from mellow.views.lines import note, spaced
from mellow_widgets.dialogs import Dialog, Option
from mellow_widgets.line_input import LineInput
from mellow_widgets.viewer import Viewer

if TYPE_CHECKING:
    from mellow.tui.app import MellowApp

_FILTER_FORMS = (
    ("word", "A whole word in what a record added; word* for a prefix"),
    ('"two words"', "A phrase"),
    ("key:value", "Equals. Also key:a,b and key:glob-*"),
    ("key>value", "Also <, >= and <=, with units: duration>2s"),
    ("key~/regex/", "Matches a regular expression"),
    ("-term", "Not"),
    ("(a OR b)", "Either"),
)
_FRAME_HEIGHT = 8


class _Section(NamedTuple):
    title: str
    rows: Sequence[tuple[str, str]]
    """Keys, and what they do."""


class HelpDialog(Dialog[None]):
    """The keys that work here, in groups. Typing searches the keys of every tab."""

    DEFAULT_CSS = "HelpDialog Viewer { max-height: 100vh; }"
    AUTO_FOCUS = "LineInput"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "scroll(-1)", show=False),
        Binding("down", "scroll(1)", show=False),
        Binding("pageup", "scroll(-10)", show=False),
        Binding("pagedown", "scroll(10)", show=False),
    ]
    HINTS = (("↑↓", "scroll"), ("esc", "close"))

    def __init__(self, scopes: Sequence[str], keymap: Keymap) -> None:
        """`scopes` are those whose keys work now, the innermost first."""
        super().__init__("Keys")
        here = [*scopes, EVERYWHERE]
        elsewhere = [scope for scope in CATALOGUE if scope not in here]
        self._here = [*_sections(here, keymap), _Section("Moving and copying", MOVING)]
        self._elsewhere = list(_sections(elsewhere, keymap))
        filters = [
            _Section("Filters", _FILTER_FORMS),
            _Section("Filter keys", [(key.name, key.help) for key in KEYS]),
        ]
        if tabs.INSIGHTS.name in scopes or tabs.TRACES.name in scopes:
            self._here += filters
        else:
            self._elsewhere += filters
        self._viewer = Viewer()
        self._viewer.can_focus = False
        self._viewer.lines = _lines(self._here)

    def compose_body(self) -> ComposeResult:
        yield LineInput(placeholder="Type to search the keys of every tab")
        yield self._viewer

    def on_resize(self, event: events.Resize) -> None:
        self._viewer.styles.height = max(1, event.size.height - _FRAME_HEIGHT)

    def on_input_changed(self, event: Input.Changed) -> None:
        words = event.value.lower().split()
        if not words:
            self._viewer.show(_lines(self._here))
            return
        found = []
        for title, rows in [*self._here, *self._elsewhere]:
            matching = [row for row in rows if _has_all(words, title, *row)]
            if matching:
                found.append(_Section(title, matching))
        self._viewer.show(_lines(found) or note("No matches."))

    def on_input_submitted(self) -> None:
        self.action_answer(None)

    def action_scroll(self, rows: int) -> None:
        self._viewer.action_move(rows)


def _has_all(words: Iterable[str], *texts: str) -> bool:
    text = " ".join(texts).lower()
    return all(word in text for word in words)


def _sections(scopes: Iterable[str], keymap: Keymap) -> Iterator[_Section]:
    """A section for each group of actions. Actions that share their keys share one label."""
    for scope in scopes:
        for group, actions in groupby(keymap.actions(scope), attrgetter("group")):
            rows = [(" ".join(action.key_names), action.title) for action in actions]
            yield _Section(" · ".join(filter(None, (scope, group))), rows)


def _lines(sections: Iterable[_Section]) -> list[Line]:
    blocks = []
    for title, rows in sections:
        lines: list[Line] = [[(title, "heading")]]
        previous = None
        for keys, text in rows:
            if keys == previous:
                lines.append([(f"{'or':>13} ", "muted"), (text, "plain")])
            else:
                lines.append([(f"{keys:>13} ", "accent"), (text, "plain")])
            previous = keys
        blocks.append(lines)
    return spaced(blocks)


async def show_help(app: "MellowApp") -> None:
    await app.pane.ask.dialog(HelpDialog(list(_focused_panes(app)), app.keymap))


async def show_palette(app: "MellowApp") -> None:
    """Runs any tab's action by name. Those that work here and now are listed first."""
    owners: dict[str, DOMNode] = {**_focused_panes(app), EVERYWHERE: app}
    reachable = [tab.name for tab in tabs.TABS if app.source.core or tab.works_read_only]
    if app.live_log:
        reachable.append(LIVE_LOG)
    ready = []
    others = []
    for scope in dict.fromkeys([*owners, *reachable]):
        for action in app.keymap.actions(scope):
            option = Option((scope, action), action.title, scope, action.key_names[0])
            if scope in owners and _is_available(owners[scope], action):
                ready.append(option)
            else:
                others.append(option)
    scope, action = await app.pane.ask.pick("Actions", ready + others)
    owner = owners.get(scope) or await app.go_to(scope)
    if not await app.run_action(action.name, owner):
        raise UsageError(f"“{action.title}” has nothing to act on in {scope} right now.")


def _is_available(owner: DOMNode, action: Action) -> bool:
    _, name, parameters = parse(action.name)
    return bool(owner.check_action(name, parameters))


def _focused_panes(app: "MellowApp") -> dict[str, Pane]:
    """The panes that hold the focus and have actions, by scope, the innermost first."""
    around = app.focused.ancestors_with_self if app.focused else []
    panes = {pane.SCOPE: pane for pane in around if isinstance(pane, Pane) and pane.SCOPE}
    return panes or {app.pane.SCOPE: app.pane}
