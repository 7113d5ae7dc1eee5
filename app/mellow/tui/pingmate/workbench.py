"""Which request is open, its versions, its place in the list, and its copy on disk."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from textual.timer import Timer

from mellow.base.errors import UsageError
from mellow.base.records import Entry, Record
from mellow.base.text import Line
from mellow.capture.events import Recorded
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.drafts import Drafts, KeptDraft, draft_key
from mellow.replay.pingmate.formats.request_files import read_requests
from mellow.replay.pingmate.versions import Version, VersionFiles, Versions
from mellow.tui.pane import FLOODED_TICK_SECONDS, TICK_SECONDS, Pane
from mellow.tui.pingmate import library
from mellow.tui.pingmate.request_editor import RequestEditor
from mellow.tui.pingmate.request_list import RequestList, record_key, version_key
from mellow.tui.pingmate.results import Results
from mellow.tui.pingmate.sending import SendController
from mellow.tui.pingmate.targets import Targets

_AUTOSAVE_SECONDS = 0.5


class Workbench:
    """Opens requests and their versions in the editor, and autosaves the open one."""

    def __init__(
        self,
        pane: Pane,
        editor: RequestEditor,
        results: Results,
        requests: RequestList,
        sending: SendController,
        targets: Targets,
    ) -> None:
        self.base = editor.draft
        """The draft as it was recorded or saved."""
        self.key = draft_key(self.base)
        self._autosave_key = self.key
        self._pane = pane
        self._editor = editor
        self._results = results
        self._list = requests
        self._sending = sending
        self._targets = targets
        self._core = pane.source.live_core
        self._log = pane.source.log
        masker = self._core.capture.caught_up_masker()
        self._drafts = Drafts(pane.source.home, masker)
        self._version_files = VersionFiles(pane.source.home, self._log, masker)
        self._autosave_timer: Timer | None = None
        self._is_first_use = True
        self._parents: list[tuple[Draft, Version | None]] = []
        """The drafts before and after each restore, with the version that each came from."""
        self._seen_seq = 0
        """The newest request of the Sandbox that the user has been shown, or has passed by."""

    @property
    def versions(self) -> Versions:
        return self._results.versions

    @property
    def status_line(self) -> Line:
        """Where the draft came from and whether it was edited."""
        draft = self._editor.draft
        origin = draft.name
        if not origin and draft.original:
            origin = draft.original.reference
        current = self.versions.current
        if current and current.number:
            if draft != current.draft or self._editor.unfinished:
                return [(f"edited from {current.name}", "warning")]
            return [(f"{current.name} of {origin or 'a new request'}", "muted")]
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
        await self._sending.stop()
        self.autosave_now()
        await self._settle_last_send()
        key = key or draft_key(base)
        versions = await self._version_files.load(key, base, original)
        self._is_first_use = False
        self._seen_seq = await self._log.head_seq()
        self.base = base
        self.key = key
        self._autosave_key = key
        self._targets.several = ()
        self._drafts.set_aside(key)
        kept = self._drafts.resume(key) if resume else None
        draft = replace(kept.draft, variables=base.variables) if kept else base
        self._editor.load(draft, base)
        self._parents.clear()  # Undo does not reach back to another request.
        watch = self._sending.watches.get(key)
        self._results.reset(versions, watch.samples if watch else None)
        if kept and versions.all and versions.all[-1].number:
            sent = [version for version in versions.all if version.draft.body == draft.body]
            versions.current = (sent or versions.all)[-1]
            if versions.current.number:
                await self._targets.list_providers()
                self._targets.follow(versions.current)
                self._results.show_version(versions.current)
        if kept and kept.unfinished:
            self._editor.start_editing(*kept.unfinished)
        self._editor.post_message(RequestEditor.Opened())
        self.list_requests(key)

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

    async def open_choice(self, choice: library.RequestChoice) -> None:
        if isinstance(choice, Record):
            await self.open_record(choice)
        elif isinstance(choice, KeptDraft):
            await self._open_kept(choice)
        else:
            await self.open(choice)

    def restore(self, version: Version) -> None:
        """Puts a version back in the editor. Undo brings back the draft that it replaces."""
        self._editor.finish_editing()
        draft = self._editor.draft
        is_unsent = draft != self.base and all(one.draft != draft for one in self.versions.all)
        restored = replace(version.draft, name=draft.name, file=draft.file)
        self._parents += [(draft, self.versions.current), (restored, version)]
        self.versions.current = version
        self._targets.follow(version)
        self._editor.change(lambda _: restored)
        self._results.show_version(version)
        self.show_list(version_key(version))
        self._editor.post_message(RequestEditor.Changed())
        if is_unsent:
            self._pane.show_status(f"Restored {version.name}. U brings back your unsent edits.")

    def follow_undo(self) -> None:
        """After an undo or a redo of a restore, gives the draft the version that it came from."""
        for draft, version in self._parents:
            if draft is self._editor.draft:
                self.versions.current = version
                self.show_list()

    async def catch_up(self) -> bool:
        """Updates the list as the tab comes to the front. Returns whether there is a new chat.

        That chat's last request is opened. Failing that, an empty editor gets the last draft.
        """
        was_first_use = self._is_first_use
        self._is_first_use = False
        await self.read_shelf()
        chat = self._list.shelf.runs.get(library.CHAT)
        if chat and (chat[-1].seq or 0) > self._seen_seq:
            self._seen_seq = chat[-1].seq or 0
            if not self._sending.is_sending and not self._editor.is_editing:
                with suppress(UsageError):  # Its content may have been withheld.
                    await self.open_record(chat[-1])
            self.show_list(record_key(chat[-1]))
            return True
        if was_first_use and self._list.shelf.drafts:
            await self._open_kept(self._list.shelf.drafts[0])
            key = self._pane.key_of("new")
            self._pane.show_status(
                f"This is the draft that you last edited. {key} starts a new request."
            )
        return False

    async def read_shelf(self, cursor: str | None = None) -> library.Shelf:
        self.autosave_now()
        self._list.shelf = await library.read_shelf(self._core, self._drafts, self._editor.draft)
        self.show_list(cursor)
        return self._list.shelf

    def list_requests(self, cursor: str | None = None) -> None:
        """Reads the list's requests again, in the background."""

        async def read() -> None:
            await self.read_shelf(None if self._list.has_focus else cursor)

        self.show_list(cursor)
        self._pane.spawn(read, "shelf")

    def show_list(self, cursor: str | None = None) -> None:
        self._list.show_rows(self.versions, self._results.pinned, self.key, cursor)

    def note_send(self) -> None:
        """Lists the newest version, and notes on disk which records it has."""
        self.show_list(version_key(self.versions.all[-1]))
        try:
            self._version_files.save(self.key, self.versions)
        except OSError as error:
            self._pane.show_status(f"The version could not be kept: {error.strerror}.", "bad")

    def adopt_saved(self, saved: Draft) -> None:
        """Goes on with the draft under the name that it was saved as."""
        self._drafts.discard(self._autosave_key)
        watches = self._sending.watches
        if self.key in watches:
            watches[draft_key(saved)] = watches.pop(self.key)
        self.base = saved
        self.key = draft_key(saved)
        self._autosave_key = self.key
        self._drafts.resume(self.key)
        for version in self.versions.all:
            version.draft = replace(version.draft, name=saved.name, file=saved.file)
        self._version_files.save(self.key, self.versions)
        self._editor.change(lambda _: saved)
        self._editor.mark_changes_from(saved)
        self.list_requests(self.key)

    async def follow_log(self) -> None:
        """Lists a run's requests as they arrive, and closes what the log has pruned."""
        known_anchor = await self._log.anchor_seq()
        with self._core.bus.subscribe(Recorded, limit=1) as changes:
            async for _ in changes.batches(TICK_SECONDS, FLOODED_TICK_SECONDS):
                anchor = await self._log.anchor_seq()
                if anchor != known_anchor:
                    known_anchor = anchor
                    await self._close_deleted_records(anchor)
                if self._pane.display:
                    self._list.shelf.runs = await library.recent_runs(
                        self._core, self._editor.draft
                    )
                    self.show_list()
                    await asyncio.sleep(FLOODED_TICK_SECONDS)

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
        field = self._editor.field
        unfinished = self._editor.unfinished
        if field and unfinished:
            with suppress(UsageError):
                draft = field.write(draft, unfinished[1])
                unfinished = None
        # Half a URL, header or curl command may hold a secret that nothing marks as one.
        if unfinished and unfinished[0].startswith(("url", "auth", "header")):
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

    async def _close_deleted_records(self, anchor: int) -> None:
        """Closes the draft or the versions whose records are gone, so that no content stays."""
        original = self._editor.draft.original
        if original and (original.seq or 0) <= anchor:
            await self._sending.stop()
            self._editor.load(self.base, self.base)
            self._drafts.discard(self._autosave_key)
            await self.open(Draft())
        elif not self._sending.is_sending and not original:
            versions = await self._version_files.load(self.key, self.base, None)
            if len(versions.all) < len(self.versions.all):
                self._results.reset(versions, self._results.watched)
        await self.read_shelf()

    async def _settle_last_send(self) -> None:
        """Waits for the log to have the newest version, so that reopening it finds that too."""
        for version in self.versions.all[-1:]:
            for answer in version.answers:
                if answer.entry and not answer.entry.record.seq:
                    await self._core.recorder.settled(answer.entry.record)

    async def _open_kept(self, kept: KeptDraft) -> None:
        draft = kept.draft
        original = None
        base = Draft()
        with suppress(UsageError):  # Its file or its record may be gone.
            if draft.file:
                base = next(
                    (saved for saved in read_requests(draft.file) if saved.name == draft.name),
                    base,
                )
            elif draft.original:
                original = await self._log.entry(draft.original)
                base = Draft.of(original)
        await self.open(base, original, key=kept.key)
