"""Writes a test's recording: an export, without what would differ in each run of the same traffic.

Ids and masks are numbered, times keep only their order, and headers that say nothing are left out.
"""

import hashlib
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Literal

from mellow import __version__
from mellow.analysis.diff import volatile_header
from mellow.base.errors import MellowError
from mellow.base.records import Entry, Headers, Payload, Record
from mellow.base.text import as_text, one_line
from mellow.base.units import MILLISECOND, SECOND, rfc3339
from mellow.capture.linking import end_of, is_span_export
from mellow.capture.masking import TOKEN, is_secret_header
from mellow.capture.programs import is_telemetry, program_of
from mellow.capture.request import RequestSplitter
from mellow.capture.restoring import restored
from mellow.dialects.aws_events import readable, rewritten
from mellow.dialects.errors import is_outage
from mellow.formats.destination import writing_whole
from mellow.formats.jsonl import Manifest, Position
from mellow.formats.writers import write_jsonl
from mellow.ingest.run.offline.loading import entries_of_file
from mellow.ingest.run.offline.request_key import is_compared_header
from mellow.ingest.run.offline.response import why_not_replayable
from mellow.store.chain import ChainedRecord, content_digest, leaf, next_hash

Saved = Literal["written", "unchanged", "nothing"]

_START_US = 946_684_800 * SECOND  # The year 2000, so that nobody takes the times for real ones.
_SALT = bytes(1)  # A salt hides content that is left out, and none is.
_FIRST_HASH = bytes(32)
_SHORTEST_ID = 8
_WORD = re.compile(rf"[\w-]{{{_SHORTEST_ID},}}")
_MASK_OR_ITS_START = re.compile(rf"{TOKEN.pattern}|__masked_[0-9a-f]{{1,10}}_?(?=…|\Z)")
_NEW_IN_EACH_ANSWER = re.compile(
    rb'"(?:id|created|created_at|completed_at|obfuscation|\w+_duration)": ?(?:"[^"]*"|\d+)'
)
_TEXT_FIELDS = ("summary", "label", "gist", "question", "error", "url")
_ID_FIELDS = ("id", "parent_id", "observed_parent_id", "conversation_id", "duplicate_of")


def save_recording(path: Path, entries: Sequence[Entry]) -> Saved:
    """Writes a trace's records to `path`, unless that holds the same traffic already.

    Raises MellowError, and leaves the file as it is, if they could not take its place.
    """
    entries = _with_whole_requests([entry for entry in entries if _is_needed(entry.record)])
    if not _exchanges(entries) and not path.exists():
        return "nothing"
    try:
        earlier = _with_whole_requests(entries_of_file(path))
    except MellowError:
        earlier = []
    _check(entries, earlier)
    entries = _without_unneeded_headers(_with_numbered_masks(entries))
    entries = _with_earlier_answers(entries, earlier)
    if earlier and _traffic(entries) == _traffic(earlier):
        return "unchanged"
    text = _as_export(_with_numbered_ids(_with_times_in_order(entries)))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MellowError(f"Cannot create {path.parent}: {error.strerror}.") from error
    with writing_whole(path, replace=True) as file:
        file.write(text)
    path.chmod(path.parent.stat().st_mode & 0o666)  # It is to be committed, so it is not private.
    return "written"


def _with_whole_requests(entries: Sequence[Entry]) -> list[Entry]:
    """Joins the pieces of each request, so that it can be rewritten."""
    joined = []
    for record, content in entries:
        request = content.request
        if request:
            request = Payload(request.headers, request.body, gap=request.gap)
        joined.append(Entry(record, replace(content, request=request, pieces=())))
    return joined


def _is_needed(record: Record) -> bool:
    """Whether to keep a record. A replay answers telemetry itself."""
    if record.source == "otlp" or record.kind == "system":
        return False
    if record.kind == "model" or not record.method or not record.url:
        return True
    return not (
        is_span_export(record.method, record.url) or is_telemetry(record.method, record.url)
    )


def _exchanges(entries: Sequence[Entry]) -> list[Entry]:
    found = [entry for entry in entries if entry.record.method]
    return sorted(found, key=lambda entry: entry.record.started_us)


def _check(entries: Sequence[Entry], earlier: Sequence[Entry]) -> None:
    """Raises MellowError if a request cannot be replayed, or met an outage that is new."""
    for entry in _exchanges(entries):
        if problem := why_not_replayable(entry):
            raise MellowError(f"{_name(entry.record)} could not be replayed: {problem}.")
    outages = _outages(entries)
    if earlier and outages and not _outages(earlier):
        record = outages[0]
        problem = f"HTTP {record.status}" if record.status else record.error or "no answer"
        raise MellowError(
            f"{_name(record)} failed ({problem.rstrip('.')}), and nothing does in the recording "
            "that is there. If the test is meant to meet this failure, delete that file first."
        )


