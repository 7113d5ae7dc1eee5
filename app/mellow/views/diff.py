"""Shows the comparison of two records, or of two turns of a conversation."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mellow.analysis.diff import Change, Comparison, PrefixBreak, TurnChange, path_text
from mellow.base.records import Record
from mellow.base.text import Line, Span, Tone, plural
from mellow.base.units import format_duration
from mellow.views import cells
from mellow.views.diff_changes import ARROW, change_lines
from mellow.views.lines import BLANK, note, spaced

_TOKENS = {
    "input_tokens": "tokens in",
    "cached_tokens": "from cache",
    "cache_write_tokens": "to cache",
    "output_tokens": "tokens out",
    "reasoning_tokens": "reasoning",
}
_LABEL_WIDTH = 13

_NEW_PROMPTS = {"handoff": "A hand-off", "compaction": "A compaction", "compacted": "A compaction"}


def diff_headline(comparison: Comparison) -> Line:
    """Both statuses and both durations, on one line."""
    before = comparison.before
    after = comparison.after
    line = [cells.status(before), ARROW, cells.status(after)]
    if before.duration_us is not None and after.duration_us is not None:
        line.append((f"   {_durations(before.duration_us, after.duration_us)}", "muted"))
    return line


def diff_lines(comparison: Comparison, *, unfolded: bool = False) -> Sequence[Line]:
    """The changes to the response, then to the request. Noise is only counted unless `unfolded`."""
    response_changes = [change for change in comparison.response if not change.noise]
    request_changes = [change for change in comparison.request if not change.noise]
    response = list(change_lines(response_changes))
    if comparison.is_same_response:
        response = [[("The response is the same.", "plain")]]
    request = _section("Changed in the request", request_changes)
    if not request_changes and not comparison.caveats:
        request = note("The request is the same.")
    measures = list(_measures(comparison.before, comparison.after))
    noise = _noise_blocks(comparison, unfolded=unfolded)
    return spaced([_caveat_lines(comparison.caveats), response, measures, request, *noise])


def turn_lines(change: TurnChange) -> Sequence[Line]:
    """What changed in the prompt since the turn before, and whether that broke the cache."""
    if change.caveats:
        return _caveat_lines(change.caveats)
    prefix = _prefix_lines(change.prefix_break)
    if change.new_prompt:
        cause = _NEW_PROMPTS.get(change.new_prompt, "A side call")
        prefix = [[(f"{cause} starts a new prompt, with a cache of its own.", "muted")]]
    cache = [*prefix, *_cache_counts(change.before, change.after)]
    since = f"Since {change.before.reference}"
    if not change.changes:
        return spaced([cache, note(f"{since}, nothing in the prompt has changed.")])
    return spaced([cache, _section(since, change.changes)])


def _section(title: str, changes: Sequence[Change]) -> list[Line]:
    if not changes:
        return []
    return [[(title, "strong")], *change_lines(changes)]


def _caveat_lines(caveats: Sequence[str]) -> list[Line]:
    return [[(f"⚠ {caveat}", "warning")] for caveat in caveats]


def _noise_blocks(comparison: Comparison, *, unfolded: bool) -> list[list[Line]]:
    sides = {"response": comparison.response, "request": comparison.request}
    noise = {
        side: [change for change in changes if change.noise] for side, changes in sides.items()
    }
    if unfolded:
        return [_section(f"Usually folded, in the {side}", found) for side, found in noise.items()]
    counts = Counter(str(change.noise) for found in noise.values() for change in found)
    kinds = ", ".join(plural(count, kind) for kind, count in counts.most_common())
    if not kinds:
        return []
    return [note(f"Folded: {kinds}")]


def _durations(before: int, after: int) -> str:
    """Both durations. A unit that they share is written once, as in `12 → 40 ms`."""
    old = format_duration(before)
    new = format_duration(after)
    number, _, unit = old.partition(" ")
    if unit in ("ms", "s") and new.endswith(f" {unit}"):
        return f"{number} → {new}"
    return f"{old} → {new}"


def _measures(before: Record, after: Record) -> Iterator[Line]:
    """The times to the first token, and the token counts and the cost if they changed."""
    if before.first_token_us is not None and after.first_token_us is not None:
        yield _fact("first token", _durations(before.first_token_us, after.first_token_us))
    for field, label in _TOKENS.items():
        old = getattr(before, field)
        new = getattr(after, field)
        if old != new and (old or new):
            yield _fact(label, _counts(old, new))
    if _cost(before) != _cost(after):
        yield _fact("cost", f"{_cost(before)} → {_cost(after)}")


def _cache_counts(before: Record, after: Record) -> Iterator[Line]:
    for field in ("input_tokens", "cached_tokens", "cache_write_tokens"):
        old = getattr(before, field)
        new = getattr(after, field)
        if old is not None or new is not None:
            yield _fact(_TOKENS[field], _counts(old, new))
        elif field == "cached_tokens":
            yield _fact(_TOKENS[field], "not reported")


def _counts(before: int | None, after: int | None) -> str:
    return " → ".join("unknown" if count is None else f"{count:,}" for count in (before, after))


def _cost(record: Record) -> str:
    """The cost with up to six decimal places, so that a small change shows."""
    amount = record.cost
    if amount is None:
        return "unknown"
    if record.cost_is_lower_bound:
        return cells.dollars(amount, is_lower_bound=True)
    if amount == 0 or amount >= 1:
        return f"${amount:,.2f}"
    return f"${max(amount, 1e-6):.6f}".rstrip("0")


def _fact(label: str, value: str) -> Line:
    return [(f"{label:<{_LABEL_WIDTH}}", "muted"), (value, "plain")]


def _prefix_lines(broken: PrefixBreak | None) -> list[Line]:
    """Where the cacheable start of the prompt first differs from the turn before."""
    if broken is None:
        return [[("✓ The cacheable prefix is intact.", "good")]]
    place = [broken.subject]
    if broken.path != ("content",):
        place.append(path_text(broken.path))
    if broken.offset:
        place.append(f"character {broken.offset + 1:,}")
    shared: Span = (_with_visible_newlines(broken.shared), "plain")
    return [
        [("✗ The cacheable prefix broke", "bad")],
        [(f"at {', '.join(filter(None, place))}", "key")],
        [("  - ", "bad"), shared, _differing_part(broken.before, "removed", broken)],
        [("  + ", "good"), shared, _differing_part(broken.after, "added", broken)],
        BLANK,
    ]


def _differing_part(text: str, tone: Tone, broken: PrefixBreak) -> Span:
    if not text and broken.shared:
        return " (ends here)", "muted"
    if not text:
        return "(nothing)", "muted"
    if text.isspace():
        text = text.replace(" ", "·")
    return _with_visible_newlines(text), tone


def _with_visible_newlines(text: str) -> str:
    return text.replace("\n", "↵")
