"""Sends the log's records to a collector in order. The cursor moves once a batch is accepted."""

import asyncio
import gzip
import random
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import httpx
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from mellow import __version__
from mellow.base import jsontext
from mellow.base.addresses import origin_of
from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.base.jsontext import mapping, string
from mellow.base.records import Content, Entry, Record
from mellow.base.settings import ForwardSettings, SettingsFile
from mellow.base.text import as_text, one_line, plural
from mellow.base.units import HOUR, MINUTE, SECOND, now
from mellow.capture.capture import Capture
from mellow.capture.http.client import Client
from mellow.capture.http.rules import connection_problem, retry_after
from mellow.capture.masking import Masker
from mellow.dialects.errors import error_message
from mellow.formats.otlp.forwarding.cursor import (
    SIGNATURE_HEADER,
    Cursor,
    as_only_forwarder,
    cursor_file,
    signature_of,
)
from mellow.formats.otlp.forwarding.encoding import export_request
from mellow.formats.otlp.spans import PROTOBUF
from mellow.store.filters import EVERYTHING
from mellow.store.read.reader import LogReader

_TIMEOUT_SECONDS = 30
_LONGEST_WAIT = HOUR
# With these, the batch may be at fault. Any other failure is an outage or a wrong setting.
_REFUSALS = (400, 413, 422)
_HINTS = {
    **dict.fromkeys((401, 403), " Check forward.headers_env."),
    **dict.fromkeys((200, 301, 302, 307, 308, 400, 404, 405, 422), " Check forward.endpoint."),
}

_RECORDS_PER_BATCH = 256
_CONTENT_BYTES_PER_BATCH = 2**20
_LONGEST_BACKOFF = MINUTE


class RetryLater(MellowError):
    """The collector did not take the batch, but may take it later."""

    def __init__(self, message: str, wait: int = 0) -> None:
        super().__init__(message)
        self.wait = wait
        """The collector's Retry-After, in microseconds."""


class CollectorReply(NamedTuple):
    """How many spans of a batch the collector rejected for good, and why."""

    rejected: int
    reason: str
    is_refusal: bool = False
    """None of the batch was taken, though the collector does take others."""


class Forwarder:
    """Sends the records after the cursor to the collector, in batches."""

    def __init__(
        self, home: Home, settings: SettingsFile, log: LogReader, capture: Capture
    ) -> None:
        self.warn: Callable[[str], None] = lambda text: capture.notice(text, "warning")
        """Called with a warning about records that will never arrive whole."""
        self._home = home
        self._settings = settings
        self._log = log
        self._collector = Collector(capture.caught_up_masker())
        self._path = cursor_file(home)

    async def send(self) -> None:
        """Sends all that is in the log now. Raises MellowError if some records must wait."""
        async with as_only_forwarder(self._home):
            cursor = Cursor.read(self._path)
            last = await self._log.head_seq()
            # Read for each batch, so that switching content or forwarding off takes hold at once.
            while cursor.seq < last and (settings := self._settings.current().forward):
                try:
                    await self._send_next(cursor, last, settings)
                    cursor.failures = cursor.retry_us = 0
                except RetryLater as refusal:
                    cursor.failures += 1
                    cursor.retry_us = now() + max(refusal.wait, _backoff(cursor.failures))
                    raise
                finally:
                    await asyncio.to_thread(cursor.write, self._path)

    async def close(self) -> None:
        await self._collector.close()

    async def _send_next(self, cursor: Cursor, last: int, settings: ForwardSettings) -> None:
        up_to = min(last, cursor.seq + _RECORDS_PER_BATCH)
        records = await self._log.appended(EVERYTHING, after=cursor.seq, up_to=up_to)
        with_content = settings.content and self._settings.current().log.content == "full"
        entries = await self._entries(records, with_content)
        # Checked after reading, as records may have been pruned meanwhile.
        gone = await self._log.anchor_seq() - cursor.seq
        if gone > 0:
            cursor.seq += gone
            cursor.pruned += gone
            self.warn(f"{plural(gone, 'record')} left the log before being forwarded.")
        elif entries:
            await self._deliver(cursor, entries, settings)
        else:
            cursor.seq = up_to

    async def _entries(self, records: list[Record], with_content: bool) -> list[Entry]:
        if not with_content:
            return [Entry(record, Content()).without_content() for record in records]
        entries = []
        size = 0
        for record in records:
            try:
                entry = await self._log.entry(record)
            except MellowError:  # Damaged content must not hold up the log.
                entry = Entry(record, Content())
            entries.append(entry)
            sides = (entry.content.request, entry.content.response)
            size += sum(len(side.body) for side in sides if side)
            if size > _CONTENT_BYTES_PER_BATCH:
                break
        return entries

    async def _deliver(
        self, cursor: Cursor, entries: list[Entry], settings: ForwardSettings
    ) -> None:
        reply = await self._post(entries, settings)
        # Halving finds the record that is at fault, and saves the others.
        half = len(entries) // 2
        if reply.is_refusal and half:
            await self._deliver(cursor, entries[:half], settings)
            await self._deliver(cursor, entries[half:], settings)
            return
        record = entries[0].record
        if reply.is_refusal and not record.withheld:
            refusal = reply.reason
            reply = await self._post([entries[0].without_content()], settings)
            if not reply.rejected:
                self.warn(f"{record.reference} was forwarded without its content: {refusal}")
        self._count(cursor, entries, reply)

    async def _post(self, entries: list[Entry], settings: ForwardSettings) -> CollectorReply:
        body = await asyncio.to_thread(export_request, entries)
        return await self._collector.post(settings, body, len(entries))

    def _count(self, cursor: Cursor, entries: list[Entry], reply: CollectorReply) -> None:
        first = entries[0].record.seq
        last = entries[-1].record.seq
        cursor.seq = last or cursor.seq
        cursor.sent += len(entries) - reply.rejected
        cursor.rejected += reply.rejected
        if reply.rejected:
            which = f"#{first}" if first == last else f"#{first} to #{last}"
            count = plural(reply.rejected, "record")
            self.warn(f"The collector rejected {count} for good ({which}): {reply.reason}")


