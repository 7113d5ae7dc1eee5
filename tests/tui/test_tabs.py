import subprocess
import sys
from pkgutil import resolve_name

import pytest

from mellow.tui.actions import CATALOGUE
from mellow.tui.tabs import INSIGHTS, TABS


@pytest.mark.parametrize("tab", TABS, ids=lambda tab: tab.name)
def test_each_tab_has_a_pane_with_its_actions(tab):
    pane = resolve_name(tab.pane)
    assert tab.name == pane.SCOPE
    for action in CATALOGUE[tab.name]:
        assert hasattr(pane, f"action_{action.name.partition('(')[0]}")


def test_only_the_first_tab_is_imported_at_the_start():
    script = "import sys, mellow.tui.launch; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [tab for tab in TABS if tab.pane.partition(":")[0] in modules] == [INSIGHTS]
    assert not {"markdown_it", "mellow.analysis.traces", "httpx", "aiohttp"} & set(modules)
