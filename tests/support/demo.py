"""The demo's shop and scripted model, under a dashboard."""

from contextlib import asynccontextmanager

from mellow.analysis.traces import label_run
from mellow.base.labels import Labels
from mellow.core import open_core
from mellow.tui.demo.setup import demo_home
from mellow.tui.pane import DashboardSource
from tests.support.logfiles import written


@asynccontextmanager
async def demo_dashboard(dashboard, size=(80, 24)):
    """Gives the dashboard's driver and its core. No story has been played."""
    async with demo_home(pause=0) as home, open_core(home, "dashboard", watches=True) as core:
        source = DashboardSource(home, core.log, core, "scripted demo", is_demo=True)
        async with dashboard(size, source) as user:
            yield user, core


async def asked(core, *questions, agent="shop", tag=None):
    """Has an agent answer each question, and returns the ids of the traces."""
    trace_ids = []
    for question in questions:
        result = await core.runtime.run(core.runtime.agent(agent), question, source="cli")
        await written(core)
        if tag:
            await label_run(core, result.trace_id, Labels(tags=(tag,)))
        trace_ids.append(result.trace_id)
    return trace_ids
