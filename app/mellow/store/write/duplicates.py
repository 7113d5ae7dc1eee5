"""Finds the records that tell of one model call, so that the call counts once.

A call can be seen as traffic, and reported by spans or by the Mellea plugin, in any order. The log
only grows, so the first record counts. Each later one is stored as a duplicate of it, which is no
model call and has no tokens. `capture/linking/reports.py` makes one step of them again.
"""

import asyncio
import re
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter

from mellow.base import jsontext
from mellow.base.records import REPORTED_SOURCES, Entry, Record
from mellow.base.units import MILLISECOND, SECOND
from mellow.capture.linking import end_of, with_usage_of
from mellow.store.content import unpack
from mellow.store.errors import LogError
from mellow.store.schema import RECORD_COLUMNS
from mellow.store.sql import Db, run_in
from mellow.store.write.writer import LogWriter

CLOCK_SKEW = 2 * SECOND
"""How far apart the clocks of an exporter and of Mellow may be, if the token counts agree."""

_SURE = 3
_JITTER = 20 * MILLISECOND
_WRITE_SECONDS = 1.0
"""How long to wait for a call of this process that has ended, and is yet to be written."""
_POLL_SECONDS = 0.02
_LATEST_REPORTS = 512
_NEIGHBOURS = 4
_REMEMBERED_TRACES = 10_000
_HTTP_SPAN = re.compile(r"(?:HTTP )?(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)\b")

_SELECT = f"SELECT {RECORD_COLUMNS} FROM records"
_CALLS_IN_PERIODS = f"""
WITH near AS (
    SELECT seq, method IS NOT NULL OR duplicate_of IS NOT NULL AS is_needed
    FROM (SELECT value AS period FROM json_each(?))
    CROSS JOIN records INDEXED BY records_by_start
        ON started_us BETWEEN json_extract(period, '$[0]') AND json_extract(period, '$[1]')
    WHERE (kind = 'model' OR duplicate_of IS NOT NULL) AND source != 'breakpoint'
        AND (method IS NOT NULL OR duplicate_of IS NOT NULL
            OR input_tokens IN (SELECT value FROM json_each(?))
            OR parent_id IN (SELECT value FROM json_each(?)))
)
{_SELECT} WHERE seq IN (
    SELECT seq FROM near WHERE is_needed
    UNION ALL SELECT * FROM (SELECT seq FROM near ORDER BY seq DESC LIMIT {_LATEST_REPORTS})
)
"""
_REQUESTS_IN_PERIOD = f"""{_SELECT} INDEXED BY records_by_start
    WHERE started_us BETWEEN ? AND ? AND host = ? AND source != 'breakpoint'
        AND (method IS NOT NULL OR duplicate_of IS NOT NULL)"""

# A trace id that was inferred is outside the chain, and gives way to one that was observed.
_IS_MOVABLE = "trace_id = :old AND inferred IN ('trace', 'record')"
_MOVE_CALL = f"""UPDATE records SET trace_id = :new WHERE {_IS_MOVABLE} AND (
    id = :call OR outcome != 'ok' AND kind = 'model' AND started_us BETWEEN :start AND :end
)"""
_MOVE_CHILDREN = f"""UPDATE records SET trace_id = :new WHERE {_IS_MOVABLE} AND kind != 'model'
    AND EXISTS (SELECT 1 FROM records AS parent WHERE id = records.parent_id AND trace_id = :new)"""


def is_reported_call(record: Record) -> bool:
    """Whether it is a model call that a program told of, and that was not seen as traffic."""
    return record.kind == "model" and not record.method and record.source in ("otlp", "library")


def _is_new_call(record: Record) -> bool:
    # A record from an export has a seq, and stays as it was in its own log.
    is_imported = record.kind == "model" and record.source == "import" and bool(record.method)
    return not record.seq and (is_imported or is_reported_call(record))


