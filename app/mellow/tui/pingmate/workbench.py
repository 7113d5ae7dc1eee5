"""Which draft is open, where it came from, and its copy on disk."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace

from textual.timer import Timer

from mellow.base.errors import UsageError
from mellow.base.records import Entry, Record
from mellow.base.text import Line
from mellow.capture.events import Recorded
from mellow.replay.pingmate.draft import REFERENCE, Draft
from mellow.replay.pingmate.drafts import Drafts, KeptDraft, draft_key
from mellow.replay.pingmate.formats.http_files import read_http_file
from mellow.store.filters import parse_filter, quote
from mellow.tui.pane import TICK_SECONDS, Pane
from mellow.tui.pingmate import library
from mellow.tui.pingmate.request_editor import RequestEditor
from mellow.tui.pingmate.results import Results
from mellow.tui.pingmate.sending import SendController

_AUTOSAVE_SECONDS = 0.5
_MAX_HISTORY = 200


class Workbench:
    """Opens drafts in the editor, and autosaves the open one."""

    def __init__(
        self, pane: Pane, editor: RequestEditor, results: Results, sending: SendController
    ) -> None:
        self.base = editor.draft
        """The draft as it was recorded or saved."""
        self.key = draft_key(self.base)
        self._autosave_key = self.key
        self._pane = pane
        self._editor = editor
        self._results = results
        self._sending = sending
        self._log = pane.source.log
        self._drafts = Drafts(pane.source.home, pane.source.live_core.capture.caught_up_masker())
        self._autosave_timer: Timer | None = None
        self._is_first_use = True

    @property
    def status_line(self) -> Line:
        """Where the draft came from and whether it was edited, for the title line."""
        draft = self._editor.draft
        origin = draft.name
        if not origin and draft.original:
            origin = draft.original.reference
        if origin and (draft != self.base or self._editor.unfinished):
            return [(f"edited from {origin}", "warning")]
        return [(origin or "new request", "muted")]

    async def open(
        self,
        base: Draft,
        original: Entry | None = None,
        *,
        key: str | None = None,
        resume: bool = True,
    ) -> None:
        """Opens a request. With `resume`, the edits that were autosaved for it come back."""
        if self._sending.is_sending:
            await self._pane.ask.confirm_or_cancel(
                "Cancel the send?", "The last one is still running."
            )
        self.autosave_now()
        self._sending.cancel()
        self._is_first_use = False
        self.base = base
        self.key = key or draft_key(base)
        self._autosave_key = self.key
        self._drafts.set_aside(self.key)
        kept = self._drafts.resume(self.key) if resume else None
        draft = replace(kept.draft, variables=base.variables) if kept else base
        self._editor.load(draft, base)
        watch = self._sending.watches.get(self.key)
        watched = watch.samples if watch else None
        self._results.reset(original, await self._history(base), watched)
        if kept and kept.unfinished:
            self._editor.start_editing(*kept.unfinished)
        if self._pane.display:
            self._pane.activate()

    async def open_record(self, record: Record, *, resume: bool = True) -> None:
        entry = await self._log.entry(record)
        await self.open(Draft.of(entry), entry, resume=resume)

    async def open_edited(self, draft: Draft) -> None:
        """Opens a recorded request that was changed elsewhere. The changes show as edits."""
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
        self.autosave_now()
        choice = await library.pick_request(self._pane, self._drafts, self._editor.draft)
        if isinstance(choice, Record):
            await self.open_record(choice)
        elif isinstance(choice, KeptDraft):
            await self._open_kept(choice)
        else:
            await self.open(choice)

    async def resume_last_draft(self) -> None:
        """Opens the draft that was edited last, if PingMate has shown nothing else yet."""
        was_first_use = self._is_first_use
        self._is_first_use = False
        if not was_first_use:
            return
        kept = await asyncio.to_thread(self._drafts.latest)
        if kept:
            await self._open_kept(kept)
            self._pane.show_status(
                "This is the draft that you last edited. n starts a new request."
            )

    async def save(self) -> None:
        saved = await library.save(self._pane, self._editor.draft)
        self._drafts.discard(self._autosave_key)
        watches = self._sending.watches
        if self.key in watches:
            watches[draft_key(saved)] = watches.pop(self.key)
        self.base = saved
        self.key = draft_key(saved)
        self._autosave_key = self.key
        self._drafts.resume(self.key)
        self._editor.load(saved, saved)
        self.schedule_autosave()

    async def close_deleted_records(self) -> None:
        """Closes the draft when its record is pruned, so that no deleted content stays."""
        with self._pane.source.live_core.bus.subscribe(Recorded, limit=1) as changes:
            async for _ in changes.batches(TICK_SECONDS):
                anchor = await self._log.anchor_seq()
                original = self._editor.draft.original
                if original and (original.seq or 0) <= anchor:
                    self._sending.cancel()
                    self._editor.load(self.base, self.base)
                    self._drafts.discard(self._autosave_key)
                    await self.open(Draft())

    def schedule_autosave(self) -> None:
        if self._autosave_timer is None:
            self._autosave_timer = self._pane.set_timer(_AUTOSAVE_SECONDS, self.autosave_now)

    def autosave_now(self) -> None:
        """Writes the draft to disk, if an autosave is pending.

        A plain replay schedules none, so it leaves an earlier draft as it is.
        """
        if self._autosave_timer is None:
            return
        self._autosave_timer.stop()
        self._autosave_timer = None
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
                self._drafts.discard(self._autosave_key)
            else:
                self._autosave_key = self._drafts.keep(
                    KeptDraft(self._autosave_key, draft, unfinished)
                )
        except OSError as error:
            self._pane.show_status(f"The draft could not be kept on disk: {error.strerror}.", "bad")

    async def _open_kept(self, kept: KeptDraft) -> None:
        draft = kept.draft
        original = None
        base = Draft()
        with suppress(UsageError):  # Its file or its record may be gone.
            if draft.file:
                base = next(
                    (saved for saved in read_http_file(draft.file) if saved.name == draft.name),
                    base,
                )
            elif draft.original:
                original = await self._log.entry(draft.original)
                base = Draft.of(original)
        await self.open(base, original, key=kept.key)

    async def _history(self, draft: Draft) -> list[Record]:
        """Earlier sends of this request, the newest first."""
        if draft.original:
            query = f"source:pingmate replay_of:{quote(draft.original.id)}"
        elif draft.file:
            # Variables may stand for any part of the URL, so they match anything.
            pattern = ".*".join(map(re.escape, REFERENCE.split(draft.url)[::2]))
            query = f"source:pingmate method:{quote(draft.method)} url~{quote(f'^{pattern}$')}"
        else:
            return []
        with suppress(UsageError):  # A very long URL makes no filter.
            return (await self._log.page(parse_filter(query), limit=_MAX_HISTORY))[::-1]
        return []
