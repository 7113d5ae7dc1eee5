"""Sends the draft once, many times or on an interval, and feeds the results pane."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from mellow.base.errors import UsageError
from mellow.base.records import Entry
from mellow.base.units import SECOND, parse_duration
from mellow.capture.events import Finished, Streamed
from mellow.replay.pingmate import repeats
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.repeats import MOST_REPEATS, Samples
from mellow.replay.pingmate.replay import Ready, Replayer
from mellow.tui.keygate import release_keys
from mellow.tui.pane import TICK_SECONDS, Pane
from mellow.tui.pingmate.results import Results

_MIN_INTERVAL = SECOND
_MAX_EVENTS_PER_TICK = 20_000


@dataclass(frozen=True, slots=True)
class Watch:
    """A request that is being sent on an interval."""

    name: str
    samples: Samples
    task: asyncio.Task[object] | None


class SendController:
    """Runs PingMate's sends and watches, and can cancel them."""

    def __init__(self, pane: Pane, results: Results) -> None:
        self.watches: dict[str, Watch] = {}
        """By the draft's key. They go on while other requests are edited."""
        self._pane = pane
        self._results = results
        self._task: asyncio.Task[object] | None = None
        self._core = pane.source.live_core
        self._replayer = Replayer(self._core.sender, pane.ask, self._core.log.find)
        self._events = self._core.bus.subscribe(
            Streamed, limit=_MAX_EVENTS_PER_TICK, local_only=True, gets_withheld_text=True
        )

    @property
    def is_sending(self) -> bool:
        return self._task is not None

    def as_received(self, entry: Entry) -> Entry:
        return self._replayer.as_received(entry)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None

    async def listen(self) -> None:
        """Passes streamed text to the results pane."""
        with self._events:
            async for batch in self._events.batches(TICK_SECONDS / 2):
                for event in batch.events:
                    self._results.stream(event)

    async def send(self, draft: Draft, environment: Mapping[str, str], times: int = 1) -> None:
        results = self._results
        how_often = None
        if times > 1:
            how_often = f"{times} times"
        elif draft.original is not None or results.history:
            how_often = "again"
        ready = await self._prepare(draft, environment, how_often)
        samples = None
        results.page = "Compare"
        if times > 1:
            samples = Samples()
            results.page = "Samples"
        results.samples = samples
        self._task = asyncio.current_task()
        self._pane.bring_into_view(results)
        self._pane.refresh_bindings()
        release_keys()
        # A cancelled send returns nothing, so its record is taken from the bus.
        with self._core.bus.subscribe(
            Finished, limit=_MAX_EVENTS_PER_TICK, local_only=True
        ) as endings:
            try:
                async for entry in repeats.repeat(self._replayer, ready, times, results.start):
                    endings.take()
                    if samples:
                        samples.add(entry)
                    results.finish(entry)
            except asyncio.CancelledError:
                for ending in endings.take().events:
                    results.finish(ending.entry)
                raise
            finally:
                if self._task is asyncio.current_task():
                    self._task = None
                self._pane.call_later(self._pane.refresh_bindings)

    async def repeat(self, draft: Draft, environment: Mapping[str, str]) -> None:
        typed = await self._pane.ask.text("Send how many times?", "One after another.", "5")
        typed = typed.strip()
        if not typed.isdecimal() or not 1 <= int(typed) <= MOST_REPEATS:
            raise UsageError(f"Give a number from 1 to {MOST_REPEATS:,}.")
        await self.send(draft, environment, int(typed))

    async def watch(self, key: str, draft: Draft, environment: Mapping[str, str]) -> None:
        """Asks for an interval, and sends the draft on it until this task is cancelled."""
        help_text = "Each check is a record. It goes on until you press W again, or quit."
        typed = (await self._pane.ask.text("Watch: how often?", help_text, "30s")).strip()
        try:
            interval = parse_duration(f"{typed}s" if typed.isdecimal() else typed)
        except ValueError as error:
            raise UsageError(str(error)) from None
        if interval < _MIN_INTERVAL:
            raise UsageError("Watch at most once a second.")
        ready = await self._prepare(draft, environment, f"every {typed}")
        samples = self._results.watched = Samples()
        name = draft.name or draft.url
        if self._core.bus.withholds_content():
            name = name.partition("?")[0]
        watch = self.watches[key] = Watch(name, samples, asyncio.current_task())
        self._core.capture.notice(f"Watching {watch.name} every {typed}.")
        self._pane.source.watches.append(watch.name)
        self._results.show_page("Watch")
        release_keys()
        try:
            async for entry in repeats.watch(self._replayer, ready, interval / SECOND):
                samples.add(entry)
                self._report(watch)
        finally:
            # Saving the request may have changed its key.
            self.watches = {key: other for key, other in self.watches.items() if other is not watch}
            self._pane.source.watches.remove(watch.name)
            self._core.capture.notice(f"Stopped watching {watch.name}.")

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
        if self._results.watched is watch.samples and self._results.page == "Watch":
            self._results.show_page()

    async def _prepare(
        self, draft: Draft, environment: Mapping[str, str], how_often: str | None
    ) -> Ready:
        """Resolves the draft's variables and secrets.

        `how_often` is given for a request that is not sent for the first and only time. If such a
        request may have side effects, the user must confirm.
        """
        if not draft.url:
            raise UsageError("Give the request a URL first.")
        ready = await self._replayer.prepare(draft, environment)
        if how_often and draft.may_change_something:
            url = self._core.capture.caught_up_masker().text(ready.request.url)
            await self._pane.ask.confirm_or_cancel(
                f"Send this {how_often}?", f"{draft.method} {url}\nIt may change something there."
            )
        return ready
