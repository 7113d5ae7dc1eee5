"""A recording: the exchanges of a trace, read from the log or from an export."""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from mellow.analysis.traces.recent import find_trace
from mellow.base.addresses import target_of
from mellow.base.errors import UsageError
from mellow.base.home import Home, typed_path
from mellow.base.records import Content, Entry, Mask, Payload, Record, header
from mellow.base.text import as_text
from mellow.capture.linking.tool_steps import end_of
from mellow.capture.masking.masker import TOKEN
from mellow.capture.masking.names import is_secret_header
from mellow.formats.jsonl_reader import ExportFile, Fault
from mellow.ingest.run.offline.credentials import issued_credentials, masked_lines
from mellow.ingest.run.offline.request_key import likeness
from mellow.ingest.run.offline.secrets import ReplaySecrets, SentValue
from mellow.store.chain import ChainedRecord
from mellow.store.opening import open_for_reading
from mellow.store.read.traces import records_in_trace

_ROUTE = re.compile(r"(?:/p/(?P<provider>[^/?]*))?(?:/v1(?=/))?(?P<path>[^?]*)(?P<query>.*)", re.S)

_USUAL_VARIABLES = {
    "authorization": "OPENAI_API_KEY",
    "api-key": "AZURE_OPENAI_API_KEY",
    "x-api-key": "ANTHROPIC_API_KEY",
    "x-goog-api-key": "GEMINI_API_KEY",
}
_NO_KEY = "not-needed"
_BLOCK = 256
_MASK_IN_A_KEY = re.compile(rf'{TOKEN.pattern}(?:[^"\\]++|\\.)*+": ')


class GatewayRoutes:
    """The gateway need not run, nor have the port that it had."""

    def __init__(self, records: Iterable[Record], *, has_a_run: bool) -> None:
        # An import loses its source. There, only the gateway's calls have a provider and no run.
        sources = ("gateway",) if has_a_run else ("gateway", "import")
        self._addresses = {
            (record.provider, record.url.partition("?")[0]): None
            for record in records
            if record.source in sources and record.provider and record.url
        }

    def __bool__(self) -> bool:
        return bool(self._addresses)

    def urls_for(self, url: str) -> list[str]:
        """The URL itself, and then each recorded one to which the gateway may have sent it."""
        if not self or not (asked := _ROUTE.match(target_of(url))):
            return [url]
        return [url] + [
            address + asked["query"]
            for provider, address in self._addresses
            if asked["provider"] in (None, provider) and address.endswith(asked["path"])
        ]


def likeness_of(entry: Entry, *, sort_keys: bool = True) -> list[str]:
    request = entry.content.request or Payload()
    return likeness(entry.record.method or "", entry.record.url or "", request, sort_keys=sort_keys)


class RecordedExchange:
    """One recorded exchange, and what a request must be like to get its answer."""

    def __init__(self, entry: Entry, *, is_past_the_cut: bool) -> None:
        self.entry = entry
        self.is_past_the_cut = is_past_the_cut
        self.used = asyncio.Event()
        lines = likeness_of(entry)
        # A mask does not sort where its secret does.
        self.sorts_keys = not any(map(_MASK_IN_A_KEY.search, lines))
        if not self.sorts_keys:
            lines = likeness_of(entry, sort_keys=False)
        self.size = len(lines)
        self.masked = masked_lines(lines, entry)
        self.masked_numbers = frozenset(line.number for line in self.masked)
        self.digest = _digest(lines, self.masked_numbers)

    @property
    def is_used(self) -> bool:
        return self.used.is_set()


