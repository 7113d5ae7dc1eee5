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
from mellow.capture.masking import looks_generated
from mellow.capture.step import Step
from mellow.runtime.events import Delivered

if TYPE_CHECKING:
    from mellow.runtime.run import Run

_LONGEST_REPLY = 65_536
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"mellow/{__version__}"}

_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def _check_url(url: str) -> str:
    url = url.strip()
    try:
        origin_of(url)
    except ValueError:
        raise ValueError('must be a whole URL, such as "https://example.com/hook"') from None
    if re.search(r"\s", url) or not url.isprintable():
        raise ValueError("must be a URL with no spaces")
    return url


class Channel(Table):
    """A `[[channels]]` entry of an agent's file: a webhook that gets each answer."""

    name: str = ""
    format: Annotated[Literal["plain", "slack"], ANY_CASE] = "plain"
    url: Annotated[str, AfterValidator(_check_url)] | None = Field(default=None, repr=False)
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
        if self.name:
            return self.name
        return "slack" if self.format == "slack" else "webhook"


class WebhookReply(NamedTuple):
    """A webhook's response, or the problem that kept it from answering. All text is masked."""

    status: int | None = None
    text: str = ""
    problem: str | None = None


class Webhook:
    """Posts to one webhook URL. The URL is itself a secret, so it is masked from now on."""

    def __init__(self, sender: Sender, url: str) -> None:
        self.origin = origin_of(url)
        self._sender = sender
        self._url = url
        self._masker = sender.capture.caught_up_masker()
        if target_of(url) != "/":
            self._masker.known.pin(url)
        for part in filter(looks_generated, re.split(r"[/?&=]", target_of(url))):
            self._masker.known.pin(part)

    async def post(
        self, body: str, seconds: float, on_sent: Callable[[], Awaitable[None]]
    ) -> WebhookReply:
        """Posts the body, and follows no redirect. Awaits `on_sent` once the request is sent."""
        import httpx

        async def trace(event: str, details: dict[str, httpx.Request]) -> None:
            # A proxy is sent a CONNECT first, which fires the same events.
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
                    reply = await _read_start(response.aiter_bytes())
                finally:
                    await response.aclose()
        except TimeoutError:
            return WebhookReply(problem=f"{self.origin} did not answer within {seconds:g} s.")
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            return WebhookReply(problem=self._mask(connection_problem(self.origin, error)))
        return WebhookReply(response.status_code, self._mask(as_text(reply)))

    def _mask(self, text: str) -> str:
        """Masks text, and the URL's path in it.

        Error pages repeat the path, which may be too ordinary a word to mask everywhere.
        """
        text = self._masker.text(text)
        target = target_of(self._url)
        for secret in filter(None, (target[1:], target[1:].partition("?")[0])):
            text = text.replace(f"/{self._masker.text(secret)}", f"/{self._masker.token(secret)}")
        return text


async def deliver(run: "Run", context: Context, text: str) -> None:
    """Posts an answer to each of the agent's channels, and records each delivery.

    A channel that fails is reported, and fails neither the run nor the other channels.
    """
    # Make them all first, so that every URL is masked before the answer is recorded.
    webhooks = [(channel, _webhook_or_problem(channel, run)) for channel in run.agent.file.channels]
    for channel, webhook in webhooks:
        body = _body(channel, run.agent.title, context, well_formed(text))
        # Masked before it is escaped for Slack, which could hide a secret.
        masked_body = _body(
            channel, run.agent.title, context, run.capture.caught_up_masker().text(text)
        )
        step = await run.capture.step(
            context, "channel", channel.title, masked_body, role="delivery"
        )
        report = await _Delivery(channel, run.capture, step).send(webhook, body)
        if run.listener:
            run.listener(report)


class _Delivery:
    """One delivery, recorded as two steps: sending, and waiting for the acknowledgment."""

    def __init__(self, channel: Channel, capture: Capture, step: Step) -> None:
        self._channel = channel
        self._capture = capture
        self._step = step
        """The step that is in progress."""
        self._is_sent = False

    async def send(self, webhook: Webhook | str, body: str) -> Delivered:
        try:
            problem: str | None
            if isinstance(webhook, str):
                problem = webhook
            else:
                problem = await self._post(webhook, body)
            stage = "acknowledged" if self._is_sent else "sent"
            detail = f"not {stage}: {problem}" if problem else stage
            entry = self._step.finish("failed" if problem else "ok", detail)
        finally:
            # This does nothing if the step is already finished.
            self._step.finish("cancelled", "Cancelled by the user.")
        return Delivered(
            record_id=entry.record.id,
            channel=self._capture.caught_up_masker().text(self._channel.title),
            sent=self._is_sent,
            acknowledged=self._is_sent and not problem,
            detail=entry.record.error or stage,
        )

    async def _post(self, webhook: Webhook, body: str) -> str | None:
        """Posts the body, and returns what went wrong, if anything did."""
        locality = "local" if webhook.origin.is_local else "cloud"
        host_fields = {"host": webhook.origin.authority, "locality": locality}

        async def await_acknowledgment() -> None:
            self._step.finish("ok", "sent")
            self._is_sent = True
            self._step = await self._capture.step(
                self._step.context, "channel", self._channel.title, role="acknowledgment"
            )
            self._update_record(**host_fields)

        self._update_record(**host_fields)
        reply = await webhook.post(body, self._channel.timeout, on_sent=await_acknowledgment)
        self._update_record(status=reply.status)
        return reply.problem or _why_not_acknowledged(self._channel, reply.status, reply.text)

    def _update_record(self, **fields: Any) -> None:
        self._step.record = self._step.record._replace(**fields)


async def _read_start(chunks: AsyncIterator[bytes]) -> bytes:
    start = b""
    async for chunk in chunks:
        start += chunk
        if len(start) > _LONGEST_REPLY:
            break
    return start


def _webhook_or_problem(channel: Channel, run: "Run") -> Webhook | str:
    """The channel's webhook, or a message that says why it has none."""
    url = channel.url
    if channel.url_env:
        url = run.capture.caught_up_masker().read_variable(channel.url_env)
    if not url:
        return f"{channel.url_env} is not set. Export it before you start Mellow."
    try:
        return Webhook(run.sender, _check_url(url))
    except ValueError as error:
        return f"{channel.url_env} {error}."


def _body(channel: Channel, agent: str, context: Context, text: str) -> str:
    if channel.format == "slack":
        return jsontext.dumps({"text": text.translate(_SLACK_ESCAPES)})
    return jsontext.dumps({"text": text, "agent": agent, "traceId": context.trace_id})


def _why_not_acknowledged(channel: Channel, status: int | None, text: str) -> str | None:
    is_accepted = status is not None and 200 <= status < 300
    if is_accepted and (channel.format != "slack" or text.strip() == "ok"):
        return None
    expected = ", where Slack says ok" if is_accepted else ""
    return f"the receiver answered {status} {one_line(text, 200)}".strip() + expected
