"""Handles Mellow's own requests when this process runs under `mellow run`.

This process records them, in the run's trace. A request header tells the run's proxy not to record
them too, and response headers tell what an offline replay did with them.
"""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from mellow.base.home import Home
from mellow.base.records import Source, header
from mellow.capture.context import Context, inherited_context
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http.transport import Fetch, Response, SendHook

SELF_RECORDED = "x-mellow-recorded"
REPLAY_OF = "x-mellow-replay-of"
REFUSED = "x-mellow-refused"


def enclosing_run(home: Home, source: Source) -> Context | None:
    """The context of the run that this process is under, if that run writes to the same log."""
    run_folder = Path(os.environ.get("MELLOW_AUTHORITY", "")).parent.name
    if run_folder and (home.run_path / run_folder).is_dir():
        return inherited_context(source, os.environ)
    return None


def within_run(run: Context, send_hook: SendHook) -> SendHook:
    """Wraps a send hook, so that requests join the run's trace and are recorded only here."""

    def hook_in_run(
        exchange: Exchange, request: Request, fetch: Fetch
    ) -> AbstractAsyncContextManager[Response]:
        if not exchange.record.trace_id:
            exchange.record = exchange.record._replace(
                trace_id=run.trace_id, parent_id=run.parent_id
            )
        fetch_through_run = partial(_fetch_through_run, exchange, fetch)
        return send_hook(exchange, request, fetch_through_run) or fetch_through_run(request)

    return hook_in_run


@asynccontextmanager
async def _fetch_through_run(
    exchange: Exchange, fetch: Fetch, request: Request
) -> AsyncIterator[Response]:
    marked = replace(request, headers=[*request.headers, (SELF_RECORDED, "1")])
    async with fetch(marked) as response:
        original = unquote(header(response.headers, REPLAY_OF))
        refusal = unquote(header(response.headers, REFUSED))
        if original or refusal:
            exchange.stay_offline(original or None)
        if refusal:
            exchange.respond(response.status, ())
            exchange.finish("denied", refusal)
            raise ConnectionAbortedError
        yield response._replace(headers=[pair for pair in response.headers if pair[0] != REPLAY_OF])
