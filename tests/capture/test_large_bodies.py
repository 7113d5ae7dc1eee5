"""Large bodies are masked and stored by the worker, as strongly as small ones are in place."""

import asyncio
import gzip
import json
import threading

import pytest

from mellow.capture import capture as capture_module
from mellow.capture import tap, worker
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.request import model_at_either_end
from mellow.formats.verify import verify_log
from tests.support.leaks import assert_nowhere
from tests.support.logfiles import seqs
from tests.support.upstream import DONE, SSE, delta
from tests.support.waiting import eventually, logged
from tests.support.wire import CHAT, ask, chat_body

SECRET = "Zq7CANARYx41Lm0Pw9Tt"
GZIP = {"Content-Encoding": "gzip"}
FILLER = "plain words " * 100_000


def relayed(core, request, *chunks, headers=(), ending="closed"):
    def start(copy, began):
        return core.capture.exchange_at_once(Context("gateway"), request, copy, began=began)

    call = core.capture.tap(request, start)
    call.respond(200, list(dict(headers).items()))
    for chunk in chunks:
        call.feed(chunk)
    call.finish(ending)


def chat(*said):
    messages = [{"role": "user", "content": text} for text in said]
    return Request("POST", f"http://m{CHAT}", (), json.dumps({"messages": messages}).encode())


@pytest.fixture(params=["worker", "no worker"])
def jobs(request, monkeypatch):
    """Whether each job of the worker gave a result. Without a worker, all is done in place."""
    if request.param == "no worker":
        monkeypatch.setattr(worker, "_PYTHON", ["false"])
    results, run = [], worker.Worker._run

    def noted(*arguments):
        result = run(*arguments)
        results.append(result is not None)
        return result

    monkeypatch.setattr(worker.Worker, "_run", noted)
    yield
    assert set(results) == {request.param == "worker"}


async def test_a_secret_in_a_large_body_is_masked_there_and_in_later_calls(core, jobs):
    secrets = [f"{SECRET}{n}" for n in range(4)]
    download = f"{FILLER}\nDB_PASSWORD={secrets[0]}\n".encode()
    cut = [delta(content=text) for text in ["word "] * 2000 + list(f"password={secrets[1]} and")]
    relayed(core, Request("GET", "http://m/file"), gzip.compress(download), headers=GZIP)
    relayed(core, chat("Go on"), *cut, headers=SSE, ending="cancelled")
    relayed(core, chat(f"{FILLER} API_KEY={secrets[2]}"))
    relayed(core, chat(f"{FILLER * 4} API_KEY={secrets[3]} lastword"))
    relayed(core, chat(" ".join(secrets)))
    await core.capture.taps.settle()

    file, stream, large, huge, small = await assert_nowhere(core, "CANARY", 5)
    assert file.content.response.body.startswith(FILLER.encode())
    assert (stream.record.outcome, len(stream.content.event_times_ms)) == ("cancelled", len(cut))
    assert FILLER.encode() in large.content.request.body
    assert (FILLER * 4).encode() in huge.content.request.body
    assert small.content.request.body.count(b"__masked_") == 4
    assert await seqs(core, "lastword") == [huge.record.seq]
    assert (await verify_log(core.log)).ok


async def test_an_event_too_large_to_parse_in_passing_is_read_at_the_end(core):
    events = [delta(content="Look: "), delta(content=FILLER), delta("stop") + DONE]
    relayed(core, chat("Draw"), *events, headers=SSE)

    [(record, content)] = await logged(core)
    assert (record.outcome, record.finish_reason) == ("ok", "stop")
    assert (content.output, len(content.event_times_ms)) == (f"Look: {FILLER}", 4)


@pytest.fixture
def busy_worker(server):
    """Keeps the server's worker at a job until the event is set."""
    release = threading.Event()
    ours = server.capture.taps.worker
    ours._thread.submit(release.wait)
    ours.submit(int)
    yield release
    release.set()


async def test_calls_pass_while_the_worker_is_busy_and_are_recorded_after(
    server, gateway, upstream, busy_worker
):
    for number in range(100):
        assert (await ask(gateway, "POST", CHAT, body=chat_body(f"n{number}"))).status == 200
    assert not server.bus.in_flight

    busy_worker.set()
    await eventually(lambda: server.log.count())
    questions = [entry.record.question for entry in await logged(server, 100)]
    assert questions == [f"n{number}" for number in range(100)]


async def test_calls_are_slowed_once_the_backlog_is_full(
    server, gateway, upstream, busy_worker, monkeypatch
):
    monkeypatch.setattr(tap, "BACKLOG_LIMIT", 1)
    await ask(gateway, "POST", CHAT, body=chat_body())
    second = asyncio.create_task(ask(gateway, "POST", CHAT, body=chat_body()))
    await asyncio.sleep(0.1)
    assert not second.done()

    busy_worker.set()
    assert (await second).status == 200


@pytest.mark.parametrize(
    ("body", "model"),
    [
        ('{"model":"a","messages":[BULK]}', "a"),
        ('{"messages":[BULK], "model" : "b", "tools":[{"model":"x"}]}\n', "b"),
        ('{"metadata":{"model":"x"},"messages":[BULK,{"model":"x"}]}', None),
        ('{"messages":[BULK],"text":"\\"model\\":\\"x\\"}"}', None),
    ],
)
def test_the_model_is_found_without_reading_the_bulk_of_a_request(body, model):
    data = body.replace("BULK", json.dumps("word " * 100)).encode()
    assert model_at_either_end(data[:100], data[-100:], None) == model


async def test_a_model_in_the_middle_of_a_large_request_is_found_too(core, monkeypatch):
    monkeypatch.setattr(capture_module, "_LONGEST_READ_IN_PLACE", 500)
    monkeypatch.setattr(capture_module, "_SKIMMED_BYTES", 100)
    body = json.dumps({"system": "a " * 200, "model": "m", "prompt": "b " * 200}).encode()
    request = Request("POST", f"http://m{CHAT}", (), body)

    assert core.capture.skim(request).model is None
    assert await core.capture.model_of_large(request) == "m"
