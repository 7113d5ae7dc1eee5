"""The events that pass over the bus. All text in them is already masked."""

from dataclasses import dataclass
from typing import Literal

from mellow.base.records import Entry, Record

Level = Literal["info", "warning", "error"]
Role = Literal["server", "dashboard", "command"]
Side = Literal["request", "response"]

_MOST_WEIGHT = 128
_BYTES_PER_WEIGHT = 32_768


@dataclass(frozen=True, slots=True)
class Event:
    """The base of all events."""

    @property
    def weight(self) -> int:
        """How much of a queue's limit the event uses, so that the limit bounds memory."""
        return 1

    @property
    def count(self) -> int:
        """How many events this counts as, when a subscriber is told how many it missed."""
        return 1


@dataclass(frozen=True, slots=True)
class Started(Event):
    """An activity has begun."""

    record: Record


@dataclass(frozen=True, slots=True)
class Placed(Event):
    """An activity in flight has been given its place in a trace."""

    record: Record


@dataclass(frozen=True, slots=True)
class Streamed(Event):
    """A model's answer so far. It is whole each time, so a missed event loses nothing."""

    id: str
    text: str
    reasoning: str = ""

    @property
    def weight(self) -> int:
        return 1 + (len(self.text) + len(self.reasoning)) // _BYTES_PER_WEIGHT


@dataclass(frozen=True, slots=True)
class Finished(Event):
    """An activity has ended, and waits for the recorder. Other processes never get this."""

    entry: Entry

    @property
    def weight(self) -> int:
        sides = (self.entry.content.request, self.entry.content.response)
        size = sum([len(side.body) for side in sides if side])
        # One large body must not fill the queue, or every other call would wait for it.
        return min(1 + size // _BYTES_PER_WEIGHT, _MOST_WEIGHT)


@dataclass(frozen=True, slots=True)
class Recorded(Event):
    """These records are in the log."""

    records: list[Record]

    @property
    def weight(self) -> int:
        return max(1, self.count)

    @property
    def count(self) -> int:
        return len(self.records)


@dataclass(frozen=True, slots=True)
class Abandoned(Event):
    """These activities are no longer in flight, though no record of them was announced."""

    ids: list[str]


@dataclass(frozen=True, slots=True)
class BacklogChanged(Event):
    """The count of spooled or lost records has changed, in any process."""


@dataclass(frozen=True, slots=True)
class Notice(Event):
    """A line for the live log that belongs to no record."""

    text: str
    level: Level = "info"


@dataclass(frozen=True, slots=True)
class Explained(Event):
    """A debug plugin's line, for the live log. It may run over several lines of text."""

    category: Literal["generation", "validation", "sampling"]
    level: Literal["debug", "info"]
    text: str
    record_id: str
    moment_us: int


@dataclass(frozen=True, slots=True)
class Peer:
    """A Mellow process, as it introduces itself to the others."""

    name: str
    role: Role
    pid: int
    version: str
    started_us: int
    watches: bool = False
    """Whether it wants the others' events."""
    url: str | None = None


@dataclass(frozen=True, slots=True)
class Breakpoint:
    """Holds the requests or the responses that match a filter."""

    side: Side
    filter: str

    def __str__(self) -> str:
        if self.filter:
            return f"{self.side}s matching {self.filter}"
        return f"all {self.side}s"


@dataclass(frozen=True, slots=True)
class PeerJoined(Event):
    """This process has begun to get another one's events."""

    peer: Peer


@dataclass(frozen=True, slots=True)
class PeerLeft(Event):
    """A process whose events this one was getting has gone."""

    peer: Peer
