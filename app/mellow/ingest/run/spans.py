"""Puts the spans that a program exports, to whichever collector, in its run's trace."""

import asyncio
from dataclasses import dataclass
from importlib import import_module

from aiohttp import web

from mellow.base.addresses import Origin
from mellow.base.records import header
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.linking import is_span_export
from mellow.capture.parent_run import SELF_RECORDED
from mellow.capture.programs import SERVICES
from mellow.core import Core
from mellow.formats.otlp.forwarding.cursor import SIGNATURE_HEADER
from mellow.ingest.run.proxy import Responder
from mellow.ingest.server.downstream import Incoming
from mellow.ingest.server.replies import Refusal
from mellow.ingest.server.run_token import RunToken
from mellow.ingest.server.tunnel import StreamPair


@dataclass(frozen=True, slots=True)
class SpanCollector:
    """Stores each export's spans, and leaves the answer to another responder.

    They are stored first. So if the collector is Mellow's own server, it finds that it has them.
    """

    core: Core
    context: Context
    responder: Responder
    token: RunToken
    is_replay: bool

    async def answer(
        self, incoming: Incoming, request: Request, origin: Origin
    ) -> web.StreamResponse:
        if _is_programs_export(request):
            accepted = await self._store(request, origin)
            # No export is like the recorded one: ids and times differ.
            if accepted is not None and self.is_replay:
                return accepted
        return await self.responder.answer(incoming, request, origin)

    async def handle_tunnel(self, client: StreamPair, tunnel: Origin) -> None:
        await self.responder.handle_tunnel(client, tunnel)

    async def _store(self, request: Request, origin: Origin) -> web.Response | None:
        """Returns OTLP's answer, or None for a body that is for its collector to judge."""

        async def read_body() -> Request:
            return request

        # A coding agent's spans would bury its calls: Codex sends 200 for each. So they are kept
        # only if they were meant for Mellow.
        is_for_mellow = bool(await self.token.headers_for(origin))
        skipped = () if is_for_mellow else SERVICES
        # Protobuf is slow to import, and other requests go on meanwhile.
        intake = await asyncio.to_thread(import_module, "mellow.ingest.server.otlp_intake")
        try:
            accepted: web.Response = await intake.receive_spans(
                self.core, request.headers, read_body, self.context, skipped
            )
        except Refusal:
            return None
        return accepted


def _is_programs_export(request: Request) -> bool:
    """Whether it sends spans, and not the records of a Mellow that runs under this one."""
    if not is_span_export(request.method, request.url):
        return False
    return not (header(request.headers, SIGNATURE_HEADER) or header(request.headers, SELF_RECORDED))
