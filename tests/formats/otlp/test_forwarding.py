import gzip
import json
import subprocess
import sys

import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.base.records import Content, Entry
from mellow.base.units import MINUTE, now
from mellow.core import open_core
from mellow.dialects.reading import conversation_of
from mellow.formats.otlp.forwarding.cursor import Cursor, cursor_file
from mellow.formats.otlp.spans import PROTOBUF
from mellow.ingest.server.service import serving
from tests.support.command import mellow
from tests.support.logfiles import found, written
from tests.support.logs import append, made_up
from tests.support.settings import write_settings
from tests.support.spans import TRACE, entry_of, span
from tests.support.traffic import record_chat, record_http
from tests.support.upstream import Upstream
from tests.support.waiting import eventually


class Collector(Upstream):
    """Set `refusal` to a function of a batch's spans that gives the arguments of a reply."""

    def __init__(self):
        super().__init__()
        self.spans, self.refusal, self.answer = [], lambda spans: None, self._take

    @property
    def names(self):
        return [one.name for one in self.spans]

    async def _take(self, call):
        request = service.ExportTraceServiceRequest.FromString(gzip.decompress(call.body))
        spans = request.resource_spans[0].scope_spans[0].spans
        if refusal := self.refusal(spans):
            await call.reply(*refusal)
        else:
            self.spans += spans
            await call.reply(headers={"Content-Type": PROTOBUF})


def forward_to(home, url, more=""):
    write_settings(home, f'[forward]\nendpoint = "{url}"\n{more}')


@pytest.fixture
async def collector(home):
    async with Collector() as collector:
        forward_to(home, collector.url)
        yield collector


@pytest.fixture
async def core(collector, core):
    return core


async def send(core):
    """Returns the warnings."""
    await written(core)
    forwarder, warnings = await core.forwarding.forwarder(), []
    forwarder.warn = warnings.append
    await forwarder.send()
    return warnings


def tools(home, *names):
    return append(home, [made_up(tool=name) for name in names])


def attributes_of(one):
    return {p.key: getattr(p.value, p.value.WhichOneof("value")) for p in one.attributes}


async def test_nothing_is_sent_from_before_it_was_configured(home, collector):
    write_settings(home)
    async with open_core(home):
        await tools(home, "before")
    assert not collector.calls and not cursor_file(home).exists()
    forward_to(home, collector.url)
    async with open_core(home):
        await tools(home, "after")
    assert collector.names == ["execute_tool after"]


