import asyncio
import ssl

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from mellow.base.records import Content, Entry
from mellow.capture.context import Context
from mellow.dialects.prices import with_cost
from mellow.ingest.run.endpoint import CertificateAuthority
from mellow.ingest.server.service import serving
from mellow.ingest.server.tunnel import StreamPair, splice
from tests.support.leaks import assert_nowhere
from tests.support.proxying import running, trusting
from tests.support.traffic import archive
from tests.support.upstream import DONE, Upstream, delta
from tests.support.waiting import eventually, logged
from tests.support.wire import CHAT, ask, chat_body, connection


async def test_a_model_call_over_https_streams_and_is_recorded_in_the_run(run, secure):
    seen = asyncio.Event()

    async def answer(call):
        await call.begin()
        await call.send(delta(content="Hel"))
        await seen.wait()
        await call.send(delta(content="lo"), delta("stop"), DONE, b"")

    secure.answer = answer
    async with run.client.stream("POST", secure.url + CHAT, content=chat_body()) as response:
        async for _ in response.aiter_raw():
            seen.set()

    [(record, _)] = await run.entries()
    assert (record.kind, record.source, record.summary) == ("model", "run", "smol: Hello")
    assert (record.url, record.parent_id) == (secure.url + CHAT, "a" * 16)
    assert secure.calls[0].body == chat_body()


async def test_the_proxys_credentials_go_no_further(run, upstream):
    await run.client.get(upstream.url, headers={"Host": "shop.test"})

    assert upstream.calls[0].header("proxy-authorization") is None
    assert upstream.calls[0].header("host") == "shop.test"
    await assert_nowhere(run.core, run.endpoint.credentials.partition(":")[2])


async def test_a_user_in_the_url_logs_in(run, upstream):
    url = upstream.url.replace("://", "://me:p%40ss@")
    await ask(run.endpoint.url, "GET", f"{url}/", run.authorization)

    assert upstream.calls[0].header("authorization") == "Basic bWU6cEBzcw=="


@pytest.mark.parametrize("given", [[], ["Proxy-Authorization: Basic bWVsbG93OsOp\xe9"]])
async def test_nobody_else_can_use_the_proxy(run, upstream, given):
    plain = await ask(run.endpoint.url, "GET", f"{upstream.url}/", *given)
    tunnel = await ask(run.endpoint.url, "CONNECT", f"127.0.0.1:{upstream.port}", *given)

    assert (plain.status, tunnel.status) == (407, 407)
    assert not upstream.calls and not await run.entries()


@pytest.mark.parametrize(("method", "target"), [("GET", "/"), ("CONNECT", "127.0.0.1:x")])
async def test_a_target_that_names_no_server_is_refused(run, method, target):
    assert (await ask(run.endpoint.url, method, target, run.authorization)).status == 400


async def test_no_key_is_left_on_disk_and_nothing_stays_after_the_run(core, secure):
    async with running(core) as run:
        await run.client.get(secure.url)
        files = [path.read_bytes() for path in run.endpoint.folder.iterdir()]

    assert len(files) == 2 and not any(b"PRIVATE" in file for file in files)
    assert not run.endpoint.folder.exists()


async def test_a_server_that_the_user_does_not_trust_gets_no_request(run, tmp_path):
    async with Upstream(tls=CertificateAuthority(tmp_path).context_for("127.0.0.1")) as stranger:
        response = await run.client.get(stranger.url)

    assert response.status_code == 502 and "SSL_CERT_FILE" in response.text
    assert not stranger.calls


async def test_a_program_that_does_not_trust_the_run_is_told_why(run, secure):
    async with run.tunnel(secure.port) as client:
        with pytest.raises(ssl.SSLCertVerificationError):
            await client.writer.start_tls(ssl.create_default_context(), server_hostname="127.0.0.1")

    [(record, _)] = await logged(run.core)
    assert record.outcome == "failed" and "MELLOW_AUTHORITY" in record.error


async def test_so_is_one_that_hangs_up_after_the_handshake(run, secure):
    async with run.tunnel(secure.port) as client:
        await client.writer.start_tls(trusting(run.endpoint), server_hostname="127.0.0.1")

    [(record, _)] = await logged(run.core)
    assert (record.method, record.outcome) == ("CONNECT", "failed")


async def test_a_spare_connection_is_no_failure(core, secure):
    async with running(core) as run:
        await run.client.get(secure.url)
        async with run.tunnel(secure.port) as spare:
            await spare.writer.start_tls(trusting(run.endpoint), server_hostname="127.0.0.1")

    assert [record.method for record, _ in await run.entries()] == ["GET"]


async def test_the_users_own_proxy_is_used_for_all_but_loopback(run, upstream, monkeypatch):
    async with Upstream() as own:
        own.answer = lambda call: call.reply(status=403 if call.method == "CONNECT" else 200)
        monkeypatch.setenv("ALL_PROXY", f"http://me:p%40ss@127.0.0.1:{own.port}")
        await run.client.get("http://shop.invalid/a")
        refused = await run.client.get("https://shop.invalid/a")
        await run.client.get(upstream.url)
        async with run.tunnel(22, "shop.invalid") as client:
            client.writer.write(b"SSH-2.0-test\r\n")
            assert await client.reader.read() == b""

    targets = ["http://shop.invalid/a", "shop.invalid:443", "shop.invalid:22"]
    assert [call.target for call in own.calls] == targets
    assert {call.header("proxy-authorization") for call in own.calls} == {"Basic bWU6cEBzcw=="}
    assert "did not connect to it: HTTP 403" in refused.text and len(upstream.calls) == 1


