import asyncio
import json
import re
import subprocess
import sys

import pytest
from mcp import types
from mcp.client import stdio

from mellow.base.errors import MellowError
from mellow.runtime.events import masked_event
from mellow.runtime.tools.mcp import connection
from mellow.runtime.tools.mcp import tools as mcp_tools
from tests.support.paths import ROOT
from tests.support.waiting import eventually
from tests.support.workshop import AUTO

SERVER = str(ROOT / "tests" / "support/mcp_server.py")
KEYS = 'env = { API_KEY = "LITERAL-9876543", OTHER = "${SHOP_TOKEN}" }\n'


@pytest.fixture(autouse=True)
def short_graces(monkeypatch):
    monkeypatch.setattr(stdio, "PROCESS_TERMINATION_TIMEOUT", 0.5)
    monkeypatch.setattr(stdio, "FORCE_KILL_TIMEOUT", 0.1)
    monkeypatch.setattr(connection, "_GRACE_SECONDS", 0.2)


def entry(*command):
    return f"[[tools]]\nmcp = {json.dumps(command)}\n"


def server(*options):
    return entry(sys.executable, SERVER, *options)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


async def all_ended(pids):
    return await eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.slow
async def test_a_stdio_server_is_paged_asked_about_recorded_and_kept(shop, capfd):
    await shop.open(
        server("paged", "--token", "LITERAL-FLAG")
        + KEYS
        + 'approvals = { "[pfh]*" = "auto", settings = "auto" }'
    )
    assert list(shop.specs) == [
        "stock_get",
        "processes",
        "flood",
        "settings",
        "picture",
        "hang",
        "die",
    ]

    assert (await shop.call("stock_get", sku="AB-100")).startswith("Denied"), (
        "a hint is no approval"
    )
    shop.will_answer("run")
    assert await shop.call("stock_get", sku="AB-100") == "42"
    assert "unknown sku" in await shop.call("stock_get", sku="\ud83d") and shop.results[0].is_error
    assert await shop.call("picture") == "[image/png data, which is not passed on]"
    assert await shop.call("settings") == "- LITERAL-9876543 CANARY/123456789 -"
    assert (await shop.call("flood")).endswith("of 2,000,000 bytes. Ask for less.]")

    entries = await shop.entries()
    tools = [entry.record.id for entry in entries if entry.record.kind == "tool"]
    listing, *calls = [entry for entry in entries if entry.record.kind == "mcp"]
    assert b"API_KEY" in listing.content.request.body
    assert [call.record.parent_id for call in calls] == tools[1:]
    assert [call.record.outcome for call in calls[:2]] == ["ok", "failed"]
    assert json.loads(calls[-1].content.response.body)["content"][0]["text"] == "word " * 400_000
    shown = [masked_event(event, shop.core.capture.caught_up_masker()) for event in shop.events]
    kept = f"{entries}{shown}{shop.questions}"
    assert re.findall(".{0,40}(?:LITERAL|CANARY).{0,20}", kept) == []

    pid = await shop.call("processes")
    running = asyncio.create_task(shop.call("hang"))
    await eventually(lambda: "tools/call hang" in str(shop.core.bus.in_flight))
    running.cancel()
    await asyncio.wait([running])
    assert shop.results[0].text.startswith("Interrupted")
    await shop.open()
    assert await shop.call("processes") == pid
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
async def test_a_server_that_dies_says_why_leaves_no_child_and_starts_again(shop):
    await shop.open(server("parent") + AUTO + KEYS)
    pids = (await shop.call("processes")).split()
    pending, told = await shop.call_all(("hang", {}), ("die", {}))
    assert "out of memory with __masked_" in told.text and pending.is_error
    assert await all_ended(pids)
    await shop.open()
    again = (await shop.call("processes")).split()
    assert len({*pids, *again}) == 4
    await shop.connections.close()
    assert await all_ended(again)


