"""A list of changes as lines, with the changed words marked."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from mellow.analysis.diff.changes import ABSENT, Change, path_text
from mellow.analysis.diff.words import Edit
from mellow.base import jsontext
from mellow.base.text import Line, Span, Tone, one_line, plural
from mellow.base.units import format_size

_CONTEXT = 24
_CONTEXT_LINE = 56
_NOT_WORTH_CUTTING = 12
_BLANKS = str.maketrans({" ": "·", "\t": "⇥", "\n": "↵\n", "\xa0": "⍽"})

ARROW: Span = (" → ", "muted")

_INDENT = "  "
_WIDEST_ALIGNED_LABEL = 20
_SHORT_PAIR = 44
_LONGEST_VALUE = 2000
_EXCERPT_LINES = 6
_EXCERPT_WIDTH = 240
_PROSE = ("text", "reasoning", "message", "url", "body")
_HEADED = ("text", "reasoning", "message", "tool", "tool_call", "attachment")
_SIDES: tuple[tuple[Span, Tone], ...] = ((("- ", "bad"), "removed"), (("+ ", "good"), "added"))


def edit_lines(edits: Sequence[Edit], indent: str = "") -> Iterator[Line]:
    hunk: list[Edit] = []
    for index, edit in enumerate(edits):
        text, is_last = edit.before, index == len(edits) - 1
        is_brief = len(text) <= 2 * (_CONTEXT + _NOT_WORTH_CUTTING) and "\n" not in text
        if edit.is_change or is_brief:
            hunk.append(edit)
            continue
        rows = text.split("\n")
        if hunk and not _ends_a_line(hunk):
            tail = _start_of(rows[0], _CONTEXT)
            hunk.append(Edit(tail, tail))
            rows = rows[1:] or rows
        yield from _hunk_lines(hunk, indent)
        whole = rows if is_last and "\n" in text and rows[-1] else rows[:-1]
        yield from _context_lines(whole, indent, follows=bool(hunk), leads=not is_last)
        head = "" if is_last else _end_of(rows[-1], _CONTEXT)
        hunk = [Edit(head, head)]
    yield from _hunk_lines(hunk, indent)


def _ends_a_line(hunk: list[Edit]) -> bool:
    sides = ("".join(side) for side in zip(*hunk, strict=True))
    return all(not side or side.endswith("\n") for side in sides)


def _context_lines(rows: list[str], indent: str, *, follows: bool, leads: bool) -> Iterator[Line]:
    if len(rows) > follows + leads + 1:
        skipped = f"⋯ {plural(len(rows) - follows - leads, 'line')} unchanged"
        rows = [*rows[:follows], skipped, *rows[len(rows) - leads :]]
    for row in rows:
        yield [(f"{indent}  {_start_of(row.removesuffix(chr(13)), _CONTEXT_LINE)}", "muted")]


def _hunk_lines(hunk: list[Edit], indent: str) -> Iterator[Line]:
    if not any(edit.is_change for edit in hunk):
        return
    yield from _side_lines([_span(e, e.before, "removed") for e in hunk], (f"{indent}- ", "bad"))
    yield from _side_lines([_span(e, e.after, "added") for e in hunk], (f"{indent}+ ", "good"))


def _span(edit: Edit, text: str, tone: Tone) -> Span:
    if not edit.is_change:
        return text, "plain"
    is_spacing = edit.before.split() == edit.after.split()
    return text.translate(_BLANKS) if is_spacing else text, tone


def _side_lines(spans: list[Span], sign: Span) -> Iterator[Line]:
    line = [sign]
    for text, tone in spans:
        *finished, rest = text.split("\n")
        for row in finished:
            yield [*line, (row, tone)]
            line = [sign]
        if rest:
            line.append((rest, tone))
    if len(line) > 1:
        yield line


def _start_of(text: str, size: int) -> str:
    if len(text) <= size + _NOT_WORTH_CUTTING:
        return text
    kept = text[: size + 1].rpartition(" ")[0]
    return f"{kept} …" if len(kept) > size // 2 else f"{text[:size]}…"


def _end_of(text: str, size: int) -> str:
    if len(text) <= size + _NOT_WORTH_CUTTING:
        return text
    kept = text[-size - 1 :].partition(" ")[2]
    return f"… {kept}" if len(kept) > size // 2 else f"…{text[-size:]}"


def change_lines(changes: Iterable[Change]) -> Iterator[Line]:
    for heading, group in groupby(changes, _heading):
        indent = _INDENT if heading else ""
        if heading:
            yield [(heading, "key")]
        rows = [(change, _label(change), _short_pair(change)) for change in group]
        aligned = (len(label) for _, label, pair in rows if pair)
        width = max((size for size in aligned if size <= _WIDEST_ALIGNED_LABEL), default=0)
        for change, label, pair in rows:
            if pair:
                yield _pair_line(indent + (label and f"{label:<{width}}  "), *pair)
            else:
                yield from _long_lines(change, label, indent)


def _heading(change: Change) -> str:
    return change.subject if change.part in _HEADED and not _is_whole(change) else ""


def _is_whole(change: Change) -> bool:
    """A message, a tool or a call that only one side has."""
    return change.part in _HEADED and not change.path and ABSENT in (change.before, change.after)


def _label(change: Change) -> str:
    path = path_text(change.path)
    if change.part == "query":
        return f"?{path}"
    return path if change.part in _HEADED else change.subject or path


def _short_pair(change: Change) -> tuple[str, str] | None:
    """Both values, if they read well on one line."""
    is_prose = change.part in _PROSE and not change.path
    if is_prose or change.before is ABSENT or change.after is ABSENT:
        return None
    old, new = _spelled(change, change.before), _spelled(change, change.after)
    return (old, new) if len(old) + len(new) <= _SHORT_PAIR and "\n" not in old + new else None


def _pair_line(label: str, old: str, new: str) -> Line:
    line: list[Span] = [(label, "key"), (old, "removed"), ARROW, (new, "added")]
    return [*line, (", other content", "muted")] if old == new else line


def _long_lines(change: Change, label: str, indent: str) -> Iterator[Line]:
    sides = change.before, change.after
    if _is_whole(change):
        yield from _whole_lines(change)
    elif all(isinstance(side, str) for side in sides) and change.part != "header":
        if label:
            yield [(indent + label, "key")]
        yield from edit_lines(change.edits or [Edit(*sides)], indent + (label and _INDENT))
    else:
        for ((sign, sign_tone), tone), value in zip(_SIDES, sides, strict=True):
            for row in () if value is ABSENT else _spelled(change, value).split("\n"):
                yield [(indent + sign, sign_tone), (f"{label}: {row}" if label else row, tone)]


def _whole_lines(change: Change) -> Iterator[Line]:
    is_added = change.before is ABSENT
    (sign, tone), value = _SIDES[is_added], change.after if is_added else change.before
    if not change.subject:
        yield [sign, (_shortened(value, _LONGEST_VALUE), tone)]
        return
    yield [sign, (change.subject, tone)]
    if change.part == "message":
        rows = (value if isinstance(value, str) else jsontext.dumps(value)).split("\n")
        shown = rows[:_EXCERPT_LINES] if is_added else [one_line(" ".join(rows), 72)]
        for row in shown:
            yield [(_INDENT + _shortened(row, _EXCERPT_WIDTH), "plain" if is_added else "muted")]
        if is_added and len(rows) > len(shown):
            yield [(f"{_INDENT}⋯ {plural(len(rows) - len(shown), 'more line')}", "muted")]


def _spelled(change: Change, value: Any) -> str:
    if change.part == "size":
        is_close = format_size(change.before) == format_size(change.after)
        return f"{value:,} B" if is_close else format_size(value)
    if change.path and isinstance(change.path[-1], range):
        return plural(len(value), "item")
    if change.part in ("header", "record") or type(value) is int or isinstance(value, float):
        return str(value)
    if change.part == "query" and isinstance(value, str) and value.split() == [value]:
        return value
    return _shortened(jsontext.dumps(value), _LONGEST_VALUE)


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}… ({plural(len(text) - limit, 'more character')})"