def _is_reported_request(record: Record) -> bool:
    """Whether it is the span of an HTTP request, which is named for its method."""
    is_new_span = record.kind == "span" and record.source == "otlp" and not record.seq
    return is_new_span and bool(record.host and _HTTP_SPAN.match(record.summary))


class DuplicateFinder:
    """Compares new reports and imported traffic with the calls that a log holds."""

    def __init__(self, writer: LogWriter, in_flight: Mapping[str, Record]) -> None:
        self._writer = writer
        self._in_flight = in_flight
        self._joined: dict[str | None, str | None] = {}
        """For a trace whose calls were found in another, that other trace."""

    async def marked(self, entries: list[Entry], patience: float = 0) -> list[Entry]:
        """Returns the entries with their duplicates marked, and in the traces of their calls.

        It waits up to `patience` seconds for another process to write each report's traffic.
        """
        calls = [entry for entry in entries if _is_new_call(entry.record)]
        changed: dict[str, Record] = {}
        if calls:
            with suppress(LogError):  # They go to the spool as they are.
                matching = await self._match(calls, patience)
                await self._join_traces(matching.pairs)
                changed = matching.changed
        requests = [entry for entry in entries if _is_reported_request(entry.record)]
        if requests:
            running = [one for one in self._in_flight.values() if one.method]
            with suppress(LogError):
                changed |= await self._writer.run(partial(_duplicate_requests, requests, running))
        if not changed and not self._joined:
            return entries
        records = [changed.get(record.id, record) for record, _ in entries]
        return [
            Entry(self._in_joined_trace(record), content)
            for record, (_, content) in zip(records, entries, strict=True)
        ]

    async def _match(self, calls: list[Entry], patience: float) -> "_Matching":
        began = time.monotonic()
        while True:
            running = [
                one for one in self._in_flight.values() if one.method and one.kind == "model"
            ]
            matching = await self._writer.run(partial(_Matching, calls, running))
            waited = time.monotonic() - began
            awaits_own = matching.awaits_running_call and waited < _WRITE_SECONDS
            awaits_other = matching.lacks_traffic and waited < patience
            if not (awaits_own or awaits_other):
                return matching
            await asyncio.sleep(_POLL_SECONDS)

    async def _join_traces(self, pairs: Iterable[tuple[Record, Record]]) -> None:
        moves = []
        for duplicate, first in pairs:
            if first.trace_id in (None, duplicate.trace_id):
                continue
            if first.method and first.inferred == "trace":
                moves.append((duplicate, first))
            elif first.method or duplicate.inferred == "trace":
                self._joined.setdefault(duplicate.trace_id, first.trace_id)
        while len(self._joined) > _REMEMBERED_TRACES:
            del self._joined[next(iter(self._joined))]
        if moves:
            await self._writer.write(partial(_move_traffic, moves))

    def _in_joined_trace(self, record: Record) -> Record:
        is_new = record.source in REPORTED_SOURCES and not record.seq
        if is_new and record.trace_id in self._joined:
            return record._replace(trace_id=self._joined[record.trace_id])
        return record


def _move_traffic(pairs: Sequence[tuple[Record, Record]], db: Db) -> None:
    """Moves each call to its report's trace, with its failed tries, tools and their requests."""
    for report, call in pairs:
        traces = {"old": call.trace_id, "new": report.trace_id}
        period = {"start": report.started_us, "end": end_of(report)}
        db.execute(_MOVE_CALL, {**traces, **period, "call": call.id})
    for old, new in {(call.trace_id, report.trace_id) for report, call in pairs}:
        while db.execute(_MOVE_CHILDREN, {"old": old, "new": new}).rowcount:
            pass


