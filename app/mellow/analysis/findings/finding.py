"""`Finding`, and the phrases from which rules build one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mellow.base.addresses import target_of
from mellow.base.jsontext import Json
from mellow.base.records import RUNTIME_SOURCES, Record
from mellow.base.text import one_line

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Finding:
    """Something in a trace that may explain a wrong result."""

    rule: str
    title: str
    explanation: str
    """A few short lines. Those that quote the evidence start with two spaces."""
    next_step: str
    """What the user should try. Commands stand between backticks."""
    records: Sequence[Record]
    """The records that show it, all of them in the log. The one to open comes first."""
    likelihood: int
    """A rank from 0 to 100 that orders findings. It is not a probability."""
    excuse: str | None = None
    """Why it did no harm, such as that a later try worked. It then becomes a note."""
    subject: str | None = None
    """The tool or the host that it is about. With the rule, that is one cause over many runs."""

    def as_note(self) -> str:
        """An excused finding as one line: the record, the title, some evidence and the excuse."""
        evidence = [line.strip() for line in self.explanation.split("\n") if line.startswith("  ")]
        said = self.title
        if evidence:
            said += f" ({one_line(evidence[0], 80)})"
        # Backticks in recorded text would read as a command.
        said = said.replace("`", "'")
        return f"{self.records[0].reference}: {said}. {self.excuse}"

    def as_json(self) -> Json:
        return {
            "rule": self.rule,
            "title": self.title,
            "explanation": self.explanation,
            "next_step": self.next_step,
            "likelihood": self.likelihood,
            "records": [{"id": record.id, "seq": record.seq} for record in self.records],
        }


def grouped(items: Iterable[T], cause: Callable[[T], Hashable]) -> list[list[T]]:
    """The items in groups with the same cause. Each group makes one finding."""
    groups: defaultdict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[cause(item)].append(item)
    return list(groups.values())


def distinct(*records: Record | None) -> list[Record]:
    """The records in their order, without repeats and None."""
    return list({record.id: record for record in records if record}.values())


def lines(*texts: str | None) -> str:
    """The texts that are not empty, one to a line."""
    return "\n".join(filter(None, texts))


def quote(text: str | None, label: str = "") -> str:
    """An indented line of evidence, or nothing if the text is blank."""
    if not text or not text.strip():
        return ""
    return f"  {label}{one_line(text, 220)}"


def how_often(count: int) -> str:
    """A sentence with the count, or nothing if it happened once."""
    if count > 1:
        return f"It happened {count:,} times."
    return ""


def display_name(record: Record) -> str:
    """What a finding's title calls the record."""
    if record.kind == "model":
        return one_line(record.model or "The model", 40)
    if record.method and record.url:
        return one_line(f"{record.method} {target_of(record.url)}", 48)
    return one_line(record.tool or record.title, 48)


def can_fork(record: Record) -> bool:
    """Whether a fork can start here: at a call of Mellow's runtime, or one under `mellow run`."""
    # Mellea's model calls are recorded without their HTTP request, and so have no method.
    is_a_call = record.kind == "tool" or (record.kind == "model" and record.method is not None)
    return is_a_call and record.source in ("run", *RUNTIME_SOURCES) and record.parent_id is not None


def try_again(record: Record, fork_option: str = "") -> str:
    """A sentence with the command that tests a change at this step, if there is one."""
    if record.withheld:
        return f"`mellow show {record.seq}` prints the little that was kept of it."
    if can_fork(record):
        command = f"mellow fork {record.seq} {fork_option}".rstrip()
        return f"`{command}` continues the run from there."
    if record.method:
        return f"`mellow replay {record.seq}` sends it again, changed if you like."
    return f"`mellow show {record.seq}` prints all that was recorded of it."
