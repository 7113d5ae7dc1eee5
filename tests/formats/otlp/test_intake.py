import asyncio
import base64
import gzip
import json
import zlib

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mellow.analysis.traces.tree import load_trace
from mellow.formats.otlp.spans import JSON, PROTOBUF
from mellow.ingest.server.otlp_intake import LARGEST_BATCH
from tests.support.leaks import assert_nowhere
from tests.support.logfiles import found
from tests.support.settings import write_settings
from tests.support.spans import START, TRACE, export_of, span
from tests.support.wire import ask, connection, head

KEY = "sk-" + "Zq81" * 10
PARENT = "0102030405060708"


def post(gateway, body, media_type=JSON, *headers):
    return ask(gateway, "POST", "/v1/traces", f"Content-Type: {media_type}", *headers, body=body)


def in_protobuf(*span_ids):
    request = service.ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for span_id in map(bytes.fromhex, span_ids):
        spans.add(trace_id=bytes.fromhex(TRACE), span_id=span_id, start_time_unix_nano=START)
    return request.SerializeToString()


def spans_of_a_run():
    provider, finished = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(finished))
    tracer = provider.get_tracer("shop")
    chat = {
        "gen_ai.request.model": "smol",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.usage.input_tokens": 12,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.prompt": f"Stock of ab-100? Use {KEY}",
        "gen_ai.completion": "Let me look",
    }
    with tracer.start_as_current_span("shop"):
        tracer.start_span("chat", attributes=chat).end()
        with pytest.raises(KeyError), tracer.start_as_current_span("get_stock") as tool:
            tool.set_attribute("openinference.span.kind", "TOOL")
            raise KeyError("ab-100")
    return finished.get_finished_spans()


@pytest.mark.parametrize("compression", Compression)
async def test_the_official_exporter_gives_one_masked_tree_however_often_it_retries(
    server, gateway, compression
):
    spans = spans_of_a_run()
    exporter = OTLPSpanExporter(f"{gateway}/v1/traces", compression=compression)
    for batch in (spans[:2], spans, spans):
        assert await asyncio.to_thread(exporter.export, batch) == SpanExportResult.SUCCESS
    exporter.shutdown()
    assert await server.log.count() == 3
    trace = await load_trace(server.log, f"{spans[0].context.trace_id:032x}")
    assert [(s.depth, s.record.kind, s.record.summary) for s in trace.steps] == [
        (0, "span", "shop"),
        (1, "model", "smol: Let me look"),
        (1, "tool", "get_stock → KeyError: 'ab-100'"),
    ]
    assert (trace.summary.tokens, trace.summary.failures) == (12, 1)
    assert len(await found(server, "stock kind:model")) == 1
    await assert_nowhere(server, KEY)


async def test_ids_in_hexadecimal_base64_and_protobuf_meet_in_one_trace(server, gateway):
    def in_base64(digits):
        return base64.b64encode(bytes.fromhex(digits)).decode()

    await post(gateway, in_protobuf(PARENT), PROTOBUF)
    upper = span(traceId=TRACE.upper(), parentSpanId=PARENT, unknownField=1)
    coded = span(traceId=in_base64(TRACE), parentSpanId=in_base64(PARENT))
    await post(gateway, export_of(upper, coded, span(spanId=PARENT)))
    assert [step.depth for step in (await load_trace(server.log, TRACE)).steps] == [0, 1, 1]


