"""One connection as a trace: a record for the server's life, and the calls under it."""

import os
from collections.abc import AsyncIterator, Sequence

from mellow.base.records import Kind, new_trace_id
from mellow.base.text import plural, well_formed
from mellow.capture.capture import Capture
from mellow.capture.context import Context, inherited_context
from mellow.capture.masking.commands import masked_command
from mellow.capture.step import Step
from mellow.ingest.mcp_proxy.calls import Calls
from mellow.ingest.mcp_proxy.relay import Ending, Line


async def record_connection(
    capture: Capture, command: Sequence[str], started_us: int, seen: AsyncIterator[Line | Ending]
) -> None:
    run = inherited_context("mcp-proxy", os.environ)
    kind: Kind = "span" if run else "run"
    shown = masked_command([well_formed(word) for word in command], capture.masker)
    context = run or Context("mcp-proxy", new_trace_id())
    life = await capture.step(context, kind, f"MCP server: {shown}", shown, started_us=started_us)
    calls = Calls(capture, run or life.context, follows_callers=run is None)
    async for item in seen:
        if isinstance(item, Line):
            await calls.read(item)
            continue
        calls.end(item)
        _finish(life, item, calls.left_out)
        return


def _finish(life: Step, ending: Ending, left_out: int) -> None:
    aside = f"Left out, to spare the log: {plural(left_out, 'more message')}." if left_out else ""
    told = f"{ending.reason} {aside}".rstrip()
    if ending.is_clean:
        life.finish("ok", told, gist=aside, ended_us=ending.seen_us)
    else:
        life.finish("failed", told, ended_us=ending.seen_us)