def recorded_twins(calls: Sequence[Record], db: Db) -> dict[str, Record]:
    """For the calls of a saved conversation, by their ids: the same calls as they were recorded."""
    recorded: defaultdict[object, list[Record]] = defaultdict(list)
    stored = _stored_near(calls, db)
    for record in stored.values():
        if record.kind == "model" and (record.method or record.source == "otlp"):
            recorded[_tokens(record)].append(record)
    twins = {}
    for call in calls:
        if call.id in stored:
            continue
        # A log's times are those of its lines, which are written some time after a call ends.
        for other in recorded[_tokens(call)]:
            if _starts_inside(call, other, CLOCK_SKEW):
                twins[call.id] = other
                recorded[_tokens(call)].remove(other)
                break
    return twins


def _duplicate_requests(
    spans: Sequence[Entry], running: Sequence[Record], db: Db
) -> dict[str, Record]:
    """The spans of an HTTP client whose requests were recorded too, marked and by their ids.

    A server's span begins after its request, so it is never among them.
    """
    marked: dict[str, Record] = {}
    taken: set[str | None] = set()
    for span, content in sorted(spans, key=lambda entry: end_of(entry.record)):
        rows = db.execute(_REQUESTS_IN_PERIOD, (span.started_us, end_of(span), span.host))
        near = [*map(Record._make, rows), *running]
        taken.update(one.duplicate_of for one in near if _HTTP_SPAN.match(one.summary))
        method = _HTTP_SPAN.findall(span.summary)[0]
        candidates = [
            request
            for request in near
            if (request.method, request.host) == (method, span.host)
            and request.status in (span.status, None)
            and _starts_inside(span, request)
        ]
        # Requests side by side differ in their URLs, which a span has among its attributes.
        details = content.response.body if content.response else b""
        named = [one for one in candidates if jsontext.dumps(one.url).encode() in details]
        if candidates:
            first = min(named or candidates, key=lambda one: (one.id in taken, one.started_us))
            taken.add(first.id)
            marked[span.id] = span._replace(duplicate_of=first.id)
    return marked


