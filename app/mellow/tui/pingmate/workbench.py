"""Which draft is open, where it came from, and its copy on disk."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace

from textual.timer import Timer

from mellow.base.errors import UsageError
from mellow.base.records import Entry, Record
from mellow.base.text import Line
from mellow.capture.events.types import Recorded
from mellow.replay.pingmate.draft import REFERENCE, Draft
from mellow.replay.pingmate.drafts import Drafts, KeptDraft, draft_key
from mellow.replay.pingmate.formats.http_files import read_http_file
from mellow.store.filters.parser import parse_filter, quote
from mellow.tui.pane import TICK_SECONDS, Pane
from mellow.tui.pingmate import library
from mellow.tui.pingmate.request_editor import RequestEditor
from mellow.tui.pingmate.results import Results
from mellow.tui.pingmate.sending import SendController
from mellow.views import cells

_KEEP_AFTER_SECONDS = 0.5
_HISTORY = 200


class Workbench:
    def __init__(
        self, pane: Pane, editor: RequestEditor, results: Results, sending: SendController
    ) -> None:
        self.base = editor.draft
        """The draft as it was recorded or saved."""
        self.key = draft_key(self.base)
        self._kept_as = self.key
        self._pane = pane
        self._editor = editor
        self._results = results
        self._sending = sending
        self._log = pane.subject.log
        self._drafts = Drafts(pane.subject.home, pane.subject.live.capture.masker)
        self._keeping: Timer | None = None
        self._is_untouched = True

    @property
    def standing(self) -> Line:
        draft = self._editor.draft
        source = draft.name or (draft.original and cells.name(draft.original))
        if source and (draft != self.base or self._editor.unfinished):
            return [(f"edited from {source}", "warning")]
        return [(source or "new request", "muted")]

    async def open(
        self,
        base: Draft,
        original: Entry | None = None,
        *,
        key: str | None = None,
        resume: bool = True,
    ) -> None:
        """With `resume`, edits that were made to this request earlier come back."""
        if self._sending.is_sending:
            await self._pane.ask.go_ahead("Cancel the send?", "The last one is still running.")
        self.keep_now()
        self._sending.cancel()
        self._is_untouched = False
        self.base = base
        self.key = key or draft_key(base)
        self._kept_as = self.key
        self._drafts.set_aside(self.key)
        kept = self._drafts.resume(self.key) if resume else None
        self._editor.load(replace(kept.draft, variables=base.variables) if kept else base, base)
        watch = self._sending.watches.get(self.key)
        self._results.reset(original, await self._history(base), watch.samples if watch else None)
        if kept and kept.unfinished:
            self._editor.start_editing(*kept.unfinished)
        if self._pane.display:
            self._pane.enter()

    async def open_record(self, record: Record, *, resume: bool = True) -> None:
        entry = await self._log.entry(record)
        await self.open(Draft.of(entry), entry, resume=resume)

    async def open_edited(self, draft: Draft) -> None:
        """A recorded request that was changed elsewhere. Its changes show as edits."""
        if draft.original:
            await self.open_record(draft.original, resume=False)
        self._editor.change(lambda _: draft)

    async def open_curl(self, text: str) -> None:
        draft = await library.from_curl(self._pane, text)
        self._editor.abandon_editing()
        await self.open(Draft())
        self._editor.load(draft, draft)
        self._editor.post_message(RequestEditor.Changed())

    async def pick(self) -> None:
        self.keep_now()
        choice = await library.pick_request(self._pane, self._drafts, self._editor.draft)
        if isinstance(choice, Record):
            await self.open_record(choice)
        elif isinstance(choice, KeptDraft):
            await self._open_kept(choice)
        else:
            await self.open(choice)

    async def resume_last_draft(self) -> None:
        """Only as the first thing that PingMate shows."""
        was_untouched = self._is_untouched
        self._is_untouched = False
        if was_untouched and (kept := await asyncio.to_thread(self._drafts.latest)):
            await self._open_kept(kept)
            self._pane.say("This is the draft that you last edited. n starts a new request.")

    async def save(self) -> None:
        saved = await library.save(self._pane, self._editor.draft)
        self._drafts.discard(self._kept_as)
        if self.key in (watches := self._sending.watches):
            watches[draft_key(saved)] = watches.pop(self.key)
        self.base = saved
        self.key = draft_key(saved)
        self._kept_as = self.key
        self._drafts.resume(self.key)
        self._editor.load(saved, saved)
        self.keep_soon()

    async def close_deleted_records(self) -> None:
        """Pruned content must not stay on screen, or come back as a draft."""
        with self._pane.subject.live.bus.subscribe(Recorded, limit=1) as changes:
            async for _ in changes.batches(TICK_SECONDS):
                anchor = await self._log.anchor_seq()
                original = self._editor.draft.original
                if original and (original.seq or 0) <= anchor:
                    self._sending.cancel()
                    self._editor.load(self.base, self.base)
                    self._drafts.discard(self._kept_as)
                    await self.open(Draft())

    def keep_soon(self) -> None:
        self._keeping = self._keeping or self._pane.set_timer(_KEEP_AFTER_SECONDS, self.keep_now)

    def keep_now(self) -> None:
        """Only after a change, so that a plain replay leaves an earlier draft as it is."""
        if self._keeping is None:
            return
        self._keeping.stop()
        self._keeping = None
        draft = self._editor.draft
        unfinished = self._editor.unfinished
        if unfinished:
            with suppress(UsageError):
                draft = self._editor.field.write(draft, unfinished[1])
                unfinished = None
        # Half a URL, header or curl command may hold a secret that nothing marks as one.
        if unfinished and unfinished[0] in ("url", "auth", "headers"):
            unfinished = None
        try:
            if draft == self.base and not unfinished:
                self._drafts.discard(self._kept_as)
            else:
                self._kept_as = self._drafts.keep(KeptDraft(self._kept_as, draft, unfinished))
        except OSError as error:
            self._pane.say(f"The draft could not be kept on disk: {error.strerror}.", "bad")

    async def _open_kept(self, kept: KeptDraft) -> None:
        draft = kept.draft
        original = None
        base = Draft()
        with suppress(UsageError):  # Its file or its record may be gone.
            if draft.file:
                base = next((d for d in read_http_file(draft.file) if d.name == draft.name), base)
            elif draft.original:
                original = await self._log.entry(draft.original)
                base = Draft.of(original)
        await self.open(base, original, key=kept.key)

    async def _history(self, draft: Draft) -> list[Record]:
        """Earlier sends of this request, the newest first."""
        if draft.original:
            sends = f"source:pingmate replay_of:{quote(draft.original.id)}"
        elif draft.file:
            # Variables may stand for any part of the URL, so they match anything.
            pattern = ".*".join(map(re.escape, REFERENCE.split(draft.url)[::2]))
            sends = f"source:pingmate method:{quote(draft.method)} url~{quote(f'^{pattern}$')}"
        else:
            return []
        with suppress(UsageError):  # A very long URL makes no filter.
            return (await self._log.page(parse_filter(sends), limit=_HISTORY))[::-1]
        return []
