"""Channels: posts an agent's answer to webhooks."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from mellow import __version__
from mellow.base import jsontext
from mellow.base.addresses import origin_of, target_of
from mellow.base.settings import VariableName
from mellow.base.text import as_text, one_line, well_formed
from mellow.base.tomlfile import ANY_CASE, Table
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.http.rules import connection_problem
from mellow.capture.http.sender import Sender
from mellow.capture.masking.values import looks_generated
from mellow.capture.step import Step
from mellow.runtime.events import Delivered

if TYPE_CHECKING:
    from mellow.runtime.run import Run

_LONGEST_REPLY = 65_536
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"mellow/{__version__}"}

_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Receipt(NamedTuple):
    """Its text is masked."""

    status: int | None = None
    text: str = ""
    problem: str | None = None


class Webhook:
    def __init__(self, sender: Sender, url: str) -> None:
        self.origin = origin_of(url)
        self._sender, self._url = sender, url
        self._masker = sender.capture.caught_up_masker()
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


def _whole_url(url: str) -> str:
    try:
        origin_of(url := url.strip())
    except ValueError:
        raise ValueError('must be a whole URL, such as "https://example.com/hook"') from None
    if re.search(r"\s", url) or not url.isprintable():
        raise ValueError("must be a URL with no spaces")
    return url


class Channel(Table):
    name: str = ""
    format: Annotated[Literal["plain", "slack"], ANY_CASE] = "plain"
    url: Annotated[str, AfterValidator(_whole_url)] | None = Field(default=None, repr=False)
    url_env: VariableName | None = None
    timeout: float = Field(default=10, gt=0, allow_inf_nan=False)
    """Seconds for the whole delivery."""

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("needs url or url_env, and not both")
        return self

    @property
    def title(self) -> str:
        return self.name or ("slack" if self.format == "slack" else "webhook")


async def deliver(run: "Run", context: Context, text: str) -> None:
    """A channel that fails is recorded and reported. It fails neither the run nor the others."""
    # All at once, so that every URL is masked before the answer is recorded.
    webhooks = [(channel, _webhook_of(channel, run)) for channel in run.agent.file.channels]
    for channel, webhook in webhooks:
        body = _body(channel, run.agent.title, context, well_formed(text))
        # Masked before it is escaped for Slack, which could hide a secret.
        kept = _body(channel, run.agent.title, context, run.capture.caught_up_masker().text(text))
        step = await run.capture.step(context, "channel", channel.title, kept, role="delivery")
        report = await _Delivery(channel, run.capture, step).make(webhook, body)
        if run.listener:
            run.listener(report)


class _Delivery:
    def __init__(self, channel: Channel, capture: Capture, step: Step) -> None:
        self._channel, self._capture = channel, capture
        self._step = step
        """The sending and, once that is done, the wait for an acknowledgment."""
        self._is_sent = False

    async def make(self, webhook: Webhook | str, body: str) -> Delivered:
        try:
            problem = webhook if isinstance(webhook, str) else await self._post(webhook, body)
            aim = "acknowledged" if self._is_sent else "sent"
            detail = f"not {aim}: {problem}" if problem else aim
            ending = self._step.finish("failed" if problem else "ok", detail)
        finally:
            self._step.finish("cancelled", "Cancelled by the user.")
        return Delivered(
            record_id=ending.record.id,
            channel=self._capture.caught_up_masker().text(self._channel.title),
            sent=self._is_sent,
            acknowledged=self._is_sent and not problem,
            detail=ending.record.error or aim,
        )

    async def _post(self, webhook: Webhook, body: str) -> str | None:
        """Returns what went wrong, if anything did."""
        locality = "local" if webhook.origin.is_local else "cloud"
        place = {"host": webhook.origin.authority, "locality": locality}

        async def await_acknowledgment() -> None:
            self._step.finish("ok", "sent")
            self._is_sent = True
            self._step = await self._capture.step(
                self._step.context, "channel", self._channel.title, role="acknowledgment"
            )
            self._note(**place)

        self._note(**place)
        receipt = await webhook.post(body, self._channel.timeout, on_sent=await_acknowledgment)
        self._note(status=receipt.status)
        return receipt.problem or _refusal(self._channel, receipt.status, receipt.text)

    def _note(self, **facts: Any) -> None:
        self._step.record = self._step.record._replace(**facts)


def _webhook_of(channel: Channel, run: "Run") -> Webhook | str:
    """Or why there is none."""
    url = (
        run.capture.caught_up_masker().read_variable(channel.url_env)
        if channel.url_env
        else channel.url
    )
    if not url:
        return f"{channel.url_env} is not set. Export it before you start Mellow."
    try:
        return Webhook(run.sender, _whole_url(url))
    except ValueError as error:
        return f"{channel.url_env} {error}."


def _body(channel: Channel, agent: str, context: Context, text: str) -> str:
    if channel.format == "slack":
        return jsontext.dumps({"text": text.translate(_SLACK_ESCAPES)})
    return jsontext.dumps({"text": text, "agent": agent, "traceId": context.trace_id})


def _refusal(channel: Channel, status: int | None, text: str) -> str | None:
    """Why the reply is no acknowledgment, if it is not."""
    is_accepted = status is not None and 200 <= status < 300
    if is_accepted and (channel.format != "slack" or text.strip() == "ok"):
        return None
    expected = ", where Slack says ok" if is_accepted else ""
    return f"the receiver answered {status} {one_line(text, 200)}".strip() + expected