@pytest.mark.slow
async def test_servers_close_in_any_order_from_any_task_and_leave_nothing(shop):
    first, second = server("stubborn", "parent") + AUTO, server() + AUTO + 'prefix = "b_"'
    await asyncio.create_task(shop.open(first + second))
    stubborn, plain = [(await shop.call(n)).split() for n in ("processes", "b_processes")]
    await shop.open(second)
    assert await all_ended(stubborn)
    assert (await shop.call("b_processes")).split() == plain
    pending = asyncio.create_task(shop.call("b_hang"))
    await eventually(lambda: "tools/call hang" in str(shop.core.bus.in_flight))
    await asyncio.create_task(shop.connections.close())
    assert (await pending).startswith("The connection to the server ended")
    assert await all_ended(plain)


@pytest.mark.slow
@pytest.mark.parametrize(("transport", "path"), [("http", "/mcp"), ("sse", "/sse")])
async def test_an_http_server_gets_its_headers_and_its_loss_is_an_error(shop, transport, path):
    with subprocess.Popen([sys.executable, SERVER, transport], stdout=subprocess.PIPE) as child:
        try:
            url = f"http://127.0.0.1:{int(child.stdout.readline())}{path}"
            headers = 'headers.Authorization = "Bearer LITERAL-9876543"'
            await shop.open(f'[[tools]]\nmcp = "{url}"\n{AUTO}timeout = 1\n{headers}')
            assert (await shop.call("settings")).startswith("Bearer LITERAL-9876543")
            flood, hang = await shop.call_all(("flood", {}), ("hang", {}))
            assert "of 2,000,000 bytes" in flood.text and hang.text.startswith("Timed out")
            assert await shop.call("stock_get", sku="AB-100") == "42"
        finally:
            child.kill()
    assert (await shop.call("processes")).startswith("The connection to the server ended")
    with pytest.raises(MellowError, match="Nothing is listening"):
        await shop.open()
    assert "LITERAL" not in str(await shop.entries())


@pytest.mark.parametrize(
    ("tools", "problem"),
    [
        (entry("mellow-no-such-program"), "there is no program mellow-no-such-program"),
        (entry("sh", "-c", "echo bad key $OTHER >&2") + KEYS, "ended with:\nbad key __masked_"),
        (entry("sh") + 'env.A = "${UNSET}"', "UNSET, which is not set"),
        ('[[tools]]\nmcp = "SHOP/mcp"', "HTTP 401"),
    ],
)
async def test_a_server_that_cannot_start_fails_the_run_with_the_cause(shop, tools, problem):
    shop.upstream.answer = lambda call: call.reply(b"", 401)
    with pytest.raises(MellowError) as raised:
        await shop.open(tools)
    assert problem in str(raised.value)


@pytest.mark.slow
async def test_a_server_that_never_answers_is_given_up_and_stopped(shop, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0.3)
    with pytest.raises(MellowError, match=r"did not answer within 0\.3 s"):
        await shop.open(entry("sh", "-c", "echo $$ > pid; exec sleep 60"))
    assert await all_ended([(shop.folder / "pid").read_text().strip()])


async def test_a_wrong_path_is_named_by_its_status(shop):
    shop.upstream.answer = lambda call: call.reply(b"", 404)
    with pytest.raises(MellowError, match="HTTP 404"):
        await shop.open('[[tools]]\nmcp = "SHOP/mcp"')


@pytest.mark.parametrize(
    ("texts", "structured", "told"),
    [
        (["Found 1 item."], {"units": 42}, 'Found 1 item.\n{"units":42}'),
        (['{ "units": 42 }'], {"units": 42}, '{ "units": 42 }'),
        (["42"], {"result": "42"}, "42"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        ([], {"result": []}, '{"result":[]}'),
    ],
)
def test_structured_content_reaches_the_model_once(texts, structured, told):
    content = [types.TextContent(text=text) for text in texts]
    result = types.CallToolResult(content=content, structured_content=structured)
    assert mcp_tools._text_of(result) == told
