"""The masked copy of a request, cut at its messages so that a resent history is read once.

The cut is lossless: the slices joined are the body. Each slice remembers which one followed it
last time, so a known history is recognised by comparing bytes, without parsing or hashing it.
"""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

from mellow.base import jsontext
from mellow.base.records import Headers, Mask, Payload, Piece
from mellow.base.text import one_line
from mellow.capture.masking.escapes import holds
from mellow.capture.masking.masker import Masker
from mellow.dialects.dialect import Dialect
from mellow.dialects.registry import REPORTED_DIALECT

_WORTH_OWN_SLICE = 256
_MEMORY_LIMIT = 16 * 2**20
_SLICE_OVERHEAD = 400
_MOST_CUTS = 20_000  # Each costs microseconds, and the relay waits for them.


@dataclass(slots=True, eq=False)
class Slice:
    raw: bytes
    is_message: bool
    follower: "Slice | None" = None
    piece: Piece | None = None
    """The masked form, once it has been needed. It stays, so a resent message masks alike."""
    masks: Sequence[Mask] = ()


@dataclass(slots=True)
class SplitRequest:
    slices: list[Slice] = field(default_factory=list)
    model: str | None = None
    newest: Slice | None = None
    """The last message: what this request is asking."""
    history: range = range(0)
    """Which of the slices are the conversation's messages."""


class RequestSplitter:
    def __init__(self) -> None:
        self._known: dict[tuple[bytes, bool], Slice] = {}
        self._memory = 0

    def cut(self, body: bytes, dialect: Dialect | None) -> SplitRequest | None:
        """Splits a body at its messages. None if it is not a JSON object.

        A body in no known dialect is split like a chat, so that its history is still read once.
        """
        if self._memory > _MEMORY_LIMIT:
            self._known.clear()
            self._memory = 0
        try:
            return self._cut(body, dialect or REPORTED_DIALECT)
        except ValueError:
            return None

    def _cut(self, body: bytes, dialect: Dialect) -> SplitRequest | None:
        scanner, cut = jsontext.Scanner(body), SplitRequest()
        at = scanner.skip_space(len(codecs.BOM_UTF8) * body.startswith(codecs.BOM_UTF8))
        if not body.startswith(b"{", at):
            return None
        taken = 0
        for _ in range(_MOST_CUTS):
            if len(cut.slices) >= _MOST_CUTS or (member := scanner.next_child(at)) is None:
                break
            key, start = scanner.member(member)
            is_message = key in dialect.message_keys
            first = (
                scanner.next_child(start) if is_message and body.startswith(b"[", start) else None
            )
            if first is not None and body.startswith(b"{", first):
                cut.slices.append(self._slice(body[taken:first], is_message=False))
                first_index = len(cut.slices)
                taken = self._cut_messages(body, scanner, first, cut.slices)
                if key not in dialect.system_keys:
                    cut.newest = cut.slices[-1]
                    cut.history = range(first_index, len(cut.slices))
                at = scanner.skip_space(taken) + 1
                continue
            at = scanner.value_end(start)
            if key == "model":
                cut.model = jsontext.string(jsontext.loads(body[start:at])) or None
            elif is_message or at - start >= _WORTH_OWN_SLICE:
                # Any other value keeps its key, which may be what marks it as a secret.
                start = start if is_message else member
                cut.slices.append(self._slice(body[taken:start], is_message=False))
                cut.slices.append(self._slice(body[start:at], is_message))
                taken = at
                if is_message and key not in dialect.system_keys:
                    cut.newest = cut.slices[-1]
        cut.slices.append(self._slice(body[taken:], is_message=False))
        return cut

    def _cut_messages(
        self, body: bytes, scanner: jsontext.Scanner, at: int, slices: list[Slice]
    ) -> int:
        """Adds one slice for each message, with the comma before it. Returns where they end."""
        last = self._slice(body[at : scanner.value_end(at)], is_message=True)
        while True:
            slices.append(last)
            at += len(last.raw)
            if len(slices) >= _MOST_CUTS:
                return at
            if last.follower and body.startswith(last.follower.raw, at):
                last = last.follower
                continue
            if (start := scanner.next_child(at)) is None:
                return at
            message = self._slice(body[at : scanner.value_end(start)], is_message=True)
            # Only an object has a sure end: the number 1 would match the start of 12.
            last.follower = message if message.raw.endswith(b"}") else None
            last = message

    def _slice(self, raw: bytes, is_message: bool) -> Slice:
        fresh = Slice(raw, is_message)
        known = self._known.setdefault((raw, is_message), fresh)
        if known is fresh:
            self._memory += len(raw) + _SLICE_OVERHEAD
        return known


@dataclass(slots=True)
class RequestCopy:
    """What Mellow has read of a request's body."""

    body: bytes
    gap: str | None
    dialect: Dialect | None = None
    cut: SplitRequest | None = None
    model: str | None = None


@dataclass(slots=True)
class MaskedRequest:
    url: str
    payload: Payload
    model: str | None = None
    masks: Sequence[Mask] = ()
    pieces: Sequence[Piece] = ()
    newest: Piece | None = None


def mask_request(masker: Masker, url: str, headers: Headers, copy: RequestCopy) -> MaskedRequest:
    slices = copy.cut.slices if copy.cut else ()
    new = [index for index, part in enumerate(slices) if part.piece is None]
    generation = masker.known.generation
    masked = _mask(masker, url, headers, copy, new)
    if masker.known.generation == generation:
        return masked
    # A later part may have shown that something in an earlier one is a secret.
    return _mask(masker, url, headers, copy, new)


def _mask(
    masker: Masker, url: str, headers: Headers, copy: RequestCopy, new: Sequence[int]
) -> MaskedRequest:
    """`new` has the indexes of the slices that no earlier request held."""
    headers, masks = masker.headers(headers)
    url, url_masks = masker.url(url)
    masks += url_masks
    pieces: list[Piece] = []
    if cut := copy.cut:
        for index in new:
            part = cut.slices[index]
            by_model = partial(_is_made_up, copy.dialect, cut, index)
            data, part.masks = masker.data(part.raw, by_model=by_model)
            part.piece = Piece(data, part.is_message)
        pieces = [part.piece for part in cut.slices if part.piece]
        body_masks = [mask for part in cut.slices for mask in part.masks]
        body = b"".join([piece.data for piece in pieces]) if body_masks else copy.body
    else:
        body, body_masks = masker.data(copy.body)
    return MaskedRequest(
        url,
        Payload(headers, body, copy.gap),
        copy.model and one_line(masker.text(copy.model)),
        list(dict.fromkeys(masks + body_masks)),
        pieces,
        cut.newest.piece if cut and cut.newest else None,
    )


def _is_made_up(dialect: Dialect | None, cut: SplitRequest, index: int, value: str) -> bool:
    """Whether a value in this slice is in a model's message, and was never given to the model."""
    if not dialect or index not in cut.history or not _is_answer(dialect, cut.slices[index].raw):
        return False
    for other, part in enumerate(cut.slices):
        if other in cut.history and other >= index:
            continue
        if holds(part.raw, value) and not (other in cut.history and _is_answer(dialect, part.raw)):
            return False
    return True


@lru_cache(maxsize=1)
def _is_answer(dialect: Dialect, raw: bytes) -> bool:
    item = jsontext.parse(raw.lstrip(b", \t\r\n"))
    return dialect.read_message(item).role == "assistant"
