import pytest

from mellow.base.errors import UsageError
from mellow.base.settings import SettingsFile
from mellow.core import open_core
from tests.support.command import MELLOW, mellow
from tests.support.shop import Shop
from tests.support.terminal import Terminal, needs_tmux

GUARD = """
from mellow.plugins import Block, ToolPreCall, hook

@hook(ToolPreCall, guard=True)
def closed(call):
    return Block("the shop is closed")

def plain(call): ...
"""
SLOW_OBSERVER = """
import asyncio
from pathlib import Path
from mellow.plugins import GenerationPostCall, hook

@hook(GenerationPostCall)
async def keep(call):
    await asyncio.sleep(0.1)
    Path(__file__).with_name("kept").write_text(call.response)
"""
NOISY = """
import logging
from mellow.plugins import GenerationPostCall, hook

@hook(GenerationPostCall)
def noise(call):
    print("NOISE")
    logging.getLogger("mellow.plugins.noise").info("NOISE")
    logging.basicConfig()
    logging.warning("NOISE")
    raise ValueError("broken")
"""


@pytest.fixture
def shop(home, upstream):
    return Shop(home, upstream)


def use(home, *references):
    rest = [line for line in home.settings_file.read_text().split("\n") if "plugins" not in line]
    home.settings_file.write_text("\n".join([f"plugins = {list(references)}", *rest]))


async def test_a_guard_beside_the_settings_holds_until_it_is_taken_out(home, shop, core):
    (home.config_folder / "rules.py").write_text(GUARD)
    use(home, "rules:closed")
    [blocked] = (await shop.calls("a").says("Sorry").run(core)).executed_tools
    assert "Blocked by closed: the shop is closed" in blocked.error
    use(home)
    assert (await shop.calls("a").says("42").run(core)).executed_tools[0].success


@pytest.mark.parametrize(
    ("reference", "problem"),
    [
        ("here:closed", "There is no module here"),
        ("rules:close", "Did you mean closed?"),
        ("rules:plain", "plain is not a hook"),
        ("broken:x", "SyntaxError"),
    ],
)
async def test_a_plugin_that_cannot_be_loaded_stops_the_run(
    home, shop, core, tmp_path, monkeypatch, reference, problem
):
    (home.config_folder / "rules.py").write_text(GUARD)
    (home.config_folder / "broken.py").write_text("def")
    (tmp_path / "here.py").write_text(GUARD)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    use(home, reference)
    result = await shop.says("Hi").run(core)
    assert f"the plugin {reference} cannot be loaded" in result.error
    assert problem in result.error
    assert shop.upstream.calls == []


def test_a_reference_needs_a_module_and_a_name(home):
    use(home, "rules.py")
    with pytest.raises(UsageError, match=r'plugins\[1\] must be "module:name"'):
        SettingsFile(home.settings_file)


async def test_async_observers_finish_before_the_process_does(home, shop):
    (home.config_folder / "keeper.py").write_text(SLOW_OBSERVER)
    use(home, "keeper:keep")
    async with open_core(home) as core:
        await shop.says("Hi").run(core)
    assert (home.config_folder / "kept").read_text() == "Hi"


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--debug"]])
async def test_a_command_shows_each_debug_line_once_on_standard_error(home, shop, options):
    use(home, "mellow.plugins.builtin_debug:ALL")
    shop.says("Hi")
    result = await mellow("ask", "shop", "Stock?", *options)
    assert result.out.strip() == "Hi"
    assert result.err.count("model=smol | prompt=Stock?") == 1


@pytest.mark.slow
@needs_tmux
async def test_no_plugin_writes_onto_the_dashboards_screen(home, shop, server, tmp_path):
    (home.config_folder / "noisy.py").write_text(NOISY)
    use(home, "noisy:noise")
    shop.says("Plenty")
    with Terminal([*MELLOW, "tui"], (120, 40)) as terminal:
        terminal.tmux("pipe-pane", f"cat > {tmp_path / 'written'}")
        await terminal.sees("● rec")
        terminal.type("4")
        await terminal.sees("local/smol")
        terminal.type("Stock?\r")
        await terminal.sees("Plenty", "run-end")
    written = (tmp_path / "written").read_bytes()
    assert (b"Plenty" in written, b"NOISE" in written) == (True, False)
