"""Masks a request, splitting it at its messages so that a resent history is read only once.

The slices joined are exactly the body. Each slice remembers which one followed it last time, so a
known history is recognised by comparing bytes, without parsing or hashing it.
"""

import codecs
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial

from mellow.base import jsontext
from mellow.base.records import Headers, Mask, Payload, Piece, join_pieces
from mellow.base.text import one_line, well_formed
from mellow.capture.masking import Masker, holds
from mellow.capture.programs import without_notes
from mellow.capture.worker import LARGE_BODY
from mellow.dialects.conversation import INSTRUCTION_ROLES
from mellow.dialects.dialect import Dialect
from mellow.dialects.registry import REPORTED_DIALECT

EMPTY_VALUES = (b'""', b"[]", b"null")

_WORTH_OWN_SLICE = 256
_MEMORY_LIMIT = 16 * 2**20
_SLICE_OVERHEAD = 400
_MOST_MODEL_KEYS = 16
_MOST_SLICES = 20_000  # Each costs microseconds, and the relay waits for them.


@dataclass(slots=True, eq=False)
class Slice:
    """A stretch of a request's body. Requests that repeat it share one object."""

    raw: bytes
    is_message: bool
    next_slice: "Slice | None" = None
    piece: Piece | None = None
    """The masked form, once it is made. It is kept, so that a resent message is masked alike."""
    masks: Sequence[Mask] = ()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Pickled with its successor, it would take a whole conversation along.
        return Slice, (self.raw, self.is_message, None, self.piece, self.masks)


@dataclass(slots=True)
class SplitRequest:
    """A body as slices, with what was learnt while splitting it."""

    slices: list[Slice] = field(default_factory=list)
    model: str | None = None
    newest: Slice | None = None
    """The last message: what this request is asking."""
    history: range = range(0)
    """Which of the slices are the conversation's messages."""


class RequestSplitter:
    """Splits JSON bodies into slices, and remembers recent slices up to a memory limit."""

    def __init__(self) -> None:
        self._known: dict[tuple[bytes, bool], Slice] = {}
        self._memory = 0

    def split(self, body: bytes, dialect: Dialect | None) -> SplitRequest | None:
        """Splits a body at its messages. None if it is not a JSON object.

        A body in no known dialect is split like a chat, so that its history is still read once.
        """
        if self._memory > _MEMORY_LIMIT:
            self._known.clear()
            self._memory = 0
        try:
            return self._split(body, dialect or REPORTED_DIALECT)
        except ValueError:
            return None

    def _split(self, body: bytes, dialect: Dialect) -> SplitRequest | None:
        scanner = jsontext.Scanner(body)
        split = SplitRequest()
        position = 0
        if body.startswith(codecs.BOM_UTF8):
            position = len(codecs.BOM_UTF8)
        position = scanner.skip_space(position)
        if not body.startswith(b"{", position):
            return None
        taken = 0  # The bytes before this are in slices.
        is_in_envelope = False
        after_history = None
        for _ in range(_MOST_SLICES):
            if len(split.slices) >= _MOST_SLICES:
                break
            member = scanner.next_child(position)
            if member is None and is_in_envelope:
                is_in_envelope = False
                position = scanner.skip_space(position) + 1
                continue
            if member is None:
                break
            key, start = scanner.member(member)
            if key == dialect.envelope_key and body.startswith(b"{", start) and not is_in_envelope:
                is_in_envelope = scanner.next_child(start) is not None
                position = start if is_in_envelope else scanner.value_end(start)
                continue
            is_message = key in dialect.message_keys
            first = None
            if is_message and body.startswith(b"[", start):
                first = scanner.next_child(start)
            if first is not None and body.startswith(b"{", first):
                split.slices.append(self._slice(body[taken:first], is_message=False))
                first_index = len(split.slices)
                taken = self._split_messages(body, scanner, first, split.slices)
                if key not in dialect.system_keys:
                    split.newest = split.slices[-1]
                if key in dialect.newest_keys:
                    after_history = split.newest
                elif key not in dialect.system_keys:
                    split.history = range(first_index, len(split.slices))
                position = scanner.skip_space(taken) + 1
                continue
            position = scanner.value_end(start)
            if key == dialect.model_key:
                split.model = jsontext.string(jsontext.loads(body[start:position])) or None
            elif is_message or position - start >= _WORTH_OWN_SLICE:
                if not is_message:
                    start = member  # It keeps its key, which may be what marks it as a secret.
                split.slices.append(self._slice(body[taken:start], is_message=False))
                split.slices.append(self._slice(body[start:position], is_message))
                taken = position
                if is_message and key not in dialect.system_keys:
                    split.newest = split.slices[-1]
                if key in dialect.newest_keys and body[start:position] not in EMPTY_VALUES:
                    after_history = split.newest
        split.newest = after_history or split.newest
        split.slices.append(self._slice(body[taken:], is_message=False))
        return split

    def _split_messages(
        self, body: bytes, scanner: jsontext.Scanner, position: int, slices: list[Slice]
    ) -> int:
        """Adds one slice for each message, with the comma before it. Returns where they end."""
        last = self._slice(body[position : scanner.value_end(position)], is_message=True)
        while True:
            slices.append(last)
            position += len(last.raw)
            if len(slices) >= _MOST_SLICES:
                return position
            if last.next_slice and body.startswith(last.next_slice.raw, position):
                last = last.next_slice
                continue
            start = scanner.next_child(position)
            if start is None:
                return position
            message = self._slice(body[position : scanner.value_end(start)], is_message=True)
            # Only an object has a sure end: the number 1 would match the start of 12.
            last.next_slice = message if message.raw.endswith(b"}") else None
            last = message

    def _slice(self, raw: bytes, is_message: bool) -> Slice:
        """The known slice with these bytes, or a new one."""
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
    split: SplitRequest | None = None
    model: str | None = None
    is_skimmed: bool = False
    """It is too large to read on the event loop, so only its dialect and model are known."""
    masked: "MaskedRequest | None" = None
    """Set if the worker has masked it."""

    @property
    def is_large(self) -> bool:
        """Whether masking it would stall the event loop. Resent messages take no time."""
        if self.is_skimmed:
            return True
        if len(self.body) <= LARGE_BODY:
            return False
        if not self.split:
            return True
        return sum([len(part.raw) for part in self.split.slices if not part.piece]) > LARGE_BODY


