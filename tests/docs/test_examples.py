"""The manual's files are loaded, and its Python is run."""

import asyncio
import json
import logging
import tomllib

import pytest

import mellow.plugins
from mellow.base.settings import Settings
from mellow.replay.pingmate.formats.http_files import read_http_file
from mellow.runtime.agents import AgentFile
from mellow.store.filters.parser import parse_filter
from mellow.tui.keymap import Keymap
from tests.docs.pages import DOCS, blocks, from_every_page
from tests.support.settings import write_settings
from tests.support.upstream import delta


def each(language):
    found = from_every_page(lambda page: blocks(page, language))
    return pytest.mark.parametrize("text", [pytest.param(text, id=name) for name, text in found])


@each("toml")
def test_toml_is_settings_or_part_of_an_agent(text, home):
    document = tomllib.loads(text)
    if document.keys() <= AgentFile.model_fields.keys():
        assert AgentFile.model_validate({"model": "local/smol"} | document).model_fields_set
        return
    settings = Settings.model_validate(document)
    Keymap(settings.keys, home.settings_file)
    assert all(map(parse_filter, settings.filters.values()))


@each("json")
def test_json_parses(text):
    assert json.loads(text)


@each("http")
def test_an_http_file_holds_its_requests(text, tmp_path):
    (tmp_path / "order.json").write_text("{}")
    (tmp_path / "shop.http").write_text(text)
    assert len(read_http_file(tmp_path / "shop.http")) == text.count("###")


@each("python")
def test_python_compiles_and_its_imports_resolve(text):
    compile(text, "example", "exec")
    imports = [line for line in text.splitlines() if line.startswith(("import ", "from "))]
    if "integrations.mellea" in text:
        pytest.importorskip("mellea")
    exec("\n".join(imports), {})


@pytest.fixture
def run_page(home, upstream, monkeypatch, caplog):
    """Runs a page's Python against a model that calls the tool it is offered, and says yes."""

    def answer(call):
        if not call.json.get("tools") or call.json["messages"][-1]["role"] == "tool":
            return call.say("Yes, 42.")
        function = {"name": "get_stock", "arguments": '{"sku": "ab-100"}'}
        calls = [{"index": 0, "id": f"call_{len(call.json['messages'])}", "function": function}]
        return call.stream(delta("tool_calls", tool_calls=calls))

    async def run(name):
        names = {}
        for text in blocks(DOCS / name, "python"):
            await asyncio.to_thread(exec, text, names)
        return names

    def register(hooks):
        really_register(hooks)
        registered.append(hooks)

    upstream.answer = answer
    provider = f'base_url = "{upstream.url}/v1"'
    write_settings(home, f"[providers.local]\n{provider}\n[providers.ollama]\n{provider}")
    really_register, registered = mellow.plugins.register, []
    monkeypatch.setattr(mellow.plugins, "register", register)
    caplog.set_level(logging.INFO, "mellow.plugins")
    yield run
    for hooks in registered:
        mellow.plugins.unregister(hooks)


async def test_the_agent_answers_and_can_be_forked(run_page):
    names = await run_page("guide/python.md")
    first, forked = names["reply"], names["forked"]
    assert (first.text, first.ok, len(first.executed_tools)) == ("Yes, 42.", True, 1)
    assert forked.ok and forked.trace_id != first.trace_id


async def test_the_plugins_log_and_guard(run_page, caplog):
    await run_page("guide/plugins.md")
    assert "strategy=RepairTemplateStrategy | loop_budget=3 | requirements=1" in caplog.text

    asked = []

    def get_stock(sku: str) -> int:
        asked.append(sku)
        return 42

    agent = mellow.Agent("local/smol", tools=[mellow.tool(get_stock, approval="auto")])
    await agent.ask_async("How many?")
    assert asked == ["AB-100"]
