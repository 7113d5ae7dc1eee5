"""Mellow's own requests under `mellow run`. Their sender records them, in the run's trace.

The run's proxy is told to leave them alone, and tells in turn what a replay did with them.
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
from mellow.capture.http.transport import Detour, Fetch, Response

SELF_RECORDED = "x-mellow-recorded"
REPLAY_OF = "x-mellow-replay-of"
REFUSED = "x-mellow-refused"


def enclosing_run(home: Home, source: Source) -> Context | None:
    """None unless this process is under a run that writes to the same log."""
    run = inherited_context(source, os.environ)
    folder = Path(os.environ.get("MELLOW_AUTHORITY", "")).parent
    return run if run and (home.run_path / folder.name).is_dir() and folder.name else None


def within_run(run: Context, detour: Detour) -> Detour:
    def way(
        exchange: Exchange, request: Request, fetch: Fetch
    ) -> AbstractAsyncContextManager[Response]:
        if not exchange.record.trace_id:
            exchange.record = exchange.record._replace(
                trace_id=run.trace_id, parent_id=run.parent_id
            )
        past_the_proxy = partial(_past_the_proxy, exchange, fetch)
        return detour(exchange, request, past_the_proxy) or past_the_proxy(request)

    return way


@asynccontextmanager
async def _past_the_proxy(
    exchange: Exchange, fetch: Fetch, request: Request
) -> AsyncIterator[Response]:
    async with fetch(replace(request, headers=[*request.headers, (SELF_RECORDED, "1")])) as answer:
        original, refusal = (unquote(header(answer.headers, name)) for name in (REPLAY_OF, REFUSED))
        if original or refusal:
            exchange.stay_offline(original or None)
        if refusal:
            exchange.respond(answer.status, ())
            exchange.finish("denied", refusal)
            raise ConnectionAbortedError
        yield answer._replace(headers=[pair for pair in answer.headers if pair[0] != REPLAY_OF])
