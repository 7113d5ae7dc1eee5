"""The question that a tool call may put to the user, and its answer."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from mellow.runtime.progress import Decision


@dataclass(frozen=True, slots=True)
class Question:
    """Its text is masked for a person, and exact for a `ProgramApprover`."""

    agent: str
    tool: str
    arguments: str
    """As JSON."""
    action: str
    """What the call would do, such as `POST https://shop.example/orders`."""
    problem: str | None = None
    """Why the question comes again: what is wrong with the arguments as they were edited."""


@dataclass(frozen=True, slots=True)
class Answer:
    decision: Decision
    arguments: str | None = None
    """JSON to run the call with instead. Masks that are left in it stand for what they hid."""


Approver = Callable[[Question], Awaitable[Answer | None]]
"""Answers None if there is nobody to ask."""


@dataclass(frozen=True, slots=True)
class ProgramApprover:
    """An approver in the user's own program, which must judge the call as it would be made."""

    approver: Approver

    async def __call__(self, question: Question) -> Answer | None:
        return await self.approver(question)
