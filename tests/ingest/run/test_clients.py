"""Real clients in processes of their own, given nothing but the environment."""

import shutil
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")


@pytest.fixture
def each_is_recorded(run, upstream, secure, tmp_path):
    upstream.answer = secure.answer = lambda call: call.reply(b"answered")

    async def check(*command, count):
        variables = {"OWN_ROOTS": str(tmp_path / "own.pem"), "NO_PROXY": "*", "no_proxy": "*"}
        printed = (await run.program(*command, **variables)).splitlines()
        assert len(printed) == count
        assert printed == [f"answered {record.url}" for record, _ in await run.entries()]

    return check


async def test_pythons_clients(each_is_recorded, upstream, secure):
    script = HERE / "python_clients.py"
    await each_is_recorded(sys.executable, script, upstream.url, secure.url, count=26)


@needs_node
async def test_nodes_clients(each_is_recorded, upstream, secure):
    await each_is_recorded("node", HERE / "node_clients.mjs", upstream.url, secure.url, count=12)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("options", [[], ["--proxytunnel"], ["--http2", "-d", "a=1"]])
async def test_curl(each_is_recorded, upstream, secure, options):
    urls = [f"{server.url}/a%2Fb?x=%7e" for server in (upstream, secure)]
    await each_is_recorded("curl", "-sS", "-w", " %{url}\n", *options, *urls, count=2)
    assert [call.body for call in upstream.calls] == [b"a=1" * ("-d" in options)]


async def test_the_users_own_sitecustomize_still_runs(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'own'")
    script = "import sitecustomize, sys; print(sitecustomize.MARK, 'shims' in str(sys.path))"

    printed = await run.program(sys.executable, "-c", script, PYTHONPATH=str(tmp_path))

    assert printed == "own False\n"


@needs_node
async def test_the_users_own_node_options_still_count(run, tmp_path):
    (tmp_path / "own.cjs").write_text("globalThis.mark = 'own'")
    options = f"--require {tmp_path / 'own.cjs'}"

    assert await run.program("node", "-p", "mark", NODE_OPTIONS=options) == "own\n"
