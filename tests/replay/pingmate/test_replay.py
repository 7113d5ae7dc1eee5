import asyncio
import shutil
import ssl
import subprocess

import pytest

from mellow.capture.http.sender import SendOptions
from mellow.replay.pingmate.draft import Draft
from tests.support.asking import send_draft
from tests.support.traffic import JSON, record_http

BODY = b'{"z":1.0,  "n":18446744073709551617,"s":"\\ud83d {{x}}","f":NaN,"a":{"y":1,"b":2}}\n'


@pytest.mark.parametrize("body", [BODY, bytes(range(256))])
async def test_an_unedited_replay_is_byte_identical(core, upstream, body):
    headers = [
        ("x-b", "1"),
        *JSON,
        ("X-B", "2"),
        ("X-Empty", ""),
        ("Authorization", "Basic a:b12345"),
    ]
    target = "/a%2fb/?q=a+b%20c&q=[1]&x&t={{x}}"
    original = await record_http(
        core, upstream.url + target, method="PUT", headers=headers, body=body
    )
    entry = await send_draft(core, Draft.of(original))
    [call] = upstream.calls
    assert (call.method, call.target, call.body) == ("PUT", target, body)
    assert [pair for pair in call.headers if pair[0] not in ("Host", "Content-Length")] == headers
    assert (entry.record.replay_of, entry.record.source) == (original.record.id, "pingmate")


async def test_length_and_host_are_worked_out_again(core, upstream):
    headers = [(":authority", "old"), (":path", "/"), ("host", "old"), ("content-length", "2")]
    original = await record_http(core, upstream.url, method="POST", headers=headers, body=b"{}")
    await send_draft(core, Draft.of(original).with_value(("abc",), "12"))
    assert upstream.calls[0].headers == [
        ("Host", f"127.0.0.1:{upstream.port}"),
        ("Content-Length", "10"),
    ]


async def test_a_silent_server_is_given_up_on(core, upstream):
    upstream.answer = lambda call: call.closed_by_caller()
    entry = await send_draft(core, Draft(url=upstream.url, options=SendOptions(timeout=0.05)))
    assert (entry.record.outcome, "in time" in entry.record.error) == ("failed", True)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
async def test_a_self_signed_certificate_passes_only_with_the_check_off(core, tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 Empty\r\nConnection: close\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=context) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        unchecked = await send_draft(
            core, Draft(url=url, options=SendOptions(check_certificate=False))
        )
        checked = await send_draft(core, Draft(url=url))
    assert (unchecked.record.status, checked.record.outcome) == (204, "failed")
    assert "certificate" in checked.record.error
