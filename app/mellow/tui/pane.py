"""The base class of the dashboard's panes, and the messages that panes send to the app."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, TypeVar, cast

from textual import events
from textual.containers import Vertical
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Input

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import Home
from mellow.base.jsontext import JsonPath
from mellow.base.records import Record
from mellow.base.text import Line, Tone
from mellow.core import Core
from mellow.store.read.reader import LogReader
from mellow.tui.actions import CATALOGUE, EVERYWHERE
from mellow.tui.dashboard import Dashboard
from mellow.tui.keygate import KeyGate
from mellow.tui.prompts import Ask, PromptCancelled, error_text
from mellow.views.lines import note, paragraph

if TYPE_CHECKING:
    from mellow.replay.evals import EvalOptions
    from mellow.replay.fork import Fork
    from mellow.replay.pingmate.draft import Draft
    from mellow.tui.app import MellowApp
    from mellow.tui.evals.checks import Checks
    from mellow.tui.keymap import Keymap

P = ParamSpec("P")
W = TypeVar("W", bound="Pane")

READ_ONLY = "This file is open read-only. `mellow import` adds it to your log."
TALL_SCREEN = 36
"""The screen height from which there is room for panes above one another."""
TICK_SECONDS = 0.1
"""Live updates are painted in batches, this far apart."""
FLOODED_TICK_SECONDS = 0.5
"""The gap while events flood in: nobody can read that fast, and each paint delays keys."""


@dataclass(frozen=True, slots=True)
class DashboardSource:
    """What the dashboard was opened on: the user's live log, the demo, or a file."""

    home: Home
    log: LogReader
    core: Core | None
    """None for a file, which is read-only."""
    label: str = ""
    """Shown in the tab bar, for the demo or a file."""
    is_demo: bool = False
    holds_runs: bool = False
    """It is a file of saved conversations, so the dashboard starts in Traces."""
    file_verdict: str = ""
    """The result of verifying the file."""
    watches: list[str] = field(default_factory=list)
    """The requests that are being sent on an interval."""
    exports: list[Path] = field(default_factory=list)
    """The files that can be verified against, of those that this dashboard has written."""
    checks: dict[str, "Checks"] = field(default_factory=dict)
    """What was last said to make a good run, by the filter or the trace's id that it was for."""

    def in_flight(self) -> list[Record]:
        if self.core is None:
            return []
        return self.core.bridge.in_flight()

    @property
    def live_core(self) -> Core:
        """The core. Raises UsageError for a file, which has none."""
        if self.core is None:
            raise UsageError(READ_ONLY)
        return self.core


@dataclass
class ShowStatus(Message):
    """Shows a status message above the key hints, until the next key."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True, slots=True)
class RequestPlace:
    """Where in a request the editor opens. Give whichever parts are known."""

    message: int | None = None
    """An index into the conversation's messages."""
    path: JsonPath = ()
    """A path in the JSON body, such as `("tools", 2)`."""
    passage: str = ""
    """Text to select there. On its own, it is looked for in the whole request."""


@dataclass
class EditRequest(Message):
    """Opens a recorded request in PingMate."""

    record: Record
    send_at_once: bool = False
    place: RequestPlace | None = None


@dataclass
class EditDraft(Message):
    """Opens a draft in PingMate."""

    draft: "Draft"


@dataclass
class RunFork(Message):
    """Runs a fork in Traces."""

    fork: "Fork"


@dataclass
class StartEval(Message):
    """Asks for an eval's options, starting from these, and runs it in Evals."""

    options: "EvalOptions"


@dataclass
class StartBisect(Message):
    """Bisects a run in Traces, once the user has agreed."""

    trace_id: str


@dataclass
class ShowFilter(Message):
    """Goes to Insights and applies a filter."""

    text: str


@dataclass
class ShowRecord(Message):
    """Goes to a record in Insights."""

    record: Record


@dataclass
class ShowTrace(Message):
    """Opens a record's trace in Traces, with the cursor on that record."""

    record: Record


