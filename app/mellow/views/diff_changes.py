"""Shows the changes of a diff as lines, with the changed words marked."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from mellow.analysis.diff import ABSENT, Change, Edit, path_text
from mellow.base import jsontext
from mellow.base.text import Line, Span, Tone, one_line, plural
from mellow.base.units import format_size

ARROW: Span = (" → ", "muted")

_INDENT = "  "
_WIDEST_ALIGNED_LABEL = 20
_SHORT_PAIR = 44
_LONGEST_VALUE = 2000
_EXCERPT_LINES = 6
_EXCERPT_WIDTH = 240
_PROSE_PARTS = ("text", "reasoning", "message", "url", "body")
_PARTS_WITH_HEADING = ("text", "reasoning", "message", "tool", "tool_call", "attachment")

# How many characters of unchanged text are shown beside a change, and on a line of their own.
_CONTEXT = 24
_CONTEXT_LINE = 56
_NOT_WORTH_CUTTING = 12
_VISIBLE_BLANKS = str.maketrans({" ": "·", "\t": "⇥", "\n": "↵\n", "\xa0": "⍽"})


def change_lines(changes: Iterable[Change]) -> Iterator[Line]:
    """The changes, grouped under the message or the tool that they belong to."""
    for heading, group in groupby(changes, _heading):
        indent = ""
        if heading:
            yield [(heading, "key")]
            indent = _INDENT
        rows = [(change, _label(change), _short_pair(change)) for change in group]
        lengths = (len(label) for _, label, pair in rows if pair)
        width = max((length for length in lengths if length <= _WIDEST_ALIGNED_LABEL), default=0)
        for change, label, pair in rows:
            if not pair:
                yield from _long_lines(change, label, indent)
            elif label:
                yield _pair_line(f"{indent}{label:<{width}}  ", *pair)
            else:
                yield _pair_line(indent, *pair)


def _heading(change: Change) -> str:
    if change.part in _PARTS_WITH_HEADING and not _is_whole_item(change):
        return change.subject
    return ""


def _is_whole_item(change: Change) -> bool:
    """Whether the change adds or removes a whole message, tool or tool call."""
    is_one_sided = ABSENT in (change.before, change.after)
    return is_one_sided and change.part in _PARTS_WITH_HEADING and not change.path


def _label(change: Change) -> str:
    path = path_text(change.path)
    if change.part == "query":
        return f"?{path}"
    if change.part in _PARTS_WITH_HEADING:
        return path
    return change.subject or path


def _short_pair(change: Change) -> tuple[str, str] | None:
    """The old and the new value, if they read well on one line."""
    is_prose = change.part in _PROSE_PARTS and not change.path
    if is_prose or change.before is ABSENT or change.after is ABSENT:
        return None
    old = _format_value(change, change.before)
    new = _format_value(change, change.after)
    if len(old) + len(new) > _SHORT_PAIR or "\n" in old + new:
        return None
    return old, new


def _pair_line(label: str, old: str, new: str) -> Line:
    line: list[Span] = [(label, "key"), (old, "removed"), ARROW, (new, "added")]
    if old == new:
        line.append((", other content", "muted"))
    return line


def _long_lines(change: Change, label: str, indent: str) -> Iterator[Line]:
    """A change that needs lines of its own for each side."""
    is_text = isinstance(change.before, str) and isinstance(change.after, str)
    if _is_whole_item(change):
        yield from _whole_item_lines(change)
    elif is_text and change.part != "header":
        if label:
            yield [(indent + label, "key")]
            indent += _INDENT
        yield from _edit_lines(change.edits or [Edit(change.before, change.after)], indent)
    else:
        prefix = f"{label}: " if label else ""
        if change.before is not ABSENT:
            for row in _format_value(change, change.before).split("\n"):
                yield [(f"{indent}- ", "bad"), (prefix + row, "removed")]
        if change.after is not ABSENT:
            for row in _format_value(change, change.after).split("\n"):
                yield [(f"{indent}+ ", "good"), (prefix + row, "added")]


def _whole_item_lines(change: Change) -> Iterator[Line]:
    """An added or removed item. A new message shows its first lines, and a removed one its gist."""
    is_added = change.before is ABSENT
    if is_added:
        sign: Span = ("+ ", "good")
        tone: Tone = "added"
        value = change.after
    else:
        sign = ("- ", "bad")
        tone = "removed"
        value = change.before
    yield [sign, (change.subject or _shortened(value, _LONGEST_VALUE), tone)]
    if not change.subject or change.part != "message":
        return
    text = value if isinstance(value, str) else jsontext.dumps(value)
    if not is_added:
        yield [(_INDENT + one_line(text.replace("\n", " "), 72), "muted")]
        return
    rows = text.split("\n")
    for row in rows[:_EXCERPT_LINES]:
        yield [(_INDENT + _shortened(row, _EXCERPT_WIDTH), "plain")]
    if len(rows) > _EXCERPT_LINES:
        yield [(f"{_INDENT}⋯ {plural(len(rows) - _EXCERPT_LINES, 'more line')}", "muted")]


def _format_value(change: Change, value: Any) -> str:
    if change.part == "size":
        if format_size(change.before) == format_size(change.after):
            return f"{value:,} B"
        return format_size(value)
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


def _edit_lines(edits: Sequence[Edit], indent: str) -> Iterator[Line]:
    """A word diff as hunks of `-` and `+` lines, with a little unchanged text around each."""
    hunk: list[Edit] = []
    for index, edit in enumerate(edits):
        text = edit.before
        is_brief = len(text) <= 2 * (_CONTEXT + _NOT_WORTH_CUTTING) and "\n" not in text
        if edit.is_change or is_brief:
            hunk.append(edit)
            continue
        # A long unchanged text: its start ends this hunk, and its end starts the next.
        is_last = index == len(edits) - 1
        rows = text.split("\n")
        if hunk and not _ends_a_line(hunk):
            tail = _start_of(rows[0], _CONTEXT)
            hunk.append(Edit(tail, tail))
            rows = rows[1:] or rows
        yield from _hunk_lines(hunk, indent)
        whole_rows = rows[:-1]
        if is_last and "\n" in text and rows[-1]:
            whole_rows = rows
        yield from _context_lines(
            whole_rows, indent, after_hunk=bool(hunk), before_hunk=not is_last
        )
        head = "" if is_last else _end_of(rows[-1], _CONTEXT)
        hunk = [Edit(head, head)]
    yield from _hunk_lines(hunk, indent)


def _ends_a_line(hunk: list[Edit]) -> bool:
    """Whether each side of the hunk is empty or ends with a newline."""
    sides = ("".join(side) for side in zip(*hunk, strict=True))
    return all(not side or side.endswith("\n") for side in sides)


def _context_lines(
    rows: list[str], indent: str, *, after_hunk: bool, before_hunk: bool
) -> Iterator[Line]:
    """Unchanged lines. Those that do not touch a hunk are folded into a count."""
    first = rows[:1] if after_hunk else []
    last = rows[-1:] if before_hunk else []
    skipped = len(rows) - len(first) - len(last)
    if skipped > 1:
        rows = [*first, f"⋯ {plural(skipped, 'line')} unchanged", *last]
    for row in rows:
        shown = _start_of(row.removesuffix("\r"), _CONTEXT_LINE)
        yield [(f"{indent}  {shown}", "muted")]


def _hunk_lines(hunk: list[Edit], indent: str) -> Iterator[Line]:
    if not any(edit.is_change for edit in hunk):
        return
    before = [_span(edit, edit.before, "removed") for edit in hunk]
    after = [_span(edit, edit.after, "added") for edit in hunk]
    yield from _side_lines(before, (f"{indent}- ", "bad"))
    yield from _side_lines(after, (f"{indent}+ ", "good"))


def _span(edit: Edit, text: str, tone: Tone) -> Span:
    if not edit.is_change:
        return text, "plain"
    if edit.before.split() == edit.after.split():  # Only white space changed.
        return text.translate(_VISIBLE_BLANKS), tone
    return text, tone


def _side_lines(spans: list[Span], sign: Span) -> Iterator[Line]:
    """Splits spans at their newlines, and starts each line with the sign."""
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
    """About the first `size` characters, cut between words if that loses little."""
    if len(text) <= size + _NOT_WORTH_CUTTING:
        return text
    kept = text[: size + 1].rpartition(" ")[0]
    if len(kept) > size // 2:
        return f"{kept} …"
    return f"{text[:size]}…"


def _end_of(text: str, size: int) -> str:
    """About the last `size` characters, cut between words if that loses little."""
    if len(text) <= size + _NOT_WORTH_CUTTING:
        return text
    kept = text[-size - 1 :].partition(" ")[2]
    if len(kept) > size // 2:
        return f"… {kept}"
    return f"…{text[-size:]}"
