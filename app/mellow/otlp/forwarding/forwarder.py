"""Sends what waits in the log, in order. The cursor moves only once the collector has answered."""

import asyncio
import random
from collections.abc import Callable

from mellow.capture.capture import Capture
from mellow.errors import MellowError
from mellow.filters.tree import EVERYTHING
from mellow.home import Home
from mellow.otlp.forwarding.collector import Answer, Collector, NotNow
from mellow.otlp.forwarding.cursor import Cursor, as_only_forwarder, cursor_file
from mellow.otlp.forwarding.encoding import export_request
from mellow.records import Content, Entry, Record
from mellow.settings import ForwardSettings, SettingsFile
from mellow.store.reader import LogReader
from mellow.text import plural
from mellow.units import MINUTE, SECOND, now

_RECORDS_A_BATCH = 256
_CONTENT_A_BATCH = 2**20
_LONGEST_BACKOFF = MINUTE


class Forwarder:
    def __init__(
        self, home: Home, settings: SettingsFile, log: LogReader, capture: Capture
    ) -> None:
        self.warn: Callable[[str], None] = lambda text: capture.notice(text, "warning")
        """Hears of each record that will never arrive whole."""
        self._home, self._settings, self._log = home, settings, log
        self._collector = Collector(capture.masker)
        self._path = cursor_file(home)

    async def send(self) -> None:
        """Raises MellowError if some records must wait."""
        async with as_only_forwarder(self._home):
            cursor, last = Cursor.read(self._path), await self._log.head_seq()
            # Read for each batch, so that switching content or forwarding off takes hold at once.
            while cursor.seq < last and (settings := self._settings.current().forward):
                try:
                    await self._send_next(cursor, last, settings)
                    cursor.failures = cursor.retry_us = 0
                except NotNow as refusal:
                    cursor.failures += 1
                    cursor.retry_us = now() + max(refusal.wait, _backoff(cursor.failures))
                    raise
                finally:
                    await asyncio.to_thread(cursor.write, self._path)

    async def close(self) -> None:
        await self._collector.close()

    async def _send_next(self, cursor: Cursor, last: int, settings: ForwardSettings) -> None:
        up_to = min(last, cursor.seq + _RECORDS_A_BATCH)
        records = await self._log.appended(EVERYTHING, after=cursor.seq, up_to=up_to)
        with_content = settings.content and self._settings.current().log.content == "full"
        entries = await self._entries(records, with_content)
        # Looked at after reading, as pruning may have gone on meanwhile.
        if (gone := await self._log.anchor_seq() - cursor.seq) > 0:
            cursor.seq, cursor.pruned = cursor.seq + gone, cursor.pruned + gone
            self.warn(f"{plural(gone, 'record')} left the log before being forwarded.")
        elif entries:
            await self._deliver(cursor, entries, settings)
        else:
            cursor.seq = up_to

    async def _entries(self, records: list[Record], with_content: bool) -> list[Entry]:
        if not with_content:
            return [Entry(record, Content()).without_content() for record in records]
        entries, size = [], 0
        for record in records:
            try:
                entries.append(entry := await self._log.entry(record))
            except MellowError:  # Damaged content must not hold up the log.
                entries.append(entry := Entry(record, Content()))
            sides = (entry.content.request, entry.content.response)
            if (size := size + sum(len(side.body) for side in sides if side)) > _CONTENT_A_BATCH:
                break
        return entries

    async def _deliver(
        self, cursor: Cursor, entries: list[Entry], settings: ForwardSettings
    ) -> None:
        answer = await self._post(entries, settings)
        # Halving finds the record that is at fault, and saves the others.
        if answer.is_refusal and (half := len(entries) // 2):
            await self._deliver(cursor, entries[:half], settings)
            await self._deliver(cursor, entries[half:], settings)
            return
        if answer.is_refusal and not (record := entries[0].record).withheld:
            refusal = answer.reason
            answer = await self._post([entries[0].without_content()], settings)
            if not answer.rejected:
                self.warn(f"#{record.seq} was forwarded without its content: {refusal}")
        self._count(cursor, entries, answer)

    async def _post(self, entries: list[Entry], settings: ForwardSettings) -> Answer:
        body = await asyncio.to_thread(export_request, entries)
        return await self._collector.post(settings, body, len(entries))

    def _count(self, cursor: Cursor, entries: list[Entry], answer: Answer) -> None:
        first, last = entries[0].record.seq, entries[-1].record.seq
        cursor.seq = last or cursor.seq
        cursor.sent += len(entries) - answer.rejected
        cursor.rejected += answer.rejected
        if answer.rejected:
            which = f"#{first}" if first == last else f"#{first} to #{last}"
            count = plural(answer.rejected, "record")
            self.warn(f"The collector rejected {count} for good ({which}): {answer.reason}")


def _backoff(failures: int) -> int:
    """With jitter, so that a team's machines do not all come back at once."""
    return round(
        min(SECOND * 2 ** min(failures - 1, 10), _LONGEST_BACKOFF) * random.uniform(0.8, 1)
    )
