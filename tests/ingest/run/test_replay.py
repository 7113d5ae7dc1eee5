import asyncio
import gzip
import socket
from contextlib import suppress

import pytest

from mellow.base.errors import UsageError
from mellow.base.records import Payload
from mellow.formats.export import Selection, export
from mellow.ingest.run.offline.loading import load_recording
from mellow.ingest.run.offline.request_key import RequestKeys
from tests.support.proxying import running, told
from tests.support.settings import write_settings
from tests.support.upstream import DONE, delta, event
from tests.support.wire import CHAT, ask, chat_body, connection

KEY = "sk-Canary0123456789abcdef"


async def test_a_stream_comes_back_event_by_event_at_no_cost(
    home, run, upstream, replaying, monkeypatch
):
    write_settings(home, "[prices.smol]\ninput = 1\noutput = 1")
    usage = event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})
    events = [delta(content="Hi"), delta("stop"), usage, DONE]
    upstream.answer = lambda call: call.stream(*events)
    monkeypatch.setenv("http_proxy", upstream.url)
    url = f"http://model.invalid{CHAT}"
    await run.client.post(url, content=chat_body())

    async with replaying() as again, connection(again.endpoint.url) as client:
        client.send("POST", url, again.authorization, "Accept: */*", "Host: model.invalid")
        await client.head()
        assert [await client.chunk() for _ in range(5)] == [*events, b""]

    [(original, _)], [(replayed, _)] = await run.entries(), await again.entries()
    assert (original.locality, original.cost) == ("cloud", 9e-6)
    assert (replayed.locality, replayed.cost, replayed.replay_of) == ("local", 0, original.id)
    assert replayed.summary == "smol: Hi" and not again.playback.failure


async def test_requests_may_be_reordered_and_repeats_are_answered_in_turn(run, upstream, replaying):
    for path in "aab":
        await run.client.get(f"{upstream.url}/{path}")

    async with replaying() as again:
        answers = [(await again.client.get(f"{upstream.url}/{path}")).text for path in "baaa"]

    assert answers[:3] == ["/b 3", "/a 1", "/a 2"]
    assert "more often" in answers[3] and "more often" in again.playback.failure


async def test_what_differs_on_every_run_is_ignored(run, upstream, replaying):
    def send(client, n, query, body):
        volatile = {"X-Request-Id": n, "User-Agent": n, "X-Stainless-OS": n, "Idempotency-Key": n}
        return asyncio.gather(
            client.post(f"{upstream.url}/json?{query}", headers=volatile, content=body),
            client.post(f"{upstream.url}/upload", files={"file": b"data"}),
        )

    await send(run.client, "1", "a=1&b=x+y", '{"a":1,"b":2}')
    async with replaying() as again:
        await send(again.client, "2", "b=x%20y&a=1", '{"b": 2, "a": 1}')

    assert (again.playback.replayed, told(again)) == (2, "")


async def test_a_differing_request_fails_with_a_diff_against_the_nearest(run, upstream, replaying):
    for text in ("Tell me a story", "Stock of ab-100?"):
        await run.client.post(upstream.url + CHAT, content=chat_body(text), auth=("me", KEY))

    async with replaying() as again:
        body, beta = chat_body("Stock of AB-100?"), {"Anthropic-Beta": "new"}
        response = await again.client.post(upstream.url + CHAT, content=body, headers=beta)

    assert response.status_code == 400 and again.playback.failure
    assert "- Stock of ab-100?" in told(again) and "+ Stock of AB-100?" in told(again)
    assert "anthropic-beta" in told(again) and "authorization" not in told(again)


async def test_a_compressed_answer_is_replayed_plain(run, upstream, replaying):
    zipped = {"Content-Encoding": "gzip"}
    upstream.answer = lambda call: call.reply(gzip.compress(b"text"), 404, zipped)
    await run.client.get(upstream.url)

    async with replaying() as again:
        response = await again.client.get(upstream.url)

    assert (response.status_code, response.text, again.playback.failure) == (404, "text", None)


async def test_a_server_that_was_down_is_down_again(run, replaying):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        first = await run.client.get(url)

    async with replaying() as again:
        second = await again.client.get(url)

    assert (second.status_code, second.text) == (502, first.text)


async def test_a_body_that_was_cut_is_refused_with_the_reason(run, upstream, replaying):
    async def break_off(call):
        await call.begin()
        await call.send(b"half")
        call.writer.close()

    upstream.answer = break_off
    await ask(run.endpoint.url, "GET", f"{upstream.url}/", run.authorization)

    async with replaying() as again:
        answer = await ask(again.endpoint.url, "GET", f"{upstream.url}/", again.authorization)

    assert "its response is not whole: the exchange ended before" in answer.message


async def test_withheld_content_is_refused_before_the_program_starts(home, run, upstream):
    write_settings(home, '[log]\ncontent = "metadata"')
    await run.core.recorder.apply_policy()
    await run.client.get(upstream.url)
    await run.entries()

    with pytest.raises(UsageError, match="was withheld"):
        await load_recording(home, run.trace_id, None)