class Collector:
    """A client of an OTLP/HTTP collector."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._client = Client()

    async def post(self, settings: ForwardSettings, body: bytes, spans: int) -> CollectorReply:
        """Sends one batch. Raises RetryLater if the same batch may be accepted later."""
        response = await self._send(settings, body)
        if _is_accepted(response):
            rejected, reason = _partial_success(response)
            return CollectorReply(min(max(rejected, 0), spans), self._quoted(reason))
        status = response.status_code
        reason = f"HTTP {status} {self._quoted(_error_text(response))}".strip().rstrip(".") + "."
        # A wrong endpoint can answer 400 too. Unlike a collector, it also refuses an empty batch.
        if status in _REFUSALS and _is_accepted(await self._send(settings, export_request([]))):
            return CollectorReply(spans, reason, is_refusal=True)
        server = origin_of(settings.endpoint).authority
        asked_seconds = retry_after(response.headers.multi_items()) or 0
        wait = int(min(asked_seconds * SECOND, _LONGEST_WAIT))
        raise RetryLater(f"{server} answered {reason}{_HINTS.get(status, '')}", wait)

    async def _send(self, settings: ForwardSettings, body: bytes) -> httpx.Response:
        origin = origin_of(settings.endpoint)
        headers = self._headers(settings)
        packed = await asyncio.to_thread(gzip.compress, body, 1)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await self._client.post(
                    settings.endpoint, content=packed, headers=headers, timeout=None
                )
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            raise RetryLater(self._masker.text(connection_problem(origin, error))) from None

    async def close(self) -> None:
        await self._client.aclose()

    def _headers(self, settings: ForwardSettings) -> dict[str, str]:
        headers = {"user-agent": f"mellow/{__version__}"}
        for name, variable in settings.headers_env.items():
            value = self._masker.read_variable(variable)
            if not value or not (value.isascii() and value.isprintable()):
                problem = "must hold one line of ASCII" if value else "is not set"
                raise MellowError(f"{variable}, which forward.headers_env names, {problem}.")
            # A collector may quote the key without its scheme.
            self._masker.headers([(name, value)])
            headers[name.lower()] = value
        own = {"content-type": PROTOBUF, "content-encoding": "gzip"}
        return headers | own | {SIGNATURE_HEADER: signature_of(self._masker)}

    def _quoted(self, text: str) -> str:
        return one_line(self._masker.text(text), 300)


def _is_accepted(response: httpx.Response) -> bool:
    """Whether a collector took the request. A web page is no sign of that, even with a 200."""
    return response.is_success and "html" not in response.headers.get("content-type", "")


def _is_protobuf(response: httpx.Response) -> bool:
    return "protobuf" in response.headers.get("content-type", "")


def _partial_success(response: httpx.Response) -> tuple[int, str]:
    """Returns how many spans an accepting response says were rejected, and why."""
    with suppress(DecodeError, ValueError, TypeError, OverflowError):
        if _is_protobuf(response):
            part = service.ExportTraceServiceResponse.FromString(response.content).partial_success
            return part.rejected_spans, part.error_message
        fields = mapping(mapping(jsontext.parse(response.content)).get("partialSuccess"))
        return int(fields.get("rejectedSpans", 0)), string(fields.get("errorMessage"))
    return 0, ""


def _error_text(response: httpx.Response) -> str:
    if "html" in response.headers.get("content-type", ""):
        return "with a web page"
    if _is_protobuf(response):
        with suppress(DecodeError):
            # It is a google.rpc.Status, whose message is field 2, as this one's is.
            return service.ExportTracePartialSuccess.FromString(response.content).error_message
    document = mapping(jsontext.parse(response.content))
    return error_message(document) or string(document.get("message")) or as_text(response.content)


def _backoff(failures: int) -> int:
    """Returns the wait before a retry. Jitter keeps many machines from all retrying at once."""
    wait = min(SECOND * 2 ** min(failures - 1, 10), _LONGEST_BACKOFF)
    return round(wait * random.uniform(0.8, 1))