class Recording:
    def __init__(
        self,
        entries: Sequence[Entry],
        root_id: str | None,
        cut_us: int | None,
        *,
        is_file: bool,
        is_own: bool,
    ) -> None:
        """`entries` are in order of start. Those from `cut_us` on are made again, for real.

        `is_own` says that this home recorded them, and so has the key of their masks.
        """
        self.root_id = root_id
        self.may_go_live = cut_us is not None
        self.is_own = is_own
        self.routes = GatewayRoutes((e.record for e in entries), has_a_run=root_id is not None)
        self._is_file = is_file
        self.takes = [
            RecordedExchange(
                entry, is_past_the_cut=cut_us is not None and entry.record.started_us >= cut_us
            )
            for entry in entries
        ]
        self.issued = issued_credentials([(take.entry, take.masked) for take in self.takes])
        self._before_the_cut = [t for t in self.takes if end_of(t.entry.record) <= (cut_us or 0)]
        self._by_size: defaultdict[int, list[RecordedExchange]] = defaultdict(list)
        for take in self.takes:
            self._by_size[take.size].append(take)

    def name(self, record: Record) -> str:
        """A file's numbers mean other records in this log."""
        return f"#{record.seq} of the file" if self._is_file else f"#{record.seq}"

    @property
    def unused(self) -> list[Record]:
        return [t.entry.record for t in self.takes if not t.is_used and not t.is_past_the_cut]

    @property
    def has_reached_the_cut(self) -> bool:
        """A request that was still under way at the cut may yet come."""
        return self.may_go_live and all(take.is_used for take in self._before_the_cut)

    def matches(
        self, method: str, url: str, request: Payload, secrets: ReplaySecrets, *, used: bool = False
    ) -> Iterator[tuple[RecordedExchange, list[SentValue]]]:
        """The exchanges whose request this is, in order, each with the values behind its masks."""

        @cache
        def lines(sort_keys: bool) -> list[str]:
            return likeness(method, url, request, sort_keys=sort_keys)

        @cache
        def digest(sort_keys: bool, left_out: frozenset[int]) -> bytes:
            return _digest(lines(sort_keys), left_out)

        for take in self._by_size[len(lines(True))]:
            if take.is_used != used or take.digest != digest(take.sorts_keys, take.masked_numbers):
                continue
            if (found := secrets.match(take.masked, lines(take.sorts_keys))) is not None:
                yield take, found

    def texts_so_far(self) -> Iterator[str]:
        for record, content in (take.entry for take in reversed(self.takes) if take.is_used):
            yield record.url or ""
            for payload in filter(None, (content.request, content.response)):
                yield " ".join(value for _, value in payload.headers)
                yield as_text(payload.body).replace("\\n", " ")

    def variable_of(self, token: str) -> str | None:
        masks = (mask for take in self.takes for mask in take.entry.content.masks)
        return next((m.variable for m in masks if m.token == token and _is_a_key(m)), None)

    def nearest(self, method: str, url: str, masked: Payload) -> Entry:
        asked = _as_text(likeness(method, url, masked))
        path = target_of(url).partition("?")[0]

        def standing(take: RecordedExchange) -> tuple[bool, ...]:
            record = take.entry.record
            has_path = target_of(record.url or "").partition("?")[0] == path
            return has_path, not take.is_used, record.method == method

        best = max(map(standing, self.takes))
        candidates = [take.entry for take in self.takes if standing(take) == best]
        return min(candidates, key=lambda entry: _distance(_as_text(likeness_of(entry)), asked))

    def differs_only_in_masks(self, entry: Entry, method: str, url: str, masked: Payload) -> bool:
        return _as_text(likeness_of(entry)) == _as_text(likeness(method, url, masked))

    def stand_in_keys(self) -> dict[str, str]:
        """SDKs refuse to start without a key, though none is spent. Never for a live step."""
        if self.may_go_live:
            return {}
        keys: dict[str, str] = {}
        for record, content in (take.entry for take in self.takes):
            named = {m.variable: m.token for m in content.masks if m.variable and _is_a_key(m)}
            keys |= named
            if record.kind == "model" and content.request and not named:
                sent = (name for name in _USUAL_VARIABLES if header(content.request.headers, name))
                keys = {_USUAL_VARIABLES[name]: _NO_KEY for name in sent} | keys
        return keys


def _is_a_key(mask: Mask) -> bool:
    """A file could name any variable, such as one that loads code."""
    name = mask.variable or ""
    return name.isidentifier() and is_secret_header(name) and bool(TOKEN.fullmatch(mask.token))


def _digest(lines: Sequence[str], left_out: Collection[int]) -> bytes:
    kept = (line for number, line in enumerate(lines) if number not in left_out)
    return hashlib.sha256("\n".join(kept).encode()).digest()


