"""Sends a draft as a new record that is linked to its original, and follows redirects."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import urljoin

from mellow.base.addresses import origin_of
from mellow.base.records import Entry, Headers, Record, header
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.http.rules import end_to_end
from mellow.capture.http.sender import Sender, SendOptions, Sent
from mellow.capture.masking.masker import Masker
from mellow.capture.masking.names import is_secret_header
from mellow.capture.masking.restoring import Asker
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.typed_secrets import plain_credentials
from mellow.replay.pingmate.unmasking import FindRecord, Unmasker
from mellow.replay.pingmate.variables import Expander

MOST_REDIRECTS = 10
NOT_FOLLOWED = (
    f"This redirect was not followed. Mellow follows at most {MOST_REDIRECTS}, only to http and "
    "https, and takes no secret in a body to another origin."
)


def is_redirect(status: int | None, headers: Headers) -> bool:
    return status in (301, 302, 303, 307, 308) and bool(header(headers, "location"))


def redirected(request: Request, sent: Sent, masker: Masker) -> Request | None:
    """The request to send next, or None if the response is the one to show."""
    status = sent.entry.record.status
    if not is_redirect(status, sent.headers):
        return None
    location = next(value for name, value in sent.headers if name.lower() == "location")
    try:
        url = urljoin(request.url, location)
        is_elsewhere = origin_of(url) != origin_of(request.url)
    except ValueError:
        return None
    method, headers, body = request.method, request.headers, request.body
    if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
        method, body = "GET", b""
        headers = [pair for pair in headers if not pair[0].lower().startswith("content-")]
    if is_elsewhere:
        if masker.find(body):
            return None
        headers = [
            (name, value)
            for name, value in headers
            if name.lower() != "host" and not is_secret_header(name) and masker.text(value) == value
        ]
    return Request(method, url, headers, body)


@dataclass(frozen=True, slots=True)
class Ready:
    """A request with its variables and secrets filled in. It can be sent any number of times."""

    request: Request
    options: SendOptions
    original: Record | None


class Replayer:
    def __init__(self, sender: Sender, asker: Asker, find: FindRecord | None = None) -> None:
        """`find` is the log's. It tells whether a replay goes back to an import."""
        self._sender = sender
        self._masker = sender.capture.caught_up_masker()
        self._unmasker = Unmasker(self._masker, asker, find)
        self._latest: Sent | None = None

    async def prepare(self, draft: Draft, environment: Mapping[str, str] | None = None) -> Ready:
        """May ask the user for secrets. Raises UsageError if the draft cannot be sent."""
        expanded = Expander(draft, environment or {}, self._masker).expanded()
        request = await self._unmasker.request_from(expanded)
        headers = end_to_end(request.headers, "content-length")
        # Judged before unmasking: recorded credentials go out as they were, however odd.
        if any(plain_credentials(*pair) for pair in expanded.headers):
            headers = [(name, _encoded(name, value)) for name, value in headers]
        return Ready(replace(request, headers=headers), draft.options, draft.original)

    async def send(self, ready: Ready, on_start: Callable[[Record], None] | None = None) -> Entry:
        """Each redirect that is followed is a record of its own. Returns the last."""
        request, options, original = ready.request, ready.options, ready.original
        context = Context("pingmate", replay_of=original.id if original else None)
        for _ in range(MOST_REDIRECTS + 1):
            same_server = original and original.host == origin_of(request.url).authority
            sent = await self._sender.send(
                context,
                request,
                provider=original.provider if original and same_server else None,
                timeout=options.timeout,
                check_certificate=options.check_certificate,
                connect_anew=True,  # So that every send is timed from the same start.
                on_start=on_start,
            )
            onward = redirected(request, sent, self._masker) if options.follow_redirects else None
            if onward is None:
                break
            request, context = onward, context.under(sent.entry.record)
        self._latest = sent
        return sent.entry

    def as_received(self, entry: Entry) -> Entry:
        """The latest send's entry with its real response, to print or copy. Others stay masked."""
        sent, response = self._latest, entry.content.response
        if not sent or sent.entry.record.id != entry.record.id or not response:
            return entry
        real = replace(response, headers=sent.headers, body=sent.body)
        return entry._replace(content=replace(entry.content, response=real))


def _encoded(name: str, value: str) -> str:
    if credentials := plain_credentials(name, value):
        return f"Basic {base64.b64encode(':'.join(credentials).encode()).decode()}"
    return value
