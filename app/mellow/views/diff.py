"""How a comparison of two records, or of two turns, reads."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mellow.analysis.diff.cache_prefix import PrefixBreak
from mellow.analysis.diff.changes import Change, path_text
from mellow.analysis.diff.records import Comparison
from mellow.analysis.diff.turns import TurnChange
from mellow.base.records import Record
from mellow.base.text import Line, Span, plural
from mellow.base.units import format_duration
from mellow.views import cells
from mellow.views.diff_changes import ARROW, change_lines
from mellow.views.lines import BLANK, note

_TOKENS = {
    "input_tokens": "tokens in",
    "cached_tokens": "from cache",
    "cache_write_tokens": "to cache",
    "output_tokens": "tokens out",
    "reasoning_tokens": "reasoning",
}
_LABEL_WIDTH = 13


def diff_headline(comparison: Comparison) -> Line:
    before, after = comparison.before, comparison.after
    line = [cells.status(before), ARROW, cells.status(after)]
    if before.duration_us is not None and after.duration_us is not None:
        line.append((f"   {_durations(before.duration_us, after.duration_us)}", "muted"))
    return line


def diff_lines(comparison: Comparison, *, unfolded: bool = False) -> Sequence[Line]:
    response, request = (
        [change for change in changes if not change.noise]
        for changes in (comparison.response, comparison.request)
    )
    came_back = list(change_lines(response))
    if comparison.is_same_response:
        came_back = [[("The response is the same.", "plain")]]
    changed = _section("Changed in the request", request)
    if not request and not comparison.caveats:
        changed = note("The request is the same.")
    return _paragraphs(
        _caveat_lines(comparison.caveats),
        came_back,
        list(_measures(comparison.before, comparison.after)),
        changed,
        *_folded(comparison, unfolded=unfolded),
    )


def turn_lines(change: TurnChange) -> Sequence[Line]:
    if change.caveats:
        return _caveat_lines(change.caveats)
    since = f"Since {change.before.reference}"
    return _paragraphs(
        [*_prefix_lines(change.prefix_break), *_cache_counts(change.before, change.after)],
        _section(since, change.changes) or note(f"{since}, nothing in the prompt has changed."),
    )


def _paragraphs(*blocks: Sequence[Line]) -> list[Line]:
    return [line for block in blocks if block for line in (BLANK, *block)][1:]


def _section(title: str, changes: Sequence[Change]) -> list[Line]:
    return [[(title, "strong")], *change_lines(changes)] if changes else []


def _caveat_lines(caveats: Sequence[str]) -> list[Line]:
    return [[(f"⚠ {caveat}", "warning")] for caveat in caveats]


def _folded(comparison: Comparison, *, unfolded: bool) -> list[list[Line]]:
    sides = {"response": comparison.response, "request": comparison.request}
    noise = {
        side: [change for change in changes if change.noise] for side, changes in sides.items()
    }
    if unfolded:
        return [_section(f"Usually folded, in the {side}", found) for side, found in noise.items()]
    counts = Counter(str(change.noise) for found in noise.values() for change in found)
    kinds = ", ".join(plural(count, kind) for kind, count in counts.most_common())
    return [note(f"Folded: {kinds}")] if counts else []


def _durations(before: int, after: int) -> str:
    old, new = format_duration(before), format_duration(after)
    number, _, unit = old.partition(" ")
    return f"{number if unit in ('ms', 's') and new.endswith(f' {unit}') else old} → {new}"


def _measures(before: Record, after: Record) -> Iterator[Line]:
    if before.first_token_us is not None and after.first_token_us is not None:
        yield _fact("first token", _durations(before.first_token_us, after.first_token_us))
    for field, label in _TOKENS.items():
        if (old := getattr(before, field)) != (new := getattr(after, field)) and (old or new):
            yield _fact(label, _amounts(old, new, "{:,}".format))
    if (old_cost := _cost(before)) != (new_cost := _cost(after)):
        yield _fact("cost", f"{old_cost} → {new_cost}")


def _cache_counts(before: Record, after: Record) -> Iterator[Line]:
    for field in ("input_tokens", "cached_tokens", "cache_write_tokens"):
        old, new = getattr(before, field), getattr(after, field)
        if old is not None or new is not None:
            yield _fact(_TOKENS[field], _amounts(old, new, "{:,}".format))
        elif field == "cached_tokens":
            yield _fact(_TOKENS[field], "not reported")


def _amounts(before: float | None, after: float | None, spell: Callable[[Any], str]) -> str:
    return " → ".join("unknown" if amount is None else spell(amount) for amount in (before, after))


def _cost(record: Record) -> str:
    amount = record.cost
    if amount is None:
        return "unknown"
    if record.cost_is_lower_bound:
        return cells.dollars(amount, is_lower_bound=True)
    return (
        f"${amount:,.2f}" if amount >= 1 or not amount else f"${max(amount, 1e-6):.6f}".rstrip("0")
    )


def _fact(label: str, value: str) -> Line:
    return [(f"{label:<{_LABEL_WIDTH}}", "muted"), (value, "plain")]


def _prefix_lines(broken: PrefixBreak | None) -> list[Line]:
    if broken is None:
        return [[("✓ The cacheable prefix is intact.", "good")]]
    field = "" if broken.path == ("content",) else path_text(broken.path)
    character = f"character {broken.offset + 1:,}" if broken.offset else ""
    shared: Span = (_flat(broken.shared), "plain")
    return [
        [("✗ The cacheable prefix broke", "bad")],
        [(f"at {', '.join(filter(None, (broken.subject, field, character)))}", "key")],
        [("  - ", "bad"), shared, _rest((broken.before, "removed"), broken)],
        [("  + ", "good"), shared, _rest((broken.after, "added"), broken)],
        BLANK,
    ]


def _rest(span: Span, broken: PrefixBreak) -> Span:
    text, tone = span
    if not text:
        return " (ends here)" if broken.shared else "(nothing)", "muted"
    return _flat(text.replace(" ", "·") if text.isspace() else text), tone


def _flat(text: str) -> str:
    return text.replace("\n", "↵")
