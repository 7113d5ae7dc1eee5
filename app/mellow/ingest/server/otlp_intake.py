"""Receives OTLP spans at POST /v1/traces. The call itself is recorded only if it is refused."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Awaitable, Callable, Iterator

import orjson
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from mellow.base.errors import MellowError
from mellow.base.records import Headers, header
from mellow.capture.bodies import BODY_LIMIT
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.masking import Masker
from mellow.core import Core
from mellow.formats.otlp.forwarding.cursor import SIGNATURE_HEADER, signature_of
from mellow.formats.otlp.from_json import spans_in_json
from mellow.formats.otlp.from_protobuf import spans_in_protobuf
from mellow.formats.otlp.intake import store_spans
from mellow.formats.otlp.spans import JSON, PROTOBUF, SpanOrError
from mellow.ingest.server.replies import Refusal

LARGEST_BATCH = BODY_LIMIT  # The official exporters send up to 64 MB at once.

_READERS = {PROTOBUF: spans_in_protobuf, JSON: spans_in_json}
_ENCODINGS = ("", "identity", "gzip", "deflate")
_TOO_LARGE = f"The batch is over {LARGEST_BATCH // 2**20} MB. Send fewer spans at a time."


class _Rejection(Refusal):
    """A refusal in OTLP's form: a google.rpc.Status, in the request's own encoding."""

    def __init__(self, status: int, message: str, media_type: str) -> None:
        super().__init__(status, message)
        self._media_type = media_type

    def response(self, masker: Masker) -> web.Response:
        message = masker.text(f"Mellow: {self}")
        body = orjson.dumps({"message": message})
        if self._media_type == PROTOBUF:
            # Status comes in another package. Its message is field 2, as this one's is.
            body = service.ExportTracePartialSuccess(error_message=message).SerializeToString()
        return web.Response(status=self.status, body=body, content_type=self._media_type)


async def receive_spans(
    core: Core,
    headers: Headers,
    read_body: Callable[[], Awaitable[Request]],
    run: Context | None = None,
    skipped_services: tuple[str, ...] = (),
) -> web.Response:
    """Store a batch of spans, in the trace of `run` if that is given, and return OTLP's response.

    The headers are checked first, so that a bad request is refused before its body is read.
    """
    media_type = header(headers, "content-type").partition(";")[0].strip().lower()
    if media_type not in _READERS:
        raise _Rejection(415, f"Set Content-Type to {PROTOBUF} or {JSON}.", JSON)
    if header(headers, SIGNATURE_HEADER) == signature_of(core.capture.caught_up_masker()):
        message = "This is the log's own intake. Set forward.endpoint to another collector."
        raise _Rejection(409, message, media_type)
    encoding = header(headers, "content-encoding").strip().lower()
    if encoding not in _ENCODINGS:
        raise _Rejection(415, "Compress with gzip or deflate, or not at all.", media_type)
    if int(header(headers, "content-length") or 0) > LARGEST_BATCH:
        raise _Rejection(413, _TOO_LARGE, media_type)
    request = await read_body()
    arrivals = await asyncio.to_thread(_parse_spans, request.body, encoding, media_type)
    if skipped_services:
        arrivals = (
            span
            for span in arrivals
            if isinstance(span, ValueError) or not span.service.startswith(skipped_services)
        )
    try:
        reader = await store_spans(arrivals, core.capture, core.recorder, run)
    except MellowError as error:
        raise _Rejection(503, str(error), media_type) from None
    return _accepted(reader.rejected, " ".join(reader.notes()), media_type)


def _parse_spans(body: bytes, encoding: str, media_type: str) -> Iterator[SpanOrError]:
    try:
        if len(body) <= LARGEST_BATCH:
            body = _decompress(body, encoding)
        if len(body) > LARGEST_BATCH:
            raise _Rejection(413, _TOO_LARGE, media_type)
        return _READERS[media_type](body)
    except (OSError, EOFError, zlib.error):
        raise _Rejection(400, f"The body is not whole {encoding} data.", media_type) from None
    except ValueError as error:
        raise _Rejection(400, f"The body cannot be read: {error}.", media_type) from None


def _decompress(body: bytes, encoding: str) -> bytes:
    """The decompressed body, cut off one byte past `LARGEST_BATCH`."""
    if encoding == "gzip":
        return gzip.GzipFile(fileobj=io.BytesIO(body)).read(LARGEST_BATCH + 1)
    if encoding == "deflate":
        inflater = zlib.decompressobj()
        body = inflater.decompress(body, LARGEST_BATCH + 1)
        if not inflater.eof and len(body) <= LARGEST_BATCH:
            raise EOFError
    return body


def _accepted(rejected: int, reason: str, media_type: str) -> web.Response:
    """OTLP's success response. It is a partial success if some spans were rejected."""
    if media_type == JSON:
        document = {}
        if rejected:
            document["partialSuccess"] = {"rejectedSpans": str(rejected), "errorMessage": reason}
        body = orjson.dumps(document)
    else:
        reply = service.ExportTraceServiceResponse()
        if rejected:
            reply.partial_success.rejected_spans = rejected
            reply.partial_success.error_message = reason
        body = reply.SerializeToString()
    return web.Response(body=body, content_type=media_type)
