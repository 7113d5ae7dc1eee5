"""Real programs that go round the proxy in a replay."""

import asyncio
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.ingest.run.offline import seccomp
from mellow.ingest.run.offline.first_bytes import http_in, is_too_short
from tests.support.command import mellow
from tests.support.proxying import told
from tests.support.upstream import Upstream


def _kernel_can_watch():
    with ThreadPoolExecutor(1) as thread:
        listener = thread.submit(seccomp.install).result()
    if listener is not None:
        os.close(listener)
    return listener is not None


needs_kernel = pytest.mark.skipif(not _kernel_can_watch(), reason="seccomp cannot be used here")
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
slow = pytest.mark.slow

REQUEST = r"'POST /refund?id=7 HTTP/1.1\r\nHost: shop\r\n\r\n'"
PYTHON = "import asyncio, socket, ssl, sys\nat = '127.0.0.1', int(sys.argv[1])\n"
PLAIN = "socket.create_connection(at)"
TLS = f"ssl.create_default_context().wrap_socket({PLAIN}, server_hostname=at[0])"
STREAMS = f"""
async def main():
    reader, writer = await asyncio.open_connection(*at, ssl=True)
    writer.write(b{REQUEST})
    await reader.read(1)
try: asyncio.run(main())
except OSError: pass
"""
NODE = "const port = +process.argv[1]; const ignore = () => {};"
NODE_HTTP2 = (
    "require('http2').connect(`http://127.0.0.1:${port}`,"
    " {createConnection: () => require('net').connect(port, '127.0.0.1')}).on('error', ignore)"
    ".request({':path': '/'}).on('error', ignore).end()"
)


def python(connection, *options):
    script = f"try: s = {connection}; s.sendall(b{REQUEST}); s.recv(1)\nexcept OSError: pass"
    return sys.executable, *options, "-c", PYTHON + script


def node_socket(module):
    connect = f"require('{module}').connect(port, '127.0.0.1').on('error', ignore)"
    return f"{connect}.resume().end({REQUEST})"


def node(script):
    return "node", "-e", NODE + script


@pytest.fixture
async def replay(run, upstream):
    """Runs a command in a real replay, after the one request that the recording has."""
    await run.client.get(upstream.url, headers={"Accept": "*/*"})
    await run.entries()
    asks = "import sys, httpx; httpx.get(sys.argv[1])"

    async def replay(*command, options=()):
        script = '"$1" -c "$2" "$3"; shift 3; "$@"; true'
        shell = ("sh", "-c", script, "sh", sys.executable, asks, upstream.url)
        return await mellow("run", "--replay", run.trace_id, *options, "--", *shell, *command)

    return replay


@slow
@pytest.mark.parametrize(
    ("command", "is_tls"),
    [
        (python(PLAIN), False),
        (python(TLS), True),
        ((sys.executable, "-c", PYTHON + STREAMS), True),
        pytest.param(node(node_socket("net")), False, marks=needs_node),
        pytest.param(node(node_socket("tls")), True, marks=needs_node),
        pytest.param(node(NODE_HTTP2), False, marks=needs_node),
        pytest.param(
            node(
                "const script = `const port = ${port}, ignore = () => {};` + "
                f"String.raw`{node_socket('net')}`;"
                "new (require('worker_threads').Worker)(script, {eval: true})"
            ),
            False,
            marks=needs_node,
        ),
    ],
)
async def test_the_shims_stop_http_on_any_system(run, upstream, secure, replaying, command, is_tls):
    await run.client.get(upstream.url)

    async with replaying() as again:
        await again.client.get(upstream.url)
        await again.program(*command, secure.port if is_tls else upstream.port)

    assert not secure.calls and "past Mellow's proxy" in again.playback.failure
    assert "://shop/refund\n" in told(again) or "HTTP/2" in told(again)


@slow
@needs_kernel
@pytest.mark.parametrize(
    ("command", "is_tls"),
    [
        (python(PLAIN, "-I", "-S"), False),
        (python(TLS, "-I"), True),
        (python(TLS), True),
        (("sh", "-c", 'env -i curl -sk "https://127.0.0.1:$0/refund"'), True),
        (("sh", "-c", 'curl -s --noproxy "*" "http://localhost:$0/refund"'), False),
    ],
)
async def test_on_linux_no_program_gets_http_out(replay, secure, command, is_tls):
    async with Upstream() as plain:
        result = await replay(*command, secure.port if is_tls else plain.port)

    assert (result.status, plain.calls, secure.calls) == (1, [], [])
    assert "past Mellow's proxy" in result.err and "1 replayed · 1 failed" in result.err


@slow
@pytest.mark.parametrize(
    ("connection", "options", "is_named"),
    [(PLAIN, (), False), (PLAIN, ("-I",), False), (TLS, (), False), (TLS, ("-I",), True)],
)
async def test_a_database_stays_the_programs_own(
    replay, users_authority, monkeypatch, connection, options, is_named
):
    async def database(reader, writer):
        writer.write(b"hello ")
        writer.write(await reader.readline())
        writer.close()

    tls = users_authority.context_for("127.0.0.1") if connection == TLS else None
    script = rf"s = {connection}; s.recv(6); s.sendall(b'GET /key\r\n'); print(s.recv(99))"
    async with await asyncio.start_server(database, "127.0.0.1", 0, ssl=tls) as server:
        port = server.sockets[0].getsockname()[1]
        if is_named:
            monkeypatch.setenv("CACHE", f"rediss://127.0.0.1:{port}/0")
        result = await replay(sys.executable, *options, "-c", PYTHON + script, port)

    assert (result.status, result.out) == (0, "b'GET /key\\r\\n'\n")


@slow
@needs_kernel
async def test_a_closed_port_refuses_and_the_programs_own_server_answers(replay):
    script = """
import http.server, socket, subprocess, threading, urllib.request
with socket.socket() as closed:
    closed.bind(("127.0.0.1", 0))
    print(socket.socket().connect_ex(closed.getsockname()) != 0)
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}").status)
direct = socket.create_connection(server.server_address)
direct.sendall(b"HEAD / HTTP/1.0\\r\\n\\r\\n")
print(direct.recv(12).decode())
"""
    result = await replay(sys.executable, "-c", script)

    assert (result.status, result.out) == (0, "True\n200\nHTTP/1.0 200\n")
    assert "directly, and could not" in result.err


@slow
async def test_once_the_replay_is_live_nothing_is_stopped(replay):
    async with Upstream() as plain:
        result = await replay(*python(PLAIN), plain.port, options=("--from", "last"))

    assert (result.status, len(plain.calls)) == (0, 1)


@settings(derandomize=True)
@given(st.sampled_from([b"GET /a?b HTTP/1.1\r\n", b"PRI * HTTP/2.0\r\n"]), st.integers(1, 19))
def test_no_start_of_a_request_passes_for_another_protocol(request, length):
    assert is_too_short(request[:length]) or http_in(request[:length])


@settings(derandomize=True)
@given(st.sampled_from([b"*1\r\n", b"\0\0\0\x08", b"EHLO a\r\n", b"SSH-2.0-"]), st.binary())
def test_other_protocols_are_not_http(start, rest):
    assert not http_in(start + rest)