@pytest.mark.slow
def test_it_loads_nothing_heavy_while_it_is_off():
    script = (
        "import asyncio, sys; from mellow.core import open_core, Home\n"
        "async def main():\n async with open_core(Home.find()): pass\n"
        "asyncio.run(main()); print({'httpx', 'google.protobuf'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"set()\n"


async def test_without_content_only_metadata_leaves(core, collector):
    await record_chat(core, "private", answer="private", trace_id=TRACE)
    await record_http(
        core,
        "http://shop.test/private?q=private",
        headers=[("X-User", "private")],
        status=500,
        response=b"private",
    )
    failure = span(
        {"tool.name": "t", "input.value": "private"}, status={"code": 2, "message": "private"}
    )
    for entry in (entry_of(failure), entry_of(span(name="private"))):
        await core.recorder.record(entry)
    await send(core)
    assert sorted(collector.names) == ["GET shop.test", "chat smol", "execute_tool t", "span"]
    assert not [call for call in collector.calls if b"private" in gzip.decompress(call.body)]
    chat = collector.spans[collector.names.index("chat smol")]
    assert chat.trace_id.hex() == TRACE
    assert attributes_of(chat).items() >= {
        ("openinference.span.kind", "LLM"),
        ("llm.token_count.prompt", 12),
        ("gen_ai.usage.output_tokens", 3),
    }
    assert sum(one.status.code == one.status.STATUS_CODE_ERROR for one in collector.spans) == 2


async def test_with_content_both_conventions_carry_the_masked_conversation(home, core, collector):
    forward_to(home, collector.url, "content = true")
    await record_chat(core, "Use sk-" + "Zq81" * 10, "OK", "Stock?", answer="None")
    await written(core)
    await core.recorder.record(entry_of(span({"tool.name": "t", "output.value": "42 units"})))
    await core.recorder.record(entry_of(span({"output.value": "done"}, name="plan")))
    await send(core)
    chat, tool, _ = map(attributes_of, collector.spans)
    assert collector.names == ["chat smol", "execute_tool t", "plan"]
    assert "Zq81" not in str(collector.spans)
    assert chat["llm.input_messages.2.message.content"] == "Stock?"
    assert json.loads(chat["gen_ai.output.messages"])[0]["parts"][0]["content"] == "None"
    assert tool["output.value"] == "42 units"


async def test_an_outage_and_a_restart_lose_and_repeat_nothing(home, collector, monkeypatch):
    monkeypatch.setattr("mellow.formats.otlp.forwarding.forwarder._backoff", lambda failures: 0)
    monkeypatch.setattr("mellow.formats.otlp.forwarding.scheduler.LOOK_SECONDS", 0.01)
    collector.refusal = lambda spans: collector.spans and (b"", 503)
    async with open_core(home):
        await tools(home, *map(str, range(600)))
    assert len(collector.spans) == 256
    attempts = len(collector.calls)
    async with serving(home):
        await eventually(lambda: len(collector.calls) > attempts)
        collector.refusal = lambda spans: None
        await eventually(lambda: Cursor.read(cursor_file(home)).seq == 600)
    assert collector.names == [f"execute_tool {number}" for number in range(600)]


@pytest.mark.parametrize(
    ("refusal", "says"),
    [
        ((b"", 401), "Check forward.headers_env"),
        ((b"", 404), "Check forward.endpoint"),
        ((b"<html>", 200, {"Content-Type": "text/html"}), "with a web page"),
        ((b"HTTP request to an HTTPS server", 400), "HTTPS server. Check forward.endpoint"),
    ],
)
async def test_records_wait_while_a_setting_is_wrong(home, core, collector, refusal, says):
    await tools(home, "a")
    collector.refusal = lambda spans: refusal
    with pytest.raises(MellowError, match=says):
        await send(core)
    collector.refusal = lambda spans: None
    assert (await send(core), collector.names) == ([], ["execute_tool a"])


async def test_a_collector_that_asks_for_a_pause_gets_it(home, collector):
    collector.refusal = lambda spans: (b"", 429, {"Retry-After": "600"})
    for _ in range(2):
        async with open_core(home):
            await tools(home, "a")
    assert len(collector.calls) == 1
    assert Cursor.read(cursor_file(home)).retry_us > now() + 9 * MINUTE


@pytest.mark.parametrize("status", [400, 413])
async def test_a_record_that_is_refused_takes_no_other_with_it(home, core, collector, status):
    await tools(home, "a", "b", "bad", "c")
    collector.refusal = lambda spans: "bad" in [s.name[-3:] for s in spans] and (b"No", status)
    [warning] = await send(core)
    assert warning == f"The collector rejected 1 record for good (#3): HTTP {status} No."
    assert [name[-1] for name in collector.names] == ["a", "b", "c"]


async def test_a_record_whose_content_is_refused_goes_without_it(home, core, collector):
    forward_to(home, collector.url, "content = true")
    collector.refusal = lambda spans: "War and Peace" in str(spans) and (b"", 413)
    await record_chat(core, "War and Peace")
    assert await send(core) == ["#1 was forwarded without its content: HTTP 413."]
    assert collector.names == ["chat smol"]


async def test_a_partial_success_is_counted_and_not_sent_again(home, core, collector):
    await tools(home, "a", "b")
    collector.refusal = lambda spans: [{"partialSuccess": {"rejectedSpans": "1"}}]
    assert len(await send(core) + await send(core)) == len(collector.calls) == 1
    assert Cursor.read(cursor_file(home)) == Cursor(2, sent=1, rejected=1)


async def test_records_deleted_before_they_were_sent_are_reported(home, core, collector):
    await tools(home, "a", "b")
    await core.clear()
    assert await send(core) == ["2 records left the log before being forwarded."]


async def test_a_key_comes_from_the_environment_and_is_never_quoted(home, collector, monkeypatch):
    forward_to(home, collector.url, 'headers_env = { Authorization = "COLLECTOR" }')
    collector.refusal = lambda spans: (b"Zq81-horse-staple is unknown", 401)
    async with open_core(home) as core:
        await tools(home, "a")
        with pytest.raises(MellowError, match=r"COLLECTOR, which .* is not set"):
            await send(core)
        monkeypatch.setenv("COLLECTOR", "Bearer Zq81-horse-staple")
        with pytest.raises(MellowError, match=r"401 __masked_\w+ is unknown"):
            await send(core)
    assert collector.calls[0].header("authorization") == "Bearer Zq81-horse-staple"


async def test_a_log_does_not_forward_into_itself(home, collector):
    async with serving(home) as core:
        forward_to(home, core.bridge.me.url)
        await tools(home, "a")
        with pytest.raises(MellowError, match="own intake"):
            await send(core)
        assert await found(core, "source:otlp") == []


async def test_logs_that_forward_to_each_other_come_to_rest(home, collector, tmp_path):
    forward_to(other := Home.at(tmp_path / "other"), collector.url)
    async with serving(home) as ours, serving(other) as theirs:
        forward_to(home, theirs.bridge.me.url, "content = true")
        forward_to(other, ours.bridge.me.url)
        await ours.recorder.record(Entry(root := made_up(kind="run", trace_id=TRACE), Content()))
        await record_chat(ours, "Stock?", trace_id=TRACE, parent_id=root.id)
        for core in (ours, theirs) * 2:
            await send(core)
        assert await ours.log.count() == await theirs.log.count() == 2
        [chat] = await found(theirs, "kind:model")
        assert (chat.trace_id, chat.parent_id, chat.input_tokens) == (TRACE, root.id, 12)
        assert conversation_of(await theirs.log.entry(chat)).messages[0].text == "Stock?"


@pytest.mark.slow
async def test_the_command_sends_what_waits_and_says_how_far_behind_it_is(home, core, collector):
    await tools(home, "a", "b")
    collector.refusal = lambda spans: (b"", 503)
    failed = await mellow("forward", "--json")
    assert (failed.status, failed.json["waiting"]) == (1, 2) and "503" in failed.err
    collector.refusal = lambda spans: None
    done = await mellow("forward")
    assert done.status == 0 and "Sent 2 records" in done.out and "Nothing waits" in done.out
