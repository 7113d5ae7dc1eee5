"""Runs agents for the Sandbox, `mellow ask`, the HTTP API and the Python API."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import Home
from mellow.base.records import Outcome, Source, new_trace_id
from mellow.base.settings import SettingsFile
from mellow.base.text import well_formed
from mellow.capture.context import Context
from mellow.capture.http.sender import Sender
from mellow.capture.masking import Asker, MissingSecret, Restorer
from mellow.capture.parent_run import enclosing_run
from mellow.capture.providers import Catalogue
from mellow.capture.step import Step
from mellow.dialects.adjustments import Adjustment
from mellow.dialects.conversation import Message, Text
from mellow.plugins.dispatch import configured, drain
from mellow.runtime.agents import Agent, find_agent, load_agents, read_agent
from mellow.runtime.approval import Approver
from mellow.runtime.channels import deliver
from mellow.runtime.events import EventRecorder, Listener, RunResult, RunStarted
from mellow.runtime.generation import ModelCaller
from mellow.runtime.loop import Opening, SaveProgress, ToolLoop
from mellow.runtime.memory.memory import Memory
from mellow.runtime.memory.notes import note_tools
from mellow.runtime.memory.thread import Thread
from mellow.runtime.resumption import Resumption
from mellow.runtime.run import CutShort, Run, ending_of
from mellow.runtime.sampling import Attempt, Sampler, SamplingResult
from mellow.runtime.tools.mcp.pool import McpPool
from mellow.runtime.tools.tool import Tool
from mellow.runtime.tools.toolbox import open_toolbox
from mellow.runtime.validation import Results, Validator, failed_in
from mellow.runtime.workspaces import RemoteAgent, run_remote


class RunReport(NamedTuple):
    """A run's result, with details for a caller in the same process."""

    result: RunResult
    text: str
    """The answer as the model wrote it. In `result`, lone surrogates are replaced."""
    results: Results
    attempts: int
    error: BaseException | None


