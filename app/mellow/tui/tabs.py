"""The table of the dashboard's tabs.

To add a tab, write its `Pane`, add it to `TABS`, and list its actions in `actions.CATALOGUE`.
"""

from typing import NamedTuple


class Tab(NamedTuple):
    """One tab of the dashboard."""

    name: str
    """Its label, and the scope of its actions."""
    key: str
    action_title: str
    """How the help and the palette describe its key."""
    pane: str
    """Its pane class, as `module:class`. The module is imported when the tab is first shown."""
    works_read_only: bool = False
    """Whether it is offered when the dashboard is opened on a file."""
    has_room_for_live_log: bool = False
    """Whether the live log shows under it even on a short screen, and beside it on a wide one."""


INSIGHTS = Tab(
    name="Insights",
    key="1",
    action_title="Go to Insights",
    pane="mellow.tui.insights.pane:Insights",
    works_read_only=True,
)
TRACES = Tab(
    name="Traces",
    key="2",
    action_title="Go to Traces",
    pane="mellow.tui.traces.pane:Traces",
    works_read_only=True,
)
PINGMATE = Tab(
    name="PingMate",
    key="3",
    action_title="Go to PingMate",
    pane="mellow.tui.pingmate.pane:PingMate",
)
SANDBOX = Tab(
    name="Sandbox",
    key="4",
    action_title="Go to the Sandbox",
    pane="mellow.tui.sandbox.pane:Sandbox",
    has_room_for_live_log=True,
)
SCORES = Tab(
    name="Scores",
    key="5",
    action_title="Go to Scores",
    pane="mellow.tui.scores.pane:Scores",
    works_read_only=True,
)
SERVER = Tab(
    name="Server",
    key="6",
    action_title="Go to Server: doctor, keys and the API",
    pane="mellow.tui.server.pane:Server",
)
EVALS = Tab(
    name="Evals",
    key="7",
    action_title="Go to Evals: cases by variants",
    pane="mellow.tui.evals.pane:Evals",
)

TABS = (INSIGHTS, TRACES, PINGMATE, SANDBOX, SCORES, SERVER, EVALS)
TABS_BY_NAME = {tab.name: tab for tab in TABS}
TABS_BY_KEY = {tab.key: tab for tab in TABS}
