"""One call counts once, whichever spans and traffic tell of it, and in whatever order."""

import asyncio
import json
import time
from itertools import permutations

import httpx
import pytest

from mellow.analysis.findings.case import open_case
from mellow.analysis.traces import load_actions, load_trace, recent_traces
from mellow.base.units import rfc3339
from mellow.capture.linking import traffic_versions
from mellow.formats.importing import import_file
from mellow.formats.otlp.from_json import spans_in_json
from mellow.formats.otlp.intake import store_spans
from mellow.store.filters import parse_filter
from mellow.store.read.statistics import TotalsCounter
from mellow.views.report.writer import write_report
from tests.support.command import mellow
from tests.support.logfiles import found
from tests.support.proxying import running
from tests.support.spans import START, TRACE, export_of, span
from tests.support.upstream import DONE, delta

MILLISECOND = 10**6
QUESTION = [{"role": "user", "content": "Stock of AB-100?"}]
CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": '{"sku":"a"}'}}
ASKS = {"role": "assistant", "content": None, "tool_calls": [CALL]}
SAYS = {"role": "assistant", "content": "Four."}
AS_JSON = {"Content-Type": "application/json"}


def step(number, parent, attributes, start=START, end=None, name="step", **fields):
    return span(
        attributes,
        name=name,
        spanId=f"{number:016x}",
        parentSpanId=f"{parent:016x}",
        startTimeUnixNano=str(start),
        endTimeUnixNano=str(end or start + 50 * MILLISECOND),
        **fields,
    )


def chat(tokens=(40, 2), says=None, model="smol"):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    if tokens:
        attributes["gen_ai.usage.input_tokens"] = tokens[0]
        attributes["gen_ai.usage.output_tokens"] = tokens[1]
    if says:
        attributes["gen_ai.input.messages"] = json.dumps(QUESTION)
        attributes["gen_ai.output.messages"] = json.dumps([says])
    return attributes


def agent(name):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}


def completion(message, tokens):
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


async def export(core, *spans, scope="framework"):
    document = json.loads(export_of(*spans))
    document["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": scope}
    await store_spans(spans_in_json(json.dumps(document).encode()), core.capture, core.recorder)


async def only_trace(core, calls, tokens):
    """The one trace, once its tree, the list of traces and the log's totals agree."""
    assert len(await found(core, "kind:model")) == calls
    [listed] = await recent_traces(core.log)
    trace = await load_trace(core.log, listed.trace_id)
    assert sum(step.record.kind == "model" for step in trace.steps) == calls
    assert listed.tokens == trace.summary.tokens == tokens
    assert (listed.steps, listed.failures) == (trace.summary.steps, trace.summary.failures)
    totals = await TotalsCounter(core.log, parse_filter("")).refresh()
    assert totals.input_tokens + totals.output_tokens == tokens
    return trace


def outline(trace):
    return [(step.depth, step.record.kind, step.record.agent) for step in trace.steps]


NESTED = [
    step(1, 0, agent("clerk")),
    step(2, 1, chat(says=SAYS)),
    step(3, 2, chat(), START + MILLISECOND, START + 49 * MILLISECOND),
]


@pytest.mark.parametrize("batches", [[NESTED], *([[s] for s in p] for p in permutations(NESTED))])
async def test_an_sdks_span_inside_a_frameworks_is_one_call_with_its_messages(core, batches):
    for batch in [*batches, NESTED]:  # The last is an exporter's retry.
        await export(core, *batch)
    trace = await only_trace(core, calls=1, tokens=42)
    assert outline(trace) == [(0, "span", "clerk"), (1, "model", "clerk")]
    [turn] = (await open_case(core.log, await found(core))).turns
    assert turn.answer.text == "Four."


async def test_batches_that_arrive_at_once_count_once(core):
    await asyncio.gather(*(export(core, one) for one in NESTED))
    await only_trace(core, calls=1, tokens=42)


async def test_tokens_that_only_the_later_span_has_are_counted(core):
    await export(core, step(3, 2, chat(tokens=None)))
    await export(core, step(2, 0, chat(says=SAYS)))
    [listed] = await recent_traces(core.log)
    trace = await load_trace(core.log, TRACE)
    assert (listed.tokens, trace.summary.tokens, len(trace.steps)) == (42, 42, 1)


async def test_a_span_that_sums_several_calls_is_not_a_call(core):
    await export(core, step(2, 1, chat((30, 1))), step(3, 1, chat((10, 1))))
    await export(core, step(1, 0, chat((40, 2))))
    trace = await only_trace(core, calls=2, tokens=42)
    assert [step.record.kind for step in trace.steps] == ["span", "model", "model"]


