"""Many streams at once, under the limits of open files that users have."""

import asyncio
import re
import resource
import sys
from asyncio.subprocess import PIPE

import pytest

from mellow.capture.open_files import raise_limit
from mellow.ingest.server.control import find_server
from tests.support.command import MELLOW, mellow
from tests.support.upstream import DONE, delta
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

# Prints the limit that it was given, then holds the streams. It tells of each that fails.
CLIENT = r"""
import asyncio, base64, os, resource, sys
from urllib.parse import urlsplit

url, count = sys.argv[1], int(sys.argv[2])
soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
print(soft, flush=True)
resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
peer = urlsplit(os.environ.get("MELLOW_PROXY", url))
secret = base64.b64encode(f"{peer.username}:{peer.password}".encode()).decode()
body = '{"model": "smol", "messages": []}'
request = (
    f"POST {url if peer.username else ''}/v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
    f"Proxy-Authorization: Basic {secret}\r\nConnection: close\r\n"
    f"Content-Length: {len(body)}\r\n\r\n{body}"
)

async def call():
    reader, writer = await asyncio.open_connection(peer.hostname, peer.port)
    writer.write(request.encode())
    try:
        assert b"[DONE]" in await reader.read()
    except (OSError, AssertionError):
        print("failed", flush=True)
    writer.close()

async def main():
    await asyncio.gather(*(call() for _ in range(count)))

asyncio.run(main())
"""


async def start(limit, *command):
    script = f'ulimit {limit} && exec "$@"'
    return await asyncio.create_subprocess_exec(
        "sh", "-c", script, "sh", *map(str, command), stdout=PIPE, stderr=PIPE
    )


async def hold_streams(home, upstream, way, limit, count):
    """Returns the client's own limit, how many calls failed, and what Mellow said."""
    raise_limit()
    release = asyncio.Event()

    async def answer(call):
        await call.begin()
        await call.send(delta(content="Hi"))
        await release.wait()
        await call.send(delta("stop"), DONE)
        await call.end()

    upstream.answer = answer
    client = (sys.executable, "-c", CLIENT)
    if way == "run":
        process = caller = await start(limit, *MELLOW, "run", "--", *client, upstream.url, count)
    else:
        process = await start(limit, *MELLOW, "serve")
        output = asyncio.create_task(process.communicate())
        hello = await eventually(lambda: find_server(home))
        caller = await start("-Sn 256", *client, hello.peer.url, count)
    lines = []

    async def read_lines():
        async for line in caller.stdout:
            lines.append(line)

    reading = asyncio.create_task(read_lines())
    try:
        await eventually(lambda: len(upstream.calls) + len(lines[1:]) == count)
        release.set()
        await reading
    finally:
        if way == "serve" or not release.is_set():
            process.terminate()
    out, err = await (output if way == "serve" else process.communicate())
    await caller.wait()
    return int(lines[0]), len(lines[1:]), (out + err).decode()


@pytest.mark.parametrize("way", ["serve", "run"])
async def test_a_thousand_streams_are_held_under_a_soft_limit_of_256(home, upstream, way):
    if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096:
        pytest.skip("the hard limit of open files is too low")
    own_limit, failed, _ = await hold_streams(home, upstream, way, "-Sn 256", 1000)
    records = (await mellow("log", "--json", "--limit", 0, "kind:model")).json_lines
    assert (own_limit, failed) == (256, 0)
    assert [record["outcome"] for record in records] == ["ok"] * 1000


@pytest.mark.parametrize("way", ["serve", "run"])
async def test_at_the_hard_limit_each_call_is_recorded_or_counted(home, upstream, way):
    _, failed, said = await hold_streams(home, upstream, way, "-n 256", 240)
    records = (await mellow("log", "--json", "--limit", 0)).json_lines
    calls = [record for record in records if record["kind"] == "model"]
    errors = " ".join(record["error"] or "" for record in records)
    turned_away = sum(map(int, re.findall(r"Turned away (\d+)", errors)))
    assert len(calls) + turned_away == 240
    assert sum(call["outcome"] == "ok" for call in calls) == 240 - failed > 50
    assert all("256 open files" in call["error"] for call in calls if call["error"])
    assert turned_away and "Turned away" in said and "lost" not in said
