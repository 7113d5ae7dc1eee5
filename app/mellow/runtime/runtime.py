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
from mellow.capture.masking.restoring import Asker, MissingSecret, Restorer
from mellow.capture.parent_run import enclosing_run
from mellow.capture.providers.catalogue import Catalogue
from mellow.capture.step import Step
from mellow.dialects.adjustments import Adjustment
from mellow.dialects.conversation import Message, Text
from mellow.plugins.dispatch import configured, drain
from mellow.runtime.agents import Agent, find_agent, load_agents, read_agent
from mellow.runtime.approval import Approver
from mellow.runtime.channels import deliver
from mellow.runtime.events import EventRecorder, Listener, RunResult, RunStarted
from mellow.runtime.generation import Generator
from mellow.runtime.loop import Opening, SaveProgress, ToolLoop
from mellow.runtime.memory.memory import Memory
from mellow.runtime.memory.notes import note_tools
from mellow.runtime.memory.thread import Thread
from mellow.runtime.resumption import Resumption
from mellow.runtime.run import CutShort, Run, ending_of
from mellow.runtime.sampling import Attempt, Sampled, Sampler
from mellow.runtime.tools.mcp.pool import McpPool
from mellow.runtime.tools.tool import Tool
from mellow.runtime.tools.toolbox import open_toolbox
from mellow.runtime.validation import Results, Validator
from mellow.runtime.workspaces import RemoteAgent, run_remote


class Answered(NamedTuple):
    """A run's result, and what else the program that asked may want to know."""

    result: RunResult
    text: str
    results: Results
    attempts: int
    error: BaseException | None


@dataclass(slots=True)
class AgentTurn:
    run: Run
    transcript: EventRecorder
    source: Source
    thread_id: str
    question: str
    resumption: Resumption | None

    async def take(
        self,
        thread: Thread | None,
        work: Callable[[Step, list[Message], SaveProgress], Awaitable[Sampled]],
    ) -> Answered:
        """`work` adds to the list what the thread is to keep, apart from the answer."""
        root = await self._begin()
        messages: list[Message] = []
        sampled: Sampled | None = None
        error: BaseException | None
        try:
            sampled = await work(root, messages, partial(self._save_progress, thread, root))
            # Providers refuse a history that holds an empty answer.
            if sampled.best.message.text.strip():
                messages.append(sampled.best.message)
            if (error := sampled.error) is None:
                await deliver(self.run, root.context, sampled.best.message.text)
        except (Exception, asyncio.CancelledError) as raised:
            error = raised
        answered = self._finish(root, sampled, error)
        if thread:
            history = self.resumption.history if self.resumption else ()
            self._remember(thread, [*history, *messages], answered.result)
        if isinstance(error, asyncio.CancelledError):
            raise error
        return answered

    async def _begin(self) -> Step:
        agent, capture, resumed = self.run.agent, self.run.capture, self.resumption
        if resumed:
            place = Context(self.source, resumed.trace_id, replay_of=resumed.run_id)
        else:
            place = enclosing_run(self.run.home, self.source) or Context(self.source)
        trace_id = place.trace_id or new_trace_id()
        context = replace(place, trace_id=trace_id, agent=agent.name)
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

    def _finish(self, root: Step, sampled: Sampled | None, error: BaseException | None) -> Answered:
        text = sampled.best.message.text if sampled else ""
        ending: tuple[Outcome, str] = ending_of(error) if error else ("ok", text)
        record = root.finish(*ending).record
        result = RunResult(
            text=well_formed(text),
            thread_id=self.thread_id,
            trace_id=record.trace_id or "",
            record_id=record.id,
            outcome=ending[0],
            executed_tools=self.run.executed_tools,
            error=record.error,
        )
        if sampled is None:
            return Answered(result, text, (), 0, error)
        return Answered(result, text, sampled.best.results, sampled.attempts, error)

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
        history = self.resumption.history if self.resumption else ()
        # If the disk is full, the end of the turn says so.
        with suppress(OSError):
            thread.save_progress([*history, *so_far], self.transcript.merged(), result)

    def _remember(self, thread: Thread, messages: Sequence[Message], result: RunResult) -> None:
        try:
            thread.add_turn(messages, self.transcript.merged(), result)
        except OSError as error:
            problem = f"This turn was not saved, and only this process remembers it: {error}"
            self.run.capture.notice(problem, "error")