class Pane(Vertical, inherit_bindings=False):
    """A part of the dashboard, with the means to run actions, ask questions and show status."""

    SCOPE: ClassVar[str] = ""
    """Its key in the action catalogue. Empty for a pane that has no actions of its own."""
    WRITE_ACTIONS: ClassVar[tuple[str, ...]] = ()
    """The actions that are not available on a read-only file."""

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__()
        self.source = source
        self.gate = gate

    @property
    def ask(self) -> Ask:
        return Ask(self.app)

    @property
    def keymap(self) -> "Keymap":
        return cast("MellowApp", self.app).keymap

    def note_on_saving(self, text: str) -> Sequence[Line]:
        """The note above a form that saves something. In the demo it warns that this won't last."""
        if self.source.is_demo:
            return paragraph("This is the demo. What you save here is deleted with it.", "warning")
        return note(text)

    @property
    def held_ids(self) -> set[str]:
        """The ids of the records that a breakpoint of this dashboard holds."""
        breakpoints = cast("MellowApp", self.app).breakpoints
        return breakpoints.held_ids if breakpoints else set()

    def open_if_held(self, record: Record | None) -> bool:
        """Opens the dialog of a call that a breakpoint holds. Returns whether it is held."""
        breakpoints = cast("MellowApp", self.app).breakpoints
        if breakpoints is None or record is None or record.id not in breakpoints.held_ids:
            return False
        self.start_action(lambda: breakpoints.open_held(record.id))
        return True

    def key_of(self, action: str, *, while_typing: bool = False) -> str:
        """The user's key for an action of this pane's tab, or for one that works everywhere."""
        panes = (node for node in self.ancestors_with_self if isinstance(node, Pane))
        scope = next((pane.SCOPE for pane in panes if pane.SCOPE), EVERYWHERE)
        return self.keymap.key_of(scope, action, while_typing=while_typing)

    def with_keys(self, advice: str) -> str:
        """Advice for this screen: the user's keys stand in place of commands."""
        from mellow.tui.advice import with_keys

        return with_keys(advice, self.keymap)

    def activate(self) -> None:
        """Takes the focus. Called when the pane's tab comes to the front."""

    def clear_input(self) -> bool:
        """Clears what is being typed, for Ctrl+C, if it can be had back. Returns whether it did."""
        return False

    def is_blocked_by_read_only(self, action: str) -> bool:
        return self.source.core is None and action in self.WRITE_ACTIONS

    def on_key(self, event: events.Key) -> None:
        """Explains why a key does nothing, if that is because the file is read-only."""
        if self.source.core is not None or isinstance(self.screen.focused, Input):
            return
        for action in CATALOGUE.get(self.SCOPE, ()):
            name = action.name.partition("(")[0]
            if event.character in action.keys.split() and self.is_blocked_by_read_only(name):
                self.show_status(READ_ONLY, "bad")
                return

    def show_status(self, text: str, tone: Tone = "plain") -> None:
        self.app.post_message(ShowStatus(text, tone))

    def bring_into_view(self, widget: Widget) -> None:
        cast(Dashboard, self.screen).zoom.keep_in_view(widget)

    def give_focus(self, widget: Widget) -> None:
        self.bring_into_view(widget)
        # Widget.focus would wait for a later turn, and miss the next key.
        self.screen.set_focus(widget, scroll_visible=False)

    def start_action(self, work: Callable[[], Awaitable[object]], group: str = "") -> None:
        """Runs a user's action in a worker, and shows its error, if any, as a status.

        Keys wait until it ends, opens a dialog or calls `release_keys`. A new action in a named
        group cancels the one before.
        """

        async def holding_keys() -> None:
            with self.gate.holding(), suppress(PromptCancelled):
                await work()

        self.spawn(holding_keys, group)

    def spawn(self, work: Callable[[], Coroutine[Any, Any, None]], group: str = "") -> None:
        """Runs background work in a worker that ends with the pane.

        An error that the user can act on, such as a log that cannot be read, is shown as a status.
        `work` is a function and not a coroutine, because the worker may never start.
        """

        async def reporting() -> None:
            try:
                await work()
            except (MellowError, OSError) as error:
                self.show_status(error_text(error), "bad")

        self.run_worker(cast("Any", reporting), group=group or "any", exclusive=bool(group))

    def has_worker_in(self, group: str) -> bool:
        """Whether a worker of this pane is running in the group."""
        return any(
            worker.node is self and worker.group == group and not worker.is_finished
            for worker in self.workers
        )


def async_action(
    action: Callable[Concatenate[W, P], Coroutine[Any, Any, None]],
) -> Callable[Concatenate[W, P], None]:
    """Decorates an async action so that it runs through `Pane.start_action`."""

    @wraps(action)
    def start(pane: W, /, *args: P.args, **kwargs: P.kwargs) -> None:
        pane.start_action(lambda: action(pane, *args, **kwargs))

    return start
