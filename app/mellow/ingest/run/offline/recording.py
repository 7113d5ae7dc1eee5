"""A recording: the exchanges of a trace, and which of them answers a request."""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache, cached_property
from itertools import compress, count
from typing import NamedTuple

from mellow.base.addresses import origin_of, path_of, target_of
from mellow.base.ignore_rules import IgnoreRules
from mellow.base.records import Entry, Payload, Record
from mellow.base.text import as_text, common_prefix_length
from mellow.capture.linking import chat_dialect, end_of
from mellow.capture.masking import TOKEN
from mellow.capture.programs import is_telemetry, program_of
from mellow.dialects.aws_events import readable
from mellow.ingest.run.offline.credentials import (
    MaskedLine,
    is_key_variable,
    known_credentials,
    masked_lines,
    stand_ins_for,
)
from mellow.ingest.run.offline.ids import IdLine, IdPairs, looks_random, split_at_ids, words_in
from mellow.ingest.run.offline.request_key import RequestKeys, is_model_line
from mellow.ingest.run.offline.secrets import ReplaySecrets, SentValue
from mellow.ingest.run.offline.sessions import session_tokens
from mellow.ingest.run.offline.shared_requests import parts_of_request

_ROUTE = re.compile(r"(?:/p/(?P<provider>[^/?]*))?(?:/v1(?=/))?(?P<path>[^?]*)(?P<query>.*)", re.S)

_MASK_IN_A_KEY = re.compile(rf'{TOKEN.pattern}(?:[^"\\]++|\\.)*+": ')


class _RecordedKey(NamedTuple):
    """A recorded request, read for comparison."""

    lines: list[str]
    is_sorted: bool
    own_ids: dict[str, str]


class _LineCache:
    """What is known about the lines of keys. A line of a history is read once for all requests."""

    def __init__(self) -> None:
        self.distinct: dict[str, str] = {}
        self.has_mask_in_a_key = cache(lambda line: bool(_MASK_IN_A_KEY.search(line)))
        self.has_mask = cache(lambda line: bool(TOKEN.search(line)))
        self._digest_of = cache(lambda line: hashlib.sha256(line.encode()).digest()[:16])

    def shared(self, lines: list[str]) -> list[str]:
        """The same lines, with one copy in memory of each that was seen before."""
        return list(map(self.distinct.setdefault, lines, lines))

    def digest(self, lines: Sequence[str], left_out: Collection[int]) -> bytes:
        """A hash of the lines, without those whose numbers are in `left_out`."""
        digests = list(map(self._digest_of, lines))
        for number in left_out:
            digests[number] = b""
        return hashlib.sha256(b"".join(digests)).digest()


class RecordedExchange:
    """One recorded exchange, and what a request must be like to get its answer."""

    def __init__(
        self,
        entry: Entry,
        key: _RecordedKey,
        id_lines: Sequence[IdLine],
        masked: Sequence[MaskedLine],
        lines: _LineCache,
        *,
        is_live_step: bool,
        is_optional: bool,
    ) -> None:
        self.entry = entry
        self.is_live_step = is_live_step
        self.is_optional = is_optional
        """Whether it is telemetry, or to an ignored host, so that nothing waits for it."""
        self.used = asyncio.Event()
        self.sorts_keys = key.is_sorted
        self.own_ids = key.own_ids
        self.size = len(key.lines)
        self.masked = masked
        self.id_lines = id_lines
        self.open_lines = frozenset(
            [*(line.number for line in self.masked), *(line.number for line in id_lines)]
        )
        """The numbers of the lines that are matched one by one, and are not in the digest."""
        self.digest = lines.digest(key.lines, self.open_lines)

    @property
    def is_used(self) -> bool:
        return self.used.is_set()

    @property
    def is_chat(self) -> bool:
        record = self.entry.record
        return chat_dialect(record) is not None or record.role == "background"


class Match(NamedTuple):
    """A recorded exchange that fits a request, and what the request shows."""

    exchange: RecordedExchange
    values: list[SentValue]
    """What the request has in the place of the exchange's masks."""
    id_pairs: dict[str, str]
    """For each made-up id that is new in this request, the one that the program sent."""
    bookkeeping_pairs: list[tuple[str, str]]
    """The same for the ids in parts that are not compared, such as a session's header."""