@dataclass(slots=True)
class MaskedRequest:
    """A request as its record keeps it."""

    url: str
    payload: Payload
    model: str | None = None
    masks: Sequence[Mask] = ()
    pieces: Sequence[Piece] = ()
    newest: Piece | None = None
    question: str | None = None
    """What a model is asked, for a request that names one."""


def mask_request(masker: Masker, url: str, headers: Headers, copy: RequestCopy) -> MaskedRequest:
    """Masks the URL, the headers, and the slices of the body that are new."""
    slices = copy.split.slices if copy.split else ()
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
    """Masks once. `new` has the indexes of the slices that no earlier request held."""
    headers, masks = masker.headers(headers)
    url, url_masks = masker.url(url)
    masks += url_masks
    pieces: list[Piece] = []
    newest = None
    split = copy.split
    if split:
        for index in new:
            part = split.slices[index]
            by_model = partial(_is_made_up, copy.dialect, split, index)
            data, part.masks = masker.data(part.raw, by_model=by_model)
            part.piece = Piece(data, part.is_message)
        pieces = [part.piece for part in split.slices if part.piece]
        body_masks = [mask for part in split.slices for mask in part.masks]
        body = join_pieces(pieces) if body_masks else copy.body
        if split.newest:
            newest = split.newest.piece
    else:
        body, body_masks = masker.data(copy.body)
    question = None
    if copy.dialect and copy.model:
        with suppress(Exception):
            question = question_in(copy.dialect, _last_said(copy.dialect, split))
    return MaskedRequest(
        url=url,
        payload=Payload(headers, body, copy.gap),
        model=one_line(masker.text(copy.model)) if copy.model else None,
        masks=list(dict.fromkeys(masks + body_masks)),
        pieces=pieces,
        newest=newest,
        question=question,
    )


def model_at_either_end(start: bytes, end: bytes, dialect: Dialect | None) -> str | None:
    """The model that a large JSON body names before or after the bulk of it."""
    key = (dialect or REPORTED_DIALECT).model_key
    with suppress(ValueError, IndexError):
        scanner = jsontext.Scanner(start)
        for name, at, stop in scanner.children(scanner.skip_space(0)):
            if name == key:
                return jsontext.string(jsontext.loads(start[at:stop])) or None
    at = len(end)
    for _ in range(_MOST_MODEL_KEYS):
        at = end.rfind(f'"{key}"'.encode(), 0, at)
        if at < 0:
            break
        # Only from a key of the outermost object on are the brackets balanced.
        if model := jsontext.mapping(jsontext.parse(b"{" + end[at:])).get(key or ""):
            return jsontext.string(model) or None
    return None


def _last_said(dialect: Dialect, split: SplitRequest | None) -> Piece | None:
    """The newest message, apart from instructions that a program puts after the user's."""
    if split is None or split.newest is None:
        return None
    for part in (split.newest, *(split.slices[index] for index in split.history[-2:-5:-1])):
        # The role is at one end, and most messages are then not parsed for it.
        ends = part.raw[:60] + part.raw[-60:]
        if not any(role.encode() in ends for role in INSTRUCTION_ROLES):
            return part.piece
        if dialect.role_of(_parsed_message(part.raw)) not in INSTRUCTION_ROLES:
            return part.piece
    return split.newest.piece


def question_in(dialect: Dialect, newest: Piece | None) -> str | None:
    """The start of a model request's newest message, without a program's notes."""
    if newest is None:
        return None
    prose = dialect.message_words(newest.data)
    return well_formed(one_line(without_notes(prose) or prose))


def _is_made_up(dialect: Dialect | None, split: SplitRequest, index: int, value: str) -> bool:
    """Whether a value in this slice is in a model's message, and was never given to the model."""
    if (
        not dialect
        or index not in split.history
        or not _is_answer(dialect, split.slices[index].raw)
    ):
        return False
    for other, part in enumerate(split.slices):
        if other in split.history and other >= index:
            continue
        if holds(part.raw, value) and not (
            other in split.history and _is_answer(dialect, part.raw)
        ):
            return False
    return True


@lru_cache(maxsize=1)
def _is_answer(dialect: Dialect, raw: bytes) -> bool:
    """Whether the slice is a message from the model."""
    return dialect.read_message(_parsed_message(raw)).role == "assistant"


def _parsed_message(raw: bytes) -> object:
    """The JSON of a message's slice, which may start with the comma before it."""
    return jsontext.parse(raw.lstrip(b", \t\r\n"))
