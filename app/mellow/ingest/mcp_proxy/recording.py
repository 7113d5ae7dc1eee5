"""Records one connection as a trace: a record for the server, and the calls under it."""

import os
from collections.abc import AsyncIterator, Sequence

from mellow.base.records import Kind, new_trace_id
from mellow.base.text import plural, well_formed
from mellow.capture.capture import Capture
from mellow.capture.context import Context, inherited_context
from mellow.capture.masking import masked_command
from mellow.capture.step import Step
from mellow.ingest.mcp_proxy.calls import CallRecorder
from mellow.ingest.mcp_proxy.relay import ConnectionEnd, Line


async def record_connection(
    capture: Capture,
    command: Sequence[str],
    started_us: int,
    items: AsyncIterator[Line | ConnectionEnd],
) -> None:
    """Record the lines of a connection until its end. Under `mellow run`, join the run's trace."""
    parent_run = inherited_context("mcp-proxy", os.environ)
    kind: Kind = "span" if parent_run else "run"
    masked = masked_command([well_formed(word) for word in command], capture.caught_up_masker())
    context = parent_run or Context("mcp-proxy", new_trace_id())
    server_step = await capture.step(
        context, kind, f"MCP server: {masked}", masked, started_us=started_us
    )
    calls = CallRecorder(
        capture, parent_run or server_step.context, follows_callers=parent_run is None
    )
    async for item in items:
        if isinstance(item, Line):
            await calls.read(item)
            continue
        calls.end(item)
        _finish(server_step, item, calls.left_out)
        return


def _finish(server_step: Step, ending: ConnectionEnd, left_out: int) -> None:
    aside = ""
    if left_out:
        aside = f"Left out, to spare the log: {plural(left_out, 'more message')}."
    result = f"{ending.reason} {aside}".rstrip()
    if ending.is_clean:
        server_step.finish("ok", result, gist=aside, ended_us=ending.seen_us)
    else:
        server_step.finish("failed", result, ended_us=ending.seen_us)
