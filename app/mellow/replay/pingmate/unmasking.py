"""Puts secrets back into a draft: only where they were, and only for the origin they went to."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal
from urllib.parse import quote

from mellow.base import jsontext
from mellow.base.addresses import Origin, origin_of
from mellow.base.errors import MellowError, UsageError
from mellow.base.forms import FORM
from mellow.base.records import Mask, Record
from mellow.capture.exchange import Request
from mellow.capture.masking import TOKEN, Asker, Masker, Restorer, is_secret_header, put_back
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.variables import escaped

FindRecord = Callable[[str], Awaitable[Record]]
_Author = Literal["user", "import", "unknown"]

_JSON_LINE = re.compile(r"^(data: ?|)(\{.*)", re.M)
_PATH = re.compile(r"^(\w+://[^/?#]*)([^?#]*)")


class Unmasker:
    """Turns a draft into a request, with each secret looked up or asked for."""

    def __init__(
        self,
        masker: Masker,
        asker: Asker,
        find: FindRecord | None = None,
        given: Sequence[str] = (),
    ) -> None:
        """`given` is the unmasked text of an exchange that is still in flight."""
        self._given = given
        self._masker = masker
        self._asker = asker
        self._find = find
        # What the user has typed is kept for as long as the process lives, and nowhere else.
        self._typed: dict[tuple[str, Origin], str] = {}
        self._allowed: set[tuple[str, Origin]] = set()

    async def request_from(self, draft: Draft) -> Request:
        """The draft unmasked. The user must confirm before a secret goes to another origin."""
        masks = masks_in_use(draft)
        _refuse_stray_masks(draft)
        if not masks:
            return Request(draft.method, draft.url, draft.headers, draft.body)
        destination = origin_of(draft.url)
        recorded_origin = destination
        if draft.original and draft.original.url:
            recorded_origin = origin_of(draft.original.url)
        journeys = {(mask.token, destination) for mask in masks}
        if destination != recorded_origin and not journeys <= self._allowed:
            places = " and ".join(dict.fromkeys(_describe(mask) for mask in masks))
            question = f"The secret in {places} was for {recorded_origin}."
            await self._asker.confirm(f"{question} Send it to {destination}?")
            self._allowed |= journeys
        author = await self._author(draft.original)
        restorer = Restorer(self._masker, given=self._given)
        secrets = {}
        for mask in masks:
            secret = self._look_up(mask, author, restorer)
            if not secret:
                secret = await self._ask(mask, destination, author)
            secrets[mask.token] = secret
        # An empty answer means "send it without", which suits a server that checks no key.
        left_out = [token for token, secret in secrets.items() if not secret]
        headers = [
            (name, put_back(value, secrets, str))
            for name, value in draft.headers
            if not any(token in value for token in left_out)
        ]
        return Request(
            draft.method, _fill_url(draft.url, secrets), headers, _fill_body(draft, secrets)
        )

    def forget(self) -> None:
        self._typed.clear()
        self._allowed.clear()

    async def confirm_signing(self, draft: Draft) -> None:
        """Asks before the user's AWS keys sign a stranger's request, or one to another origin."""
        destination = origin_of(draft.url)
        question = f"Sign it with your AWS keys and send it to {destination}?"
        if await self._author(draft.original) != "user":
            await self._asker.confirm(f"This request may not be your own. {question}")
        elif draft.original and origin_of(draft.original.url or "") != destination:
            await self._asker.confirm(f"This request went to {draft.original.host}. {question}")

    async def _author(self, record: Record | None) -> _Author:
        """Who wrote the request that a chain of replays began with."""
        seen = set()
        while record and record.source != "import" and record.replay_of:
            if not self._find or record.id in seen:
                return "unknown"
            seen.add(record.id)
            try:
                record = await self._find(record.replay_of)
            except MellowError:
                return "unknown"
        if record and record.source == "import":
            return "import"
        return "user"

    def _look_up(self, mask: Mask, author: _Author, restorer: Restorer) -> str | None:
        # An imported file could name any secret, to have it sent to a server of its choosing.
        if author == "import":
            return None
        current = self._masker.read_variable(mask.variable) if mask.variable else None
        original = restorer.look_up(mask.token)
        if original:
            return original
        # If its author is unknown, a request gets no secret but the one that it carried before.
        return current if author == "user" else None

    async def _ask(self, mask: Mask, origin: Origin, author: _Author) -> str:
        key = (mask.token, origin)
        if key not in self._typed:
            question = (
                f"The secret in {_describe(mask)} was masked as {mask.token} and is not stored."
            )
            if author == "import":
                question += f" The request was imported, so none is looked up for {origin}."
            elif mask.variable:
                question += f" It was in {mask.variable}, which does not hold it here."
            self._typed[key] = (await self._asker.secret(question)).strip()
        self._masker.remember(self._typed[key])
        return self._typed[key]


def masks_in_use(draft: Draft) -> list[Mask]:
    """The masks that the draft still holds. Raises UsageError for one that was moved.

    Text that merely looks like a mask is not listed beside the record, and stays text.
    """
    if not draft.masks:
        return []
    places = list(draft.places())
    known = {(mask.token, mask.place): mask for mask in draft.masks}
    in_use = []
    for token in dict.fromkeys(mask.token for mask in draft.masks):
        for place in [place for place, text in places if token in text]:
            if (token, place) not in known:
                raise UsageError(
                    f"{token} stands for a secret that was not in the {place}. "
                    "Remove it there, or type the value itself."
                )
            in_use.append(known[token, place])
    return in_use


def _refuse_stray_masks(draft: Draft) -> None:
    """Raise UsageError for a mask that is not the draft's, such as one copied from a screen."""
    texts = [value for name, value in draft.headers if is_secret_header(name)]
    if not draft.original:
        texts.append(draft.url)
    known = {mask.token for mask in draft.masks}
    for token in TOKEN.findall(" ".join(texts)):
        if token not in known:
            raise UsageError(f"{token} is a mask, not a secret. Put the value or a variable there.")


def _describe(mask: Mask) -> str:
    kind, _, name = mask.place.partition(" ")
    if name:
        return f"the {name} header"
    return "the URL" if kind == "url" else "the body"


def _url_escaped(secret: str) -> str:
    return escaped(secret, "url")


def _fill_url(url: str, secrets: Mapping[str, str]) -> str:
    # A path can hold a key such as 123:abc as it is, and that is how clients write it.
    in_path = {token: quote(secret, safe="/:@!$&'()*+,;=") for token, secret in secrets.items()}
    url = _PATH.sub(lambda found: found[1] + put_back(found[2], in_path, str), url)
    return put_back(url, secrets, _url_escaped)


def _fill_body(draft: Draft, secrets: Mapping[str, str]) -> bytes:
    if not any(token.encode() in draft.body for token in secrets):
        return draft.body
    text = draft.body.decode("utf-8", "surrogateescape")
    if jsontext.parse(draft.body) is not None:
        text = put_back(text, secrets)
    elif draft.media_type == FORM:
        text = put_back(text, secrets, _url_escaped)
    else:
        # Each event of a stream is JSON by itself.
        text = _JSON_LINE.sub(lambda line: line[1] + put_back(line[2], secrets), text)
        text = put_back(text, secrets, str)
    return text.encode("utf-8", "surrogateescape")
