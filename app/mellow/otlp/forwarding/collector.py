"""Posts one batch, and says what the collector's answer means for it."""

import asyncio
import gzip
from contextlib import suppress
from typing import NamedTuple

import httpx
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from mellow import __version__, jsontext
from mellow.addresses import origin_of
from mellow.capture.client import Client
from mellow.capture.relaying import connection_problem
from mellow.capture.retry_after import retry_after
from mellow.dialects.dialect import error_message
from mellow.errors import MellowError
from mellow.jsontext import mapping, string
from mellow.masking.masker import Masker
from mellow.otlp.forwarding.encoding import export_request
from mellow.otlp.forwarding.signature import SIGNATURE_HEADER, signature_of
from mellow.otlp.spans import PROTOBUF
from mellow.settings import ForwardSettings
from mellow.text import as_text, one_line
from mellow.units import HOUR, SECOND

_TIMEOUT_SECONDS = 30
_LONGEST_WAIT = HOUR
# These may blame the batch. Any other failure is an outage or a wrong setting, and can be mended.
_REFUSALS = (400, 413, 422)
_HINTS = {
    **dict.fromkeys((401, 403), " Check forward.headers_env."),
    **dict.fromkeys((200, 301, 302, 307, 308, 400, 404, 405, 422), " Check forward.endpoint."),
}


class NotNow(MellowError):
    def __init__(self, message: str, wait: int = 0) -> None:
        super().__init__(message)
        self.wait = wait
        """How long the collector asked to be left alone."""


class Answer(NamedTuple):
    rejected: int
    reason: str
    is_refusal: bool = False
    """None of the batch was taken, though the collector does take others."""


class Collector:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._client = Client()

    async def post(self, settings: ForwardSettings, body: bytes, spans: int) -> Answer:
        """Raises NotNow if the same batch may be taken later."""
        response = await self._send(settings, body)
        if _is_taken(response):
            rejected, reason = _partial_success(response)
            return Answer(min(max(rejected, 0), spans), self._quoted(reason))
        status = response.status_code
        reason = f"HTTP {status} {self._quoted(_complaint(response))}".strip().rstrip(".") + "."
        # A wrong endpoint says 400 too, as one that wants HTTPS does. It refuses even no spans.
        if status in _REFUSALS and _is_taken(await self._send(settings, export_request([]))):
            return Answer(spans, reason, is_refusal=True)
        server = origin_of(settings.endpoint).authority
        asked_seconds = retry_after(response.headers.multi_items()) or 0
        wait = int(min(asked_seconds * SECOND, _LONGEST_WAIT))
        raise NotNow(f"{server} answered {reason}{_HINTS.get(status, '')}", wait)

    async def _send(self, settings: ForwardSettings, body: bytes) -> httpx.Response:
        origin, headers = origin_of(settings.endpoint), self._headers(settings)
        packed = await asyncio.to_thread(gzip.compress, body, 1)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await self._client.post(
                    settings.endpoint, content=packed, headers=headers, timeout=None
                )
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            raise NotNow(self._masker.text(connection_problem(origin, error))) from None

    async def close(self) -> None:
        await self._client.aclose()

    def _headers(self, settings: ForwardSettings) -> dict[str, str]:
        headers = {"user-agent": f"mellow/{__version__}"}
        for name, variable in settings.headers_env.items():
            value = self._masker.read_variable(variable)
            if not value or not (value.isascii() and value.isprintable()):
                problem = "must hold one line of ASCII" if value else "is not set"
                raise MellowError(f"{variable}, which forward.headers_env names, {problem}.")
            # A collector may quote the key without its scheme.
            self._masker.headers([(name, value)])
            headers[name.lower()] = value
        own = {"content-type": PROTOBUF, "content-encoding": "gzip"}
        return headers | own | {SIGNATURE_HEADER: signature_of(self._masker)}

    def _quoted(self, text: str) -> str:
        return one_line(self._masker.text(text), 300)


def _is_taken(response: httpx.Response) -> bool:
    """A web interface answers 200 on any path, and would swallow every record."""
    return response.is_success and "html" not in response.headers.get("content-type", "")


def _is_protobuf(response: httpx.Response) -> bool:
    return "protobuf" in response.headers.get("content-type", "")


def _partial_success(response: httpx.Response) -> tuple[int, str]:
    with suppress(DecodeError, ValueError, TypeError, OverflowError):
        if _is_protobuf(response):
            part = service.ExportTraceServiceResponse.FromString(response.content).partial_success
            return part.rejected_spans, part.error_message
        fields = mapping(mapping(jsontext.parse(response.content)).get("partialSuccess"))
        return int(fields.get("rejectedSpans", 0)), string(fields.get("errorMessage"))
    return 0, ""


def _complaint(response: httpx.Response) -> str:
    if "html" in response.headers.get("content-type", ""):
        return "with a web page"
    if _is_protobuf(response):
        with suppress(DecodeError):
            # It is a google.rpc.Status, whose message is field 2, as this one's is.
            return service.ExportTracePartialSuccess.FromString(response.content).error_message
    document = mapping(jsontext.parse(response.content))
    return error_message(document) or string(document.get("message")) or as_text(response.content)