class Runtime:
    def __init__(
        self, home: Home, settings: SettingsFile, sender: Sender, catalogue: Catalogue
    ) -> None:
        self.memory = Memory(home, settings, sender.capture.caught_up_masker())
        self._home, self._settings = home, settings
        self._sender, self._catalogue = sender, catalogue
        self._connections = McpPool()
        self._adjustments: dict[tuple[str, str], list[Adjustment]] = {}

    def agents(self) -> tuple[list[Agent], list[str]]:
        """The agents that can be read, and what is wrong with the others."""
        return load_agents(self._home.agents_folder)

    def agent(self, name: str) -> Agent:
        """By the name of its file, or `provider/model`."""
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
        """A failure is in the result. Raises UsageError for a thread that is not this agent's."""
        answered = await self.answer(
            agent,
            message,
            source=source,
            thread_id=thread_id,
            listener=listener,
            approver=approver,
            asker=asker,
        )
        return answered.result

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
    ) -> Answered:
        """Like `run`, with more `tools`, and how the answer fared against the requirements.

        The `asker` is asked for a secret that the stored thread or a note lacks.
        Without `may_retract`, a call that has streamed some text is not tried again.
        With a `resumption` the run is a fork, and its agent is taken as it is given.
        """
        thread_id, message = well_formed(thread_id or os.urandom(8).hex()), well_formed(message)
        transcript = EventRecorder(self._sender.capture, listener)
        problem: MellowError | None = None
        thread = None
        async with AsyncExitStack() as stack:
            try:
                held = self.memory.hold(thread_id, agent.title, message)
                thread = await stack.enter_async_context(held)
            except OSError as error:
                problem = MellowError(f"The thread cannot be opened: {error}.")
            try:
                # Only now, since the file may have changed while the run waited for its turn.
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
            generator = Generator(
                run, self._catalogue, message, listener is not None, may_retract, self._adjustments
            )

            async def work(root: Step, turn: list[Message], save: SaveProgress) -> Sampled:
                if problem:
                    raise problem
                all_tools = list(tools)
                if agent.file.notes:
                    all_tools += note_tools(self.memory.notes, agent.title, restorer)
                return await self._work(
                    run, generator, all_tools, resumption or history, message, root, turn, save
                )

            taken = AgentTurn(run, transcript, source, thread_id, message, resumption)
            return await taken.take(thread, work)

    async def run_remote(
        self,
        agent: RemoteAgent,
        message: str,
        *,
        source: Source,
        thread_id: str | None,
        listener: Listener,
    ) -> RunResult:
        """The workspace keeps the messages. What was shown is kept here, so that it can resume."""
        thread_id, transcript = (
            thread_id or os.urandom(8).hex(),
            EventRecorder(self._sender.capture, listener),
        )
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
        """Whether `provider/model` is one of Gemini's, be it behind a proxy."""
        provider = await self._catalogue.provider(model.partition("/")[0])
        return provider.api == "gemini" or "gemini" in model.lower()

    async def _work(
        self,
        run: Run,
        generator: Generator,
        tools: Sequence[Tool],
        past: Resumption | Sequence[Message],
        question: str,
        root: Step,
        turn: list[Message],
        save: SaveProgress,
    ) -> Sampled:
        if not question.strip():
            raise UsageError("The message is empty. Write something to ask.")
        file = run.agent.file
        validator = Validator(run, generator, question)
        open_tools = partial(
            open_toolbox,
            run,
            root.context,
            self._connections,
            tools,
            for_gemini=await self._is_gemini(file.model),
        )
        if isinstance(past, Resumption):
            toolbox = await open_tools(recorded=past.tools, repeats=past.repeats)
            await past.begin(run, root.context, toolbox)
            turn += past.turn
            loop = ToolLoop(file, generator, toolbox, past.history, turn, past.opening, save)
        else:
            toolbox = await open_tools()
            turn.append(Message("user", [Text(question)]))
            loop = ToolLoop(file, generator, toolbox, past, turn, Opening([*turn]), save)
        if file.requirements:
            sampled = await Sampler(run, root, loop, validator).sample()
        else:
            sampled = Sampled(Attempt(await loop.answer(root.context, loop.first_messages())), 1)
        if generator.was_cut_short and sampled.error is None:
            advice = "Raise it under `parameters` in the agent's file."
            return Sampled(
                sampled.best,
                sampled.attempts,
                CutShort(f"The token limit cut the answer short. {advice}"),
            )
        return sampled
