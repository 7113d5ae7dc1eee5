"""The list beside the editor: the open request's versions, recent runs, saved requests, drafts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual import events

from mellow.base.records import Record
from mellow.base.text import Line, Tone, one_line
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.drafts import KeptDraft, draft_key
from mellow.replay.pingmate.versions import Version, Versions
from mellow.tui.pingmate.library import Shelf, draft_label
from mellow.views import cells
from mellow_widgets.table import Table

Item = Version | Record | Draft | KeptDraft


class _Row(NamedTuple):
    key: str
    line: Line
    item: Item | None = None
    """None for a heading, which the cursor passes over."""


class RequestList(Table):
    """Rows under headings. `●` marks what is in the editor."""

    def __init__(self, key_of: Callable[[str], str]) -> None:
        super().__init__((), has_header=False)
        self._key_of = key_of
        self.shelf = Shelf()
        self._rows: list[_Row] = []

    @property
    def item(self) -> Item | None:
        """What the cursor is on."""
        return self._rows[self.cursor].item if self._rows else None

    def show_rows(
        self, versions: Versions, pinned: Version | None, open_key: str, cursor: str | None = None
    ) -> None:
        """Redraws the list. `open_key` is the key of the open request's draft."""
        shelf = self.shelf
        rows: list[_Row] = []
        if any(version.number for version in versions.all):
            newest_first = reversed(versions.all)
            rows += _section("Versions", [_version_row(one, one is pinned) for one in newest_first])
        for title, records in shelf.runs.items():
            rows += _section(title, [_record_row(record) for record in records])
        saved = [_draft_row(draft_key(draft), draft, draft) for draft in shelf.saved]
        how_to_save = [
            _hint(f"{self._key_of('save')} saves a request"),
            _hint(f"{self._key_of('open_file')} imports Postman"),
        ]
        rows += _section("Saved", saved or how_to_save)
        # Opening a request that is listed above brings back its draft too.
        listed = {row.key for row in rows}
        drafts = [
            _draft_row(f"draft {kept.key}", kept.draft, kept)
            for kept in shelf.drafts
            if kept.key not in listed
        ]
        rows += _section("Drafts", drafts)
        self._rows = rows[1:]
        self.marked = {open_key, f"draft {open_key}"}
        if versions.current:
            self.marked.add(version_key(versions.current))
        keys = [row.key for row in self._rows]
        self.show(keys, lambda index: self._rows[index].line, cursor if cursor in keys else None)
        self.cursor = self._nearest_item(self.cursor, 1)

    def action_move(self, rows: int) -> None:
        target = max(0, min(self.cursor + rows, len(self._rows) - 1))
        super().action_move(self._nearest_item(target, 1 if rows > 0 else -1) - self.cursor)

    def action_jump(self, to_end: bool) -> None:
        self.action_move(len(self._rows) if to_end else -len(self._rows))

    def on_click(self, event: events.Click) -> None:
        self.call_later(self._open_if_moved, self.cursor)

    def _open_if_moved(self, before: int) -> None:
        """One click opens a request. A version is shown first, and restored by a second."""
        if self.cursor != before and not isinstance(self.item, Version):
            self.post_message(self.Chosen(self))

    def _nearest_item(self, index: int, direction: int) -> int:
        items = [at for at, row in enumerate(self._rows) if row.item is not None]
        ahead = [at for at in items if (at - index) * direction >= 0]
        return min(ahead or items, key=lambda at: abs(at - index), default=0)


def version_key(version: Version) -> str:
    return f"version {version.number}"


def record_key(record: Record) -> str:
    return draft_key(Draft(original=record))


def _section(title: str, rows: Sequence[_Row]) -> list[_Row]:
    if not rows:
        return []
    return [_Row(f"before {title}", ()), _Row(title, [(title, "heading")]), *rows]


def _hint(text: str) -> _Row:
    return _Row(text, [(text, "muted")])


def _version_row(version: Version, is_pinned: bool) -> _Row:
    tone: Tone = "strong"
    line: Line = []
    records = [answer.entry.record for answer in version.answers if answer.entry]
    if any(record.outcome != "ok" for record in records):
        line = [("✗ ", "bad")]
    if is_pinned:
        line = [("⇄ ", "warning"), *line]
    return _Row(
        version_key(version),
        [(f"{version.name} ", tone), *line, (version.change, "plain")],
        version,
    )


def _record_row(record: Record) -> _Row:
    line: Line = [(f"{record.method} ", "key"), (_short_url(record.url or ""), "plain")]
    if record.kind == "model":
        line = [("model ", "accent"), (record.question or record.summary, "plain")]
    if record.outcome != "ok":
        line = [cells.status(record), (" ", "plain"), *line]
    return _Row(record_key(record), line, record)


def _draft_row(key: str, draft: Draft, item: Item) -> _Row:
    label = draft_label(draft) or _short_url(draft.url)
    lead = draft.method
    if draft.original and not draft.name:
        lead = draft.original.reference  # Drafts of one run's calls may read alike.
    return _Row(key, [(f"{lead} ", "key"), (one_line(label), "plain")], item)


def _short_url(url: str) -> str:
    """The path and query, which tell a run's requests apart better than their host."""
    host, slash, path = url.rpartition("://")[2].partition("/")
    return slash + path if path else host
