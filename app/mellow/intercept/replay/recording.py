"""The exchanges of a trace, each of which answers one request."""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from mellow.addresses import target_of
from mellow.inference.tool_steps import end_of
from mellow.intercept.replay.credentials import issued_credentials, masked_lines
from mellow.intercept.replay.gateway import GatewayRoutes
from mellow.intercept.replay.likeness import likeness
from mellow.intercept.replay.secrets import Secrets, Sent
from mellow.masking.masker import TOKEN
from mellow.masking.names import is_secret_header
from mellow.records import Entry, Mask, Payload, Record, header
from mellow.text import as_text

_USUAL_VARIABLES = {
    "authorization": "OPENAI_API_KEY",
    "api-key": "AZURE_OPENAI_API_KEY",
    "x-api-key": "ANTHROPIC_API_KEY",
    "x-goog-api-key": "GEMINI_API_KEY",
}
_NO_KEY = "not-needed"
_BLOCK = 256
_MASK_IN_A_KEY = re.compile(rf'{TOKEN.pattern}(?:[^"\\]++|\\.)*+": ')


def likeness_of(entry: Entry, *, sort_keys: bool = True) -> list[str]:
    request = entry.content.request or Payload()
    return likeness(entry.record.method or "", entry.record.url or "", request, sort_keys=sort_keys)


class Take:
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
            Take(entry, is_past_the_cut=cut_us is not None and entry.record.started_us >= cut_us)
            for entry in entries
        ]
        self.issued = issued_credentials([(take.entry, take.masked) for take in self.takes])
        self._before_the_cut = [t for t in self.takes if end_of(t.entry.record) <= (cut_us or 0)]
        self._by_size: defaultdict[int, list[Take]] = defaultdict(list)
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
        self, method: str, url: str, request: Payload, secrets: Secrets, *, used: bool = False
    ) -> Iterator[tuple[Take, list[Sent]]]:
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

        def standing(take: Take) -> tuple[bool, ...]:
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