def _outages(entries: Sequence[Entry]) -> list[Record]:
    """The requests for which a server was down or a key was refused, with no retry that worked."""
    last_tries = {(record.method, record.url): record for record, _ in _exchanges(entries)}
    return [
        record
        for record in last_tries.values()
        if record.outcome == "failed" and is_outage(record.status)
    ]


def _name(record: Record) -> str:
    return one_line(f"{record.method} {record.url}")


def _text_of(payload: Payload | None) -> str:
    if not payload:
        return ""
    return " ".join([*(value for _, value in payload.headers), as_text(readable(payload.body))])


def _all_sent(entries: Sequence[Entry]) -> str:
    requests = _exchanges(entries)
    return " ".join(f"{record.url} {_text_of(content.request)}" for record, content in requests)


def _with_numbered_masks(entries: Sequence[Entry]) -> list[Entry]:
    """Renames each mask after its variable or its order, so it does not depend on the secret."""
    masks = [mask for _, content in entries for mask in content.masks]
    real = {mask.token for mask in masks}
    # Text that only looks like a mask is sent again as it is.
    names: dict[str, str] = {
        token: token for token in TOKEN.findall(_all_sent(entries)) if token not in real
    }
    for mask in masks:
        if mask.variable:
            digest = hashlib.sha256(mask.variable.encode(errors="replace")).hexdigest()
            names[mask.token] = f"__masked_{digest[:10]}__"

    def new_name(found: re.Match[str]) -> str:
        token = found[0]
        if not TOKEN.fullmatch(token):  # A summary ends in the middle of it.
            return "__masked_0000000000_"[: len(token)]
        return names.setdefault(token, f"__masked_{len(names) + 1:010}__")

    def text(value: str) -> str:
        return _MASK_OR_ITS_START.sub(new_name, value)

    def data(value: bytes) -> bytes:
        return TOKEN.sub(new_name, value.decode("latin-1")).encode("latin-1")

    def payload(side: Payload | None) -> Payload | None:
        if not side:
            return None
        headers = [(name, text(value)) for name, value in side.headers]
        return replace(side, headers=headers, body=rewritten(side.body, data))

    renamed = []
    for record, content in entries:
        content = replace(
            content,
            request=payload(content.request),
            response=payload(content.response),
            masks=[mask._replace(token=text(mask.token)) for mask in content.masks],
        )
        for field in _TEXT_FIELDS:
            if value := getattr(record, field):
                record = record._replace(**{field: text(value)})  # type: ignore[arg-type]
        renamed.append(Entry(record._replace(arguments_hash=None), content))
    return renamed


def _without_unneeded_headers(entries: Sequence[Entry]) -> list[Entry]:
    """Leaves out the headers that only describe the machine, the moment or the connection."""
    bodies = [
        f"{record.url} {as_text(side.body)}"
        for record, content in entries
        for side in (content.request, content.response)
        if side
    ]

    def is_needed_in_request(name: str, value: str) -> bool:
        if is_compared_header(name) or is_secret_header(name) or TOKEN.search(value):
            return True
        if "session" in name or "websocket" in name:
            return True
        # The header shows that the program made this id up, so it may differ in a replay.
        return name.endswith("id") and any(value in body for body in bodies)

    def is_needed_in_response(name: str, record: Record) -> bool:
        if record.method == "HEAD" or "websocket" in name or record.status == 101:
            return name != "date"
        return name != "date" and volatile_header(name) not in ("timing", "transport detail")

    trimmed = []
    for record, content in entries:
        request = content.request
        response = content.response
        headers: Headers
        if request and record.kind == "run":
            request = replace(request, headers=[])
        # A coding agent is known by its headers.
        elif request and record.method and not program_of(request.headers):
            headers = [
                one for one in request.headers if is_needed_in_request(one[0].lower(), one[1])
            ]
            request = replace(request, headers=headers)
        if response and record.method:
            headers = [
                one for one in response.headers if is_needed_in_response(one[0].lower(), record)
            ]
            response = replace(response, headers=headers)
        trimmed.append(Entry(record, replace(content, request=request, response=response)))
    return trimmed


