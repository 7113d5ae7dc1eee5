"""One run: a message goes in, and an answer and a trace come out."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from mellow.capture.context import Context
from mellow.capture.enclosing import enclosing_run
from mellow.capture.step import Step
from mellow.dialects.conversation import Message
from mellow.records import Outcome, Source, new_trace_id
from mellow.runtime.channels import deliver
from mellow.runtime.endings import ending_of
from mellow.runtime.loop import SaveProgress
from mellow.runtime.progress import RunResult, RunStarted
from mellow.runtime.resumption import Resumption
from mellow.runtime.run import Run
from mellow.runtime.sampling import Sampled
from mellow.runtime.thread import Thread
from mellow.runtime.transcript import Transcript
from mellow.runtime.validation import Results
from mellow.text import well_formed


class Answered(NamedTuple):
    """A run's result, and what else the program that asked may want to know."""

    result: RunResult
    text: str
    results: Results
    attempts: int
    error: BaseException | None


@dataclass(slots=True)
class Turn:
    run: Run
    transcript: Transcript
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
