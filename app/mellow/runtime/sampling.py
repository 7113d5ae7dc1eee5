"""Makes attempts until one meets the requirements or the budget is spent."""

from typing import Any, NamedTuple

from mellow.base.errors import MellowError
from mellow.base.records import Record, Role
from mellow.base.text import plural
from mellow.capture.context import Context
from mellow.capture.step import Step
from mellow.dialects.conversation import Message, Text
from mellow.plugins import SamplingIteration, SamplingLoopEnd, SamplingLoopStart, SamplingRepair
from mellow.plugins.dispatch import Blocked, fire
from mellow.plugins.hooks import P
from mellow.runtime.events import Repairing
from mellow.runtime.loop import ToolLoop
from mellow.runtime.run import Run, finished_on_error
from mellow.runtime.validation import Results, Validator, failed_in, score

FEEDBACK = "Your last answer did not meet these requirements:"


class Attempt(NamedTuple):
    """One answer, and how it fared against the requirements."""

    message: Message
    results: Results = ()

    @property
    def rank(self) -> tuple[bool, bool, int]:
        """Higher is better: meets every requirement, then is not empty, then fails fewer."""
        failures = len(failed_in(self.results))
        return not failures, bool(self.message.text.strip()), -failures


class SamplingResult(NamedTuple):
    """The best attempt, how many were made, and why the run failed if it did."""

    best: Attempt
    attempts: int
    error: MellowError | None = None


class Sampler:
    """Asks, validates and retries by the agent's strategy, and fires the sampling hooks."""

    def __init__(self, run: Run, root: Step, loop: ToolLoop, validator: Validator) -> None:
        self._run = run
        self._root = root
        self._loop = loop
        self._validator = validator
        self._strategy = run.agent.file.strategy
        self._attempts: list[Attempt] = []

    async def sample(self) -> SamplingResult:
        """Makes the attempts and returns the best. Raises if none was completed, or on a block."""
        error: MellowError | None = None
        try:
            await self._make_attempts(await self._budget())
        except MellowError as raised:
            # A provider that fails during a retry does not undo the attempts before it.
            if not self._attempts or isinstance(raised, Blocked):
                raise
            error = raised
        best = max(self._attempts, key=lambda attempt: attempt.rank)
        count = self._loop.opening.attempt - 1 + len(self._attempts)
        await self._fire(
            SamplingLoopEnd,
            self._root.record,
            strategy=self._strategy,
            iterations=count,
            results=best.results,
            answer=best.message.text,
        )
        failed = failed_in(best.results)
        if error is None and failed:
            unmet = "; ".join(result.requirement for result in failed)
            error = MellowError(f"Requirements not met in {plural(count, 'attempt')}: {unmet}")
        return SamplingResult(best, count, error)

    async def _budget(self) -> int:
        budget = self._run.agent.file.loop_budget
        guarded = await self._fire(
            SamplingLoopStart,
            self._root.record,
            strategy=self._strategy,
            loop_budget=budget,
            requirements=self._validator.requirements,
        )
        return max(1, guarded.loop_budget) if guarded else budget

    async def _make_attempts(self, budget: int) -> None:
        messages = self._loop.first_messages()
        first = self._loop.opening.attempt
        feedback = self._loop.opening.feedback
        budget = max(budget, first)
        role: Role | None = "rejection" if self._strategy == "rejection" else None
        for number in range(first, budget + 1):
            label = f"Attempt {number} of {budget} ({self._strategy})"
            step = await self._run.capture.step(
                self._root.context, "sampling", label, feedback or "", role=role
            )
            with finished_on_error(step):
                attempt = await self._attempt(step.context, messages, feedback, number)
            failed = failed_in(attempt.results)
            step.finish("failed" if failed else "ok", score(attempt.results))
            self._attempts.append(attempt)
            await self._fire(
                SamplingIteration,
                step.record,
                iteration=number,
                results=attempt.results,
                answer=attempt.message.text,
            )
            if not failed or number == budget or self._validator.is_beyond_repair(attempt.results):
                return
            feedback = await self._begin_retry(step.record, attempt, number)
            messages = self._retry_messages(messages, attempt.message, feedback)

    async def _attempt(
        self, context: Context, messages: list[Message], feedback: str | None, number: int
    ) -> Attempt:
        message = await self._loop.answer(context, messages, feedback)
        return Attempt(message, await self._validator.validate(context, message.text, number))

    async def _begin_retry(self, record: Record, attempt: Attempt, number: int) -> str | None:
        """Announces a retry, and returns the feedback for the model, if there is any."""
        failed = failed_in(attempt.results)
        feedback = None
        if self._strategy != "rejection":
            feedback = _feedback(failed)
        guarded = await self._fire(
            SamplingRepair,
            record,
            iteration=number,
            strategy=self._strategy,
            failed=failed,
            feedback=feedback,
        )
        self._loop.toolbox.begin_retry()
        texts = [self._run.capture.caught_up_masker().text(result.requirement) for result in failed]
        self._run.report(
            lambda: Repairing(
                record_id=record.id, attempt=number + 1, strategy=self._strategy, failed=texts
            )
        )
        return guarded.feedback if guarded else feedback

    def _retry_messages(
        self, sent: list[Message], answer: Message, feedback: str | None
    ) -> list[Message]:
        """The next attempt's messages. Only "multi-turn" shows the model its rejected answer."""
        if not feedback:
            return self._loop.so_far()
        if self._strategy != "multi-turn":
            messages = self._loop.so_far()
        else:
            messages = list(sent)
            if answer.text.strip():
                messages.append(answer)
        # Many chat templates refuse two user messages in a row.
        if messages[-1].role == "user":
            feedback = f"{messages.pop().text}\n\n{feedback}"
        return [*messages, Message("user", [Text(feedback)])]

    async def _fire(self, kind: type[P], record: Record, **fields: Any) -> P | None:
        return await fire(
            self._run.capture,
            kind,
            lambda: kind(record_id=record.id, trace_id=record.trace_id, **fields),
        )


def _feedback(failed: Results) -> str:
    lines = "\n".join(f"- {result.requirement} ({result.reason})" for result in failed)
    return f"{FEEDBACK}\n{lines}\nAnswer again and meet them. Give only the new answer."