def _with_earlier_answers(entries: Sequence[Entry], earlier: Sequence[Entry]) -> list[Entry]:
    """Keeps each earlier answer from which the new one differs only in its id and its time."""
    sent_words = set(_WORD.findall(_all_sent(entries)))
    answers: dict[str, list[Payload]] = {}
    for entry in _exchanges(earlier):
        if entry.content.response:
            answers.setdefault(_exchange_key(entry), []).append(entry.content.response)
    kept = []
    for entry in entries:
        record, content = entry
        alike = answers.get(_exchange_key(entry))
        if alike:
            answer = alike.pop(0)
            new_words = set(_WORD.findall(_text_of(content.response)))
            new_words -= set(_WORD.findall(_text_of(answer)))
            if new_words.isdisjoint(sent_words):  # Or else a later request names the new id.
                content = replace(content, response=answer)
        kept.append(Entry(record, content))
    return kept


def _exchange_key(entry: Entry) -> str:
    """An exchange as text, without the id and the time of its answer."""
    record, content = entry
    response = content.response or Payload()
    headers = [
        (name, value)
        for name, value in response.headers
        if volatile_header(name.lower()) not in ("id", "rate limit")
    ]
    body = response.body
    if record.kind == "model":
        body = _NEW_IN_EACH_ANSWER.sub(b"", body)
    return repr((record.method, record.url, content.request, record.status, headers, body))


def _traffic(entries: Sequence[Entry]) -> list[tuple[str, str]]:
    """The exchanges, in an order that parallel requests do not change."""
    found = [
        (
            repr((record.method, record.url, content.request, list(content.masks))),
            repr((record.status, record.outcome, content.response)),
        )
        for record, content in _exchanges(entries)
    ]
    return sorted(found, key=lambda exchange: exchange[0])


def _with_times_in_order(entries: Sequence[Entry]) -> list[Entry]:
    """Puts all moments a millisecond apart. A replay needs only their order."""

    def events_of(entry: Entry) -> list[int]:
        record, content = entry
        if record.kind == "model":  # No other request waits for its events.
            return []
        return [record.started_us + ms * MILLISECOND for ms in content.event_times_ms]

    moments = set()
    # A replay waits this long for the program to hang up again.
    waits = {}
    for entry in entries:
        record = entry.record
        moments.update([record.started_us, end_of(record), *events_of(entry)])
        if record.outcome == "cancelled":
            waits[end_of(record)] = ceil((record.duration_us or 0) / SECOND) * SECOND
    times = {}
    time = _START_US
    for moment in sorted(moments):
        time += waits.get(moment, 0)
        times[moment] = time
        time += MILLISECOND

    timed = []
    for entry in entries:
        record, content = entry
        start = times[record.started_us]
        end = times[end_of(record)]
        events = [(times[moment] - start) // MILLISECOND for moment in events_of(entry)]
        record = record._replace(
            started_us=start, duration_us=end - start, recorded_us=end, first_token_us=None
        )
        timed.append(Entry(record, replace(content, event_times_ms=events, phase_ends_us=[])))
    return timed


def _with_numbered_ids(entries: Sequence[Entry]) -> list[Entry]:
    """Derives the ids from the test's name and its first request, so that imports do not clash."""
    root = next(entry for entry in entries if entry.record.kind == "run")
    first = [(record.url, content.request) for record, content in _exchanges(entries)[:1]]
    trace_id = _hash(repr((root.content.request, first)))[:32]
    ids = {
        record.id: "a" + _hash(f"{trace_id} {number}")[:15]
        for number, (record, _) in enumerate(entries)
        if record is not root.record
    }
    ids[root.record.id] = "a" + _hash(trace_id)[:15]
    numbered = []
    for seq, (record, content) in enumerate(entries, 1):
        links = {field: ids.get(getattr(record, field)) for field in _ID_FIELDS}
        if record.parent_id and not links["parent_id"]:
            links["parent_id"] = ids[root.record.id]
        record = record._replace(seq=seq, trace_id=trace_id, **links)  # type: ignore[arg-type]
        numbered.append(Entry(record, content))
    return numbered


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _as_export(entries: Sequence[Entry]) -> str:
    splitter = RequestSplitter()
    chained = []
    link = _FIRST_HASH
    for seq, entry in enumerate(entries, 1):
        record, content = restored(entry, splitter)
        digest = content_digest(Entry(record, content), _SALT)
        link = next_hash(link, leaf(record, digest))
        chained.append(ChainedRecord(seq, link, record, digest, _SALT, content))
    starts = [record.started_us for record, _ in entries]
    manifest = Manifest(
        version=__version__,
        exported_at=rfc3339(_START_US),
        filter=None,
        content=True,
        records=len(entries),
        time_range={"from": rfc3339(min(starts)), "to": rfc3339(max(starts))},
        models=sorted({record.model for record, _ in entries if record.model}),
        chain=Position(
            first_seq=1,
            last_seq=len(entries),
            previous_hash=_FIRST_HASH.hex(),
            last_hash=link.hex(),
        ),
    )
    text = io.StringIO()
    write_jsonl(text, manifest, chained)
    return text.getvalue()
