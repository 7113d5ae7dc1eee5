"""Posts to a URL that is itself a secret, and tells sending from being answered."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from mellow import __version__
from mellow.addresses import origin_of, target_of
from mellow.capture.relaying import connection_problem
from mellow.capture.sender import Sender
from mellow.masking.values import looks_generated
from mellow.text import as_text

_LONGEST_REPLY = 65_536
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"mellow/{__version__}"}


class Receipt(NamedTuple):
    """Its text is masked."""

    status: int | None = None
    text: str = ""
    problem: str | None = None


class Webhook:
    def __init__(self, sender: Sender, url: str) -> None:
        self.origin = origin_of(url)
        self._sender, self._url = sender, url
        self._masker = sender.capture.masker
        if target_of(url) != "/":
            self._masker.known.pin(url)
        for part in filter(looks_generated, re.split(r"[/?&=]", target_of(url))):
            self._masker.known.pin(part)

    async def post(
        self, body: str, seconds: float, on_sent: Callable[[], Awaitable[None]]
    ) -> Receipt:
        """`on_sent` is awaited once the whole request has left. Follows no redirect."""
        import httpx

        async def trace(event: str, details: dict[str, httpx.Request]) -> None:
            # A proxy is sent a CONNECT first, and the same events tell of that.
            is_ours = "request" in details and details["request"].method in ("POST", b"POST")
            if event.endswith("receive_response_headers.started") and is_ours:
                await on_sent()

        client = self._sender.client_for(self.origin, connect_anew=True)
        try:
            request = httpx.Request(
                "POST", self._url, headers=_HEADERS, content=body, extensions={"trace": trace}
            )
            async with asyncio.timeout(seconds):
                response = await client.send(request, stream=True)
                try:
                    reply = await _start_of(response.aiter_bytes())
                finally:
                    await response.aclose()
        except TimeoutError:
            return Receipt(problem=f"{self.origin} did not answer within {seconds:g} s.")
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            return Receipt(problem=self._hidden(connection_problem(self.origin, error)))
        return Receipt(response.status_code, self._hidden(as_text(reply)))

    def _hidden(self, text: str) -> str:
        """Error pages repeat the path, which may be too plain a word to mask everywhere."""
        text, target = self._masker.text(text), target_of(self._url)
        for secret in filter(None, (target[1:], target[1:].partition("?")[0])):
            text = text.replace(f"/{self._masker.text(secret)}", f"/{self._masker.token(secret)}")
        return text


async def _start_of(chunks: AsyncIterator[bytes]) -> bytes:
    start = b""
    async for chunk in chunks:
        if len(start := start + chunk) > _LONGEST_REPLY:
            break
    return start