class Runtime:
    """Runs agents. It holds what their runs share: memory, and connections to MCP servers."""

    def __init__(
        self, home: Home, settings: SettingsFile, sender: Sender, catalogue: Catalogue
    ) -> None:
        self.memory = Memory(home, settings, sender.capture.caught_up_masker())
        self._home = home
        self._settings = settings
        self._sender = sender
        self._catalogue = catalogue
        self._connections = McpPool()
        self._adjustments: dict[tuple[str, str], list[Adjustment]] = {}

    def agents(self) -> tuple[list[Agent], list[str]]:
        """The agents that can be read, and what is wrong with the others."""
        return load_agents(self._home.agents_folder)

    def agent(self, name: str) -> Agent:
        """Finds an agent by its file's name, or makes a bare one for `provider/model`."""
        return find_agent(self._home.agents_folder, name)

    async def run(
        self,
        agent: Agent,
        message: str,
        *,
        source: Source,
        thread_id: str | None = None,
        listener: Listener | None = None,
        approver: Approver | None = None,
        asker: Asker | None = None,
    ) -> RunResult:
        """Asks an agent a message, and returns the result, which also holds any failure.

        Raises UsageError for a thread that belongs to another agent.
        """
        report = await self.answer(
            agent,
            message,
            source=source,
            thread_id=thread_id,
            listener=listener,
            approver=approver,
            asker=asker,
        )
        return report.result

    async def answer(
        self,
        agent: Agent,
        message: str,
        *,
        source: Source,
        thread_id: str | None = None,
        listener: Listener | None = None,
        approver: Approver | None = None,
        asker: Asker | None = None,
        tools: Sequence[Tool] = (),
        may_retract: bool = True,
        resumption: Resumption | None = None,
    ) -> RunReport:
        """Like `run`, with more `tools`, and how the answer fared against the requirements.

        The `asker` is asked for a secret that the stored thread or a note lacks.
        Without `may_retract`, a call that has streamed some text is not tried again.
        With a `resumption` the run is a fork, and its agent is taken as it is given.
        """
        thread_id = well_formed(thread_id or os.urandom(8).hex())
        message = well_formed(message)
        transcript = EventRecorder(self._sender.capture, listener)
        problem: MellowError | None = None
        thread = None
        async with AsyncExitStack() as stack:
            try:
                holding = self.memory.hold(thread_id, agent.title, message)
                thread = await stack.enter_async_context(holding)
            except OSError as error:
                problem = MellowError(f"The thread cannot be opened: {error}.")
            try:
                # Read only now: the file may have changed while the run waited for the thread.
                if agent.path and agent.path.exists() and not resumption:
                    agent = read_agent(agent.path)
                stack.enter_context(configured(self._settings))
            except UsageError as error:
                problem = error
            restorer = Restorer(self._sender.capture.caught_up_masker(), asker, [message])
            history: Sequence[Message] = ()
            try:
                # Before the message is recorded, since it may supply a secret.
                if thread and not problem:
                    history = await thread.messages(restorer)
            except MissingSecret as error:
                problem = error
            run = Run(agent, self._home, self._sender, transcript.add, approver)
            caller = ModelCaller(
                run,
                self._catalogue,
                message,
                streams=listener is not None,
                may_retract=may_retract,
                adjustments=self._adjustments,
            )

            async def work(root: Step, turn: list[Message], save: SaveProgress) -> SamplingResult:
                # Raised only here, so that the run is recorded with its failure.
                if problem:
                    raise problem
                all_tools = list(tools)
                if agent.file.notes:
                    all_tools += note_tools(self.memory.notes, agent.title, restorer)
                return await self._sample(
                    run,
                    caller,
                    tools=all_tools,
                    past=resumption or history,
                    question=message,
                    root=root,
                    turn=turn,
                    save=save,
                )

            agent_turn = AgentTurn(
                run=run,
                transcript=transcript,
                source=source,
                thread_id=thread_id,
                question=message,
                resumption=resumption,
            )
            return await agent_turn.perform(thread, work)

    async def run_remote(
        self,
        agent: RemoteAgent,
        message: str,
        *,
        source: Source,
        thread_id: str | None,
        listener: Listener,
    ) -> RunResult:
        """Asks an agent of a workspace.

        The workspace keeps the messages. The events are kept here, so the thread can be shown
        again.
        """
        thread_id = thread_id or os.urandom(8).hex()
        transcript = EventRecorder(self._sender.capture, listener)
        async with self.memory.hold(thread_id, agent.title, message) as thread:
            result = await run_remote(
                self._sender,
                agent,
                message,
                source=source,
                thread_id=thread_id,
                listener=transcript.add,
            )
            thread.add_turn((), transcript.merged(), result)
        return result

    async def close(self) -> None:
        try:
            await drain(self._sender.capture)
        finally:
            await self._connections.close()

    async def _is_gemini(self, model: str) -> bool:
        """Whether `provider/model` is a Gemini model, even behind a proxy."""
        provider = await self._catalogue.provider(model.partition("/")[0])
        return provider.api == "gemini" or "gemini" in model.lower()

    async def _sample(
        self,
        run: Run,
        caller: ModelCaller,
        tools: Sequence[Tool],
        past: Resumption | Sequence[Message],
        question: str,
        root: Step,
        turn: list[Message],
        save: SaveProgress,
    ) -> SamplingResult:
        """Loads the tools, and runs the tool loop until an answer meets the requirements."""
        if not question.strip():
            raise UsageError("The message is empty. Write something to ask.")
        file = run.agent.file
        validator = Validator(run, caller, question, turn)
        open_tools = partial(
            open_toolbox,
            run,
            root.context,
            self._connections,
            tools,
            for_gemini=await self._is_gemini(file.model),
        )
        history: Sequence[Message]
        if isinstance(past, Resumption):
            toolbox = await open_tools(recorded=past.tools, repeats=past.repeats)
            await past.begin(run, root.context, toolbox)
            turn += past.turn
            history = past.history
            opening = past.opening
        else:
            toolbox = await open_tools()
            turn.append(Message("user", [Text(question)]))
            history = past
            opening = Opening(list(turn))
        loop = ToolLoop(
            file,
            caller,
            toolbox,
            history=history,
            turn=turn,
            opening=opening,
            save_progress=save,
        )
        if validator.requirements:
            sampled = await Sampler(run, root, loop, validator).sample()
        else:
            answer = await loop.answer(root.context, loop.first_messages())
            sampled = SamplingResult(Attempt(answer), attempts=1)
        if caller.was_cut_short and sampled.error is None:
            advice = "Raise it under `parameters` in the agent's file."
            return SamplingResult(
                sampled.best,
                sampled.attempts,
                CutShort(f"The token limit cut the answer short. {advice}"),
            )
        return sampled


