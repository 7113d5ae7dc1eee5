"""Runs a scripted agent, and forks what it recorded."""

from mellow.analysis.traces.tree import load_trace
from mellow.replay.fork.fork import fork_at
from mellow.replay.pingmate.draft import Draft
from tests.support.asking import send_draft
from tests.support.scripted_agent import STOCK_TOOL

ORDER_TOOL = """
[[tools]]
name = "order"
method = "POST"
approval = "auto"
url = "TOOLS/orders?sku={sku}"
parameters.sku = { type = "string" }
"""


def case_sensitive_stock(call):
    if call.target.endswith("AB-100"):
        return call.reply({"units": 42})
    return call.reply({"units": 0}, headers={"X-Warning": "unknown sku"})


async def steps_of(core, trace_id):
    """The trace's records by kind, each list in the order of the tree."""
    for record in list(core.bus.in_flight.values()):
        await core.recorder.settled(record)
    steps = {}
    for step in (await load_trace(core.log, trace_id)).steps:
        steps.setdefault(step.record.kind, []).append(step.record)
    return steps


async def run_of(agent, file=STOCK_TOOL, message="Stock?", approver=None):
    result = await agent.thread(file, approver).ask(message)
    return await steps_of(agent.core, result.trace_id)


async def forked(core, record, approver=None, **changes):
    fork = await fork_at(core, record, changes)
    return (await fork.run("cli", approver)).result


async def replayed(core, record, edit):
    return (await send_draft(core, edit(Draft.of(await core.log.entry(record))))).record


def in_capitals(draft):
    return draft.with_url(draft.url.replace("ab-100", "AB-100"))
