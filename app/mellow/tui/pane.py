"""What the dashboard's panes have in common."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, TypeVar, cast

from textual import events
from textual.containers import Vertical
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Input

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import Home
from mellow.base.records import Record
from mellow.base.text import Tone
from mellow.core import Core
from mellow.store.read.reader import LogReader
from mellow.tui.actions import CATALOGUE
from mellow.tui.dashboard import Dashboard
from mellow.tui.keygate import KeyGate
from mellow.tui.prompts import Ask, PromptCancelled

if TYPE_CHECKING:
    from mellow.replay.fork.fork import Fork
    from mellow.replay.pingmate.draft import Draft

P = ParamSpec("P")
W = TypeVar("W", bound="Pane")

READ_ONLY = "This file is open read-only. `mellow import` adds it to your log."
TALL = 36
"""From this many lines on, the screen has room for panes above one another."""
TICK_SECONDS = 0.1
"""Live updates are painted in batches, this far apart."""
FLOODED_TICK_SECONDS = 0.5
"""Rows that fly past cannot be read, and each painting makes keys and the SSH link wait."""


@dataclass(frozen=True, slots=True)
class DashboardSource:
    """What the dashboard was opened on."""

    home: Home
    log: LogReader
    core: Core | None
    """None for a file that is only being looked at."""
    label: str = ""
    is_demo: bool = False
    file_verdict: str = ""
    watches: list[str] = field(default_factory=list)
    """The requests that are being sent on an interval."""

    def in_flight(self) -> list[Record]:
        return self.core.bridge.in_flight() if self.core else []

    @property
    def live(self) -> Core:
        if self.core is None:
            raise UsageError(READ_ONLY)
        return self.core


@dataclass
class Say(Message):
    """Shows a few words above the key hints, until the next key."""

    text: str
    tone: Tone = "plain"


@dataclass
class EditRequest(Message):
    record: Record
    send_at_once: bool = False


@dataclass
class EditDraft(Message):
    draft: "Draft"


@dataclass
class RunFork(Message):
    fork: "Fork"


@dataclass
class ShowFilter(Message):
    text: str


@dataclass
class Reveal(Message):
    record: Record


@dataclass
class ShowTrace(Message):
    record: Record


class Pane(Vertical, inherit_bindings=False):
    SCOPE: ClassVar[str] = ""
    """Its part of the action catalogue."""
    NEEDS_THE_LOG: ClassVar[tuple[str, ...]] = ()
    """The actions that a file, which is only looked at, does not have."""

    def __init__(self, subject: DashboardSource, gate: KeyGate) -> None:
        super().__init__()
        self.subject = subject
        self.gate = gate

    @property
    def ask(self) -> Ask:
        return Ask(self.app)

    def enter(self) -> None:
        """Called when its tab comes to the front."""

    def is_out_of_reach(self, action: str) -> bool:
        return self.subject.core is None and action in self.NEEDS_THE_LOG

    def on_key(self, event: events.Key) -> None:
        if self.subject.core is None and not isinstance(self.screen.focused, Input):
            actions = (
                a for a in CATALOGUE.get(self.SCOPE, ()) if event.character in a.keys.split()
            )
            if any(self.is_out_of_reach(action.name.partition("(")[0]) for action in actions):
                self.say(READ_ONLY, "bad")

    def say(self, text: str, tone: Tone = "plain") -> None:
        self.app.post_message(Say(text, tone))

    def bring_into_view(self, widget: Widget) -> None:
        cast(Dashboard, self.screen).zoom.keep_in_view(widget)

    def give_focus(self, widget: Widget) -> None:
        self.bring_into_view(widget)
        # Widget.focus would wait for a later turn, and miss the next key.
        self.screen.set_focus(widget, scroll_visible=False)

    def attempt(self, work: Callable[[], Awaitable[object]], group: str = "") -> None:
        """Runs an action beside the interface. Keys wait until it ends, asks, or releases them.

        A new attempt in a named group cancels the one before.
        """

        async def guarded() -> None:
            with self.gate.holding():
                try:
                    await work()
                except PromptCancelled:
                    pass
                except MellowError as error:
                    self.say(str(error), "bad")
                except OSError as error:
                    self.say(f"{error.filename}: {error.strerror or error}.", "bad")

        self.beside(guarded, group)

    def beside(self, work: Callable[[], Coroutine[Any, Any, None]], group: str = "") -> None:
        """The work ends with the pane. It is passed uncalled, since it may never get to start."""
        self.run_worker(cast("Any", work), group=group or "any", exclusive=bool(group))

    def is_busy_with(self, group: str) -> bool:
        return any(w.node is self and w.group == group and not w.is_finished for w in self.workers)


def attempted(
    action: Callable[Concatenate[W, P], Coroutine[Any, Any, None]],
) -> Callable[Concatenate[W, P], None]:
    """For a pane's action that may ask questions, take time or fail."""

    @wraps(action)
    def start(pane: W, /, *args: P.args, **kwargs: P.kwargs) -> None:
        pane.attempt(lambda: action(pane, *args, **kwargs))

    return start