class Recording:
    """The exchanges that a replay answers from, and which of them have been used."""

    def __init__(
        self,
        entries: Sequence[Entry],
        root_id: str | None,
        live_from_us: int | None,
        *,
        is_file: bool,
        has_mask_key: bool,
        ignore: IgnoreRules | None = None,
    ) -> None:
        """`entries` are in order of start. Those from `live_from_us` on are made again, for real.

        `has_mask_key` says that this home recorded them, and so has the key of their masks.
        """
        self.root_id = root_id
        self.may_go_live = live_from_us is not None
        self.is_trial = False
        """Whether only model calls go live, and the rest keep coming from the recording."""
        self.has_mask_key = has_mask_key
        self.routes = GatewayRoutes((e.record for e in entries), has_run=root_id is not None)
        self._is_file = is_file
        credentials = known_credentials(entries)
        self.keys = RequestKeys(ignore, entries)
        self._entries = entries
        self._lines = _LineCache()
        keys = [self._key_of(entry) for entry in entries]
        self.made_up_ids = self._find_made_up_ids(keys, self._lines.distinct)
        self.ids = self._new_id_pairs()
        split = cache(lambda line: split_at_ids(line, self.made_up_ids))
        has_ids = cache(lambda line: bool(self.made_up_ids and split(line)[1]))
        id_line = cache(lambda number, line: IdLine(number, *split(line)))

        def id_lines_of(key: _RecordedKey) -> list[IdLine]:
            return [id_line(n, key.lines[n]) for n in _numbers_where(has_ids, key.lines)]

        exchanges = []
        for entry, key in zip(entries, keys, strict=True):
            id_lines = id_lines_of(key)
            if any(line.texts[-1].startswith('": ') for line in id_lines):
                # A key that is an id does not sort where its counterpart does.
                key = self._key_of(entry, is_sorted=False)
                id_lines = id_lines_of(key)
            with_masks = _numbers_where(self._lines.has_mask, key.lines)
            record = entry.record
            exchanges.append(
                RecordedExchange(
                    entry,
                    key,
                    id_lines,
                    masked_lines(key.lines, with_masks, entry, credentials),
                    self._lines,
                    is_live_step=live_from_us is not None and record.started_us >= live_from_us,
                    is_optional=record.kind != "model"
                    and self.is_ignored(record.method or "", record.url or ""),
                )
            )
        self.session_tokens = session_tokens(
            [(exchange.entry, exchange.masked) for exchange in exchanges]
        )
        self._set_exchanges(exchanges, live_from_us or 0)

    def _key_of(self, entry: Entry, *, is_sorted: bool = True) -> _RecordedKey:
        record, content = entry
        request = self.keys.read(
            record.method or "", record.url or "", content.request or Payload()
        )
        lines = self.keys.key(request, sort_keys=is_sorted)
        # A mask does not sort where its secret does.
        if is_sorted and any(map(self._lines.has_mask_in_a_key, lines)):
            is_sorted = False
            lines = self.keys.key(request, sort_keys=False)
        return _RecordedKey(self._lines.shared(lines), is_sorted, request.own_ids)

    def _find_made_up_ids(self, keys: Sequence[_RecordedKey], lines: Collection[str]) -> set[str]:
        """The ids that may differ in a replay. `lines` are those of all the keys."""
        found = {one for key in keys for one in key.own_ids.values()}
        programs = [program_of((one.content.request or Payload()).headers) for one in self._entries]
        for pattern in {pattern for program in programs if program for pattern in program.ids}:
            found.update(one for line in lines for one in re.findall(pattern, line))
        if self.keys.rules.ids:
            values = (line for line in lines if not is_model_line(line))
            words = {word[0] for line in values for word in words_in(line)}
            found.update(filter(looks_random, words))
        if found:
            found -= self.issued_ids
        return found

    @cached_property
    def issued_ids(self) -> set[str]:
        """The ids that came from a server before the program sent them, such as an order's."""
        issued: set[str] = set()
        sent: set[str] = set()
        scanned: set[bytes] = set()
        for entry in self._entries:
            record, content = entry
            new = set(parts_of_request(entry)) - scanned
            scanned |= new
            headers = (content.request or Payload()).headers
            for text in (f"{record.url} {headers}", *map(as_text, new)):
                sent.update(word[0] for word in words_in(text))
            response = content.response or Payload()
            words = words_in(f"{response.headers} {as_text(response.body)}")
            issued.update(filter(looks_random, {word[0] for word in words} - sent))
        return issued

    def _new_id_pairs(self) -> IdPairs:
        return IdPairs(self.issued_ids if self.made_up_ids else set())

    def is_ignored(self, method: str, url: str) -> bool:
        """Whether a request is telemetry or goes to an ignored host, and so never fails a run."""
        origin = origin_of(url)
        return self.keys.rules.has_host(origin.host, origin.port) or is_telemetry(method, url)

    def for_trial(self, live_from_us: int, answers: Mapping[str, Entry]) -> "Recording":
        """An unused copy, whose model calls are live from that moment on.

        `answers` stand in for the exchanges with their ids, and have the same requests.
        """
        trial = copy(self)
        trial.is_trial = True
        trial.may_go_live = True
        trial.ids = self._new_id_pairs()
        exchanges = [copy(exchange) for exchange in self.exchanges]
        for exchange in exchanges:
            record = exchange.entry.record
            exchange.entry = answers.get(record.id, exchange.entry)
            exchange.is_live_step = exchange.is_chat and record.started_us >= live_from_us
            exchange.used = asyncio.Event()
        trial._set_exchanges(exchanges, live_from_us)
        return trial

    def _set_exchanges(self, exchanges: list[RecordedExchange], live_from_us: int) -> None:
        self.exchanges = exchanges
        self._before_live_step = [
            exchange
            for exchange in exchanges
            if end_of(exchange.entry.record) <= live_from_us
            and (exchange.is_chat or not self.is_trial)
            and not exchange.is_optional
        ]
        self._by_size: defaultdict[int, list[RecordedExchange]] = defaultdict(list)
        for exchange in self.exchanges:
            self._by_size[exchange.size].append(exchange)

    def name(self, record: Record) -> str:
        """How to refer to a record in a message. A file's numbers are not this log's."""
        if self._is_file:
            return f"{record.reference} of the file"
        return record.reference

    @property
    def unused(self) -> list[Record]:
        """The records that were to be replayed, and that the program has not asked for."""
        return [
            exchange.entry.record
            for exchange in self.exchanges
            if not (exchange.is_used or exchange.is_live_step or exchange.is_optional)
        ]

    @property
    def has_reached_live_step(self) -> bool:
        """Whether `--from` was given, and every exchange that ended before it has been used.

        One that was still under way at that step may yet come.
        """
        return self.may_go_live and all(exchange.is_used for exchange in self._before_live_step)

    def matches(
        self, method: str, url: str, request: Payload, secrets: ReplaySecrets, *, used: bool = False
    ) -> Iterator[Match]:
        """The exchanges whose request this is, in order. One with the very same bytes is first."""
        asked = self.keys.read(method, url, request)

        @cache
        def lines(sort_keys: bool) -> list[str]:
            return self.keys.key(asked, sort_keys=sort_keys)

        @cache
        def digest(sort_keys: bool, left_out: frozenset[int]) -> bytes:
            return self._lines.digest(lines(sort_keys), left_out)

        def is_different(exchange: RecordedExchange) -> bool:
            record, content = exchange.entry
            return record.url != url or (content.request or Payload()).body != request.body

        candidates = [one for one in self._by_size[len(lines(True))] if one.is_used == used]
        if len(candidates) > 1 and self.keys.rules != IgnoreRules():
            candidates.sort(key=is_different)
        for exchange in candidates:
            if exchange.digest != digest(exchange.sorts_keys, exchange.open_lines):
                continue
            with_ids = self.ids.match(exchange.id_lines, lines(exchange.sorts_keys))
            if with_ids is None:
                continue
            lines_with_recorded_ids, id_pairs = with_ids
            values = secrets.match(exchange.masked, lines_with_recorded_ids)
            if values is not None:
                bookkeeping = [
                    (old, asked.own_ids[place])
                    for place, old in exchange.own_ids.items()
                    if place in asked.own_ids and old in self.made_up_ids
                ]
                yield Match(exchange, values, id_pairs, bookkeeping)

    def texts_so_far(self) -> Iterator[str]:
        """The URLs, headers and bodies of the used exchanges, newest first."""
        seen: set[bytes] = set()
        for entry in (exchange.entry for exchange in reversed(self.exchanges) if exchange.is_used):
            record, content = entry
            yield record.url or ""
            for payload in filter(None, (content.request, content.response)):
                yield " ".join(value for _, value in payload.headers)
            for body in (*parts_of_request(entry), (content.response or Payload()).body):
                if body not in seen:
                    seen.add(body)
                    yield as_text(readable(body)).replace("\\n", " ")

    def variable_of(self, token: str) -> str | None:
        """The environment variable that held the key behind a mask, if that was recorded."""
        for exchange in self.exchanges:
            for mask in exchange.entry.content.masks:
                if mask.token == token and is_key_variable(mask):
                    return mask.variable
        return None

    @property
    def has_model_calls_left(self) -> bool:
        """Whether a model call that is to be answered from the recording has not been made yet."""
        return any(
            exchange.entry.record.kind == "model"
            and not (exchange.is_used or exchange.is_live_step)
            for exchange in self.exchanges
        )

    def nearest(self, method: str, url: str, masked: Payload) -> Entry:
        """The recorded request that is most like this one: first by its path, last by its text."""
        asked = self._as_text(method, url, masked)
        path = path_of(url)

        def rank(exchange: RecordedExchange) -> tuple[bool, ...]:
            record = exchange.entry.record
            has_path = path_of(record.url or "") == path
            return has_path, not exchange.is_used, record.method == method

        best = max(map(rank, self.exchanges))
        candidates = [exchange.entry for exchange in self.exchanges if rank(exchange) == best]
        as_asked = cache(self._as_asked)
        return min(
            candidates, key=lambda entry: _distance(self._recorded_text(entry, as_asked), asked)
        )

    def differs_only_in_masks(self, entry: Entry, method: str, url: str, masked: Payload) -> bool:
        """Whether a request is the recorded one, apart from the values behind its masks."""
        return self._recorded_text(entry, self._as_asked) == self._as_text(method, url, masked)

    def _recorded_text(self, entry: Entry, as_asked: Callable[[str], str]) -> str:
        record, content = entry
        request = content.request or Payload()
        lines = self.keys.key(self.keys.read(record.method or "", record.url or "", request))
        return "\n".join(map(as_asked, lines))

    def _as_asked(self, line: str) -> str:
        """A recorded line without its masks, and with the ids that the program has now."""
        return self.ids.renamed(TOKEN.sub("", line))

    def _as_text(self, method: str, url: str, request: Payload) -> str:
        """A request's key as one text, without its masks."""
        return TOKEN.sub("", "\n".join(self.keys.key(self.keys.read(method, url, request))))

    def stand_in_keys(self) -> dict[str, str]:
        """Environment variables with dummy API keys, since SDKs refuse to start without one.

        There are none if the replay goes live at a step, where a real key is needed.
        """
        if self.may_go_live and not self.is_trial:
            return {}
        return stand_ins_for(
            (record.kind, (content.request or Payload()).headers, content.masks)
            for record, content in (exchange.entry for exchange in self.exchanges)
        )