class _Matching:
    """Works out which calls of one batch are duplicates, and of what."""

    def __init__(self, calls: Sequence[Entry], running: Sequence[Record], db: Db) -> None:
        self.changed: dict[str, Record] = {}
        self.pairs: list[tuple[Record, Record]] = []
        """Each duplicate, with the record that counts."""
        self.lacks_traffic = False
        """A report has no traffic that is surely its own."""
        self.awaits_running_call = False
        """A report's traffic may be a call that is not in the log yet."""
        self._db = db
        self._responses = {record.id: content.response for record, content in calls}
        self._scopes: dict[str, object] = {}
        self._known: dict[str, Record] = {}
        self._traffic: list[Record] = []
        self._reports_by_tokens: defaultdict[object, list[Record]] = defaultdict(list)
        self._children: defaultdict[str | None, dict[str, Record]] = defaultdict(dict)
        self._taken: set[str] = set()
        """The calls that have a duplicate."""
        self._have_traffic: set[str] = set()
        """The reports whose duplicate is traffic."""

        stored = _stored_near([record for record, _ in calls], db)
        new = {record.id: record for record, _ in calls if record.id not in stored}
        known = {record.id: record for record in running} | stored
        for record in sorted(known.values(), key=_start):
            self._note(record)
        for record in [*stored.values(), *new.values()]:
            if not record.method:
                self._children[record.parent_id][record.id] = record
        for call in sorted(new.values(), key=_richness, reverse=True):
            record = self._settled(call)
            self._note(record)
            if record is not call:
                self.changed[record.id] = record

    def _note(self, record: Record) -> None:
        self._known[record.id] = record
        if record.duplicate_of and _HTTP_SPAN.match(record.summary) and not record.method:
            return  # The span of the call's HTTP request says nothing of the model.
        if record.duplicate_of:
            self._taken.add(record.duplicate_of)
            if record.method:
                self._have_traffic.add(record.duplicate_of)
        elif record.kind == "model" and record.method:
            _insert(self._traffic, record)
        elif record.kind == "model":
            _insert(self._reports_by_tokens[_tokens(record)], record)

    def _settled(self, call: Record) -> Record:
        """The call as it is to be stored."""
        inner = self._children[call.id].values()
        if len(inner) > 1 and any(one.duplicate_of or _has_tokens(one) for one in inner):
            return _as_other_step(call)  # It sums several calls, such as a batch of embeddings.
        if call.method:
            first = self._report_of(call)
        else:
            first = self._nested_twin(call) or self._traffic_of(call) or self._other_twin(call)
        if first is None:
            return call
        self.pairs.append((call, first))
        duplicate = call._replace(duplicate_of=first.id)
        if _has_tokens(call) and not (_has_tokens(first) or first.method):
            self._known[first.id] = with_usage_of(first, call)
            return duplicate  # Only this one has the tokens.
        return _as_other_step(duplicate)

    def _nested_twin(self, report: Record) -> Record | None:
        """The call of the span just above or below, as when a framework and its SDK both report."""
        for record_id in [*self._children[report.id], report.parent_id or ""]:
            twin = self._known.get(record_id)
            if twin and twin.duplicate_of:
                twin = self._known.get(twin.duplicate_of)
            if twin and twin.kind == "model" and _agreement(report, twin):
                return twin
        return None

    def _traffic_of(self, report: Record) -> Record | None:
        first = bisect_left(self._traffic, report.started_us - CLOCK_SKEW, key=_start)
        last = bisect_right(self._traffic, end_of(report) + CLOCK_SKEW, key=_start)
        candidates = [
            call
            for call in self._traffic[first:last]
            if _made(report, call)
            and (call.id not in self._taken or _agreement(report, call) == _SURE)
        ]
        best = max(candidates, key=partial(self._likeness, report), default=None)
        # An equal call just before or after this one may have been written first.
        is_sure = best and _agreement(report, best) == _SURE and _starts_inside(report, best)
        if not is_sure:
            self.lacks_traffic = True
        has_other_words = best and report.question and not _says_the_same(report, best)
        if (not is_sure or has_other_words) and any(call.outcome is None for call in candidates):
            self.awaits_running_call = True
        return best

    def _report_of(self, call: Record) -> Record | None:
        reports = self._reports_by_tokens.get(_tokens(call), [])
        candidates = [
            one for one in reports if _made(one, call) and one.id not in self._have_traffic
        ]
        return max(candidates, key=partial(self._likeness, call), default=None)

    def _other_twin(self, report: Record) -> Record | None:
        """The same call as another instrumentation reported it, unaware of this one."""
        if None in _tokens(report):
            return None
        reports = self._reports_by_tokens[_tokens(report)]
        at = bisect_left(reports, report.started_us, key=_start)
        candidates = [
            other
            for other in reports[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
            if (_encloses(report, other) or _encloses(other, report))
            and self._have_other_scopes(report, other)
        ]
        return max(candidates, key=partial(self._likeness, report), default=None)

    def _likeness(self, new: Record, known: Record) -> tuple[int, ...]:
        return (
            _agreement(new, known) == _SURE,
            _starts_inside(known, new) if new.method else _starts_inside(new, known),
            # Twin sub-agents can differ only in their words.
            bool(new.question) and _says_the_same(new, known),
            bool(new.question) and new.question == known.question,
            known.id not in self._taken,
            _agreement(new, known),
            new.outcome == (known.outcome or "ok"),
            -abs(new.started_us - known.started_us),
        )

    def _have_other_scopes(self, one: Record, other: Record) -> bool:
        """Parallel calls can agree in everything, but one library reports a call only once."""
        if one.source != other.source:
            return "otlp" in (one.source, other.source)
        scopes = {self._scope(one), self._scope(other)}
        return len(scopes) == 2 and None not in scopes

    def _scope(self, span: Record) -> object:
        if span.id not in self._scopes:
            body = b""
            if response := self._responses.get(span.id):
                body = response.body
            for (packed,) in run_in(self._db, _RESPONSES, [span.seq] if span.seq else []):
                with suppress(ValueError):  # Damage is for `mellow verify` to report.
                    body = unpack(packed)
            details = jsontext.mapping(jsontext.mapping(jsontext.parse(body)).get("span"))
            self._scopes[span.id] = jsontext.string(details.get("scope")) or None
        return self._scopes[span.id]


_RESPONSES = "SELECT response FROM contents WHERE seq IN"
_start = attrgetter("started_us")
_tokens = attrgetter("input_tokens", "output_tokens")


def _stored_near(calls: Sequence[Record], db: Db) -> dict[str, Record]:
    """The stored records that may tell of the same calls, by their ids."""
    periods: list[list[int]] = []
    for call in sorted(calls, key=_start):
        start = call.started_us - CLOCK_SKEW
        end = end_of(call) + CLOCK_SKEW
        if periods and start <= periods[-1][1]:
            periods[-1][1] = max(periods[-1][1], end)
        else:
            periods.append([start, end])
    ids = [call.id for call in calls]
    values = [periods, [call.input_tokens for call in calls], ids]
    rows = db.execute(_CALLS_IN_PERIODS, list(map(jsontext.dumps, values)))
    found = list(map(Record._make, rows))
    ids += [call.parent_id for call in calls if call.parent_id]
    ids += [record.duplicate_of for record in found if record.duplicate_of]
    found += map(Record._make, run_in(db, f"{_SELECT} WHERE id IN", list(set(ids))))
    own_ids = {call.id for call in calls}
    return {
        record.id: record
        for record in found
        if record.kind == "model" or record.duplicate_of or record.id in own_ids
    }


def _insert(records: list[Record], record: Record) -> None:
    records.insert(bisect_right(records, record.started_us, key=_start), record)


def _richness(call: Record) -> tuple[bool, bool, int]:
    """Of two records that arrive together, the one that tells more counts."""
    return _has_tokens(call), call.question is not None, call.duration_us or 0


def _has_tokens(call: Record) -> bool:
    return _tokens(call) != (None, None)


def _as_other_step(call: Record) -> Record:
    blank = Record(call.id, call.started_us, call.kind, call.source, call.summary)
    return with_usage_of(call, blank)._replace(kind="http" if call.method else "span")


def _says_the_same(one: Record, other: Record) -> bool:
    mine, theirs = (call.summary.removeprefix(call.model or "") for call in (one, other))
    return mine == theirs


def _agreement(one: Record, other: Record) -> int:
    """How surely two records are of one call, from 0, they are not, to `_SURE`."""
    counts = zip(_tokens(one), _tokens(other), strict=True)
    comparisons = [mine == theirs for mine, theirs in counts if None not in (mine, theirs)]
    if comparisons == [True, True]:
        return _SURE
    # A framework may put the provider before the model's name, and a provider a date after it.
    shorter, longer = sorted([(one.model or "").lower(), (other.model or "").lower()], key=len)
    if shorter not in longer:
        return 0
    # Libraries differ on whether cached and reasoning tokens are part of the counts.
    if any(comparisons) or (one.question and other.question and _says_the_same(one, other)):
        return 2
    return 0 if comparisons else 1


def _made(report: Record, call: Record) -> bool:
    """Whether the call may be the traffic of the report."""
    agreement = _agreement(report, call)
    if agreement == _SURE:
        return _encloses(report, call, CLOCK_SKEW)
    if report.trace_id != call.trace_id and not (report.model and call.model):
        return False
    # A client may stop reading a stream before it ends, so only the start is sure to be inside.
    return agreement > 0 and report.started_us - _JITTER <= call.started_us <= end_of(report)


def _starts_inside(outer: Record, inner: Record, slack: int = 0) -> bool:
    return outer.started_us - slack <= inner.started_us <= end_of(outer) + slack


def _encloses(outer: Record, inner: Record, slack: int = _JITTER) -> bool:
    return outer.started_us - slack <= inner.started_us and end_of(inner) <= end_of(outer) + slack
