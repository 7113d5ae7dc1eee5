"""Made-up secrets and hostile text go in by each door, and are looked for in all that comes out."""

import asyncio
import csv
import gzip
import json
import os
import re
import subprocess
import sys
from asyncio.subprocess import PIPE, STDOUT
from contextlib import suppress

import pytest
from markdown_it import MarkdownIt

from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.base.text import shell_word
from mellow.core import open_core
from mellow.doctor.runner import CheckRunner
from mellow.formats.importing import import_file
from mellow.ingest.server.keys import KeyRing
from mellow.ingest.server.service import serving
from mellow.runtime.workspaces import remote_agents
from mellow.tui.app import MellowApp
from mellow.tui.pane import DashboardSource
from mellow.tui.tabs import TABS_BY_NAME
from tests.support.driver import Driver
from tests.support.leaks import everything_in
from tests.support.settings import write_settings
from tests.support.spans import export_of, span
from tests.support.upstream import DONE, Upstream, delta
from tests.support.waiting import logged
from tests.support.wire import CHAT, ask, chat_body, connection

# In any case, and in base64 at each of its three offsets. URL and JSON escapes leave letters alone.
ANY_CANARY = re.compile(rb"(?i:canary)\w*|Q0FOQVJZ|NBTkFSW|DQU5BUl")
ACTS_ON_A_TERMINAL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]")
HOSTILE = "=1+1 [/a] \x1b[2J\x07\x9b\u202e\r<img src=x> ![a](b) `$(pwned)`\n# pwned"
JSON = "Content-Type: application/json"

AGENT = """
model = "local/smol"
[[channels]]
url = "SHOP/hook/CANARYhook1"
[[tools]]
name = "login"
method = "POST"
approval = "auto"
url = "SHOP/echo?key=CANARYtoolurl1qZ7kXw9Jv4B"
headers.X-Api-Key = "CANARYtoolheader1"
parameters.password = { type = "string" }
[[tools]]
function = "refusing:refuse"
approval = "auto"
"""
REFUSING = "def refuse(password: str):\n    raise ValueError(f'{password} is wrong')\n"
RUN_COMMANDS = """
import contextlib, json, sys
from mellow.cli.main import main
for sys.argv[1:] in json.loads(sys.argv[1]):
    with contextlib.suppress(SystemExit):
        main()
"""


def leaks_in(text):
    return set(ANY_CANARY.findall(text.encode())) | set(ACTS_ON_A_TERMINAL.findall(text))


def in_threes(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


async def indiscreet(call):
    """A model that says secrets, and a server that repeats in its errors all that it was sent."""
    if call.target == "/v1/traces":
        await call.reply({})
    elif not call.target.startswith(CHAT):
        sent = [call.target, call.header("x-api-key"), call.header("cookie"), call.body.decode()]
        error = {"error": "invalid_grant", "said": [HOSTILE, *sent], "id_token": "CANARYid1"}
        cookie, back = "s=CANARYset1; Path=/", "/callback?code=CANARYback1qZ7kXw9Jv4B&state=1"
        await call.reply(error, 400, {"Set-Cookie": cookie, "Location": back})
    elif "tools" in call.json and call.json["messages"][-1]["role"] != "tool":
        uses = [
            {"index": at, "id": f"c{at}", "function": {"name": name, "arguments": part}}
            for at, name in enumerate(["login", "refuse", HOSTILE])
            for part in in_threes(json.dumps({"password": f"CANARYargument{at}qZ7kXw9Jv4B"}))
        ]
        await call.stream(*(delta(tool_calls=[use]) for use in uses), delta("tool_calls"), DONE)
    else:
        await call.say(
            *in_threes(f"{HOSTILE} sk-proj-CANARYstream1 password: CANARYsaid1qZ7kXw9Jv4B .")
        )


async def relay_calls(gateway):
    headers = ("X-Api-Key: CANARYheader1", "Cookie: a=b; s=CANARYcookie1")
    said = f"{HOSTILE} api_key=CANARYbody1 curl -u me:CANARYcurl1 https://me:CANARYuser1@h/"
    await ask(
        gateway,
        "POST",
        f"{CHAT}?key=CANARYquery1qZ7kXw9Jv4B",
        *headers,
        body=chat_body(said, HOSTILE),
    )
    grant = {"grant_type": "authorization_code", "code": "CANARYjsoncode1"}
    traced = f"traceparent: 00-{'a' * 32}-{'b' * 16}-01"
    for body in (json.dumps(grant), "grant_type=authorization_code&code=CANARYformcode1"):
        await ask(gateway, "POST", "/p/local/oauth/token", traced, *headers, body=body.encode())
    await ask(gateway, "GET", "/v1/agents/$(pwned)?token=CANARYrefused1")


async def send_spans(gateway):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": HOSTILE,
        "gen_ai.tool.call.arguments": '{"secret": "CANARYspanargument1"}',
        "http.request.header.cookie": ["s=CANARYspancookie1"],
        "url.query": "code=CANARYspancode1qZ7kXw9Jv4B&state=1",
        "db.password": "CANARYspanpassword1",
    }
    failed = span(attributes, status={"code": 2, "message": f"Bearer CANARYspanerror1 {HOSTILE}"})
    body = export_of(
        failed, resource={"process.command_args": ["--token", "CANARYspanflag1qZ7kXw9Jv4B"]}
    )
    assert (await ask(gateway, "POST", "/v1/traces", JSON, body=body)).status == 200


