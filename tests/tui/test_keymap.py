import pytest

from mellow.base.errors import UsageError
from mellow.tui.keymap import Keymap
from tests.support.settings import write_settings


async def test_keys_can_be_swapped_and_hints_and_help_follow(home, dashboard):
    write_settings(home, '[keys.Insights]\n"/" = "w"\nw = "/"\n[keys.everywhere]\n"?" = "F2"')
    async with dashboard() as user:
        await user.sees("w filter", "/ diagnose")
        await user.type("wkind:w/", "enter")
        await user.sees("kind:w/")
        await user.press("escape", "f2")
        await user.reads("w Filter the table")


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