class GatewayRoutes:
    """Maps a URL of the gateway to the providers' URLs that the recording has.

    In a replay the gateway therefore need not run, nor have the port that it had.
    """

    def __init__(self, records: Iterable[Record], *, has_run: bool) -> None:
        # An import loses its source. There, only the gateway's calls have a provider and no run.
        sources = ("gateway",) if has_run else ("gateway", "import")
        self._addresses = {
            (record.provider, record.url.partition("?")[0]): None
            for record in records
            if record.source in sources and record.provider and record.url
        }

    def __bool__(self) -> bool:
        return bool(self._addresses)

    def urls_for(self, url: str) -> list[str]:
        """The URL itself, and then each recorded one to which the gateway may have sent it."""
        if not self._addresses:
            return [url]
        asked = _ROUTE.match(target_of(url))
        if not asked:
            return [url]
        return [url] + [
            address + asked["query"]
            for provider, address in self._addresses
            if asked["provider"] in (None, provider) and address.endswith(asked["path"])
        ]


def _numbers_where(test: Callable[[str], bool], lines: Sequence[str]) -> list[int]:
    return list(compress(count(), map(test, lines)))


def _distance(one: str, other: str) -> int:
    """How much lies between the first difference and the last."""
    shared = common_prefix_length(one, other)
    shared += common_prefix_length(one[shared:][::-1], other[shared:][::-1])
    return len(one) + len(other) - 2 * shared
