"""Gives the answers of agents that ran side by side in the order of the recording.

A parent's prompt shows which of its sub-agents had ended, and in what order. A replay answers at
once, so without this they would end in another order, and the parent's request would differ.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from mellow.base.records import Payload, header
from mellow.capture.linking import end_of
from mellow.capture.programs import program_of
from mellow.dialects.reading import reply_of
from mellow.ingest.run.offline.recording import RecordedExchange

_PATIENCE_SECONDS = 0.5
_BACKGROUND_PATIENCE_SECONDS = 5
_SETTLING_SECONDS = 0.5
"""How long a program gets to notice that a sub-agent has ended."""
_PLAIN_PASSAGE = re.compile(r"[A-Za-z0-9 .,]{1,60}")
"""Text that JSON never escapes, and so can be searched for in a request's body."""


class _Report(NamedTuple):
    """A background agent's last answer, and where it first reached its parent."""

    answer: RecordedExchange
    read_us: int
    """When the parent's call began that has it."""
    position: int
    """Where it stands in that call's request."""
    previous: RecordedExchange | None
    """The parent's call before that. None if that one started the agent, and so cannot wait."""


class TurnOrder:
    """Holds back the answers to the model calls of one replay."""

    def __init__(self, exchanges: Sequence[RecordedExchange]) -> None:
        self._calls = [one for one in exchanges if one.is_chat]
        self._answered: defaultdict[RecordedExchange, asyncio.Event] = defaultdict(asyncio.Event)
        self._given_up: set[asyncio.Event] = set()

    async def wait_for_turn(self, call: RecordedExchange) -> None:
        """Return when an answer may be given, or when it has waited in vain for long enough."""
        if not call.is_chat:
            return
        record = call.entry.record
        if _agent_of(call) is None:
            # Not for earlier calls, which a program may leave out: one test of a suite, say.
            await self._wait(self._arrivals(record.started_us, end_of(record)), _PATIENCE_SECONDS)
            return
        own = next((report for report in self._reports if report.answer is call), None)
        asked = self._arrivals(0, own.read_us if own else end_of(record))
        ended = []
        for report in self._reports:
            is_ahead = own and report.read_us == own.read_us and report.position < own.position
            if (is_ahead or report.previous is call) and not report.answer.is_live_step:
                ended.append(self._answered[report.answer])
        await self._wait([*asked, *ended], _BACKGROUND_PATIENCE_SECONDS)
        asyncio.get_running_loop().call_later(_SETTLING_SECONDS, self._answered[call].set)

    def _arrivals(self, since_us: int, until_us: int) -> list[asyncio.Event]:
        """An event for each call that began in this span, set once the program has made it."""
        between = [one for one in self._calls if since_us < _start_of(one) < until_us]
        return [one.used for one in between if not one.is_live_step]

    async def _wait(self, events: Sequence[asyncio.Event], patience: float) -> None:
        """Wait for each event in turn. One that did not come is not waited for again."""
        for event in events:
            if event.is_set() or event in self._given_up:
                continue
            try:
                await asyncio.wait_for(event.wait(), patience)
            except TimeoutError:
                self._given_up.update(events)
                return

    @cached_property
    def _reports(self) -> list[_Report]:
        by_agent: defaultdict[str | None, list[RecordedExchange]] = defaultdict(list)
        for call in self._calls:
            by_agent[_agent_of(call)].append(call)
        by_agent.pop(None, None)
        reports = []
        for own in by_agent.values():
            # A parent began before its sub-agent did.
            parents = [
                calls for calls in by_agent.values() if _start_of(calls[0]) < _start_of(own[0])
            ]
            found = filter(None, (_report_to(parent, own) for parent in parents))
            if first := min(found, key=lambda report: report.read_us, default=None):
                reports.append(first)
        return reports


def _report_to(parent: list[RecordedExchange], own: list[RecordedExchange]) -> _Report | None:
    """Where an agent's last answer first reached a parent, if it did."""
    answer = own[-1]
    reply = reply_of(answer.entry)
    passages = _PLAIN_PASSAGE.findall(reply.message.text if reply else "")
    if not passages:
        return None
    passage = max(passages, key=len).encode()
    for previous, call in pairwise(parent):
        if _start_of(call) < end_of(answer.entry.record):
            continue
        body = _request_of(call).body
        if body.count(passage) > _request_of(previous).body.count(passage):
            was_running = _start_of(own[0]) < end_of(previous.entry.record)
            waiting = previous if was_running else None
            return _Report(answer, _start_of(call), body.rfind(passage), waiting)
    return None


def _agent_of(call: RecordedExchange) -> str | None:
    """Which agent made a call. None unless the program runs agents in the background."""
    headers = _request_of(call).headers
    program = program_of(headers)
    if program and program.has_background_agents:
        return header(headers, program.agent_header)
    return None


def _request_of(call: RecordedExchange) -> Payload:
    return call.entry.content.request or Payload()


def _start_of(call: RecordedExchange) -> int:
    return call.entry.record.started_us