@dataclass(slots=True)
class AgentTurn:
    """One turn of a thread: records the run, delivers its answer, and saves the turn."""

    run: Run
    transcript: EventRecorder
    source: Source
    thread_id: str
    question: str
    resumption: Resumption | None

    async def perform(
        self,
        thread: Thread | None,
        work: Callable[[Step, list[Message], SaveProgress], Awaitable[SamplingResult]],
    ) -> RunReport:
        """Runs `work` under the run's root step. A failure is in the result.

        `work` adds to its list the messages that the thread is to keep, apart from the answer.
        """
        root = await self._begin()
        messages: list[Message] = []
        sampled: SamplingResult | None = None
        error: BaseException | None
        try:
            sampled = await work(root, messages, partial(self._save_progress, thread, root))
            # Providers refuse a history that holds an empty answer.
            if sampled.best.message.text.strip():
                messages.append(sampled.best.message)
            error = sampled.error
            if error is None:
                await deliver(self.run, root.context, sampled.best.message.text)
        except (Exception, asyncio.CancelledError) as raised:
            error = raised
        report = self._finish(root, sampled, error)
        if thread:
            self._save_turn(thread, [*self._inherited_history, *messages], report.result)
        if isinstance(error, asyncio.CancelledError):
            raise error
        return report

    @property
    def _inherited_history(self) -> Sequence[Message]:
        """The earlier turns that a fork copies into its own thread."""
        return self.resumption.history if self.resumption else ()

    async def _begin(self) -> Step:
        agent = self.run.agent
        capture = self.run.capture
        resumption = self.resumption
        if resumption:
            parent = Context(self.source, resumption.trace_id, replay_of=resumption.run_id)
        else:
            parent = enclosing_run(self.run.home, self.source) or Context(self.source)
        trace_id = parent.trace_id or new_trace_id()
        context = replace(parent, trace_id=trace_id, agent=agent.name)
        root = await capture.step(context, "run", f"{agent.title}: {self.question}", self.question)
        root.context = replace(root.context, replay_of=None)
        self.transcript.add(
            RunStarted(
                record_id=root.record.id,
                agent=agent.title,
                message=self.question,
                trace_id=trace_id,
                thread_id=self.thread_id,
            )
        )
        return root

    def _finish(
        self, root: Step, sampled: SamplingResult | None, error: BaseException | None
    ) -> RunReport:
        text = sampled.best.message.text if sampled else ""
        outcome: Outcome = "ok"
        detail = text
        if error:
            outcome, detail = ending_of(error)
        if sampled and sampled.best.results:
            root.set_verdict(not failed_in(sampled.best.results), "requirements")
        record = root.finish(outcome, detail).record
        result = RunResult(
            text=well_formed(text),
            thread_id=self.thread_id,
            trace_id=record.trace_id or "",
            record_id=record.id,
            outcome=outcome,
            executed_tools=self.run.executed_tools,
            error=record.error,
        )
        if sampled is None:
            return RunReport(result, text, (), 0, error)
        return RunReport(result, text, sampled.best.results, sampled.attempts, error)

    def _save_progress(self, thread: Thread | None, root: Step, so_far: Sequence[Message]) -> None:
        if thread is None:
            return
        result = RunResult(
            text="",
            thread_id=self.thread_id,
            trace_id=root.record.trace_id or "",
            record_id=root.record.id,
            outcome="interrupted",
            executed_tools=self.run.executed_tools,
            error="The process was killed during this turn.",
        )
        # If the disk is full, the end of the turn says so.
        with suppress(OSError):
            thread.save_progress(
                [*self._inherited_history, *so_far], self.transcript.merged(), result
            )

    def _save_turn(self, thread: Thread, messages: Sequence[Message], result: RunResult) -> None:
        try:
            thread.add_turn(messages, self.transcript.merged(), result)
        except OSError as error:
            problem = f"This turn was not saved, and only this process remembers it: {error}"
            self.run.capture.notice(problem, "error")
