"""Approval of a tool call: the question, its answer, and asking a dashboard for one."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass

import orjson

from mellow.capture.events.bridge import Bridge
from mellow.runtime.events import Decision

_TOPIC = "approval"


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


def ask_dashboards(bridge: Bridge) -> Approver:
    """Asks all that are attached. The first answer wins, and the other questions are withdrawn."""

    async def ask(question: Question) -> Answer | None:
        text = orjson.dumps(asdict(question)).decode()
        asking = [asyncio.create_task(bridge.ask(peer, _TOPIC, text)) for peer in bridge.dashboards]
        try:
            for reply in asyncio.as_completed(asking):
                if answer := await reply:
                    return Answer(**orjson.loads(answer))
            return None
        finally:
            for task in asking:
                task.cancel()

    return ask


async def answer_questions(bridge: Bridge, approver: Approver) -> None:
    """Runs until it is cancelled. A question that is withdrawn cancels its call of `approver`."""

    async def respond(question: str) -> str | None:
        answer = await approver(Question(**orjson.loads(question)))
        return orjson.dumps(asdict(answer)).decode() if answer else None

    await bridge.respond(_TOPIC, respond)
