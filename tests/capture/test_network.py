"""Every sender against one table of proxy and certificate rules.

Every name and address resolves to loopback here, so nothing leaves the machine.
"""

import asyncio
import socket
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from mellow.base.addresses import origin_of
from mellow.base.errors import MellowError
from mellow.base.settings import ForwardSettings, WorkspaceSettings
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.http import policy
from mellow.capture.providers.listing import list_models
from mellow.capture.providers.provider import Provider
from mellow.doctor.agents import _check_reachable
from mellow.doctor.context import CheckContext, CheckOptions
from mellow.doctor.redaction import Redactor
from mellow.formats.otlp.forwarding.forwarder import Collector
from mellow.ingest.run.endpoint import CertificateAuthority
from mellow.ingest.server.service import serving
from mellow.ingest.server.tunnel import StreamPair, splice
from mellow.runtime.channels import Webhook
from mellow.runtime.tools.mcp.connection import McpConnection
from mellow.runtime.tools.mcp.launch import Launch
from mellow.runtime.tools.tool import ToolFailed
from mellow.runtime.workspaces import Workspace
from tests.support.proxying import running
from tests.support.settings import write_settings
from tests.support.socks import Socks
from tests.support.upstream import Upstream
from tests.support.wire import ask

# Each sender returns None if the server answered, or else what the user is told.


async def gateway(core, url):
    write_settings(core.home, f'[providers.far]\nbase_url = "{url}"')
    async with serving(core.home) as server:
        got = await ask(server.bridge.me.url)
    return None if got.status == 200 else got.message


async def run(core, url):
    async with running(core) as proxy:
        response = await proxy.client.get(url)
    return None if response.status_code == 200 else response.json()["error"]["message"]


async def sender(core, url):
    """Replay, send, PingMate, agents and their tools. The path is one that httpx would tidy."""
    sent = await core.sender.send(Context("pingmate"), Request("GET", f"{url}/a/../b"))
    return sent.entry.record.error


async def listing(core, url):
    """Discovery, and the doctor's check of a provider."""
    return (await list_models(core.sender, Provider("far", "openai", url), None)).problem


async def doctors_tool_check(core, url):
    async with CheckContext.open(core.home, CheckOptions()) as context:
        check = await _check_reachable(context, "tool", [url])
    return check.detail if check.state == "failed" else None


async def mcp(core, url):
    connection = McpConnection(
        Launch(url, (), core.home.data_folder), core.capture.caught_up_masker()
    )
    try:
        await connection.list_tools(10)
    except ToolFailed as error:
        return str(error)
    finally:
        await connection.close()
    return None


async def forwarding(core, url):
    collector = Collector(core.capture.caught_up_masker())
    try:
        await collector.post(ForwardSettings(endpoint=f"{url}/v1/traces"), b"", 0)
    except MellowError as error:
        return str(error)
    finally:
        await collector.close()
    return None


async def channel(core, url):
    return (await Webhook(core.sender, url).post("{}", 10, lambda: asyncio.sleep(0))).problem


async def workspace(core, url):
    team = Workspace("team", WorkspaceSettings(url=url, api_key_env="TEAM_KEY"))
    try:
        await team.request(core.sender, Context("sandbox"), "/v1/identity", timeout=10)
    except MellowError as error:
        return str(error)
    return None


SENDERS = [gateway, run, sender, listing, doctors_tool_check, mcp, forwarding, channel, workspace]
every_sender = pytest.mark.parametrize("send", SENDERS)


async def answer_anything(call):
    """With 200, and as an MCP server without tools where it is asked as one."""
    asked = call.json if call.body.startswith(b'{"jsonrpc"') else {}
    me = {"name": "shop", "version": "1"}
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": me},
        "tools/list": {"tools": []},
    }
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if asked.get("method") in results:
        reply = {"result": results[asked["method"]]}
    await call.reply({"jsonrpc": "2.0", "id": asked["id"]} | reply if "id" in asked else {})


async def act_as_proxy(call):
    if call.method != "CONNECT":
        await answer_anything(call)
        return
    far = StreamPair(
        *await asyncio.open_connection("127.0.0.1", int(call.target.rpartition(":")[2]))
    )
    call.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
    try:
        await splice(StreamPair(call.reader, call.writer), far)
    finally:
        far.writer.close()
        call.writer.close()


