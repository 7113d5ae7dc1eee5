"""How a run, an attempt or a validation is recorded when something cuts it short."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from mellow.capture.step import Step
from mellow.errors import MellowError
from mellow.plugins.firing import Blocked
from mellow.records import Outcome


class Refused(MellowError):
    """The provider, the model or a guard turned the request down. Another try would not help."""


class RequestBlocked(Refused, Blocked):
    """By a guard, before it was sent."""


class CutShort(MellowError):
    """The answer stopped at the token limit."""


def ending_of(error: BaseException) -> tuple[Outcome, str]:
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return "cancelled", "Cancelled by the user."
    if isinstance(error, CutShort):
        return "truncated", str(error)
    if isinstance(error, MellowError):
        return "denied" if isinstance(error, Blocked) else "failed", str(error)
    return "failed", f"{type(error).__name__}: {error}"


@contextmanager
def finished_on_error(step: Step) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        step.finish(*ending_of(error))
        raise
