"""Approval of a tool call: the question, its answer, and asking a dashboard for one."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass

import orjson

from mellow.capture.events import Bridge
from mellow.runtime.events import Decision

_TOPIC = "approval"


@dataclass(frozen=True, slots=True)
class Question:
    """A request to approve a tool call.

    Its text is masked for a person, and unmasked for a `ProgramApprover`.
    """

    agent: str
    tool: str
    arguments: str
    """As JSON."""
    action: str
    """What the call would do, such as `POST https://shop.example/orders`."""
    problem: str | None = None
    """What is wrong with the edited arguments, if that is why the question is asked again."""


@dataclass(frozen=True, slots=True)
class Answer:
    """An approver's decision on a tool call."""

    decision: Decision
    arguments: str | None = None
    """JSON to run the call with instead. Masks in it are replaced by their secrets."""


Approver = Callable[[Question], Awaitable[Answer | None]]
"""Decides on a tool call, or returns None if there is nobody to ask."""


@dataclass(frozen=True, slots=True)
class ProgramApprover:
    """Marks an approver as part of the user's own program, so that it gets unmasked text."""

    approver: Approver

    async def __call__(self, question: Question) -> Answer | None:
        return await self.approver(question)


def ask_dashboards(bridge: Bridge) -> Approver:
    """An approver that asks every open dashboard. The first answer wins and withdraws the rest."""

    async def ask(question: Question) -> Answer | None:
        text = orjson.dumps(asdict(question)).decode()
        tasks = [asyncio.create_task(bridge.ask(peer, _TOPIC, text)) for peer in bridge.dashboards]
        try:
            for reply in asyncio.as_completed(tasks):
                if answer := await reply:
                    return Answer(**orjson.loads(answer))
            return None
        finally:
            for task in tasks:
                task.cancel()

    return ask


async def answer_questions(bridge: Bridge, approver: Approver) -> None:
    """Answers other processes' questions with `approver`, until it is cancelled.

    A question that is withdrawn cancels its call of `approver`.
    """

    async def respond(question: str) -> str | None:
        answer = await approver(Question(**orjson.loads(question)))
        if answer:
            return orjson.dumps(asdict(answer)).decode()
        return None

    await bridge.respond(_TOPIC, respond)
