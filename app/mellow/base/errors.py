"""Failures that reach the user as a message, never as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class MellowError(Exception):
    """Something failed. The message says what happened and what to do."""

    exit_status = 1

    def __reduce__(self) -> tuple[object, ...]:
        # Pickle would call __init__ with the message, which a subclass may build from other values.
        return BaseException.__new__, (type(self), *self.args), vars(self)


class UsageError(MellowError):
    """A command, a filter or a settings file is wrong."""

    exit_status = 2


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them if none is near."""
    choices = list(choices)
    nearest = get_close_matches(word.lower(), choices, n=1)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"Use one of: {', '.join(choices)}."
