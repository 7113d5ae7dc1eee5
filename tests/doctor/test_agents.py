"""Agents, their tools and MCP servers, and workspaces."""

import json
import socket
import sys

import pytest

from mellow.base.home import Home
from mellow.ingest.server.keys import KeyRing
from tests.support.doctor import examine, write_agent
from tests.support.paths import ROOT
from tests.support.settings import write_settings

MCP_SERVER = ROOT / "tests" / "support" / "mcp_server.py"


def tools_of(found):
    [section] = [one for one in found.examination.sections() if one.title == "Agent shop"]
    return section.checks[1:]


async def test_a_tools_server_is_connected_to_but_not_called(home, upstream):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        write_agent(
            home,
            f"""tools = [
                {{ name = "up", url = "{upstream.url}/stock", description = "${{PRICE}}" }},
                {{ name = "down", url = "http://127.0.0.1:{closed.getsockname()[1]}/" }},
                {{ name = "keyless", url = "{upstream.url}/", headers.x = "${{SHOP_TOKEN}}" }},
                {{ openapi = "missing.yaml" }},
                {{ mcp = "no-such-program --token hush" }},
            ]""",
        )
        found = await examine(home)

    assert [check.state for check in tools_of(found)] == ["ok", *["failed"] * 4]
    assert "SHOP_TOKEN" in tools_of(found)[2].detail
    assert "hush" not in repr(found)
    assert all(call.target != "/stock" for call in upstream.calls)


async def test_an_agents_file_and_its_model_are_checked(home, upstream):
    upstream.models = ["other"]
    write_agent(home, "")
    write_agent(home, "max_step = 1", "broken")

    found = await examine(home)

    assert found["Agent shop", "model"].state == "warning"
    assert found["Agents", "agent"].next_step == "Did you mean max_steps?"


async def test_the_users_code_runs_only_when_that_is_asked_for(home, upstream, tmp_path):
    ran = tmp_path / "ran"
    write_agent(home, f'tools = [{{ function = "shop:f" }}, {{ mcp = ["touch", "{ran}"] }}]')
    (home.agents_folder / "shop.py").write_text(f"open({str(ran)!r}, 'w').close()\n1 / 0")

    assert [check.state for check in tools_of(await examine(home))] == ["not tried"] * 2
    assert not ran.exists()

    write_agent(home, 'tools = [{ function = "shop:f" }]')
    [function] = tools_of(await examine(home, start_tools=True))
    assert (function.state, "ZeroDivisionError" in function.quoted) == ("failed", True)


@pytest.mark.slow
async def test_mcp_servers_are_started_and_asked_for_their_tools(home, upstream):
    sound, dying = json.dumps([sys.executable, str(MCP_SERVER)]), "['sh', '-c', 'echo oops >&2']"
    write_agent(home, f"tools = [{{ mcp = {sound} }}, {{ mcp = {dying} }}]")

    works, fails = tools_of(await examine(home, start_tools=True))

    assert (works.state, "stock_get" in works.quoted) == ("ok", True)
    assert (fails.state, "oops" in fails.quoted) == ("failed", True)


async def test_a_workspace_needs_a_good_key_and_a_published_agent(
    home, gateway, tmp_path, monkeypatch
):
    here = Home.at(tmp_path / "here")
    write_settings(here, f'[workspaces.team]\nurl = "{gateway}"\napi_key_env = "TEAM"')

    async def check():
        return (await examine(here))["Workspaces", "workspace"]

    monkeypatch.setenv("TEAM", "mlw_" + "0" * 48)
    assert "refused the key in TEAM" in (await check()).detail
    monkeypatch.setenv("TEAM", KeyRing(home).create("partner", ["agents"]))
    assert (await check()).next_step.startswith("Set published = true")
    write_agent(home, "published = true")
    assert (await check()).state == "ok"
