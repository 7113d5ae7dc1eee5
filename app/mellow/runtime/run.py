"""What every step of one run shares, and how a step that is cut short is recorded."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.base.records import Outcome
from mellow.capture.capture import Capture
from mellow.capture.http.sender import Sender
from mellow.capture.step import Step
from mellow.plugins.dispatch import Blocked
from mellow.runtime.agents import Agent
from mellow.runtime.approval import Approver
from mellow.runtime.events import ExecutedTool, Listener, RunEvent


@dataclass(frozen=True, slots=True)
class Run:
    """What the steps of one run share: the agent, the HTTP sender, and the caller's callbacks."""

    agent: Agent
    home: Home
    sender: Sender
    listener: Listener | None = None
    approver: Approver | None = None
    executed_tools: list[ExecutedTool] = field(default_factory=list)

    @property
    def capture(self) -> Capture:
        return self.sender.capture

    def report(self, build: Callable[[], RunEvent]) -> None:
        """Sends an event to the listener. The event is built only if there is one."""
        if self.listener:
            self.listener(build())


class Refused(MellowError):
    """The provider, the model or a guard turned the request down. Another try would not help."""


class RequestBlocked(Refused, Blocked):
    """A guard blocked a model request before it was sent."""


class CutShort(MellowError):
    """The answer stopped at the token limit."""


def ending_of(error: BaseException) -> tuple[Outcome, str]:
    """The outcome and the message to record for a step that this exception ended."""
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return "cancelled", "Cancelled by the user."
    if isinstance(error, CutShort):
        return "truncated", str(error)
    if isinstance(error, Blocked):
        return "denied", str(error)
    if isinstance(error, MellowError):
        return "failed", str(error)
    return "failed", f"{type(error).__name__}: {error}"


@contextmanager
def finished_on_error(step: Step) -> Iterator[None]:
    """Finishes the step if the block raises, and lets the exception go on."""
    try:
        yield
    except BaseException as error:
        step.finish(*ending_of(error))
        raise
