import pytest

from mellow.base.errors import UsageError
from mellow.tui.keymap import Keymap
from tests.support.settings import write_settings
from tests.support.traffic import record_http
from tests.support.waiting import logged


async def test_keys_can_be_swapped_and_hints_and_help_follow(home, dashboard):
    write_settings(home, '[keys.Insights]\n"/" = "w"\nw = "/"\n[keys.everywhere]\n"?" = "F2"')
    async with dashboard() as user:
        await user.sees("w filter", "/ diagnose")
        await user.type("wkind:w/", "enter")
        await user.sees("kind:w/")
        await user.press("escape", "f2")
        await user.reads("w Filter the table")


async def test_advice_names_the_keys_that_the_user_chose(core, home, dashboard):
    write_settings(
        home,
        '[keys.insights]\nd = "f6"\nw = "f7"\n[keys.everywhere]\nC = "f8"\n'
        '[keys.pingmate]\n"ctrl+r" = "f9"',
    )
    async with dashboard() as user:
        await user.reads("f8 Connect a model")
    await record_http(core)
    await logged(core)
    async with dashboard() as user:
        await user.is_on("/stock")
        await user.press("f6")
        await user.reads("then press f6 to compare")
        await user.type("/absent", "enter")
        await user.reads("f7 find out why")
        await user.press("3")
        await user.reads("f9 sends it")


@pytest.mark.parametrize(
    ("tables", "problem"),
    [
        ({"table": {}}, "keys.table is no tab"),
        ({"live_log": {"Q": "x"}}, "no key of Live log"),
        ({"insights": {"w": "why"}}, "must be one key"),
        ({"insights": {"w": "j"}}, "moves the cursor"),
        ({"insights": {"w": "q"}}, "q would be .*Diagnose.*Quit"),
        ({"everywhere": {"q": "R"}}, "R would be"),
    ],
)
def test_a_mistake_is_named(home, tables, problem):
    with pytest.raises(UsageError, match=problem):
        Keymap(tables, home.settings_file)
