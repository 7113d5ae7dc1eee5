"""What a record keeps of a request."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from mellow import jsontext
from mellow.capture.cutter import Cut
from mellow.dialects.dialect import Dialect
from mellow.masking.escapes import holds
from mellow.masking.masker import Masker
from mellow.records import Headers, Mask, Payload, Piece
from mellow.text import one_line


@dataclass(slots=True)
class RequestCopy:
    """What Mellow has read of a request's body."""

    body: bytes
    gap: str | None
    dialect: Dialect | None = None
    cut: Cut | None = None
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


def _is_made_up(dialect: Dialect | None, cut: Cut, index: int, value: str) -> bool:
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
