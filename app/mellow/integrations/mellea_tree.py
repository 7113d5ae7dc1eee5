"""Builds one trace from Mellea's hooks, which name no parents and come on any thread.

A parent names its children only when it ends: an attempt its generation, a validation its judges.
So a step that has ended is held back until a parent claims it. If every possible parent ends
without doing so, it becomes a child of the root. Timing never decides a link.
"""

import atexit
import logging
import os
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from mellow.base.home import Home
from mellow.base.records import Entry, Outcome, new_trace_id
from mellow.base.units import now
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.events import Finished
from mellow.capture.exchange import Request
from mellow.capture.parent_run import enclosing_run
from mellow.capture.step import Step
from mellow.dialects import reported
from mellow.dialects.conversation import ToolCall
from mellow.ingest.background import Background
from mellow.integrations import mellea_payloads as events
from mellow.integrations.mellea_chat import Chat
from mellow.integrations.mellea_payloads import READERS, HookEvent
from mellow.runtime.run import ending_of
from mellow.runtime.validation import failed_in, report, score

# Mellea reports no address, so this is all that says whether a call left the machine.
_LOCAL_PROVIDERS = ("ollama", "huggingface")
_MAX_PENDING_CALLS = 1000
_JSON_HEADERS = [("content-type", "application/json")]

_log = logging.getLogger("mellow.mellea")


