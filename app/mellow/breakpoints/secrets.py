"""The user edits masked text. Here its secrets go back in, and only where they came from."""

from collections.abc import Sequence
from dataclasses import replace

from mellow.breakpoints.held import WholeResponse
from mellow.capture.exchange import Request
from mellow.capture.relaying import end_to_end
from mellow.masking.masker import TOKEN, Masker
from mellow.pingmate.draft import Draft
from mellow.pingmate.unmasking import Unmasker
from mellow.records import Entry, Headers, Mask, Payload
from mellow.text import as_text


class _Nobody:
    """The secrets of an exchange in flight are at hand, and its server cannot be changed."""

    async def secret(self, question: str) -> str:
        raise ValueError(question)

    async def confirm(self, question: str) -> None:
        raise ValueError(question)


def texts_of(headers: Headers, body: bytes) -> list[str]:
    return [*(value for _, value in headers), as_text(body)]


async def request_with_secrets(
    masker: Masker, edited: Request, seen: Entry, real: Sequence[str]
) -> Request:
    """`real` is the exchange's unmasked text, where each secret is found again."""
    draft = Draft(edited.method, edited.url, edited.headers, edited.body, original=seen.record)
    unmasker = Unmasker(masker, _Nobody(), given=real)
    return await unmasker.request_from(replace(draft, masks=seen.content.masks))


async def response_with_secrets(
    masker: Masker, edited: WholeResponse, seen: Entry, real: Sequence[str]
) -> tuple[int, Headers, bytes]:
    was = seen.content.response or Payload()
    masks = []
    for place, text in Draft(headers=was.headers, body=was.body).places():
        for token in TOKEN.findall(text):
            if not any(token in one for one in real):
                masks.append(Mask(token, place, None))
    # An answer written by hand may quote the request's body.
    masks += [mask for mask in seen.content.masks if mask.place == "body"]
    draft = Draft("GET", seen.record.url or "", edited.headers, edited.body, masks=masks)
    filled = await Unmasker(masker, _Nobody(), given=real).request_from(draft)
    headers = end_to_end(filled.headers, "content-length", "content-encoding")
    return edited.status, [*headers, ("Content-Length", str(len(filled.body)))], filled.body
