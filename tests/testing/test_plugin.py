"""The pytest plugin, in a user's suite that real pytest runs."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.ingest.run.endpoint import CertificateAuthority
from mellow.testing.paths import recording_path
from tests.support.command import mellow
from tests.support.refunds import Refunds
from tests.support.upstream import Upstream

KEY = "sk-proj-Zq81LmCANARYx7Tb40WvRe92Hd"
DESK = """
import json, os, urllib.request
import openai

URL = os.environ["SHOP_URL"]
client = openai.OpenAI(base_url=f"{URL}/v1")
RULES = "You handle refunds."

def ask(question):
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": question}]
    while True:
        said = client.chat.completions.create(model="smol", messages=messages).choices[0].message
        if not said.tool_calls:
            return said.content
        [call] = said.tool_calls
        order = json.loads(call.function.arguments)["order"]
        if call.function.name == "refund":
            answer = urllib.request.urlopen(f"{URL}/refund", order.encode())
        else:
            answer = urllib.request.urlopen(f"{URL}/orders/{order}")
        messages.append(said.to_dict())
        result = answer.read().decode()
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
"""
REFUNDS = """
import pytest, desk

@pytest.mark.mellow
@pytest.mark.parametrize("order", [7, 8])
def test_refund(order):
    assert desk.ask(f"Refund {order}") == "done: refunded"
"""
PLAIN = """
import os, subprocess, sys, pytest, urllib.request

URL = os.environ["SHOP_URL"]

def get(path):
    return urllib.request.urlopen(URL + path).read().decode()
"""


class Suite:
    def __init__(self, folder, upstream):
        self.folder = folder
        self.shop = Refunds(upstream)
        self.environment = {"SHOP_URL": upstream.url, "PYTHONDONTWRITEBYTECODE": "1"}
        folder.mkdir()
        (folder / "pytest.ini").write_text("[pytest]\n")

    def write(self, **modules):
        for name, text in modules.items():
            (self.folder / f"{name}.py").write_text(text)

    def recordings(self):
        found = sorted((self.folder / "recordings").rglob("*.jsonl"))
        return {f"{path.parent.name}/{path.name}": path.read_text() for path in found}

    async def run(self, *arguments, **variables):
        """pytest's output. The shop first forgets what it was asked."""
        self.shop.upstream.calls.clear()
        others = ["-pno:asyncio", "-pno:anyio", "-pno:hypothesispytest", "-pno:textual-snapshot"]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "pytest", "-q", "-pno:syrupy", *others, *arguments),
            cwd=self.folder,
            env=os.environ | self.environment | variables,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
        )
        return (await process.communicate())[0].decode()


@pytest.fixture
async def suite(tmp_path):
    """Its shop speaks HTTPS."""
    authority = CertificateAuthority(tmp_path)
    (tmp_path / "roots.pem").write_bytes(authority.certificate)
    async with Upstream(tls=authority.context_for("127.0.0.1")) as upstream:
        suite = Suite(tmp_path / "suite", upstream)
        suite.environment["SSL_CERT_FILE"] = str(tmp_path / "roots.pem")
        yield suite


@pytest.mark.slow
async def test_record_replay_with_no_key_and_try_a_new_prompt(suite, home):
    suite.write(desk=DESK, test_desk=REFUNDS)
    out = await suite.run("--mellow=record", OPENAI_API_KEY=KEY)
    assert "2 passed" in out and "mellow: 2 recordings written." in out, out
    recordings = suite.recordings()
    assert list(recordings) == ["test_desk/test_refund-7.jsonl", "test_desk/test_refund-8.jsonl"]
    for text in recordings.values():
        assert ("CANARY" in text, str(suite.folder) in text) == (False, False)
        assert text.count("You handle refunds.") == 1
    assert not home.log_file.exists()
    path = suite.folder / "recordings/test_desk/test_refund-7.jsonl"
    assert (await mellow("verify", path)).status == 0

    out = await suite.run("-n2")
    assert ("2 passed in" in out, suite.shop.upstream.calls) == (True, []), out

    suite.write(desk=DESK.replace("You handle refunds.", "You handle returns."))
    out = await suite.run("-k7")
    assert "- You handle refunds.\n    + You handle returns." in out, out
    assert "pytest --mellow=record 'test_desk.py::test_refund[7]'" in out
    assert ("1 failed" in out, "openai." in out, suite.shop.upstream.calls) == (True, False, [])

    out = await suite.run("--mellow=live-model", OPENAI_API_KEY=KEY)
    assert ("2 passed" in out, len(suite.shop.prompts)) == (True, 6), out
    assert (suite.shop.tool_requests, suite.recordings()) == ([], recordings)


