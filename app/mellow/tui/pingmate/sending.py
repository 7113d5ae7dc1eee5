"""Sends the draft once, to several models, many times or on an interval."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mellow.base.addresses import origin_of
from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.units import SECOND, parse_duration
from mellow.capture.events import Finished, Streamed
from mellow.replay.pingmate import repeats
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.models import with_target
from mellow.replay.pingmate.repeats import MOST_REPEATS, Samples
from mellow.replay.pingmate.replay import Ready, Replayer
from mellow.replay.pingmate.versions import Answer
from mellow.tui.keygate import release_keys
from mellow.tui.pane import TICK_SECONDS, Pane
from mellow.tui.pingmate.results import COMPARE, SAMPLES, WATCH, Results
from mellow.tui.pingmate.targets import Targets
from mellow.tui.pingmate.variables import Variables

_MIN_INTERVAL = SECOND
_MAX_EVENTS_PER_TICK = 20_000

_Send = tuple[Ready, Answer]


@dataclass(frozen=True, slots=True)
class Watch:
    """A request that is being sent on an interval."""

    name: str
    samples: Samples
    task: asyncio.Task[object] | None


class SendController:
    """Runs PingMate's sends and watches, and can cancel them."""

    def __init__(
        self,
        pane: Pane,
        results: Results,
        variables: Variables,
        targets: Targets,
        on_progress: Callable[[], None],
    ) -> None:
        """`on_progress` is called when a send starts or ends."""
        self.watches: dict[str, Watch] = {}
        """By the draft's key. They go on while other requests are edited."""
        self._pane = pane
        self._results = results
        self._variables = variables
        self._targets = targets
        self._on_progress = on_progress
        self._task: asyncio.Task[object] | None = None
        self._core = pane.source.live_core
        self.replayer = Replayer(self._core.sender, pane.ask, self._core.log.find, variables.typed)
        self._agreed: set[tuple[str, str, str]] = set()
        self._events = self._core.bus.subscribe(
            Streamed, limit=_MAX_EVENTS_PER_TICK, local_only=True, gets_withheld_text=True
        )

    @property
    def is_sending(self) -> bool:
        return self._task is not None

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def stop(self) -> None:
        """Cancels the send, and waits until it has noted what became of it."""
        task = self._task
        if task:
            task.cancel()
            await asyncio.wait([task])

    async def listen(self) -> None:
        """Passes streamed text to the results pane."""
        with self._events:
            async for batch in self._events.batches(TICK_SECONDS):
                ours = [event for event in batch.events if self._results.stream(event)]
                if ours and self._results.page == COMPARE:
                    self._results.show_page()

    async def send(self, draft: Draft, times: int = 1) -> None:
        """Sends the draft as a new version, to each chosen model unless it is being repeated."""
        results = self._results
        several = self._targets.several if times == 1 and self._targets.of(draft) else ()
        drafts = [with_target(draft, target) for target in several] or [draft]
        sends = [await self._prepare(one) for one in drafts]
        await self._confirm(draft, sends[0][0], f"{times} times" if times > 1 else None)
        version = results.versions.add(draft, [answer for _, answer in sends], several)
        results.samples = Samples() if times > 1 else None
        results.shown = version
        results.show_page(SAMPLES if times > 1 else COMPARE)
        self._task = asyncio.current_task()
        self._pane.bring_into_view(results)
        self._on_progress()
        release_keys()
        # A cancelled send returns nothing, so its record is taken from the bus.
        with self._core.bus.subscribe(
            Finished, limit=_MAX_EVENTS_PER_TICK, local_only=True
        ) as endings:
            try:
                for _ in range(times):
                    endings.take()
                    await asyncio.gather(*map(self._send_in_turn, _queues(sends)))
            finally:
                ended = {event.entry.record.id: event.entry for event in endings.take().events}
                for answer in version.answers:
                    if answer.record and not answer.entry:
                        answer.entry = ended.get(answer.record.id)
                # After a cancel, some may never have started.
                version.answers = [one for one in version.answers if one.record] or version.answers
                self._task = None
                if results.is_attached:
                    results.show_page()
                    self._on_progress()

    async def repeat(self, draft: Draft) -> None:
        typed = await self._pane.ask.text("Send how many times?", "One after another.", "5")
        typed = typed.strip()
        if not typed.isdecimal() or not 1 <= int(typed) <= MOST_REPEATS:
            raise UsageError(f"Give a number from 1 to {MOST_REPEATS:,}.")
        await self.send(draft, int(typed))

    async def watch(self, key: str, draft: Draft) -> None:
        """Asks for an interval, and sends the draft on it until this task is cancelled."""
        stop = self._pane.key_of("watch")
        help_text = f"Each check is a record. It goes on until you press {stop} again, or quit."
        typed = (await self._pane.ask.text("Watch: how often?", help_text, "30s")).strip()
        try:
            interval = parse_duration(f"{typed}s" if typed.isdecimal() else typed)
        except ValueError as error:
            raise UsageError(str(error)) from None
        if interval < _MIN_INTERVAL:
            raise UsageError("Watch at most once a second.")
        ready, _ = await self._prepare(draft)
        await self._confirm(draft, ready, f"every {typed}")
        samples = self._results.watched = Samples()
        name = draft.name or draft.url
        if self._core.bus.withholds_content():
            name = name.partition("?")[0]
        watch = self.watches[key] = Watch(name, samples, asyncio.current_task())
        self._core.capture.notice(f"Watching {watch.name} every {typed}.")
        self._pane.source.watches.append(watch.name)
        self._results.show_page(WATCH)
        release_keys()
        try:
            async for entry in repeats.watch(self.replayer, ready, interval / SECOND):
                samples.add(entry)
                self._report(watch)
        finally:
            # Saving the request may have changed its key.
            self.watches = {key: other for key, other in self.watches.items() if other is not watch}
            self._pane.source.watches.remove(watch.name)
            self._core.capture.notice(f"Stopped watching {watch.name}.")

    async def _send_in_turn(self, sends: Sequence[_Send]) -> None:
        for ready, answer in sends:
            entry = await self.replayer.send(ready, partial(self._note_start, answer))
            answer.entry = entry
            if self._results.samples:
                self._results.samples.add(entry)
            self._results.show_page()

    def _note_start(self, answer: Answer, record: Record) -> None:
        answer.record = record
        answer.entry = None
        answer.streamed = None

    def _report(self, watch: Watch) -> None:
        """Posts a notice if the watched request went down or came back, and redraws."""
        recent = watch.samples.recent
        is_up = recent[-1].outcome == "ok"
        was_up = len(recent) < 2 or recent[-2].outcome == "ok"
        if is_up and not was_up:
            self._core.capture.notice(f"{watch.name} is up again", "info")
        elif was_up and not is_up:
            error = self._core.capture.quoted(recent[-1].error or "")
            self._core.capture.notice(f"{watch.name} is down: {error}", "error")
        if self._results.watched is watch.samples and self._results.page == WATCH:
            self._results.show_page()

    async def _prepare(self, draft: Draft) -> _Send:
        """Resolves the draft's variables and secrets, and asks for those that are missing."""
        if not draft.url:
            raise UsageError("Give the request a URL first.")
        ready = await self.replayer.prepare(draft, self._variables.for_draft(draft))
        target = self._targets.of(draft)
        if target and target.provider:
            ready = replace(ready, provider=target.provider.name)
        return ready, Answer(target.name if target else "")

    async def _confirm(self, draft: Draft, ready: Ready, how_often: str | None) -> None:
        """Asks before side effects are repeated: once for a recorded request, or for a series."""
        if not draft.may_change_something:
            return
        if draft.original and not how_often:
            agreement = (draft.original.id, draft.method, str(origin_of(ready.request.url)))
            if agreement not in self._agreed:
                await self._ask_to_send(ready, "again", " Mellow asks only this once.")
                self._agreed.add(agreement)
        elif how_often:
            await self._ask_to_send(ready, how_often)

    async def _ask_to_send(self, ready: Ready, how_often: str, more: str = "") -> None:
        url = self._core.capture.caught_up_masker().text(ready.request.url)
        await self._pane.ask.confirm_or_cancel(
            f"Send this {how_often}?",
            f"{ready.request.method} {url}\nIt may change something there.{more}",
        )


def _queues(sends: Sequence[_Send]) -> list[list[_Send]]:
    """The sends in queues that run at once. Those to one local server would slow each other."""
    queues: defaultdict[object, list[_Send]] = defaultdict(list)
    for ready, answer in sends:
        origin = origin_of(ready.request.url)
        queues[origin if origin.is_local else answer].append((ready, answer))
    return list(queues.values())