def test_a_call_through_the_gateway_is_priced_by_its_providers_host():
    call = (
        Context("run")
        .new_record("model", "")
        ._replace(
            locality="cloud",
            model="gpt-4o",
            input_tokens=1000,
            output_tokens=10,
            host="api.openai.com",
        )
    )
    urls = (f"https://api.openai.com{CHAT}", f"http://127.0.0.1:1337{CHAT}")

    entries = (Entry(call._replace(url=url), Content()) for url in urls)
    direct, relayed = (with_cost(entry, {}).record.cost for entry in entries)

    assert relayed == direct > 0


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_websockets_pass_through(run, users_authority, scheme):
    async def echo(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_str("first")
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4000)
        return socket

    app, large = web.Application(), archive(1_000_000)
    app.router.add_get("/", echo)
    tls = users_authority.context_for("127.0.0.1") if scheme == "https" else None
    await (server := TestServer(app)).start_server(ssl=tls)
    way = {"proxy": run.endpoint.url, "ssl": trusting(run.endpoint)}
    async with aiohttp.ClientSession() as session:
        socket = await session.ws_connect(server.make_url("/"), **way)
        assert await socket.receive_str() == "first"
        await socket.send_bytes(large)
        assert await socket.receive_bytes() == large
        assert (await socket.receive()).data == 4000
    await server.close()

    [(record, _)] = await run.entries()
    assert (record.status, record.outcome) == (101, "ok")


async def test_tls_that_offers_only_http_2_is_passed_on_unread(run, secure):
    secure.answer = lambda call: call.reply(b"direct")
    as_grpc = ssl.create_default_context()  # Trusts the user's own root, and not the run's.
    as_grpc.set_alpn_protocols(["h2"])

    async with run.tunnel(secure.port) as client:
        await client.writer.start_tls(as_grpc, server_hostname="127.0.0.1")
        client.send("GET", "/")
        assert (await client.answer()).body == b"direct"

    [(record, _)] = await run.entries()
    assert (record.method, record.outcome) == ("CONNECT", "ok")


async def test_a_connect_may_arrive_in_pieces_with_its_request_behind_it(run, upstream):
    connect = f"CONNECT 127.0.0.1:{upstream.port} HTTP/1.1\r\n{run.authorization}\r\n\r"
    async with connection(run.endpoint.url) as client:
        for byte in connect.encode():
            client.writer.write(bytes([byte]))
            await asyncio.sleep(0)
        client.writer.write(b"\nGET /inside HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert [(await client.head()).status, (await client.answer()).status] == [200, 200]

    assert upstream.calls[0].target == "/inside"


async def test_a_call_still_open_at_the_end_is_recorded_as_cancelled(core, upstream):
    upstream.answer = lambda call: call.closed_by_caller()
    async with running(core) as run, connection(run.endpoint.url) as client:
        client.send("GET", f"{upstream.url}/slow", run.authorization)
        await eventually(lambda: upstream.calls)

    assert [record.outcome for record, _ in await run.entries()] == ["cancelled"]


async def test_a_call_to_the_users_gateway_is_recorded_once(run, home, upstream):
    await run.client.get(f"{upstream.url}/before-the-server-started")
    async with serving(home) as server:
        gateway = server.bridge.me.url
        await run.client.post(gateway + CHAT, content=chat_body())
        await ask(gateway, "POST", CHAT, f"X-Mellow-Run: program-{'0' * 32}")

    _, of_run, of_stranger = [record for record, _ in await logged(run.core, 3)]
    assert (of_run.source, of_run.url, of_run.provider) == ("run", gateway + CHAT, "local")
    assert of_run.host == f"127.0.0.1:{upstream.port}"
    assert of_stranger.source == "gateway"
    assert not any(call.header("x-mellow-run") for call in upstream.calls)


@pytest.mark.parametrize("is_encrypted", [False, True])
async def test_https_goes_through_the_users_proxy_in_a_tunnel(
    run, users_authority, monkeypatch, is_encrypted
):
    tls = users_authority.context_for("127.0.0.1") if is_encrypted else None
    async with (
        Upstream(tls=users_authority.context_for("shop.invalid")) as shop,
        Upstream(tls=tls) as own,
    ):

        async def tunnel(call):
            far = StreamPair(*await asyncio.open_connection("127.0.0.1", shop.port))
            call.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await splice(StreamPair(call.reader, call.writer), far)

        own.answer, shop.answer = tunnel, lambda call: call.reply(b"in stock")
        monkeypatch.setenv("ALL_PROXY", own.url.replace("://", "://me:secret@"))
        answers = [(await run.client.get("https://shop.invalid/a")).text for _ in range(2)]

    assert answers == ["in stock"] * 2
    assert [call.target for call in own.calls] == ["shop.invalid:443"]
    assert (shop.calls[0].target, shop.calls[0].header("proxy-authorization")) == ("/a", None)
