"""What the editor can do to a draft. Every change raises UsageError for text that does not fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mellow.base.jsontext import JsonPath
from mellow.replay.pingmate.draft import Draft

Write = Callable[[Draft, str], Draft]


@dataclass(frozen=True, slots=True)
class Field:
    """One editable part of a draft: its text, and how to write new text back."""

    key: str
    """Stays the same across edits."""
    label: str
    text: str
    write: Write
    remove: Callable[[Draft], Draft] | None = None
    help: str = ""
    summary: str = ""
    """What the list shows, if not the start of the text."""
    is_multiline: bool = False
    choices: Sequence[str] = ()
    """If there are any, the text is picked and not typed."""
    message_index: int | None = None
    """Which item of a model call's history it belongs to."""
    interest: int = 0
    """How likely it is to be edited. The editor opens on the last field with the highest."""
    path: JsonPath = ()
    """Where it stands in a model call's JSON."""

    @property
    def value(self) -> tuple[str, str, str]:
        """What to compare: it is equal for the same field in two drafts, even if it has moved."""
        return self.label, self.text, self.summary


@dataclass(frozen=True, slots=True)
class Addition:
    """Something that can be added to a draft, given the answer to one question."""

    title: str
    question: str | None
    add: Write
    page: str
    """The editor's page on which it will stand."""
    takes_file: bool = False
    """Whether the answer is `name=path`."""