async def test_nothing_is_dialled_or_looked_up(run, upstream, replaying, monkeypatch):
    await run.client.get(upstream.url)
    attempts = []

    async with replaying() as again:
        upgrade = ("Connection: Upgrade", "Upgrade: websocket", again.authorization)
        async with again.tunnel(upstream.port) as client, again.tunnel(80, "shop.invalid") as named:
            with monkeypatch.context() as patch:
                patch.setattr(socket, "getaddrinfo", lambda *given, **_: attempts.append(given))
                patch.setattr(socket.socket, "connect", lambda *given: attempts.append(given))
                client.writer.write(b"SSH-2.0-test\r\n")
                named.send("GET", "/")
                with suppress(ConnectionResetError):
                    assert await client.reader.read() == b""
                assert (await named.answer()).status == 400
        socket_answer = await ask(again.endpoint.url, "GET", f"{upstream.url}/ws", *upgrade)

    assert "not in the recording" in socket_answer.message
    assert (attempts, again.playback.refused) == ([], 3)


async def test_a_program_that_asks_nothing_fails_and_one_that_asks_less_is_told(
    run, upstream, replaying
):
    for path in "ab":
        await run.client.get(f"{upstream.url}/{path}")

    async with replaying() as again:
        assert "none of the recorded" in again.playback.failure
        await again.client.get(f"{upstream.url}/a")

    assert not again.playback.failure and "1 recorded request not made: #2 GET /b" in told(again)


async def test_from_a_step_on_requests_go_out_and_none_before_it(run, upstream, replaying):
    for path in ("pay", "ask", "tell"):
        await run.client.get(f"{upstream.url}/{path}")

    async with replaying(live_from=1) as again:
        paths = ("pay-twice", "pay", "ask-anew", "tell")
        answers = [(await again.client.get(f"{upstream.url}/{path}")).text for path in paths]

    assert "not in the recording" in answers[0]
    assert answers[1:] == ["/pay 1", "/ask-anew 4", "/tell 5"]
    assert [bool(record.replay_of) for record, _ in await again.entries()][1:] == [1, 0, 0]


async def test_a_placeholder_is_never_sent_to_a_server(run, upstream, replaying):
    cookie = {"Set-Cookie": "visit=Zx81Qp0Lm42Tt"}
    upstream.answer = lambda call: call.reply({"access_token": KEY}, headers=cookie)
    await run.client.get(f"{upstream.url}/login")
    await run.client.get(f"{upstream.url}/next", headers={"Authorization": f"Bearer {KEY}"})

    async with replaying(live_from=1) as again:
        token = (await again.client.get(f"{upstream.url}/login")).json()["access_token"]
        with_cookie = await again.client.get(f"{upstream.url}/next")
        with_token = await again.client.get(upstream.url, headers={"Authorization": token})

    assert (with_cookie.status_code, with_token.status_code) == (200, 400)
    assert len(upstream.calls) == 3 and "__masked" not in repr(upstream.calls)


@pytest.mark.parametrize(
    ("source", "step", "message"),
    [
        ("last", "zz", "no step 'zz'"),
        ("no/such.jsonl", None, "Cannot read"),
        ("f00", None, "no tr"),
    ],
)
async def test_a_wrong_reference_is_explained(home, run, upstream, source, step, message):
    await run.client.get(upstream.url)
    await run.entries()

    with pytest.raises(UsageError, match=message):
        await load_recording(home, source, step)


@pytest.fixture
def exported(run, upstream, tmp_path):
    async def exported(selection=f"trace:{run.trace_id}", **options):
        await run.client.post(upstream.url + CHAT, content=chat_body(), headers={"X-Api-Key": KEY})
        await run.entries()
        await export(run.core, Selection(selection), tmp_path / "run.jsonl", **options)
        return tmp_path / "run.jsonl"

    return exported


@pytest.mark.parametrize(
    ("variable", "expected"), [("SHOP_KEY", "SHOP_KEY"), ("LD_PRELOAD", "ANTHROPIC_API_KEY")]
)
async def test_an_export_as_git_checks_it_out_names_only_key_variables(
    home, run, exported, monkeypatch, variable, expected
):
    with monkeypatch.context() as patch:
        patch.setenv(variable, KEY)
        run.core.capture.caught_up_masker().read_variable(variable)
    path = await exported()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")

    assert list((await load_recording(home, str(path), None)).stand_in_keys()) == [expected]
    assert not (await load_recording(home, str(path), "1")).stand_in_keys()


async def test_an_export_that_cannot_serve_is_refused(home, run, upstream, exported):
    async def refused(path, message):
        with pytest.raises(UsageError, match=message):
            await load_recording(home, str(path), None)

    await refused(await exported(content=False), "was withheld")
    path = await exported()
    path.write_text(path.read_text().replace("Hello", "Howdy"))
    await refused(path, "does not verify")
    async with running(run.core) as other:
        await other.client.get(upstream.url)
    await refused(await exported("source:run"), "holds 2 traces")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('{"a":1}', '{"a":true}'),
        ("[1,2]", "[2,1]"),
        ("[0.10000000000000000001]", "[0.10000000000000000002]"),
        ("a=1&a=2", "a=2&a=1"),
        ("a=1%26b%3D2", "a=1&b=2"),
    ],
)
def test_bodies_that_mean_something_else_are_not_alike(one, other):
    form = [("Content-Type", "application/x-www-form-urlencoded")]
    keys = RequestKeys()
    first, second = (
        keys.key(keys.read("POST", "http://a/", Payload(form, b.encode()))) for b in (one, other)
    )
    assert first != second
