"""Builds one trace from Mellea's hooks, which name no parents and come on any thread.

A parent names its children only when it ends: an attempt its generation, a validation its judges.
So a step that has ended is held back until it is claimed, or until nothing that was open at its
start is left to claim it. Then it hangs under the root. Timing never decides a link.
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

from mellow.base.records import Entry, Outcome, new_trace_id
from mellow.base.units import now
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.events.types import Finished
from mellow.capture.exchange import Request
from mellow.capture.step import Step
from mellow.dialects.conversation import ToolCall
from mellow.ingest.background import Background
from mellow.integrations import mellea_payloads as notes
from mellow.integrations.mellea_chat import Chat
from mellow.integrations.mellea_payloads import READERS, HookEvent
from mellow.runtime.run import ending_of
from mellow.runtime.validation import failed_in, report, score

# Mellea tells no address, so this is all that says whether a call left the machine.
_LOCAL_PROVIDERS = ("ollama", "huggingface")
_READ_AS_CHAT = "http://localhost/chat/completions"
_MOST_UNRUN = 1000
_JSON = [("content-type", "application/json")]

_log = logging.getLogger("mellow.mellea")


@dataclass(slots=True)
class _Node:
    key: str
    step: Step
    is_held: bool = False
    """Whether a loop or a validation that was open at its start still is, and so may claim it."""
    in_attempt: bool = False
    budget: int = 0
    checks: list[str] = field(default_factory=list)
    """The validations of a generation."""
    finish: Callable[[], object] | None = None
    """Set once it has ended."""
    error: BaseException | None = None

    @property
    def may_claim(self) -> bool:
        return not self.finish and self.step.record.kind in ("sampling", "validation")


class Tree:
    def __init__(self, capture: Capture, root: Context) -> None:
        self._capture, self._root = capture, root
        # What it reads is announced under the id given at the start.
        self._reader = Capture.unrecorded(capture.caught_up_masker())
        self._nodes: dict[str | None, _Node] = {}
        self._queue: deque[_Node] = deque()
        """The oldest parent that is open, and every step that began after it."""
        self._raisers: dict[int, _Node] = {}
        self._unrun: deque[tuple[ToolCall, Context]] = deque(maxlen=_MOST_UNRUN)

    async def add(self, note: notes.HookEvent, at: int, in_attempt: bool) -> None:
        if isinstance(note, notes.Began):
            await self._begin(note, at, in_attempt)
        elif isinstance(note, notes.Invoked):
            await self._invoke(note.key, note.call, at)
        elif (node := self._nodes.get(note.key)) and not node.finish:
            await self._advance(node, note, at)

    def end(self) -> None:
        for node in self._nodes.values():
            if node.finish:
                node.finish()
            else:
                node.step.finish("interrupted", "Mellea never reported its end.")

    async def _begin(self, began: notes.Began, at: int, in_attempt: bool) -> None:
        step = await self._capture.step(
            self._root, began.kind, began.summary, began.given, started_us=at - began.ago_us
        )
        node = _Node(began.key, step, bool(self._queue), in_attempt, began.budget)
        self._nodes[node.key] = node
        if node.is_held or node.may_claim:
            self._queue.append(node)
        if checked := self._nodes.get(began.checks):
            checked.checks.append(node.key)
        if began.model:
            step.record = step.record._replace(
                model=self._capture.caught_up_masker().text(began.model),
                provider=began.provider,
                locality="local" if began.provider in _LOCAL_PROVIDERS else "cloud",
            )

    async def _invoke(self, key: str, call: ToolCall, at: int) -> None:
        """It hangs under the generation that asked for it, if only one did."""
        askers = [asker for unrun, asker in self._unrun if unrun == call]
        context = askers[0] if len(set(askers)) == 1 else self._root
        if askers:
            self._unrun.remove((call, askers[0]))
        step = await self._capture.step(
            context, "tool", str(call), call.arguments, call.name, started_us=at
        )
        self._nodes[key] = _Node(key, step)

    async def _advance(self, node: _Node, note: notes.HookEvent, at: int) -> None:
        finish = partial(node.step.finish, ended_us=at)
        match note:
            case notes.Attempted():
                await self._attempt(node, note, at)
            case notes.Repaired():
                summary = f"Repair after attempt {note.number}"
                step = await self._capture.step(
                    node.step.context, "sampling", summary, started_us=at
                )
                unmet = "; ".join(result.requirement for result in failed_in(note.results))
                step.finish("ok", report(note.results), gist=unmet, ended_us=at)
            case notes.Generated():
                self._unrun += [(call, node.step.context) for call in note.chat.calls]
                node.finish = partial(self._finish_generation, node.step, note.chat, at)
            case notes.ValidationChecked():
                self._adopt(node.step, note.judgements)
                node.finish = partial(finish, _verdict(note), report(note.results))
            case notes.Ended():
                node.finish = partial(finish, "ok" if note.passed else "failed", note.told)
            case notes.Raised():
                self._adopt_cause(node, note.error)
                node.finish = partial(finish, *ending_of(note.error))
        if node.finish and not node.is_held:
            self._log(node)
        self._release(at)

    def _release(self, at: int) -> None:
        """Lets go of the steps that began before the oldest parent that is still open."""
        while self._queue:
            node = self._queue[0]
            if node.is_held and node.in_attempt and not node.finish:
                # Once one attempt passes, Mellea drops those beside it, and fires no hook.
                reason = "Its sampling loop ended first."
                node.finish = partial(node.step.finish, "cancelled", reason, ended_us=at)
            node.is_held = False
            if node.may_claim:
                return
            self._log(self._queue.popleft())

    async def _attempt(self, loop: _Node, note: notes.Attempted, at: int) -> None:
        generation = self._nodes.get(note.generation)
        # Attempts that run side by side are numbered past the budget.
        out_of = f" of {loop.budget}" if note.number <= loop.budget else ""
        step = await self._capture.step(
            loop.step.context,
            "sampling",
            f"Attempt {note.number}{out_of} ({note.strategy})",
            started_us=generation.step.record.started_us if generation else at,
            role="rejection" if "rejection" in note.strategy.lower() else None,
        )
        if generation:
            self._adopt(step, [generation.key, *generation.checks])
        step.finish(_verdict(note), score(note.results) if note.results else "", ended_us=at)

    def _adopt_cause(self, node: _Node, error: BaseException) -> None:
        """An exception rises from a step through its parents, and stays the same object."""
        cause = self._raisers.get(id(error))
        if cause and node.may_claim and node.step.record.started_us <= cause.step.record.started_us:
            self._adopt(node.step, [cause.key])
        node.error, self._raisers[id(error)] = error, node

    def _adopt(self, parent: Step, keys: Iterable[str | None]) -> None:
        for child in map(self._nodes.get, keys):
            if child and child.finish:
                child.step.record = child.step.record._replace(parent_id=parent.record.id)
                self._log(child)

    def _log(self, node: _Node) -> None:
        if node.finish and self._nodes.pop(node.key, None):
            self._raisers.pop(id(node.error), None)
            node.finish()

    def _finish_generation(self, step: Step, chat: Chat, at: int) -> None:
        request = Request("POST", _READ_AS_CHAT, _JSON, chat.request)
        begun, reader = step.record, self._reader
        exchange = reader.exchange_at_once(
            self._root, request, reader.read(request), begun.provider
        )
        exchange.respond(200, _JSON)
        exchange.feed(chat.response)
        read, content = exchange.finish()
        record = read._replace(
            id=begun.id,
            parent_id=begun.parent_id,
            started_us=begun.started_us,
            duration_us=max(0, at - begun.started_us),
            first_token_us=chat.first_token_us,
            locality=begun.locality,
            # No HTTP was seen.
            method=None,
            url=None,
            host=None,
            status=None,
        )
        self._capture.bus.publish(Finished(Entry(record, replace(content, phase_ends_us=()))))


def _verdict(note: notes.ValidationChecked | notes.Attempted) -> Outcome:
    return "failed" if failed_in(note.results) else "ok"


class MelleaRecorder:
    def __init__(self) -> None:
        self.trace_id = new_trace_id()
        self._started_us = now()
        self._pid = os.getpid()
        self._told: set[str] = set()
        self._background = Background(self._record, self._complain)
        self._background.start()
        # Opening the log starts threads, which a program that is already exiting cannot do.
        self._background.wait_until_open()
        atexit.register(self.close)

    def observe(self, hook: str, payload: Any, *, in_attempt: bool = False) -> None:
        if os.getpid() != self._pid:
            self._complain("A forked process is not recorded. Start it with `spawn` instead.")
            return
        try:
            for note in READERS[hook](payload):
                self._background.put((note, now(), in_attempt), note.size)
        except Exception as error:
            self._complain(f"Mellea's {hook} could not be read ({type(error).__name__}).")

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() == self._pid:
            self._background.close()

    async def _record(
        self, capture: Capture, notes: AsyncIterator[tuple[HookEvent, int, bool]]
    ) -> None:
        context, program = Context("library", self.trace_id), Path(sys.argv[0]).name or "python"
        root = await capture.step(context, "run", f"Mellea: {program}", started_us=self._started_us)
        tree = Tree(capture, root.context)
        async for note, seen_us, in_attempt in notes:
            try:
                await tree.add(note, seen_us, in_attempt)
            except Exception as error:
                self._complain(f"A step could not be recorded ({type(error).__name__}).")
        tree.end()
        # Python keeps an uncaught exception here. At a prompt it ended nothing.
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        root.finish(*(ending_of(uncaught) if uncaught else ("ok", "")))

    def _complain(self, problem: str) -> None:
        if problem not in self._told:
            self._told.add(problem)
            _log.warning("mellow: %s", problem)
