import asyncio
import json
import signal
import socket
import subprocess
from asyncio.subprocess import PIPE

import httpx
import pytest

from mellow.base.errors import MellowError
from mellow.ingest.server.control import ChildServer, find_server
from mellow.store.errors import DiskFull
from mellow.store.write.recovery import Backlog
from mellow.store.write.spool import LossCounter
from tests.support.command import mellow, start_mellow
from tests.support.upstream import delta
from tests.support.waiting import eventually, logged
from tests.support.wire import CHAT, ask

pytestmark = pytest.mark.slow


@pytest.fixture
async def served(home, upstream):
    process = await start_mellow("serve")
    try:
        yield process, (await eventually(lambda: find_server(home))).peer.url
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.fixture
def taken_port(home):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        home.settings_file.write_text(f"discover = false\n[server]\nport = {port}")
        yield listener, port


async def test_a_server_runs_alone_and_stops_with_its_records_written(served, upstream):
    process, url = served

    async def answer(call):
        await call.begin()
        await call.send(delta(content="Hel"))
        await call.closed_by_caller()

    upstream.answer = answer
    assert (await ask(url, "GET", "/v1/x", "Authorization: Bearer CANARY123456\0")).status == 400
    in_flight = asyncio.create_task(ask(url, "POST", f"{CHAT}?key=CANARY123456"))
    await eventually(lambda: upstream.calls)

    state = (await mellow("status", "--json")).json
    assert (state["url"], state["pid"], state["in_flight"]) == (url, process.pid, 1)
    second = await mellow("serve")
    assert (second.status, "already running" in second.err) == (1, True)
    assert (await mellow("stop")).status == 0
    assert not (await in_flight).is_whole
    after = await mellow("status", "--json")
    assert (after.status, after.json["running"], after.json["records"]) == (1, False, 1)
    out, err = await process.communicate()
    assert (process.returncode, out) == (0, b"")
    assert url.encode() in err
    assert b"Traceback" not in err and b"CANARY" not in err


async def test_a_killed_server_is_not_running_and_can_be_replaced(home, served):
    process, _ = served
    process.kill()
    await process.wait()
    assert await find_server(home) is None
    child = ChildServer(home)
    try:
        assert (await ask((await child.wait_until_ready()).peer.url)).status == 200
    finally:
        await child.stop()
    assert not child.is_running


async def test_a_port_in_use_is_named_and_nothing_is_pointed_at_it(home, taken_port):
    listener, port = taken_port
    with pytest.raises(MellowError, match=f"^Port {port} is in use"):
        await ChildServer(home).wait_until_ready()
    refused = await mellow("env")
    assert (refused.status, refused.out) == (1, "")
    listener.close()
    assert (await mellow("env", "--json")).json["OLLAMA_HOST"] == f"http://127.0.0.1:{port}"


async def test_the_exports_are_safe_to_evaluate(gateway, monkeypatch):
    before = "http://h/it's $(echo run)"
    monkeypatch.setenv("OPENAI_BASE_URL", before)
    script = (await mellow("env")).out + 'echo "$OPENAI_BASE_URL $MELLOW_SAVED_OPENAI_BASE_URL"'
    shell = await asyncio.create_subprocess_exec("sh", "-c", script, stdout=PIPE)
    assert (await shell.communicate())[0].decode() == f"{gateway}/v1 {before}\n"


async def test_a_hangup_ends_the_server_and_the_children_of_its_tools(home, served, tmp_path):
    process, url = served
    pid_file, key = tmp_path / "pid", (await mellow("keys", "create", "t", "--scope", "agents")).out
    # It never answers, and ignores both the end of its input and SIGTERM.
    command = ["/bin/sh", "-c", f'trap "" TERM; sleep 600 & echo $! > {pid_file}; wait']
    home.agents_folder.mkdir()
    agent = f'model = "local/m"\n[[tools]]\nmcp = {json.dumps(command)}'
    (home.agents_folder / "a.toml").write_text(agent)
    headers = {"Authorization": f"Bearer {key.strip()}"}
    async with httpx.AsyncClient(headers=headers, timeout=None) as client:
        run = asyncio.create_task(client.post(f"{url}/v1/agents/a/run", json={"message": "hi"}))
        pid = await eventually(lambda: pid_file.exists() and pid_file.read_text().strip())
        process.send_signal(signal.SIGHUP)
        assert await process.wait() == 0
        await asyncio.gather(run, return_exceptions=True)

    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout
    assert state.strip()[:1] in (b"", b"Z")


async def test_status_counts_what_the_log_lacks_until_the_log_tells_of_it(core, home):
    tally = LossCounter(home.log_file)
    tally.add(3, DiskFull(home.log_file))

    assert "3 records could not be logged" in (await mellow("status")).out
    tally.close()
    await logged(core)
    await eventually(lambda: not Backlog.of(home.log_file).lost)