async def test_a_call_of_another_model_inside_a_call_counts(core):
    await export(core, step(1, 0, chat()), step(2, 1, chat((7, 1), model="guard")))
    await only_trace(core, calls=2, tokens=50)


@pytest.mark.parametrize(("scope", "calls"), [("framework", 2), ("sdk", 1)])
async def test_equal_calls_side_by_side_are_one_only_if_two_libraries_report_them(
    core, scope, calls
):
    await export(core, step(1, 0, agent("clerk")), step(2, 1, chat(says=SAYS)))
    await export(core, step(3, 1, chat(says=SAYS)), scope=scope)
    await only_trace(core, calls, tokens=42 * calls)


async def converse(client, url, upstream):
    """A tool loop over HTTP. Returns the spans that its framework would export, root last."""
    began = time.time_ns()
    spans = []
    result = {"role": "tool", "tool_call_id": "c1", "content": "No such item."}
    turns = [(QUESTION, ASKS, (40, 2)), ([*QUESTION, ASKS, result], SAYS, (50, 3))]
    for number, (messages, answer, tokens) in enumerate(turns, 2):
        reply = completion(answer, tokens)
        upstream.answer = lambda call, reply=reply: call.reply(reply)
        start = time.time_ns()
        await client.post(
            f"{url}/v1/chat/completions", json={"model": "smol", "messages": messages}
        )
        spans.append(step(number, 1, chat(tokens, answer), start, time.time_ns()))
        if answer is ASKS:
            tool = {"gen_ai.tool.name": "stock", "gen_ai.tool.call.arguments": '{"sku":"a"}'}
            failed = {"code": 2, "message": "KeyError"}
            spans.append(step(9, 1, tool, time.time_ns(), time.time_ns(), status=failed))
    return [*spans, step(1, 0, agent("clerk"), began, time.time_ns())]


def assert_spans_hold_the_traffic(trace):
    steps = [step for step in trace.steps if step.record.kind != "http"]
    kinds = [(step.depth, step.record.kind, step.record.method) for step in steps]
    assert kinds == [
        (0, "span", None),
        (1, "model", "POST"),
        (1, "tool", None),
        (1, "model", "POST"),
    ]
    assert {step.record.agent for step in steps} == {"clerk"}
    assert (steps[2].record.outcome, steps[2].record.error) == ("failed", "KeyError")
    assert trace.summary.failures == 1


@pytest.mark.parametrize("one_by_one", [False, True])
async def test_traffic_at_the_gateway_joins_the_trace_of_its_spans(
    server, gateway, upstream, one_by_one
):
    async with httpx.AsyncClient() as client:
        spans = await converse(client, gateway, upstream)
    for batch in [[one] for one in reversed(spans)] if one_by_one else [spans]:
        await export(server, *batch)
        await load_trace(server.log, TRACE)  # As an open dashboard does.
    trace = await only_trace(server, calls=2, tokens=95)
    assert trace.summary.trace_id == TRACE
    assert_spans_hold_the_traffic(trace)
    assert (await mellow("verify")).status == 0


async def test_spans_for_another_collector_join_the_run_and_still_reach_it(core, upstream):
    async with running(core) as run:
        body = export_of(*await converse(run.client, upstream.url, upstream))
        upstream.answer = lambda call: call.reply({"from": "the collector"})
        url = f"{upstream.url}/otel/v1/traces"
        headers = {"Content-Type": "application/json"}
        assert (await run.client.post(url, content=body, headers=headers)).json()["from"]
        assert (await run.client.post(url, content=b"{", headers=headers)).json()["from"]
    assert upstream.calls[-2].body == body
    trace = await only_trace(core, calls=2, tokens=95)
    assert trace.summary.trace_id == run.trace_id
    assert_spans_hold_the_traffic(trace)


async def test_spans_that_are_imported_after_a_run_join_it(core, upstream, tmp_path):
    async with running(core) as run:
        spans = await converse(run.client, upstream.url, upstream)
    await found(core)
    (tmp_path / "spans.json").write_bytes(export_of(*spans))
    await import_file(core, tmp_path / "spans.json")
    assert_spans_hold_the_traffic(await only_trace(core, calls=2, tokens=95))


