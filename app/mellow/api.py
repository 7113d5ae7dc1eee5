"""Runs agents from Python. Each run is recorded, and shows live in an open dashboard.

agent = mellow.Agent("ollama/llama3.2", requirements=["Start with a greeting"])
print(agent.ask("Write a thank-you note").text)
"""

import asyncio
import contextvars
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mellow.base.errors import MellowError
from mellow.base.home import Home, typed_path
from mellow.base.records import Outcome
from mellow.core import Core, open_core
from mellow.plugins import RequirementResult
from mellow.replay.fork import Changes, find_step, fork_at
from mellow.runtime import agents
from mellow.runtime.approval import Answer as Answer
from mellow.runtime.approval import Approver, ProgramApprover, ask_dashboards
from mellow.runtime.approval import Question as Question
from mellow.runtime.events import ExecutedTool, Listener
from mellow.runtime.requirements import Requirement, Strategy
from mellow.runtime.runtime import RunReport
from mellow.runtime.tools.functions import function_tool as tool
from mellow.runtime.tools.tool import Tool

__all__ = ["Agent", "Reply", "Requirement", "RunFailed", "Session", "open_session", "tool"]


@dataclass(frozen=True, slots=True)
class Reply:
    """What a run gave: the answer, how the run ended, and where it is in the log."""

    text: str
    """If the requirements were never all met, the best attempt."""
    outcome: Outcome
    error: str | None
    results: Sequence[RequirementResult]
    """How this text fared against each requirement."""
    attempts: int
    executed_tools: Sequence[ExecutedTool]
    thread_id: str
    trace_id: str
    record_id: str
    """The run's own record. Under `mellow run`, a program's runs share one trace."""

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"

    def __str__(self) -> str:
        return self.text


class RunFailed(MellowError):
    """The run gave no answer."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(f"{reply.error} (trace {reply.trace_id})")
        self.reply = reply


class Agent:
    """A model with its instructions, tools and requirements."""

    def __init__(
        self,
        model: str,
        *,
        name: str | None = None,
        instructions: str = "",
        tools: Sequence[Tool | Callable[..., Any]] = (),
        requirements: Sequence[Requirement | str] = (),
        strategy: Strategy = "repair",
        loop_budget: int = 3,
        parameters: Mapping[str, Any] | None = None,
        **other_keys: Any,
    ) -> None:
        """Takes the keys of an agent's file. A plain function as a tool needs approval."""
        self._tools = [tool(one) if callable(one) else one for one in tools]
        file = agents.AgentFile(
            model=model,
            instructions=instructions,
            requirements=requirements,  # type: ignore[arg-type]  # A text becomes a Requirement.
            strategy=strategy,
            loop_budget=loop_budget,
            parameters=dict(parameters or {}),
            **other_keys,
        )
        self._agent = agents.Agent(name, file)

    @classmethod
    def load(cls, agent: str | Path, *, tools: Sequence[Tool | Callable[..., Any]] = ()) -> Self:
        """Loads an agent by its name in the agents folder, or by the path of a .toml file."""
        if isinstance(agent, Path) or agent.lower().endswith(".toml"):
            found = agents.read_agent(typed_path(str(agent)).absolute())
        else:
            found = agents.find_agent(Home.find().agents_folder, agent)
        loaded = cls(found.file.model, tools=tools)
        loaded._agent = found
        return loaded

    def ask(
        self,
        message: str,
        *,
        thread_id: str | None = None,
        listener: Listener | None = None,
        approver: Approver | None = None,
    ) -> Reply:
        """Asks a message and waits for the reply. Raises RunFailed if there is no answer at all."""
        return _run_blocking(
            self.ask_async(message, thread_id=thread_id, listener=listener, approver=approver)
        )

    def fork(
        self,
        step: str | int,
        changes: Changes | None = None,
        *,
        listener: Listener | None = None,
        approver: Approver | None = None,
    ) -> Reply:
        """Continues a recorded run from a step, with this agent's tools and requirements."""

        async def fork_in_session() -> Reply:
            async with open_session() as session:
                return await session.fork(self, step, changes, listener=listener, approver=approver)

        return _run_blocking(fork_in_session())

    async def ask_async(
        self,
        message: str,
        *,
        thread_id: str | None = None,
        listener: Listener | None = None,
        approver: Approver | None = None,
    ) -> Reply:
        """Like `ask`, for async code."""
        async with open_session() as session:
            return await session.ask(
                self, message, thread_id=thread_id, listener=listener, approver=approver
            )


class Session:
    """Keeps the log, connections and MCP servers open for many runs, which may overlap."""

    def __init__(self, core: Core) -> None:
        self._core = core

    async def ask(
        self,
        agent: Agent,
        message: str,
        *,
        thread_id: str | None = None,
        listener: Listener | None = None,
        approver: Approver | None = None,
    ) -> Reply:
        """Asks an agent a message. Raises RunFailed if there is no answer at all.

        With no `approver`, an open dashboard is asked to approve tool calls.
        """
        report = await self._core.runtime.answer(
            agent._agent,
            message,
            source="library",
            thread_id=thread_id,
            listener=listener,
            approver=self._approver(approver),
            tools=agent._tools,
        )
        return _reply_or_raise(report)

    async def fork(
        self,
        agent: Agent,
        step: str | int,
        changes: Changes | None = None,
        *,
        listener: Listener | None = None,
        approver: Approver | None = None,
    ) -> Reply:
        """Continues a recorded run from a step.

        `step` is an ID as `mellow fork` takes it, and `changes` are that command's options.
        """
        core = self._core
        record = await find_step(core.log, str(step))
        fork = await fork_at(core, record, changes or {}, agent._agent)
        report = await fork.run("library", self._approver(approver), listener, agent._tools)
        for note in fork.notes:
            warnings.warn(note, stacklevel=2)
        return _reply_or_raise(report)

    def _approver(self, given: Approver | None) -> Approver:
        if given:
            return ProgramApprover(given)
        return ask_dashboards(self._core.bridge)


@asynccontextmanager
async def open_session() -> AsyncIterator[Session]:
    """Opens a `Session` on the user's log, for an `async with` block."""
    async with open_core(Home.find()) as core:
        yield Session(core)


def _reply_or_raise(report: RunReport) -> Reply:
    result = report.result
    reply = Reply(
        text=report.text,
        outcome=result.outcome,
        error=result.error,
        results=report.results,
        attempts=report.attempts,
        executed_tools=result.executed_tools,
        thread_id=result.thread_id,
        trace_id=result.trace_id,
        record_id=result.record_id,
    )
    if not report.attempts:
        # A MellowError says it all in its message. Any other exception keeps its traceback.
        cause = None if isinstance(report.error, MellowError) else report.error
        raise RunFailed(reply) from cause
    return reply


def _run_blocking(run: Coroutine[Any, Any, Reply]) -> Reply:
    if not _is_in_event_loop():
        return asyncio.run(run)
    # A loop is already running, as in a notebook, so the run needs a thread of its own.
    with ThreadPoolExecutor(1) as pool:
        context = contextvars.copy_context()
        return pool.submit(lambda: context.run(asyncio.run, run)).result()


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