def _as_text(lines: Sequence[str]) -> str:
    return TOKEN.sub("", "\n".join(lines))


def _distance(one: str, other: str) -> int:
    """How much lies between the first difference and the last."""
    shared = _shared_start(one, other)
    shared += _shared_start(one[shared:][::-1], other[shared:][::-1])
    return len(one) + len(other) - 2 * shared


def _shared_start(one: str, other: str) -> int:
    at, end = 0, min(len(one), len(other))
    for step in (_BLOCK, 1):
        while at + step <= end and one[at : at + step] == other[at : at + step]:
            at += step
    return at


async def load_recording(home: Home, source: str, live_from: str | None) -> Recording:
    """`source` names a trace or a file, and `live_from` one of its steps."""
    is_file = any(mark in source for mark in "./") or typed_path(source).is_file()
    entries = _from_file(typed_path(source)) if is_file else await _from_log(home, source)
    entries.sort(key=lambda entry: entry.record.started_us)
    records = [entry.record for entry in entries]
    cut_us = None if live_from is None else _start_of(live_from, records)
    exchanges = [entry for entry in entries if _is_an_exchange(entry.record)]
    if not exchanges:
        raise UsageError(f"{source} holds no request to answer from. Record with `mellow run`.")
    for record, _ in exchanges:
        if record.withheld and (cut_us is None or record.started_us < cut_us):
            raise UsageError(
                f"The content of #{record.seq} was withheld, so it cannot be replayed. Record with "
                'log.content = "full", and export without --no-content.'
            )
    root_id = next((record.id for record in records if record.kind == "run"), None)
    first = exchanges[0].record
    is_own = first.source != "import" and (not is_file or await _was_recorded_in(home, first))
    return Recording(exchanges, root_id, cut_us, is_file=is_file, is_own=is_own)


async def _was_recorded_in(home: Home, record: Record) -> bool:
    if not home.log_file.exists():
        return False
    async with open_for_reading(home) as log:
        try:
            return (await log.find(record.id)).source != "import"
        except UsageError:
            return False


def _is_an_exchange(record: Record) -> bool:
    """The program never got what an earlier replay refused, or what a breakpoint kept aside."""
    if record.replay_of and record.replay_of == record.parent_id:
        return False
    has_url = (record.url or "").lower().startswith(("http://", "https://"))
    return has_url and record.method is not None and record.outcome != "denied"


async def _from_log(home: Home, reference: str) -> list[Entry]:
    async with open_for_reading(home) as log:
        records = await records_in_trace(log, await find_trace(log, reference), 0)
        return [await log.entry(one) if one.method else Entry(one, Content()) for one in records]


def _from_file(path: Path) -> list[Entry]:
    with ExportFile.open(path, lambda *_: None) as file:
        try:
            found = [item for _, item in file.checked() if isinstance(item, ChainedRecord)]
        except Fault as fault:
            raise UsageError(f"{path} does not verify. {fault} Export it again.") from None
    traces = {item.record.trace_id for item in found if item.record.method} - {None}
    if len(traces) > 1:
        raise UsageError(
            f"{path} holds {len(traces):,} traces. Export one: mellow export trace:ID -o FILE."
        )
    return [_entry(item) for item in found if not traces or item.record.trace_id in traces]


def _entry(item: ChainedRecord) -> Entry:
    if item.content is None:
        return Entry(item.record, Content()).without_content()
    return Entry(item.record, item.content)


def _start_of(reference: str, records: Sequence[Record]) -> int:
    wanted = reference.strip().lower().removeprefix("#")
    found = [
        one for one in records if wanted and (one.id.startswith(wanted) or wanted == f"{one.seq}")
    ]
    if wanted == "last":
        found = list(filter(_is_an_exchange, records))[-1:]
    if len(found) != 1:
        problem = "Several steps' ids start with" if found else "This recording has no step"
        raise UsageError(f"{problem} {reference!r}. `mellow log trace:ID` lists the steps.")
    # A tool's first request can start a moment before its inferred step does.
    return min(one.started_us for one in records if found[0].id in (one.id, one.parent_id))
