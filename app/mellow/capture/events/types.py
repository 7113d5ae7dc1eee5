"""What happens, as producers announce it. All text in an event is already masked."""

from dataclasses import dataclass
from typing import Literal

from mellow.base.records import Entry, Record

Level = Literal["info", "warning", "error"]
Role = Literal["server", "dashboard", "command"]
Side = Literal["request", "response"]

_BYTES_A_PLACE = 32_768


@dataclass(frozen=True, slots=True)
class Event:
    @property
    def weight(self) -> int:
        """How many places the event takes in a queue, so that a bound on places bounds memory."""
        return 1

    @property
    def count(self) -> int:
        """How many events it stands for, when a subscriber is told what it missed."""
        return 1


@dataclass(frozen=True, slots=True)
class Started(Event):
    """An activity is in flight."""

    record: Record


@dataclass(frozen=True, slots=True)
class Streamed(Event):
    """All that a model has said so far, so that an observer who missed some is still right."""

    id: str
    text: str
    reasoning: str = ""

    @property
    def weight(self) -> int:
        return 1 + (len(self.text) + len(self.reasoning)) // _BYTES_A_PLACE


@dataclass(frozen=True, slots=True)
class Finished(Event):
    """An activity ended and awaits the recorder. It stays in its own process."""

    entry: Entry

    @property
    def weight(self) -> int:
        sides = (self.entry.content.request, self.entry.content.response)
        return 1 + sum([len(side.body) for side in sides if side]) // _BYTES_A_PLACE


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
    """More or fewer records wait for the log, or are missing from it, in any process."""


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
    side: Side
    filter: str

    def __str__(self) -> str:
        return f"{self.side}s matching {self.filter}" if self.filter else f"all {self.side}s"


@dataclass(frozen=True, slots=True)
class PeerJoined(Event):
    peer: Peer


@dataclass(frozen=True, slots=True)
class PeerLeft(Event):
    peer: Peer
