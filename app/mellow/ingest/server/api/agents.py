"""The routes that identify the caller, list the agents and run one."""

import asyncio
from contextlib import suppress
from typing import Any

from aiohttp import web

from mellow import __version__
from mellow.analysis.scores import Scorer, tool_score_message
from mellow.base.errors import MellowError, UsageError
from mellow.base.records import Outcome
from mellow.ingest.server.api.route import ApiRequest
from mellow.ingest.server.api.streaming import HEADERS, EventStream
from mellow.ingest.server.replies import Refusal
from mellow.runtime.agents import Agent
from mellow.runtime.approval import ask_dashboards
from mellow.runtime.events import ExecutedTool, RunEvent, RunResult, RunStarted, ToolReturned
from mellow.runtime.protocol import (
    AgentList,
    Complete,
    Identity,
    ListedAgent,
    RunRequest,
    ScoredResult,
    ToolScore,
)
from mellow.store.filters import KEYS_BY_NAME, Matches

_LAST_EVENT_SECONDS = 1


async def identity(call: ApiRequest) -> Identity:
    """GET /v1/identity: the caller's key and its scopes."""
    key = call.caller.key
    if not key:
        raise Refusal(401, "This route needs a Mellow key. Make one with `mellow keys create`.")
    return Identity(version=__version__, key=key.name, scopes=key.scopes)


async def catalogue(call: ApiRequest) -> AgentList:
    """GET /v1/agents: the agents, and the problems in their files."""
    agents, problems = call.core.runtime.agents()
    mask = call.core.capture.caught_up_masker().text
    listed = [
        ListedAgent(
            name=agent.title,
            description=mask(agent.file.description),
            model=mask(agent.file.model),
            published=agent.file.published,
        )
        for agent in agents
    ]
    return AgentList(agents=listed, problems=list(map(mask, problems)))


async def run(call: ApiRequest) -> web.StreamResponse:
    """POST /v1/agents/{name}/run: run an agent, and stream its events."""
    return await _StreamedRun(call, _agent_of(call), call.body(RunRequest)).respond()


def _agent_of(call: ApiRequest) -> Agent:
    """The agent that the path names exactly, as the scope `agent:NAME` does.

    A bare model's name is not taken here, since calling a model needs the scope `models`.
    """
    agents, problems = call.core.runtime.agents()
    name = call.path_argument
    for agent in agents:
        if agent.name == name:
            return agent
    for problem in problems:
        if problem.startswith(f"{call.core.home.agents_folder / name}.toml:"):
            raise Refusal(503, problem)
    raise Refusal(404, f"There is no agent named {name}. GET /v1/agents lists them.")


class _StreamedRun:
    """One run of an agent, sent to its caller as server-sent events."""

    def __init__(self, call: ApiRequest, agent: Agent, request: RunRequest) -> None:
        self._call = call
        self._agent = agent
        self._request = request
        self._stream = EventStream(on_write=call.exchange.feed)
        self._started: asyncio.Future[RunStarted] = asyncio.get_running_loop().create_future()
        self._executed: list[ExecutedTool] = []
        self._seq_before_run = 0

    async def respond(self) -> web.StreamResponse:
        running = asyncio.create_task(self._run())
        try:
            # Until the run has begun, a refusal can still have a status of its own.
            awaited: list[asyncio.Future[Any]] = [running, self._started]
            await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            self._call.exchange.respond(200, HEADERS)
            await self._stream.write_to(self._call.incoming)
        except (asyncio.CancelledError, ConnectionError):
            running.cancel()
            await asyncio.wait([running])
            await self._send_cancellation()
            raise
        return self._stream.response

    async def _run(self) -> None:
        core = self._call.core
        if self._request.log_tool_score:
            self._seq_before_run = await core.log.head_seq()
        try:
            result = await core.runtime.run(
                self._agent,
                self._request.message,
                source="api",
                thread_id=self._request.thread_id,
                listener=self._on_event,
                approver=ask_dashboards(core.bridge),
            )
        except UsageError:
            # The runtime's own words could name the agent that the thread belongs to.
            raise Refusal(403, "That thread is another agent's. Send another threadId.") from None
        except Exception as error:
            if not self._started.done():
                raise
            result = self._unfinished_result("failed", f"Mellow failed: {type(error).__name__}.")
        await self._complete(result)

    def _on_event(self, event: RunEvent) -> None:
        if isinstance(event, RunStarted):
            self._started.set_result(event)
        elif isinstance(event, ToolReturned):
            fields = {name: getattr(event, name) for name in ExecutedTool.model_fields}
            self._executed.append(ExecutedTool(**fields))
        self._stream.send(event.type, event)

    async def _send_cancellation(self) -> None:
        """Send a last event. If it is the server that stops, the caller is still listening."""
        if self._stream.response.prepared and self._started.done():
            self._end(self._unfinished_result("cancelled", self._call.why_cancelled()), None)
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_LAST_EVENT_SECONDS):
                    await self._stream.write_to(self._call.incoming)
                    await self._stream.response.write_eof()

    def _unfinished_result(self, outcome: Outcome, error: str) -> RunResult:
        facts = {"outcome": outcome, "error": error, "executed_tools": self._executed}
        return RunResult.cancelled(self._started.result()).model_copy(update=facts)

    async def _complete(self, result: RunResult) -> None:
        """Wait until the run is in the log, then send its result."""
        core = self._call.core
        scores = None
        with suppress(MellowError):
            # The caller's next request may well be for the trace.
            await core.recorder.settled_if_in_flight(result.record_id)
            if self._request.log_tool_score:
                trace = Matches(KEYS_BY_NAME["trace"], result.trace_id)
                board = await Scorer(core.log, trace, after_seq=self._seq_before_run).refresh()
                scores = list(map(tool_score_message, board.tools))
        self._end(result, scores)

    def _end(self, result: RunResult, scores: list[ToolScore] | None) -> None:
        data = ScoredResult(**dict(result), tool_scores=scores)
        self._stream.end(Complete(type="complete", is_complete=True, data=data))
