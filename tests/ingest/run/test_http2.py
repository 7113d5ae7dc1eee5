import asyncio
import json
import shutil
import socket
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from mellow.base.records import header

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")

PEERS = ("node", Path(__file__).with_name("http2_peers.cjs"))
ECHOED = {"head": [200, "trailers", 0], "trailer": "0"}


@asynccontextmanager
async def node_server(pem=None):
    arguments = [pem] if pem else []
    server = await asyncio.create_subprocess_exec(
        *PEERS, "serve", *arguments, stdout=subprocess.PIPE
    )
    try:
        port = int(await server.stdout.readline())
        yield f"{'https' if pem else 'http'}://127.0.0.1:{port}"
    finally:
        server.terminate()
        await server.wait()


@pytest.fixture(params=["http", "https"])
def pem(request, tmp_path, monkeypatch):
    if request.param == "http":
        return None
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    files = ["-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", *options.split(), *files], check=True, capture_output=True)
    key.write_text(key.read_text() + certificate.read_text())
    monkeypatch.setenv("CURL_CA_BUNDLE", str(certificate))
    return key


async def ask(run, url, *paths):
    return json.loads(await run.program(*PEERS, "ask", url, *paths))


async def by_path(run):
    return {entry.record.url.rpartition("/")[2]: entry for entry in await run.entries()}


async def test_streams_are_recorded_side_by_side_and_replayed(pem, run, replaying):
    paths = "/big", "/small", "/status-only"
    async with node_server(pem) as url:
        live = await ask(run, url, *paths)
    async with replaying() as again:
        assert await ask(again, url, *paths) == live

    assert live == [
        ECHOED | {"size": 3e6},
        ECHOED | {"size": 5},
        {"head": [200, "5", 1], "size": 0},
    ]
    assert (again.playback.failure, again.playback.replayed) == (None, 3)
    record, content = (await by_path(run))["small"]
    assert (record.url, record.outcome, content.request.body) == (f"{url}/small", "ok", b"xxxxx")
    assert header(content.response.headers, "x-mellow-trailer-grpc-status") == "0"


async def test_a_duplex_stream_passes_and_a_broken_one_breaks(run, replaying):
    async with node_server() as url:
        duplex, broken = await ask(run, url, "/duplex", "/broken")
    async with replaying() as again:
        [refused] = await ask(again, url, "/duplex")

    entries = await by_path(run)
    assert (duplex, entries["duplex"].content.response.body) == (ECHOED | {"size": 8}, b"pingpong")
    assert (broken["failed"], entries["broken"].record.outcome) == (True, "truncated")
    assert refused["head"][0] == 400
    assert "still sending" in again.playback.failure


async def test_a_server_that_is_down_gives_a_502(run):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        [answer] = await ask(run, f"http://127.0.0.1:{unused.getsockname()[1]}", "/small")

    [(record, _)] = await run.entries()
    assert answer["head"][0] == 502
    assert "Nothing is listening" in record.error