@pytest.mark.slow
async def test_fixtures_children_and_unmarked_tests(suite):
    suite.write(
        test_shop=PLAIN
        + """
@pytest.fixture(scope="module")
def shared():
    yield get("/login")
    get("/logout")

@pytest.fixture
def own():
    yield get("/open")
    get("/close")

@pytest.mark.mellow
class TestShop:
    def test_one(self, shared, own):
        assert (shared, own, get("/one")) == ("paid",) * 3

    def test_child(self, shared):
        code = f"import urllib.request as r; r.urlopen('{URL}/child').read()"
        subprocess.run([sys.executable, "-c", code], check=True)

    def test_no_requests(self):
        pass

def test_unmarked():
    assert "MELLOW_PROXY" not in os.environ
    get("/live")
"""
    )
    out = await suite.run("--mellow=record")
    assert "4 passed" in out, out
    recordings = suite.recordings()
    names = [name.rsplit(".", 2)[0].removeprefix("test_shop/") for name in recordings]
    assert names == ["TestShop.test_child", "TestShop.test_one", "shared.setup", "shared.teardown"]

    out = await suite.run("--mellow=record")
    assert ("mellow: 4 recordings unchanged." in out, suite.recordings()) == (True, recordings), out

    out = await suite.run()
    assert ("4 passed in" in out, suite.shop.tool_requests) == (True, ["GET /live"]), out
    out = await suite.run("-kchild")
    assert ("1 passed" in out, suite.shop.tool_requests) == (True, []), out


@pytest.mark.slow
async def test_each_way_to_fail_says_what_to_do_and_sends_nothing(suite):
    tests = (
        PLAIN
        + """
pytestmark = pytest.mark.mellow

def test_caught():
    try:
        get("/a")
    except OSError:
        pass

def test_damaged():
    get("/b")

def test_failing():
    assert get("/c") == "lost"

def test_fewer():
    get("/d"), get("/e")

@pytest.mark.mellow(ignore=["query:day"])
def test_ignoring():
    get("/f?day=1")
"""
    )
    suite.write(test_shop=tests)
    out = await suite.run("--mellow=record")
    assert "mellow: 1 recording not written, because the test failed" in out, out
    damaged = suite.folder / "recordings/test_shop/test_damaged.jsonl"
    damaged.write_text(damaged.read_text().replace("paid", "lost"))
    tests = tests.replace('"/a"', '"/z"').replace(', get("/e")', "").replace("day=1", "day=2")
    suite.write(test_shop=f'{tests}\n@pytest.mark.mellow("x")\ndef test_marker(): pass')

    out = await suite.run()

    assert "4 failed, 2 passed, 1 warning" in out, out
    assert f"mellow: Refused GET {suite.shop.upstream.url}/z" in out
    assert "test_damaged.jsonl does not verify" in out
    assert "There is no recording at recordings/test_shop/test_failing.jsonl" in out
    assert "1 recorded request not made: GET" in out
    assert "The marker takes only a list of rules" in out
    assert suite.shop.upstream.calls == []


@pytest.mark.slow
async def test_a_suite_without_the_marker_loads_next_to_nothing(suite):
    suite.write(
        test_plain="""
import sys

def test_modules():
    loaded = {name for name in sys.modules if name.startswith("mellow")}
    assert loaded == {"mellow", "mellow.testing", "mellow.testing.plugin", "mellow.testing.paths"}
"""
    )
    assert "1 passed" in await suite.run()


NAMES = st.lists(st.text("tesT_[]-./:é1", min_size=1).map("test".__add__), min_size=1, max_size=2)


@given(NAMES, NAMES)
def test_no_two_tests_share_a_file_where_case_does_not_count(tmp_path, one, other):
    paths = [recording_path(tmp_path / "test_a.py", names) for names in (one, other)]
    assert {path.parent for path in paths} == {tmp_path / "recordings" / "test_a"}
    assert (paths[0].name.lower() == paths[1].name.lower()) == ("::".join(one) == "::".join(other))