class MelleaRecorder:
    """Records a program's Mellea hooks as one trace, on a background thread."""

    def __init__(self) -> None:
        self._run = enclosing_run(Home.find(), "library")
        self.trace_id = new_trace_id()
        if self._run and self._run.trace_id:
            self.trace_id = self._run.trace_id
        self._started_us = now()
        self._pid = os.getpid()
        self._warned: set[str] = set()
        self._background = Background(self._record, self._warn_once)
        self._background.start()
        # Opening the log starts threads, which a program that is already exiting cannot do.
        self._background.wait_until_open()
        atexit.register(self.close)

    def observe(self, hook: str, payload: Any, *, in_attempt: bool = False) -> None:
        """Queues the events of one hook. It never raises, and may be called on any thread."""
        if os.getpid() != self._pid:
            self._warn_once("A forked process is not recorded. Start it with `spawn` instead.")
            return
        try:
            for event in READERS[hook](payload):
                self._background.put((event, now(), in_attempt), event.size)
        except Exception as error:
            self._warn_once(f"Mellea's {hook} could not be read ({type(error).__name__}).")

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() == self._pid:
            self._background.close()

    async def _record(
        self, capture: Capture, queued: AsyncIterator[tuple[HookEvent, int, bool]]
    ) -> None:
        if self._run:  # `mellow run` records the program as a whole.
            await self._build(TraceBuilder(capture, self._run), queued)
            return
        context = Context("library", self.trace_id)
        program = Path(sys.argv[0]).name or "python"
        root = await capture.step(context, "run", f"Mellea: {program}", started_us=self._started_us)
        await self._build(TraceBuilder(capture, root.context), queued)
        # Python keeps an uncaught exception here. At an interactive prompt, it did not end the run.
        uncaught = getattr(sys, "last_value", None)
        if uncaught and not hasattr(sys, "ps1"):
            root.finish(*ending_of(uncaught))
        else:
            root.finish("ok", "")

    async def _build(
        self, builder: "TraceBuilder", queued: AsyncIterator[tuple[HookEvent, int, bool]]
    ) -> None:
        async for event, seen_us, in_attempt in queued:
            try:
                await builder.add(event, seen_us, in_attempt)
            except Exception as error:
                self._warn_once(f"A step could not be recorded ({type(error).__name__}).")
        builder.end()

    def _warn_once(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            _log.warning("mellow: %s", problem)


@dataclass(slots=True)
class _Node:
    """A step that has not been published yet."""

    key: str
    step: Step
    is_held: bool = False
    """Whether a loop or validation that was open when it began is still open, and may claim it."""
    in_attempt: bool = False
    budget: int = 0
    validations: list[str] = field(default_factory=list)
    """For a generation, the keys of the validations that checked it."""
    finish: Callable[[], object] | None = None
    """Set once the step has ended. Calling it publishes the record."""
    error: BaseException | None = None

    @property
    def may_claim(self) -> bool:
        """Whether it is a loop or a validation that is still open."""
        return not self.finish and self.step.record.kind in ("sampling", "validation")


class TraceBuilder:
    """Turns hook events into steps, and links each to its parent."""

    def __init__(self, capture: Capture, root: Context) -> None:
        self._capture = capture
        self._root = root
        # What it reads is announced under the id given at the start.
        self._reader = Capture.unrecorded(capture.caught_up_masker())
        self._nodes: dict[str | None, _Node] = {}
        self._queue: deque[_Node] = deque()
        """The oldest parent that is open, and every step that began after it."""
        self._nodes_by_error: dict[int, _Node] = {}
        self._pending_calls: deque[tuple[ToolCall, Context]] = deque(maxlen=_MAX_PENDING_CALLS)

    async def add(self, event: events.HookEvent, at_us: int, in_attempt: bool) -> None:
        if isinstance(event, events.StepStarted):
            await self._begin(event, at_us, in_attempt)
        elif isinstance(event, events.ToolInvoked):
            await self._invoke(event.key, event.call, at_us)
        elif (node := self._nodes.get(event.key)) and not node.finish:
            await self._advance(node, event, at_us)

    def end(self) -> None:
        """Publishes every step that is left. Those that never ended are marked as interrupted."""
        for node in self._nodes.values():
            if node.finish:
                node.finish()
            else:
                node.step.finish("interrupted", "Mellea never reported its end.")

    async def _begin(self, started: events.StepStarted, at_us: int, in_attempt: bool) -> None:
        step = await self._capture.step(
            self._root,
            started.kind,
            started.summary,
            started.input_text,
            started_us=at_us - started.ago_us,
        )
        node = _Node(
            started.key,
            step,
            is_held=bool(self._queue),
            in_attempt=in_attempt,
            budget=started.budget,
        )
        self._nodes[node.key] = node
        if node.is_held or node.may_claim:
            self._queue.append(node)
        if checked := self._nodes.get(started.checked_generation):
            checked.validations.append(node.key)
        if started.model:
            step.record = step.record._replace(
                model=self._capture.caught_up_masker().text(started.model),
                provider=started.provider,
                locality="local" if started.provider in _LOCAL_PROVIDERS else "cloud",
            )

    async def _invoke(self, key: str, call: ToolCall, at_us: int) -> None:
        """Starts a tool call, under the generation that asked for it if only one did."""
        generations = [generation for pending, generation in self._pending_calls if pending == call]
        context = self._root
        if len(set(generations)) == 1:
            context = generations[0]
        if generations:
            self._pending_calls.remove((call, generations[0]))
        step = await self._capture.step(
            context, "tool", str(call), call.arguments, call.name, started_us=at_us
        )
        self._nodes[key] = _Node(key, step)

    async def _advance(self, node: _Node, event: events.HookEvent, at_us: int) -> None:
        """Applies an event to the open step that it is about."""
        finish = partial(node.step.finish, ended_us=at_us)
        match event:
            case events.AttemptFinished():
                await self._attempt(node, event, at_us)
            case events.RepairStarted():
                summary = f"Repair after attempt {event.number}"
                step = await self._capture.step(
                    node.step.context, "sampling", summary, started_us=at_us
                )
                unmet = "; ".join(result.requirement for result in failed_in(event.results))
                step.finish("ok", report(event.results), gist=unmet, ended_us=at_us)
            case events.GenerationFinished():
                self._pending_calls += [(call, node.step.context) for call in event.chat.calls]
                node.finish = partial(self._finish_generation, node.step, event.chat, at_us)
            case events.ValidationChecked():
                self._adopt(node.step, event.judgements)
                node.finish = partial(finish, _outcome_of(event), report(event.results))
            case events.StepEnded():
                node.finish = partial(finish, "ok" if event.passed else "failed", event.text)
            case events.StepRaised():
                self._adopt_cause(node, event.error)
                node.finish = partial(finish, *ending_of(event.error))
        if node.finish and not node.is_held:
            self._publish(node)
        self._release(at_us)

    def _release(self, at_us: int) -> None:
        """Publishes the steps that began before the oldest parent that is still open."""
        while self._queue:
            node = self._queue[0]
            if node.is_held and node.in_attempt and not node.finish:
                # Once one attempt passes, Mellea drops the concurrent ones, and fires no hook.
                reason = "Its sampling loop ended first."
                node.finish = partial(node.step.finish, "cancelled", reason, ended_us=at_us)
            node.is_held = False
            if node.may_claim:
                return
            self._publish(self._queue.popleft())

    async def _attempt(self, loop: _Node, event: events.AttemptFinished, at_us: int) -> None:
        """Records an attempt as the parent of its generation and that generation's validations."""
        generation = self._nodes.get(event.generation)
        # Attempts that run side by side are numbered past the budget.
        out_of = f" of {loop.budget}" if event.number <= loop.budget else ""
        step = await self._capture.step(
            loop.step.context,
            "sampling",
            f"Attempt {event.number}{out_of} ({event.strategy})",
            started_us=generation.step.record.started_us if generation else at_us,
            role="rejection" if "rejection" in event.strategy.lower() else None,
        )
        if generation:
            self._adopt(step, [generation.key, *generation.validations])
        step.finish(
            _outcome_of(event), score(event.results) if event.results else "", ended_us=at_us
        )

    def _adopt_cause(self, node: _Node, error: BaseException) -> None:
        """Makes the step that first raised this error a child of `node`.

        An exception rises from a step through its parents, and stays the same object.
        """
        cause = self._nodes_by_error.get(id(error))
        if cause and node.may_claim and node.step.record.started_us <= cause.step.record.started_us:
            self._adopt(node.step, [cause.key])
        node.error = error
        self._nodes_by_error[id(error)] = node

    def _adopt(self, parent: Step, keys: Iterable[str | None]) -> None:
        """Publishes the steps with these keys that have ended, as children of `parent`."""
        for child in map(self._nodes.get, keys):
            if child and child.finish:
                child.step.record = child.step.record._replace(parent_id=parent.record.id)
                self._publish(child)

    def _publish(self, node: _Node) -> None:
        if node.finish and self._nodes.pop(node.key, None):
            self._nodes_by_error.pop(id(node.error), None)
            node.finish()

    def _finish_generation(self, step: Step, chat: Chat, at_us: int) -> None:
        """Publishes a generation as a model call, by parsing it as an exchange."""
        request = Request("POST", reported.URL, _JSON_HEADERS, chat.request)
        begun = step.record
        reader = self._reader
        exchange = reader.exchange_at_once(
            self._root, request, reader.read(request), begun.provider
        )
        exchange.respond(200, _JSON_HEADERS)
        exchange.feed(chat.response)
        read, content = exchange.finish()
        record = read._replace(
            id=begun.id,
            parent_id=begun.parent_id,
            started_us=begun.started_us,
            duration_us=max(0, at_us - begun.started_us),
            first_token_us=chat.first_token_us,
            locality=begun.locality,
            # No HTTP was seen.
            method=None,
            url=None,
            host=None,
            status=None,
        )
        self._capture.bus.publish(Finished(Entry(record, replace(content, phase_ends_us=()))))


def _outcome_of(event: events.ValidationChecked | events.AttemptFinished) -> Outcome:
    return "failed" if failed_in(event.results) else "ok"