async def import_har(core, path):
    headers = [{"name": "Cookie", "value": "s=CANARYhar1"}, {"name": HOSTILE, "value": HOSTILE}]
    request = {"method": "GET", "url": f"http://h.test/?sig=CANARYhar2&{HOSTILE}"}
    entry = {"startedDateTime": "2027-01-01T00:00:00Z", "request": request | {"headers": headers}}
    path.write_text(json.dumps({"log": {"entries": [entry]}}))
    await import_file(core, path)


@pytest.fixture
def no_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.fixture
async def planted(no_umask, tmp_path, monkeypatch):
    """A running server's core, and what its API and its collector have been told."""
    monkeypatch.setenv("MELLOW_HOME", str(tmp_path / "new" / "data"))
    monkeypatch.setenv("LOCAL_KEY", "CANARYprovider1")
    home = Home(tmp_path / "settings", Home.find().data_folder)
    async with Upstream(["smol", HOSTILE]) as upstream:
        upstream.answer, url = indiscreet, upstream.url
        local = f'[providers.local]\nbase_url = "{url}/v1"\napi_key_env = "LOCAL_KEY"'
        write_settings(home, f'{local}\n[forward]\nendpoint = "{url}"\ncontent = true')
        home.agents_folder.mkdir()
        (home.agents_folder / "shop.toml").write_text(AGENT.replace("SHOP", url))
        (home.agents_folder / "refusing.py").write_text(REFUSING)
        key = f"X-Mellow-Key: {KeyRing(home).create('all', ['admin'])}"
        async with serving(home) as core, connection(gateway := core.bridge.me.url) as live:
            live.send("GET", "/v1/events", key)
            await live.head()
            await relay_calls(gateway)
            await send_spans(gateway)
            await import_har(core, tmp_path / "in.har")
            message = json.dumps({"message": "token=CANARYmessage1qZ7kXw9Jv4B"}).encode()
            ran = await ask(gateway, "POST", "/v1/agents/shop/run", key, body=message)
            # The caller gets the exact answer, and none of the tool's credentials.
            assert b"sk-proj-CANARYstream1 password" in ran.body and b"CANARYtool" not in ran.body
            told = [
                (await ask(gateway, "GET", f"/v1/{x}", key)).body for x in ("activity", "models")
            ]
            while b"webhook" not in b"".join(told[2:]):
                told.append(await live.chunk())
            await logged(core)
            await (await core.forwarding.forwarder()).send()
            sent = [gzip.decompress(c.body) for c in upstream.calls if c.target == "/v1/traces"]
            yield core, b"".join(told).decode(), b"".join(sent)


async def on_the_screens(core):
    app = MellowApp(DashboardSource(core.home, core.log, core))
    async with app.run_test(size=(200, 50)) as pilot:
        user, screens = Driver(pilot), []
        for tab in ("Insights", "Traces", "Scores"):
            await user.press(TABS_BY_NAME[tab].key)
            await user.until(lambda tab=tab: type(app.pane).__name__ == tab)
            await user.sees("[/a]")
            screens.append(user.screen)
    return "\n".join(screens)


async def from_every_command(records, folder):
    traces = {record.trace_id for record in records} - {None}
    exchanges = [str(record.seq) for record in records if record.method]
    commands = [
        *(["export", "-o", f"all.{format}"] for format in ("jsonl", "csv", "md", "har")),
        *([name, *flag] for name in ("log", "trace", "score") for flag in ([], ["--json"])),
        *([name, trace] for name in ("trace", "why", "report") for trace in traces),
        *(["show", str(record.seq)] for record in records),
        *(["show", seq, "--curl"] for seq in exchanges),
        ["diff", exchanges[0], exchanges[-1], "--all"],
        ["memory", "list"],
    ]
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-c",
        RUN_COMMANDS,
        json.dumps(commands),
        stdout=PIPE,
        stderr=STDOUT,
        cwd=folder,
    )
    said = (await process.communicate())[0].decode()
    assert not process.returncode, said
    return said


async def test_the_log_the_api_the_collector_and_the_screens_hold_none(planted):
    core, told, sent = planted
    assert "__masked_" in told and leaks_in(told) == set()
    assert b"invalid_grant" in sent and ANY_CANARY.findall(sent) == []
    assert ANY_CANARY.findall(everything_in(core.home)) == []
    assert leaks_in(await on_the_screens(core)) == set()