@pytest.fixture
async def world(tmp_path, monkeypatch):
    """Servers with a company's certificates, and proxies of each kind."""
    resolve = socket.getaddrinfo

    def to_loopback(host, *rest, **named):
        if host == "inside.test":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    authority = CertificateAuthority(tmp_path)
    roots = tmp_path / "roots" / "company.pem"
    roots.parent.mkdir()
    roots.write_bytes(b"\xef\xbb\xbf" + authority.certificate.replace(b"\n", b"\r\n"))
    for name in (*policy.ROOT_VARIABLES, "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))
    monkeypatch.setenv("TEAM_KEY", "team-key-123456")
    async with AsyncExitStack() as stack:

        async def start(answer, host=None):
            server = Upstream(tls=host and authority.context_for(host))
            server.answer = answer
            return await stack.enter_async_context(server)

        async def url_of(origin):
            address = origin_of(origin)
            server = await start(answer_anything, address.host if address.port == 443 else None)
            return f"{origin}:{server.port}"

        deaf = stack.enter_context(socket.socket())
        deaf.bind(("127.0.0.1", 0))
        proxies = {
            "http": await start(act_as_proxy),
            "tls": await start(act_as_proxy, "proxy.test"),
            "strict": await start(lambda call: call.reply(status=407)),
            "socks": await stack.enter_async_context(Socks()),
            "locked": await stack.enter_async_context(Socks((b"me", b"p@ss"))),
        }
        places = {name: f"proxy.test:{proxy.port}" for name, proxy in proxies.items()}
        places["down"] = f"proxy.test:{deaf.getsockname()[1]}"
        # The SOCKS library may resolve a proxy's name by itself.
        places |= {name: f"127.0.0.1:{proxies[name].port}" for name in ("socks", "locked")}
        places["socks_down"] = f"127.0.0.1:{deaf.getsockname()[1]}"

        def set_variables(text, url=""):
            for setting in filter(None, text.split(";")):
                name, _, value = setting.strip().partition("=")
                monkeypatch.setenv(name, value.format(port=url.rpartition(":")[2], **places))

        yield SimpleNamespace(
            url_of=url_of, set=set_variables, proxies=proxies, places=places, roots=roots
        )


SHOP = "https://api.shop.test"
ROUTES = [
    (SHOP, "", None),
    (SHOP, "https_proxy=http://{http}", "http"),
    (SHOP, "HTTPS_PROXY={http}", "http"),
    (SHOP, "HTTPS_PROXY=http://{down}; https_proxy=http://{http}/", "http"),
    (SHOP, "HTTP_PROXY=http://{down}", None),
    (SHOP, "ALL_PROXY=http://{http}", "http"),
    (SHOP, "ALL_PROXY=socks5://{socks_down}; HTTPS_PROXY=http://{http}", "http"),
    (SHOP, "https_proxy=https://{tls}", "tls"),
    (SHOP, "ALL_PROXY=socks5://{socks}", "socks"),
    (SHOP, "all_proxy=socks5h://me:p%40ss@{locked}", "locked"),
    (SHOP, "ALL_PROXY=http://{down}; NO_PROXY=other.test, .shop.test", None),
    (SHOP, "ALL_PROXY=http://{down}; no_proxy=api.shop.test:{port}", None),
    (SHOP, "ALL_PROXY=http://{http}; no_proxy=api.shop.test:1,hop.test", "http"),
    ("https://192.0.2.7", "ALL_PROXY=http://{down}; NO_PROXY=192.0.2.0/24", None),
    ("https://127.0.0.1", "ALL_PROXY=http://{down}", None),
    ("http://api.shop.test", "HTTP_PROXY=http://{http}", "http"),
    ("http://api.shop.test", "ALL_PROXY=socks5h://{socks}", "socks"),
]


@every_sender
@pytest.mark.parametrize(("origin", "variables", "expected"), ROUTES)
async def test_a_call_takes_the_route_that_the_variables_give(
    core, world, send, origin, variables, expected
):
    url = await world.url_of(origin)
    world.set(variables, url)
    assert await send(core, url) is None
    if (send, origin, expected) == (doctors_tool_check, "http://api.shop.test", "http"):
        expected = None  # It sends no request, which is all that this proxy would note.
    used = [name for name, proxy in world.proxies.items() if proxy.requests]
    assert used == ([expected] if expected else [])


@every_sender
async def test_a_proxy_gets_its_credentials(core, world, send):
    world.set("ALL_PROXY=http://me:p%40ss@{http}")
    for origin in (SHOP, "http://api.shop.test"):
        assert await send(core, await world.url_of(origin)) is None
    sent = {call.header("proxy-authorization") for call in world.proxies["http"].requests}
    assert sent == {"Basic bWU6cEBzcw=="}


@every_sender
@pytest.mark.parametrize(
    ("variables", "told"),
    [
        (
            "HTTPS_PROXY=me:hunter2@{down}",
            "listening at the proxy http://{down} (from HTTPS_PROXY)",
        ),
        ("all_proxy=socks5://{socks_down}", "listening at the proxy socks5://{socks_down}"),
        ("https_proxy=me:hunter2@{strict}", "HTTP 407. Check its user name and password"),
        ("ALL_PROXY=socks5://me:hunter2@{locked}", "the proxy socks5://{locked} (from ALL_PROXY)"),
        ("ALL_PROXY=http://{socks}", "did not answer as an HTTP proxy does"),
        ("ALL_PROXY=ftp://me:hunter2@{http}", "ALL_PROXY does not name a proxy"),
    ],
)
async def test_a_proxy_that_fails_is_named_and_not_gone_round(core, world, send, variables, told):
    world.set(variables)
    problem = await send(core, await world.url_of(SHOP))
    assert told.format(**world.places) in problem
    assert "hunter2" not in problem
    assert "proxy.test" not in Redactor(core.home).text(problem)


@every_sender
async def test_an_unknown_issuer_is_refused_with_advice(core, world, send, tmp_path, monkeypatch):
    (tmp_path / "other.pem").write_bytes(CertificateAuthority(tmp_path).certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "other.pem"))
    assert "name it or its issuer in SSL_CERT_FILE" in await send(core, await world.url_of(SHOP))


