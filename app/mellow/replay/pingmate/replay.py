"""Sends a draft as a new record that is linked to its original, and follows redirects."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import urljoin

from mellow.base.addresses import origin_of
from mellow.base.records import Entry, Headers, Record, header
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.http.aws_signing import Signer, is_signed, signer_for, without_signature
from mellow.capture.http.rules import end_to_end
from mellow.capture.http.sender import Sender, SendOptions, Sent
from mellow.capture.masking import TOKEN, Asker, Masker, is_secret_header
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.typed_secrets import plain_credentials
from mellow.replay.pingmate.typed_values import TypedValues
from mellow.replay.pingmate.unmasking import FindRecord, Unmasker
from mellow.replay.pingmate.variables import Expander

MOST_REDIRECTS = 10
NOT_FOLLOWED = (
    f"This redirect was not followed. Mellow follows at most {MOST_REDIRECTS}, only to http and "
    "https, and takes no secret in a body to another origin."
)


@dataclass(frozen=True, slots=True)
class Ready:
    """A request with its variables and secrets filled in. It can be sent any number of times."""

    request: Request
    options: SendOptions
    original: Record | None
    provider: str | None = None
    """The provider that the user chose, if not the original's."""
    signer: Signer | None = None
    """For a request to AWS, which needs a new signature each time."""


class Replayer:
    """Prepares drafts, and sends them."""

    def __init__(
        self,
        sender: Sender,
        asker: Asker,
        find: FindRecord | None = None,
        typed: TypedValues | None = None,
    ) -> None:
        """`find` looks a record up in the log, to tell whether a replay began as an import.

        Without `typed`, a variable that has no value is an error.
        """
        self._typed = typed
        self._sender = sender
        self._masker = sender.capture.caught_up_masker()
        self._unmasker = Unmasker(self._masker, asker, find)
        self._latest: Sent | None = None

    async def prepare(self, draft: Draft, environment: Mapping[str, str] | None = None) -> Ready:
        """Fill in a draft's variables and secrets, asking the user for any that are unknown.

        Raises UsageError if the draft cannot be sent.
        """
        if self._typed:
            expanded = await self._typed.expand(draft, environment or {})
        else:
            expanded = Expander(draft, environment or {}, self._masker).expanded()
        signer = None
        # A signature that the user typed goes out as it is.
        if is_signed(expanded.headers) and TOKEN.search(header(expanded.headers, "authorization")):
            signer = signer_for(expanded.url, expanded.headers)
            await self._unmasker.confirm_signing(expanded)
            expanded = replace(expanded, headers=without_signature(expanded.headers))
        request = await self._unmasker.request_from(expanded)
        headers = end_to_end(request.headers, "content-length")
        # Judged before unmasking: recorded credentials go out as they were, however odd.
        if any(plain_credentials(*pair) for pair in expanded.headers):
            headers = [(name, _encode_basic_credentials(name, value)) for name, value in headers]
        request = replace(request, headers=headers)
        return Ready(request, draft.options, draft.original, signer=signer)

    async def send(self, ready: Ready, on_start: Callable[[Record], None] | None = None) -> Entry:
        """Send a request and return its record. With redirects, each has one; this is the last."""
        request = ready.request
        options = ready.options
        original = ready.original
        context = Context("pingmate", replay_of=original.id if original else None)
        for _ in range(MOST_REDIRECTS + 1):
            provider = None
            if ready.provider and request is ready.request:
                provider = ready.provider
            elif original and original.host == origin_of(request.url).authority:
                provider = original.provider
            outgoing = request
            if ready.signer and origin_of(request.url) == origin_of(ready.request.url):
                outgoing = ready.signer.signed(request)
            sent = await self._sender.send(
                context,
                outgoing,
                provider=provider,
                timeout=options.timeout,
                check_certificate=options.check_certificate,
                connect_anew=True,  # So that every send is timed from the same start.
                on_start=on_start,
            )
            if not options.follow_redirects:
                break
            next_request = redirected(request, sent, self._masker)
            if next_request is None:
                break
            request = next_request
            context = context.under(sent.entry.record)
        self._latest = sent
        return sent.entry

    def forget_secrets(self) -> None:
        """Forgets the secrets that the user typed for masks, so that they are asked for again."""
        self._unmasker.forget()

    def as_received(self, entry: Entry) -> Entry:
        """The entry with its response unmasked if it is the latest send's, or else as it is."""
        sent = self._latest
        response = entry.content.response
        if not sent or sent.entry.record.id != entry.record.id or not response:
            return entry
        real = replace(response, headers=sent.headers, body=sent.body)
        return entry._replace(content=replace(entry.content, response=real))


def is_redirect(status: int | None, headers: Headers) -> bool:
    return status in (301, 302, 303, 307, 308) and bool(header(headers, "location"))


def redirected(request: Request, sent: Sent, masker: Masker) -> Request | None:
    """The request that follows a redirect, or None if there is none or it is not safe."""
    status = sent.entry.record.status
    if not is_redirect(status, sent.headers):
        return None
    location = next(value for name, value in sent.headers if name.lower() == "location")
    try:
        url = urljoin(request.url, location)
        is_other_origin = origin_of(url) != origin_of(request.url)
    except ValueError:
        return None
    method = request.method
    headers = request.headers
    body = request.body
    if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
        method = "GET"
        body = b""
        headers = [pair for pair in headers if not pair[0].lower().startswith("content-")]
    if is_other_origin:
        if masker.find(body):
            return None
        headers = [
            (name, value)
            for name, value in headers
            if name.lower() != "host" and not is_secret_header(name) and masker.text(value) == value
        ]
    return Request(method, url, headers, body)


def _encode_basic_credentials(name: str, value: str) -> str:
    """A header's value, with Basic credentials that were written out in base64."""
    credentials = plain_credentials(name, value)
    if not credentials:
        return value
    login = ":".join(credentials).encode()
    return f"Basic {base64.b64encode(login).decode()}"