@pytest.mark.slow
async def test_commands_exports_and_reports_hold_none_and_every_file_is_private(planted, tmp_path):
    core, *_ = planted
    (folder := tmp_path / "out").mkdir()
    said = await from_every_command([entry.record for entry in await logged(core)], folder)
    assert "--scope 'agent:$(pwned)'" in said and leaks_in(said) == set()

    files = {path.name: path.read_bytes().decode() for path in folder.iterdir()}
    assert "error category `invalid_grant`" in files["mellow-report-aaaaaaaa.md"]
    assert leaks_in("".join(files.values()).replace("\r\n", "\n")) == set()
    rows = csv.reader(files["all.csv"].splitlines())
    assert [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))] == []
    for text in [text for name, text in files.items() if name.endswith(".md")]:
        assert "pwned" not in re.sub(r"(?s)<code.*?</code>", "", MarkdownIt().render(text))

    made = [tmp_path / "new", *(tmp_path / "new").rglob("*"), *core.home.run_path.iterdir()]
    assert any(path.is_socket() for path in made)
    assert [path for path in [*made, *folder.iterdir()] if path.lstat().st_mode & 0o077] == []


async def test_nothing_that_holds_a_key_follows_a_redirect_elsewhere(home, monkeypatch):
    monkeypatch.setenv("A_KEY", "CANARYredirected1")
    async with Upstream() as first, Upstream() as elsewhere:
        first.answer = lambda call: call.reply(b"", 307, {"Location": f"{elsewhere.url}/x"})
        at, header = first.url, 'headers.X-Api-Key = "${A_KEY}"'
        write_settings(
            home,
            f'[providers.local]\nbase_url = "{at}/model"\napi_key_env = "A_KEY"\n'
            f'[workspaces.team]\nurl = "{at}/team"\napi_key_env = "A_KEY"\n'
            f'[forward]\nendpoint = "{at}/spans"\nheaders_env.X-Api-Key = "A_KEY"',
        )
        home.agents_folder.mkdir()
        mcp = f'model = "local/smol"\n[[tools]]\nmcp = "{at}/mcp"\n{header}'
        (home.agents_folder / "mcp.toml").write_text(mcp)
        async with open_core(home) as core:
            for name in ("local/smol", "mcp"):
                await core.runtime.run(core.runtime.agent(name), "Hi", source="cli")
            await remote_agents(core.settings.current(), core.sender)
            await logged(core)
            with suppress(MellowError):
                await (await core.forwarding.forwarder()).send()
    assert {call.target.split("/")[1] for call in first.calls} == {"model", "team", "spans", "mcp"}
    assert elsewhere.calls == []


CRASHING = """
import asyncio, threading
from mellow.cli.main import app, main
from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.capture.masking.masker import Masker

def fail(kind=RuntimeError):
    raise kind("/?key=CANARYurl1qZ7kXw9Jv4B \\x1b[2J CANARYmet1 CANARYenv1")

async def in_the_loop():
    asyncio.get_running_loop().call_soon(fail)
    await asyncio.sleep(0)

class Fragile:
    def __del__(self):
        fail()

@app.command()
def crash(politely: bool = False):
    Masker.for_home(Home.find()).headers([("x-api-key", "CANARYmet1")])
    (thread := threading.Thread(target=fail)).start()
    thread.join()
    asyncio.run(in_the_loop())
    Fragile()
    fail(MellowError if politely else RuntimeError)

main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--politely"]])
def test_a_commands_crash_or_error_is_masked_wherever_it_happens(monkeypatch, flags):
    monkeypatch.setenv("A_TOKEN", "CANARYenv1")
    ended = subprocess.run([sys.executable, "-c", CRASHING, "crash", *flags], capture_output=True)
    said = ended.stderr.decode()
    assert (ended.returncode, leaks_in(said)) == (1, set())
    assert said.count("?key=__masked_") >= 4  # Python 3.13 quotes the program's lines too.


def test_a_word_of_a_suggested_command_is_one_word_to_the_shell():
    words = ["plain/x", "it's a;b $(c) *", "a` `b", HOSTILE, "語\\n'\n", ""]
    command = f"printf '%s\\0' {' '.join(map(shell_word, words))}"
    assert command.isprintable() and "`" not in command
    assert subprocess.check_output(["bash", "-c", command]).decode().split("\0")[:-1] == words


async def test_the_doctor_quotes_what_it_suggests(tmp_path, upstream):
    home = Home.at(tmp_path / "a;b")
    write_settings(home, f'[providers.local]\nbase_url = "{upstream.url}/v1"')
    home.agents_folder.mkdir()
    (home.agents_folder / "shop.toml").write_text('model = "local/a $(b)"')
    async with open_core(home):
        home.log_file.chmod(0o644)
        home.data_folder.chmod(0o755)
    await (examination := CheckRunner(home)).run()
    said = json.dumps(examination.as_json(redact=False))
    assert "--model 'local/a $(b)'`" in said
    assert f"`chmod 600 '{home.log_file}'`" in said