@every_sender
async def test_each_variable_for_certificates_is_trusted(core, world, send, tmp_path, monkeypatch):
    (tmp_path / "other.pem").write_bytes(CertificateAuthority(tmp_path).certificate)
    for name in (*policy.ROOT_VARIABLES, "SSL_CERT_DIR"):
        with monkeypatch.context() as patch:
            patch.setenv("SSL_CERT_FILE", str(tmp_path / "other.pem"))
            patch.setenv(name, str(world.roots.parent if name.endswith("DIR") else world.roots))
            assert await send(core, await world.url_of(SHOP)) is None, name


@every_sender
@pytest.mark.parametrize("variables", ["", "ALL_PROXY={http}", "ALL_PROXY=socks5://{socks}"])
async def test_connections_have_tcp_keepalive(core, world, send, variables, monkeypatch):
    options = []
    start_tls = policy.start_tls

    def note(transport, *rest):
        used = transport.get_extra_info("socket")
        options.append(bool(used.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)))
        return start_tls(transport, *rest)

    monkeypatch.setattr(policy, "start_tls", note)
    world.set(variables)
    assert await send(core, await world.url_of(SHOP)) is None
    assert set(options) == {True}


@pytest.mark.parametrize(
    ("scheme", "host", "asked"),
    [
        ("socks5", "api.shop.test", "127.0.0.1"),
        ("socks5", "inside.test", "inside.test"),
        ("socks5h", "api.shop.test", "api.shop.test"),
        ("socks4", "api.shop.test", "127.0.0.1"),
        ("socks4a", "api.shop.test", "api.shop.test"),
    ],
)
async def test_the_scheme_says_who_resolves_a_name(core, world, scheme, host, asked):
    world.set(f"ALL_PROXY={scheme}://{{socks}}")
    assert await sender(core, await world.url_of(f"http://{host}")) is None
    assert world.proxies["socks"].requests == [asked]


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("a.test,*", "https://shop.test", True),
        ("SHOP.test", "https://api.shop.test", True),
        ("*.shop.test", "https://api.shop.test.", True),
        ("a.test shop.test:443", "https://shop.test", True),
        ("shop.test:443", "http://shop.test", False),
        ("https://shop.test/", "https://shop.test", True),
        ("http://shop.test", "https://shop.test", False),
        ("hop.test,,.", "https://shop.test", False),
        ("2.7", "https://192.0.2.7", False),
        ("192.0.2.7:8443", "https://192.0.2.7:8443", True),
        ("192.0.2.*", "https://192.0.2.7", True),
        ("192.0.2.0/30", "https://192.0.2.7", False),
        ("2001:db8::/32", "https://[2001:db8::1]", True),
        ("2001:db8::1", "https://[2001:db8:0::1]", True),
        ("[2001:db8::1]:443", "https://[2001:db8::1]", True),
        ("192.0.2.0/24", "https://[2001:db8::1]", False),
    ],
)
def test_no_proxy_takes_names_ports_and_networks(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("all_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (policy.proxy_for(origin_of(url)) is None) == is_direct


@pytest.mark.parametrize(
    "value", ["http://", "http://[", "h:99999", "h:x", "me:12/3@h:1", "me:1#2@h", "a b", "'h:1'"]
)
def test_a_value_that_names_no_proxy_is_refused(monkeypatch, value):
    monkeypatch.setenv("https_proxy", value)
    with pytest.raises(policy.ProxyFailure, match="https_proxy does not name a proxy"):
        policy.proxy_for(origin_of(SHOP))