async def test_a_span_that_comes_before_its_stream_has_ended_counts_once(server, gateway, upstream):
    may_end = asyncio.Event()

    async def answer(call):
        await call.begin()
        await call.send(delta(content="Four."), delta("stop"), DONE)
        await may_end.wait()
        await call.end()

    upstream.answer = answer
    request = {"model": "smol", "messages": QUESTION, "stream": True}
    start = time.time_ns()
    async with (
        httpx.AsyncClient() as client,
        client.stream("POST", f"{gateway}/v1/chat/completions", json=request) as response,
    ):
        await export(server, step(1, 0, chat(None, SAYS), start, time.time_ns()))
        may_end.set()
        await response.aread()
    [call] = await found(server, "kind:model")
    assert [one.duplicate_of for one in await found(server, "source:otlp")] == [call.id]


async def test_another_programs_call_at_the_same_time_is_left_alone(server, gateway, upstream):
    async with httpx.AsyncClient() as client:
        *_, whole = await converse(client, gateway, upstream)
    period = int(whole["startTimeUnixNano"]), int(whole["endTimeUnixNano"])
    await export(server, step(1, 0, chat((70, 9)), *period))
    assert len(await found(server, "kind:model")) == 3
    assert len(await recent_traces(server.log)) == 2


@pytest.mark.parametrize("order", [("spans", "har"), ("har", "spans")])
async def test_files_of_spans_and_of_traffic_make_one_trace(core, tmp_path, order):
    exchange = {
        "startedDateTime": rfc3339(START // 1000 + 2000),
        "time": 40,
        "request": {
            "method": "POST",
            "url": "https://models.example/v1/chat/completions",
            "postData": {"text": json.dumps({"model": "smol", "messages": QUESTION})},
        },
        "response": {"status": 200, "content": {"text": json.dumps(completion(SAYS, (40, 2)))}},
    }
    (tmp_path / "har").write_text(json.dumps({"log": {"entries": [exchange]}}))
    (tmp_path / "spans").write_bytes(export_of(*NESTED))
    for name in order:
        await import_file(core, tmp_path / name)
    trace = await only_trace(core, calls=1, tokens=42)
    assert [step.record.method for step in trace.steps] == [None, "POST"]


async def test_parallel_agents_keep_their_own_tool_calls_when_arguments_have_no_names(core):
    spans = []
    for number, sku in ((10, "a"), (20, "b")):
        call = {"id": sku, "function": {"name": "stock", "arguments": {"sku": sku}}}
        asks = {"role": "assistant", "tool_calls": [call]}
        tool = {"openinference.span.kind": "TOOL", "tool.name": "stock", "input.value": sku}
        spans.append(step(number, 0, chat((number, 1), asks), START + number))
        spans.append(step(number + 1, 0, tool, START + (50 + number) * MILLISECOND))
    await export(core, *spans)
    case = await open_case(core.log, await found(core))
    assert {use.call.id: use.step.label for use in case.uses} == {"a": "stock(a)", "b": "stock(b)"}


async def test_an_http_clients_span_and_its_request_are_one_step(core, upstream):
    upstream.answer = lambda call: call.reply({"error": "No such item."}, status=404)
    about = {"url.full": f"{upstream.url}/stock", "http.response.status_code": 404}
    failed = {"code": 2, "message": "Not Found"}
    async with running(core) as run:
        spans = []
        for number in (2, 3):
            start = time.time_ns()
            await run.client.get(f"{upstream.url}/stock")
            spans.append(step(number, 1, about, start, time.time_ns(), "GET", status=failed))
        unseen = step(4, 1, about, time.time_ns(), name="GET")
        body = export_of(*spans, unseen, step(1, 0, {"gen_ai.tool.name": "stock"}, start))
        upstream.answer = lambda call: call.reply({})
        await run.client.post(f"{upstream.url}/v1/traces", content=body, headers=AS_JSON)
    await found(core)
    [listed] = await recent_traces(core.log)
    trace = await load_trace(core.log, run.trace_id)
    assert [one.record.kind for one in trace.steps if one.depth == 1] == ["http", "http", "span"]
    assert (listed.steps, listed.failures) == (trace.summary.steps, 2)


async def test_requests_side_by_side_are_paired_with_their_spans_by_url(core, upstream):
    upstream.answer = lambda call: call.reply({})
    urls = {sku: f"{upstream.url}/stock?sku={sku}" for sku in ("a", "ab")}
    async with running(core) as run:
        start = time.time_ns()
        for url in reversed(urls.values()):
            await run.client.get(url)
        spans = []
        for number, (sku, url) in enumerate(urls.items(), 1):
            about = {"url.full": url, "http.response.status_code": 200}
            spans.append(step(number, 0, {"gen_ai.tool.name": sku}, start))
            spans.append(step(number + 2, number, about, start, time.time_ns(), "GET"))
        body = export_of(*spans)
        await run.client.post(f"{upstream.url}/v1/traces", content=body, headers=AS_JSON)
    await found(core)

    steps = {one.record.id: one.record for one in (await load_trace(core.log, run.trace_id)).steps}
    requests = [one for one in steps.values() if one.method == "GET"]
    assert {steps[one.parent_id].tool: one.url for one in requests} == urls


async def test_a_coding_agents_spans_for_another_collector_are_left_to_it(core, upstream):
    document = json.loads(export_of(step(1, 0, {}, name="fs.read_file")))
    service = {"key": "service.name", "value": {"stringValue": "codex_exec"}}
    document["resourceSpans"][0]["resource"] = {"attributes": [service]}
    upstream.answer = lambda call: call.reply({})
    async with running(core) as run:
        await run.client.post(f"{upstream.url}/v1/traces", json=document)
    assert json.loads(upstream.calls[-1].body) == document
    assert [record.kind for record in await found(core)] == ["http"]


async def test_a_sub_agents_spans_go_below_a_tool_call_that_only_the_traffic_shows(core, upstream):
    task = "Count the boxes on the second shelf."
    arguments = json.dumps({"task": task})
    call = {**CALL, "function": {"name": "clerk", "arguments": arguments}}
    asks = {**ASKS, "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "c1", "content": "Four."}
    turns = [
        (1, QUESTION, asks),
        (9, [{"role": "user", "content": task}], SAYS),
        (1, [*QUESTION, asks, result], SAYS),
    ]
    spans = []
    began = time.time_ns()
    async with running(core) as run:
        for number, (parent, messages, answer) in enumerate(turns, 2):
            reply = completion(answer, (10 * number, 1))
            upstream.answer = lambda call, reply=reply: call.reply(reply)
            start = time.time_ns()
            request = {"model": "smol", "messages": messages}
            await run.client.post(f"{upstream.url}/v1/chat/completions", json=request)
            spans.append(step(number, parent, chat((10 * number, 1)), start, time.time_ns()))
        spans.append(step(9, 1, {}, int(spans[1]["startTimeUnixNano"]), name="clerk.run"))
        body = export_of(*spans, step(1, 0, {}, began, time.time_ns()))
        await run.client.post(f"{upstream.url}/v1/traces", content=body, headers=AS_JSON)
    trace = await only_trace(core, calls=3, tokens=93)
    assert [(one.depth, one.record.kind, one.sub_agent) for one in trace.steps[:6]] == [
        (0, "span", None),
        (1, "model", None),
        (2, "tool", "clerk"),
        (3, "span", None),
        (4, "model", None),
        (1, "model", None),
    ]


async def test_a_tools_span_stands_for_its_traffic_in_actions_and_reports(core, upstream, tmp_path):
    async with running(core) as run:
        spans = await converse(run.client, upstream.url, upstream)
        tool = {"gen_ai.tool.name": "stock", "input.value": "a", "output.value": "None"}
        spans[1] = step(9, 1, tool, int(spans[1]["startTimeUnixNano"]))
        url = f"{upstream.url}/v1/traces"
        await run.client.post(url, content=export_of(*spans), headers=AS_JSON)
    records = await found(core)
    [action] = (await load_actions(core.log, run.trace_id)).actions
    assert (action.record.source, str(action.call)) == ("otlp", 'stock(sku="a")')
    assert traffic_versions(records)[action.record.id].inferred == "record"
    assert (await write_report(core, run.trace_id, tmp_path / "report.md")).records == len(records)


async def test_parallel_calls_with_equal_tokens_are_paired_by_their_words(
    server, gateway, upstream
):
    start = time.time_ns()
    answers = [{"role": "assistant", "content": word} for word in ("Four.", "Five.")]
    async with httpx.AsyncClient() as client:
        for answer in answers:
            upstream.answer = lambda call, said=answer: call.reply(completion(said, (40, 2)))
            request = {"model": "smol", "messages": QUESTION}
            await client.post(f"{gateway}/v1/chat/completions", json=request)
    end = time.time_ns()
    spans = [step(n, 0, chat(says=said), start, end) for n, said in enumerate(answers[::-1], 1)]
    await export(server, *spans)
    calls = {call.id: call.summary for call in await found(server, "kind:model")}
    reports = await found(server, "source:otlp")
    assert [calls[one.duplicate_of] for one in reports] == [one.summary for one in reports]