@pytest.mark.parametrize("spelled", [str, int])
async def test_integers_may_be_strings_and_never_pass_through_a_float(server, gateway, spelled):
    one = span(startTimeUnixNano=spelled(START + 999), endTimeUnixNano=spelled(START + 1999))
    one["attributes"] = [{"key": "gen_ai.usage.input_tokens", "value": {"intValue": spelled(7)}}]
    await post(gateway, export_of(one))
    [record] = await found(server)
    assert (record.input_tokens, record.started_us, record.duration_us) == (7, START // 1000, 1)


async def test_the_reply_has_the_type_of_the_request(server, gateway):
    packed = gzip.compress(export_of(span()))
    as_json = await post(gateway, packed, f"{JSON}; charset=utf-8", "Content-Encoding: gzip")
    as_protobuf = await post(gateway, in_protobuf(PARENT), PROTOBUF)
    assert (as_json.header("content-type"), as_json.body) == (JSON, b"{}")
    assert (as_protobuf.header("content-type"), as_protobuf.body) == (PROTOBUF, b"")
    assert await server.log.count() == 2


async def test_spans_that_cannot_be_kept_are_counted_and_the_rest_stored(server, gateway):
    bad = [span(traceId="xyz"), span(spanId="0" * 16), span(startTimeUnixNano="soon")]
    partial = json.loads((await post(gateway, export_of(*bad, span()))).body)["partialSuccess"]
    assert partial["rejectedSpans"] == "3"
    assert "span 1: its traceId is not hexadecimal" in partial["errorMessage"]
    answer = await post(gateway, in_protobuf("01", PARENT), PROTOBUF)
    reply = service.ExportTraceServiceResponse.FromString(answer.body)
    assert (reply.partial_success.rejected_spans, await server.log.count()) == (1, 2)


async def test_a_large_batch_sent_twice_at_once_is_stored_once(server, gateway):
    batch = in_protobuf(*(f"{number:016x}" for number in range(1, 601)))
    answers = await asyncio.gather(*(post(gateway, batch, PROTOBUF) for _ in range(2)))
    assert ([answer.status for answer in answers], await server.log.count()) == ([200] * 2, 600)


async def test_a_log_that_cannot_be_written_asks_for_a_retry(server, gateway, monkeypatch):
    monkeypatch.setattr("mellow.store.disk_space.free_bytes", lambda log: 0)
    monkeypatch.setattr(server.recorder.writer, "_next_file_check", 0)
    answer = await post(gateway, in_protobuf(PARENT), PROTOBUF)
    assert answer.status == 503 and "is full" in Status.FromString(answer.body).message


async def test_the_content_policy_holds(home, server, gateway):
    write_settings(home, '[log]\ncontent = "metadata"')
    await post(gateway, export_of(span({"input.value": "confidential"}, name="confidential")))
    assert (await assert_nowhere(server, "confidential"))[0].record.withheld


@pytest.mark.parametrize(
    ("body", "media_type", "encoding", "status", "says"),
    [
        (b"{}", "text/plain", "identity", 415, "Set Content-Type"),
        (b"{}", JSON, "br", 415, "Compress with gzip"),
        (b"{", JSON, "identity", 400, "not valid JSON"),
        (b"[" * 10_000, JSON, "identity", 400, "not valid JSON"),
        (b'{"spans":[]}', JSON, "identity", 400, "no resourceSpans"),
        (b"\xff\xff", PROTOBUF, "identity", 400, "not an ExportTraceServiceRequest"),
        (gzip.compress(b"{}")[:-4], JSON, "gzip", 400, "not whole gzip"),
        (zlib.compress(b"{}")[:-4], JSON, "deflate", 400, "not whole deflate"),
        (gzip.compress(b" " * 2**20) * 999, JSON, "gzip", 413, "over 64 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_refusal_says_why(server, gateway, body, media_type, encoding, status, says):
    answer = await post(gateway, body, media_type, f"Content-Encoding: {encoding}")
    assert answer.status == status and says.encode() in answer.body
    [record] = await found(server)
    assert record.kind == "api" and says in record.error


async def test_a_batch_over_the_limit_is_refused_before_it_is_sent(gateway):
    async with connection(gateway) as client:
        length = f"Content-Length: {LARGEST_BATCH + 1}"
        client.writer.write(head("POST", "/v1/traces", f"Content-Type: {JSON}", length))
        assert (await client.answer()).status == 413


@pytest.mark.parametrize("path", ["/v1/logs", "/v1/metrics"])
async def test_other_signals_do_not_reach_a_provider(gateway, upstream, path):
    answer = await ask(gateway, "POST", path, f"Content-Type: {PROTOBUF}", body=b"\n\0")
    assert (answer.status, upstream.calls) == (404, [])
    assert "OTEL_LOGS_EXPORTER" in answer.message
