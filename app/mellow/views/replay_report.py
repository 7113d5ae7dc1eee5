"""What an offline replay has to say: where the program left the recording, and how."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mellow.comparison.changes import Change
from mellow.comparison.records import compare
from mellow.intercept.replay.likeness import tells_requests_apart
from mellow.intercept.replay.playback import Miss, Playback
from mellow.masking.masker import TOKEN
from mellow.records import Content, Entry, Payload
from mellow.text import Line, Tone, one_line, plural
from mellow.views.diff_changes import change_lines
from mellow.views.lines import BLANK

_MOST_NAMED = 3
_ANY_MASK = "__masked__"
"""Every mask reads so in a difference, since each home masks a secret in its own way."""


def replay_lines(playback: Playback) -> Iterator[Line]:
    name = playback.recording.name
    for miss in playback.misses:
        yield from _miss_lines(miss)
    if more := playback.refused - len(playback.misses):
        yield _said(f"{plural(more, 'more request')} refused.", "bad")
    if playback.failure and not playback.misses:
        yield _said(playback.failure, "bad")
    elif not playback.misses and (unused := playback.recording.unused):
        named = _some([f"{name(one)} {one_line(one.summary, 40)}" for one in unused])
        yield _said(f"{plural(len(unused), 'recorded request')} not made: {named}", "warning")
    if unreachable := playback.guard.unreachable:
        named = _some(list(unreachable.values()))
        yield _said(f"The program tried to connect to {named} directly, and could not.", "warning")
    if unwatched := playback.guard.unwatched:
        named = _some([one_line(name) for name in sorted(unwatched)])
        yield _said(f"The connections of {named} could not be watched.", "warning")


def _said(text: str, tone: Tone) -> Line:
    return [("mellow: ", "muted"), (text, tone)]


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    first = ", ".join(names[:_MOST_NAMED])
    return f"{first} and {more:,} more" if more > 0 else first


def _miss_lines(miss: Miss) -> Iterator[Line]:
    record = miss.asked.record
    yield _said(f"Refused {record.method} {one_line(record.url or '')}", "bad")
    yield [(f"  {miss.reason}", "plain")]
    if miss.nearest:
        yield from ([("  ", "plain"), *line] for line in change_lines(_changes(miss.nearest, miss)))
    yield BLANK


def _changes(nearest: Entry, miss: Miss) -> list[Change]:
    changes = compare(_as_matched(nearest), _as_matched(miss.asked)).request
    return [change for change in changes if not change.noise] or list(changes)


def _as_matched(entry: Entry) -> Entry:
    """Without the differences that a replay overlooks."""
    record, request = entry.record, entry.content.request or Payload()
    headers = [(n, TOKEN.sub(_ANY_MASK, v)) for n, v in request.headers if tells_requests_apart(n)]
    body = TOKEN.sub(_ANY_MASK, request.body.decode("latin-1")).encode("latin-1")
    alike = replace(request, headers=headers, body=body)
    return Entry(record._replace(url=TOKEN.sub(_ANY_MASK, record.url or "")), Content(alike))
