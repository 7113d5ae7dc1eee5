import asyncio
import json
import os
import signal
import subprocess
import sys
from asyncio.subprocess import PIPE

import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client

from tests.support import mcp_server
from tests.support.command import MELLOW, mellow
from tests.support.leaks import assert_nowhere
from tests.support.waiting import eventually, logged

pytestmark = pytest.mark.slow

CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"hang"}}\n'
STUBBORN = "trap '' TERM; sleep 60 & echo $$ $!; wait"
IMPATIENT = """
from mellow.cli.main import main
from mellow.ingest.mcp_proxy import relay
relay.AFTER_END_OF_INPUT_SECONDS = relay.AFTER_SIGNAL_SECONDS = 0.2
main()"""


async def proxy(script):
    command = (sys.executable, "-c", IMPATIENT, "mcp-proxy", "--", "sh", "-c", script)
    return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)


def are_gone(pids):
    states = subprocess.run(["ps", "-o", "stat=", "-p", b",".join(pids)], capture_output=True)
    return all(state.startswith(b"Z") for state in states.stdout.split())


@pytest.mark.parametrize(
    ("mode", "opening"), [("legacy", "initialize"), ("auto", "server/discover")]
)
async def test_the_official_sdk_works_through_it_in_both_generations(core, tmp_path, mode, opening):
    secret = "Zq81xkPw77canary"
    server = StdioServerParameters(
        command=sys.executable,
        args=[*MELLOW[1:], "mcp-proxy", "--", sys.executable, mcp_server.__file__],
        env={"MELLOW_HOME": os.environ["MELLOW_HOME"], "API_KEY": secret},
    )
    with (tmp_path / "stderr").open("w") as stderr:
        async with Client(stdio_client(server, stderr), mode=mode) as client:
            assert (await client.call_tool("stock.get", {"sku": "ab-100"})).is_error
            assert secret in (await client.call_tool("settings", {})).content[0].text
            assert len((await client.call_tool("flood", {})).content[0].text) == 2_000_000
            with pytest.raises(MCPError):
                await client.call_tool("die", {})
    assert (tmp_path / "stderr").read_text().count("noise") == 200_000
    records = [record for record, _ in await assert_nowhere(core, secret, 8)]
    assert {record.tool: record.outcome for record in records if record.tool} == {
        "stock.get": "failed",
        "settings": "ok",
        "flood": "ok",
        "die": "failed",
    }
    assert any(record.summary.startswith(f"{opening} → shop") for record in records)
    assert len({record.trace_id for record in records}) == 1


async def test_any_bytes_pass_at_once_and_the_status_is_kept_even_with_no_log(
    tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MELLOW_HOME", str(tmp_path / "file" / "home"))
    process = await proxy("cat; exit 7")
    process.stdin.write(b"no line feed")
    assert await process.stdout.readexactly(12) == b"no line feed"
    data = bytes(range(256)) * 9000 + json.dumps("a\u2028b", ensure_ascii=False).encode()
    out, err = await process.communicate(data)
    assert (out, process.returncode) == (data, 7)
    assert b"Nothing more is recorded" in err
    assert b"Traceback" not in err


async def test_a_stubborn_server_and_its_child_are_ended_however_the_client_leaves(core):
    processes = closed, signalled, killed = [await proxy(STUBBORN) for _ in range(3)]
    # Through the proxy, which shows that it has finished starting.
    pids = [pid for one in processes for pid in (await one.stdout.readline()).split()]
    for process in (closed, signalled):
        process.stdin.write(CALL)
    closed.stdin.close()
    killed.kill()
    signalled.terminate()
    assert [await one.wait() for one in processes] == [137, 137, -signal.SIGKILL]
    await eventually(lambda: are_gone(pids))
    calls = [record for record, _ in await logged(core, 4) if record.tool]
    assert [record.outcome for record in calls] == ["failed"] * 2
    assert all("The client closed the connection" in record.error for record in calls)


async def test_a_child_left_holding_the_output_does_not_keep_the_client_waiting():
    process = await proxy("sleep 60 & echo $!; exit 3")
    pids = (await process.stdout.read()).split()
    assert await process.wait() == 3
    await eventually(lambda: are_gone(pids))


async def test_a_crash_after_the_client_has_left_is_still_a_failure(core):
    process = await proxy("cat; kill -USR1 $$")
    await process.communicate(b"")
    [(record, _)] = await logged(core)
    assert (process.returncode, record.outcome) == (128 + signal.SIGUSR1, "failed")


async def test_a_missing_server_is_told_and_recorded(core):
    result = await mellow("mcp-proxy", "no-such-server", "--help")
    assert (result.status, result.out) == (127, "")
    assert "Cannot start no-such-server" in result.err
    [(record, _)] = await logged(core)
    assert record.outcome == "failed"
