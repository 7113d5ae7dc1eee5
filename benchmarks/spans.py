"""An instrumented agent's spans, in OpenInference, which both Mellow and Phoenix read."""

import json
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.processes import PATIENCE, BenchmarkError
from benchmarks.prose import passage
from mellow.base.jsontext import Json

SPANS_A_BATCH = 500
_SPANS_A_RUN = 4
_SYSTEM = "You answer questions about stock. Look each SKU up before you answer."


def batches(random: Random, spans: int) -> Iterator[list[Json]]:
    for _ in range(spans // SPANS_A_BATCH):
        yield [span for _ in range(SPANS_A_BATCH // _SPANS_A_RUN) for span in _run(random)]


def as_json(batch: list[Json]) -> bytes:
    spans = [_encoded(span, as_protobuf=False) for span in batch]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def as_protobuf(batch: list[Json]) -> bytes:
    request = ExportTraceServiceRequest()
    scoped = request.resource_spans.add().scope_spans.add()
    for span in batch:
        scoped.spans.add(**_encoded(span, as_protobuf=True))
    return request.SerializeToString()


def post_all(folder: Path, port: int) -> None:
    """One batch after another, as an SDK's exporter sends them."""
    connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    for path in sorted(folder.iterdir()):
        headers = {"Content-Type": "application/x-protobuf"}
        connection.request("POST", "/v1/traces", path.read_bytes(), headers)
        response = connection.getresponse()
        said = response.read()
        if response.status != 200:
            raise BenchmarkError(f"A batch was answered with {response.status}: {said!r}")
    connection.close()


def _run(random: Random) -> Iterator[Json]:
    """A model call, the tool that it asked for, the continuation, and the agent above them."""
    question, result, answer = (passage(random, length) for length in (1000, 500, 300))
    arguments = json.dumps({"sku": f"ab-{random.randrange(1000)}"})
    call = "tool_calls.0.tool_call.function"
    asked = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": question}]
    calling = {"role": "assistant", f"{call}.name": "get_stock", f"{call}.arguments": arguments}
    history = [*asked, calling, {"role": "tool", "content": result}]
    trace_id, root, began = random.randbytes(16), random.randbytes(8), time.time_ns()
    steps = [
        ("LLM", _chat(asked, calling)),
        ("TOOL", {"tool.name": "get_stock", "input.value": arguments, "output.value": result}),
        ("LLM", _chat(history, {"role": "assistant", "content": answer})),
        ("AGENT", {"input.value": question, "output.value": answer}),
    ]
    for kind, attributes in steps:
        yield {
            "trace_id": trace_id,
            "span_id": root if kind == "AGENT" else random.randbytes(8),
            "parent_span_id": b"" if kind == "AGENT" else root,
            "name": kind.lower(),
            "start_time_unix_nano": began,
            "end_time_unix_nano": began + random.randrange(10**9),
            "attributes": {"openinference.span.kind": kind, **attributes},
        }


def _chat(sent: list[Json], answer: Json) -> Json:
    sides = (("input", sent), ("output", [answer]))
    return {
        "llm.model_name": "smol",
        "llm.invocation_parameters": '{"temperature": 0}',
        "llm.token_count.prompt": 300,
        "llm.token_count.completion": 60,
        **{
            f"llm.{side}_messages.{number}.message.{key}": value
            for side, messages in sides
            for number, message in enumerate(messages)
            for key, value in message.items()
        },
    }


def _encoded(span: Json, *, as_protobuf: bool) -> Json:
    def name(field: str) -> str:
        return field if as_protobuf else field[0] + field.title().replace("_", "")[1:]

    def plain(value: Any) -> Any:
        return value.hex() if isinstance(value, bytes) and not as_protobuf else value

    attributes = [
        {"key": key, "value": {name("int_value" if type(value) is int else "string_value"): value}}
        for key, value in span["attributes"].items()
    ]
    return {name(key): plain(value) for key, value in span.items()} | {"attributes": attributes}
