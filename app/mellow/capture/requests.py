"""What a record keeps of a request."""

from collections.abc import Sequence
from dataclasses import dataclass

from mellow.capture.cutter import Cut
from mellow.dialects.dialect import Dialect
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
    secrets: Sequence[str] = ()
    """Kept while the call is in flight: the masker may forget them before they are echoed."""


def mask_request(masker: Masker, url: str, headers: Headers, copy: RequestCopy) -> MaskedRequest:
    lessons = masker.known.lessons
    masked = _mask(masker, url, headers, copy)
    # A later part may have shown that something in an earlier one is a secret.
    return masked if masker.known.lessons == lessons else _mask(masker, url, headers, copy)


def _mask(masker: Masker, url: str, headers: Headers, copy: RequestCopy) -> MaskedRequest:
    headers, masks = masker.headers(headers)
    url, url_masks = masker.url(url)
    masks += url_masks
    secrets = masker.behind(masks)
    pieces: list[Piece] = []
    if cut := copy.cut:
        cut.mask(masker, copy.body)
        pieces = [part.piece for part in cut.slices if part.piece]
        telling = [part for part in cut.slices if part.masks]
        masks += [mask for part in telling for mask in part.masks]
        secrets += [secret for part in telling for secret in part.secrets]
        body = b"".join([piece.data for piece in pieces]) if telling else copy.body
    else:
        body, body_masks = masker.data(copy.body)
        masks += body_masks
        secrets += masker.behind(body_masks)
    return MaskedRequest(
        url,
        Payload(headers, body, copy.gap),
        copy.model and one_line(masker.text(copy.model)),
        list(dict.fromkeys(masks)),
        pieces,
        cut.newest.piece if cut and cut.newest else None,
        secrets,
    )
